// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and clients that hear of them.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! # Examples
//!
//! A client that greets every device, those that are already there included.
//!
//! ```
//! use kernel::{prelude::*, sync::Arc};
//! use rdma_cm_rs::device::{Client, DeviceRef, Registration};
//!
//! struct Greeter;
//!
//! impl Client for Greeter {
//!     type Data = ();
//!     const NAME: &'static CStr = c"greeter";
//!
//!     fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
//!         pr_info!("hello, {}\n", device.name());
//!         Ok(Arc::new((), GFP_KERNEL)?)
//!     }
//! }
//!
//! let _registration = Registration::new(Greeter)?;
//! # Ok::<(), Error>(())
//! ```
//!
//! # In the place of C
//!
//! | C | Rust |
//! |---|---|
//! | `struct ib_device` | [`Device`] |
//! | `ib_device_try_get`, `ib_device_put` | [`DeviceRef`] |
//! | `struct ib_client` | [`Client`] |
//! | `ib_register_client`, `ib_unregister_client` | [`Registration`] |
//! | `ib_register_event_handler` | [`Client::event`] |
//! | `ib_get_client_data` | [`Devices::get`] |

mod client;
mod holders;

pub(crate) use client::init;
pub use client::{
    Client,
    DeviceEvent,
    Devices,
    Registration, //
};
pub(crate) use holders::{
    holders,
    Ledger, //
};

use crate::sys::{
    bindings,
    net::{
        Namespace,
        NetDevice, //
    },
    Name, //
};
use core::{
    ops::{
        Deref,
        RangeInclusive, //
    },
    ptr::NonNull,
};
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// The protocol family of a port. C: `rdma_protocol_ib` and its siblings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// InfiniBand, or Omni-Path.
    InfiniBand,
    /// RoCE v1, v2 or both.
    Roce,
    /// iWARP.
    Iwarp,
    /// None of these.
    Other,
}

/// An RDMA device. C: `struct ib_device`. Its methods work in any context.
///
/// # Invariants
///
/// ib_core has set the device up, and does not release it for as long as it is borrowed. It may be
/// unregistered meanwhile.
#[repr(transparent)]
pub struct Device(Opaque<bindings::ib_device>);

// SAFETY: Nothing about a device is tied to a thread.
unsafe impl Send for Device {}
// SAFETY: The methods read what never changes, or use ib_core's own synchronisation.
unsafe impl Sync for Device {}

impl Device {
    /// Borrows a `struct ib_device` that C owns.
    ///
    /// # Safety
    ///
    /// `ib_register_device` has offered `device` to its clients, and it is not released during `'a`.
    #[inline]
    pub unsafe fn from_raw<'a>(device: *mut c_void) -> &'a Self {
        // SAFETY: By the safety requirements; the type is transparent.
        unsafe { &*device.cast() }
    }

