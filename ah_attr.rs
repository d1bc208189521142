// SPDX-License-Identifier: GPL-2.0

//! Address attributes that own their source GID.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! # Examples
//!
//! ```
//! use core::net::IpAddr;
//! use rdma_cm_rs::{ah_attr::AhAttr, gid_cache::GidAttr};
//!
//! /// Points `current` at a RoCE peer, or leaves it as it was.
//! fn redirect(current: &mut AhAttr, source: &GidAttr, peer: IpAddr) -> Result {
//!     let mut next = AhAttr::resolve(source.pin()?, peer.into())?;
//!     next.set_service_level(current.service_level())?;
//!     // Releases the old source GID, and takes no new reference to the new one.
//!     *current = next;
//!     Ok(())
//! }
//! ```
//!
//! # In the place of C
//!
//! | C | Rust |
//! |---|---|
//! | `struct rdma_ah_attr` | [`AhAttr`] |
//! | `rdma_move_ah_attr` | `dest = src` |
//! | `rdma_copy_ah_attr` | [`AhAttr::try_clone`] |
//! | `rdma_replace_ah_attr` | [`AhAttr::replace`] |
//! | `rdma_destroy_ah_attr` | `drop` |
//! | `rdma_move_grh_sgid_attr` | [`AhAttr::set_global_route`] |
//! | `ib_init_ah_attr_from_path` | [`AhAttr::from_path`] |
//! | `ib_init_ah_attr_from_wc` | [`AhAttr::from_completion`] |
//! | `rdma_create_ah` | [`Ah::new`](crate::verbs::Ah::new) |

mod neighbour;
mod path;
mod reply;

pub use path::Path;
pub(crate) use reply::Origin;
pub use reply::NETWORK_HEADER_LEN;

use crate::{
    compat::ESTALE,
    device::Device,
    gid_cache::{
        Gid,
        GidType,
        PinnedGid, //
    },
    sys::bindings,
};
use core::ptr;
use kernel::prelude::*;

pub(crate) const TYPE_IB: u32 = bindings::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_IB;
const TYPE_ROCE: u32 = bindings::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_ROCE;
const TYPE_OPA: u32 = bindings::rdma_ah_attr_type_RDMA_AH_ATTR_TYPE_OPA;

const HAS_GRH: u8 = bindings::ib_ah_flags_IB_AH_GRH as u8;
pub(crate) const FLOW_LABEL_MASK: u32 = 0xf_ffff;

/// The network-layer part of an address, as `struct ib_global_route` without its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobalRoute {
    /// The destination.
    pub dgid: Gid,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
    /// The hop limit, which is the TTL over IPv4.
    pub hop_limit: u8,
    /// The traffic class, which is the TOS byte over IPv4.
    pub traffic_class: u8,
}

impl GlobalRoute {
    /// Returns a route to `dgid` of up to 64 hops, with no flow label or class. Any context.
    pub fn new(dgid: Gid) -> Self {
        Self {
            dgid,
            flow_label: 0,
            hop_limit: 64,
            traffic_class: 0,
        }
    }
}

/// The link-layer part of an address, as the union in `struct rdma_ah_attr`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// `struct ib_ah_attr`.
    InfiniBand {
        /// The destination LID.
        dlid: u16,
        /// Which of the port's LIDs is the source.
        src_path_bits: u8,
    },
    /// `struct roce_ah_attr`.
    Roce {
        /// The MAC address of the next hop.
        dmac: [u8; 6],
    },
    /// `struct opa_ah_attr`. Only the kernel makes these.
    Opa {
        /// The destination LID.
        dlid: u32,
        /// Which of the port's LIDs is the source.
        src_path_bits: u8,
        /// Whether the driver is to add a global route.
        make_grd: bool,
    },
    /// Any other `enum rdma_ah_attr_type`.
    Other(u32),
}

