// SPDX-License-Identifier: GPL-2.0

//! A selection among the entries of all devices that keeps the verdict on each, for an operator.

use super::{
    constraints::Constraints,
    for_each_entry,
    ranking::{
        Contest,
        Flaws,
        Verdict, //
    },
    Basis,
    GidAttr,
    SelectError, //
};
use crate::sys::{
    net::NetDevice,
    Name, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
};

/// An entry, and what the selection made of it.
pub(crate) struct Finding {
    pub(crate) device: Name<64>,
    pub(crate) port_state: &'static str,
    pub(crate) entry: ARef<GidAttr>,
    pub(crate) netdev: Option<Name<16>>,
    pub(crate) vlan: Option<u16>,
    pub(crate) verdict: Verdict,
    on_route: bool,
}

/// Why the best entry, if there is one, would not reach the destination.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    NoEntries,
    NoRoute,
    /// No entry has the destination's family and scope, or leads to it in another way.
    Unsuited,
    /// This finding would be better, had it not failed this test.
    Excluded(usize, SelectError),
}

pub(crate) struct Survey {
    pub(crate) findings: KVVec<Finding>,
    /// The netdev and the source address.
    pub(crate) route: Option<(Name<16>, Option<IpAddr>)>,
    /// Which finding won, and why.
    pub(crate) best: Option<(usize, Basis)>,
}

impl Survey {
    /// Covers the ports that `wanted` accepts, by their device's name and their number. Sleeps.
    pub(crate) fn take(
        constraints: &Constraints<'_>,
        wanted: impl Fn(&CStr, u32) -> bool,
    ) -> Result<Self> {
        let (mut entries, mut room) = (KVVec::new(), Ok(()));
        for_each_entry(|device, entry| {
            if wanted(device.as_cstr(), entry.port()) {
                room = entries.push(ARef::from(entry), GFP_KERNEL);
            }
            room.is_ok()
        })?;
        room?;
        let mut findings = KVVec::with_capacity(entries.len(), GFP_KERNEL)?;

        let guard = rcu::read_lock();
        let scene = constraints.scene(&guard);
        let mut contest = Contest::new(&constraints.wishes, scene.way())?;
        // The vector outlives the guard, as freeing it may sleep.
        for entry in entries.drain_all() {
            let (device, netdev) = match (entry.device(&guard), entry.netdev_any_state(&guard)) {
                (None, _) | (_, Err(EINVAL)) => continue,
                (Some(device), netdev) => (device, netdev.ok()),
            };
            let what = (entry.gid(), entry.gid_type(), entry.port(), entry.index());
            let mut candidate = scene.candidate(device, what, netdev);
            // A program cannot open a device that another namespace has to itself.
            candidate.in_namespace &= constraints.namespace.is_none_or(|it| device.is_in(it));
            let verdict = contest.judge(&candidate, |ip| netdev?.address_state(ip, &guard));
            contest.record(findings.len(), &candidate, verdict);
            findings.push_within_capacity(Finding {
                device: device.name(),
                port_state: device.port_state_name(entry.port()),
                netdev: netdev.map(NetDevice::name),
                vlan: netdev.and_then(|it| it.vlan_id(&guard)),
                entry,
                verdict,
                on_route: candidate.on_route,
            })?;
        }
        // The contest does not tell devices apart.
        let best = contest.winner().ok().map(|(at, basis)| {
            let device = |it: &Finding| it.entry.device_index();
            let mut own = findings
                .iter()
                .filter(|it| Some(device(it)) == findings.get(at).map(device));
            match basis {
                Basis::Route | Basis::UnusableSource if !own.any(|it| it.on_route) => {
                    (at, Basis::OtherDevice)
                }
                _ => (at, basis),
            }
        });
        Ok(Self {
            findings,
            route: scene.route.map(|it| (it.netdev.name(), it.source)),
            best,
        })
    }

    pub(crate) fn winner(&self) -> Option<&Finding> {
        self.findings.get(self.best?.0)
    }

    /// Of the entries that failed a test, returns the one that is nearest to the destination.
    fn nearest_loser(&self) -> Option<(Flaws, Obstacle)> {
        let losers = self.findings.iter().enumerate();
        let losers = losers.filter_map(|(at, it)| Some((at, it.verdict.flaws, it.verdict.failed?)));
        let (at, flaws, failure) = losers.min_by_key(|(_, flaws, failure)| {
            let [unsuited, other_source, other_subnet] = flaws.distance();
            // The kernel borrows a source from another netdev only for want of one on this.
            let other_source = other_source || failure.test == SelectError::Netdev;
            let passed = core::cmp::Reverse(failure.passed);
            (unsuited, other_source, other_subnet, passed)
        })?;
        Some((flaws, Obstacle::Excluded(at, failure.test)))
    }

    /// A consumer takes the best entry that there is. An operator is told if it cannot work.
    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        let loser = self.nearest_loser();
        let (Some(winner), Some((_, basis))) = (self.winner(), self.best) else {
            return Some(loser.map_or(Obstacle::NoEntries, |it| it.1));
        };
        let Verdict {
            flaws, by_prefix, ..
        } = winner.verdict;
        let nearer = loser.filter(|(its, _)| its.distance() < flaws.distance());
        let own = match basis {
            Basis::NoDestination => return None,
            _ if by_prefix => return None,
            Basis::NoRoute => Obstacle::NoRoute,
            _ if !flaws.suits() => Obstacle::Unsuited,
            // Another address of the peer's subnet serves as well as the route's.
            _ if flaws.is_in_subnet() => return None,
            _ => return nearer.map(|it| it.1),
        };
        Some(nearer.map_or(own, |it| it.1))
    }
}
