// SPDX-License-Identifier: GPL-2.0

//! Which source GIDs are allowed, and which is best. Nothing here reads the kernel's state.

use super::{
    Gid,
    GidType, //
};
use crate::sys::net::AddressState;
use core::net::IpAddr;
use kernel::{
    fmt,
    prelude::*, //
};

/// An IP address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// C: `AF_INET`.
    V4,
    /// C: `AF_INET6`.
    V6,
}

impl Family {
    fn of(gid: Gid) -> Self {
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
}

/// Why no source GID was chosen: the test that removed the last candidates.
///
/// The tests are applied in the order of the variants. As an [`Error`], each is `ENOENT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SelectError {
    /// The ports have no entries.
    NoEntries,
    /// None is in the namespace.
    Namespace,
    /// None is on the netdev.
    Netdev,
    /// None has the type.
    GidType,
    /// None has the address family.
    Family,
    /// None is in the subnet.
    Subnet,
    /// Their links are down or have no carrier.
    LinkDown,
    /// Their addresses are tentative, failed duplicate detection, or are being deleted.
    Tentative,
    /// Their slots are above 255.
    SlotTooHigh,
    /// A port or prefix length is bad (`EINVAL`), or the cache has no answer (`ENODEV`, `EAGAIN`).
    Lookup(Error),
}

impl From<Error> for SelectError {
    fn from(error: Error) -> Self {
        Self::Lookup(error)
    }
}

impl From<SelectError> for Error {
    fn from(error: SelectError) -> Self {
        match error {
            SelectError::Lookup(error) => error,
            _ => ENOENT,
        }
    }
}

impl fmt::Display for SelectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoEntries => "the table is empty",
            Self::Namespace => "no entry is in the namespace",
            Self::Netdev => "no entry is on the netdev",
            Self::GidType => "no entry has the type",
            Self::Family => "no entry has the address family",
            Self::Subnet => "no entry is in the subnet",
            Self::LinkDown => "the link is down",
            Self::Tentative => "the address is tentative or failed duplicate detection",
            Self::SlotTooHigh => "the slot is above 255",
            Self::Lookup(error) => return write!(f, "the lookup failed with {error:?}"),
        })
    }
}

/// What decided a [`Selection`](super::Selection). For all but the first, that was the ranking.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// The route leaves through the device, and the entry is its source.
    Route,
    /// No destination was given.
    NoDestination,
    /// The kernel has no route to the destination.
    NoRoute,
    /// The route leaves through a netdev that has no entry on the ports.
    OtherDevice,
    /// The route leaves through the device, but its source has no entry that is allowed.
    UnusableSource,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Route => "the kernel sends from this address",
            Self::NoDestination => "there is no destination",
            Self::NoRoute => "there is no route",
            Self::OtherDevice => "the route leaves through another device",
            Self::UnusableSource => "the route's source has no usable entry",
        })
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

/// What is known of the route to the destination.
#[derive(Clone, Copy)]
pub(super) struct Way {
    pub(super) source: Option<Gid>,
}

/// What is known of an entry.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) gid: Gid,
    pub(super) gid_type: GidType,
    pub(super) index: u32,
    pub(super) in_namespace: bool,
    pub(super) on_netdev: bool,
    /// The route leaves through its netdev.
    pub(super) on_route: bool,
    /// Its netdev is in the VRF of the sender or of the route, or like those in none.
    pub(super) in_domain: bool,
    pub(super) link_up: bool,
}

/// What can speak against an entry, weightiest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    OtherSource,
    OffRoute,
    OtherFamily,
    OtherSubnet,
    NotV2,
    LinkLocal,
    /// A default GID that is no address of its netdev.
    Unlisted,
    NotV4,
}

impl Flaw {
    const ALL: [Self; 8] = [
        Self::OtherSource,
        Self::OffRoute,
        Self::OtherFamily,
        Self::OtherSubnet,
        Self::NotV2,
        Self::LinkLocal,
        Self::Unlisted,
        Self::NotV4,
    ];
}

/// The flaws of an entry.
#[derive(Clone, Copy)]
pub(crate) struct Flaws {
    /// A bit for each, the weightiest on top. The least number wins.
    rank: u8,
    /// It cannot send to a destination of that family and scope.
    unsuited: bool,
}

impl Flaws {
    fn add(&mut self, flaw: Flaw, present: bool) {
        self.rank |= u8::from(present) << (7 - flaw as u8);
    }

    fn has(self, flaw: Flaw) -> bool {
        self.rank & (0x80 >> flaw as u8) != 0
    }

    /// Returns the flaw by which it loses to `winner`, unless only its place does that.
    pub(crate) fn against(self, winner: Self) -> Option<Flaw> {
        let mut flaws = Flaw::ALL.into_iter();
        flaws.find(|&flaw| self.has(flaw) && !winner.has(flaw))
    }

    pub(super) fn suits(self) -> bool {
        !self.unsuited
    }

    pub(super) fn is_source(self) -> bool {
        !self.has(Flaw::OtherSource)
    }

    pub(super) fn is_in_subnet(self) -> bool {
        !self.has(Flaw::OtherSubnet)
    }

    /// Orders entries by how well they fit the destination.
    pub(super) fn distance(self) -> [bool; 3] {
        [!self.suits(), !self.is_source(), !self.is_in_subnet()]
    }
}

/// The first test that an entry fails, and how many it has passed by then.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(super) passed: usize,
    pub(crate) test: SelectError,
}

/// What a contest makes of an entry.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub(crate) flaws: Flaws,
    pub(crate) failed: Option<Failure>,
    /// It is InfiniBand's, and the destination is a GID of its subnet, which needs no route.
    pub(crate) by_prefix: bool,
}

