// SPDX-License-Identifier: GPL-2.0

//! Counts the references to each device by the source line that took them.

use super::Device;
use crate::{
    compat::global_irq_lock,
    sys::{
        list::copy_each,
        source::SourceLine,
        Name, //
    },
};
use core::{
    panic::Location,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sync::GlobalLockedBy,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

/// # Invariants
///
/// It is in [`SITES`] exactly while `count` is above zero. That counts its [`Entry`]s.
#[pin_data]
struct Site {
    device: NonNull<Device>,
    /// The address of the [`Location`], which is only compared.
    location: usize,
    source: SourceLine,
    since: Instant<Monotonic>,
    count: GlobalLockedBy<u64, SITES>,
    #[pin]
    links: ListLinks,
}

// SAFETY: `device` is only a shared borrow, and the other fields are `Send`.
unsafe impl Send for Site {}
// SAFETY: `Device` and the other fields are `Sync`.
unsafe impl Sync for Site {}

impl_list_arc_safe! { impl ListArcSafe<0> for Site { untracked; } }
impl_list_item! { impl ListItem<0> for Site { using ListLinks { self.links }; } }

global_irq_lock! {
    // SAFETY: `Ledger::open` initialises it.
    unsafe(uninit) static SITES: SpinLockIrq<List<Site>> = List::new();
}

/// One reference in the list. Any context.
///
/// # Invariants
///
/// It is counted by the site, whose device stays registered while it lives.
pub(super) struct Entry(NonNull<Site>);

impl Entry {
    /// Lists a reference under the caller's line, unless there is no memory for that.
    ///
    /// # Safety
    ///
    /// `device` stays registered until the result is dropped.
    #[track_caller]
    pub(super) unsafe fn new(device: &Device) -> Option<Self> {
        let caller = Location::caller();
        let (device, location) = (NonNull::from(device), ptr::from_ref(caller).addr());
        let mut sites = SITES.lock();
        let same = |it: &Site| (it.device, it.location) == (device, location);
        let known = sites
            .iter()
            .find(|it| same(it))
            .map(|it| NonNull::from(&*it));
        let site = match known {
            Some(site) => site,
            None => {
                let site = try_pin_init!(Site {
                    device,
                    location,
                    source: SourceLine::of(caller),
                    since: Instant::now(),
                    count: GlobalLockedBy::new(0),
                    links <- ListLinks::new(),
                });
                let site = ListArc::pin_init(site, GFP_ATOMIC | __GFP_NOWARN).ok()?;
                let pointer = NonNull::from(&*site);
                sites.push_back(site);
                pointer
            }
        };
        // SAFETY: The list owns the site, and is locked.
        *unsafe { site.as_ref() }.count.as_mut(&mut sites) += 1;
        // INVARIANT: It was just counted, and the caller vouches for the device.
        Some(Self(site))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut sites = SITES.lock();
        // SAFETY: By the invariants of both types the list owns the site.
        let site = unsafe { self.0.as_ref() };
        let count = site.count.as_mut(&mut sites);
        *count -= 1;
        if *count == 0 {
            // SAFETY: By the invariants of `Site` it is still in this list.
            drop(unsafe { sites.remove(site) });
        }
    }
}

/// The references that one line of source has to one device.
pub(crate) struct Holder {
    pub(crate) device: Name<64>,
    pub(crate) device_index: u32,
    pub(crate) count: u64,
    /// For how long that line has had any.
    pub(crate) age: Delta,
    pub(crate) source: SourceLine,
}

/// Describes who holds a [`DeviceRef`](super::DeviceRef), oldest first. Sleeps.
pub(crate) fn holders() -> Result<KVVec<Holder>> {
    copy_each(&SITES, |site, sites| {
        // SAFETY: A listed site has an `Entry`, by whose invariants the device is registered.
        let device = unsafe { site.device.as_ref() };
        Holder {
            device: device.name(),
            device_index: device.index(),
            count: *site.count.as_ref(sites),
            age: site.since.elapsed(),
            source: site.source,
        }
    })
}

/// Frees, when it is dropped, the records of references that consumers leaked.
pub(crate) struct Ledger(());

impl Ledger {
    /// # Safety
    ///
    /// Call once, before the first `DeviceRef`. None is used or dropped after the result's drop.
    pub(crate) unsafe fn open() -> Self {
        // SAFETY: This runs once, and nothing has locked `SITES` yet.
        unsafe { SITES.init() };
        Self(())
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        *SITES.lock() = List::new();
    }
}
