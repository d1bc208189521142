// SPDX-License-Identifier: GPL-2.0

//! The module's workqueues, on which no item ever queues behind one that waits.
//!
//! A workqueue runs a limited number of items at once. Handlers may wait for each other, and
//! teardown waits for peers, so any limit could be used up by waiters. Therefore each object takes a
//! [`WorkSlot`] on a queue when it is made, no queue has more slots than it can serve at once, and
//! another queue is added when all are taken.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use super::bindings;
use crate::compat::rcu_barrier;
use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        global_lock,
    },
    time::{
        msecs_to_jiffies,
        Msecs, //
    },
    types::Opaque,
    workqueue::Queue,
};

/// What a workqueue is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Consumers' handlers, which may do anything that sleeps.
    Handlers,
    /// Closing ids and queue pairs, which must make progress when memory is short.
    Teardown,
}

impl Purpose {
    /// Calls `work`. What teardown allocates starts no I/O, which could be waiting for that teardown.
    pub(crate) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        if self == Self::Handlers {
            return work();
        }
        // SAFETY: It has no preconditions.
        let flags = unsafe { bindings::noio_begin() };
        let result = work();
        // SAFETY: These are the flags that were saved above.
        unsafe { bindings::noio_end(flags) };
        result
    }
}

/// Calls `work`. If `applies`, what that allocates waits for no reclaim, and may use the reserves.
#[inline(always)]
pub(crate) fn without_reclaim<R>(applies: bool, work: impl FnOnce() -> R) -> R {
    // SAFETY: It has no preconditions.
    let flags = applies.then(|| unsafe { bindings::noreclaim_begin() });
    let result = work();
    if let Some(flags) = flags {
        // SAFETY: These are the flags that were saved above.
        unsafe { bindings::noreclaim_end(flags) };
    }
    result
}

/// One workqueue and its slots.
///
/// # Invariants
///
/// `raw` is a workqueue until [`Workqueues`] drops. The queue itself is freed only after every queue's
/// work has ended.
struct Workqueue {
    raw: NonNull<bindings::workqueue_struct>,
    purpose: Purpose,
    taken: Atomic<u32>,
}

// SAFETY: Any thread may use or destroy a workqueue.
unsafe impl Send for Workqueue {}

global_lock! {
    // SAFETY: `Workqueues::create` initialises it before the first slot is taken.
    unsafe(uninit) static WORKQUEUES: Mutex<KVec<KBox<Workqueue>>> = KVec::new();
}

/// The first queue, which also runs the items that never wait for another.
static FIRST: Atomic<*const Workqueue> = Atomic::new(ptr::null());

impl Workqueue {
    fn add(queues: &mut KVec<KBox<Self>>, purpose: Purpose) -> Result<NonNull<Self>> {
        let (name, flags) = match purpose {
            Purpose::Handlers => (c"rdma_cm_rs", 0),
            Purpose::Teardown => (c"rdma_cm_rs_close", bindings::wq_flags_WQ_MEM_RECLAIM),
        };
        queues.reserve(1, GFP_KERNEL)?;
        let memory = KBox::new_uninit(GFP_KERNEL)?;
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr(), flags) };
        // INVARIANT: `raw` was just allocated, and only `Workqueues` takes a queue off the list.
        let queue = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            purpose,
            taken: Atomic::new(0),
        };
        queues.push_within_capacity(KBox::write(memory, queue))?;
        queues
            .last()
            .map(|queue| NonNull::from(&**queue))
            .ok_or(ENOMEM)
    }

    /// Returns how many slots a queue has.
    fn slots() -> u32 {
        // An item that is queued while it runs counts twice. The limit is shared out among the NUMA
        // nodes by their CPUs, so allow for a node of half the average size.
        // SAFETY: It has no preconditions.
        let nodes = unsafe { bindings::nr_cpu_nodes() };
        (bindings::wq_consts_WQ_MAX_ACTIVE / 4)
            .checked_div(nodes)
            .unwrap_or(0)
            .max(1)
    }

    fn queue(&self) -> &Queue {
        // SAFETY: `raw` is a workqueue by the type invariants.
        unsafe { Queue::from_raw(self.raw.as_ptr()) }
    }
}

/// Owns the workqueues. Dropping it waits for all work and all RCU callbacks.
pub(super) struct Workqueues(());

