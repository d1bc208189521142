// SPDX-License-Identifier: GPL-2.0

//! One entry of the cache, from its making to its release.

use super::{
    port::Port,
    CoreAttr,
    Gid,
    GidType,
    Key,
    PinnedGid, //
};
use crate::{
    compat::ESTALE,
    sys::{
        bindings,
        net::{
            NetDevice,
            TrackedNetDevice, //
        },
        rcu::RcuPtr,
        Name,
    },
};
use core::{
    cell::UnsafeCell,
    net::IpAddr,
    ptr::NonNull, //
};
use kernel::{
    container_of,
    prelude::*,
    sync::{
        aref::{
            ARef,
            AlwaysRefCounted, //
        },
        rcu::{
            self,
            Guard, //
        },
        Refcount,
    },
    types::Opaque,
};

/// The link-layer fields of an entry's netdev.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct L2Fields {
    /// The VLAN that the netdev is, or lies directly on.
    pub vlan_id: Option<u16>,
    /// The netdev's MAC address.
    pub mac: [u8; 6],
}

impl L2Fields {
    pub(super) fn of(netdev: &NetDevice, guard: &Guard) -> Self {
        Self {
            vlan_id: netdev.vlan_id(guard),
            mac: netdev.mac(),
        }
    }
}

/// What a netdev was called when an entry was added. It may have moved on by the entry's removal.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) name: Name<16>,
    pub(crate) ifindex: i32,
    pub(crate) namespace: u32,
}

impl Origin {
    pub(crate) fn of(netdev: Option<&NetDevice>, guard: &Guard) -> Self {
        Self {
            name: netdev.map_or(Name::new([b'-']), NetDevice::name),
            ifindex: netdev.map_or(0, NetDevice::ifindex),
            namespace: netdev.map_or(0, |netdev| netdev.namespace_inode(guard)),
        }
    }
}

/// An entry of a port's GID table. C: `struct ib_gid_attr`. Its methods work in any context.
///
/// `ARef::from` keeps it beyond the RCU guard. Such a reference delays nothing: when the address or
/// the device goes, the entry stays readable and reports itself stale.
///
/// # Invariants
///
/// - It lives in a `KBox`, and `refcount` is above zero for as long as it is borrowed.
/// - `netdev` and `owner` are cleared by the time that it leaves its table. The table's count and
///   `netdev_ref` are given up a grace period later.
/// - Only that release touches `netdev_ref` and `rcu`.
pub struct GidAttr {
    pub(super) key: Key,
    pub(super) next_by_key: RcuPtr<Self>,
    pub(super) next_by_gid: RcuPtr<Self>,
    pub(super) origin: Origin,
    netdev: RcuPtr<NetDevice>,
    /// Null for an entry on a table that belongs to no port.
    owner: RcuPtr<Port>,
    /// Whether ib_core may change the entry without an event.
    silent: bool,
    device_index: u32,
    port: u32,
    index: u32,
    refcount: Refcount,
    netdev_ref: UnsafeCell<Option<TrackedNetDevice>>,
    rcu: Opaque<bindings::callback_head>,
}

// SAFETY: Any thread may free it.
unsafe impl Send for GidAttr {}
// SAFETY: By the type invariants, readers never reach the two fields that are not `Sync`.
unsafe impl Sync for GidAttr {}

// SAFETY: The entry is freed only when `refcount` reaches zero.
unsafe impl AlwaysRefCounted for GidAttr {
    #[inline]
    fn inc_ref(&self) {
        self.refcount.inc();
    }

    #[inline]
    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller owns a count.
        if unsafe { this.as_ref() }.refcount.dec_and_test() {
            // SAFETY: That was the last one.
            unsafe { Self::free(this) };
        }
    }
}

