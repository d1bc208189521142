// SPDX-License-Identifier: GPL-2.0

//! Counts the users of an object, so that its teardown can shut them out and wait for them.

use crate::sys::bindings;
use core::mem;
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Full,
        Relaxed, //
    },
    time::Jiffies,
    types::Opaque, //
};

const CLOSED: u32 = 1 << 31;

/// # Invariants
///
/// Below [`CLOSED`], `state` counts the passes that are out, plus one while the gate is open.
/// `idle` is initialised, and is completed when the count reaches zero, where it then stays.
#[pin_data]
pub(super) struct Gate {
    state: Atomic<u32>,
    #[pin]
    idle: Opaque<bindings::completion>,
}

// SAFETY: A completion is not tied to a task.
unsafe impl Send for Gate {}
// SAFETY: A completion has its own lock.
unsafe impl Sync for Gate {}

impl Gate {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state: Atomic::new(1),
            idle <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is writable and pinned.
                unsafe { bindings::init_completion(slot) }
            }),
        })
    }

    /// Applies `change` to the state of an open gate.
    #[inline]
    fn update(&self, change: impl Fn(u32) -> u32) -> Result<Pass<'_>> {
        let mut old = self.state.load(Relaxed);
        while old & CLOSED == 0 {
            match self.state.cmpxchg(old, change(old), Acquire) {
                Ok(_) => return Ok(Pass(self)),
                Err(now) => old = now,
            }
        }
        Err(ESHUTDOWN)
    }

    /// Returns a pass, or `ESHUTDOWN` once the gate is closed.
    #[inline]
    pub(super) fn enter(&self) -> Result<Pass<'_>> {
        self.update(|state| state + 1)
    }

    pub(super) fn is_open(&self) -> bool {
        self.state.load(Relaxed) & CLOSED == 0
    }

    /// Closes the gate, and returns whether it was open.
    pub(super) fn close(&self) -> bool {
        // The pass that this drops is the count of the open gate.
        self.update(|state| state | CLOSED).is_ok()
    }

    /// Returns whether, within `timeout`, the gate is closed and no pass is out. Sleeps.
    pub(super) fn wait_idle(&self, timeout: Jiffies) -> bool {
        // SAFETY: `idle` is initialised by the type invariants.
        unsafe { bindings::wait_for_completion_timeout(self.idle.get(), timeout) != 0 }
    }

    /// Takes up a pass again.
    ///
    /// # Safety
    ///
    /// Each call must match one call of [`Pass::lend`] on this gate.
    pub(super) unsafe fn reclaim(&self) -> Pass<'_> {
        Pass(self)
    }
}

/// Keeps its gate from becoming idle.
pub(super) struct Pass<'a>(&'a Gate);

impl Pass<'_> {
    /// Returns a second pass, even if the gate has been closed since.
    #[inline]
    pub(super) fn split(&self) -> Self {
        self.0.state.add(1, Relaxed);
        Self(self.0)
    }

    /// Leaves the pass out until [`Gate::reclaim`].
    #[inline]
    pub(super) fn lend(self) {
        mem::forget(self);
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        let idle = self.0.idle.get();
        if self.0.state.fetch_sub(1, Full) == CLOSED + 1 {
            // SAFETY: `idle` is initialised, and its owner waits for it before freeing it.
            unsafe { bindings::complete_all(idle) };
        }
    }
}
