// SPDX-License-Identifier: GPL-2.0

//! Counts the users of an object, so that its teardown can shut them out and wait for them.

use super::read_once;
use crate::compat::ESHUTDOWN;
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full, //
        },
        Completion,
    },
};

const CLOSED: u32 = 1 << 31;

/// # Invariants
///
/// Below [`CLOSED`], `state` counts the guards that are out, plus one while the gate is open.
/// `idle` is completed when the count reaches zero, where it then stays.
#[pin_data]
pub(crate) struct Gate {
    state: Atomic<u32>,
    #[pin]
    idle: Completion,
}

impl Gate {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state: Atomic::new(1),
            idle <- Completion::new(),
        })
    }

    /// Applies `change` to the state of an open gate.
    #[inline(always)]
    fn update(&self, change: impl Fn(u32) -> u32) -> Result<GateGuard<'_>> {
        let mut old = read_once(&self.state);
        while old & CLOSED == 0 {
            match self.state.cmpxchg(old, change(old), Acquire) {
                Ok(_) => return Ok(GateGuard(self)),
                Err(now) => old = now,
            }
        }
        Err(ESHUTDOWN)
    }

    /// Returns a guard, or `ESHUTDOWN` once the gate is closed. Any context.
    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<GateGuard<'_>> {
        self.update(|state| state + 1)
    }

    /// Drops a guard that was forgotten.
    ///
    /// # Safety
    ///
    /// There is such a guard of this gate, for which this has not been called.
    pub(crate) unsafe fn leave(&self) {
        drop(GateGuard(self));
    }

    /// Closes the gate, and waits until no guard is out. Sleeps.
    pub(crate) fn close(&self) {
        // The guard that this drops is the count of the open gate.
        drop(self.update(|state| state | CLOSED));
        self.idle.wait_for_completion();
    }
}

/// Keeps [`Gate::close`] from returning.
pub(crate) struct GateGuard<'a>(&'a Gate);

impl GateGuard<'_> {
    /// Lets the guard outlive its borrow of the gate.
    ///
    /// # Safety
    ///
    /// The gate stays in place until [`Gate::close`] has returned.
    pub(crate) unsafe fn extend(self) -> GateGuard<'static> {
        // SAFETY: Only the lifetime changes, and `close` does not return while the guard lives.
        unsafe { mem::transmute(self) }
    }
}

impl Drop for GateGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.0.state.fetch_sub(1, Full) == CLOSED + 1 {
            self.0.idle.complete_all();
        }
    }
}
