// SPDX-License-Identifier: GPL-2.0

//! Conversions between [`SocketAddr`] and `struct sockaddr`.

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

/// A `struct sockaddr_in` or `struct sockaddr_in6`, without the C unions.
#[repr(C)]
pub(super) struct SockAddr {
    family: u16,
    port: [u8; 2],
    /// `sin_addr` or `sin6_flowinfo`.
    word: [u8; 4],
    addr6: [u8; 16],
    scope_id: u32,
}

static_assert!(size_of::<SockAddr>() == size_of::<bindings::sockaddr_in6>());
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
        }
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
        let this = Self::view(storage);
        let port = u16::from_be_bytes(this.port);
        match this.family {
            AF_INET => Some((Ipv4Addr::from(this.word), port).into()),
            AF_INET6 => {
                let ip = Ipv6Addr::from(this.addr6);
                let flow = u32::from_be_bytes(this.word);
                Some(SocketAddrV6::new(ip, port, flow, this.scope_id).into())
            }
            _ => None,
        }
    }

    pub(super) fn as_mut_ptr(&mut self) -> *mut bindings::sockaddr {
        core::ptr::from_mut(self).cast()
    }
}