/// How to reach a peer, as `struct rdma_ah_attr`.
///
/// It pins its source GID, and so delays the removal of the device. A method that fails leaves the
/// value as it was. Methods, and dropping, work in any context unless they say that they sleep.
///
/// # Invariants
///
/// `raw.grh.sgid_attr` is the attribute of `sgid`, or null without one. `raw.type_` names the
/// active member of the union.
pub struct AhAttr {
    raw: bindings::rdma_ah_attr,
    sgid: Option<PinnedGid>,
}

// SAFETY: The only pointer in `raw` is that of `sgid`, which is `Send`.
unsafe impl Send for AhAttr {}
// SAFETY: The only pointer in `raw` is that of `sgid`, which is `Sync`.
unsafe impl Sync for AhAttr {}

impl AhAttr {
    fn empty(type_: u32, port_num: u32) -> Self {
        // INVARIANT: There is no source, and zeros suit every member of the union.
        Self {
            raw: bindings::rdma_ah_attr {
                type_,
                port_num,
                ..Default::default()
            },
            sgid: None,
        }
    }

    /// Addresses a LID in the subnet of an InfiniBand port, as `rdma_ah_set_dlid` does.
    ///
    /// Fails with `EINVAL` for any other port, or for more than seven path bits.
    pub fn infiniband(device: &Device, port: u32, dlid: u16, src_path_bits: u8) -> Result<Self> {
        if port_type(device, port)? != TYPE_IB || src_path_bits >> 7 != 0 {
            return Err(EINVAL);
        }
        let mut this = Self::empty(TYPE_IB, port);
        this.raw.__bindgen_anon_1.ib.dlid = dlid;
        this.raw.__bindgen_anon_1.ib.src_path_bits = src_path_bits;
        Ok(this)
    }

    /// Addresses a RoCE peer whose next hop is known, as `rdma_move_grh_sgid_attr` and
    /// `rdma_ah_retrieve_dmac` do.
    ///
    /// Fails with `EINVAL` unless `sgid` is of a RoCE port, and as [`Self::set_global_route`] does.
    pub fn roce(sgid: PinnedGid, route: GlobalRoute, dmac: [u8; 6]) -> Result<Self> {
        let mut this = Self::empty(TYPE_ROCE, sgid.port());
        this.raw.__bindgen_anon_1.roce.dmac = dmac;
        this.set_global_route(sgid, route)?;
        Ok(this)
    }

    /// Addresses a RoCE peer or group, as `ib_resolve_eth_dmac` does. The MAC address and the hop
    /// limit come from the IP stack, in the namespace of the source's netdev.
    ///
    /// Sleeps. Fails as [`Self::roce`] does, with `ESTALE` if the source is gone, with the routing
    /// table's error, or with `ETIMEDOUT` if the next hop is silent for a second. IPv6 does not ask
    /// it while the link-local address is tentative, as in a link's first two seconds.
    pub fn resolve(sgid: PinnedGid, dgid: Gid) -> Result<Self> {
        let mut this = Self::roce(sgid, GlobalRoute::new(dgid), [0; 6])?;
        this.resolve_next_hop()?;
        Ok(this)
    }

    /// Fills in the MAC address of RoCE attributes, and the hop limit of their IP route. Sleeps.
    fn resolve_next_hop(&mut self) -> Result {
        let sgid = self.sgid.as_ref().ok_or(EINVAL)?;
        let hop = neighbour::resolve(sgid, &Gid::from_raw(&self.raw.grh.dgid))?;
        self.raw.__bindgen_anon_1.roce.dmac = hop.mac;
        self.raw.grh.hop_limit = hop.limit.unwrap_or(self.raw.grh.hop_limit);
        Ok(())
    }

    /// Fills in the MAC address of a RoCE multicast group, which rdma_cm leaves zero.
    pub(crate) fn derive_group_mac(&mut self) {
        let mac = neighbour::group_mac(&Gid::from_raw(&self.raw.grh.dgid));
        if let (TYPE_ROCE, Some(mac)) = (self.raw.type_, mac) {
            self.raw.__bindgen_anon_1.roce.dmac = mac;
        }
    }

