// SPDX-License-Identifier: GPL-2.0

//! Which source GIDs are allowed, and which is best. Nothing here reads the kernel's state.

use super::{
    Basis,
    Gid,
    GidType,
    SelectError, //
};
use crate::sys::{
    address::Ownership,
    route::Reach, //
};
use core::net::IpAddr;
use kernel::prelude::*;

/// An IP address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// C: `AF_INET`.
    V4,
    /// C: `AF_INET6`.
    V6,
}

impl Family {
    pub(super) fn of(gid: Gid) -> Self {
        match gid.to_ip() {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }

    /// Converts a prefix length to one of a GID, or returns `None` if it is too long.
    fn gid_bits(self, prefix_len: u8) -> Option<u8> {
        let bits = prefix_len.checked_add(if self == Self::V4 { 96 } else { 0 })?;
        (bits <= 128).then_some(bits)
    }

    /// Tells whether two addresses of this family have the same prefix of that length.
    pub(super) fn is_one_subnet(self, a: Gid, b: Gid, prefix_len: u8) -> bool {
        self.gid_bits(prefix_len)
            .is_some_and(|bits| a.shares_prefix(b, bits))
    }
}

/// The constraints that need only an entry's own fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    pub(super) family: Option<Family>,
    pub(super) subnet: Option<(Gid, u8)>,
    pub(crate) destination: Option<Gid>,
    /// A bit for each allowed type.
    types: Option<u32>,
}

fn bit(gid_type: GidType) -> u32 {
    1u32.checked_shl(gid_type.to_raw()).unwrap_or(0)
}

impl Wishes {
    pub(super) fn allow(&mut self, gid_type: GidType) {
        *self.types.get_or_insert(0) |= bit(gid_type);
    }
}

/// How the kernel would send to the destination, if the source were left to it.
#[derive(Clone, Copy)]
pub(super) struct Way {
    /// The index of the netdev.
    pub(super) link: i32,
    pub(super) source: Option<Gid>,
}

/// What is cheap to know of an entry.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) gid: Gid,
    pub(super) gid_type: GidType,
    pub(super) port: u32,
    pub(super) index: u32,
    /// The index of the netdev through which it sends, or zero if the namespace has none.
    pub(super) link: i32,
    pub(super) in_namespace: bool,
    pub(super) on_netdev: bool,
    /// Its netdev is in the VRF of the sender or of the kernel's way, or like those in none.
    pub(super) in_domain: bool,
    pub(super) link_up: bool,
    /// An operator's words cover it, but name others more plainly.
    pub(super) aside: bool,
}

impl Candidate {
    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.gid_type.ip(self.gid)
    }

    /// Tells whether it is InfiniBand's, and its subnet prefix shows `destination` to be a GID.
    pub(super) fn has_subnet_of(&self, destination: Gid) -> bool {
        let is_telling = Family::of(destination) == Family::V6 && !is_link_local(destination);
        self.ip().is_none() && is_telling && self.gid.shares_prefix(destination, 64)
    }

    /// Tells whether it has the family and the scope of `destination`.
    pub(super) fn suits(&self, destination: Gid) -> bool {
        let kind = |gid| (Family::of(gid), is_link_local_v6(gid));
        self.ip().is_some() && kind(self.gid) == kind(destination)
    }
}

/// What takes lookups to know of an entry.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) reach: Reach,
    pub(super) address: Ownership,
}

/// What can speak against an entry, weightiest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Aside,
    /// No route can be known for it.
    Unproven,
    OtherVrf,
    OtherSource,
    OffRoute,
    OtherSubnet,
    NotV2,
    LinkLocal,
    /// A default GID that is no address of its netdev.
    Unlisted,
    NotV4,
}

impl Flaw {
    const ALL: [Self; 10] = [
        Self::Aside,
        Self::Unproven,
        Self::OtherVrf,
        Self::OtherSource,
        Self::OffRoute,
        Self::OtherSubnet,
        Self::NotV2,
        Self::LinkLocal,
        Self::Unlisted,
        Self::NotV4,
    ];
}

/// The flaws of an entry: a bit for each, the weightiest on top. The least number wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Flaws(u16);

