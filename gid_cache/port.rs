// SPDX-License-Identifier: GPL-2.0

//! The ports that the cache follows, and how far each one's table can be trusted.

use super::{
    table::Table,
    CoreRef,
    GidAttr,
    Key, //
};
use crate::{
    device::{
        Device,
        Transport, //
    },
    sys::{
        bindings,
        rcu::{
            Chain,
            RcuPtr, //
        },
        work::Job,
    },
};
use core::{
    ptr::NonNull,
    sync::atomic::{
        AtomicU64,
        Ordering, //
    },
};
use kernel::{
    prelude::*,
    sync::rcu::Guard,
    time::Msecs, //
};

/// ib_core changes the table without an event, as it does on InfiniBand and iWARP.
const SILENT: u64 = 1 << 32;
/// The table may lack entries.
const BEHIND: u64 = 1 << 33;
/// The table may differ from ib_core's, and a scan is due.
const DIFFERS: u64 = 1 << 34;

/// # Invariants
///
/// `device` does not finish unregistering while the port lives.
pub(super) struct Port {
    device: NonNull<Device>,
    /// The port's number and the flags above, so that one comparison checks both.
    state: AtomicU64,
    next: RcuPtr<Port>,
    pub(super) table: Table,
    rescan: &'static Job,
}

// SAFETY: `device` is only a shared borrow, and the other fields are `Send`.
unsafe impl Send for Port {}
// SAFETY: `Device` and the other fields are `Sync`.
unsafe impl Sync for Port {}

impl Chain for Port {
    type Node = Self;

    #[inline(always)]
    fn next(port: &Self) -> &RcuPtr<Self> {
        &port.next
    }
}

const BUCKETS: usize = 1024;

/// Device indexes count up from zero, so chains rarely have a second port.
static PORTS: [RcuPtr<Port>; BUCKETS] = [const { RcuPtr::null() }; BUCKETS];

#[inline(always)]
fn bucket(device: &Device, number: u32) -> &'static RcuPtr<Port> {
    &PORTS[device.index().wrapping_mul(4).wrapping_add(number) as usize % BUCKETS]
}

impl Port {
    /// Makes an empty port that is behind. `rescan` serves its requests for a scan.
    ///
    /// # Safety
    ///
    /// `device` does not finish unregistering while the result lives.
    pub(super) unsafe fn new(device: &Device, number: u32, rescan: &'static Job) -> Result<Self> {
        let silent = device.transport(number)? != Transport::Roce;
        Ok(Self {
            device: device.into(),
            state: AtomicU64::new(u64::from(number) | BEHIND | if silent { SILENT } else { 0 }),
            next: RcuPtr::null(),
            table: Table::new(device.gid_table_len(number)? as usize)?,
            rescan,
        })
    }

    /// # Safety
    ///
    /// Call once, with no other port being published or withdrawn. The port stays in place until a
    /// grace period after [`Port::withdraw`].
    pub(super) unsafe fn publish(&self) {
        // SAFETY: By the safety requirements.
        unsafe { Self::link(bucket(self.device(), self.number()), self, |_| true) };
    }

    /// # Safety
    ///
    /// No other port is being published or withdrawn.
    pub(super) unsafe fn withdraw(&self) {
        // SAFETY: By the safety requirements; only map lookups follow the link.
        unsafe { Self::unlink(bucket(self.device(), self.number()), self) };
    }

