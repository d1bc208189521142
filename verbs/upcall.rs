// SPDX-License-Identifier: GPL-2.0

//! What ib_core and the driver call for a queue pair: completions and events.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    qp_inner::{
        Cqe,
        QpInner,
        Requests,
        Side,
        Target, //
    },
    Completion,
    QpEvent,
    Status, //
};
use crate::sys::bindings;
use core::mem::ManuallyDrop;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Relaxed,
            Release, //
        },
        Arc,
    },
};

/// # Safety
///
/// `object` is in an [`Arc`] that outlives the result.
pub(super) unsafe fn borrow<T>(object: *const T) -> ManuallyDrop<Arc<T>> {
    // SAFETY: It is in an `Arc`, and the reference that this claims is never dropped.
    ManuallyDrop::new(unsafe { Arc::from_raw(object) })
}

/// # Safety
///
/// `wc` is a completion, just polled, of a request whose `wr_cqe` is a [`Cqe`].
pub(super) unsafe extern "C" fn done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: ib_core passes a valid completion.
    let wc = unsafe { &*wc };
    // SAFETY: Completions of kernel queues carry `wr_cqe`.
    let cqe = unsafe { wc.__bindgen_anon_1.wr_cqe }.cast::<Cqe>();
    // SAFETY: A `Cqe` starts with its `ib_cqe`. By the invariants of `QpInner` it lasts as long as
    // the resources, which are released only when no completion is left.
    let Cqe {
        qp, side, target, ..
    } = unsafe { cqe.read() };
    // SAFETY: By the invariants of `QpInner` it too lasts as long as its resources. They are
    // released after the gate has closed and, if a completion could come that late, after a sweep.
    let qp = unsafe { borrow(qp) };
    // After the drain every buffer is back, or waits for the destruction.
    let Ok(open) = qp.enter_closing() else {
        return;
    };
    match (side, target) {
        (Side::Send, Target::Slot(slot)) if wc.status == bindings::ib_wc_status_IB_WC_SUCCESS => {
            // SAFETY: By the invariants of `Open` the requests are this queue pair's. The completion
            // is that of the request in the slot.
            unsafe { open.requests.sent(&qp, Some(slot), &Completion::SUCCESS) }
        }
        (Side::Recv, Target::Slot(slot)) => {
            let mut completion = Completion::SUCCESS;
            completion.read_receive(wc, &qp);
            qp.note(&completion);
            // SAFETY: As for a send, or else it is a flush, after which no request is carried out.
            unsafe { open.requests.received(&qp, None, slot, &mut completion) }
        }
        // SAFETY: By the invariants of `Open` the requests are this queue pair's.
        _ => unsafe { done_otherwise(&qp, open.requests, side, target, wc) },
    }
    // The lock of the slots orders this with the drain's look at them.
    if qp.is_closing() {
        qp.progress.ring();
    }
}

/// Takes the completion of a send that failed, of a link or of a marker.
///
/// # Safety
///
/// `requests` belong to `qp`, whose device has given `wc` for that side and target.
#[inline(never)]
unsafe fn done_otherwise(
    qp: &Arc<QpInner>,
    requests: &dyn Requests,
    side: Side,
    target: Target,
    wc: &bindings::ib_wc,
) {
    let mut completion = match wc.status {
        bindings::ib_wc_status_IB_WC_SUCCESS => Completion::SUCCESS,
        _ => Completion::of_failure(wc),
    };
    qp.note(&completion);
    match target {
        Target::Slot(slot) => {
            // The end of a chain is flushed when an earlier link fails.
            if completion.status() == Status::Flushed {
                if let cause @ 1.. = qp.link_failure.xchg(0, Relaxed) {
                    completion = Completion::of(Status::from_raw(cause));
                }
            }
            // SAFETY: The caller vouches for the requests. The completion is that of the request in
            // the slot, or else a flush, after which none is carried out.
            unsafe { requests.sent(qp, Some(slot), &completion) };
        }
        Target::Link => {
            if !matches!(completion.status(), Status::Success | Status::Flushed) {
                qp.link_failure.store(wc.status, Relaxed);
            }
        }
        Target::Marker => {
            if side == Side::Send {
                // SAFETY: The caller vouches for the requests.
                unsafe { requests.sent(qp, None, &Completion::FLUSHED) };
            }
            qp.marked[side as usize].store(true, Release);
        }
    }
}

/// # Safety
///
/// `event` is valid, and `context` is the [`QpInner`] of a queue pair that is not yet destroyed.
pub(super) unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By the invariants of `QpInner` it outlives its queue pair, and drivers finish events
    // before that is destroyed.
    let qp = unsafe { borrow(context.cast::<QpInner>()) };
    // SAFETY: The driver passes a valid event.
    let event = unsafe { (*event).event };
    if event == bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED && qp.shape.has_srq {
        qp.marked[Side::Recv as usize].store(true, Release);
        return qp.progress.ring();
    }
    if let Ok(open) = qp.enter() {
        // SAFETY: By the invariants of `Open` the requests are this queue pair's.
        unsafe { open.requests.event(&qp, QpEvent::from_raw(event)) };
    };
}
