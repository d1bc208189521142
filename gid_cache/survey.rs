// SPDX-License-Identifier: GPL-2.0

//! A selection among the entries of all devices that keeps the verdict on each, for an operator.

use super::{
    constraints::{
        Constraints,
        Scene, //
    },
    ranking::{
        is_link_local_v6,
        Candidate,
        Flaw,
        Flaws,
        Probe,
        Verdict, //
    },
    Basis,
    Family,
    Gid,
    GidAttr,
    SelectError, //
};
use crate::{
    device::Device,
    sys::{
        address::{
            addresses,
            Ownership, //
        },
        net::NetDevice,
        route::Reach,
        Name, //
    },
};
use core::net::IpAddr;
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
};

/// With this, a survey's time and memory have a bound.
const MOST_FINDINGS: usize = 32768;

/// How an operator's words cover an entry. Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Standing {
    /// They name other netdevs.
    Off,
    /// They cover it, but name others more plainly.
    Aside,
    Named,
}

/// An entry, and what the selection made of it.
pub(crate) struct Finding {
    pub(crate) entry: ARef<GidAttr>,
    pub(crate) netdev: Option<Name<16>>,
    pub(crate) vlan: Option<u16>,
    pub(crate) verdict: Verdict,
    /// The flaws of the entry that it lost to, if it did.
    pub(crate) rival: Option<Flaws>,
    candidate: Candidate,
    probe: Probe,
}

impl Finding {
    pub(crate) fn is_behind_gateway(&self) -> bool {
        self.probe.reach == Reach::Gateway
    }

    fn is_allowed(&self) -> bool {
        self.candidate.in_namespace && self.candidate.on_netdev
    }

    fn port(&self) -> (u32, u32) {
        (self.entry.device_index(), self.entry.port())
    }
}

/// How a survey ends. The numbers are positions among the findings.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Chosen(usize, Basis),
    /// The destination is link-local, and this entry reaches it on another link than the best one.
    Ambiguous(usize),
    /// This entry is the nearest to the destination, and fails this test.
    Excluded(usize, SelectError),
    NoEntries,
    NoRoute,
    /// There is a route, but no entry has the destination's family and scope.
    Unsuited,
}

