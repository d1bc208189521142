// SPDX-License-Identifier: GPL-2.0

//! Conversions between [`SocketAddr`] or [`IbAddr`] and `struct sockaddr`.

use core::net::{
    Ipv4Addr,
    Ipv6Addr,
    SocketAddr,
    SocketAddrV6, //
};

use kernel::prelude::*;

use crate::{
    gid_cache::Gid,
    sys::bindings, //
};

const AF_INET: u16 = bindings::AF_INET as u16;
const AF_INET6: u16 = bindings::AF_INET6 as u16;
const AF_IB: u16 = bindings::AF_IB as u16;

/// An address on InfiniBand that needs no IPoIB: `struct sockaddr_ib`. Usable in any context.
///
/// Its service ID is `0x0106_0000 + service` for RC, and `0x0111_0000 + service` for UD. An id that C
/// made in another port space has other high bits, which this type does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IbAddr {
    /// A GID of the port, or zero for any.
    pub gid: Gid,
    /// The partition key.
    pub pkey: u16,
    /// The service's number, which is what a port is to an IP address.
    pub service: u16,
}

impl IbAddr {
    /// Returns an address in the default partition, `IB_DEFAULT_PKEY_FULL`.
    pub const fn new(gid: Gid, service: u16) -> Self {
        let pkey = bindings::IB_DEFAULT_PKEY_FULL as u16;
        Self { gid, pkey, service }
    }
}

/// A `struct sockaddr_in`, `struct sockaddr_in6` or `struct sockaddr_ib`, without the C unions.
#[repr(C)]
pub(super) struct SockAddr {
    family: u16,
    /// `sin_port`, `sin6_port` or `sib_pkey`.
    port: [u8; 2],
    /// `sin_addr`, `sin6_flowinfo` or `sib_flowinfo`.
    word: [u8; 4],
    addr6: [u8; 16],
    /// `sin6_scope_id`, or the high half of `sib_sid`.
    scope_id: u32,
    /// The low half of `sib_sid`: the port space, and the port.
    service: [[u8; 2]; 2],
    service_mask: [u8; 8],
    ib_scope_id: [u8; 8],
    /// That of `struct sockaddr_storage`.
    _alignment: [usize; 0],
}

static_assert!(size_of::<SockAddr>() == size_of::<bindings::sockaddr_ib>());
static_assert!(align_of::<SockAddr>() <= align_of::<bindings::__kernel_sockaddr_storage>());
static_assert!(
    core::mem::offset_of!(SockAddr, scope_id)
        == core::mem::offset_of!(bindings::sockaddr_ib, sib_sid)
);
static_assert!(
    core::mem::offset_of!(SockAddr, addr6)
        == core::mem::offset_of!(bindings::sockaddr_in6, sin6_addr)
);

impl SockAddr {
    pub(super) fn new(addr: SocketAddr) -> Self {
        let (family, word, addr6, scope_id) = match addr {
            SocketAddr::V4(a) => (AF_INET, a.ip().octets(), [0; 16], 0),
            SocketAddr::V6(a) => (
                AF_INET6,
                a.flowinfo().to_be_bytes(),
                a.ip().octets(),
                a.scope_id(),
            ),
        };
        Self {
            family,
            port: addr.port().to_be_bytes(),
            word,
            addr6,
            scope_id,
            service: [[0; 2]; 2],
            service_mask: [0; 8],
            ib_scope_id: [0; 8],
            _alignment: [],
        }
    }

    pub(super) fn new_ib(addr: IbAddr, datagram: bool) -> Self {
        let port_space = match datagram {
            true => bindings::rdma_ucm_port_space_RDMA_PS_UDP,
            false => bindings::rdma_ucm_port_space_RDMA_PS_TCP,
        };
        Self {
            family: AF_IB,
            port: addr.pkey.to_be_bytes(),
            word: [0; 4],
            addr6: addr.gid.to_bytes(),
            scope_id: 0,
            service: [port_space as u16, addr.service].map(u16::to_be_bytes),
            service_mask: [0xff; 8],
            ib_scope_id: [0; 8],
            _alignment: [],
        }
    }

    pub(super) fn family(&self) -> u16 {
        self.family
    }

    #[inline(always)]
    fn view(storage: &bindings::__kernel_sockaddr_storage) -> &Self {
        // SAFETY: The storage is larger than `Self` and at least as aligned, rdma_cm zeroes it at
        // allocation, and any bytes are a valid `Self`.
        unsafe { &*core::ptr::from_ref(storage).cast() }
    }

    /// Reads an IP address as a GID. Any other family gives `None`.
    #[inline(always)]
    pub(super) fn gid(storage: &bindings::__kernel_sockaddr_storage) -> Option<Gid> {
        let this = Self::view(storage);
        match this.family {
            AF_INET => Some(Ipv4Addr::from(this.word).into()),
            AF_INET6 => Some(Gid::from_bytes(this.addr6)),
            _ => None,
        }
    }

    /// Reads an IP address. Any other family gives `None`.
    pub(super) fn read(storage: &bindings::__kernel_sockaddr_storage) -> Option<SocketAddr> {
        Self::view(storage).ip()
    }

    pub(super) fn ip(&self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.port);
        match self.family {
            AF_INET => Some((Ipv4Addr::from(self.word), port).into()),
            AF_INET6 => {
                let ip = Ipv6Addr::from(self.addr6);
                let flow = u32::from_be_bytes(self.word);
                Some(SocketAddrV6::new(ip, port, flow, self.scope_id).into())
            }
            _ => None,
        }
    }

    /// Reads an InfiniBand address. Any other family gives `None`.
    pub(super) fn read_ib(storage: &bindings::__kernel_sockaddr_storage) -> Option<IbAddr> {
        Self::view(storage).ib()
    }

    pub(super) fn ib(&self) -> Option<IbAddr> {
        let [_, service] = self.service;
        (self.family == AF_IB).then(|| IbAddr {
            gid: Gid::from_bytes(self.addr6),
            pkey: u16::from_be_bytes(self.port),
            service: u16::from_be_bytes(service),
        })
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut bindings::sockaddr {
        core::ptr::from_mut(self).cast()
    }
}
