// SPDX-License-Identifier: GPL-2.0

//! The connection manager's claim on a queue pair.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use super::{
    inner::*,
    state::*, //
    *,
};

/// Keeps an `ib_qp`, and so its number, from being destroyed until [`CmQpRef::end`] or a
/// [`CmOwner::recall`]. The queue pair can still be closed.
///
/// Clones name the same claim, and can be dropped in any context.
#[derive(Clone)]
pub(crate) struct CmQpRef(pub(super) Arc<QpInner>);

impl CmQpRef {
    /// Fails with `EBUSY` if an id has had the queue pair before: iWARP drivers tie the two for
    /// good. Sleeps.
    pub(super) fn new(qp: &Arc<QpInner>, cm_owner: Arc<dyn CmOwner>) -> Result<Self> {
        let mut setup = qp.setup.lock();
        if qp.is_closing() {
            return Err(ESHUTDOWN);
        }
        if !qp.step(Input::Claimed) {
            return Err(EBUSY);
        }
        setup.cm_owner = Some(cm_owner);
        Ok(Self(qp.clone()))
    }

    /// Returns whether the id made the queue pair, and so ends it.
    pub(crate) fn is_managed(&self) -> bool {
        self.0.sends.caps.is_managed
    }

    /// Returns how a request has failed while the queue pair was open, if only by a flush.
    pub(crate) fn failure(&self) -> Option<Status> {
        Some(Status::from_raw(self.0.failure.load(Relaxed))).filter(|&it| it != Status::Success)
    }

    /// Returns how many requests its send queue and its own receive queue have, while they exist.
    pub(crate) fn outstanding(&self) -> [Option<u32>; 2] {
        let open = self.0.enter_closing().ok();
        Side::BOTH.map(|side| {
            let shared = side == Side::Recv && self.has_srq();
            let queue = open.as_ref().filter(|_| !shared)?.qp.occupancy(side);
            Some(queue.posted + queue.held)
        })
    }

    /// Returns whether it takes its receives from a shared queue.
    pub(crate) fn has_srq(&self) -> bool {
        self.0.sends.caps.has_srq
    }

    /// Notes that rdma_cm has made the connection. Sleeps.
    pub(crate) fn note_connected(&self) {
        if let (true, Ok(open)) = (self.0.sends.caps.has_trailers, self.0.enter()) {
            open.learn_mtu();
        }
        self.0.step(Input::Connected);
    }

    /// Notes how many RDMA reads the connection lets it have outstanding, at most.
    pub(crate) fn limit_reads(&self, depth: u8) {
        self.0.step(Input::ReadsAllowed(depth != 0));
    }

    /// Returns whether the end of the queue pair would wait for the current task.
    pub(crate) fn in_callback(&self) -> bool {
        self.0.in_callback()
    }

    /// Calls `f` while neither the consumer nor the drain changes the state. Sleeps.
    pub(crate) fn without_changes<R>(&self, f: impl FnOnce() -> R) -> R {
        let _setup = self.0.setup.lock();
        f()
    }

    /// Comes before `rdma_disconnect`. Sleeps.
    ///
    /// Where an orderly close can strand sends, the error state comes first. It looks the same to the
    /// peer.
    pub(crate) fn prepare_disconnect(&self) {
        if self.0.sends.domain.quirks.strands_sends {
            // The drain copes if this fails.
            let _ = self.0.move_to_error();
        }
    }

    /// Ends the claim. A managed queue pair closes, and [`CmOwner::qp_ended`] follows. Sleeps.
    ///
    /// # Safety
    ///
    /// rdma_cm will not use the queue pair, or its number, for this id again.
    pub(crate) unsafe fn end(&self) {
        let mut setup = self.0.setup.lock();
        self.0.step(Input::Unclaimed);
        if self.is_managed() {
            self.0.close();
        } else {
            setup.cm_owner = None;
        }
        drop(setup);
        self.0.wake();
    }
}
