// SPDX-License-Identifier: GPL-2.0

//! The connection manager's claims on queue pairs.

use super::lifecycle::Core;
use crate::sys::bindings;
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

    pub(crate) fn state_lock(&self) -> StateLock {
        StateLock(self.0.clone())
    }

    /// Returns whether a request has failed or been flushed while the queue pair was open.
    pub(crate) fn has_failed(&self) -> bool {
        self.0.failed.load(Relaxed)
    }

    /// Comes before `rdma_disconnect`. Sleeps.
    ///
    /// siw's orderly close can strand the sends behind one that it interrupts, and no later change
    /// of state gives them back. Its error state flushes them, and looks the same to the peer.
    pub(crate) fn prepare_disconnect(&self) {
        if self.0.driver() == Some(bindings::rdma_driver_id_RDMA_DRIVER_SIW) {
            self.0.fail();
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.disown();
    }
}

/// The lock under which the consumer and the drain change a queue pair's state.
pub(crate) struct StateLock(Arc<Core>);

impl StateLock {
    /// Calls `f` with the lock held. Sleeps.
    pub(crate) fn with<R>(&self, f: impl FnOnce() -> R) -> R {
        let _guard = self.0.resources.lock();
        f()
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

    pub(crate) fn loan(&self) -> &Loan {
        &self.0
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
