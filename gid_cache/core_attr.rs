// SPDX-License-Identifier: GPL-2.0

//! ib_core's own GID entries. Any context.

use super::{
    Gid,
    GidType,
    Key,
    L2Fields, //
};
use crate::{
    device::Device,
    sys::{
        bindings,
        net::NetDevice, //
    },
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::Deref,
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

/// C: `struct ib_gid_attr`.
///
/// # Invariants
///
/// It is part of an entry of ib_core's, to which a reference is held for as long as it is borrowed.
/// Only `ndev` changes: to null, a grace period before ib_core lets go of the netdev.
#[repr(transparent)]
pub(crate) struct CoreAttr(Opaque<bindings::ib_gid_attr>);

// SAFETY: By the type invariants, the methods race with no write but that of `ndev`.
unsafe impl Sync for CoreAttr {}

impl CoreAttr {
    /// # Safety
    ///
    /// ib_core handed `attr` out, and a reference to it is held for all of `'a`.
    #[inline]
    pub(crate) unsafe fn from_ptr<'a>(attr: *const bindings::ib_gid_attr) -> &'a Self {
        // SAFETY: By the safety requirements; the type is transparent.
        unsafe { &*attr.cast() }
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *const bindings::ib_gid_attr {
        self.0.get()
    }

    pub(super) fn device(&self) -> &Device {
        // SAFETY: By the type invariants.
        let device = unsafe { (*self.as_ptr()).device };
        // SAFETY: References to entries must not outlive their device.
        unsafe { Device::from_ptr(device) }
    }

    pub(super) fn port(&self) -> u32 {
        // SAFETY: By the type invariants.
        unsafe { (*self.as_ptr()).port_num }
    }

    pub(super) fn index(&self) -> u32 {
        // SAFETY: By the type invariants.
        unsafe { (*self.as_ptr()).index }.into()
    }

    #[inline]
    fn raw_netdev(&self) -> *mut bindings::net_device {
        // SAFETY: By the type invariants.
        unsafe { (&raw const (*self.as_ptr()).ndev).read_volatile() }
    }

    /// The key's netdev is zero once the entry is deleted.
    #[inline]
    pub(crate) fn key(&self) -> Key {
        Key {
            // SAFETY: By the type invariants.
            gid: Gid::from_raw(unsafe { &(*self.as_ptr()).gid }),
            // SAFETY: By the type invariants.
            gid_type: unsafe { (*self.as_ptr()).gid_type },
            netdev: self.raw_netdev().addr(),
        }
    }

    pub(super) fn gid_type(&self) -> GidType {
        GidType::from_raw(self.key().gid_type)
    }

    /// Returns its netdev, whatever that one's state.
    #[inline]
    pub(crate) fn netdev<'g>(&self, _guard: &'g rcu::Guard) -> Option<&'g NetDevice> {
        // SAFETY: By the type invariants, ib_core's reference outlasts the guard.
        unsafe { self.raw_netdev().cast::<NetDevice>().as_ref() }
    }

    pub(crate) fn l2_fields(&self) -> Result<L2Fields> {
        let guard = rcu::read_lock();
        Ok(L2Fields::of(self.netdev(&guard).ok_or(ENODEV)?, &guard))
    }
}

/// A reference to one of ib_core's entries.
///
/// # Invariants
///
/// It owns one count of the entry, whose device does not finish unregistering while it lives.
pub(crate) struct CoreRef<'a>(NonNull<CoreAttr>, PhantomData<&'a Device>);

// SAFETY: Any thread may call `rdma_put_gid_attr`.
unsafe impl Send for CoreRef<'_> {}
// SAFETY: It shares only the `CoreAttr`, which is `Sync`.
unsafe impl Sync for CoreRef<'_> {}

impl CoreRef<'_> {
    /// # Safety
    ///
    /// `attr` is an error pointer, or a reference for which the type invariants hold.
    #[inline(always)]
    unsafe fn adopt(attr: *const bindings::ib_gid_attr) -> Result<Self> {
        // Not `from_err_ptr`, whose calls into C would be a twentieth of a lookup from C.
        if attr.addr() >= (bindings::MAX_ERRNO as usize).wrapping_neg() {
            return Err(Error::from_errno(attr.addr() as c_int));
        }
        Ok(Self(
            // SAFETY: By the safety requirements it is not null.
            unsafe { NonNull::new_unchecked(attr.cast_mut().cast()) },
            PhantomData,
        ))
    }

    /// C: `rdma_get_gid_attr`.
    ///
    /// # Safety
    ///
    /// `device` does not finish unregistering while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn get(device: &Device, port: u32, index: u32) -> Result<Self> {
        // SAFETY: The device is set up. The call checks the port and the index.
        let attr = unsafe { bindings::rdma_get_gid_attr(device.as_ptr(), port, index as c_int) };
        // SAFETY: By the safety requirements.
        unsafe { Self::adopt(attr) }
    }

    /// C: `rdma_find_gid_by_port`.
    ///
    /// # Safety
    ///
    /// As for [`CoreRef::get`].
    pub(super) unsafe fn find(device: &Device, port: u32, key: &Key) -> Result<Self> {
        let (device, gid) = (device.as_ptr(), key.gid.to_raw());
        let netdev = ptr::without_provenance_mut(key.netdev);
        // SAFETY: The device is set up. The call checks the port, and only compares the netdev.
        let attr =
            unsafe { bindings::rdma_find_gid_by_port(device, &gid, key.gid_type, port, netdev) };
        // SAFETY: By the safety requirements.
        unsafe { Self::adopt(attr) }
    }

    /// C: `rdma_hold_gid_attr`.
    ///
    /// # Safety
    ///
    /// As for [`CoreRef::get`], of the device of `attr`.
    pub(super) unsafe fn hold(attr: &CoreAttr) -> Self {
        // SAFETY: By the invariants of `CoreAttr`.
        unsafe { bindings::rdma_hold_gid_attr(attr.as_ptr()) };
        Self(attr.into(), PhantomData)
    }

    /// Hands the reference to C.
    #[inline]
    pub(crate) fn into_raw(self) -> *const bindings::ib_gid_attr {
        ManuallyDrop::new(self).as_ptr()
    }
}

impl Deref for CoreRef<'_> {
    type Target = CoreAttr;

    #[inline]
    fn deref(&self) -> &CoreAttr {
        // SAFETY: By the type invariants.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for CoreRef<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { bindings::rdma_put_gid_attr(self.as_ptr()) };
    }
}
