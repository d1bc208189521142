// SPDX-License-Identifier: GPL-2.0

//! InfiniBand addresses and GIDs in a `struct sockaddr`.

use core::net::Ipv4Addr;

use crate::{
    gid_cache::Gid,
    sys::{
        bindings,
        sockaddr::{
            SockAddr,
            AF_INET,
            AF_INET6, //
        },
    },
};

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

impl SockAddr {
    pub(in crate::cm) fn new_ib(addr: IbAddr, datagram: bool) -> Self {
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

    /// Reads an InfiniBand address. Any other family gives `None`.
    pub(super) fn read_ib(storage: &bindings::__kernel_sockaddr_storage) -> Option<IbAddr> {
        Self::view(storage).ib()
    }

    pub(in crate::cm) fn ib(&self) -> Option<IbAddr> {
        let [_, service] = self.service;
        (self.family == AF_IB).then(|| IbAddr {
            gid: Gid::from_bytes(self.addr6),
            pkey: u16::from_be_bytes(self.port),
            service: u16::from_be_bytes(service),
        })
    }
}
