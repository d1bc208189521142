// SPDX-License-Identifier: GPL-2.0

//! Asks the kernel how it would send to an address. Any context.
//!
//! Its whole lookup, which `ip route get` shows, takes locks with softirqs off. Where that is not
//! allowed only the FIB is read. The two differ where the kernel goes by more than the FIB: by a
//! flow's hash, by whether a router answers, on past an IPv6 `throw` route, or round the rules to
//! a VRF's table for a link-local address.
//!
//! C headers: [`include/net/route.h`](srctree/include/net/route.h) and
//! [`include/net/ip6_route.h`](srctree/include/net/ip6_route.h)

use super::{
    address::{
        from_be32,
        from_in6,
        to_be32,
        to_in6, //
    },
    bindings,
    net::{
        Namespace,
        NetDevice, //
    },
};
use core::net::IpAddr;
use kernel::sync::rcu::Guard;

fn may_look_whole() -> bool {
    // SAFETY: It has no preconditions.
    unsafe { bindings::softirqs_are_on() }
}

/// The way of a sender that leaves its address to the kernel.
#[derive(Clone, Copy)]
pub(crate) struct Route<'g> {
    /// Where it leaves. For an address of this host, the netdev that has it.
    pub(crate) netdev: &'g NetDevice,
    pub(crate) source: Option<IpAddr>,
}

impl<'g> Route<'g> {
    /// `oif` is zero, or the index of a netdev or a VRF to which the sender is bound.
    pub(crate) fn to(
        destination: IpAddr,
        namespace: &Namespace,
        oif: i32,
        _guard: &'g Guard,
    ) -> Option<Self> {
        if destination.is_unspecified() {
            return None;
        }
        let net = namespace.as_ptr();
        let (netdev, source) = match destination {
            IpAddr::V4(to) => {
                let look_up = match may_look_whole() {
                    true => bindings::inet_route,
                    false => bindings::inet_fib,
                };
                let mut source = 0;
                // SAFETY: By its invariants the namespace is alive. The RCU read lock is held, and
                // the lookup suits the context.
                let netdev = unsafe { look_up(net, to_be32(to), oif, &mut source) };
                (netdev, from_be32(source))
            }
            IpAddr::V6(to) => {
                let look_up = match may_look_whole() {
                    true => bindings::inet6_route,
                    false => bindings::inet6_fib,
                };
                let mut source = bindings::in6_addr::default();
                // SAFETY: As for IPv4.
                let netdev = unsafe { look_up(net, to_in6(to), oif, &mut source) };
                (netdev, from_in6(source))
            }
        };
        Some(Self {
            // SAFETY: A netdev that a route names is freed only after a grace period.
            netdev: unsafe { netdev.cast::<NetDevice>().as_ref() }?,
            source: (!source.is_unspecified()).then_some(source),
        })
    }
}

/// Whether a route leads to a destination from one address, through one netdev. Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    No,
    /// No route can be known.
    Unknown,
    Gateway,
    /// The destination is on the link, in a prefix of this length.
    OnLink(u8),
}

impl Reach {
    /// Asks as ib_core does for a QP, but takes only a real route for an answer.
    ///
    /// A VRF has no link of its own. If `netdev` is one, the route must leave through a member that
    /// `is_link` accepts.
    pub(crate) fn of(
        source: IpAddr,
        destination: IpAddr,
        namespace: &Namespace,
        netdev: &NetDevice,
        is_link: impl FnOnce(&NetDevice) -> bool,
        guard: &Guard,
    ) -> Self {
        // The FIB would give these a default route.
        if destination.is_unspecified() || destination.is_loopback() || source.is_loopback() {
            return Self::No;
        }
        let (net, oif) = (namespace.as_ptr(), netdev.ifindex());
        let hop = match (source, destination) {
            (IpAddr::V4(from), IpAddr::V4(to)) if !to.is_broadcast() => {
                let whole = may_look_whole();
                // SAFETY: By its invariants the namespace is alive. The RCU read lock is held, and
                // `whole` suits the context.
                unsafe { bindings::inet_hop(net, to_be32(from), to_be32(to), oif, whole) }
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let look_up = match may_look_whole() {
                    true => bindings::inet6_hop,
                    false => bindings::inet6_fib_hop,
                };
                // SAFETY: As for IPv4.
                let hop = unsafe { look_up(net, to_in6(from), to_in6(to), oif) };
                // No router forwards from a link-local address.
                if hop.gateway && from.is_unicast_link_local() {
                    return Self::No;
                }
                hop
            }
            _ => return Self::No,
        };
        let leaves = match netdev.is_vrf(guard) && !hop.local {
            true => {
                hop.ifindex != oif
                    && NetDevice::by_index(namespace, hop.ifindex).is_ok_and(|it| is_link(&it))
            }
            false => hop.ifindex == oif,
        };
        match hop {
            _ if hop.unknown => Self::Unknown,
            _ if !leaves => Self::No,
            _ if hop.gateway => Self::Gateway,
            _ => Self::OnLink(hop.prefix_len),
        }
    }

    pub(crate) fn is_route(self) -> bool {
        matches!(self, Self::Gateway | Self::OnLink(_))
    }
}
