// SPDX-License-Identifier: GPL-2.0

//! A consumer whose callbacks get in each other's way, and in the way of teardown.
//!
//! `ROLE` is a [`Role`]. What has to be read after the module is gone goes to the kernel's log.
//!
//! - `crowd ADDRESS COUNT wait|drop|reconnect...`: open connections with those habits.
//! - `duel ADDRESS ROLE ROLE`: two callbacks that run at once, and drop each other's handle.
//! - `stall ADDRESS ROLE`: a callback that does not return until `resume`. `stalled` counts them.
//! - `revive ADDRESS ROLE`: something that makes its successor when it ends.
//! - `redial ADDRESS`: a client that dials again whenever it is closed.
//! - `notify ADDRESS ROUNDS`: accept, notify and close. Prints the slowest close in milliseconds.
//! - `attach ADDRESS ROUNDS`: attach queue pairs to one group, detach them and drop them.
//! - `group-mac ADDRESS GROUP`: join, and print the MAC of the group's address.
//! - `hold NETDEV`, `forget COUNT`, `let-go`: take a reference, leak clones of it, drop it.

#![forbid(unsafe_code)]

#[path = "../common/control.rs"]
mod control;

mod crowd;
mod duel;
mod links;
mod multicast;
mod notify;
mod revive;
mod role;
mod stage;

use control::{
    Args,
    Control,
    Reply, //
};
use core::mem;
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        atomic::Relaxed,
        Arc, //
    }, //
};
use rdma_cm_rs::net::{
    Namespace,
    NetDevice, //
};
use role::Role;
use stage::{
    Slot,
    Stage, //
};

module! {
    type: CrowdModule,
    name: "rdma_rs_crowd",
    description: "A consumer of rdma_cm_rs whose callbacks wait for each other",
    license: "GPL",
}

struct CrowdModule {
    _control: Control<Commands>,
}

impl kernel::Module for CrowdModule {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let commands = Commands {
            stage: Stage::new()?,
            netdev: Slot::new()?,
        };
        Ok(Self {
            _control: Control::new(c"rdma_rs_crowd", commands)?,
        })
    }
}

struct Commands {
    stage: Arc<Stage>,
    netdev: Slot<ARef<NetDevice>>,
}

impl Commands {
    fn hold(&self, name: &str) -> Result {
        let name = CString::try_from_fmt(fmt!("{name}"))?;
        self.netdev
            .put(NetDevice::by_name(Namespace::initial(), &name)?);
        Ok(())
    }

    fn forget(&self, count: u32) -> Result {
        let netdev = self.netdev.get().ok_or(ENODEV)?;
        for _ in 0..count {
            mem::forget(netdev.clone());
        }
        Ok(())
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        self.stage.release();
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let stage = &self.stage;
        match args.word()? {
            "crowd" => crowd::gather(args.parse()?, args.parse()?, args)?,
            "duel" => duel::duel(args.parse()?, [args.parse::<Role>()?, args.parse()?])?,
            "stall" => duel::stall(stage, args.parse()?, args.parse()?)?,
            "stalled" => reply.line(fmt!("{}", stage.stalled.load(Relaxed))),
            "resume" => stage.resumed.store(true, Relaxed),
            "revive" => revive::revive(stage, args.parse()?, args.parse()?)?,
            "redial" => revive::redial(stage, args.parse()?)?,
            "notify" => reply.line(fmt!("{}", notify::run(args.parse()?, args.parse()?)?)),
            "attach" => multicast::attach(args.parse()?, args.parse()?)?,
            "group-mac" => multicast::group_mac(args.parse()?, args.parse()?, reply)?,
            "hold" => self.hold(args.word()?)?,
            "forget" => self.forget(args.parse()?)?,
            "let-go" => drop(self.netdev.take()),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
