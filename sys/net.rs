// SPDX-License-Identifier: GPL-2.0

//! Network devices and namespaces, as far as RDMA needs them. Any context, unless stated.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)
//!
//! # Examples
//!
//! ```
//! use rdma_cm_rs::net::{Namespace, NetDevice};
//!
//! /// Returns the MAC address of a link in the caller's namespace, if the link is up.
//! fn mac_of(name: &CStr) -> Result<Option<[u8; 6]>> {
//!     let link = NetDevice::by_name(&Namespace::current(), name)?;
//!     Ok(link.is_up().then(|| link.mac()))
//! }
//! ```

use super::{
    address::Ownership,
    bindings,
    sockaddr::SockAddr,
    Name, //
};
use core::{
    net::{
        IpAddr,
        SocketAddr, //
    },
    ptr::{
        self,
        NonNull, //
    },
};
use kernel::{
    error::to_result,
    fs::LocalFile,
    prelude::*,
    sync::{
        aref::{
            ARef,
            AlwaysRefCounted, //
        },
        atomic::{
            Atomic,
            Relaxed, //
        },
        rcu, //
    },
    types::Opaque,
};

/// A network namespace. C: `struct net`.
///
/// An [`ARef`] to it keeps the namespace and its virtual netdevs from being destroyed.
///
/// # Invariants
///
/// Its reference count is above zero for as long as it is borrowed.
#[repr(transparent)]
pub struct Namespace(Opaque<bindings::net>);

// SAFETY: Any thread may drop the last reference.
unsafe impl Send for Namespace {}
// SAFETY: The methods read only what never changes.
unsafe impl Sync for Namespace {}

