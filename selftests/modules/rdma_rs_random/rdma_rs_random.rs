// SPDX-License-Identifier: GPL-2.0

//! Makes random calls of the safe API, from tasks and from every kind of callback.
//!
//! A call takes its handles from shared pools, and leaves there what it makes. Any call may fail,
//! but a message that arrives must be one that was sent.
//!
//! - `start SEED`: start two subscribers that make calls until after the module's exit function.
//! - `run`: make calls in this task until `stop`.
//! - `missing`: print the kinds of call and callback that have not yet happened.
//!
//! When the last handler is gone, the counts go to the kernel's log.

#![forbid(unsafe_code)]

#[path = "../common/control.rs"]
mod control;

mod calls;
mod handlers;
mod ids;
mod messages;
mod objects;
mod pool;
mod world;

use calls::Context;
use control::{
    Args,
    Control,
    Reply, //
};
use handlers::Runner;
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};
use rdma_cm_rs::gid_cache::Subscription;
use world::World;

module! {
    type: Random,
    name: "rdma_rs_random",
    description: "Makes random calls of rdma_cm_rs",
    license: "GPL",
}

struct Random {
    _control: Control<Commands>,
}

impl kernel::Module for Random {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _control: Control::new(c"rdma_rs_random", Commands(World::new()?))?,
        })
    }
}

struct Commands(Arc<World>);

impl Drop for Commands {
    fn drop(&mut self) {
        let world = &self.0;
        world.exited.store(true, Relaxed);
        // Otherwise the handles stay in use while the unloading revokes them, and a runner does it.
        if world.one_in(2) || world.runners.load(Relaxed) == 0 {
            world.pools.close();
        }
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let world = &self.0;
        match args.word()? {
            "start" => {
                world.seed(args.parse()?);
                for _ in 0..2 {
                    let runner = Subscription::new(Runner(world.clone()))?;
                    world.pools.runners.put(world, runner);
                }
            }
            "run" => {
                while !world.stopped.load(Relaxed) && !current!().signal_pending() {
                    calls::pause_and_step(world, Context::Task);
                }
            }
            "stop" => world.stopped.store(true, Relaxed),
            "missing" => world
                .counts()
                .filter(|(_, count)| count.made.load(Relaxed) == 0)
                .for_each(|(name, _)| reply.line(fmt!("{name}"))),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
