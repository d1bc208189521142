// SPDX-License-Identifier: GPL-2.0

//! Peers that are named by GID, and paths that no subnet administrator gave.
//!
//! C headers: [`include/rdma/ib.h`](srctree/include/rdma/ib.h) and
//! [`include/rdma/rdma_cm_ib.h`](srctree/include/rdma/rdma_cm_ib.h)

use core::net::Ipv6Addr;

use kernel::{
    error::to_result,
    prelude::*,
    time::Msecs, //
};

use super::{
    connect::RouteResolved,
    diag::Activity,
    endpoint::{
        AddrResolved,
        Bound,
        Endpoint, //
    },
    id::Stage,
    proto::{
        IbAddr,
        IdRef, //
    },
};
use crate::{
    ah_attr::{
        self,
        FLOW_LABEL_MASK, //
    },
    compat::{
        ENETDOWN,
        EOPNOTSUPP, //
    },
    device::Transport,
    net::Namespace,
    sys::{
        bindings,
        sockaddr::SockAddr, //
    },
};

/// rdma_cm resolves an `AF_IB` address from its own tables, and ignores the timeout.
const NO_WAIT: Msecs = 1;

/// The bits of a P_Key that name the partition. The other one is the kind of membership.
const PARTITION: u16 = 0x7fff;

const UNICAST_LIDS: core::ops::Range<u16> = 1..0xc000;

/// The ACK timeout is one more than the packet lifetime, and has five bits.
const MAX_PACKET_LIFE_TIME: u8 = 30;

impl Endpoint {
    /// Checks an address of this id.
    fn lower(&self, addr: IbAddr) -> Result<SockAddr> {
        // rdma_cm looks for the listener of an `AF_IB` request in no other namespace.
        if self.0.lock()?.lock_handler().net() != Namespace::initial().as_ptr() {
            return Err(EOPNOTSUPP);
        }
        // rdma_cm would take it for a wildcard.
        if Ipv6Addr::from(addr.gid.to_bytes()).is_loopback() {
            return Err(EINVAL);
        }
        Ok(SockAddr::new_ib(addr, self.is_datagram()?))
    }

    /// Binds the id to an InfiniBand address: `rdma_bind_addr` with `AF_IB`. Sleeps.
    ///
    /// Service 0 picks a free one. A GID binds the id to its port, and is `ENODEV` unless an
    /// InfiniBand port has it. With the zero GID an RC id listens on all of them, and a UD id
    /// cannot listen (`EINVAL`). The GID `::1` is `EINVAL`, and an id outside the initial network
    /// namespace `EOPNOTSUPP`.
    ///
    /// rdma_cm offers a request to the id that bound its number last, so this hides an earlier IP
    /// listener on that port number. Bind this first, or use another number.
    pub fn bind_ib(self, addr: IbAddr) -> Result<Bound> {
        let addr = self.lower(addr)?;
        self.bind_to(addr)
    }

    /// Finds the port that leads to `dst`: `rdma_resolve_addr` with `AF_IB`. Sleeps.
    ///
    /// Without `src`, rdma_cm takes the first active port that is in the partition and has a GID of
    /// the subnet. That is `ENODEV` if there is none, or if it is a RoCE port: these have `fe80::`
    /// GIDs too, so name the source on a host that has both kinds.
    ///
    /// A zero `dst`, or a `src` in another partition, is `EINVAL`. The errors of [`Self::bind_ib`]
    /// apply too.
    pub fn resolve_ib_addr(self, src: Option<IbAddr>, dst: IbAddr) -> Result<AddrResolved> {
        let foreign = |src: IbAddr| (src.pkey ^ dst.pkey) & PARTITION != 0;
        if dst.gid.is_zero() || src.is_some_and(foreign) {
            return Err(EINVAL);
        }
        let src = src.map(|src| self.lower(src)).transpose()?;
        let dst = self.lower(dst)?;
        let resolved = self.resolve_to(src, dst, NO_WAIT)?;
        let id = resolved.0.lock()?.lock_handler();
        let device = id.device().ok_or(ENODEV)?;
        // SAFETY: The device is valid by the invariants of `Device`, and the id holds its namespace.
        let visible = unsafe { bindings::rdma_dev_access_netns(device.as_ptr(), id.net()) };
        // Where rdma_cm chooses the port, it checks neither.
        if !visible || id.transport() != Some(Transport::InfiniBand) {
            resolved.0.noting(Activity::ResolvingAddress, Err(ENODEV))?;
        }
        drop(id);
        Ok(resolved)
    }
}

