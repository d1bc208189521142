// SPDX-License-Identifier: GPL-2.0

//! The first release's Rust samples, tutorial and outside consumer, in one module.
//!
//! This is frozen. If a change to the crate breaks it, it breaks users too: mend the crate.

#![forbid(unsafe_code)]

mod client;
mod echo;
mod gids;
mod ud_echo;

use core::net::{
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::prelude::*;
use rdma_cm_rs::{
    cm::*,
    device::Registration, //
};

module! {
    type: Released,
    name: "rdma_rs_released",
    description: "Rust consumers of the first release",
    license: "GPL",
    params: {
        port: u16 {
            default: 7470,
            description: "Port of both echo servers",
        },
        max_connections: u32 {
            default: 16,
            description: "Connections to serve at once",
        },
        address: u32 {
            default: 0,
            description: "IPv4 address of a server to greet on that port",
        },
    },
}

struct Released {
    _connection: Option<Connection>,
    _listeners: [Listener; 2],
    _datagrams: ud_echo::Server,
    _logger: Registration<gids::Logger>,
}

impl kernel::Module for Released {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let ip = Ipv4Addr::from(module_parameters::address.value());
        let port = module_parameters::port.value();
        let _listeners = [
            echo::listen(Ipv4Addr::UNSPECIFIED.into())?,
            echo::listen(Ipv6Addr::UNSPECIFIED.into())?,
        ];
        let _connection = (!ip.is_unspecified())
            .then(|| client::greet((ip, port).into()))
            .transpose()
            .inspect_err(|reason| pr_err!("{ip:?} port {port}: {reason}\n"))?;
        Ok(Self {
            _connection,
            _listeners,
            _datagrams: ud_echo::Server::new()?,
            _logger: Registration::new(gids::Logger)?,
        })
    }
}
