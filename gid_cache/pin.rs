// SPDX-License-Identifier: GPL-2.0

//! Pins: references to ib_core's own entries, each listed with the source line that took it.

use super::{
    port::Port,
    CoreAttr,
    CoreRef,
    Gid,
    GidType,
    L2Fields, //
};
use crate::{
    compat::global_irq_lock,
    device::DeviceRef,
    sys::{
        bindings,
        list::copy_each,
        source::SourceLine,
        Name, //
    },
};
use core::{
    panic::Location,
    ptr::NonNull, //
};
use kernel::{
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sync::rcu,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
};

#[pin_data]
struct Record {
    /// Drops before `device`, which keeps it valid.
    attr: CoreRef<'static>,
    device: DeviceRef,
    source: SourceLine,
    since: Instant<Monotonic>,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! { impl ListArcSafe<0> for Record { untracked; } }
impl_list_item! { impl ListItem<0> for Record { using ListLinks { self.links }; } }

impl Record {
    fn is_stale(&self) -> bool {
        let guard = rcu::read_lock();
        let Some(port) = Port::of(&self.device, self.attr.port(), &guard) else {
            return true;
        };
        // A reload replaces every entry of a silent table, even with the same GID.
        let is_ours = |now: CoreRef<'_>| {
            now.as_ptr() == self.attr.as_ptr()
                || (port.is_silent() && now.key().gid == self.attr.key().gid)
        };
        let current = port.core_get(self.attr.index());
        !current.is_ok_and(is_ours)
    }
}

global_irq_lock! {
    // SAFETY: `start` initialises it.
    unsafe(uninit) static PINS: SpinLockIrq<List<Record>> = List::new();
}

/// A reference to ib_core's own entry, as the verbs need. C: a held `struct ib_gid_attr`.
///
/// On RoCE the slot is not reused while a pin lives, so an address that is deleted and added again
/// moves to another. A pin also delays the removal of its device: drop it in
/// [`Client::remove`](crate::device::Client::remove). Its methods and its drop
/// (C: `rdma_put_gid_attr`) work in any context.
///
/// # Invariants
///
/// The record is in `PINS`, which owns it, and only this pin takes it out.
pub struct PinnedGid(NonNull<Record>);

// SAFETY: The record is `Send`, and the list has a lock.
unsafe impl Send for PinnedGid {}
// SAFETY: It shares only the record, which is `Sync`.
unsafe impl Sync for PinnedGid {}

impl PinnedGid {
    /// Fails with `ENODEV` unless the cache follows the device, and with `ENOMEM`.
    #[track_caller]
    pub(super) fn new(attr: &CoreAttr) -> Result<Self> {
        let guard = rcu::read_lock();
        let port = Port::of(attr.device(), attr.port(), &guard).ok_or(ENODEV)?;
        let device = port.device().try_get_unlisted()?;
        let source = SourceLine::of(Location::caller());

        let record = ListArc::pin_init(
            try_pin_init!(Record {
                // SAFETY: The record keeps `device` for longer.
                attr: unsafe { CoreRef::hold(attr) },
                device,
                source,
                since: Instant::now(),
                links <- ListLinks::new(),
            }),
            GFP_ATOMIC,
        )?;
        let pin = Self(NonNull::from(&*record));
        PINS.lock().push_back(record);
        Ok(pin)
    }

    /// Takes another reference to `attr`. Fails as [`PinnedGid::try_clone`] does.
    ///
    /// # Safety
    ///
    /// ib_core handed `attr` out, and the caller holds a reference to it.
    #[track_caller]
    pub(crate) unsafe fn hold(attr: *const bindings::ib_gid_attr) -> Result<Self> {
        // SAFETY: By the safety requirements.
        Self::new(unsafe { CoreAttr::from_ptr(attr) })
    }

    fn record(&self) -> &Record {
        // SAFETY: By the type invariants.
        unsafe { self.0.as_ref() }
    }

    /// Pins the same entry again, even if it is stale. C: `rdma_hold_gid_attr`.
    ///
    /// Fails with `ENODEV` once the device is being removed, and with `ENOMEM`.
    #[track_caller]
    pub fn try_clone(&self) -> Result<Self> {
        Self::new(&self.record().attr)
    }

    /// Returns the `const struct ib_gid_attr *`, which is ib_core's own.
    pub fn as_raw(&self) -> *const c_void {
        self.as_ptr().cast()
    }

    pub(crate) fn as_ptr(&self) -> *const bindings::ib_gid_attr {
        self.record().attr.as_ptr()
    }

    /// Returns the GID. C: `attr->gid`.
    pub fn gid(&self) -> Gid {
        self.record().attr.key().gid
    }

    /// Returns its type. C: `attr->gid_type`.
    pub fn gid_type(&self) -> GidType {
        self.record().attr.gid_type()
    }

    /// Returns its device. C: `attr->device`.
    pub fn device(&self) -> &DeviceRef {
        &self.record().device
    }

    /// Returns its port. C: `attr->port_num`.
    pub fn port(&self) -> u32 {
        self.record().attr.port()
    }

    /// Returns its slot. C: `attr->index`.
    pub fn index(&self) -> u32 {
        self.record().attr.index()
    }

    /// Tells whether the entry has left the table, or the device is being removed.
    ///
    /// On InfiniBand and iWARP it is in the table whenever its slot has its GID. While ib_core
    /// reloads the table, that is untrue for a moment.
    pub fn is_stale(&self) -> bool {
        self.record().is_stale()
    }

    /// Returns its VLAN and MAC, or `ENODEV` if it is deleted or has no netdev.
    ///
    /// C: `rdma_read_gid_l2_fields`.
    pub fn l2_fields(&self) -> Result<L2Fields> {
        self.record().attr.l2_fields()
    }

    /// Returns what the driver's `add_gid` stored, or null. C: `rdma_read_gid_hw_context`.
    pub fn hw_context(&self) -> *mut c_void {
        // SAFETY: The record holds a reference.
        unsafe { bindings::rdma_read_gid_hw_context(self.as_ptr()) }
    }
}

impl Drop for PinnedGid {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        let record = unsafe { PINS.lock().remove(self.record()) };
        drop(record);
    }
}

/// A description of one pin.
pub(crate) struct Holder {
    pub(crate) device: Name<64>,
    pub(crate) device_index: u32,
    pub(crate) port: u32,
    pub(crate) index: u32,
    pub(crate) gid: Gid,
    pub(crate) stale: bool,
    pub(crate) age: Delta,
    pub(crate) source: SourceLine,
}

/// Describes the live pins, oldest first. Sleeps.
pub(crate) fn holders() -> Result<KVVec<Holder>> {
    copy_each(&PINS, |record, _| Holder {
        device: record.device.name(),
        device_index: record.device.index(),
        port: record.attr.port(),
        index: record.attr.index(),
        gid: record.attr.key().gid,
        stale: record.is_stale(),
        age: record.since.elapsed(),
        source: record.source,
    })
}

/// # Safety
///
/// Call once, before the first pin.
pub(super) unsafe fn start() {
    // SAFETY: By the safety requirements.
    unsafe { PINS.init() };
}

/// Releases the pins that consumers leaked, so that their devices can be removed.
///
/// # Safety
///
/// No [`PinnedGid`] is used or dropped afterwards.
pub(super) unsafe fn release_forgotten() {
    let forgotten = core::mem::replace(&mut *PINS.lock(), List::new());
    drop(forgotten);
}