impl Workqueues {
    /// # Safety
    ///
    /// Call once. The rest of this module is used only while the result lives.
    pub(super) unsafe fn create() -> Result<Self> {
        // SAFETY: This runs once, and nothing has locked `WORKQUEUES` yet.
        unsafe { WORKQUEUES.init() };
        let this = Self(());
        let first = Workqueue::add(&mut WORKQUEUES.lock(), Purpose::Handlers)?;
        FIRST.store(first.as_ptr().cast_const(), Relaxed);
        Workqueue::add(&mut WORKQUEUES.lock(), Purpose::Teardown)?;
        Ok(this)
    }
}

impl Drop for Workqueues {
    fn drop(&mut self) {
        let queues = core::mem::take(&mut *WORKQUEUES.lock());
        // The first queue goes last, since what ends on the others leaves its drops there.
        for queue in queues.iter().rev() {
            // SAFETY: `raw` is a workqueue by the invariants of `Workqueue`, and no consumer is left.
            unsafe { bindings::destroy_workqueue(queue.raw.as_ptr()) };
        }
        rcu_barrier();
    }
}

fn first() -> &'static Workqueue {
    // SAFETY: `Workqueues::create` stored a queue, which lives for as long as this module is used.
    unsafe { &*FIRST.load(Relaxed) }
}

/// Returns the queue for destructors that wait only for the driver, which may flush any workqueue.
pub(crate) fn drops() -> &'static Queue {
    first().queue()
}

/// The right to have one work item run at any time. It can be dropped in any context.
///
/// # Invariants
///
/// It is counted in `taken` of a queue on [`WORKQUEUES`].
pub(crate) struct WorkSlot(NonNull<Workqueue>);

// SAFETY: It shares only a workqueue and an atomic.
unsafe impl Send for WorkSlot {}
// SAFETY: It shares only a workqueue and an atomic.
unsafe impl Sync for WorkSlot {}

impl WorkSlot {
    /// Sleeps.
    pub(crate) fn take(purpose: Purpose) -> Result<Self> {
        let slots = Workqueue::slots();
        let mut queues = WORKQUEUES.lock();
        let has_room = |queue: &&KBox<Workqueue>| {
            queue.purpose == purpose && queue.taken.load(Relaxed) < slots
        };
        let slot = Self(match queues.iter().find(has_room) {
            Some(queue) => NonNull::from(&**queue),
            None => Workqueue::add(&mut queues, purpose)?,
        });
        // INVARIANT: The queue is on the list.
        slot.home().taken.add(1, Relaxed);
        Ok(slot)
    }

    fn home(&self) -> &Workqueue {
        // SAFETY: By the invariants of `Workqueue` it outlives all work, and so every slot's owner.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn queue(&self) -> &Queue {
        self.home().queue()
    }
}

impl Drop for WorkSlot {
    fn drop(&mut self) {
        self.home().taken.fetch_sub(1, Relaxed);
    }
}

/// A static function that runs on request, and waits for no consumer.
///
/// # Invariants
///
/// `work` is initialised before it is used, and disabled before its workqueue is destroyed.
#[repr(C)]
pub(crate) struct Job {
    work: Opaque<bindings::delayed_work>,
    run: fn(),
}

// SAFETY: The workqueue code serialises all access to `work`.
unsafe impl Sync for Job {}

impl Job {
    /// # Safety
    ///
    /// [`Job::init`] comes before any other use, and [`Job::stop`] before the module unloads.
    pub(crate) const unsafe fn new(run: fn()) -> Self {
        // INVARIANT: The caller vouches for both.
        Self {
            work: Opaque::uninit(),
            run,
        }
    }

    /// # Safety
    ///
    /// Call once.
    pub(crate) unsafe fn init(&'static self) {
        // SAFETY: Nothing else uses the work yet.
        unsafe { bindings::init_delayed_work(self.work.get(), Some(Self::run)) };
    }

    /// # Safety
    ///
    /// `work` is the start of a `Job`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: Only `init` names this function, for the first field of a static `Job`.
        (unsafe { &*work.cast::<Self>() }.run)();
    }

    /// Runs the job after `delay`, unless a run is pending. Any context.
    pub(crate) fn schedule(&'static self, delay: Msecs) {
        let cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
        let (queue, delay) = (first().raw, msecs_to_jiffies(delay));
        // SAFETY: By the type invariants the work is initialised, and never outlasts the queue.
        unsafe { bindings::queue_delayed_work_on(cpu, queue.as_ptr(), self.work.get(), delay) };
    }

    /// Waits for a running job, and ignores all requests from now on. Sleeps.
    pub(crate) fn stop(&'static self) {
        // SAFETY: The work is initialised by the type invariants.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }
}