// SAFETY: `get_net` keeps the namespace alive until the matching `put_net`.
unsafe impl AlwaysRefCounted for Namespace {
    fn inc_ref(&self) {
        // SAFETY: By the type invariants its count is above zero.
        unsafe { bindings::get_net(self.as_ptr()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller gives up a reference.
        unsafe { bindings::put_net(this.as_ptr().cast()) };
    }
}

impl Namespace {
    /// Returns the initial namespace. C: `init_net`.
    pub fn initial() -> &'static Self {
        // SAFETY: It is never destroyed.
        unsafe { Self::from_raw((&raw mut bindings::init_net).cast()) }
    }

    /// Returns the calling task's namespace, or the initial one if the task is exiting.
    ///
    /// C: `current->nsproxy->net_ns`. It has a meaning only in process context.
    pub fn current() -> ARef<Self> {
        // SAFETY: It has no preconditions.
        let net = unsafe { bindings::current_net() };
        if net.is_null() {
            return Self::initial().into();
        }
        // SAFETY: The task holds a reference, which only the task itself gives up.
        unsafe { Self::from_raw(net.cast()) }.into()
    }

    /// Borrows a `struct net` that C owns.
    ///
    /// # Safety
    ///
    /// A reference to `net` is held for all of `'a`.
    pub unsafe fn from_raw<'a>(net: *mut c_void) -> &'a Self {
        // SAFETY: The caller holds a reference for `'a`, and the type is transparent.
        unsafe { &*net.cast() }
    }

    /// Takes a reference, unless it is being destroyed. C: `maybe_get_net`.
    pub(crate) fn try_get(&self) -> Option<ARef<Self>> {
        // SAFETY: It has not been freed while it is borrowed.
        let net = NonNull::new(unsafe { bindings::maybe_get_net(self.as_ptr()) })?;
        // SAFETY: `maybe_get_net` took a reference.
        Some(unsafe { ARef::from_raw(net.cast()) })
    }

    /// Returns the `struct net`.
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::net {
        self.0.get()
    }

    /// Returns the number that `/proc/PID/ns/net` shows. C: `net->ns.inum`.
    pub fn inode(&self) -> u32 {
        // SAFETY: By the type invariants its count is above zero.
        unsafe { bindings::net_inum(self.as_ptr()) }
    }

    /// Reads an IP address and a port as an operator writes them. C: `inet_pton_with_scope`.
    ///
    /// A link-local address can end in `%` and the name or index of a netdev in this namespace. Other
    /// text fails with `EINVAL`. Call it from a task.
    pub fn parse_address(&self, host: &CStr, port: &CStr) -> Result<SocketAddr> {
        let mut storage = bindings::__kernel_sockaddr_storage::default();
        let (host, port, any) = (
            host.as_char_ptr(),
            port.as_char_ptr(),
            bindings::AF_UNSPEC as u16,
        );
        // SAFETY: By the type invariants its count is above zero. Both texts are C strings.
        to_result(unsafe {
            bindings::inet_pton_with_scope(self.as_ptr(), any, host, port, &mut storage)
        })?;
        SockAddr::read(&storage).ok_or(EINVAL)
    }

    /// Tells whether one of its netdevs has `ip`. An IPv6 address counts once it is proven unique.
    pub fn has_address(&self, ip: IpAddr) -> bool {
        let guard = rcu::read_lock();
        let mut netdevs = self.netdevs(&guard);
        netdevs.any(|netdev| Ownership::of(ip, self, netdev, &guard) == Ownership::Ours)
    }

    /// Tells whether the sysctl `ip_nonlocal_bind` is on for the family of `ip`. rdma_cm ignores it.
    pub fn allows_nonlocal_bind(&self, ip: IpAddr) -> bool {
        // SAFETY: By the type invariants its count is above zero.
        unsafe { bindings::net_nonlocal_bind(self.as_ptr(), ip.is_ipv6()) }
    }

    /// Tells whether the calling task and the opener of `file` both have `CAP_NET_ADMIN` over it.
    pub(crate) fn is_administered(&self, file: &LocalFile) -> bool {
        // SAFETY: Both are alive by their invariants.
        unsafe { bindings::file_administers_net(file.as_ptr(), self.as_ptr()) }
    }

    /// Returns its netdevs. One that comes or goes meanwhile may or may not be among them.
    pub(crate) fn netdevs<'g>(&'g self, _: &'g rcu::Guard) -> impl Iterator<Item = &'g NetDevice> {
        let after = |dev: *mut bindings::net_device| {
            // SAFETY: By the type invariants, and `dev` is null or was found in this list under
            // the guard. A netdev joins another list only a grace period after it left this one.
            let next = unsafe { bindings::next_net_device_rcu(self.as_ptr(), dev) };
            // SAFETY: It is null, or a netdev that RCU protects.
            unsafe { next.cast::<NetDevice>().as_ref() }
        };
        core::iter::successors(after(ptr::null_mut()), move |it| after(it.as_ptr()))
    }
}

/// A network device. C: `struct net_device`.
///
/// An [`ARef`] to it blocks the netdev's deletion until it is dropped, so keep one only briefly.
///
/// # Invariants
///
/// For as long as it is borrowed a reference is held, or it is registered and RCU protects it.
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: Any thread may drop a reference.
unsafe impl Send for NetDevice {}
// SAFETY: The methods make only the lockless reads that the networking core allows.
unsafe impl Sync for NetDevice {}

/// How many `ARef<NetDevice>`s exist. A netdev's own count is spread over the CPUs, and dear to read.
static REFERENCES: Atomic<u64> = Atomic::new(0);

/// While no more references than this exist, no netdev's count is read.
const FEW: u64 = 1 << 16;

/// A netdev's count wraps, where a `refcount_t` would saturate. So ours stop raising it here. They
/// stop lowering it at half of this, so that other holders cannot take it below that again.
const SATURATED: c_int = 1 << 24;

// SAFETY: Unregistering waits for every `netdev_hold` to be matched before the netdev is freed. A
// reference is left uncounted only once so many holds are never matched that the wait cannot end.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        if REFERENCES.fetch_add(1, Relaxed) < FEW || self.count() < SATURATED {
            // SAFETY: By the type invariants the netdev is not being freed.
            unsafe { bindings::netdev_hold(self.as_ptr(), ptr::null_mut()) };
        } else {
            kernel::pr_warn_once!("{} has too many references, and is leaked\n", self.name());
        }
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller still owns a reference.
        let saturated = || unsafe { this.as_ref() }.count() >= SATURATED / 2;
        if REFERENCES.fetch_sub(1, Relaxed) <= FEW || !saturated() {
            // SAFETY: The caller gives up a reference, and none of ours has a tracker.
            unsafe { bindings::netdev_put(this.as_ptr().cast(), ptr::null_mut()) };
        }
    }
}

impl NetDevice {
    /// Finds a netdev by name, or fails with `ENODEV`. C: `dev_get_by_name`.
    pub fn by_name(namespace: &Namespace, name: &CStr) -> Result<ARef<Self>> {
        let _guard = rcu::read_lock();
        // SAFETY: The namespace is alive, the name is a C string and the RCU read lock is held.
        let dev = unsafe { bindings::dev_get_by_name_rcu(namespace.as_ptr(), name.as_char_ptr()) };
        // SAFETY: RCU protects a netdev that was registered.
        Ok(unsafe { dev.cast::<Self>().as_ref() }.ok_or(ENODEV)?.into())
    }

