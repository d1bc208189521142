// SPDX-License-Identifier: GPL-2.0

//! Addresses and paths as text, and the `ah` commands.

use core::{
    net::{
        Ipv6Addr,
        SocketAddr, //
    },
    str::FromStr,
};

use kernel::{
    fmt,
    prelude::*, //
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        Link,
        Path, //
    },
    cm::{
        IbAddr,
        Id, //
    },
    compat::EBADE,
    gid_cache::Gid,
};

use crate::{
    control::{
        Args,
        Reply, //
    },
    world::World,
};

#[derive(Clone, Copy)]
pub(crate) enum Address {
    None,
    Ip(SocketAddr),
    Ib(IbAddr),
}

impl Address {
    fn of(ip: Option<SocketAddr>, ib: Option<IbAddr>) -> Self {
        ip.map(Self::Ip).or(ib.map(Self::Ib)).unwrap_or(Self::None)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "-" {
            return Ok(Self::None);
        }
        let Some((gid, rest)) = text.split_once(',') else {
            return text.parse().map(Self::Ip).map_err(|_| EINVAL);
        };
        let (pkey, port) = rest.split_once(',').ok_or(EINVAL)?;
        let gid: Ipv6Addr = gid.parse().map_err(|_| EINVAL)?;
        let mut addr = IbAddr::new(gid.into(), port.parse().map_err(|_| EINVAL)?);
        addr.pkey = u16::from_str_radix(pkey, 16).map_err(|_| EINVAL)?;
        Ok(Self::Ib(addr))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("-"),
            Self::Ip(addr) => write!(f, "{addr:?}"),
            Self::Ib(addr) => write!(f, "{:?},{:x},{}", short(addr.gid), addr.pkey, addr.service),
        }
    }
}

fn short(gid: Gid) -> Ipv6Addr {
    gid.to_bytes().into()
}

/// Shows an id's addresses, GIDs and path.
pub(crate) struct Described<'a>(pub(crate) &'a Id);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.0;
        Address::of(id.local_addr(), id.local_ib_addr()).fmt(f)?;
        f.write_str(" ")?;
        Address::of(id.peer_addr(), id.peer_ib_addr()).fmt(f)?;
        if let Some(gids) = id.gids() {
            write!(f, " gids {:?}>{:?}", short(gids.sgid), short(gids.dgid))?;
            if id.source_entry().map(|entry| entry.gid()) != Ok(gids.sgid) {
                f.write_str(" without its source entry")?;
            }
        }
        id.path().map_or(Ok(()), |path| describe_path(&path, f))
    }
}

fn describe_path(path: &Path, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (slid, dlid) = (path.slid().unwrap_or(0), path.dlid().unwrap_or(0));
    write!(f, " path {:?}>{:?}", short(path.sgid()), short(path.dgid()))?;
    write!(f, " {slid:x}>{dlid:x} pkey={:x}", path.pkey())?;
    write!(f, " service={:x}", path.service_id())?;
    write!(f, " sl={}", path.service_level())?;
    write!(f, " mtu={} rate={}", path.mtu().unwrap_or(0), path.rate())?;
    write!(f, " life={}", path.packet_life_time())?;
    write!(f, " hops={} flow={:x}", path.hop_limit(), path.flow_label())?;
    write!(f, " class={:x}", path.traffic_class())
}

fn show(attr: &AhAttr, reply: &mut Reply) -> Result {
    use fmt::Write;

    let Link::InfiniBand {
        dlid,
        src_path_bits,
    } = attr.link()
    else {
        return Err(EBADE);
    };
    let (level, rate) = (attr.service_level(), attr.static_rate());
    write!(reply, "dlid={dlid:x} bits={src_path_bits}")?;
    write!(reply, " sl={level} rate={rate}")?;
    if let Some(route) = attr.global_route() {
        let source = attr.sgid().ok_or(EBADE)?;
        let (sgid, dgid) = (short(source.gid()), short(route.dgid));
        write!(reply, " slot={} {sgid:?}>{dgid:?}", source.index())?;
        write!(reply, " hops={}", route.hop_limit)?;
        write!(reply, " flow={:x}", route.flow_label)?;
        write!(reply, " class={:x}", route.traffic_class)?;
    }
    Ok(())
}

fn from_path(id: &Id) -> Result<AhAttr> {
    let (device, port) = (id.device()?, id.port().ok_or(ENODEV)?);
    AhAttr::from_path(&device, port, &id.path().ok_or(ENOENT)?, None)
}

pub(crate) fn command(world: &World, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (verb, slot) = (args.word()?, args.word()?);
    let mut attrs = world.attrs.lock();
    let [first, second] = &mut *attrs;
    let (attr, other) = match slot {
        "1" => (second, first),
        _ => (first, second),
    };
    match verb {
        "from" => *attr = Some(from_path(&world.newest(args.word()?)?)?),
        "move" => *attr = other.take(),
        "replace" => attr
            .as_mut()
            .ok_or(ENOENT)?
            .replace(other.as_ref().ok_or(ENOENT)?)?,
        "drop" => *attr = None,
        "show" => show(attr.as_ref().ok_or(ENOENT)?, reply)?,
        _ => return Err(EINVAL),
    }
    Ok(())
}
