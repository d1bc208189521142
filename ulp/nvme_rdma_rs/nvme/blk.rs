// SPDX-License-Identifier: GPL-2.0

//! What the block layer calls, and how that finds a queue.
//!
//! C header: [`include/linux/blk-mq.h`](srctree/include/linux/blk-mq.h)

use super::{
    bindings::{
        blk_mq_hw_ctx,
        blk_mq_tag_set, //
    },
    request::{
        pdu,
        Pdu, //
    },
    *,
};

pub(super) const PDU_SIZE: u32 = size_of::<Pdu>() as u32;

/// The stages of a slot. A queue is live once the target has taken its Connect command.
pub(super) const EMPTY: u32 = 0;
pub(super) const CONNECTED: u32 = 1;
pub(super) const LIVE: u32 = 2;

/// The place of one queue, which lasts as long as its controller.
///
/// # Invariants
///
/// Only the controller's [`Setup`] changes it. That writes `queue` only while `stage` is [`EMPTY`], and
/// has been so for a grace period.
pub(super) struct Slot<T> {
    pub(super) stage: Atomic<u32>,
    pub(super) queue: UnsafeCell<Option<T>>,
}

impl<T> Slot<T> {
    /// Returns the queue, and whether it is live.
    ///
    /// # Safety
    ///
    /// The result is used only under the RCU read lock, or by the controller's [`Setup`].
    #[inline(always)]
    pub(super) unsafe fn get(&self) -> Option<(&T, bool)> {
        let stage = Some(self.stage.load(Acquire)).filter(|&it| it != EMPTY)?;
        // SAFETY: By the type invariants it is not written while the caller uses it.
        Some((unsafe { &*self.queue.get() }.as_ref()?, stage == LIVE))
    }

    /// Calls `f` with the queue, if there is one. It must not sleep.
    #[inline(always)]
    pub(super) fn with<R>(&self, f: impl FnOnce(&T) -> R) -> Option<R> {
        let _guard = rcu::read_lock();
        // SAFETY: The reference cannot leave `f`.
        unsafe { self.get() }.map(|(queue, _)| f(queue))
    }

    /// # Safety
    ///
    /// `hctx` is valid for `'a`, and is of a tag set of a `Ctrl<T>`.
    #[inline(always)]
    unsafe fn of<'a>(hctx: *mut blk_mq_hw_ctx) -> &'a Self {
        // SAFETY: `init_hctx` has set it to a slot, which outlasts the tag set.
        unsafe { &*(*hctx).driver_data.cast() }
    }
}

/// The block layer calls these functions only for a tag set of a `Ctrl<T>`, with valid arguments.
impl<T: Transport> Ctrl<T> {
    pub(super) const ADMIN_OPERATIONS: bindings::blk_mq_ops = bindings::blk_mq_ops {
        queue_rq: Some(Self::queue_rq),
        complete: Some(bindings::nvme_complete_rq),
        timeout: Some(Self::timeout),
        init_request: Some(Self::init_request),
        init_hctx: Some(Self::init_hctx::<0>),
        // SAFETY: All other fields are pointers that may be null.
        ..unsafe { mem::zeroed() }
    };

    pub(super) const IO_OPERATIONS: bindings::blk_mq_ops = bindings::blk_mq_ops {
        init_hctx: Some(Self::init_hctx::<1>),
        map_queues: Some(Self::map_queues),
        poll: Some(Self::poll),
        ..Self::ADMIN_OPERATIONS
    };

    /// # Safety
    ///
    /// As above. A tag set's data is its controller.
    unsafe extern "C" fn init_hctx<const FIRST: usize>(
        hctx: *mut blk_mq_hw_ctx,
        data: *mut c_void,
        index: c_uint,
    ) -> c_int {
        // SAFETY: The caller vouches for that.
        let Some(slot) = unsafe { Self::from_raw(data.cast()) }
            .slots
            .get(FIRST + index as usize)
        else {
            return EINVAL.to_errno();
        };
        // SAFETY: The context is valid, and this field is the driver's.
        unsafe { (*hctx).driver_data = ptr::from_ref(slot).cast_mut().cast() };
        0
    }

    /// # Safety
    ///
    /// As above.
    unsafe extern "C" fn init_request(
        set: *mut blk_mq_tag_set,
        rq: *mut bindings::request,
        _index: c_uint,
        _node: c_int,
    ) -> c_int {
        // SAFETY: Both are valid, and the new request has a `Pdu`, which the block layer has zeroed.
        let (pdu, ctrl) = unsafe { (&mut *pdu(rq), (*set).driver_data) };
        (pdu.core.ctrl, pdu.core.cmd) = (ctrl.cast(), (&raw mut pdu.command).cast());
        0
    }

