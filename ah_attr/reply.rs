// SPDX-License-Identifier: GPL-2.0

//! Turns a received datagram's addresses round.

use super::*;
use crate::{
    compat::{
        EOPNOTSUPP,
        EPROTOTYPE, //
    },
    gid_cache::{
        self,
        GidAttr, //
    },
};
use core::net::IpAddr;
use kernel::{
    sync::rcu,
    task::might_sleep, //
};

/// The number of bytes before the payload of a received datagram, as `union rdma_network_hdr`.
pub const NETWORK_HEADER_LEN: usize = 40;

type Header = [u8; NETWORK_HEADER_LEN];

/// Where an IPv4 header starts. The bytes before it are undefined.
const IPV4_OFFSET: usize = 20;

/// The interface id at which a subnet administrator is reached, whatever its port's GIDs are.
const WELL_KNOWN_GUID: [u8; 8] = [2, 0, 0, 0, 0, 0, 0, 2];

/// What a completion tells about the sender of a datagram.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    has_header: bool,
    network: Option<u32>,
    vlan: Option<u16>,
    slid: u32,
    service_level: u8,
    path_bits: u8,
}

impl Origin {
    /// Reads a successful receive completion of a UD queue pair.
    pub(crate) fn from_raw(wc: &bindings::ib_wc) -> Self {
        let has = |flag: u32| wc.wc_flags as u32 & flag != 0;
        Self {
            has_header: has(bindings::ib_wc_flags_IB_WC_GRH),
            network: has(bindings::ib_wc_flags_IB_WC_WITH_NETWORK_HDR_TYPE)
                .then(|| wc.network_hdr_type.into()),
            vlan: if has(bindings::ib_wc_flags_IB_WC_WITH_VLAN) && wc.vlan_id != 0xffff {
                Some(wc.vlan_id)
            } else {
                None
            },
            slid: wc.slid,
            service_level: wc.sl,
            path_bits: wc.dlid_path_bits,
        }
    }
}

/// Returns the `N` bytes of `header` from `AT` on.
fn field<const AT: usize, const N: usize>(header: &Header) -> [u8; N] {
    const_assert!(AT + N <= NETWORK_HEADER_LEN);
    core::array::from_fn(|i| header[AT + i])
}

/// Tells the kinds of RoCE header apart, for devices whose completions do not.
fn guess_network(header: &Header) -> u32 {
    const IPPROTO_UDP: u8 = 17;

    let ipv4 = field::<IPV4_OFFSET, 20>(header);
    let sum: u32 = ipv4
        .iter()
        .zip([8, 0].into_iter().cycle())
        .map(|(&byte, shift)| u32::from(byte) << shift)
        .sum();
    // Undefined bytes can pass for IPv6, and an IPv6 address for IPv4: the checksum decides.
    if ipv4[0] == 0x45 && (header[0] >> 4 != 6 || sum % 0xffff == 0) {
        bindings::rdma_network_type_RDMA_NETWORK_IPV4
    } else if header[6] == IPPROTO_UDP {
        bindings::rdma_network_type_RDMA_NETWORK_IPV6
    } else {
        bindings::rdma_network_type_RDMA_NETWORK_ROCE_V1
    }
}

/// Returns the local GID that an IPv4 header was sent to, and the route back.
fn reverse_ipv4(header: &Header) -> (Gid, GlobalRoute) {
    let gid = |octets: [u8; 4]| Gid::from(IpAddr::from(octets));
    let route = GlobalRoute {
        dgid: gid(field::<32, 4>(header)),
        flow_label: 0,
        hop_limit: u8::MAX,
        traffic_class: header[IPV4_OFFSET + 1],
    };
    (gid(field::<36, 4>(header)), route)
}

/// As [`reverse_ipv4`], for an IPv6 header or an InfiniBand GRH, which are laid out alike.
fn reverse_grh(header: &Header) -> (Gid, GlobalRoute) {
    let first = u32::from_be_bytes(field::<0, 4>(header));
    let route = GlobalRoute {
        dgid: Gid::from_bytes(field::<8, 16>(header)),
        flow_label: first & FLOW_LABEL_MASK,
        hop_limit: u8::MAX,
        traffic_class: (first >> 20) as u8,
    };
    (Gid::from_bytes(field::<24, 16>(header)), route)
}