    /// Finds a netdev by index, or fails with `ENODEV`. C: `dev_get_by_index`.
    pub fn by_index(namespace: &Namespace, ifindex: i32) -> Result<ARef<Self>> {
        let _guard = rcu::read_lock();
        // SAFETY: The namespace is alive and the RCU read lock is held.
        let dev = unsafe { bindings::dev_get_by_index_rcu(namespace.as_ptr(), ifindex) };
        // SAFETY: RCU protects a netdev that was registered.
        Ok(unsafe { dev.cast::<Self>().as_ref() }.ok_or(ENODEV)?.into())
    }

    /// Borrows a `struct net_device` that C owns.
    ///
    /// # Safety
    ///
    /// For all of `'a` a reference to `dev` is held, or the RCU read lock under which it was found.
    #[inline]
    pub unsafe fn from_raw<'a>(dev: *mut c_void) -> &'a Self {
        // SAFETY: The caller keeps the netdev for `'a`, and the type is transparent.
        unsafe { &*dev.cast() }
    }

    /// Returns the `struct net_device`.
    #[inline]
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    fn count(&self) -> c_int {
        // SAFETY: By the type invariants the netdev is not being freed.
        unsafe { bindings::netdev_refcnt_read(self.as_ptr()) }
    }

    #[inline]
    fn field<T>(&self, offset: usize) -> *const T {
        self.as_raw().wrapping_byte_add(offset).cast()
    }

    /// Returns its index in its namespace. C: `dev->ifindex`.
    #[inline]
    pub fn ifindex(&self) -> i32 {
        // SAFETY: By the type invariants the netdev is not being freed.
        unsafe {
            self.field::<c_int>(bindings::NETDEV_IFINDEX)
                .read_volatile()
        }
    }

    /// Returns a copy of its name. C: `dev->name`.
    pub fn name(&self) -> Name<16> {
        // SAFETY: By the type invariants the netdev is not being freed.
        unsafe { Name::read(self.field(bindings::NETDEV_NAME)) }
    }

    /// Tells whether it is administratively up. C: `dev->flags & IFF_UP`.
    #[inline]
    pub fn is_up(&self) -> bool {
        // SAFETY: By the type invariants the netdev is not being freed.
        let flags = unsafe { self.field::<c_uint>(bindings::NETDEV_FLAGS).read_volatile() };
        flags & bindings::IFF_UP != 0
    }

    pub(crate) fn has_carrier(&self) -> bool {
        // SAFETY: By the type invariants the netdev is not being freed.
        unsafe { bindings::netif_carrier_ok(self.as_ptr()) }
    }

    /// Returns the first six bytes of its hardware address. C: `dev->dev_addr`.
    pub fn mac(&self) -> [u8; 6] {
        // SAFETY: By the type invariants the netdev is not being freed.
        let address = unsafe {
            self.field::<*const [u8; 6]>(bindings::NETDEV_DEV_ADDR)
                .read()
        };
        // SAFETY: It points to `MAX_ADDR_LEN` bytes that live as long as the netdev.
        unsafe { address.read_volatile() }
    }

    /// Returns the VLAN that it is, or that lies directly beneath it.
    pub(crate) fn vlan_id(&self, _guard: &rcu::Guard) -> Option<u16> {
        let vlan_of = |dev: *mut bindings::net_device| {
            // SAFETY: `dev` is null, this netdev, or one that RCU protects.
            let is_vlan = !dev.is_null() && unsafe { bindings::is_vlan_dev(dev) };
            // SAFETY: It is a VLAN.
            is_vlan.then(|| unsafe { bindings::vlan_dev_vlan_id(dev) })
        };
        vlan_of(self.as_ptr()).or_else(|| {
            // SAFETY: By the type invariants, and the RCU read lock is held.
            vlan_of(unsafe { bindings::netdev_first_lower_rcu(self.as_ptr()) })
        })
    }

    /// Tells whether it is `lower`, or is stacked on that.
    pub(crate) fn rests_on(&self, lower: &Self, _guard: &rcu::Guard) -> bool {
        let (upper, lower) = (self.as_ptr(), lower.as_ptr());
        // SAFETY: By the type invariants of both, and the RCU read lock is held.
        upper == lower || unsafe { bindings::netdev_has_upper_dev_all_rcu(lower, upper) }
    }

