// SPDX-License-Identifier: GPL-2.0

//! Addresses and paths as text, and the `ah` commands.

use crate::*;

#[derive(Clone, Copy)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Ib(IbAddr),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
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

fn show_address(
    inet: Option<SocketAddr>,
    ib: Option<IbAddr>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    match (inet, ib) {
        (Some(addr), _) => write!(f, "{addr:?}"),
        (_, Some(addr)) => write!(f, "{:?},{:x},{}", ip(addr.gid), addr.pkey, addr.service),
        _ => f.write_str("-"),
    }
}

pub(crate) fn ip(gid: Gid) -> Ipv6Addr {
    gid.to_bytes().into()
}

/// Shows an id's addresses, GIDs and path.
pub(crate) struct Described<'a>(pub(crate) &'a Id);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.0;
        show_address(id.local_addr(), id.local_ib_addr(), f)?;
        f.write_str(" ")?;
        show_address(id.peer_addr(), id.peer_ib_addr(), f)?;
        if let Some(gids) = id.gids() {
            write!(f, " gids {:?}>{:?}", ip(gids.sgid), ip(gids.dgid))?;
            if id.source_entry().map(|entry| entry.gid()) != Ok(gids.sgid) {
                f.write_str(" without its source entry")?;
            }
        }
        id.path().map_or(Ok(()), |path| describe_path(&path, f))
    }
}

fn describe_path(path: &Path, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (slid, dlid) = (path.slid().unwrap_or(0), path.dlid().unwrap_or(0));
    write!(f, " path {:?}>{:?}", ip(path.sgid()), ip(path.dgid()))?;
    write!(f, " {slid:x}>{dlid:x} pkey={:x}", path.pkey())?;
    write!(f, " service={:x}", path.service_id())?;
    write!(f, " sl={}", path.service_level())?;
    write!(f, " mtu={} rate={}", path.mtu().unwrap_or(0), path.rate())?;
    write!(f, " life={}", path.packet_life_time())?;
    write!(f, " hops={} flow={:x}", path.hop_limit(), path.flow_label())?;
    write!(f, " class={:x}", path.traffic_class())
}

extern "C" {
    fn rdma_read_gids(id: *mut c_void, sgid: *mut [u8; 16], dgid: *mut [u8; 16]);
}

/// Prints `LOCAL PEER SGID DGID PATH ENTRY`. The GIDs must be ib_core's, however they are read.
pub(crate) fn describe(id: &Id) -> Result<CString> {
    let gids = id.gids().ok_or(ENODEV)?;
    let (mut sgid, mut dgid) = ([0; 16], [0; 16]);
    // SAFETY: The id is valid inside `with_raw`, and both outputs have 16 bytes.
    id.with_raw(|raw| unsafe { rdma_read_gids(raw, &mut sgid, &mut dgid) })?;
    // SAFETY: The id is valid inside `with_raw`, and its set-up is not in progress.
    let borrowed = id.with_raw(|raw| unsafe { IdRef::from_raw(raw) }.gids())?;
    if borrowed != Some(gids) || (sgid, dgid) != (gids.sgid.to_bytes(), gids.dgid.to_bytes()) {
        return Err(EBADE);
    }
    let path = match id.path() {
        None => "no-path",
        Some(path) if (path.sgid(), path.dgid()) == (gids.sgid, gids.dgid) => "path",
        Some(_) => "other-path",
    };
    let entry = match id.source_entry() {
        Ok(entry) if entry.gid() == gids.sgid => "entry",
        Ok(_) => "other-entry",
        Err(_) => "no-entry",
    };
    let (local, peer) = (
        id.local_addr().ok_or(ENODEV)?,
        id.peer_addr().ok_or(ENODEV)?,
    );
    let (sgid, dgid) = (ip(gids.sgid), ip(gids.dgid));
    CString::try_from_fmt(fmt!("{local:?} {peer:?} {sgid:?} {dgid:?} {path} {entry}"))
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
        let (sgid, dgid) = (ip(source.gid()), ip(route.dgid));
        write!(reply, " slot={} {sgid:?}>{dgid:?}", source.index())?;
        write!(reply, " hops={}", route.hop_limit)?;
        write!(reply, " flow={:x}", route.flow_label)?;
        write!(reply, " class={:x}", route.traffic_class)?;
    }
    Ok(())
}

fn from_path(world: &World, side: &str) -> Result<AhAttr> {
    let newest = world
        .ids
        .with(|ids| ids.iter().rfind(|it| it.0 == side).cloned());
    let (_, id) = newest.ok_or(ENOENT)?;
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
        "from" => *attr = Some(from_path(world, args.word()?)?),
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
