// SPDX-License-Identifier: GPL-2.0

//! Addresses and paths that must be refused. Each that is not is a line of the reply.

use core::net::Ipv6Addr;

use kernel::prelude::*;
use rdma_cm_rs::{
    cm::{
        Endpoint,
        IbAddr,
        IbPath, //
    },
    compat::{
        EADDRINUSE,
        EBADE,
        ECONNABORTED, //
    },
    gid_cache::Gid,
    verbs::QpType,
};

use crate::{
    control::Reply,
    IbTest, //
};

macro_rules! refused {
    ($reply:ident, $error:expr, $call:expr) => {
        if $call.err() != Some($error) {
            $reply.line(fmt!("line {}: {}", line!(), stringify!($call)));
        }
    };
}

/// Each takes one field of a good path just out of its range.
const SPOILERS: [fn(&mut IbPath); 10] = [
    |path| path.dlid = 0,
    |path| path.dlid = 0xc000,
    |path| path.src_path_bits = 2,
    |path| path.service_level = 16,
    |path| path.mtu = 0,
    |path| path.mtu = 1500,
    |path| path.mtu = 8192,
    |path| path.rate = 1,
    |path| path.packet_life_time = 31,
    |path| path.flow_label = 1 << 20,
];

fn address(guid: u16) -> IbAddr {
    IbAddr::new(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, guid).into(), 0)
}

pub(crate) fn check(reply: &mut Reply) -> Result {
    let endpoint = || Endpoint::new::<IbTest>(QpType::Rc);
    let (local, peer) = (address(0xa), address(0xb));

    refused!(reply, ENODEV, endpoint()?.bind_ib(address(0xdead)));
    let loopback = IbAddr::new(Ipv6Addr::LOCALHOST.into(), 0);
    refused!(reply, EINVAL, endpoint()?.bind_ib(loopback));
    let bound = endpoint()?.bind_ib(local)?;
    let taken = bound.local_ib_addr().ok_or(EBADE)?;
    refused!(reply, EADDRINUSE, endpoint()?.bind_ib(taken));

    let mut foreign = peer;
    foreign.pkey = 0x8001;
    let nobody = IbAddr::new(Gid::from_bytes([0; 16]), 1);
    for dst in [foreign, nobody, loopback] {
        refused!(reply, EINVAL, endpoint()?.resolve_ib_addr(Some(local), dst));
    }

    let resolved = || endpoint()?.resolve_ib_addr(Some(local), peer);
    let good = IbPath::new(0xbfff);
    resolved()?.set_ib_path(&good)?;
    for (index, spoil) in SPOILERS.iter().enumerate() {
        let mut path = good;
        spoil(&mut path);
        if resolved()?.set_ib_path(&path).err() != Some(EINVAL) {
            reply.line(fmt!("spoiler {index}"));
        }
    }
    let closed = resolved()?;
    closed.close();
    refused!(reply, ECONNABORTED, closed.set_ib_path(&good));
    Ok(())
}
