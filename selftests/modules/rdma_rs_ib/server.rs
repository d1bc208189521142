// SPDX-License-Identifier: GPL-2.0

//! A listener that obeys the order in each request.

use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_cm_rs::cm::{
    ConnParams,
    ConnectRequest,
    ConnectionHandler,
    Event,
    Id,
    ListenHandler, //
};

use crate::{
    address::Address,
    control::Args,
    world::{
        self,
        numbers,
        text,
        World, //
    },
};

struct Server(Arc<World>);

pub(crate) fn listen(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let addr = args.parse()?;
    let endpoint = world::endpoint(world, "listener", args.next() == Some("ud"))?;
    let bound = match addr {
        Address::Ip(addr) => endpoint.bind(addr)?,
        Address::Ib(addr) => endpoint.bind_ib(addr)?,
        Address::None => return Err(EINVAL),
    };
    world.note_id("listener", "bound", &bound);
    let listener = bound.listen(16, Server(world.clone()))?;
    Ok(world.kept.lock().listeners.push(listener, GFP_KERNEL)?)
}

pub(crate) fn answer(world: &Arc<World>, order: &str) -> Result {
    let request = world.kept.lock().request.take().ok_or(ENOENT)?;
    obey(world, request, order)
}

fn obey(world: &Arc<World>, mut request: ConnectRequest, order: &str) -> Result {
    if let Some(how) = numbers(order, "reject", 10) {
        world::reject(request, how, ConnectRequest::reject)?;
    } else if let Some((len, _)) = numbers(order, "accept", 10) {
        let id = Id::clone(&request);
        world::make_qp(world, "server", id, |init, h| request.create_qp(init, h))?;
        let data = world::alphabet(len.into())?;
        let params = ConnParams::new().private_data(&data);
        request.accept(&params, Server(world.clone()))?.detach();
    } else if order == "hold" {
        world.kept.lock().request = Some(request);
    }
    Ok(())
}

impl ListenHandler for Server {
    fn request(&mut self, request: ConnectRequest, data: &[u8]) {
        let world = &self.0;
        let Some((head, order)) = data.split_first_chunk() else {
            return;
        };
        let (head, order) = (u16::from_be_bytes(*head), text(order));
        world.note_id("server", "request", &request);
        let result = world
            .remember("server", &request)
            .and_then(|()| obey(world, request, order));
        // This comes last, so that a test that has seen it finds a held request.
        world.note(fmt!("server data {} {head:04x} {order}", data.len()));
        if let Err(error) = result {
            world.note_end("server", &error.into());
        }
    }

    fn event(&mut self, _: &Id, event: Event<'_>) {
        if let Event::Closing(reason) = event {
            self.0.note_end("listener", reason);
        }
    }
}

impl ConnectionHandler for Server {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        match event {
            Event::Established(reply) => self.0.note_established("server", id, reply),
            Event::Closing(reason) => self.0.note_end("server", reason),
            _ => {}
        }
    }
}
