// SPDX-License-Identifier: GPL-2.0

//! The queue pairs of a shared receive queue, and which of them gets a completion.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// A queue pair, as its shared receive queue sees it.
pub(crate) trait Member: Close {
    /// Hands the buffer in `slot` to its handler, unless it has ended. Returns whether it has done so.
    ///
    /// # Safety
    ///
    /// `wc` is this queue pair's completion of `slot`, which is posted in `queue`. That is the queue
    /// which it was made with.
    unsafe fn receive(
        self: Arc<Self>,
        queue: &RecvQueue,
        slot: &RecvSlot,
        wc: &bindings::ib_wc,
    ) -> bool;
}

struct Receivers(RBTree<usize, Arc<dyn Member>>);

// The tree only points to its nodes.
impl Unpin for Receivers {}

#[pin_data]
pub(super) struct Members {
    /// The queue pairs that take their completions, by the address of their `ib_qp`.
    #[pin]
    receivers: SpinLockIrq<Receivers>,
    /// Each completion queue that completions can reach, and for how many queue pairs.
    #[pin]
    cqs: Mutex<KVec<(Reservation, usize)>>,
}

impl Members {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            receivers <- new_spinlock_irq!(Receivers(RBTree::new()), "Srq::receivers"),
            cqs <- new_mutex!(KVec::new(), "Srq::cqs"),
        })
    }

    /// Closes the queue pairs, and returns whether none is left. The shared queue is closing. Sleeps.
    pub(super) fn close_all(&self) -> bool {
        self.receivers
            .lock()
            .0
            .values()
            .for_each(|qp| qp.as_arc_borrow().close());
        self.cqs.lock().is_empty()
    }
}

/// # Safety
///
/// `wc` is a completion, just polled, of a request whose `wr_cqe` is a slot of an [`SrqInner`].
pub(super) unsafe extern "C" fn done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: ib_core passes a valid completion.
    let wc = unsafe { &*wc };
    // SAFETY: The slot outlasts the membership of the queue pair, which ends after a sweep of its
    // completions.
    let slot = unsafe { RecvSlot::of(wc) };
    // SAFETY: That membership also has a handle.
    let srq = unsafe { SrqInner::borrow(slot.owner) };
    if !srq.queue.is_ended_by(slot, wc) {
        return;
    }
    // The queue pair of a late completion may be freed, so its address is only compared.
    let member = srq.members.receivers.lock().0.get(&wc.qp.addr()).cloned();
    // SAFETY: It is the queue pair of the completion, and a member of this queue.
    if !member.is_some_and(|qp| unsafe { qp.receive(&srq.queue, slot, wc) }) {
        // SAFETY: They are this queue's, and the request in the slot has completed.
        srq.with_callbacks(|callbacks| unsafe { callbacks.give_back(&srq, slot) });
    }
}

/// A queue pair's claim on a shared receive queue, which keeps that from being destroyed. It is
/// dropped after the `ib_qp` and its last completion, and that sleeps.
pub(crate) struct Membership {
    srq: Handle<SrqInner>,
    /// The address of its receive completion queue.
    cq: usize,
    node: Option<RBTreeNodeReservation<usize, Arc<dyn Member>>>,
    /// Its key among the receivers, or 0.
    key: usize,
}

impl Membership {
    /// Fails with `ENOSPC` if `cq` is new to `srq` and has no room for it. Sleeps.
    pub(crate) fn new(srq: &Handle<SrqInner>, cq: &Cq) -> Result<Self> {
        let node = Some(RBTreeNodeReservation::new(GFP_KERNEL)?);
        let mut cqs = srq.members.cqs.lock();
        if srq.is_closing() {
            return Err(ESHUTDOWN);
        }
        match cqs.iter_mut().find(|it| it.0.cq.as_ptr() == cq.as_ptr()) {
            Some((_, users)) => *users += 1,
            None => cqs.push((cq.reserve(srq.depth)?, 1), GFP_KERNEL)?,
        }
        Ok(Self {
            srq: srq.clone(),
            cq: cq.as_ptr().addr(),
            node,
            key: 0,
        })
    }

    /// Has `qp`, which was just made as `raw`, get its completions.
    pub(crate) fn start_receiving(&mut self, raw: *mut bindings::ib_qp, qp: Arc<dyn Member>) {
        self.key = raw.addr();
        let mut receivers = self.srq.members.receivers.lock();
        if self.srq.is_closing() {
            qp.as_arc_borrow().close();
        }
        if let Some(node) = self.node.take() {
            receivers.0.insert(node.into_node(self.key, qp));
        }
    }

    /// Leaves further completions to the queue's own handler. It comes before the `ib_qp` is freed.
    pub(crate) fn stop_receiving(&mut self) {
        let _node = self
            .srq
            .members
            .receivers
            .lock()
            .0
            .remove_node(&mem::take(&mut self.key));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.srq.members.cqs.lock().retain(|(reservation, users)| {
            *users -= usize::from(reservation.cq.as_ptr().addr() == self.cq);
            *users > 0
        });
        if self.srq.is_closing() {
            self.srq.wake();
        }
    }
}
