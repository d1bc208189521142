// SPDX-License-Identifier: GPL-2.0

//! What the objects of one protection domain know of each other. A key is valid on all its queue
//! pairs, so what one of them may do depends on the rest.

use super::{
    stand_in::Spares,
    Quirks, //
};
use crate::sys::{
    bindings,
    read_once, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc,
    },
};

/// Any context.
pub(super) fn random() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::get_random_u64() }
}

/// It does not keep the domain or its device.
#[pin_data]
pub(super) struct PdState {
    pub(super) quirks: Quirks,
    #[pin]
    pub(super) spares: Spares,
    /// How many queue pairs have been made, and how many of those have been destroyed.
    arrivals: Atomic<u64>,
    departures: Atomic<u64>,
    was_writable: Atomic<bool>,
    secret: bindings::siphash_key_t,
}

impl PdState {
    pub(super) fn new(quirks: Quirks) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            quirks,
            spares <- Spares::new(),
            arrivals: Atomic::new(0),
            departures: Atomic::new(0),
            was_writable: Atomic::new(false),
            secret: bindings::siphash_key_t { key: [random(), random()] },
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Returns a number that no peer can foresee, given a `nonce` that is not used again. It costs
    /// less than [`random`].
    #[inline]
    pub(super) fn scramble(&self, nonce: u64) -> u64 {
        // SAFETY: The key is valid.
        unsafe { bindings::siphash_1u64(nonce, &self.secret) }
    }

    /// Notes that C has the domain, and may make any queue pair or region in it.
    pub(super) fn note_shared_with_c(&self) {
        self.arrivals.fetch_add(1, Full);
        self.note_writable();
    }

    /// Notes that a region which peers may write is about to be registered.
    #[inline]
    pub(super) fn note_writable(&self) {
        if !self.was_writable() {
            self.was_writable.xchg(true, Full);
        }
    }

    /// Returns whether a peer's RDMA write can ever have succeeded.
    #[inline]
    pub(super) fn was_writable(&self) -> bool {
        read_once(&self.was_writable)
    }
}

/// Counts a queue pair, from before it is made until it is destroyed.
pub(super) struct Tenant(Arc<PdState>);

impl Tenant {
    pub(super) fn new(domain: &Arc<PdState>) -> Self {
        domain.arrivals.fetch_add(1, Full);
        Self(domain.clone())
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.0.departures.fetch_add(1, Full);
    }
}

/// A read that began while its queue pair was the only one of the domain.
///
/// An iWARP read gives the peer a key to its target. Through another queue pair the peer can write
/// with that key, and where the CPU copies, such a write can outlast the read by a grace period.
/// Dropping this, once the key is invalid, sleeps for one if another queue pair has come.
pub(super) struct LoneRead {
    domain: Arc<PdState>,
    arrivals: u64,
}

impl LoneRead {
    /// Returns `None` if the domain has another queue pair.
    pub(super) fn begin(domain: &Arc<PdState>) -> Option<Self> {
        // In this order, and with a barrier, the difference is never too small.
        let departures = domain.departures.fetch_add(0, Full);
        let arrivals = domain.arrivals.load(Relaxed);
        let domain = (arrivals.wrapping_sub(departures) == 1).then(|| domain.clone())?;
        Some(Self { domain, arrivals })
    }
}

impl Drop for LoneRead {
    fn drop(&mut self) {
        // A queue pair that is counted after this barrier finds the key invalid.
        if self.domain.arrivals.fetch_add(0, Full) != self.arrivals {
            // SAFETY: It has no preconditions.
            unsafe { bindings::rcu_wait_expedited() };
        }
    }
}