impl GidAttr {
    /// Makes an entry of no port and without a netdev reference.
    pub(super) fn detached(key: Key, index: u32) -> Self {
        Self {
            key,
            next_by_key: RcuPtr::null(),
            next_by_gid: RcuPtr::null(),
            origin: Origin::of(None, &rcu::read_lock()),
            netdev: RcuPtr::null(),
            owner: RcuPtr::null(),
            silent: false,
            device_index: 0,
            port: 0,
            index,
            refcount: Refcount::new(1),
            netdev_ref: UnsafeCell::new(None),
            rcu: Opaque::uninit(),
        }
    }

    /// Copies `attr`, or returns `None` if ib_core is deleting it.
    ///
    /// # Safety
    ///
    /// The result is dropped unshared, or goes into the table of `port`.
    pub(super) unsafe fn copy_of(attr: &CoreAttr, port: &Port) -> Option<Self> {
        let guard = rcu::read_lock();
        let netdev = attr.netdev(&guard);
        // ib_core refuses a RoCE entry without a netdev.
        if netdev.is_none() && !port.is_silent() {
            return None;
        }
        let key = Key::new(&attr.key().gid, attr.gid_type(), netdev);
        let entry = Self {
            origin: Origin::of(netdev, &guard),
            silent: port.is_silent(),
            device_index: port.device().index(),
            port: attr.port(),
            netdev_ref: UnsafeCell::new(netdev.map(TrackedNetDevice::new)),
            ..Self::detached(key, attr.index())
        };
        // SAFETY: By the type invariants, `netdev_ref` outlasts the pointer by a grace period.
        unsafe { entry.netdev.set(netdev) };
        // SAFETY: A port's entries are made stale a grace period before the port is freed.
        unsafe { entry.owner.set(Some(port)) };
        Some(entry)
    }

    /// Cuts the ways to its netdev and its port.
    pub(super) fn make_stale(&self) {
        self.netdev.clear();
        self.owner.clear();
    }

    /// Marks the entry stale, and gives up the table's count after a grace period.
    ///
    /// # Safety
    ///
    /// The caller hands over that count, and new readers can no longer find the entry.
    pub(super) unsafe fn retire(&self) {
        self.make_stale();
        // SAFETY: The count keeps the entry until the callback, and the module ends with
        // `rcu_barrier`. An entry is retired once.
        unsafe { bindings::call_rcu(self.rcu.get(), Some(Self::release)) };
    }

    /// # Safety
    ///
    /// Only RCU calls this, for [`GidAttr::retire`].
    unsafe extern "C" fn release(head: *mut bindings::callback_head) {
        // SAFETY: `head` is the `rcu` of an entry.
        let entry = unsafe { container_of!(Opaque::cast_from(head), Self, rcu) };
        // SAFETY: The entry is not null.
        let entry = unsafe { NonNull::new_unchecked(entry.cast_mut()) };
        // SAFETY: `retire` handed the table's count over.
        let entry = unsafe { ARef::from_raw(entry) };
        // SAFETY: By the type invariants, nothing else touches the field.
        unsafe { *entry.netdev_ref.get() = None };
    }

    /// # Safety
    ///
    /// The count of `this` has reached zero.
    #[cold]
    unsafe fn free(this: NonNull<Self>) {
        // SAFETY: By the type invariants and the safety requirements.
        drop(unsafe { KBox::from_raw(this.as_ptr()) });
    }

    /// Tells whether `attr` is what this entry is a copy of.
    #[inline]
    pub(crate) fn mirrors(&self, attr: &CoreAttr) -> bool {
        self.index == attr.index() && self.key == attr.key()
    }

    /// Returns the GID. C: `attr->gid`.
    #[inline]
    pub fn gid(&self) -> Gid {
        self.key.gid
    }

    /// Returns its type. C: `attr->gid_type`.
    #[inline]
    pub fn gid_type(&self) -> GidType {
        GidType::from_raw(self.key.gid_type)
    }