impl Flaws {
    fn add(&mut self, flaw: Flaw, present: bool) {
        self.0 |= u16::from(present) << (15 - flaw as u8);
    }

    pub(crate) fn has(self, flaw: Flaw) -> bool {
        self.0 & (0x8000 >> flaw as u8) != 0
    }

    /// Returns the flaw by which it loses to `winner`, unless only its place does that.
    pub(crate) fn against(self, winner: Self) -> Option<Flaw> {
        let mut flaws = Flaw::ALL.into_iter();
        flaws.find(|&flaw| self.has(flaw) && !winner.has(flaw))
    }
}

/// The first test that an entry fails, and how many it has passed by then.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(super) passed: usize,
    pub(crate) test: SelectError,
}

/// What a contest makes of an entry.
pub(crate) type Verdict = Result<Flaws, Failure>;

pub(super) fn is_link_local_v6(gid: Gid) -> bool {
    matches!(gid.to_ip(), IpAddr::V6(v6) if v6.is_unicast_link_local())
}

pub(crate) fn is_link_local(gid: Gid) -> bool {
    is_link_local_v6(gid) || matches!(gid.to_ip(), IpAddr::V4(v4) if v4.is_link_local())
}

/// Keeps the best of the entries that it is shown. Of equals, the first wins.
pub(super) struct Contest<'a, T> {
    wishes: &'a Wishes,
    /// With the prefix length in bits of a GID.
    subnet: Option<(Gid, u8)>,
    way: Option<Way>,
    /// Whether the way leaves through the netdev of any entry.
    carries_way: bool,
    best: Option<(Flaws, Candidate, T)>,
    /// That of the loser which passed the most tests.
    furthest: Failure,
}

impl<'a, T> Contest<'a, T> {
    pub(super) fn new(wishes: &'a Wishes, way: Option<Way>) -> Result<Self> {
        let in_bits = |(gid, len)| Some((gid, Family::of(gid).gid_bits(len)?));
        Ok(Self {
            wishes,
            subnet: wishes
                .subnet
                .map(|it| in_bits(it).ok_or(EINVAL))
                .transpose()?,
            way,
            carries_way: false,
            best: None,
            furthest: Failure {
                passed: 0,
                test: SelectError::NoEntries,
            },
        })
    }

    fn is_on_way(&self, it: &Candidate) -> bool {
        self.way.is_some_and(|way| way.link == it.link)
    }

    /// Returns the flaws that show without a probe.
    fn plain_flaws(&self, it: &Candidate) -> Flaws {
        let (is_ip, link_local) = (it.ip().is_some(), is_link_local(it.gid));
        let to = self.wishes.destination;
        let on_way = self.is_on_way(it) || to.is_some_and(|to| it.has_subnet_of(to));
        let is_source = match is_ip {
            // A link-local address on another link is another address.
            true => self.way.and_then(|way| way.source) == Some(it.gid) && (on_way || !link_local),
            false => on_way,
        };
        let mut flaws = Flaws::default();
        flaws.add(Flaw::Aside, it.aside);
        flaws.add(Flaw::OtherVrf, to.is_some() && !it.in_domain);
        flaws.add(Flaw::OtherSource, !is_source);
        flaws.add(Flaw::OffRoute, !on_way);
        flaws.add(Flaw::NotV2, it.gid_type != GidType::RoceV2);
        flaws.add(Flaw::LinkLocal, link_local);
        let is_v6 = is_ip && Family::of(it.gid) == Family::V6;
        flaws.add(Flaw::NotV4, is_v6 && !link_local);
        flaws
    }

