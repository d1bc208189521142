// SPDX-License-Identifier: GPL-2.0

//! Path records, and the address attributes that follow from them.

use super::*;
use crate::{
    compat::EOPNOTSUPP,
    gid_cache, //
};
use kernel::{
    error::to_result,
    sync::rcu,
    task::might_sleep, //
};

/// The way to a peer on InfiniBand or RoCE, as `struct sa_path_rec`.
///
/// This is a copy that holds no reference. Its methods work in any context.
#[derive(Clone, Copy)]
pub struct Path {
    sgid: Gid,
    gid_type: GidType,
    route: GlobalRoute,
    link: PathLink,
    service_id: u64,
    pkey: u16,
    service_level: u8,
    mtu: u8,
    rate: u8,
    packet_life_time: u8,
    reversible: bool,
}

#[derive(Clone, Copy)]
enum PathLink {
    Lids { slid: u32, dlid: u32 },
    Mac([u8; 6]),
    Unknown,
}

impl Path {
    pub(crate) fn from_raw(rec: &bindings::sa_path_rec) -> Self {
        let link = &rec.__bindgen_anon_1;
        let (gid_type, link) = match rec.rec_type {
            bindings::sa_path_rec_type_SA_PATH_REC_TYPE_IB => {
                // SAFETY: `rec_type` names the active member.
                let ib = unsafe { link.ib };
                let (slid, dlid) = (u16::from_be(ib.slid).into(), u16::from_be(ib.dlid).into());
                (GidType::Ib, PathLink::Lids { slid, dlid })
            }
            bindings::sa_path_rec_type_SA_PATH_REC_TYPE_OPA => {
                // SAFETY: `rec_type` names the active member.
                let opa = unsafe { link.opa };
                let (slid, dlid) = (u32::from_be(opa.slid), u32::from_be(opa.dlid));
                (GidType::Ib, PathLink::Lids { slid, dlid })
            }
            bindings::sa_path_rec_type_SA_PATH_REC_TYPE_ROCE_V1 => {
                // SAFETY: `rec_type` names the active member.
                (GidType::RoceV1, PathLink::Mac(unsafe { link.roce.dmac }))
            }
            bindings::sa_path_rec_type_SA_PATH_REC_TYPE_ROCE_V2 => {
                // SAFETY: `rec_type` names the active member.
                (GidType::RoceV2, PathLink::Mac(unsafe { link.roce.dmac }))
            }
            other => (GidType::Other(other), PathLink::Unknown),
        };
        Self {
            sgid: Gid::from_raw(&rec.sgid),
            gid_type,
            route: GlobalRoute {
                dgid: Gid::from_raw(&rec.dgid),
                flow_label: u32::from_be(rec.flow_label) & FLOW_LABEL_MASK,
                hop_limit: rec.hop_limit,
                traffic_class: rec.traffic_class,
            },
            link,
            service_id: u64::from_be(rec.service_id),
            pkey: u16::from_be(rec.pkey),
            service_level: rec.sl,
            mtu: rec.mtu,
            rate: rec.rate,
            packet_life_time: rec.packet_life_time,
            reversible: rec.reversible != 0,
        }
    }

    /// Returns the local GID, `sgid`.
    pub fn sgid(&self) -> Gid {
        self.sgid
    }

    /// Returns the peer's GID, `dgid`.
    pub fn dgid(&self) -> Gid {
        self.route.dgid
    }

    /// Returns the type of both GIDs, as `sa_conv_pathrec_to_gid_type` does.
    pub fn gid_type(&self) -> GidType {
        self.gid_type
    }

    /// Returns `flow_label`.
    pub fn flow_label(&self) -> u32 {
        self.route.flow_label
    }

    /// Returns `hop_limit`, which is 0 within an InfiniBand subnet.
    pub fn hop_limit(&self) -> u8 {
        self.route.hop_limit
    }

    /// Returns `traffic_class`.
    pub fn traffic_class(&self) -> u8 {
        self.route.traffic_class
    }

    /// Returns the local LID, as `sa_path_get_slid` does, or `None` on RoCE.
    pub fn slid(&self) -> Option<u32> {
        match self.link {
            PathLink::Lids { slid, .. } => Some(slid),
            _ => None,
        }
    }

