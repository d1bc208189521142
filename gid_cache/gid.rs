// SPDX-License-Identifier: GPL-2.0

//! GIDs and their types, as plain values. Any context.

use crate::sys::{
    bindings,
    net::NetDevice, //
};
use core::{
    mem::transmute,
    net::{
        IpAddr,
        Ipv4Addr,
        Ipv6Addr, //
    },
    str::FromStr,
};
use kernel::{
    fmt,
    prelude::*, //
};

/// A global identifier. C: `union ib_gid`.
///
/// It prints as an IPv6 address does, or with `{:#}` in full, as sysfs spells it. It parses from
/// either, and from an IPv4 address.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Gid([u64; 2]);

impl Gid {
    /// Makes a GID of bytes in network order.
    #[inline]
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        // SAFETY: Both types are 16 plain bytes.
        Self(unsafe { transmute::<[u8; 16], [u64; 2]>(bytes) })
    }

    /// Returns its bytes in network order.
    #[inline]
    pub const fn to_bytes(self) -> [u8; 16] {
        // SAFETY: Both types are 16 plain bytes.
        unsafe { transmute::<[u64; 2], [u8; 16]>(self.0) }
    }

    /// Tells whether every bit is zero. C: `rdma_is_zero_gid`.
    #[inline]
    pub fn is_zero(&self) -> bool {
        self.words() == [0; 2]
    }

    /// Returns the IP address that it stands for on RoCE. C: `rdma_gid2ip`.
    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from(self.to_bytes()).to_canonical()
    }

    #[inline]
    pub(crate) fn from_raw(gid: &bindings::ib_gid) -> Self {
        // SAFETY: Every variant of the union is 16 plain bytes.
        Self::from_bytes(unsafe { gid.raw })
    }

    #[inline]
    pub(crate) fn to_raw(self) -> bindings::ib_gid {
        bindings::ib_gid {
            raw: self.to_bytes(),
        }
    }

    /// Returns its two halves as they lie in memory.
    #[inline(always)]
    pub(crate) fn words(&self) -> [u64; 2] {
        self.0
    }

    /// Tells whether the first `bits` bits of both are the same.
    pub(super) fn shares_prefix(self, other: Self, bits: u8) -> bool {
        let [this, other] = [self, other].map(|gid| u128::from_be_bytes(gid.to_bytes()));
        (this ^ other).leading_zeros() >= bits.into()
    }
}

impl From<Ipv6Addr> for Gid {
    #[inline]
    fn from(address: Ipv6Addr) -> Self {
        Self::from_bytes(address.octets())
    }
}

impl From<Ipv4Addr> for Gid {
    #[inline]
    fn from(address: Ipv4Addr) -> Self {
        let [a, b, c, d] = address.octets();
        Self([0, u64::from_ne_bytes([0, 0, 0xff, 0xff, a, b, c, d])])
    }
}

/// C: `rdma_ip2gid`.
impl From<IpAddr> for Gid {
    #[inline]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => v4.into(),
            IpAddr::V6(v6) => v6.into(),
        }
    }
}

impl FromStr for Gid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<IpAddr>().map(Self::from).map_err(|_| EINVAL)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Ipv6Addr::from(self.to_bytes());
        if !f.alternate() {
            return core::fmt::Display::fmt(&address, f);
        }
        let [first, rest @ ..] = address.segments();
        write!(f, "{first:04x}")?;
        rest.iter().try_for_each(|group| write!(f, ":{group:04x}"))
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&Ipv6Addr::from(self.to_bytes()), f)
    }
}

/// The protocol that a GID is for. C: `enum ib_gid_type`. It prints as `IB`, `v1` or `v2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidType {
    /// InfiniBand, and also iWARP.
    Ib,
    /// RoCE v1.
    RoceV1,
    /// RoCE v2.
    RoceV2,
    /// A type that this crate does not know.
    Other(u32),
}

impl GidType {
    #[inline]
    pub(crate) fn from_raw(raw: bindings::ib_gid_type) -> Self {
        match raw {
            bindings::ib_gid_type_IB_GID_TYPE_IB => Self::Ib,
            bindings::ib_gid_type_IB_GID_TYPE_ROCE => Self::RoceV1,
            bindings::ib_gid_type_IB_GID_TYPE_ROCE_UDP_ENCAP => Self::RoceV2,
            other => Self::Other(other),
        }
    }

    #[inline]
    pub(crate) fn to_raw(self) -> bindings::ib_gid_type {
        match self {
            Self::Ib => bindings::ib_gid_type_IB_GID_TYPE_IB,
            Self::RoceV1 => bindings::ib_gid_type_IB_GID_TYPE_ROCE,
            Self::RoceV2 => bindings::ib_gid_type_IB_GID_TYPE_ROCE_UDP_ENCAP,
            Self::Other(other) => other,
        }
    }

    /// Returns the IP address that a GID of this type stands for.
    pub(super) fn ip(self, gid: Gid) -> Option<IpAddr> {
        matches!(self, Self::RoceV1 | Self::RoceV2).then(|| gid.to_ip())
    }
}

impl fmt::Display for GidType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ib => f.pad("IB"),
            Self::RoceV1 => f.pad("v1"),
            Self::RoceV2 => f.pad("v2"),
            Self::Other(raw) => fmt::Display::fmt(raw, f),
        }
    }
}

/// What an entry is found by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key {
    pub(crate) gid: Gid,
    pub(crate) gid_type: bindings::ib_gid_type,
    /// The netdev's address, or zero. It is compared and never followed.
    pub(crate) netdev: usize,
}

impl Key {
    #[inline(always)]
    pub(super) fn new(gid: &Gid, gid_type: GidType, netdev: Option<&NetDevice>) -> Self {
        Self {
            gid: *gid,
            gid_type: gid_type.to_raw(),
            netdev: netdev.map_or(0, |netdev| netdev.as_ptr().addr()),
        }
    }

    /// Tells whether a search for `self` finds `other`. Without a netdev it finds any.
    #[inline(always)]
    pub(crate) fn finds(&self, other: &Self) -> bool {
        self.gid.words() == other.gid.words()
            && self.gid_type == other.gid_type
            && (self.netdev == other.netdev || self.netdev == 0)
    }
}
