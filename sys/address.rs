// SPDX-License-Identifier: GPL-2.0

//! Asks the kernel about this host's IP addresses. Any context.
//!
//! C headers: [`include/linux/inetdevice.h`](srctree/include/linux/inetdevice.h) and
//! [`include/net/addrconf.h`](srctree/include/net/addrconf.h)

use super::{
    bindings,
    net::{
        Namespace,
        NetDevice, //
    },
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::sync::rcu::Guard;

pub(super) fn to_be32(address: Ipv4Addr) -> u32 {
    address.to_bits().to_be()
}

pub(super) fn from_be32(address: u32) -> IpAddr {
    Ipv4Addr::from_bits(u32::from_be(address)).into()
}

pub(super) fn to_in6(address: Ipv6Addr) -> bindings::in6_addr {
    let mut raw = bindings::in6_addr::default();
    raw.in6_u.u6_addr8 = address.octets();
    raw
}

pub(super) fn from_in6(address: bindings::in6_addr) -> IpAddr {
    // SAFETY: Every variant of the union is 16 plain bytes.
    Ipv6Addr::from(unsafe { address.in6_u.u6_addr8 }).into()
}

/// Whether this host may send from an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    Ours,
    /// Duplicate address detection has not ended, or has failed.
    Tentative,
    /// It is a multicast group's, a peer's or nobody's.
    Foreign,
}

impl Ownership {
    /// `netdev` is in `namespace`. The cost does not grow with that netdev's addresses.
    pub(crate) fn of(ip: IpAddr, namespace: &Namespace, netdev: &NetDevice, _: &Guard) -> Self {
        const UNPROVEN: u32 =
            bindings::IFA_F_TENTATIVE | bindings::IFA_F_OPTIMISTIC | bindings::IFA_F_DADFAILED;

        let (net, dev) = (namespace.as_ptr(), netdev.as_ptr());
        // SAFETY: By its invariants the namespace is alive, and the RCU read lock is held.
        let has_v4 = |v4| unsafe { bindings::inet_is_local(net, to_be32(v4)) };
        // SAFETY: Likewise, and by its invariants the netdev is not being freed.
        let has_v6 = |v6, banned| unsafe { bindings::inet6_is_on(net, dev, to_in6(v6), banned) };
        match ip {
            _ if ip.is_multicast() => Self::Foreign,
            IpAddr::V4(v4) if !v4.is_broadcast() && has_v4(v4) => Self::Ours,
            IpAddr::V6(v6) if has_v6(v6, UNPROVEN) => Self::Ours,
            IpAddr::V6(v6) if has_v6(v6, 0) => Self::Tentative,
            _ => Self::Foreign,
        }
    }
}

/// Returns the IPv4 or the IPv6 addresses of `netdev`, each with the length of its prefix.
pub(crate) fn addresses<'g>(
    netdev: &'g NetDevice,
    is_v4: bool,
    _: &'g Guard,
) -> impl Iterator<Item = (IpAddr, u8)> + 'g {
    let (dev, mut last) = (netdev.as_ptr(), core::ptr::null_mut());
    core::iter::from_fn(move || {
        let (mut v4, mut v6, mut len) = (0, bindings::in6_addr::default(), 0);
        last = match is_v4 {
            // SAFETY: By its invariants the netdev is not being freed. `last` is null, or came from
            // this function under the guard.
            true => unsafe { bindings::inet_next_address(dev, last, &mut v4, &mut len) },
            // SAFETY: Likewise.
            false => unsafe { bindings::inet6_next_address(dev, last, &mut v6, &mut len) },
        };
        (!last.is_null()).then(|| (if is_v4 { from_be32(v4) } else { from_in6(v6) }, len))
    })
}