    /// Copies a `struct rdma_ah_attr` that C owns, as `rdma_copy_ah_attr` does.
    ///
    /// Fails as [`Self::try_clone`] does.
    ///
    /// # Safety
    ///
    /// `attr` must be valid, with a source GID that is null or referenced, during the call.
    #[track_caller]
    pub unsafe fn copy_from_raw(attr: *const c_void) -> Result<Self> {
        // SAFETY: By the safety requirements.
        let attr = unsafe { &*attr.cast() };
        // SAFETY: By the safety requirements.
        unsafe { Self::hold(attr) }
    }

    /// # Safety
    ///
    /// `raw` must be valid, with a source GID that is null or referenced, during the call.
    #[track_caller]
    pub(crate) unsafe fn hold(raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let mut this = Self {
            raw: *raw,
            sgid: None,
        };
        if !raw.grh.sgid_attr.is_null() {
            // INVARIANT: The pin is of the same attribute.
            // SAFETY: By the safety requirements.
            this.sgid = Some(unsafe { PinnedGid::hold(raw.grh.sgid_attr) }?);
        }
        Ok(this)
    }

    /// Returns a copy with a reference of its own to the source, as `rdma_copy_ah_attr` does.
    ///
    /// Fails as [`PinnedGid::try_clone`] does.
    #[track_caller]
    pub fn try_clone(&self) -> Result<Self> {
        // Not `Option::map`, which would stand in for the caller as the holder of the pin.
        let sgid = match &self.sgid {
            Some(sgid) => Some(sgid.try_clone()?),
            None => None,
        };
        // INVARIANT: The new pin is of the same attribute.
        Ok(Self {
            raw: self.raw,
            sgid,
        })
    }

    /// Releases the source and becomes a copy of `new`, as `rdma_replace_ah_attr` does.
    ///
    /// Fails as [`Self::try_clone`] does.
    #[track_caller]
    pub fn replace(&mut self, new: &Self) -> Result {
        *self = new.try_clone()?;
        Ok(())
    }

    /// Sets the source and the route, as `rdma_move_grh_sgid_attr` does, and releases the old
    /// source. The [`Link`] stays.
    ///
    /// Fails with `ERANGE` if the source is in a slot above 255. Fails with `EINVAL` if it is of
    /// another port, if the flow label is too long, or if RoCE v2 would mix IPv4 and IPv6.
    pub fn set_global_route(&mut self, sgid: PinnedGid, route: GlobalRoute) -> Result {
        let is_ipv4 = |gid: Gid| gid.to_ip().is_ipv4();
        self.check_device(sgid.device())?;
        if sgid.port() != self.port()
            || route.flow_label > FLOW_LABEL_MASK
            || (sgid.gid_type() == GidType::RoceV2 && is_ipv4(sgid.gid()) != is_ipv4(route.dgid))
        {
            return Err(EINVAL);
        }
        // INVARIANT: The pointer and the pin change together.
        self.raw.grh = bindings::ib_global_route {
            sgid_attr: sgid.as_ptr(),
            sgid_index: sgid.index().try_into().map_err(|_| ERANGE)?,
            dgid: route.dgid.to_raw(),
            flow_label: route.flow_label,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        };
        self.raw.ah_flags |= HAS_GRH;
        self.sgid = Some(sgid);
        Ok(())
    }

    /// Sets the service level, as `rdma_ah_set_sl` does. More than 15 is `EINVAL`.
    pub fn set_service_level(&mut self, level: u8) -> Result {
        if level > 15 {
            return Err(EINVAL);
        }
        self.raw.sl = level;
        Ok(())
    }

    /// Limits the rate, as `rdma_ah_set_static_rate` does. 0 is the port's own rate.
    ///
    /// Fails with `EINVAL` if `rate` is no `enum ib_rate`.
    pub fn set_static_rate(&mut self, rate: u8) -> Result {
        if !is_rate(rate) {
            return Err(EINVAL);
        }
        self.raw.static_rate = rate;
        Ok(())
    }

