// SPDX-License-Identifier: GPL-2.0

//! Holds an entry against what a source GID must be, and against the kernel's links and routes.

use super::{
    ranking::{
        is_link_local_v6,
        Candidate,
        Contest,
        Probe,
        Way,
        Wishes, //
    },
    Basis,
    Gid,
    GidType,
    SelectError, //
};
use crate::{
    device::Device,
    sys::{
        address::{
            addresses,
            Ownership, //
        },
        net::{
            Namespace,
            NetDevice, //
        },
        route::{
            Reach,
            Route, //
        },
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu::{
            self,
            Guard, //
        },
    },
};

/// What a source GID must be, on whichever device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Constraints<'a> {
    pub(crate) namespace: Option<&'a Namespace>,
    pub(crate) netdev: Option<&'a NetDevice>,
    pub(crate) vrf: Option<&'a NetDevice>,
    /// The kernel's way is that of a sender which is bound to this. It excludes no entry.
    pub(crate) sender: Option<&'a NetDevice>,
    pub(crate) wishes: Wishes,
}

/// Constraints, with the way that the kernel would take now.
pub(super) struct Scene<'a> {
    pub(super) constraints: &'a Constraints<'a>,
    /// Absent if it is being destroyed, as when C asks from a netdev notifier.
    namespace: Option<ARef<Namespace>>,
    pub(super) way: Option<Way>,
    /// The VRFs of the sender and of the way.
    domains: [i32; 2],
}

/// Returns the index of the VRF that `netdev` is or is in, or zero.
fn domain(netdev: Option<&NetDevice>, guard: &Guard) -> i32 {
    let vrf = netdev.and_then(|it| it.vrf(guard));
    vrf.map_or(0, NetDevice::ifindex)
}

impl From<Route<'_>> for Way {
    fn from(route: Route<'_>) -> Self {
        Self {
            link: route.netdev.ifindex(),
            source: route.source.map(Gid::from),
        }
    }
}

impl<'a> Scene<'a> {
    pub(super) fn new(constraints: &'a Constraints<'a>) -> Self {
        let bound = constraints
            .netdev
            .or(constraints.vrf)
            .or(constraints.sender);
        let mut this = Self {
            constraints,
            namespace: match (constraints.namespace, bound) {
                (None, Some(bound)) => bound.namespace(),
                (namespace, _) => namespace.unwrap_or(Namespace::initial()).try_get(),
            },
            way: None,
            domains: [0; 2],
        };
        let guard = rcu::read_lock();
        let route = this.route(bound.map_or(0, NetDevice::ifindex), &guard);
        this.way = route.map(Way::from);
        this.domains = [bound, route.map(|it| it.netdev).or(bound)].map(|it| domain(it, &guard));
        this
    }

