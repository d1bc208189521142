// SPDX-License-Identifier: GPL-2.0

//! The transport logic on a `struct rdma_cm_id`, whoever owns it.

use core::net::SocketAddr;

use kernel::{
    error::to_result,
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

use super::{
    addr::IbAddr,
    data,
    reject::{
        status_name,
        RejectReason,
        RejectionKind, //
    },
    wire::{
        SetupMessage,
        Wire, //
    },
};
use crate::{
    ah_attr::Path,
    device::{
        Device,
        Transport, //
    },
    gid_cache::{
        CoreAttr,
        Gid, //
    },
    sys::{
        address::addresses,
        bindings,
        net::{
            Namespace,
            NetDevice, //
        },
        sockaddr::SockAddr,
        trace,
        Name, //
    },
};

/// The two GIDs of a connection, as `rdma_read_gids` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidPair {
    /// The GID of this end.
    pub sgid: Gid,
    /// The GID of the peer.
    pub dgid: Gid,
}

pub(crate) enum End {
    Local,
    Peer,
}

/// A borrowed `struct rdma_cm_id`, for an id that C code owns.
///
/// Its public methods work in any context.
///
/// # Invariants
///
/// The id is valid, and its device, port and socket addresses do not change. Its link-layer addresses
/// and its path record are not read while a query may write them.
#[repr(transparent)]
pub struct IdRef(Opaque<bindings::rdma_cm_id>);

impl IdRef {
    /// Borrows a `struct rdma_cm_id`.
    ///
    /// # Safety
    ///
    /// For `'a`, `ptr` is a valid id that no call or event changes, as inside its event handler.
    /// [`Self::gids`] is not called while its address is being resolved, nor [`Self::path`] while
    /// its route is.
    pub unsafe fn from_raw<'a>(ptr: *mut c_void) -> &'a Self {
        // SAFETY: `Self` is transparent, and the caller vouches for the invariants.
        unsafe { &*ptr.cast() }
    }

