// SPDX-License-Identifier: GPL-2.0

//! The connection manager's claims on queue pairs.

use super::lifecycle::Core;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

/// Keeps an `ib_qp`, and so its number, from being destroyed while an id refers to it.
///
/// The queue pair can still be closed. Dropping this sleeps.
///
/// # Invariants
///
/// It holds one count of the core's `owners`.
pub(crate) struct Loan(Arc<Core>);

impl Loan {
    /// Fails with `EBUSY` if an id has had the queue pair before: iWARP drivers tie the two for
    /// good.
    pub(super) fn new(core: &Arc<Core>) -> Result<Self> {
        let _open = core.enter()?;
        if core.lent.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // INVARIANT: The drain has not ended, so the count was above zero.
        core.owners.add(1, Relaxed);
        Ok(Self(core.clone()))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.disown();
    }
}

/// A [`Loan`] of the queue pair that `rdma_create_qp` made for an id, which also keeps it open.
///
/// Dropping this drains the queue pair, and sleeps.
pub(crate) struct Attachment(Loan);

impl Attachment {
    /// # Safety
    ///
    /// Must be called once for a `core` that was created with an id.
    pub(super) unsafe fn new(core: &Arc<Core>) -> Self {
        // INVARIANT: Creation added the count of `owners`.
        Self(Loan(Core::add_handle(core)))
    }

    /// Returns whether dropping `self` would wait for the current task.
    pub(crate) fn in_callback(&self) -> bool {
        self.0 .0.in_callback()
    }

    /// Returns once every buffer is back and the handler has been dropped. Sleeps.
    pub(crate) fn drain(&self) {
        self.0 .0.drain();
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.drain();
    }
}
