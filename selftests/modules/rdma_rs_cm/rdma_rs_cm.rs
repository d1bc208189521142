// SPDX-License-Identifier: GPL-2.0

//! Drives the connection manager for the `cm_*.sh` tests.
//!
//! `selftests/lib/cm.sh` describes the commands and the log that it shares with `rdma_rs_cm_c`.
//! Each of the others is described at its function. Ids are made in the namespace of the task that
//! sends the command.

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod address;
mod checks;
mod client;
mod flush;
mod journal;
mod reopen;
mod server;
mod world;

use address::Address;
use harness::*;
use journal::*;
use world::*;

module! {
    type: TestModule,
    name: "rdma_rs_cm",
    description: "Tests of rdma_cm_rs's connection manager",
    license: "GPL",
}

struct Commands(Arc<World>);

impl Commands {
    fn new() -> Result<Self> {
        World::new().map(Self)
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let world = &self.0;
        match args.word()? {
            "listen" => server::listen(world, args)?,
            "held" => server::held(world, args, reply)?,
            "connect" => client::connect(world, args, reply)?,
            "send" => client::send(&world.clients.newest()?, args.word()?)?,
            "disconnect" => world.clients.newest()?.0.disconnect()?,
            "ah" => address::command(world, args, reply)?,
            "repeat" => client::repeat(world, args, reply)?,
            "overlap" => client::overlap(world, args)?,
            "abort" => client::abort(world, args)?,
            "join" => client::join_group(world, args, reply)?,
            "quit" => flush::quit(args, reply)?,
            "misuse" => checks::misuse(args.parse()?)?,
            "misuse-ib" => checks::misuse_infiniband()?,
            "states" => checks::states(args.parse()?, reply)?,
            "reopen" => reopen::reopen(args, reply)?,
            "log" => world.print_log(reply)?,
            "count" => reply.line(fmt!("{}", world.journal.count(args.word()?))),
            "handlers" => reply.line(fmt!("{ACTORS}")),
            "close" if args.has("all") => world.close_all()?,
            "close" => world.close_clients()?,
            "detach" => world
                .clients
                .take_all()
                .into_iter()
                .for_each(|it| it.0.detach()),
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
