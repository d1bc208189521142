// SPDX-License-Identifier: GPL-2.0

//! The workqueues. Stalled backends can fill the core's, so no queue's work goes there.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use super::bindings;
use core::ptr;
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    workqueue::Queue,
};

static TRAFFIC: Atomic<*mut bindings::workqueue_struct> = Atomic::new(ptr::null_mut());
static TEARDOWN: Atomic<*mut bindings::workqueue_struct> = Atomic::new(ptr::null_mut());

/// Owns the module's workqueues. Dropping it waits for their work.
///
/// # Invariants
///
/// [`TRAFFIC`] and [`TEARDOWN`] are each null or a workqueue that it owns.
pub(super) struct Workqueues(());

impl Workqueues {
    /// # Safety
    ///
    /// Call at most once.
    pub(super) unsafe fn create() -> Result<Self> {
        let this = Self(());
        let flags = bindings::wq_flags_WQ_UNBOUND | bindings::wq_flags_WQ_MEM_RECLAIM;
        let most = bindings::wq_consts_WQ_MAX_ACTIVE as c_int;
        for (name, queue) in [
            (c"nvmet_rdma_rs", &TRAFFIC),
            (c"nvmet_rdma_rs_end", &TEARDOWN),
        ] {
            // SAFETY: The name is a format without conversions.
            let raw = unsafe { bindings::alloc_workqueue_noprof(name.as_char_ptr(), flags, most) };
            if raw.is_null() {
                return Err(ENOMEM);
            }
            // INVARIANT: It was just allocated, and the caller vouches that there is no other.
            queue.store(raw, Relaxed);
        }
        Ok(this)
    }
}

impl Drop for Workqueues {
    fn drop(&mut self) {
        for raw in [&TEARDOWN, &TRAFFIC].map(|queue| queue.load(Relaxed)) {
            if !raw.is_null() {
                // SAFETY: It is ours by the type invariants.
                unsafe { bindings::destroy_workqueue(raw) };
            }
        }
    }
}

/// Returns the workqueue for what an open queue cannot do at once.
///
/// # Safety
///
/// The result is used only while [`Workqueues`] exist.
pub(super) unsafe fn traffic<'a>() -> &'a Queue {
    // SAFETY: It is a workqueue by their invariants.
    unsafe { Queue::from_raw(TRAFFIC.load(Relaxed)) }
}

/// Returns the workqueue on which closed queues wait for their backends.
///
/// # Safety
///
/// As for [`traffic`].
pub(super) unsafe fn teardown<'a>() -> &'a Queue {
    // SAFETY: It is a workqueue by the invariants of `Workqueues`.
    unsafe { Queue::from_raw(TEARDOWN.load(Relaxed)) }
}

/// Returns `nvmet_wq`.
pub(super) fn core() -> &'static Queue {
    // SAFETY: The core sets it as it loads, and never again.
    let raw = unsafe { bindings::nvmet_wq };
    // SAFETY: The core outlasts this module.
    unsafe { Queue::from_raw(raw) }
}

/// Waits for the work that is on `nvmet_wq`.
pub(super) fn flush_core() {
    // SAFETY: It is a valid workqueue, and the type is transparent.
    unsafe { bindings::__flush_workqueue(ptr::from_ref(core()).cast_mut().cast()) };
}
