// SPDX-License-Identifier: GPL-2.0

//! The locks under which we call rdma_cm: first an id's `calls`, then rdma_cm's handler mutex.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use core::ops::Deref;

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::Acquire,
        lock::mutex::MutexGuard, //
    },
    task::might_sleep,
};

use super::{
    inner::IdInner,
    state::Stage, //
};
use crate::{
    cm::proto::IdRef,
    compat::{
        EDEADLK,
        ENOTCONN, //
    },
    sys::bindings, //
};

impl IdInner {
    /// Keeps the id from being destroyed, even if it is closing.
    pub(super) fn lock_any(&self) -> Result<CallGuard<'_>> {
        might_sleep();
        if self.is_lent() {
            return Err(EDEADLK);
        }
        let guard = self.calls.lock();
        let id = self.raw.load(Acquire);
        if id.is_null() {
            return Err(self.reason().into());
        }
        // INVARIANT: By the invariants of `IdInner`, `raw` is valid while `calls` is locked.
        Ok(CallGuard {
            id,
            inner: self,
            _guard: guard,
        })
    }

    /// Keeps the id from being destroyed, and fails if it is closing.
    pub(in crate::cm) fn lock(&self) -> Result<CallGuard<'_>> {
        let guard = self.lock_any()?;
        if self.is_closing() {
            drop(guard);
            return Err(self.reason().into());
        }
        Ok(guard)
    }
}

/// The right to call rdma_cm on an id. Events still arrive.
///
/// # Invariants
///
/// `id` is the valid id of `inner`, and no other call of ours runs on it.
pub(in crate::cm) struct CallGuard<'a> {
    id: *mut bindings::rdma_cm_id,
    inner: &'a IdInner,
    _guard: MutexGuard<'a, ()>,
}

impl<'a> CallGuard<'a> {
    pub(in crate::cm) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.id
    }

    /// Holds events off too: `rdma_lock_handler`.
    pub(in crate::cm) fn lock_handler(self) -> HandlerGuard<'a> {
        // SAFETY: The id is valid by the type invariants. This task does not hold its handler
        // mutex, since the upcall never takes `calls`.
        unsafe { bindings::rdma_lock_handler(self.id) };
        // INVARIANT: The mutex was just taken.
        HandlerGuard(self)
    }

    /// Calls `rdma_disconnect`, or fails with `ENOTCONN` if there is no RC connection.
    ///
    /// The handler mutex is not taken: on iWARP the call may wait for the handler.
    pub(in crate::cm) fn disconnect(&self) -> Result {
        let mailbox = self.inner.mailbox.lock();
        let established = mailbox.stage() == Stage::Established;
        let qp = mailbox
            .qp()
            .filter(|qp| established && qp.connected)
            .cloned();
        drop(mailbox);
        if let Some(qp_ref) = qp.ok_or(ENOTCONN)?.qp_ref {
            qp_ref.prepare_disconnect();
        }
        // SAFETY: The id is valid by the type invariants.
        to_result(unsafe { bindings::rdma_disconnect(self.id) })
    }
}

/// A [`CallGuard`] on an id that gets no event.
///
/// # Invariants
///
/// This task holds the id's handler mutex.
pub(in crate::cm) struct HandlerGuard<'a>(CallGuard<'a>);

impl HandlerGuard<'_> {
    /// Makes rdma_cm forget the QP, as `rdma_destroy_qp` does after it has destroyed that.
    pub(super) fn forget_qp(&self) {
        // SAFETY: By the invariants of both guards the id is valid, and neither a call nor an event
        // runs. Nothing else in rdma_cm reads the field.
        unsafe { (*self.0.id).qp = core::ptr::null_mut() };
    }
}

impl Deref for HandlerGuard<'_> {
    type Target = IdRef;

    fn deref(&self) -> &IdRef {
        // SAFETY: By the invariants of both guards the id is valid, and neither a call nor an event
        // runs. Queries store their results without the mutex, so `Id::gids` and `Id::path` check
        // the stage first.
        unsafe { IdRef::from_raw(self.0.id.cast()) }
    }
}

impl Drop for HandlerGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariants of both guards the id is valid and this task holds the mutex.
        unsafe { bindings::rdma_unlock_handler(self.0.id) };
    }
}
