// SPDX-License-Identifier: GPL-2.0

//! The module's workqueues, on which no item ever queues behind one that waits.
//!
//! A workqueue runs a limited number of items at once. Handlers may wait for each other, and
//! teardown waits for peers, so any limit could be used up by waiters. Therefore each object takes a
//! [`Seat`] on a queue when it is made, no queue has more seats than it can serve at once, and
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

/// One workqueue and its seats.
///
/// # Invariants
///
/// `raw` is a workqueue until [`Queues`] drops. The lane itself is freed only after every lane's
/// work has ended.
struct Lane {
    raw: NonNull<bindings::workqueue_struct>,
    purpose: Purpose,
    taken: Atomic<u32>,
}

// SAFETY: Any thread may use or destroy a workqueue.
unsafe impl Send for Lane {}

global_lock! {
    // SAFETY: `Queues::create` initialises it before the first seat is taken.
    unsafe(uninit) static LANES: Mutex<KVec<KBox<Lane>>> = KVec::new();
}

/// The first lane, which also runs the items that never wait for another.
static FIRST: Atomic<*const Lane> = Atomic::new(ptr::null());

impl Lane {
    fn add(lanes: &mut KVec<KBox<Self>>, purpose: Purpose) -> Result<NonNull<Self>> {
        let (name, flags) = match purpose {
            Purpose::Handlers => (c"rdma_cm_rs", 0),
            Purpose::Teardown => (c"rdma_cm_rs_close", bindings::wq_flags_WQ_MEM_RECLAIM),
        };
        lanes.reserve(1, GFP_KERNEL)?;
        let memory = KBox::new_uninit(GFP_KERNEL)?;
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::alloc_unbound_workqueue(name.as_char_ptr(), flags) };
        // INVARIANT: `raw` was just allocated, and only `Queues` takes a lane off the list.
        let lane = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            purpose,
            taken: Atomic::new(0),
        };
        lanes.push_within_capacity(KBox::write(memory, lane))?;
        lanes
            .last()
            .map(|lane| NonNull::from(&**lane))
            .ok_or(ENOMEM)
    }

    /// Returns how many seats a lane has.
    fn seats() -> u32 {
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
pub(super) struct Queues(());

impl Queues {
    /// # Safety
    ///
    /// Call once. The rest of this module is used only while the result lives.
    pub(super) unsafe fn create() -> Result<Self> {
        // SAFETY: This runs once, and nothing has locked `LANES` yet.
        unsafe { LANES.init() };
        let this = Self(());
        let first = Lane::add(&mut LANES.lock(), Purpose::Handlers)?;
        FIRST.store(first.as_ptr().cast_const(), Relaxed);
        Lane::add(&mut LANES.lock(), Purpose::Teardown)?;
        Ok(this)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        let lanes = core::mem::take(&mut *LANES.lock());
        // The first lane goes last, since what ends on the others leaves its drops there.
        for lane in lanes.iter().rev() {
            // SAFETY: `raw` is a workqueue by the invariants of `Lane`, and no consumer is left.
            unsafe { bindings::destroy_workqueue(lane.raw.as_ptr()) };
        }
        rcu_barrier();
    }
}

fn first() -> &'static Lane {
    // SAFETY: `Queues::create` stored a lane, which lives for as long as this module is used.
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
/// It is counted in `taken` of a lane on [`LANES`].
pub(crate) struct Seat(NonNull<Lane>);

// SAFETY: It shares only a workqueue and an atomic.
unsafe impl Send for Seat {}
// SAFETY: It shares only a workqueue and an atomic.
unsafe impl Sync for Seat {}

impl Seat {
    /// Sleeps.
    pub(crate) fn take(purpose: Purpose) -> Result<Self> {
        let seats = Lane::seats();
        let mut lanes = LANES.lock();
        let has_room =
            |lane: &&KBox<Lane>| lane.purpose == purpose && lane.taken.load(Relaxed) < seats;
        let seat = Self(match lanes.iter().find(has_room) {
            Some(lane) => NonNull::from(&**lane),
            None => Lane::add(&mut lanes, purpose)?,
        });
        // INVARIANT: The lane is on the list.
        seat.lane().taken.add(1, Relaxed);
        Ok(seat)
    }

    fn lane(&self) -> &Lane {
        // SAFETY: By the invariants of `Lane` it outlives all work, and so every seat's owner.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn queue(&self) -> &Queue {
        self.lane().queue()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lane().taken.fetch_sub(1, Relaxed);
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