    /// As [`Port::of`], but only if the port [is exact](Port::is_exact).
    #[inline(always)]
    pub(super) fn exact<'g>(device: &Device, number: u32, guard: &'g Guard) -> Option<&'g Self> {
        // Pairs with `set_behind`.
        let test =
            |it: &Self| it.device() == device && it.state.load(Ordering::Acquire) == number.into();
        Self::find(bucket(device, number), guard, test)
    }

    /// Returns the entry in a port's first slot, which on a silent one is nearly always the only one.
    ///
    /// If ib_core's first slot is what a search finds, no other slot needs a look.
    #[inline(always)]
    pub(super) fn first<'g>(device: &Device, number: u32, guard: &'g Guard) -> Option<&'g GidAttr> {
        Self::of(device, number, guard)?.table.get(0, guard).ok()?
    }

    #[inline(always)]
    pub(super) fn of<'g>(device: &Device, number: u32, guard: &'g Guard) -> Option<&'g Self> {
        let test = |port: &Self| port.device() == device && port.number() == number;
        Self::find(bucket(device, number), guard, test)
    }

    #[inline(always)]
    pub(super) fn device(&self) -> &Device {
        // SAFETY: By the type invariants.
        unsafe { self.device.as_ref() }
    }

    #[inline]
    pub(super) fn number(&self) -> u32 {
        self.state.load(Ordering::Relaxed) as u32
    }

    /// Returns how many of the first slots ib_core keeps for default GIDs: one for each RoCE type.
    pub(super) fn default_slots(&self) -> u32 {
        const TYPES: u32 =
            bindings::RDMA_CORE_CAP_PROT_ROCE | bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP;

        let immutable = self.device().immutable(self.number());
        immutable.map_or(0, |it| (it.core_cap_flags & TYPES).count_ones())
    }

    fn has(&self, flags: u64) -> bool {
        // Pairs with `set_behind`: who sees the port caught up sees its entries.
        self.state.load(Ordering::Acquire) & flags != 0
    }

    /// Tells whether the table alone answers every question.
    pub(super) fn is_exact(&self) -> bool {
        !self.has(SILENT | BEHIND | DIFFERS)
    }

    pub(super) fn is_silent(&self) -> bool {
        self.has(SILENT)
    }

    pub(super) fn is_behind(&self) -> bool {
        self.has(BEHIND)
    }

    pub(super) fn set_behind(&self, behind: bool) {
        if behind {
            self.state.fetch_or(BEHIND, Ordering::Release);
        } else {
            self.state.fetch_and(!BEHIND, Ordering::Release);
        }
    }

    /// Tells whether the port needs a scan, which the caller must then make.
    pub(super) fn take_scan_request(&self) -> bool {
        self.state.fetch_and(!DIFFERS, Ordering::AcqRel) & DIFFERS != 0
    }

    pub(super) fn request_scan(&self, delay: Msecs) {
        self.state.fetch_or(DIFFERS, Ordering::AcqRel);
        self.rescan.schedule(delay);
    }

    /// Asks for a scan, unless an event will bring one anyway.
    pub(super) fn refresh_if_silent(&self) {
        if self.is_silent() {
            self.request_scan(0);
        }
    }

    pub(super) fn core_get(&self, index: u32) -> Result<CoreRef<'_>> {
        // SAFETY: By the type invariants, and the result borrows `self`.
        unsafe { CoreRef::get(self.device(), self.number(), index) }
    }

    pub(super) fn core_find(&self, key: &Key) -> Result<CoreRef<'_>> {
        // SAFETY: By the type invariants, and the result borrows `self`.
        unsafe { CoreRef::find(self.device(), self.number(), key) }
    }

    /// Tells whether ib_core's slot holds what `entry` is a copy of, and was never seen not to.
    #[inline(never)]
    pub(super) fn confirms(&self, entry: &GidAttr) -> bool {
        self.core_get(entry.index())
            .is_ok_and(|attr| entry.mirrors(&attr) && !entry.was_made_stale())
    }

    /// Fails with `EAGAIN`, and asks for a scan, unless both answers are the same.
    pub(super) fn compare(&self, ours: Option<&GidAttr>, theirs: Result<CoreRef<'_>>) -> Result {
        match (ours, theirs) {
            (Some(entry), Ok(attr)) if entry.mirrors(&attr) => Ok(()),
            (None, Err(_)) => Ok(()),
            _ => {
                self.refresh_if_silent();
                Err(EAGAIN)
            }
        }
    }
}
