// SPDX-License-Identifier: GPL-2.0

//! What a selection reports.

use kernel::{
    fmt,
    prelude::*, //
};

/// Why no source GID was chosen: the test that removed the last candidates.
///
/// The tests are applied in the order of the variants, except that a link which is down counts after
/// [`NoRoute`](Self::NoRoute) if it still has the route. As an [`Error`], each is `ENOENT`.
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
    /// No route leads from their addresses, through their netdevs, to the destination.
    NoRoute,
    /// Their addresses are a peer's or a multicast group's, or are being deleted.
    NotOurs,
    /// Their addresses are tentative, or failed duplicate detection.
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
            Self::NoRoute => "no entry has a route to the destination",
            Self::NotOurs => "the address is not this host's",
            Self::Tentative => "the address is tentative or failed duplicate detection",
            Self::SlotTooHigh => "the slot is above 255",
            Self::Lookup(error) => return write!(f, "the lookup failed with {error:?}"),
        })
    }
}

/// What decided a [`Selection`](super::Selection).
///
/// The entry has a route to the destination, except with [`NoDestination`](Self::NoDestination) and
/// [`NoRoute`](Self::NoRoute).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Basis {
    /// The entry is the kernel's own choice of source, or the kernel has none.
    Route,
    /// No destination was given.
    NoDestination,
    /// No route can be known: the destination is an InfiniBand GID or a multicast group, or the
    /// context may not look it up.
    NoRoute,
    /// Left to itself, the kernel would send through a netdev that has no entry on the ports.
    OtherDevice,
    /// The kernel would send through the device, but from an address whose entry cannot be used.
    UnusableSource,
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Route => "the kernel sends from this address",
            Self::NoDestination => "there is no destination",
            Self::NoRoute => "no route can be known",
            Self::OtherDevice => "the kernel prefers another device",
            Self::UnusableSource => "the kernel prefers an address without a usable entry",
        })
    }
}
