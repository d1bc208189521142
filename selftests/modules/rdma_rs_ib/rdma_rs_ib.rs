// SPDX-License-Identifier: GPL-2.0

//! An InfiniBand client and server in safe Rust.
//!
//! `selftests/lib/infiniband.sh` describes the commands and the log, which are those of
//! `rdma_rs_ib_c`. One more is its own: `misuse` prints each bad argument that is not refused.

#![forbid(unsafe_code)]

mod address;
mod client;
#[path = "../common/control.rs"]
mod control;
mod misuse;
mod server;
mod world;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use control::{
    Args,
    Control,
    Reply, //
};
use world::World;

module! {
    type: IbTest,
    name: "rdma_rs_ib",
    description: "An InfiniBand client and server in Rust, for tests",
    license: "GPL",
}

struct IbTest {
    _control: Control<Commands>,
}

impl kernel::Module for IbTest {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let _control = Control::new(c"rdma_rs_ib", Commands(World::new()?))?;
        Ok(Self { _control })
    }
}

struct Commands(Arc<World>);

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let world = &self.0;
        match args.word()? {
            "listen" => server::listen(world, args)?,
            "answer" => server::answer(world, args.word()?)?,
            "connect" => client::connect(world, args)?,
            "send" => client::send(world, args.word()?)?,
            "disconnect" => client::disconnect(world)?,
            "ah" => address::command(world, args, reply)?,
            "misuse" => misuse::check(reply)?,
            "log" => world.print_log(reply),
            "close" => world.close()?,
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
