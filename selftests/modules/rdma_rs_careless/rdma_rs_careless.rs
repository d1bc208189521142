// SPDX-License-Identifier: GPL-2.0

//! A consumer that does, in safe Rust, what a careful one would not.
//!
//! It keeps, drops and forgets its handles, all of which go into one bag:
//!
//! - `register`, `subscribe`: start a client, or a subscription.
//! - `hoard`: start a client that keeps everything it can make from a device, also past `remove`.
//! - `poke`: use what was hoarded, and print how that went.
//! - `listen ADDRESS BACKLOG POLICY`: see [`connections::listen`].
//! - `answer`: accept the held requests, and print how many there were.
//! - `connect ADDRESS HOW FIRST LAST MS`: connect to `bad_peer serve` with each length.
//! - `pair ADDRESS`: listen, connect to that listener, send a message and close the client.
//! - `on CALLBACK release|sleep`: the next such callback empties the bag, or takes its time.
//! - `release`: empty the bag. `forget`: leak its contents, and print their address.
//! - `count CALLBACK|live`: print how often it ran, or how many handlers have not been dropped.
//! - `count overflow`: print how many requests the listeners have heard that they had no room for.
//! - `allocate N`: make N small allocations.
//! - `hold NETDEV`, `forget-clones COUNT`, `let-go`: take a reference, leak clones of it, drop it.
//!
//! Its callbacks get in each other's way, and in the way of teardown. `ROLE` is a [`role::Role`].
//! What has to be read after the module is gone goes to the kernel's log.
//!
//! - `crowd ADDRESS COUNT wait|drop|reconnect...`: open connections with those habits.
//! - `duel ADDRESS ROLE ROLE`: two callbacks that run at once, and drop each other's handle.
//! - `stall ADDRESS ROLE`: a callback that does not return until `resume`. `stalled` counts them.
//! - `revive ADDRESS ROLE`: something that makes its successor when it ends.
//! - `redial ADDRESS`: a client that dials again whenever it is closed.
//! - `notify ADDRESS ROUNDS`: accept, notify and close. Prints the slowest close in milliseconds.
//! - `attach ADDRESS ROUNDS`: attach queue pairs to one group, detach them and drop them.
//! - `group-mac ADDRESS GROUP`: join, and print the MAC of the group's address.

#![forbid(unsafe_code)]

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod connections;
mod crowd;
mod devices;
mod duel;
mod multicast;
mod notify;
mod revive;
mod role;
mod stage;

use harness::*;
use rdma_cm_rs::net::{
    Namespace,
    NetDevice, //
};
use role::*;
use stage::Stage;

module! {
    type: TestModule,
    name: "rdma_rs_careless",
    description: "A careless consumer of rdma_cm_rs",
    license: "GPL",
}

struct Commands {
    stage: Arc<Stage>,
    netdev: Bag<ARef<NetDevice>>,
}

impl Commands {
    fn new() -> Result<Self> {
        let (stage, netdev) = (Stage::new()?, Bag::new()?);
        Ok(Self { stage, netdev })
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        stage::EXITED.up();
        self.stage.release();
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let stage = &self.stage;
        match args.word()? {
            "register" => devices::register(stage, false)?,
            "hoard" => devices::register(stage, true)?,
            "subscribe" => stage.keep(Subscription::new(stage::actor(stage)?)?)?,
            "poke" => devices::poke(stage, reply),
            "listen" => stage.keep(connections::listen(
                stage,
                args.parse()?,
                args.parse()?,
                args.word()?,
            )?)?,
            "answer" => reply.line(fmt!("{}", connections::answer(stage))),
            "connect" => connections::connect(stage, args, reply)?,
            "pair" => connections::pair(stage, args.parse()?)?,
            "on" => stage.plan(args.word()?, args.has("sleep"))?,
            "release" => stage.release(),
            "forget" => reply.line(fmt!("{:x}", stage.forget()?)),
            "count" => reply.line(fmt!("{}", stage.count(args.word()?)?)),
            "allocate" => {
                for i in 0..args.parse::<u32>()? {
                    drop(core::hint::black_box(KBox::new(i, GFP_KERNEL)));
                }
            }
            "hold" => {
                let name = CString::try_from_fmt(fmt!("{}", args.word()?))?;
                let netdev = NetDevice::by_name(Namespace::initial(), &name)?;
                self.netdev.put(netdev)?;
            }
            "forget-clones" => {
                for _ in 0..args.parse::<u32>()? {
                    core::mem::forget(self.netdev.newest()?);
                }
            }
            "let-go" => drop(self.netdev.take()),
            "crowd" => crowd::gather(args.parse()?, args.parse()?, args)?,
            "duel" => duel::duel(args.parse()?, [args.parse()?, args.parse()?])?,
            "stall" => duel::stall(stage, args.parse()?, args.parse()?)?,
            "stalled" => reply.line(fmt!("{}", stage.stalled)),
            "resume" => _ = stage.resumed.up(),
            "revive" => revive::revive(stage, args.parse()?, args.parse()?)?,
            "redial" => revive::redial(stage, args.parse()?)?,
            "notify" => reply.line(fmt!("{}", notify::run(args.parse()?, args.parse()?)?)),
            "attach" => multicast::attach(args.parse()?, args.parse()?)?,
            "group-mac" => multicast::group_mac(args.parse()?, args.parse()?, reply)?,
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
