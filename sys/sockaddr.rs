// SPDX-License-Identifier: GPL-2.0

//! Conversions between [`SocketAddr`] and `struct sockaddr`.

use super::bindings;
use core::net::{
    Ipv4Addr,
    Ipv6Addr,
    SocketAddr,
    SocketAddrV6, //
};
use kernel::prelude::*;

pub(crate) const AF_INET: u16 = bindings::AF_INET as u16;
pub(crate) const AF_INET6: u16 = bindings::AF_INET6 as u16;

/// A `struct sockaddr_in`, `struct sockaddr_in6` or `struct sockaddr_ib`, without the C unions.
#[repr(C)]
pub(crate) struct SockAddr {
    pub(crate) family: u16,
    /// `sin_port`, `sin6_port` or `sib_pkey`.
    pub(crate) port: [u8; 2],
    /// `sin_addr`, `sin6_flowinfo` or `sib_flowinfo`.
    pub(crate) word: [u8; 4],
    pub(crate) addr6: [u8; 16],
    /// `sin6_scope_id`, or the high half of `sib_sid`.
    pub(crate) scope_id: u32,
    /// The low half of `sib_sid`: the port space, and the port.
    pub(crate) service: [[u8; 2]; 2],
    pub(crate) service_mask: [u8; 8],
    pub(crate) ib_scope_id: [u8; 8],
    /// That of `struct sockaddr_storage`.
    pub(crate) _alignment: [usize; 0],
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
    pub(crate) fn new(addr: SocketAddr) -> Self {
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

    #[inline(always)]
    pub(crate) fn view(storage: &bindings::__kernel_sockaddr_storage) -> &Self {
        // SAFETY: The storage is larger than `Self` and at least as aligned, rdma_cm zeroes it at
        // allocation, and any bytes are a valid `Self`.
        unsafe { &*core::ptr::from_ref(storage).cast() }
    }

    /// Reads an IP address. Any other family gives `None`.
    pub(crate) fn read(storage: &bindings::__kernel_sockaddr_storage) -> Option<SocketAddr> {
        Self::view(storage).ip()
    }

    pub(crate) fn ip(&self) -> Option<SocketAddr> {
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

    pub(crate) fn as_mut_ptr(&mut self) -> *mut bindings::sockaddr {
        core::ptr::from_mut(self).cast()
    }
}
