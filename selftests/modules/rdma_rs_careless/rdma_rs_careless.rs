// SPDX-License-Identifier: GPL-2.0

//! A consumer that does, in safe Rust, what a careful one would not.
//!
//! Every handle that it makes goes into one bag. The commands:
//!
//! - `register`, `subscribe`: start a client, or a subscription.
//! - `hoard`: start a client that keeps everything it can make from a device, also past `remove`.
//! - `poke`: use what was hoarded, and print how that went.
//! - `listen ADDRESS BACKLOG echo|accept|keep|hold|drop`: what to do with requests is in [`Policy`].
//! - `answer`: accept the held requests, and print how many there were.
//! - `connect ADDRESS HOW FIRST LAST MS`: connect to `bad_peer serve` with each length.
//! - `pair ADDRESS`: listen, connect to that listener, send a message and close the client.
//! - `on CALLBACK release|sleep`: the next such callback empties the bag, or takes its time.
//! - `release`: empty the bag. `forget`: leak its contents, and print their address.
//! - `count CALLBACK|live`: print how often it ran, or how many handlers have not been dropped.
//! - `allocate N`: make N small allocations.

#![forbid(unsafe_code)]

#[path = "../common/control.rs"]
mod control;

mod connections;
mod devices;
mod stage;

use connections::Policy;
use control::{
    Args,
    Control,
    Reply, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use stage::Stage;

module! {
    type: Careless,
    name: "rdma_rs_careless",
    description: "A careless consumer of rdma_cm_rs",
    license: "GPL",
}

struct Careless {
    _control: Control<Commands>,
}

impl kernel::Module for Careless {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let commands = Commands(Stage::new()?);
        Ok(Self {
            _control: Control::new(c"rdma_rs_careless", commands)?,
        })
    }
}

struct Commands(Arc<Stage>);

impl Drop for Commands {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let stage = &self.0;
        match args.word()? {
            "register" => devices::register(stage, false)?,
            "hoard" => devices::register(stage, true)?,
            "subscribe" => devices::subscribe(stage)?,
            "poke" => devices::poke(stage, reply),
            "listen" => {
                let (address, backlog) = (args.parse()?, args.parse()?);
                let policy: Policy = args.parse()?;
                stage.keep(connections::listen(stage, address, backlog, policy)?)?;
            }
            "answer" => reply.line(fmt!("{}", connections::answer(stage))),
            "connect" => connections::connect(stage, args, reply)?,
            "pair" => connections::pair(stage, args.parse()?)?,
            "on" => stage.plan(args.parse()?, args.parse()?),
            "release" => stage.release(),
            "forget" => reply.line(fmt!("{:x}", stage.forget()?)),
            "count" => match args.word()? {
                "live" => reply.line(fmt!("{}", stage.live())),
                callback => reply.line(fmt!("{}", stage.count(callback.parse()?))),
            },
            "allocate" => {
                for i in 0..args.parse::<u32>()? {
                    drop(core::hint::black_box(KBox::new(i, GFP_KERNEL)));
                }
            }
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