impl AhAttr {
    /// Returns attributes that reach the sender of the datagram in `received`. Sleeps.
    #[track_caller]
    pub(crate) fn reply(
        device: &Device,
        port: u32,
        origin: &Origin,
        received: &[u8],
    ) -> Result<Self> {
        might_sleep();
        let header = received.first_chunk().ok_or(EINVAL)?;
        let mut this = match port_type(device, port)? {
            TYPE_ROCE => Self::reply_roce(device, port, origin, header)?,
            TYPE_IB => Self::reply_infiniband(device, port, origin, header)?,
            _ => return Err(EOPNOTSUPP),
        };
        this.raw.sl = origin.service_level;
        Ok(this)
    }

    #[track_caller]
    fn reply_roce(device: &Device, port: u32, origin: &Origin, header: &Header) -> Result<Self> {
        if !origin.has_header {
            return Err(EPROTOTYPE);
        }
        let (gid_type, (local, route)) = match origin.network.unwrap_or(guess_network(header)) {
            bindings::rdma_network_type_RDMA_NETWORK_IPV4 => {
                (GidType::RoceV2, reverse_ipv4(header))
            }
            bindings::rdma_network_type_RDMA_NETWORK_IPV6 => (GidType::RoceV2, reverse_grh(header)),
            _ => (GidType::RoceV1, reverse_grh(header)),
        };
        let fits = |entry: &GidAttr| {
            entry.gid_type() == gid_type
                && entry.l2_fields().is_ok_and(|l2| l2.vlan_id == origin.vlan)
        };
        let sgid = {
            let guard = rcu::read_lock();
            gid_cache::find_by_filter(device, port, &local, fits, &guard)?.pin()?
        };
        let mut this = Self::roce(sgid, route, [0; 6])?;
        this.resolve_next_hop()?;
        Ok(this)
    }

    #[track_caller]
    fn reply_infiniband(
        device: &Device,
        port: u32,
        origin: &Origin,
        header: &Header,
    ) -> Result<Self> {
        let dlid = u16::try_from(origin.slid).map_err(|_| EINVAL)?;
        let mut this = Self::infiniband(device, port, dlid, origin.path_bits)?;
        if origin.has_header {
            let (local, route) = reverse_grh(header);
            let guard = rcu::read_lock();
            let entry = if local.to_bytes().ends_with(&WELL_KNOWN_GUID) {
                gid_cache::get(device, port, 0, &guard)
            } else {
                gid_cache::find_by_port(device, port, &local, GidType::Ib, None, &guard)
            };
            this.set_global_route(entry?.pin()?, route)?;
        }
        Ok(this)
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kunit_tests(rdma_cm_rs_reply)]
mod tests {
    use super::*;

    /// UDP from 192.0.2.1 to 192.0.2.2 with a TOS of 0x68, and a checksum that is right.
    const IPV4: [u8; 20] = [
        0x45, 0x68, 0, 0x54, 0, 0, 0x40, 0, 64, 17, 0xb6, 0x2d, 192, 0, 2, 1, 192, 0, 2, 2,
    ];

    /// Returns a header that starts as version 6 does and ends in `tail`.
    fn header(next_header: u8, tail: [u8; 20]) -> Header {
        let mut header = [0x11; NETWORK_HEADER_LEN];
        header[..8].copy_from_slice(&[0x66, 0x8a, 0xbc, 0xde, 0, 0, next_header, 9]);
        header[IPV4_OFFSET..].copy_from_slice(&tail);
        header
    }

    #[test]
    fn checksum_tells_ipv4_from_ipv6() {
        let mut lookalike = IPV4;
        lookalike[11] ^= 1;
        let network = |next_header, tail| guess_network(&header(next_header, tail));
        assert!(network(17, IPV4) == bindings::rdma_network_type_RDMA_NETWORK_IPV4);
        assert!(network(17, lookalike) == bindings::rdma_network_type_RDMA_NETWORK_IPV6);
        assert!(network(0x1b, lookalike) == bindings::rdma_network_type_RDMA_NETWORK_ROCE_V1);
    }

    #[test]
    fn grh_is_turned_round() {
        let (local, route) = reverse_grh(&header(0x1b, [0x22; 20]));
        let mut peer = [0x11; 16];
        peer[12..].fill(0x22);
        assert!(local.to_bytes() == [0x22; 16] && route.dgid.to_bytes() == peer);
        assert!(route.traffic_class == 0x68 && route.flow_label == 0xabcde);
        assert!(route.hop_limit == u8::MAX);
    }
}
