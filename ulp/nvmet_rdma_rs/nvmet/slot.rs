// SPDX-License-Identifier: GPL-2.0

//! The memory of requests, which backends go on using after they have completed them.
//!
//! | Who | Uses, after `nvmet_req_complete` | What keeps it from being freed or used again |
//! |---|---|---|
//! | A file, with direct I/O | The `kiocb`, until the submission returns | The queue's gate, which is locked meanwhile |
//! | Passthru, from its work item | The command, after a rescan that can take long | [`Slot::settle`] waits for that work item |
//! | Zone Append | The request's own bio, in any context | The list has [`Slot::least_entries`], so that it allocates a bio |
//! | Block devices, reservations, other zone commands, authentication, admin and discovery commands | Nothing | |
//!
//! None uses the data. Besides, a queue keeps the memory of all its requests until a grace period
//! after its last one has completed, as a C transport does by the time that its teardown takes.

use super::{
    bindings,
    Queue,
    Transport, //
};
use core::{
    cell::{
        Cell,
        UnsafeCell, //
    },
    mem::ManuallyDrop, //
};
use kernel::{
    container_of,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        Mutex,
        UniqueArc, //
    },
    types::Opaque, //
};
use rdma_cm_rs::compat::ESHUTDOWN;

/// A `struct nvme_command` or a `struct nvme_completion`.
#[repr(align(8))]
pub(super) struct Entry<const N: usize>(pub(super) [u8; N]);

kernel::static_assert!(size_of::<bindings::nvme_command>() == 64);
kernel::static_assert!(size_of::<bindings::nvme_completion>() == 16);

/// A request with all that it points to.
///
/// # Invariants
///
/// - It is in an [`Arc`], of which the [`Slots`] of `queue` have a reference until they are released.
/// - `context` belongs to its one `Command` or `Request`, which also drops it.
/// - While `is_in_work`, the passthru work item of `req` is initialised, and may be running.
pub(super) struct Slot<T: Transport> {
    pub(super) req: Opaque<bindings::nvmet_req>,
    pub(super) sqe: Opaque<Entry<64>>,
    pub(super) cqe: Opaque<Entry<16>>,
    is_in_work: Atomic<bool>,
    /// Whether the queue's `Preempts` count it. It goes with the request.
    pub(super) is_preempt: Cell<bool>,
    pub(super) queue: Arc<Queue<T>>,
    pub(super) context: UnsafeCell<ManuallyDrop<T::Context>>,
}

// SAFETY: The core takes a request from any task, and the other fields are `Send`.
unsafe impl<T: Transport> Send for Slot<T> {}
// SAFETY: By the type invariants one owner uses `context`, and only that owner or the core uses the
// other cells.
unsafe impl<T: Transport> Sync for Slot<T> {}

impl<T: Transport> Slot<T> {
    /// # Safety
    ///
    /// `req` is that of a `Slot<T>`.
    pub(super) unsafe fn of(req: *mut bindings::nvmet_req) -> *const Self {
        // SAFETY: The caller vouches for that.
        unsafe { container_of!(Opaque::cast_from(req), Self, req) }
    }

    fn passthru_work(&self) -> *mut bindings::work_struct {
        let offset = bindings::NVMET_REQ_PASSTHRU_WORK as usize;
        self.req.get().wrapping_byte_add(offset).cast()
    }

    /// Notes who is completing the request. Any context.
    pub(super) fn note_completion(&self) {
        // SAFETY: It has no preconditions.
        if unsafe { bindings::current_work() } == self.passthru_work() {
            // INVARIANT: That work item is running.
            self.is_in_work.store(true, Relaxed);
        }
    }

    /// Returns whether [`Self::settle`] has anything to do.
    pub(super) fn is_in_work(&self) -> bool {
        self.is_in_work.load(Acquire)
    }

    /// Waits until the work item that has completed the request has returned. Sleeps.
    ///
    /// # Safety
    ///
    /// The core does not get the request during this call.
    #[inline]
    pub(super) unsafe fn settle(&self) {
        if self.is_in_work() {
            // SAFETY: It is initialised by the type invariants, and the caller keeps it so.
            unsafe { bindings::flush_work(self.passthru_work()) };
            self.is_in_work.store(false, Release);
        }
    }

    /// Returns how many entries the list must have, for `len` bytes of a command with `opcode`.
    pub(super) fn least_entries(opcode: u8, len: usize) -> u32 {
        // Less than a sector is refused before there is a bio.
        match u32::from(opcode) == bindings::nvme_opcode_nvme_cmd_zone_append && len >= 512 {
            true => bindings::NVMET_MAX_INLINE_BIOVEC + 1,
            false => 0,
        }
    }
}

/// The slots of a queue, or none once they are released.
#[pin_data]
pub(super) struct Slots<T: Transport> {
    #[pin]
    all: Mutex<Option<KVec<Arc<Slot<T>>>>>,
}

impl<T: Transport> Slots<T> {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            all <- new_mutex!(Some(KVec::new()), "nvmet::Queue::slots"),
        })
    }

    /// Makes a slot, whose context the caller has to drop. Sleeps.
    pub(super) fn add(queue: &Arc<Queue<T>>, context: T::Context) -> Result<Arc<Slot<T>>> {
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let mut all = queue.slots.all.lock();
        let all = Option::as_mut(&mut *all).ok_or(ESHUTDOWN)?;
        all.reserve(1, GFP_KERNEL)?;
        let slot: Arc<Slot<T>> = Arc::from(memory.write(Slot {
            req: Opaque::zeroed(),
            sqe: Opaque::zeroed(),
            cqe: Opaque::zeroed(),
            is_in_work: Atomic::new(false),
            is_preempt: Cell::new(false),
            queue: queue.clone(),
            context: UnsafeCell::new(ManuallyDrop::new(context)),
        }));
        // INVARIANT: There is room.
        let _ = all.push_within_capacity(slot.clone());
        Ok(slot)
    }

    /// Lets go of them all, when no backend uses one any more. Sleeps.
    ///
    /// # Safety
    ///
    /// The core has none of their requests, executes none, and gets none again.
    pub(super) unsafe fn release(&self) {
        let all = self.all.lock().take().unwrap_or_default();
        for slot in &all {
            // SAFETY: The caller vouches for that.
            unsafe { slot.settle() };
        }
        // SAFETY: It has no preconditions.
        unsafe { bindings::synchronize_rcu() };
    }
}
