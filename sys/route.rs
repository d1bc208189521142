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
    bindings,
    net::{
        Namespace,
        NetDevice, //
    },
};
use core::{
    mem::transmute,
    net::{
        IpAddr,
        Ipv4Addr,
        Ipv6Addr, //
    },
};
use kernel::sync::rcu::Guard;

/// The way to a destination.
#[derive(Clone, Copy)]
pub(crate) struct Route<'g> {
    /// Where it leaves. For an address of this host, the netdev that has it.
    pub(crate) netdev: &'g NetDevice,
    pub(crate) source: Option<IpAddr>,
}

impl<'g> Route<'g> {
    /// `through` is a netdev or a VRF of `namespace` to which the sender is bound.
    pub(crate) fn to(
        destination: IpAddr,
        namespace: &Namespace,
        through: Option<&NetDevice>,
        _guard: &'g Guard,
    ) -> Option<Self> {
        if destination.is_unspecified() {
            return None;
        }
        let (net, oif) = (namespace.as_ptr(), through.map_or(0, NetDevice::ifindex));
        // SAFETY: It has no preconditions.
        let whole = unsafe { bindings::softirqs_are_on() };
        let (netdev, source): (_, IpAddr) = match destination {
            IpAddr::V4(to) => {
                let look_up = match whole {
                    true => bindings::inet_route,
                    false => bindings::inet_fib,
                };
                let mut source = 0;
                // SAFETY: By its invariants the namespace is alive. The RCU read lock is held, and
                // the lookup suits the context.
                let netdev = unsafe { look_up(net, to.to_bits().to_be(), oif, &mut source) };
                (netdev, Ipv4Addr::from_bits(u32::from_be(source)).into())
            }
            IpAddr::V6(to) => {
                let look_up = match whole {
                    true => bindings::inet6_route,
                    false => bindings::inet6_fib,
                };
                // SAFETY: Both types are 16 plain bytes.
                let to = unsafe { transmute::<[u8; 16], bindings::in6_addr>(to.octets()) };
                let mut source = bindings::in6_addr::default();
                // SAFETY: As for IPv4.
                let netdev = unsafe { look_up(net, to, oif, &mut source) };
                // SAFETY: Every variant of the union is 16 plain bytes.
                let source = Ipv6Addr::from(unsafe { source.in6_u.u6_addr8 });
                (netdev, source.into())
            }
        };
        Some(Self {
            // SAFETY: A netdev that a route names is freed only after a grace period.
            netdev: unsafe { netdev.cast::<NetDevice>().as_ref() }?,
            source: (!source.is_unspecified()).then_some(source),
        })
    }
}