    /// Returns the peer's LID, as `sa_path_get_dlid` does, or `None` on RoCE.
    pub fn dlid(&self) -> Option<u32> {
        match self.link {
            PathLink::Lids { dlid, .. } => Some(dlid),
            _ => None,
        }
    }

    /// Returns the MAC address of the next hop on RoCE, as `sa_path_get_dmac` does.
    pub fn dmac(&self) -> Option<[u8; 6]> {
        match self.link {
            PathLink::Mac(mac) => Some(mac),
            _ => None,
        }
    }

    /// Returns `service_id`.
    pub fn service_id(&self) -> u64 {
        self.service_id
    }

    /// Returns the partition key, `pkey`.
    pub fn pkey(&self) -> u16 {
        self.pkey
    }

    /// Returns the service level, `sl`.
    pub fn service_level(&self) -> u8 {
        self.service_level
    }

    /// Returns the MTU in bytes, as `ib_mtu_enum_to_int` does, or `None` if the record has none.
    pub fn mtu(&self) -> Option<u32> {
        (1..=5).contains(&self.mtu).then(|| 128 << self.mtu)
    }

    /// Returns `rate`, an `enum ib_rate`.
    pub fn rate(&self) -> u8 {
        self.rate
    }

    /// Returns `packet_life_time`: a packet lives for 4.096 µs times two to this power.
    pub fn packet_life_time(&self) -> u8 {
        self.packet_life_time
    }

    /// Returns whether the peer can answer along the same path, `reversible`.
    pub fn is_reversible(&self) -> bool {
        self.reversible
    }
}

impl AhAttr {
    /// Returns the attributes that follow `path` from `port`, as `ib_init_ah_attr_from_path` does.
    ///
    /// `sgid` is the entry of the path's local GID. Without it the GID's lowest slot is taken, so
    /// pass it where several netdevs may share an address.
    ///
    /// Sleeps. Fails with `EINVAL` if the path, the port and `sgid` do not belong together, with
    /// `EOPNOTSUPP` on Omni-Path and iWARP, with `ENOENT` if the port lacks the local GID, and as
    /// [`Self::resolve`] does if a RoCE path has no MAC address.
    #[track_caller]
    pub fn from_path(
        device: &Device,
        port: u32,
        path: &Path,
        sgid: Option<PinnedGid>,
    ) -> Result<Self> {
        might_sleep();
        let mut this = match (port_type(device, port)?, path.link) {
            (TYPE_ROCE, PathLink::Mac(dmac)) => {
                let mut this = Self::empty(TYPE_ROCE, port);
                this.raw.__bindgen_anon_1.roce.dmac = dmac;
                this
            }
            (TYPE_IB, PathLink::Lids { slid, dlid }) => {
                let dlid = u16::try_from(dlid).map_err(|_| EINVAL)?;
                Self::infiniband(device, port, dlid, path_bits(device, port, slid)?)?
            }
            (TYPE_ROCE | TYPE_IB, _) => return Err(EINVAL),
            _ => return Err(EOPNOTSUPP),
        };
        this.raw.sl = path.service_level;
        this.raw.static_rate = path.rate;
        if path.dmac().is_none() && path.hop_limit() == 0 {
            return Ok(this);
        }

        let sgid = match sgid {
            Some(sgid) => sgid,
            None => {
                let guard = rcu::read_lock();
                gid_cache::find_by_port(device, port, &path.sgid, path.gid_type, None, &guard)?
                    .pin()?
            }
        };
        if sgid.gid() != path.sgid
            || sgid.gid_type() != path.gid_type
            || sgid.device().as_ptr() != device.as_ptr()
        {
            return Err(EINVAL);
        }
        this.set_global_route(sgid, path.route)?;
        if path.dmac() == Some([0; 6]) {
            this.resolve_next_hop()?;
        }
        Ok(this)
    }
}

/// Returns the bits of `slid` that choose among the port's LIDs.
fn path_bits(device: &Device, port: u32, slid: u32) -> Result<u8> {
    let mut lmc = 0;
    // SAFETY: The device is valid and the call checks the port.
    to_result(unsafe { bindings::ib_get_cached_lmc(device.as_ptr(), port, &mut lmc) })?;
    Ok(slid as u8 & !(0xff << (lmc & 7)))
}