    /// Returns the `struct rdma_cm_id *`.
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    pub(in crate::cm) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.0.get()
    }

    /// Returns `id->device`, or `None` while the id is not bound to one.
    pub fn device(&self) -> Option<&Device> {
        // SAFETY: By the invariants the id is valid and its device does not change.
        let device = unsafe { (*self.as_ptr()).device };
        // SAFETY: rdma_cm holds up the removal of a device until its ids are destroyed.
        (!device.is_null()).then(|| unsafe { Device::from_ptr(device) })
    }

    /// Returns `id->port_num`, or `None` while the id is not bound to a device.
    pub fn port(&self) -> Option<u32> {
        // SAFETY: By the invariants the id is valid and its port does not change.
        self.device().map(|_| unsafe { (*self.as_ptr()).port_num })
    }

    /// Returns `route.addr.src_addr`, if it is an IP address.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        // SAFETY: By the invariants the id is valid and the address does not change.
        SockAddr::read(unsafe { &(*self.as_ptr()).route.addr.src_addr })
    }

    /// Returns `route.addr.dst_addr`, if it is the IP address of a peer.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        // SAFETY: By the invariants the id is valid and the address does not change.
        let addr = SockAddr::read(unsafe { &(*self.as_ptr()).route.addr.dst_addr });
        // Binding fills in the family alone.
        addr.filter(|addr| addr.port() != 0 || !addr.ip().is_unspecified())
    }

    /// Returns `route.addr.src_addr`, if it is an `AF_IB` address.
    pub fn local_ib_addr(&self) -> Option<IbAddr> {
        // SAFETY: By the invariants the id is valid and the address does not change.
        SockAddr::read_ib(unsafe { &(*self.as_ptr()).route.addr.src_addr })
    }

    /// Returns `route.addr.dst_addr`, if it is the `AF_IB` address of a peer.
    ///
    /// An RC request does not carry the client's service, which reads 0. A UD one has no address.
    pub fn peer_ib_addr(&self) -> Option<IbAddr> {
        // SAFETY: By the invariants the id is valid and the address does not change.
        let addr = SockAddr::read_ib(unsafe { &(*self.as_ptr()).route.addr.dst_addr });
        addr.filter(|addr| addr.service != 0 || !addr.gid.is_zero())
    }

    /// Returns the `struct net` that the id was made in.
    pub(in crate::cm) fn net(&self) -> *mut kernel::bindings::net {
        // SAFETY: By the invariants the id is valid, and the field never changes.
        unsafe { (*self.as_ptr()).route.addr.dev_addr.net }
    }

    /// Tells whether the IP address of a bound id has left the netdev or the port that had it.
    pub(in crate::cm) fn has_lost_address(&self) -> bool {
        let (Some(transport), Some(local)) = (self.transport(), self.local_addr()) else {
            return false;
        };
        // A bond keeps its addresses when another port takes over, but the GID goes.
        if transport == Transport::Roce && !self.sgid_attr().is_null() {
            // SAFETY: By the invariants the id is valid, and it holds a reference to the attribute.
            return unsafe { CoreAttr::from_ptr(self.sgid_attr()) }.key().netdev == 0;
        }
        // SAFETY: By the invariants the id is valid, and it holds a reference to its namespace.
        let namespace = unsafe { Namespace::from_raw(self.net().cast()) };
        // SAFETY: By the invariants the id is valid and no query is writing its addresses.
        let ifindex = unsafe { (*self.as_ptr()).route.addr.dev_addr.bound_dev_if };
        !NetDevice::by_index(namespace, ifindex).is_ok_and(|netdev| {
            addresses(&netdev, local.is_ipv4(), &rcu::read_lock()).any(|(ip, _)| ip == local.ip())
        })
    }

    /// Returns the P_Key of an InfiniBand id whose address is resolved: `ib_addr_get_pkey`.
    pub(in crate::cm) fn pkey(&self) -> u16 {
        // SAFETY: By the invariants the id is valid and no query is writing its addresses.
        let broadcast = unsafe { &(*self.as_ptr()).route.addr.dev_addr.broadcast };
        u16::from_be_bytes([broadcast[8], broadcast[9]])
    }

    /// Returns the service ID of the destination: `rdma_get_service_id`.
    pub(in crate::cm) fn peer_service_id(&self) -> u64 {
        // SAFETY: By the invariants the id is valid.
        let dst = unsafe { &raw mut (*self.as_ptr()).route.addr.dst_addr };
        // SAFETY: By the invariants the id is valid, and the call only reads the address.
        u64::from_be(unsafe { bindings::rdma_get_service_id(self.as_ptr(), dst.cast()) })
    }

    /// Returns the connection's GIDs, or `None` while the id is unbound: `rdma_read_gids`.
    ///
    /// New code should read [`Self::path`].
    pub fn gids(&self) -> Option<GidPair> {
        let transport = self.transport()?;
        Some(GidPair {
            sgid: self.gid(transport, End::Local)?,
            dgid: self.gid(transport, End::Peer)?,
        })
    }

    /// Returns the GID of one end, if the id has it. `transport` is the id's.
    #[inline(always)]
    pub(crate) fn gid(&self, transport: Transport, end: End) -> Option<Gid> {
        // SAFETY: By the invariants the id is valid and no query is writing its addresses.
        let addr = unsafe { &(*self.as_ptr()).route.addr };
        let (ip, link) = match end {
            End::Local => (&addr.src_addr, &addr.dev_addr.src_dev_addr),
            End::Peer => (&addr.dst_addr, &addr.dev_addr.dst_dev_addr),
        };
        // The link-layer addresses of a RoCE id are MACs, and its GIDs are its IP addresses.
        if transport == Transport::Roce {
            return SockAddr::gid(ip);
        }
        // An IPoIB address has flags and a QP number before the GID. An iWARP GID is the MAC,
        // padded with zeros.
        let ipoib = addr.dev_addr.dev_type == bindings::ARPHRD_INFINIBAND;
        let bytes = link.get(if ipoib { 4 } else { 0 }..)?;
        bytes.first_chunk().copied().map(Gid::from_bytes)
    }

    /// Returns a copy of `route.path_rec`, the primary path.
    ///
    /// There is none before the route is resolved, for a UD request, or on iWARP.
    pub fn path(&self) -> Option<Path> {
        // SAFETY: By the invariants the id is valid and no query is writing the field.
        let record = unsafe { (*self.as_ptr()).route.path_rec };
        // SAFETY: The record is null, or the id owns it and no longer changes it.
        unsafe { record.as_ref() }.map(Path::from_raw)
    }

    /// Returns ib_core's source entry, which the id holds, or null.
    pub(in crate::cm) fn sgid_attr(&self) -> *const bindings::ib_gid_attr {
        // SAFETY: By the invariants the id is valid. The field is set together with the device.
        unsafe { (*self.as_ptr()).route.addr.dev_addr.sgid_attr }
    }

    #[inline(always)]
    pub(crate) fn transport(&self) -> Option<Transport> {
        // SAFETY: rdma_cm gives an id a port of its device, or leaves the number 0.
        unsafe { self.device()?.transport_if_any(self.port()?) }
    }

    pub(in crate::cm) fn is_datagram(&self) -> bool {
        // SAFETY: By the invariants the id is valid, and its type is set at creation.
        unsafe { (*self.as_ptr()).qp_type == bindings::ib_qp_type_IB_QPT_UD }
    }

    /// Returns the connection protocol, or `None` if the id is unbound or its port has none.
    #[inline(always)]
    pub(in crate::cm) fn wire(&self) -> Option<Wire> {
        match self.transport()? {
            Transport::InfiniBand | Transport::Roce if self.is_datagram() => Some(Wire::Sidr),
            Transport::InfiniBand | Transport::Roce => Some(Wire::IbCm),
            Transport::Iwarp => Some(Wire::Mpa),
            _ => None,
        }
    }

    /// Returns the length of `data`, or `EINVAL` if `message` cannot carry it on this id.
    pub(in crate::cm) fn check(&self, message: SetupMessage, data: &[u8]) -> Result<u8> {
        let wire = self.wire().ok_or(EINVAL)?;
        match message {
            SetupMessage::Connect if self.local_ib_addr().is_some() => {
                wire.check_bare_request(data)
            }
            _ => wire.check(self.device().ok_or(EINVAL)?, message, data),
        }
    }

    /// Names the status of a reject.
    #[inline(never)]
    pub(crate) fn reject_name(&self, status: c_int) -> &'static CStr {
        self.wire()
            .map_or(c"unrecognized transport", |wire| status_name(wire, status))
    }

    /// Returns the address and length of the private data of `event`, if a consumer rejected.
    #[inline(always)]
    pub(crate) fn consumer_reject_data(
        &self,
        event: &bindings::rdma_cm_event,
    ) -> Option<(*const c_void, u8)> {
        let unreachable = event.event == bindings::rdma_cm_event_type_RDMA_CM_EVENT_UNREACHABLE;
        let wire = match self.transport()? {
            Transport::Iwarp => Wire::Mpa,
            Transport::Other => return None,
            // No other event has a SIDR status.
            _ if unreachable && self.is_datagram() => Wire::Sidr,
            _ => Wire::IbCm,
        };
        let len = data::location(event).1.into();
        (RejectionKind::of(wire, event.status, len) == RejectionKind::Consumer)
            .then(|| data::location(event))
    }

    /// Rejects a request or a response. May sleep. Too much data sends nothing.
    ///
    /// # Safety
    ///
    /// No other call on the id runs, and it is not an iWARP id in the middle of a connect or an
    /// accept: iw_cm would forget that, and hit a `BUG()` when the id is destroyed.
    pub(crate) unsafe fn reject(&self, data: &[u8], reason: RejectReason) -> Result {
        let len = self.check(SetupMessage::Reject, data)?;
        // SAFETY: The id is valid and bound, `data` has `len` bytes, and the caller vouches for
        // the state.
        let status =
            unsafe { bindings::rdma_reject(self.as_ptr(), data.as_ptr().cast(), len, reason.0) };
        let name = self.device().map(Device::name);
        trace::reject_sent(
            name.as_ref().map(Name::as_cstr),
            self.port().unwrap_or(0),
            reason.0,
            len,
            status,
        );
        to_result(status)
    }
}
