// SPDX-License-Identifier: GPL-2.0

//! The connection manager's claim on a queue pair.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use super::{
    qp_inner::{
        Borrower,
        QpInner,
        Side, //
    },
    Status,
};
use crate::{
    compat::ESHUTDOWN,
    sys::handle::Close, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

/// Keeps an `ib_qp`, and so its number, from being destroyed until [`Loan::end`] or a
/// [`Borrower::recall`]. The queue pair can still be closed.
///
/// Clones name the same loan, and can be dropped in any context.
#[derive(Clone)]
pub(crate) struct Loan(pub(super) Arc<QpInner>);

impl Loan {
    /// Fails with `EBUSY` if an id has had the queue pair before: iWARP drivers tie the two for
    /// good. Sleeps.
    pub(super) fn new(qp: &Arc<QpInner>, borrower: Arc<dyn Borrower>) -> Result<Self> {
        let mut setup = qp.setup.lock();
        if qp.is_closing() {
            return Err(ESHUTDOWN);
        }
        if core::mem::replace(&mut setup.was_lent, true) {
            return Err(EBUSY);
        }
        (setup.borrower, setup.on_loan) = (Some(borrower), true);
        Ok(Self(qp.clone()))
    }

    /// Returns whether the id made the queue pair, and so ends it.
    pub(crate) fn is_managed(&self) -> bool {
        self.0.managed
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
            let queue = open.as_ref().filter(|_| !shared)?.requests.occupancy(side);
            Some(queue.posted + queue.held)
        })
    }

    /// Returns whether it takes its receives from a shared queue.
    pub(crate) fn has_srq(&self) -> bool {
        self.0.shape.has_srq
    }

    /// Notes that rdma_cm has made the connection. Sleeps.
    pub(crate) fn note_connected(&self) {
        if let (true, Ok(open)) = (self.0.shape.has_trailers, self.0.enter()) {
            open.learn_mtu();
        }
        self.0.note_connected();
    }

    /// Notes how many RDMA reads the connection lets it have outstanding, at most.
    pub(crate) fn limit_reads(&self, depth: u8) {
        self.0.reads.store(depth != 0, Relaxed);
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
        if self.0.domain.quirks.strands_sends {
            // The drain copes if this fails.
            let _ = self.0.fail();
        }
    }

    /// Ends the loan. A managed queue pair closes, and [`Borrower::qp_ended`] follows. Sleeps.
    ///
    /// # Safety
    ///
    /// rdma_cm will not use the queue pair, or its number, for this id again.
    pub(crate) unsafe fn end(&self) {
        let mut setup = self.0.setup.lock();
        setup.on_loan = false;
        if self.is_managed() {
            self.0.as_arc_borrow().close();
        } else {
            setup.borrower = None;
        }
        drop(setup);
        self.0.wake();
    }
}