    /// Returns the IP address of a RoCE entry. C: `rdma_gid2ip`.
    pub fn ip(&self) -> Option<IpAddr> {
        self.gid_type().ip(self.gid())
    }

    /// Returns its device's [`index`](crate::device::Device::index).
    #[inline]
    pub fn device_index(&self) -> u32 {
        self.device_index
    }

    /// Returns its port. C: `attr->port_num`.
    #[inline]
    pub fn port(&self) -> u32 {
        self.port
    }

    /// Returns its slot, which another entry may have once this one is stale. C: `attr->index`.
    #[inline]
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Tells whether the entry has left the table. An address that returns gets a new entry.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.was_made_stale() || (self.silent && self.has_changed())
    }

    #[cold]
    fn has_changed(&self) -> bool {
        let guard = rcu::read_lock();
        self.owner.get(&guard).is_none_or(|port| {
            let has_changed = !port.confirms(self);
            if has_changed {
                self.note_change(port);
            }
            has_changed
        })
    }

    /// Keeps an entry of a silent port stale, although ib_core's slot may get the same GID back: it
    /// reloads such a table by deleting and adding each entry. The scan then makes a new one.
    #[cold]
    fn note_change(&self, port: &Port) {
        if self.silent {
            self.make_stale();
            port.request_scan(0);
        }
    }

    /// Tells whether it has been made stale, without asking ib_core.
    #[inline]
    pub(super) fn was_made_stale(&self) -> bool {
        self.owner.is_null()
    }

    /// Returns its netdev if that is UP. C: `rdma_read_gid_attr_ndev_rcu`.
    ///
    /// Fails with `EINVAL` if the entry is stale, and with `ENODEV` if it has no netdev or the
    /// netdev is down. `ARef::from` keeps the netdev beyond the guard.
    #[inline]
    pub fn netdev<'g>(&self, guard: &'g Guard) -> Result<&'g NetDevice> {
        let netdev = self.netdev_any_state(guard)?;
        netdev.is_up().then_some(netdev).ok_or(ENODEV)
    }

    /// As [`GidAttr::netdev`], but also returns a netdev that is down.
    #[inline]
    pub fn netdev_any_state<'g>(&self, guard: &'g Guard) -> Result<&'g NetDevice> {
        match self.netdev.get(guard) {
            Some(netdev) if !self.silent => Ok(netdev),
            netdev => self.checked_netdev(netdev),
        }
    }

    #[cold]
    fn checked_netdev<'g>(&self, netdev: Option<&'g NetDevice>) -> Result<&'g NetDevice> {
        if self.is_stale() || (netdev.is_none() && self.key.netdev != 0) {
            return Err(EINVAL);
        }
        netdev.ok_or(ENODEV)
    }

    /// Returns its VLAN and MAC, or `ENODEV` if it is stale or has no netdev.
    ///
    /// C: `rdma_read_gid_l2_fields`.
    pub fn l2_fields(&self) -> Result<L2Fields> {
        let guard = rcu::read_lock();
        let netdev = self.netdev_any_state(&guard).map_err(|_| ENODEV)?;
        Ok(L2Fields::of(netdev, &guard))
    }

    /// Takes a reference to ib_core's own entry. C: `rdma_get_gid_attr`.
    ///
    /// Fails with `ESTALE` if the entry is stale, and with `ENOMEM`. debugfs lists the pin under
    /// the caller's source line.
    #[track_caller]
    pub fn pin(&self) -> Result<PinnedGid> {
        let guard = rcu::read_lock();
        let port = self.owner.get(&guard).ok_or(ESTALE)?;
        let attr = port.core_get(self.index);
        match attr {
            Ok(attr) if self.mirrors(&attr) => {
                // A device that is being removed makes its entries stale next.
                PinnedGid::new(&attr).map_err(|error| if error == ENODEV { ESTALE } else { error })
            }
            _ => {
                self.note_change(port);
                Err(ESTALE)
            }
        }
    }
}