pub(crate) struct Survey<'a> {
    scene: Scene<'a>,
    pub(crate) findings: KVVec<Finding>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(constraints: &'a Constraints<'a>) -> Self {
        Self {
            scene: Scene::new(constraints),
            findings: KVVec::new(),
        }
    }

    /// Returns the netdev and the address from which the kernel would send.
    pub(crate) fn way(&self) -> Option<(Name<16>, Option<IpAddr>)> {
        let way = self.scene.way?;
        let netdev = NetDevice::by_index(self.scene.constraints.namespace?, way.link).ok()?;
        Some((netdev.name(), way.source.map(Gid::to_ip)))
    }

    /// Adds an entry of `device`. Those of a port follow each other. Sleeps.
    pub(crate) fn add(
        &mut self,
        device: &Device,
        entry: &GidAttr,
        netdev: Option<&NetDevice>,
        standing: Standing,
    ) -> Result {
        if self.findings.len() == MOST_FINDINGS {
            return Err(E2BIG);
        }
        let guard = rcu::read_lock();
        let what = (entry.gid(), entry.gid_type(), entry.port(), entry.index());
        let mut candidate = self.scene.candidate(device, what, netdev, &guard);
        // A program cannot open a device that another namespace has to itself.
        let namespace = self.scene.constraints.namespace;
        candidate.in_namespace &= namespace.is_none_or(|it| device.is_in(it));
        candidate.on_netdev &= standing != Standing::Off;
        candidate.aside = standing == Standing::Aside;
        let finding = Finding {
            entry: entry.into(),
            netdev: netdev.map(NetDevice::name),
            vlan: netdev.and_then(|it| it.vlan_id(&guard)),
            verdict: Ok(Flaws::default()),
            rival: None,
            probe: match candidate.in_namespace && candidate.on_netdev {
                true => self.scene.probe(device, &candidate, netdev, &guard),
                false => Probe {
                    reach: Reach::No,
                    address: Ownership::Foreign,
                },
            },
            candidate,
        };
        drop(guard);
        Ok(self.findings.push(finding, GFP_KERNEL_ACCOUNT)?)
    }

    /// Gives each finding its verdict. Without a destination, each port has a winner of its own.
    pub(crate) fn decide(&mut self) -> Outcome {
        let best = contest(&self.scene, &mut self.findings);
        let Some(to) = self.scene.constraints.wishes.destination else {
            for port in self.findings.chunk_by_mut(|a, b| a.port() == b.port()) {
                contest(&self.scene, port);
            }
            return best.map_or_else(|| self.furthest(), |(at, it)| Outcome::Chosen(at, it));
        };
        let Some((at, basis)) = best else {
            return self.obstacle(to);
        };
        let other = is_link_local_v6(to).then(|| self.other_link(at)).flatten();
        other.map_or(Outcome::Chosen(at, basis), Outcome::Ambiguous)
    }

    fn obstacle(&self, to: Gid) -> Outcome {
        let furthest = self.furthest();
        if !matches!(furthest, Outcome::Excluded(_, SelectError::NoRoute)) {
            return furthest;
        }
        let suits = |it: &Finding| it.is_allowed() && it.candidate.suits(to);
        let is_unsuited = self.scene.way.is_some() && !self.findings.iter().any(suits);
        // The routes of a link that is down, or is elsewhere, are not there to be found.
        self.neighbour(to).unwrap_or(match is_unsuited {
            true => Outcome::Unsuited,
            false => Outcome::NoRoute,
        })
    }

    /// Blames the first of the entries that passed the most tests.
    fn furthest(&self) -> Outcome {
        let failures = self.findings.iter().enumerate();
        let failures = failures.filter_map(|(at, it)| Some((at, it.verdict.err()?)));
        let furthest = failures.min_by_key(|(_, it)| core::cmp::Reverse(it.passed));
        furthest.map_or(Outcome::NoEntries, |(at, it)| {
            Outcome::Excluded(at, it.test)
        })
    }

    /// Blames the entry whose address is most like `to`, if its link is in that subnet but is down,
    /// or is not among those that were asked for.
    fn neighbour(&self, to: Gid) -> Option<Outcome> {
        let bits = |gid: Gid| u128::from_be_bytes(gid.to_bytes());
        let all = self.findings.iter().enumerate();
        let (at, it) = all
            .filter(|(_, it)| it.candidate.suits(to))
            .min_by_key(|(_, it)| (bits(it.entry.gid()) ^ bits(to), !it.is_allowed()))?;
        let test = it.verdict.err()?.test;
        let guard = rcu::read_lock();
        let family = Family::of(to);
        let netdev = it.entry.netdev_any_state(&guard).ok()?;
        let near = addresses(netdev, family == Family::V4, &guard)
            .any(|(ip, len)| family.is_one_subnet(to, ip.into(), len));
        (near && test != SelectError::NoRoute).then_some(Outcome::Excluded(at, test))
    }

    /// Returns an entry on another link than `best`, which was asked for no less and is allowed.
    fn other_link(&self, best: usize) -> Option<usize> {
        let best = self.findings.get(best)?;
        let rank = |it: &Finding| {
            it.verdict
                .ok()
                .map(|it| [Flaw::Aside, Flaw::OtherVrf].map(|flaw| it.has(flaw)))
        };
        let is_other = |it: &Finding| it.netdev != best.netdev && rank(it) == rank(best);
        self.findings.iter().position(is_other)
    }
}

/// Sets the verdict and the rival of each finding, and returns the winner.
fn contest(scene: &Scene<'_>, findings: &mut [Finding]) -> Option<(usize, Basis)> {
    let best = scene.decide(|contest| {
        for (at, it) in findings.iter_mut().enumerate() {
            it.verdict = contest.weigh(at, &it.candidate, || it.probe);
        }
        Ok(())
    });
    let (winner, _) = best.ok()?;
    let flaws = findings.get(winner)?.verdict.ok();
    for (at, it) in findings.iter_mut().enumerate() {
        it.rival = flaws.filter(|_| at != winner);
    }
    best.ok()
}
