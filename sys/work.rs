// SPDX-License-Identifier: GPL-2.0

//! The module's own workqueue, and the flushing and cancelling that the kernel crate lacks.

use super::bindings;
use core::{
    fmt::Write,
    pin::pin,
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering, //
    },
};
use kernel::{
    container_of, fmt,
    prelude::*,
    str::Formatter,
    sync::rcu,
    task::might_sleep,
    time::{
        msecs_to_jiffies,
        Instant,
        Monotonic,
        Msecs, //
    },
    types::Opaque,
    workqueue::{
        Queue,
        Work, //
    },
};

/// How long a wait lasts before the log explains it, and how often it then does.
pub(crate) const FIRST_REPORT: Msecs = 1000;
pub(crate) const NEXT_REPORT: Msecs = 10_000;

static QUEUE: AtomicPtr<bindings::workqueue_struct> = AtomicPtr::new(ptr::null_mut());

fn raw_queue() -> *mut bindings::workqueue_struct {
    QUEUE.load(Ordering::Relaxed)
}

/// Owns the workqueue. Dropping it waits for all work and all RCU callbacks.
pub(super) struct OwnQueue(());

impl OwnQueue {
    /// # Safety
    ///
    /// Call once. The rest of this module is used only while the result lives.
    pub(super) unsafe fn create() -> Result<Self> {
        // SAFETY: The name is a C string.
        let queue = unsafe { bindings::alloc_unbound_workqueue(c"rdma_cm_rs".as_char_ptr()) };
        if queue.is_null() {
            return Err(ENOMEM);
        }
        QUEUE.store(queue, Ordering::Relaxed);
        Ok(Self(()))
    }
}

impl Drop for OwnQueue {
    fn drop(&mut self) {
        // SAFETY: `create` made the queue, and nothing uses it afterwards.
        unsafe { bindings::destroy_workqueue(raw_queue()) };
        rcu::rcu_barrier();
    }
}

/// Returns the module's unbound workqueue, whose items may sleep for long.
pub(crate) fn queue() -> &'static Queue {
    // SAFETY: The queue lives for as long as any of the crate's code runs.
    unsafe { Queue::from_raw(raw_queue()) }
}

/// Waits for all work that is on [`queue`] now. Never call it from there.
pub(super) fn flush_queue() {
    // SAFETY: The queue lives for as long as any of the crate's code runs.
    unsafe { bindings::__flush_workqueue(raw_queue()) };
}

fn raw<T: ?Sized, const ID: u64>(work: &Work<T, ID>) -> *mut bindings::work_struct {
    // SAFETY: A reference is a valid pointer.
    unsafe { Work::raw_get(work) }
}

/// Tells whether the caller runs inside `work`. C: `current_work`.
pub(crate) fn is_current<T: ?Sized, const ID: u64>(work: &Work<T, ID>) -> bool {
    // SAFETY: It has no preconditions.
    ptr::eq(unsafe { bindings::current_work() }, raw(work))
}

/// Queues `work` on [`queue`] after `delay`, unless it is pending.
///
/// # Safety
///
/// `work` is initialised, and is cancelled before it is freed or the queue is destroyed.
unsafe fn queue_delayed(work: *mut bindings::delayed_work, delay: Msecs) {
    let cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
    // SAFETY: By the safety requirements.
    unsafe { bindings::queue_delayed_work_on(cpu, raw_queue(), work, msecs_to_jiffies(delay)) };
}

/// A static function that runs on [`queue`] on request.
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
        // SAFETY: By the safety requirements.
        (unsafe { &*work.cast::<Self>() }.run)();
    }

    /// Runs the job after `delay`, unless a run is pending. Any context.
    pub(crate) fn schedule(&'static self, delay: Msecs) {
        // SAFETY: By the safety requirements of `new`.
        unsafe { queue_delayed(self.work.get(), delay) };
    }

    /// Waits for a running job, and ignores all requests from now on. Sleeps.
    pub(crate) fn stop(&'static self) {
        // SAFETY: By the safety requirements of `new`.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }
}

struct Watch {
    work: Opaque<bindings::delayed_work>,
    since: Instant<Monotonic>,
    what: [u8; 128],
}

/// # Safety
///
/// `work` is the `work` of a live [`Watch`].
unsafe extern "C" fn report(work: *mut bindings::work_struct) {
    let work = work.cast::<bindings::delayed_work>();
    // SAFETY: By the safety requirements.
    let watch = unsafe { &*container_of!(Opaque::cast_from(work), Watch, work) };
    pr_warn!(
        "waiting for {} since {} s\n",
        CStr::from_bytes_until_nul(&watch.what).unwrap_or_default(),
        watch.since.elapsed().as_millis() / 1000
    );
    // SAFETY: `explain` cancels the work, which also stops it from queueing itself.
    unsafe { queue_delayed(work, NEXT_REPORT) };
}

/// Calls `wait`, and logs "waiting for `what`" for as long as that lasts unusually long. Sleeps.
pub(crate) fn explain<R>(what: fmt::Arguments<'_>, wait: impl FnOnce() -> R) -> R {
    might_sleep();
    let mut text = [0; 128];
    // A longer text is cut short.
    let _ = Formatter::new(&mut text[..127]).write_fmt(what);
    let watch = pin!(Watch {
        work: Opaque::uninit(),
        since: Instant::now(),
        what: text,
    });
    let work = watch.work.get();

    // SAFETY: `work` is pinned on this stack, in a `Watch`.
    unsafe { bindings::init_delayed_work_on_stack(work, Some(report)) };
    // SAFETY: It is initialised, and cancelled below: a panic never unwinds.
    unsafe { queue_delayed(work, FIRST_REPORT) };
    let result = wait();
    // SAFETY: It is initialised.
    unsafe { bindings::cancel_delayed_work_sync(work) };
    // SAFETY: It is idle, and not used again.
    unsafe { bindings::destroy_delayed_work_on_stack(work) };
    result
}