    fn route<'g>(&self, oif: i32, guard: &'g Guard) -> Option<Route<'g>> {
        let destination = self.constraints.wishes.destination?;
        Route::to(destination.to_ip(), self.namespace.as_ref()?, oif, guard)
    }

    fn allows(&self, netdev: &NetDevice, guard: &Guard) -> bool {
        let is = |wanted: &NetDevice, it: Option<&NetDevice>| {
            it.is_some_and(|it| core::ptr::eq(wanted, it))
        };
        self.constraints
            .netdev
            .is_none_or(|it| is(it, Some(netdev)))
            && self
                .constraints
                .vrf
                .is_none_or(|it| is(it, netdev.vrf(guard)))
    }

    /// Returns the allowed netdevs on which rdma_cm serves an entry that is no IP address: IPoIB's
    /// for InfiniBand, and its own netdev and that one's VLANs for iWARP.
    fn carriers<'g>(
        &'g self,
        gid: Gid,
        netdev: Option<&'g NetDevice>,
        guard: &'g Guard,
    ) -> impl Iterator<Item = &'g NetDevice> {
        let mut all = self.namespace.as_ref().map(|it| it.netdevs(guard));
        let serves =
            move |it: &&NetDevice| carries(it, gid, netdev, guard) && self.allows(it, guard);
        core::iter::from_fn(move || all.as_mut()?.find(serves))
    }

    pub(super) fn candidate(
        &self,
        device: &Device,
        (gid, gid_type, port, index): (Gid, GidType, u32, u32),
        netdev: Option<&NetDevice>,
        guard: &Guard,
    ) -> Candidate {
        let is_ours = |it: &NetDevice| self.namespace.as_ref().is_some_and(|n| it.is_in(n, guard));
        let link = match gid_type.ip(gid) {
            Some(_) => netdev.filter(|it| self.allows(it, guard)),
            None => {
                let is_way = |it: &NetDevice| self.way.is_some_and(|way| way.link == it.ifindex());
                self.carriers(gid, netdev, guard)
                    .min_by_key(|it| !is_way(it))
            }
        };
        let Constraints {
            netdev: bound, vrf, ..
        } = self.constraints;
        Candidate {
            gid,
            gid_type,
            port,
            index,
            link: link.filter(|it| is_ours(it)).map_or(0, NetDevice::ifindex),
            in_namespace: netdev.is_none_or(is_ours),
            on_netdev: link.is_some() || bound.or(*vrf).is_none(),
            in_domain: self.domains.contains(&domain(link, guard)),
            link_up: match netdev {
                Some(netdev) => netdev.is_up() && netdev.has_carrier(),
                None => device.is_active(port),
            },
            aside: false,
        }
    }

    /// `netdev` is the entry's, and in the namespace.
    pub(super) fn probe(
        &self,
        device: &Device,
        it: &Candidate,
        netdev: Option<&NetDevice>,
        guard: &Guard,
    ) -> Probe {
        let to = self.constraints.wishes.destination;
        let reach = to.map_or(Reach::Unknown, |to| {
            self.reach(device, it, to, netdev, guard)
        });
        let address = match (it.ip(), netdev, &self.namespace) {
            (Some(ip), Some(netdev), Some(namespace)) if reach != Reach::No => {
                Ownership::of(ip, namespace, netdev, guard)
            }
            _ => Ownership::Ours,
        };
        Probe { reach, address }
    }

    fn reach(
        &self,
        device: &Device,
        it: &Candidate,
        to: Gid,
        netdev: Option<&NetDevice>,
        guard: &Guard,
    ) -> Reach {
        let (peer, bytes) = (to.to_ip(), to.to_bytes());
        let route = |source, own: &NetDevice| {
            // The adapter tags a packet for the entry's netdev, wherever the route leaves.
            let is_link = |link: &NetDevice| {
                serves(device, it.port, link, guard) && link.vlan_id(guard) == own.vlan_id(guard)
            };
            let namespace = self.namespace.as_ref();
            namespace.map_or(Reach::No, |net| {
                Reach::of(source, peer, net, own, is_link, guard)
            })
        };
        let is_v1 = it.gid_type == GidType::RoceV1;
        match (it.ip(), netdev) {
            (Some(ip), _) if ip.is_ipv4() != peer.is_ipv4() => Reach::No,
            // ib_core computes these MAC addresses from the destination, and asks for no route.
            (Some(_), _) | (None, None) if peer.is_multicast() => Reach::Unknown,
            (Some(_), _) if is_v1 && is_link_local_v6(to) => match bytes[11..13] {
                [0xff, 0xfe] => Reach::OnLink(64),
                _ => Reach::No,
            },
            (Some(ip), Some(netdev)) => match route(ip, netdev) {
                // Its packets have no IP header for a router to read.
                Reach::Gateway if is_v1 => Reach::No,
                reach => reach,
            },
            // InfiniBand's subnet prefixes mostly look like link-local and site-local IPv6.
            (None, None) if bytes[0] == 0xfe || it.has_subnet_of(to) => Reach::Unknown,
            // rdma_cm can be bound to any address of the netdev.
            _ => {
                let mut best = Reach::No;
                for link in self.carriers(it.gid, netdev, guard) {
                    for (source, _) in addresses(link, peer.is_ipv4(), guard) {
                        best = best.max(route(source, link));
                    }
                }
                best
            }
        }
    }

    /// Has `round` enter every candidate, once or twice, and returns the winner.
    ///
    /// Where the kernel's way is of no use, the ranking chooses the netdev. A second round then
    /// lets the kernel choose among its addresses. To ask that for each entry would be quadratic.
    pub(super) fn decide<T>(
        &self,
        mut round: impl FnMut(&mut Contest<'_, T>) -> Result,
    ) -> Result<(T, Basis), SelectError> {
        let mut contest = Contest::new(&self.constraints.wishes, self.way)?;
        round(&mut contest)?;
        let way = contest.ranked().and_then(|it| {
            let way = Way::from(self.route(it.link, &rcu::read_lock())?);
            (way.link == it.link && way.source != Some(it.gid)).then_some(way)
        });
        let (entry, basis) = contest.winner()?;
        if way.is_none() {
            return Ok((entry, basis));
        }
        let mut contest = Contest::new(&self.constraints.wishes, way)?;
        round(&mut contest)?;
        Ok((contest.winner()?.0, basis))
    }
}

/// Tells whether `link` is on a port, whose own netdev or bond has the default GID in the first slot.
fn serves(device: &Device, port: u32, link: &NetDevice, guard: &Guard) -> bool {
    let own = super::get(device, port, 0, guard).and_then(|it| it.netdev_any_state(guard));
    own.is_ok_and(|own| link.rests_on(own, guard))
}

/// Tells whether rdma_cm serves an entry that is no IP address on `link`. `own` is the entry's netdev.
pub(crate) fn carries(link: &NetDevice, gid: Gid, own: Option<&NetDevice>, guard: &Guard) -> bool {
    match own {
        Some(own) => link.is_or_tags(own, guard),
        None => link.ipoib_gid() == Some(gid.to_bytes()),
    }
}