    /// Returns the local port, as `rdma_ah_get_port_num` does.
    pub fn port(&self) -> u32 {
        self.raw.port_num
    }

    /// Returns the service level, as `rdma_ah_get_sl` does.
    pub fn service_level(&self) -> u8 {
        self.raw.sl
    }

    /// Returns the `enum ib_rate`, as `rdma_ah_get_static_rate` does.
    pub fn static_rate(&self) -> u8 {
        self.raw.static_rate
    }

    /// Returns the link-layer address, as `rdma_ah_get_dlid` and `rdma_ah_retrieve_dmac` do.
    pub fn link(&self) -> Link {
        let link = &self.raw.__bindgen_anon_1;
        match self.raw.type_ {
            TYPE_IB => {
                // SAFETY: By the type invariants this is the active member.
                let ib = unsafe { link.ib };
                Link::InfiniBand {
                    dlid: ib.dlid,
                    src_path_bits: ib.src_path_bits,
                }
            }
            TYPE_ROCE => Link::Roce {
                // SAFETY: By the type invariants this is the active member.
                dmac: unsafe { link.roce.dmac },
            },
            TYPE_OPA => {
                // SAFETY: By the type invariants this is the active member.
                let opa = unsafe { link.opa };
                Link::Opa {
                    dlid: opa.dlid,
                    src_path_bits: opa.src_path_bits,
                    make_grd: opa.make_grd,
                }
            }
            other => Link::Other(other),
        }
    }

    /// Returns the route if `IB_AH_GRH` is set, as `rdma_ah_read_grh` does. RoCE always has one.
    pub fn global_route(&self) -> Option<GlobalRoute> {
        let grh = &self.raw.grh;
        (self.raw.ah_flags & HAS_GRH != 0).then(|| GlobalRoute {
            dgid: Gid::from_raw(&grh.dgid),
            flow_label: grh.flow_label,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
        })
    }

    /// Returns the source of the route, `grh.sgid_attr`.
    pub fn sgid(&self) -> Option<&PinnedGid> {
        self.sgid.as_ref()
    }

    /// Returns the `struct rdma_ah_attr`, which C may read or copy while `self` is borrowed.
    pub fn as_raw(&self) -> *const c_void {
        ptr::from_ref(&self.raw).cast()
    }

    /// Fails with `EINVAL` unless `device` has such a port, and the source if there is one.
    ///
    /// ib_core does not check this, and drivers trust both the type and the GID's context.
    fn check_device(&self, device: &Device) -> Result {
        let foreign = |sgid: &PinnedGid| sgid.device().as_ptr() != device.as_ptr();
        if port_type(device, self.port())? != self.raw.type_ || self.sgid().is_some_and(foreign) {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Returns an argument for a verb on `device`. It borrows the reference of `self`.
    ///
    /// Fails with `ESTALE` if the source is gone: a driver may have freed its context for the entry,
    /// although that is held. Nothing can keep the source from going just after this check.
    pub(crate) fn lend_to(&self, device: &Device) -> Result<bindings::rdma_ah_attr> {
        self.check_device(device)?;
        if self.sgid().is_some_and(PinnedGid::is_stale) {
            return Err(ESTALE);
        }
        Ok(self.raw)
    }
}

/// Returns whether `rate` is an `enum ib_rate`, of which 0 means the port's own.
pub(crate) fn is_rate(rate: u8) -> bool {
    // SAFETY: The call takes any number.
    rate == 0 || unsafe { bindings::ib_rate_to_mbps(rate.into()) } >= 0
}

/// Returns the `enum rdma_ah_attr_type` of `port`, or `EINVAL` if there is no such port.
pub(crate) fn port_type(device: &Device, port: u32) -> Result<u32> {
    device.transport(port)?;
    // SAFETY: The device and the port are valid.
    Ok(unsafe { bindings::rdma_ah_find_type(device.as_ptr(), port) })
}