/// The part of a `struct sa_path_rec` that an id does not know by itself. Usable in any context.
///
/// The GIDs, the P_Key and the service ID come from the id's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IbPath {
    /// The peer's unicast LID, or a router's.
    pub dlid: u16,
    /// Which of the local port's LIDs is the source.
    pub src_path_bits: u8,
    /// The service level, up to 15.
    pub service_level: u8,
    /// The MTU in bytes: a power of two from 256 to 4,096.
    pub mtu: u32,
    /// An `enum ib_rate`, or 0 for the port's own.
    pub rate: u8,
    /// A packet lives for 4.096 µs times two to this power, which is at most 30.
    pub packet_life_time: u8,
    /// 0 for packets without a GRH, 1 for ones with a GRH in the subnet, and more through routers.
    pub hop_limit: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// The traffic class.
    pub traffic_class: u8,
}

impl IbPath {
    /// Returns a path to `dlid` in the subnet, with an MTU of 1,024 and a packet lifetime of 268 ms.
    ///
    /// The other fields are zero.
    pub const fn new(dlid: u16) -> Self {
        Self {
            dlid,
            src_path_bits: 0,
            service_level: 0,
            mtu: 1024,
            rate: 0,
            packet_life_time: 16,
            hop_limit: 0,
            flow_label: 0,
            traffic_class: 0,
        }
    }

    fn is_valid(&self) -> bool {
        UNICAST_LIDS.contains(&self.dlid)
            && self.service_level <= 15
            && ah_attr::is_rate(self.rate)
            && self.packet_life_time <= MAX_PACKET_LIFE_TIME
            && self.flow_label <= FLOW_LABEL_MASK
    }

    /// Completes the path for `id`, whose address is resolved. Sleeps.
    fn lower(&self, id: &IdRef) -> Result<bindings::sa_path_rec> {
        let slid = self.source_lid(id)?;
        let gids = id.gids().ok_or(ENODEV)?;
        let mtu = (1..=5u8).find(|code| self.mtu == (128 << code));
        let mut record = bindings::sa_path_rec {
            rec_type: bindings::sa_path_rec_type_SA_PATH_REC_TYPE_IB,
            sgid: gids.sgid.to_raw(),
            dgid: gids.dgid.to_raw(),
            pkey: id.pkey().to_be(),
            service_id: id.peer_service_id().to_be(),
            reversible: 1,
            sl: self.service_level,
            mtu: mtu.filter(|_| self.is_valid()).ok_or(EINVAL)?,
            rate: self.rate,
            packet_life_time: self.packet_life_time,
            hop_limit: self.hop_limit,
            flow_label: self.flow_label.to_be(),
            traffic_class: self.traffic_class,
            ..Default::default()
        };
        record.__bindgen_anon_1.ib.slid = slid.to_be();
        record.__bindgen_anon_1.ib.dlid = self.dlid.to_be();
        Ok(record)
    }

    fn source_lid(&self, id: &IdRef) -> Result<u16> {
        let (device, port) = id.device().zip(id.port()).ok_or(ENODEV)?;
        if ah_attr::port_type(device, port)? != ah_attr::TYPE_IB {
            return Err(EOPNOTSUPP);
        }
        let mut attr = bindings::ib_port_attr::default();
        // SAFETY: The device is valid by the invariants of `Device`, and the call checks the port.
        to_result(unsafe { bindings::ib_query_port(device.as_ptr(), port, &mut attr) })?;
        if self.src_path_bits >> (attr.lmc & 7) != 0 {
            return Err(EINVAL);
        }
        let base = u16::try_from(attr.lid).ok();
        let base = base.filter(|lid| UNICAST_LIDS.contains(lid));
        Ok(base.ok_or(ENETDOWN)? | u16::from(self.src_path_bits))
    }
}

impl AddrResolved {
    /// Takes `path` in place of the subnet administrator's answer: `rdma_set_ib_path`. Sleeps.
    ///
    /// The id may have InfiniBand or IP addresses. Fails with `EINVAL` for a field out of range,
    /// with `ENETDOWN` if the port has no LID yet, and with `EOPNOTSUPP` on RoCE, iWARP and
    /// Omni-Path.
    pub fn set_ib_path(self, path: &IbPath) -> Result<RouteResolved> {
        let id = self.0.lock()?.lock_handler();
        let mut record = self.0.noting(Activity::ResolvingRoute, path.lower(&id))?;
        // SAFETY: The id is valid by the invariants of `CallGuard`, and the call copies the record.
        // That has the id's own source GID, so ib_cm sends from the id's device.
        let status = unsafe { bindings::rdma_set_ib_path(id.as_ptr(), &mut record) };
        self.0.noting(Activity::ResolvingRoute, to_result(status))?;
        // There is no event for this.
        self.0.note_stage(Stage::Routed);
        drop(id);
        Ok(RouteResolved(self.0))
    }
}
