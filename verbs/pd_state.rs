// SPDX-License-Identifier: GPL-2.0

//! What the objects of one protection domain know of each other. A key is valid on all its queue
//! pairs, so what one of them may do depends on the rest.

use super::{
    mem::BouncePool,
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
        Arc, //
    }, //
};

/// It does not keep the domain or its device.
pub(crate) struct PdState {
    pub(crate) quirks: Quirks,
    /// The pages of copies that peers may read late, on a device that has such peers.
    pub(crate) bounce_pool: Option<Arc<BouncePool>>,
    /// How many queue pairs have been made, and how many of those have been destroyed.
    arrivals: Atomic<u64>,
    departures: Atomic<u64>,
    was_writable: Atomic<bool>,
}

impl PdState {
    pub(crate) fn new(quirks: Quirks) -> Result<Arc<Self>> {
        let bounce_pool = quirks.outlasts_regions_in_reads.then(BouncePool::new);
        let this = Self {
            quirks,
            bounce_pool: bounce_pool.transpose()?,
            arrivals: Atomic::new(0),
            departures: Atomic::new(0),
            was_writable: Atomic::new(false),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Notes that C has the domain, and may make any queue pair or region in it.
    pub(crate) fn note_shared_with_c(&self) {
        self.arrivals.fetch_add(1, Full);
        self.note_writable();
    }

    /// Notes that a region which peers may write is about to be registered.
    #[inline]
    pub(crate) fn note_writable(&self) {
        if !self.was_writable() {
            self.was_writable.xchg(true, Full);
        }
    }

    /// Returns whether a peer's RDMA write can ever have succeeded.
    #[inline]
    pub(crate) fn was_writable(&self) -> bool {
        read_once(&self.was_writable)
    }
}

/// Counts a queue pair, from before it is made until it is destroyed.
pub(crate) struct Tenant(Arc<PdState>);

impl Tenant {
    pub(crate) fn new(domain: &Arc<PdState>) -> Self {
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
pub(crate) struct LoneRead {
    domain: Arc<PdState>,
    arrivals: u64,
}

impl LoneRead {
    /// Returns `None` if the domain has another queue pair.
    pub(crate) fn begin(domain: &Arc<PdState>) -> Option<Self> {
        // In this order, and with a barrier, the difference is never too small.
        let departures = domain.departures.fetch_add(0, Full);
        let arrivals = domain.arrivals.load(Relaxed);
        let domain = (arrivals.wrapping_sub(departures) == 1).then(|| domain.clone())?;
        Some(Self { domain, arrivals })
    }

    /// Follows the key's invalidation. Sleeps for a grace period if another queue pair has come.
    pub(crate) fn end(self) {
        // A queue pair that is counted after this barrier finds the key invalid.
        if self.domain.arrivals.fetch_add(0, Full) != self.arrivals {
            // SAFETY: It has no preconditions.
            unsafe { bindings::rcu_wait_expedited() };
        }
    }
}
