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

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod calls;
mod handlers;
mod ids;
mod messages;
mod objects;
mod pool;
mod world;

use calls::*;
use handlers::*;
use harness::*;
use world::*;

module! {
    type: TestModule,
    name: "rdma_rs_random",
    description: "Makes random calls of rdma_cm_rs",
    license: "GPL",
}

struct Commands(Arc<World>);

impl Commands {
    fn new() -> Result<Self> {
        World::new().map(Self)
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        let world = &self.0;
        world.exited.up();
        // Otherwise the handles stay in use while the unloading revokes them, and a runner does it.
        if world.one_in(2) || world.runners.get() == 0 {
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
                    let runner = Subscription::new(runner(world)?)?;
                    world.pools.runners.put(world, runner);
                }
            }
            "run" => {
                while world.stopped.get() == 0 && !current!().signal_pending() {
                    calls::pause_and_step(world, Context::Task);
                }
            }
            "stop" => _ = world.stopped.up(),
            "missing" => world
                .counts()
                .filter(|(_, count)| count.made.get() == 0)
                .for_each(|(name, _)| reply.line(fmt!("{name}"))),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
