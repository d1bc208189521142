// SPDX-License-Identifier: GPL-2.0

//! Waits that are bounded, or that the log explains.
//!
//! C headers: [`include/linux/completion.h`](srctree/include/linux/completion.h) and
//! [`include/linux/timer.h`](srctree/include/linux/timer.h)

use super::bindings;
use core::{
    fmt::Write,
    pin::pin, //
};
use kernel::{
    container_of,
    fmt,
    prelude::*,
    str::Formatter,
    task::might_sleep,
    time::{
        msecs_to_jiffies,
        Instant,
        Monotonic,
        Msecs, //
    },
    types::Opaque, //
};

/// How long a wait lasts before the log explains it, and how often it then does.
pub(crate) const FIRST_REPORT: Msecs = 1000;
pub(crate) const NEXT_REPORT: Msecs = 10_000;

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

    /// Waits for a ring, for up to `timeout`. Sleeps, and ignores signals.
    pub(crate) fn wait(&self, timeout: Msecs) {
        // SAFETY: `raw` is initialised by the type invariants.
        unsafe { bindings::wait_for_completion_timeout(self.raw.get(), msecs_to_jiffies(timeout)) };
    }
}

/// The watchdog of one wait. It is a timer, so it runs even when every worker is blocked.
struct Watch {
    timer: Opaque<bindings::timer_list>,
    since: Instant<Monotonic>,
    what: [u8; 128],
}

/// # Safety
///
/// `timer` is the initialised `timer` of a live [`Watch`].
unsafe extern "C" fn report(timer: *mut bindings::timer_list) {
    // SAFETY: `explain` keeps the watch until it has shut the timer down, which waits for this.
    let watch = unsafe { &*container_of!(Opaque::cast_from(timer), Watch, timer) };
    // SAFETY: It has no preconditions.
    if unsafe { bindings::may_report_wait() } {
        pr_warn!(
            "waiting for {} since {} s\n",
            CStr::from_bytes_until_nul(&watch.what).unwrap_or_default(),
            watch.since.elapsed().as_millis() / 1000
        );
    }
    // SAFETY: The timer is initialised, and a shutdown makes this call do nothing.
    unsafe { bindings::mod_timer_ms(timer, NEXT_REPORT) };
}

/// Calls `wait`, and logs "waiting for `what`" for as long as that lasts unusually long. Sleeps.
pub(crate) fn explain<R>(what: fmt::Arguments<'_>, wait: impl FnOnce() -> R) -> R {
    might_sleep();
    let mut text = [0; 128];
    // A longer text is cut short.
    let _ = Formatter::new(&mut text[..127]).write_fmt(what);
    let watch = pin!(Watch {
        timer: Opaque::uninit(),
        since: Instant::now(),
        what: text,
    });
    let timer = watch.timer.get();

    // SAFETY: The timer is pinned on this stack, in a `Watch`.
    unsafe { bindings::timer_setup_on_stack(timer, Some(report)) };
    // SAFETY: It is initialised, and shut down below: a panic never unwinds.
    unsafe { bindings::mod_timer_ms(timer, FIRST_REPORT) };
    let result = wait();
    // SAFETY: It is initialised.
    unsafe { bindings::timer_shutdown_sync(timer) };
    // SAFETY: It is shut down, and not used again.
    unsafe { bindings::timer_destroy_on_stack(timer) };
    result
}
