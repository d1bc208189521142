// SPDX-License-Identifier: GPL-2.0

//! Holds an entry against what a source GID must be, and against the kernel's links and routes.

use super::{
    ranking::{
        Candidate,
        Way,
        Wishes, //
    },
    Gid,
    GidType, //
};
use crate::{
    device::Device,
    sys::{
        net::{
            Namespace,
            NetDevice, //
        },
        route::Route,
    },
};
use kernel::sync::rcu::Guard;

/// What a source GID must be, on whichever device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Constraints<'a> {
    pub(crate) namespace: Option<&'a Namespace>,
    pub(crate) netdev: Option<&'a NetDevice>,
    pub(crate) vrf: Option<&'a NetDevice>,
    pub(crate) wishes: Wishes,
}

impl Constraints<'_> {
    /// Looks the route up.
    pub(super) fn scene<'g>(&'g self, guard: &'g Guard) -> Scene<'g> {
        let through = self.netdev.or(self.vrf);
        let namespace = self
            .namespace
            .or(through.is_none().then(Namespace::initial));
        let route = self.wishes.destination.and_then(|to| {
            // C may name one that is being destroyed, as from a netdev notifier.
            let namespace = namespace.map_or_else(|| through?.namespace(), Namespace::try_get)?;
            Route::to(to.to_ip(), &namespace, through, guard)
        });
        Scene {
            constraints: self,
            namespace,
            route,
            guard,
        }
    }
}

/// Constraints, with the route that they have now.
pub(super) struct Scene<'g> {
    constraints: &'g Constraints<'g>,
    /// Absent where a netdev or a VRF implies it.
    namespace: Option<&'g Namespace>,
    pub(super) route: Option<Route<'g>>,
    guard: &'g Guard,
}

impl Scene<'_> {
    pub(super) fn way(&self) -> Option<Way> {
        self.route.map(|route| Way {
            source: route.source.map(Gid::from),
        })
    }

    pub(super) fn candidate(
        &self,
        device: &Device,
        (gid, gid_type, port, index): (Gid, GidType, u32, u32),
        netdev: Option<&NetDevice>,
    ) -> Candidate {
        let Constraints {
            netdev: bound,
            vrf,
            wishes,
            ..
        } = *self.constraints;
        let raw = |it: Option<&NetDevice>| it.map(NetDevice::as_ptr);
        let domain = |it: Option<&NetDevice>| raw(it?.vrf(self.guard));
        // InfiniBand's subnet prefixes look like link-local and site-local IPv6, but have no routes.
        let is_gid = wishes
            .destination
            .is_some_and(|it| it.to_bytes()[0] == 0xfe);
        let egress = self.route.map(|it| it.netdev);
        Candidate {
            gid,
            gid_type,
            index,
            in_namespace: netdev
                .zip(self.namespace)
                .is_none_or(|(it, net)| it.is_in(net, self.guard)),
            on_netdev: (bound.is_none() || raw(bound) == raw(netdev))
                && (vrf.is_none() || raw(vrf) == domain(netdev)),
            on_route: match netdev {
                Some(_) => raw(egress) == raw(netdev),
                None => !is_gid && egress.and_then(NetDevice::ipoib_gid) == Some(gid.to_bytes()),
            },
            in_domain: [egress, bound.or(vrf)]
                .map(domain)
                .contains(&domain(netdev)),
            link_up: match netdev {
                Some(netdev) => netdev.is_up() && netdev.has_carrier(),
                None => device.is_active(port),
            },
        }
    }
}
