// SPDX-License-Identifier: GPL-2.0

//! Per-CPU counters behind a static key.

use super::bindings;

pub(crate) const COUNT: u32 = bindings::RDMA_RS_COUNTERS;

/// Tells whether counting is on, at the cost of one no-op while it is off. Any context.
#[inline(always)]
pub(crate) fn enabled() -> bool {
    // SAFETY: The field is a `static_key_false`.
    unsafe {
        kernel::static_branch_unlikely!(bindings::rdma_rs_counting, bindings::rdma_rs_counting, on)
    }
}

/// Switches counting on or off. Sleeps.
pub(crate) fn enable(on: bool) {
    let switch = if on {
        bindings::counting_enable
    } else {
        bindings::counting_disable
    };
    // SAFETY: Neither has preconditions.
    unsafe { switch() };
}

/// Adds one to this CPU's counter `index`. Any context.
#[inline]
pub(crate) fn increment(index: u32) {
    if index < COUNT {
        // SAFETY: The index is in bounds.
        unsafe { bindings::counter_inc(index) };
    }
}

/// Returns the sum of counter `index` over all CPUs, which wraps.
pub(crate) fn sum(index: u32) -> usize {
    // SAFETY: The index is in bounds.
    unsafe { bindings::counter_sum(index % COUNT) }
}
