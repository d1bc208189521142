// SPDX-License-Identifier: GPL-2.0

//! What ib_core and the driver call for a queue pair: completions and events.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    qp_inner::{
        Cqe,
        QpInner,
        Side, //
    },
    Completion,
    QpEvent,
    QpType, //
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
/// `qp` is in an [`Arc`] that outlives the result.
unsafe fn borrow(qp: *const QpInner) -> ManuallyDrop<Arc<QpInner>> {
    // SAFETY: `qp` is in an `Arc`, and the reference that this claims is never dropped.
    ManuallyDrop::new(unsafe { Arc::from_raw(qp) })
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
    let Cqe { qp, side, slot, .. } = unsafe { cqe.read() };
    // SAFETY: By the invariants of `QpInner` it too lasts as long as its resources. They are
    // released after the gate has closed and, if a completion could come that late, after a sweep.
    let qp = unsafe { borrow(qp) };
    // After the drain every buffer is back, or waits for the destruction.
    let Ok(open) = qp.enter_closing() else {
        return;
    };
    if let Some(slot) = slot {
        let completion = Completion::from_raw(wc, side == Side::Recv, qp.qp_type == QpType::Ud);
        if !completion.is_ok() && !qp.is_closing() {
            // The handler's `Id::close` comes after this.
            qp.failed.store(true, Relaxed);
        }
        // SAFETY: By the invariants of `Open` the requests are this queue pair's. The completion
        // is that of the request in the slot, or else a flush, after which none is carried out.
        unsafe { open.requests.complete(&qp, side, slot, completion) };
    } else {
        qp.marked[side as usize].store(true, Release);
    }
    // The lock of the slots orders this with the drain's look at them.
    if qp.is_closing() {
        qp.progress.ring();
    }
}

/// # Safety
///
/// `event` is valid, and `context` is the [`QpInner`] of a queue pair that is not yet destroyed.
pub(super) unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By the invariants of `QpInner` it outlives its queue pair, and drivers finish events
    // before that is destroyed.
    let qp = unsafe { borrow(context.cast()) };
    // SAFETY: The driver passes a valid event.
    let event = QpEvent::from_raw(unsafe { (*event).event });
    if let Ok(open) = qp.enter() {
        // SAFETY: By the invariants of `Open` the requests are this queue pair's.
        unsafe { open.requests.event(&qp, event) };
    };
}