    /// # Safety
    ///
    /// As for [`Device::from_raw`].
    #[inline]
    pub(crate) unsafe fn from_ptr<'a>(device: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: By the safety requirements.
        unsafe { Self::from_raw(device.cast()) }
    }

    /// Returns the `struct ib_device`.
    #[inline]
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    /// Returns a copy of its name. C: `device->name`.
    pub fn name(&self) -> Name<64> {
        // SAFETY: By the type invariants.
        unsafe { Name::read(&raw const (*self.as_ptr()).name) }
    }

    /// Returns the number that `rdma dev` shows, which a rename keeps. C: `device->index`.
    #[inline]
    pub fn index(&self) -> u32 {
        // SAFETY: By the type invariants; the field never changes.
        unsafe { (*self.as_ptr()).index }
    }

    /// Returns its port numbers. C: `rdma_for_each_port`.
    #[inline]
    pub fn ports(&self) -> RangeInclusive<u32> {
        // SAFETY: By the type invariants; the bit never changes.
        if unsafe { bindings::ib_device::is_switch_raw(self.as_ptr()) } != 0 {
            return 0..=0;
        }
        // SAFETY: By the type invariants; the field never changes.
        1..=unsafe { (*self.as_ptr()).phys_port_cnt }
    }

    /// Returns what never changes about `port`, or `EINVAL`.
    #[inline(always)]
    pub(crate) fn immutable(&self, port: u32) -> Result<&bindings::ib_port_immutable> {
        if !self.ports().contains(&port) {
            return Err(EINVAL);
        }
        // SAFETY: By the type invariants.
        let data = unsafe { (*self.as_ptr()).port_data }.wrapping_add(port as usize);
        // SAFETY: The array is indexed by port number, and lives as long as the device. This part
        // is written once, during set-up.
        Ok(unsafe { &(*data).immutable })
    }

    /// Returns the number of GID slots of `port`, or `EINVAL`.
    pub(crate) fn gid_table_len(&self, port: u32) -> Result<u32> {
        Ok(self.immutable(port)?.gid_tbl_len.try_into()?)
    }

    /// Returns the number of GID slots of all ports.
    pub(crate) fn gid_slots(&self) -> usize {
        let lengths = self.ports().flat_map(|port| self.gid_table_len(port));
        lengths.map(|len| len as usize).sum()
    }

    /// Returns the transport of `port`, or `EINVAL` if there is no such port.
    ///
    /// C: `rdma_protocol_ib`, `rdma_protocol_roce`, `rdma_protocol_iwarp`.
    #[inline(always)]
    pub fn transport(&self, port: u32) -> Result<Transport> {
        self.immutable(port)?;
        // SAFETY: That was checked.
        unsafe { self.transport_if_any(port) }.ok_or(EINVAL)
    }

    /// Returns the transport of `port`, unless that is a 0 which the device lacks.
    ///
    /// # Safety
    ///
    /// `port` is one of its ports, or 0.
    #[inline(always)]
    pub(crate) unsafe fn transport_if_any(&self, port: u32) -> Option<Transport> {
        const ROCE: u32 =
            bindings::RDMA_CORE_CAP_PROT_ROCE | bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP;

        // SAFETY: By the type invariants.
        let data = unsafe { (*self.as_ptr()).port_data }.wrapping_add(port as usize);
        // SAFETY: As in `immutable`. The array starts at 0, and is zeroed there if that is no port.
        match unsafe { (*data).immutable.core_cap_flags } {
            flags if flags & ROCE != 0 => Some(Transport::Roce),
            flags if flags & bindings::RDMA_CORE_CAP_PROT_IB != 0 => Some(Transport::InfiniBand),
            flags if flags & bindings::RDMA_CORE_CAP_PROT_IWARP != 0 => Some(Transport::Iwarp),
            _ => self.ports().contains(&port).then_some(Transport::Other),
        }
    }

    /// Tells whether it is an iWARP device, whose ports are all alike.
    pub(crate) fn is_iwarp(&self) -> bool {
        self.transport(*self.ports().start()) == Ok(Transport::Iwarp)
    }

    /// C: `ib_get_cached_port_state`.
    fn port_state(&self, port: u32) -> bindings::ib_port_state {
        let mut state = bindings::ib_port_state_IB_PORT_NOP;
        // SAFETY: By the type invariants; the call checks the port.
        unsafe { bindings::ib_get_cached_port_state(self.as_ptr(), port, &mut state) };
        state
    }

    /// Tells whether `port` exists and is active.
    pub(crate) fn is_active(&self, port: u32) -> bool {
        self.port_state(port) == bindings::ib_port_state_IB_PORT_ACTIVE
    }

    /// Names the state of `port` as `rdma link` does.
    pub(crate) fn port_state_name(&self, port: u32) -> &'static str {
        let names = ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"];
        names
            .get(self.port_state(port) as usize)
            .unwrap_or(&"UNKNOWN")
    }

    /// Tells whether programs in `namespace` can use it. C: `rdma_dev_access_netns`.
    pub(crate) fn is_in(&self, namespace: &Namespace) -> bool {
        // SAFETY: Both are valid by their invariants.
        unsafe { bindings::rdma_dev_access_netns(self.as_ptr(), namespace.as_ptr()) }
    }

    /// Keeps the device registered, or fails with `ENODEV` if it no longer is.
    ///
    /// C: `ib_device_try_get`.
    #[track_caller]
    pub fn try_get(&self) -> Result<DeviceRef> {
        Ok(self.try_get_unlisted()?.listed())
    }

    /// As [`Self::try_get`], for a holder that lets go before a removal waits, or has its own list.
    pub(crate) fn try_get_unlisted(&self) -> Result<DeviceRef> {
        // SAFETY: By the type invariants.
        if !unsafe { bindings::ib_device_try_get(self.as_ptr()) } {
            return Err(ENODEV);
        }
        // INVARIANT: The call took a reference.
        Ok(DeviceRef(self.into(), None))
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_ptr() == other.as_ptr()
    }
}

