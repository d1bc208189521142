// SPDX-License-Identifier: GPL-2.0

//! Limits the lines that peers can put in the log.
//!
//! C header: [`include/linux/ratelimit_types.h`](srctree/include/linux/ratelimit_types.h)

use super::bindings;
use kernel::{
    prelude::*,
    time::msecs_to_jiffies,
    types::Opaque, //
};

/// So many lines pass in so many milliseconds. A host has a queue for each CPU, and they end together.
const BURST: c_int = 32;
const INTERVAL: u32 = 5000;

/// # Invariants
///
/// The state is initialised.
#[pin_data]
pub(super) struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

impl RateLimit {
    pub(super) fn new() -> impl PinInit<Self> {
        let init = |state: *mut bindings::ratelimit_state| {
            let zeroed = bindings::ratelimit_state {
                interval: msecs_to_jiffies(INTERVAL) as c_int,
                burst: BURST,
                ..Default::default()
            };
            // SAFETY: `ffi_init` gives room for it.
            unsafe { state.write(zeroed) };
            // On any other kernel a lock of zeros is a free one.
            #[cfg(CONFIG_DEBUG_SPINLOCK)]
            // SAFETY: The lock is unused and stays in place, and both the name and the key are static.
            unsafe {
                bindings::__raw_spin_lock_init(
                    &raw mut (*state).lock,
                    c"nvmet::RateLimit".as_char_ptr(),
                    kernel::static_lock_class!().as_ptr(),
                    bindings::lockdep_wait_type_LD_WAIT_SPIN as c_short,
                )
            };
        };
        // INVARIANT: That is what `ratelimit_state_init` does.
        pin_init!(Self {
            state <- Opaque::ffi_init(init),
        })
    }

    /// Returns whether another line may be logged. The log later tells how many were not. Any context.
    pub(super) fn allows(&self) -> bool {
        // SAFETY: It is initialised by the type invariants, and the name is a C string.
        unsafe { bindings::___ratelimit(self.state.get(), c"nvmet_rdma_rs".as_char_ptr()) != 0 }
    }
}