    /// # Safety
    ///
    /// As above. Only calls of a [`Setup`] lead here.
    unsafe extern "C" fn map_queues(set: *mut blk_mq_tag_set) {
        // SAFETY: A tag set's data is its controller.
        let this = unsafe { Self::from_raw((*set).driver_data.cast()) };
        // SAFETY: Both are valid, and that `Setup` has the layout.
        unsafe { bindings::nvmf_map_queues(set, this.raw(), this.layout.as_ptr().cast()) };
    }

    /// # Safety
    ///
    /// As above. The tag set is not a blocking one, so the RCU read lock is held.
    unsafe extern "C" fn queue_rq(
        hctx: *mut blk_mq_hw_ctx,
        data: *const bindings::blk_mq_queue_data,
    ) -> bindings::blk_status_t {
        // SAFETY: The caller vouches for the arguments.
        let (raw, namespace) = unsafe {
            (
                ptr::NonNull::new_unchecked((*data).rq),
                (*(*hctx).queue).queuedata,
            )
        };
        let rq = raw.as_ptr();
        // SAFETY: `init_request` has set that, and a controller outlasts its requests.
        let this = unsafe { Self::from_raw((*pdu(rq)).core.ctrl) };
        // SAFETY: The request is this call's, and not the transport's.
        let path_error = || unsafe { bindings::nvme_host_path_error(rq) };
        // Only I/O may wait for the next queue. The core would let a command of authentication do so too,
        // but the next connect cannot begin before that has ended.
        let not_ready = || match namespace.is_null() {
            true => path_error(),
            // SAFETY: The request is this call's, and not the transport's.
            false => unsafe { bindings::nvme_fail_nonready_command(this.raw(), rq) },
        };
        // SAFETY: The caller vouches for the context.
        let slot = unsafe { Slot::<T>::of(hctx) };
        // SAFETY: The RCU read lock is held.
        let Some((queue, is_live)) = (unsafe { slot.get() }) else {
            return not_ready();
        };
        let is_ready = match this.state() {
            bindings::nvme_ctrl_state_NVME_CTRL_LIVE => true,
            _ if this.has_failed.load(Relaxed) => false,
            bindings::nvme_ctrl_state_NVME_CTRL_DELETING => is_live,
            // SAFETY: Both are valid.
            state => unsafe { bindings::__nvme_check_ready(this.raw(), rq, is_live, state) },
        };
        if !is_ready {
            return not_ready();
        }
        // SAFETY: The request is this call's, and the data of its queue is its namespace or null.
        let status = unsafe { bindings::nvme_setup_cmd(namespace.cast(), rq) };
        if status != 0 {
            return status;
        }
        // SAFETY: The request is this call's, and was just set up.
        let obstacle = match unsafe { Request::start(raw, data.addr()) }.map(|it| queue.submit(it))
        {
            Some(Err((request, obstacle))) if request.is(raw, data.addr()) => {
                request.into_raw();
                obstacle
            }
            Some(_) => return 0,
            None => Obstacle::Busy,
        };
        // SAFETY: The request is this call's again.
        unsafe { bindings::nvme_cleanup_cmd(rq) };
        match obstacle {
            Obstacle::Busy => bindings::NVME_BLK_STS_RESOURCE as u8,
            Obstacle::Unfit => path_error(),
            Obstacle::Down => not_ready(),
        }
    }

    /// Leaves the request to its owner, who drops it when the target can no longer reach it.
    ///
    /// # Safety
    ///
    /// As above.
    unsafe extern "C" fn timeout(rq: *mut bindings::request) -> bindings::blk_eh_timer_return {
        // SAFETY: The block layer has a reference to the request, which keeps its context.
        let (hctx, tag) = unsafe { ((*rq).mq_hctx, (*rq).tag) };
        // SAFETY: It is one of our tag sets'.
        let slot = unsafe { Slot::<T>::of(hctx) };
        slot.with(|queue| queue.fail(fmt!("the command with tag {tag} has timed out")));
        bindings::blk_eh_timer_return_BLK_EH_RESET_TIMER
    }

    /// # Safety
    ///
    /// As above.
    unsafe extern "C" fn poll(
        hctx: *mut blk_mq_hw_ctx,
        _batch: *mut bindings::io_comp_batch,
    ) -> c_int {
        // SAFETY: The caller vouches for the context.
        (unsafe { Slot::of(hctx) }.with(T::poll) == Some(true)).into()
    }
}