impl Eq for Device {}

/// A reference that keeps a device's removal from finishing. C: `ib_device_try_get`.
///
/// Let go of it when [`Client::remove`] is called. It may be cloned and dropped in any context.
/// debugfs `references` lists it under the source line that took or cloned it, and so does the log
/// when it delays a removal.
///
/// # Invariants
///
/// It owns one count of the device's `refcount`.
pub struct DeviceRef(NonNull<Device>, Option<holders::Entry>);

impl DeviceRef {
    /// Returns the NUMA node that it is attached to, if that is known. C: `ibdev_to_node`.
    pub fn numa_node(&self) -> Option<u32> {
        // SAFETY: By the type invariants it is registered, and so has a reference to its parent.
        u32::try_from(unsafe { bindings::ibdev_to_node(self.as_ptr()) }).ok()
    }

    /// Returns the most bytes that one segment of a list can have when it is mapped. Bounce buffers make
    /// that small. C: `dma_max_mapping_size`.
    pub fn max_mapping_len(&self) -> usize {
        // SAFETY: By the type invariants it is registered, and so has the device that does its DMA.
        unsafe { bindings::ib_dma_max_mapping_size(self.as_ptr()) }
    }

    /// Tells whether `rdma link` shows `netdev` beside `port`. Sleeps.
    pub(crate) fn is_on(&self, port: u32, netdev: &NetDevice) -> bool {
        // SAFETY: By the type invariants the device is registered. The call checks the port.
        unsafe { bindings::ib_port_is_on(self.as_ptr(), port, netdev.as_ptr()) }
    }

    #[track_caller]
    fn listed(mut self) -> Self {
        // SAFETY: By the type invariants it is registered, and `drop` drops the entry first.
        self.1 = unsafe { holders::Entry::new(&self) };
        self
    }
}

// SAFETY: Any thread may call `ib_device_put`, and the list of holders has a lock.
unsafe impl Send for DeviceRef {}
// SAFETY: It shares only the `Device`, which is `Sync`.
unsafe impl Sync for DeviceRef {}

impl Deref for DeviceRef {
    type Target = Device;

    #[inline]
    fn deref(&self) -> &Device {
        // SAFETY: By the type invariants: a device is released only after its removal.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for DeviceRef {
    #[track_caller]
    fn clone(&self) -> Self {
        // SAFETY: By the type invariants, which also make the call succeed.
        unsafe { bindings::ib_device_try_get(self.as_ptr()) };
        Self(self.0, None).listed()
    }
}

impl Drop for DeviceRef {
    fn drop(&mut self) {
        self.1 = None;
        // SAFETY: By the type invariants.
        unsafe { bindings::ib_device_put(self.as_ptr()) };
    }
}

/// A reference that keeps a device's memory, but does not delay its removal. Dropping it sleeps.
///
/// # Invariants
///
/// It owns one count of the device's kobject.
pub(crate) struct WeakDevice(NonNull<Device>);

// SAFETY: Any thread may call `put_device`.
unsafe impl Send for WeakDevice {}

impl WeakDevice {
    pub(crate) fn new(device: &Device) -> Self {
        // SAFETY: By the invariants of `Device`.
        unsafe { bindings::ib_device_hold_memory(device.as_ptr()) };
        Self(device.into())
    }

    /// Returns the number of references that the device's removal waits for.
    pub(crate) fn holders(&self) -> u32 {
        // SAFETY: By the type invariants.
        unsafe { bindings::ib_device_refcount(self.as_ptr()) }
    }
}

impl Deref for WeakDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        // SAFETY: By the type invariants.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for WeakDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { bindings::ib_device_release_memory(self.as_ptr()) };
    }
}
