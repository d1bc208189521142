// SPDX-License-Identifier: GPL-2.0

//! Waits that are bounded, or that the log explains.
//!
//! C headers: [`include/linux/completion.h`](srctree/include/linux/completion.h) and
//! [`include/linux/timer.h`](srctree/include/linux/timer.h)

use super::{
    bindings,
    Name, //
};
use core::pin::pin;
use kernel::{
    container_of,
    fmt,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        lock::{
            Backend,
            Guard, //
        },
        CondVar,
        CondVarTimeoutResult, //
    },
    task::{
        might_sleep,
        MAX_SCHEDULE_TIMEOUT, //
    },
    time::{
        msecs_to_jiffies,
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    },
    types::Opaque, //
};

/// How long a wait lasts before the log explains it, and how often it then does.
pub(crate) const FIRST_REPORT: Msecs = 1000;
pub(crate) const NEXT_REPORT: Msecs = 10_000;

/// Converts a timeout, which must be positive and below 24 days.
pub(crate) fn millis(timeout: Delta) -> Result<Msecs> {
    let nanos = u64::try_from(timeout.as_nanos()).unwrap_or(0);
    match i32::try_from(nanos.div_ceil(1_000_000)) {
        Ok(millis @ 1..) => Ok(millis.unsigned_abs()),
        _ => Err(EINVAL),
    }
}

/// Waits on `changed` until `ready` gives a value. Fails with `ETIMEDOUT` or `EINTR`.
pub(crate) fn wait_until<T: Unpin, B: Backend, R>(
    changed: &CondVar,
    guard: &mut Guard<'_, T, B>,
    timeout: Option<Msecs>,
    ready: impl Fn(&mut T) -> Option<R>,
) -> Result<R> {
    let mut left = timeout.map_or(MAX_SCHEDULE_TIMEOUT.unsigned_abs(), msecs_to_jiffies);
    loop {
        if let Some(value) = ready(guard) {
            return Ok(value);
        }
        if left == 0 {
            return Err(ETIMEDOUT);
        }
        left = match changed.wait_interruptible_timeout(guard, left) {
            CondVarTimeoutResult::Woken { jiffies } => jiffies,
            CondVarTimeoutResult::Timeout => 0,
            CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
        };
    }
}

/// Wakes one waiter, now or at its next wait. C: `struct completion`, with `complete`.
///
/// # Invariants
///
/// `raw` is initialised.
#[pin_data]
pub(crate) struct Bell {
    #[pin]
    raw: Opaque<bindings::completion>,
}

// SAFETY: A completion is not tied to a task.
unsafe impl Send for Bell {}
// SAFETY: A completion has its own lock.
unsafe impl Sync for Bell {}

impl Bell {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is writable and pinned.
            raw <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    /// Any context.
    pub(crate) fn ring(&self) {
        // SAFETY: `raw` is initialised by the type invariants.
        unsafe { bindings::complete(self.raw.get()) };
    }

    /// Waits for a ring, for up to `timeout`, and returns whether one came. Sleeps, and ignores signals.
    pub(crate) fn wait(&self, timeout: Msecs) -> bool {
        // SAFETY: `raw` is initialised by the type invariants.
        unsafe {
            bindings::wait_for_completion_timeout(self.raw.get(), msecs_to_jiffies(timeout)) != 0
        }
    }
}

/// The watchdog of one wait. It is a timer, so it runs even when every worker is blocked.
///
/// # Invariants
///
/// `timer` is initialised while a reference is handed out.
pub(crate) struct Watch {
    timer: Opaque<bindings::timer_list>,
    start: Instant<Monotonic>,
    /// When the latest step ended, in milliseconds from the start.
    progress: Atomic<i64>,
    what: Name<128>,
}

impl Watch {
    /// Says that a step has ended, so that the wait counts from now.
    pub(crate) fn progress(&self) {
        self.progress
            .store(self.start.elapsed().as_millis(), Relaxed);
        // SAFETY: The timer is initialised by the type invariants.
        unsafe { bindings::mod_timer_ms(self.timer.get(), FIRST_REPORT) };
    }
}

/// # Safety
///
/// `timer` is the initialised `timer` of a live [`Watch`].
unsafe extern "C" fn report(timer: *mut bindings::timer_list) {
    // SAFETY: `explain_steps` keeps the watch until it has shut the timer down, which waits for this.
    let watch = unsafe { &*container_of!(Opaque::cast_from(timer), Watch, timer) };
    // SAFETY: It has no preconditions.
    if unsafe { bindings::may_report_wait() } {
        pr_warn!(
            "waiting for {} since {} s\n",
            watch.what.as_cstr(),
            (watch.start.elapsed().as_millis() - watch.progress.load(Relaxed)) / 1000
        );
    }
    // SAFETY: The timer is initialised, and a shutdown makes this call do nothing.
    unsafe { bindings::mod_timer_ms(timer, NEXT_REPORT) };
}

/// Calls `wait`, and logs "waiting for `what`" for as long as that lasts unusually long. Sleeps.
pub(crate) fn explain<R>(what: fmt::Arguments<'_>, wait: impl FnOnce() -> R) -> R {
    explain_steps(what, |_| wait())
}

/// As [`explain`], for work of many steps, of which only a single one can last unusually long.
pub(crate) fn explain_steps<R>(what: fmt::Arguments<'_>, wait: impl FnOnce(&Watch) -> R) -> R {
    might_sleep();
    let watch = pin!(Watch {
        timer: Opaque::uninit(),
        start: Instant::now(),
        progress: Atomic::new(0),
        what: Name::format(what),
    });
    let timer = watch.timer.get();

    // SAFETY: The timer is pinned on this stack, in a `Watch`.
    unsafe { bindings::timer_setup_on_stack(timer, Some(report)) };
    // SAFETY: It is initialised, and shut down below: a panic never unwinds.
    unsafe { bindings::mod_timer_ms(timer, FIRST_REPORT) };
    let result = wait(&watch);
    // SAFETY: It is initialised.
    unsafe { bindings::timer_shutdown_sync(timer) };
    // SAFETY: It is shut down, and not used again.
    unsafe { bindings::timer_destroy_on_stack(timer) };
    result
}