    fn judge(&self, it: &Candidate, probe: impl FnOnce() -> Probe) -> Verdict {
        let mut passed = 0;
        let mut require = |test, ok: bool| {
            passed += 1;
            ok.then_some(()).ok_or(Failure { passed, test })
        };
        let (wishes, gid, family) = (self.wishes, it.gid, Family::of(it.gid));
        let to = wishes.destination;
        let is_type = |set| set & bit(it.gid_type) != 0;
        let is_family = |want| it.ip().is_some() && want == family;
        let in_subnet = |(net, bits)| Family::of(net) == family && gid.shares_prefix(net, bits);
        require(SelectError::Namespace, it.in_namespace)?;
        require(SelectError::Netdev, it.on_netdev)?;
        require(SelectError::GidType, wishes.types.is_none_or(is_type))?;
        require(SelectError::Family, wishes.family.is_none_or(is_family))?;
        require(SelectError::Subnet, self.subnet.is_none_or(in_subnet))?;

        let Probe { reach, address } = probe();
        // A link that is down matters more if it is the one with the route.
        require(SelectError::LinkDown, it.link_up || reach.is_route())?;
        require(SelectError::NoRoute, reach != Reach::No)?;
        require(SelectError::LinkDown, it.link_up)?;
        // A default GID need not be an address. Only RoCE v1 finds a MAC address in it, though.
        let unlisted = address == Ownership::Foreign;
        let needs_no_address = |to| it.gid_type == GidType::RoceV1 && is_link_local_v6(to);
        let may_be_unlisted = is_link_local_v6(gid) && to.is_none_or(needs_no_address);
        require(SelectError::NotOurs, !unlisted || may_be_unlisted)?;
        require(SelectError::Tentative, address != Ownership::Tentative)?;
        require(SelectError::SlotTooHigh, it.index <= u8::MAX.into())?;

        let is_near = |to: Gid| match reach {
            Reach::OnLink(_) if it.ip().is_none() => true,
            Reach::OnLink(len) => family.is_one_subnet(gid, to, len),
            Reach::Unknown => gid.shares_prefix(to, 64),
            Reach::Gateway | Reach::No => false,
        };
        let mut flaws = self.plain_flaws(it);
        let is_unproven = |to| reach == Reach::Unknown && !it.has_subnet_of(to);
        flaws.add(Flaw::Unproven, to.is_some_and(is_unproven));
        flaws.add(Flaw::OtherSubnet, !to.is_none_or(is_near));
        flaws.add(Flaw::Unlisted, unlisted);
        Ok(flaws)
    }

    fn would_lead(&self, flaws: Flaws) -> bool {
        self.best.as_ref().is_none_or(|(best, ..)| flaws < *best)
    }

    /// Judges an entry, and keeps it if it is the best so far.
    pub(super) fn weigh(
        &mut self,
        entry: T,
        it: &Candidate,
        probe: impl FnOnce() -> Probe,
    ) -> Verdict {
        self.carries_way |= self.is_on_way(it);
        let verdict = self.judge(it, probe);
        match verdict {
            Err(failure) if failure.passed > self.furthest.passed => self.furthest = failure,
            Ok(flaws) if self.would_lead(flaws) => self.best = Some((flaws, *it, entry)),
            _ => {}
        }
        verdict
    }

    /// As [`Self::weigh`], but spares the probe where the entry cannot win.
    pub(super) fn enter(&mut self, entry: T, it: &Candidate, probe: impl FnOnce() -> Probe) {
        self.carries_way |= self.is_on_way(it);
        if self.would_lead(self.plain_flaws(it)) {
            let _ = self.weigh(entry, it, probe);
        }
    }

    /// Returns the best entry so far, if the kernel has chosen neither its address nor its netdev.
    pub(super) fn ranked(&self) -> Option<&Candidate> {
        let (flaws, it, _) = self.best.as_ref()?;
        let is_ranked = flaws.has(Flaw::OtherSource) && flaws.has(Flaw::OffRoute);
        (is_ranked && it.ip().is_some()).then_some(it)
    }

    pub(super) fn winner(self) -> Result<(T, Basis), SelectError> {
        let (flaws, it, entry) = self.best.ok_or(self.furthest.test)?;
        let is_source = !flaws.has(Flaw::OtherSource);
        let basis = match self.wishes.destination {
            None => Basis::NoDestination,
            Some(to) if flaws.has(Flaw::Unproven) || it.has_subnet_of(to) => Basis::NoRoute,
            Some(_) if self.way.is_none() => Basis::Route,
            Some(_) if !self.carries_way => Basis::OtherDevice,
            Some(_) if is_source => Basis::Route,
            Some(_) => Basis::UnusableSource,
        };
        Ok((entry, basis))
    }
}