    /// Tells whether it is `lower`, or a VLAN of that.
    pub(crate) fn is_or_tags(&self, lower: &Self, _guard: &rcu::Guard) -> bool {
        // SAFETY: By the type invariants, and the RCU read lock is held. A VLAN holds its link.
        let real = unsafe { bindings::vlan_dev_real_dev(self.as_ptr()) };
        ptr::eq(self, lower) || real == lower.as_ptr()
    }

    /// Returns the VRF that it is, or is in. C: `l3mdev_master_dev_rcu`.
    pub(crate) fn vrf<'g>(&'g self, _guard: &'g rcu::Guard) -> Option<&'g Self> {
        // SAFETY: By the type invariants, and the RCU read lock is held.
        let vrf = unsafe { bindings::l3mdev_master_dev_rcu(self.as_ptr()) };
        // SAFETY: It is null, this netdev, or one that RCU protects.
        unsafe { vrf.cast::<Self>().as_ref() }
    }

    pub(crate) fn is_vrf(&self, guard: &rcu::Guard) -> bool {
        self.vrf(guard).is_some_and(|it| ptr::eq(it, self))
    }

    /// Returns the GID in the hardware address of an IPoIB netdev.
    pub(crate) fn ipoib_gid(&self) -> Option<[u8; 16]> {
        // SAFETY: By the type invariants the netdev is not being freed.
        let gid = NonNull::new(unsafe { bindings::ipoib_gid(self.as_ptr()) }.cast_mut())?;
        // SAFETY: It points to 16 bytes that live as long as the netdev.
        Some(unsafe { gid.cast().read_volatile() })
    }

    /// The result may be dying: it is good for reads until the guard ends, but not for `get_net`.
    fn net(&self, _guard: &rcu::Guard) -> *mut bindings::net {
        // SAFETY: By the type invariants, and the RCU read lock is held.
        unsafe { bindings::dev_net_rcu(self.as_ptr()) }
    }

    /// Returns its namespace, or `None` if that is being destroyed. C: `dev_net`.
    pub fn namespace(&self) -> Option<ARef<Namespace>> {
        let guard = rcu::read_lock();
        // SAFETY: A namespace is freed a grace period after its last netdev has left or gone.
        let net = NonNull::new(unsafe { bindings::maybe_get_net(self.net(&guard)) })?;
        // SAFETY: `maybe_get_net` took a reference.
        Some(unsafe { ARef::from_raw(net.cast()) })
    }

    pub(crate) fn namespace_inode(&self, guard: &rcu::Guard) -> u32 {
        // SAFETY: A namespace is freed a grace period after its last netdev has left or gone.
        unsafe { bindings::net_inum(self.net(guard)) }
    }

    pub(crate) fn is_in(&self, namespace: &Namespace, guard: &rcu::Guard) -> bool {
        self.net(guard) == namespace.as_ptr()
    }
}

/// A reference that `CONFIG_NET_DEV_REFCNT_TRACKER` can name if it is leaked.
///
/// # Invariants
///
/// It owns a reference to `dev`, taken with `tracker`.
pub(crate) struct TrackedNetDevice {
    dev: NonNull<NetDevice>,
    tracker: bindings::netdevice_tracker,
}

// SAFETY: Any thread may drop the reference.
unsafe impl Send for TrackedNetDevice {}
// SAFETY: It shares only the `NetDevice`, which is `Sync`.
unsafe impl Sync for TrackedNetDevice {}

impl TrackedNetDevice {
    pub(crate) fn new(dev: &NetDevice) -> Self {
        // SAFETY: A tracker is a pointer, or empty.
        let mut tracker = unsafe { core::mem::zeroed() };
        // SAFETY: By the invariants of `NetDevice`. The tracker is a handle that may move.
        unsafe { bindings::netdev_hold(dev.as_ptr(), &mut tracker) };
        Self {
            dev: dev.into(),
            tracker,
        }
    }
}

impl core::ops::Deref for TrackedNetDevice {
    type Target = NetDevice;

    fn deref(&self) -> &NetDevice {
        // SAFETY: By the type invariants this value owns a reference.
        unsafe { self.dev.as_ref() }
    }
}

impl Drop for TrackedNetDevice {
    fn drop(&mut self) {
        // SAFETY: By the type invariants this value owns a reference.
        unsafe { bindings::netdev_put(self.as_ptr(), &mut self.tracker) };
    }
}
