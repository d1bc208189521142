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

/// The constraints that need only an entry's own fields.
#[derive(Clone, Copy, Default)]
pub(super) struct Wishes {
    pub(super) family: Option<Family>,
    pub(super) subnet: Option<(Gid, u8)>,
    pub(super) destination: Option<Gid>,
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

/// What is known of an entry.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) gid: Gid,
    pub(super) gid_type: GidType,
    pub(super) index: u32,
    pub(super) in_namespace: bool,
    pub(super) on_netdev: bool,
    pub(super) link_up: bool,
}

/// What speaks against an entry, weightiest first. The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Flaws {
    other_family: bool,
    other_subnet: bool,
    not_v2: bool,
    link_local: bool,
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
    best: Option<(Flaws, T)>,
    /// The most tests that a loser passed, and the one that it then failed.
    furthest: (usize, SelectError),
}

impl<'a, T> Contest<'a, T> {
    pub(super) fn new(wishes: &'a Wishes) -> Result<Self> {
        let in_bits = |(gid, len)| Some((gid, Family::of(gid).gid_bits(len)?));
        Ok(Self {
            wishes,
            subnet: wishes
                .subnet
                .map(|it| in_bits(it).ok_or(EINVAL))
                .transpose()?,
            best: None,
            furthest: (0, SelectError::NoEntries),
        })
    }

    /// `address` tells how an IP address is configured on the entry's netdev.
    pub(super) fn enter(
        &mut self,
        entry: T,
        it: &Candidate,
        address: impl FnOnce(IpAddr) -> Option<AddressState>,
    ) {
        let wishes = self.wishes;
        let (gid, family, ip) = (it.gid, Family::of(it.gid), it.gid_type.ip(it.gid));
        let other_family = wishes
            .destination
            .is_some_and(|to| Family::of(to) != family);
        let mut flaws = Flaws {
            other_family,
            other_subnet: other_family,
            not_v2: it.gid_type != GidType::RoceV2,
            link_local: is_link_local(gid),
        };
        // `address` walks a list, so spare it where the entry cannot win.
        if self.best.as_ref().is_some_and(|(best, _)| *best <= flaws) {
            return;
        }

        let state = ip.and_then(address);
        // A default GID need not be an address of its netdev.
        let may_be_unlisted = ip.is_none() || (flaws.link_local && family == Family::V6);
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
        if let Some((passed, (error, _))) = tests.into_iter().enumerate().find(|(_, (_, ok))| !ok) {
            if passed >= self.furthest.0 {
                self.furthest = (passed, error);
            }
            return;
        }

        let bits = state
            .and_then(|it| family.gid_bits(it.prefix_len))
            .unwrap_or(64);
        flaws.other_subnet |= wishes
            .destination
            .is_some_and(|to| !gid.shares_prefix(to, bits));
        if self.best.as_ref().is_none_or(|(best, _)| flaws < *best) {
            self.best = Some((flaws, entry));
        }
    }

    pub(super) fn winner(self) -> Result<T, SelectError> {
        self.best.map(|(_, entry)| entry).ok_or(self.furthest.1)
    }
}