fn is_link_local(gid: Gid) -> bool {
    match gid.to_ip() {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

/// Keeps the best of the entries that it is shown. Of equals, the first wins.
pub(super) struct Contest<'a, T> {
    wishes: &'a Wishes,
    /// With the prefix length in bits of a GID.
    subnet: Option<(Gid, u8)>,
    way: Option<Way>,
    /// Whether the route leaves through the netdev of any entry.
    carries_route: bool,
    best: Option<(Flaws, T)>,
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
            carries_route: false,
            best: None,
            furthest: Failure {
                passed: 0,
                test: SelectError::NoEntries,
            },
        })
    }

    /// Returns the flaws that show without a look at the netdev's addresses.
    fn plain_flaws(&self, it: &Candidate) -> Flaws {
        let (gid, is_ip) = (it.gid, it.gid_type.ip(it.gid).is_some());
        let (family, link_local) = (Family::of(gid), is_link_local(gid));
        let to = self.wishes.destination;
        let other_family = to.is_some_and(|to| Family::of(to) != family);
        let other_scope =
            family == Family::V6 && to.is_some_and(|to| is_link_local(to) != link_local);
        let mut flaws = Flaws {
            rank: 0,
            unsuited: match is_ip {
                true => other_family || other_scope,
                false => to.is_some() && !it.on_route,
            },
        };
        let is_source = self.way.is_some_and(|way| match is_ip {
            // A link-local address on another link is another address, and so is any in another VRF.
            true => way.source == Some(gid) && (it.on_route || (it.in_domain && !link_local)),
            false => it.on_route,
        });
        flaws.add(Flaw::OtherSource, !is_source);
        flaws.add(Flaw::OffRoute, !it.on_route || flaws.unsuited);
        flaws.add(Flaw::OtherFamily, other_family);
        flaws.add(Flaw::OtherSubnet, other_family);
        flaws.add(Flaw::NotV2, it.gid_type != GidType::RoceV2);
        flaws.add(Flaw::LinkLocal, link_local);
        flaws.add(Flaw::NotV4, is_ip && family == Family::V6 && !link_local);
        flaws
    }

    /// `address` tells how an IP address is configured on the entry's netdev.
    pub(super) fn judge(
        &self,
        it: &Candidate,
        address: impl FnOnce(IpAddr) -> Option<AddressState>,
    ) -> Verdict {
        let wishes = self.wishes;
        let (gid, family, ip) = (it.gid, Family::of(it.gid), it.gid_type.ip(it.gid));
        let state = ip.and_then(address);
        // A default GID need not be an address of its netdev.
        let may_be_unlisted = ip.is_none() || (is_link_local(gid) && family == Family::V6);
        let in_subnet = |(net, bits)| Family::of(net) == family && gid.shares_prefix(net, bits);
        let tests = [
            (SelectError::Namespace, it.in_namespace),
            (SelectError::Netdev, it.on_netdev),
            (
                SelectError::GidType,
                wishes.types.is_none_or(|set| set & bit(it.gid_type) != 0),
            ),
            (
                SelectError::Family,
                wishes
                    .family
                    .is_none_or(|want| ip.is_some() && want == family),
            ),
            (SelectError::Subnet, self.subnet.is_none_or(in_subnet)),
            (SelectError::LinkDown, it.link_up),
            (
                SelectError::Tentative,
                state.as_ref().map_or(may_be_unlisted, |it| !it.tentative),
            ),
            (SelectError::SlotTooHigh, it.index <= u8::MAX.into()),
        ];
        let failed = tests.into_iter().enumerate().find(|(_, (_, ok))| !ok);

        let mut flaws = self.plain_flaws(it);
        flaws.add(Flaw::Unlisted, ip.is_some() && state.is_none());
        let bits = state
            .and_then(|it| family.gid_bits(it.prefix_len))
            .unwrap_or(64);
        let in_prefix = wishes.destination.map(|to| gid.shares_prefix(to, bits));
        flaws.add(Flaw::OtherSubnet, in_prefix == Some(false));
        Verdict {
            flaws,
            failed: failed.map(|(passed, (test, _))| Failure { passed, test }),
            by_prefix: ip.is_none() && in_prefix == Some(true) && flaws.is_in_subnet(),
        }
    }

    pub(super) fn record(&mut self, entry: T, it: &Candidate, verdict: Verdict) {
        self.carries_route |= it.on_route;
        match verdict.failed {
            Some(failure) if failure.passed >= self.furthest.passed => self.furthest = failure,
            None if self.would_lead(verdict.flaws) => self.best = Some((verdict.flaws, entry)),
            _ => {}
        }
    }

    fn would_lead(&self, flaws: Flaws) -> bool {
        self.best
            .as_ref()
            .is_none_or(|(best, _)| flaws.rank < best.rank)
    }

    /// Judges an entry and records the verdict.
    pub(super) fn enter(
        &mut self,
        entry: T,
        it: &Candidate,
        address: impl FnOnce(IpAddr) -> Option<AddressState>,
    ) {
        // `address` walks a list, so spare it where the entry cannot win.
        if self.would_lead(self.plain_flaws(it)) {
            self.record(entry, it, self.judge(it, address));
        } else {
            self.carries_route |= it.on_route;
        }
    }

    pub(super) fn winner(self) -> Result<(T, Basis), SelectError> {
        let (flaws, entry) = self.best.ok_or(self.furthest.test)?;
        let basis = match self.way {
            _ if self.wishes.destination.is_none() => Basis::NoDestination,
            None => Basis::NoRoute,
            Some(_) if !self.carries_route => Basis::OtherDevice,
            Some(_) if flaws.is_source() => Basis::Route,
            Some(_) => Basis::UnusableSource,
        };
        Ok((entry, basis))
    }
}
