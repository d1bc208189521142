// SPDX-License-Identifier: GPL-2.0

//! Drives the connection manager for the `cm_*.sh` tests.
//!
//! Ids are made in the namespace of the task that sends the command. The commands are in
//! [`Commands::command`]; what a listener does is in `server.rs`.

mod checks;
mod client;
#[path = "../common/control.rs"]
mod control;
mod flush;
mod reopen;
mod server;
mod world;

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
};

use control::{
    Args,
    Control,
    Reply, //
};
use world::World;

module! {
    type: CmTest,
    name: "rdma_rs_cm",
    description: "Tests of rdma_cm_rs's connection manager",
    license: "GPL",
}

struct CmTest {
    _control: Control<Commands>,
}

impl kernel::Module for CmTest {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let _control = Control::new(c"rdma_rs_cm", Commands(World::new()?))?;
        Ok(Self { _control })
    }
}

struct Commands(Arc<World>);

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let world = &self.0;
        match args.word()? {
            "listen" => server::listen(world, args)?,
            "held" => server::held(world, args, reply)?,
            "connect" => client::connect(world, args, reply)?,
            "repeat" => client::repeat(world, args, reply)?,
            "overlap" => client::overlap(world, args)?,
            "abort" => client::abort(world, args)?,
            "quit" => flush::quit(args, reply)?,
            "join" => client::join(world, args, reply)?,
            "misuse" => checks::misuse(world, args, reply)?,
            "states" => checks::states(args, reply)?,
            "reopen" => reopen::reopen(args, reply)?,
            "log" => world.print_log(reply),
            "count" => reply.line(fmt!("{}", world.count(args.word()?))),
            "handlers" => reply.line(fmt!("{}", world::HANDLERS.load(Relaxed))),
            "disconnect" => world
                .connections()
                .iter()
                .try_for_each(|c| c.disconnect())?,
            "close" => world.close_connections()?,
            "detach" => world.detach(),
            "reset" => world.reset()?,
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        // Handlers hold the world, so its handles have to be dropped by hand.
        let _ = self.0.reset();
    }
}
