// SPDX-License-Identifier: GPL-2.0

//! What an operator is told of an id. It is a copy, so that reading it waits for no call or event.

use core::net::SocketAddr;

use kernel::{
    fmt,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::{
        Instant,
        Monotonic, //
    },
};

use crate::{
    cm::proto::{
        IbAddr,
        IdRef, //
    },
    gid_cache::Gid,
    sys::{
        sockaddr::SockAddr,
        text::Core,
        Name, //
    },
};

/// An address of any family. It prints as `IP:PORT`, or as `ib[GID]:SERVICE`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Address {
    Ip(SocketAddr),
    Ib(IbAddr),
}

impl Address {
    fn of(ip: Option<SocketAddr>, ib: Option<IbAddr>) -> Option<Self> {
        ip.map(Self::Ip).or(ib.map(Self::Ib))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(addr) => Core(addr).fmt(f),
            Self::Ib(addr) => f.write_fmt(fmt!("ib[{}]:{}", addr.gid, addr.service)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Summary {
    /// No other id has had it since the module was loaded.
    pub(crate) number: u64,
    /// The module that made the id, or its listener.
    pub(crate) owner: Option<Name<56>>,
    pub(crate) since: Instant<Monotonic>,
    pub(crate) device: Option<Name<64>>,
    pub(crate) port: Option<u32>,
    pub(crate) local: Option<Address>,
    pub(crate) peer: Option<Address>,
    pub(crate) sgid: Option<Gid>,
    pub(crate) dgid: Option<Gid>,
}

impl Summary {
    pub(in crate::cm) fn new(owner: Option<Name<56>>) -> Self {
        static COUNT: Atomic<u64> = Atomic::new(0);

        Self {
            number: COUNT.fetch_add(1, Relaxed) + 1,
            owner,
            since: Instant::now(),
            device: None,
            port: None,
            local: None,
            peer: None,
            sgid: None,
            dgid: None,
        }
    }

    /// Notes the addresses that a call was given, in case it fails.
    pub(in crate::cm) fn aim(&mut self, local: Option<&SockAddr>, peer: Option<&SockAddr>) {
        [self.local, self.peer] = [local, peer].map(|it| Address::of(it?.ip(), it?.ib()));
    }

    /// Copies from an id whose address is not being resolved.
    pub(in crate::cm) fn observe(&mut self, id: &IdRef) {
        let gids = id.gids();
        self.device = id.device().map(|it| it.name());
        self.port = id.port();
        self.local = Address::of(id.local_addr(), id.local_ib_addr());
        self.peer = Address::of(id.peer_addr(), id.peer_ib_addr());
        self.sgid = gids.map(|it| it.sgid);
        self.dgid = self.peer.and(gids).map(|it| it.dgid);
    }
}
