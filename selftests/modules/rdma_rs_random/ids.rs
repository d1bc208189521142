// SPDX-License-Identifier: GPL-2.0

//! The calls of the connection manager.

use crate::*;
use core::hint::black_box;

const TIMEOUT: Delta = Delta::from_millis(300);

/// Its longest slices are more than any message carries.
static DATA: [u8; 256] = [0x5a; 256];

fn data(world: &World) -> &'static [u8] {
    &DATA[..world.pick(&[0, 0, 1, 8, 8, 56, 56, 256])]
}

fn params(world: &World) -> ConnParams<'static> {
    ConnParams::new().private_data(data(world))
}

pub(crate) fn is_iwarp(id: &Id) -> bool {
    id.device().and_then(|device| device.transport(1)) == Ok(Transport::Iwarp)
}

/// Now and then lets other calls get at `id` while this one goes on.
fn expose(world: &World, id: &Id) {
    if world.one_in(3) {
        world.pools.ids.put(world, id.clone());
    }
}

fn keep(world: &World, connection: Connection) {
    expose(world, &connection);
    world.pools.connections.put(world, connection);
}

pub(crate) fn new_id(world: &Arc<World>) -> Outcome {
    let qp_type = world.pick(&[QpType::Rc, QpType::Rc, QpType::Rc, QpType::Ud]);
    let endpoint = Endpoint::new::<TestModule>(qp_type)?;
    expose(world, &endpoint);
    world.pools.endpoints.put(world, (endpoint, qp_type));
    Ok(())
}

pub(crate) fn set_options(world: &Arc<World>) -> Outcome {
    let id = world.pools.ids.share(world)?;
    id.set_service_type(world.pick(&[0, 32]))?;
    id.set_min_rnr_timer(world.pick(&[1, 12, 32]))?;
    Ok(id.set_ack_timeout(world.pick(&[14, 18, 32]))?)
}

pub(crate) fn bind(world: &Arc<World>) -> Outcome {
    let (endpoint, qp_type) = world.pools.endpoints.take(world)?;
    let bound = endpoint.bind((world.host(), 0).into())?;
    world.pools.bound.put(world, (bound, qp_type));
    Ok(())
}

pub(crate) fn listen(world: &Arc<World>) -> Outcome {
    let (bound, qp_type) = world.pools.bound.take(world)?;
    let listener = bound.listen(world.pick(&[1, 8]), watcher(world, None)?)?;
    let services = world.pools.services(qp_type);
    services.put(world, Id::clone(&listener));
    world.pools.listeners.put(world, listener);
    Ok(())
}

pub(crate) fn join_multicast(world: &Arc<World>) -> Outcome {
    let bound = Endpoint::new::<TestModule>(QpType::Ud)?.bind((world.host(), 0).into())?;
    expose(world, &bound);
    let mode = world.pick(&[MulticastMode::Full, MulticastMode::SendOnly]);
    let watcher = watcher(world, None)?;
    let (membership, reply) =
        bound.join_multicast(objects::GROUP.into(), mode, watcher, TIMEOUT)?;
    keep_address(world, reply);
    keep(world, membership);
    Ok(())
}

fn keep_address(world: &World, reply: cm::Reply) {
    if let Some(peer) = reply.into_datagram() {
        world.pools.addresses.put(world, peer.ah_attr);
    }
}

/// Returns a new id and where to take it: if possible, to a listener that was open just now.
fn journey(world: &World) -> Result<(Endpoint, SocketAddr), Miss> {
    let (endpoint, qp_type) = world.pools.endpoints.take(world)?;
    let services = world.pools.services(qp_type);
    let open = (0..3).find_map(|_| services.share(world).ok()?.local_addr());
    Ok((endpoint, open.unwrap_or((world.host(), 9).into())))
}

pub(crate) fn resolve_addr(world: &Arc<World>) -> Outcome {
    let (endpoint, to) = journey(world)?;
    let resolved = endpoint.resolve_addr(None, to, TIMEOUT)?;
    world.pools.resolved.put(world, resolved);
    Ok(())
}

pub(crate) fn resolve_route(world: &Arc<World>) -> Outcome {
    let route = world.pools.resolved.take(world)?.resolve_route(TIMEOUT)?;
    world.pools.routes.put(world, route);
    Ok(())
}

pub(crate) fn resolve_then(world: &Arc<World>) -> Outcome {
    let (endpoint, to) = journey(world)?;
    let world = world.clone();
    Ok(endpoint.resolve_then(None, to, TIMEOUT, move |route| {
        if let Ok(route) = route {
            world.pools.routes.put(&world, route);
        }
        handlers::enter(&world, Callback::Resolved, Context::Handler);
    })?)
}

/// Gives `id` a queue pair, now and then one of the caller's own, and returns the id's handler.
fn equip(world: &Arc<World>, id: &mut impl Unequipped) -> Result<Actor, Miss> {
    let queues = objects::queues_on(world, &*id.device()?)?;
    let (traffic, own) = (traffic(world, &queues, Some(id))?, world.one_in(3));
    let qp = id.equip(
        &objects::init(world, &queues),
        traffic,
        own.then_some(QpType::Rc),
    )?;
    let watcher = watcher(world, Some((&qp, own)))?;
    objects::receive(world, &qp, GFP_KERNEL)?;
    world.pools.connected_qps.put(world, (qp, Id::clone(id)));
    Ok(watcher)
}

pub(crate) fn connect(world: &Arc<World>) -> Outcome {
    let mut route = world.pools.routes.take(world)?;
    let watcher = equip(world, &mut route)?;
    keep(world, route.connect(&params(world), watcher)?);
    Ok(())
}

pub(crate) fn connect_wait(world: &Arc<World>) -> Outcome {
    let mut route = world.pools.routes.take(world)?;
    let watcher = equip(world, &mut route)?;
    let (connection, reply) = route.connect_wait(&params(world), watcher, TIMEOUT)?;
    keep_address(world, reply);
    keep(world, connection);
    Ok(())
}

pub(crate) fn answer(world: &Arc<World>, mut request: ConnectRequest) -> Outcome {
    expose(world, &request);
    if world.one_in(6) {
        return Ok(request.reject(data(world), RejectReason::CONSUMER_DEFINED)?);
    }
    let watcher = equip(world, &mut request)?;
    let connection = request.accept(&params(world), watcher)?;
    keep(world, connection);
    Ok(())
}

pub(crate) fn answer_request(world: &Arc<World>) -> Outcome {
    answer(world, world.pools.requests.take(world)?)
}

pub(crate) fn answer_response(world: &Arc<World>) -> Outcome {
    let (response, qp) = world.pools.responses.take(world)?;
    if world.one_in(4) {
        return Ok(response.reject(data(world), RejectReason::CONSUMER_DEFINED)?);
    }
    make_ready(&response, &qp)?;
    Ok(response.accept()?)
}

pub(crate) fn notify_established(world: &Arc<World>) -> Outcome {
    world.pools.connections.share(world)?.notify_established();
    Ok(())
}

pub(crate) fn disconnect(world: &Arc<World>) -> Outcome {
    Ok(world.pools.connections.share(world)?.disconnect()?)
}

pub(crate) fn detach(world: &Arc<World>) -> Outcome {
    world.pools.connections.take(world)?.detach();
    Ok(())
}

pub(crate) fn read_id(world: &Arc<World>) -> Outcome {
    let id = world.pools.ids.share(world)?;
    black_box((id.local_addr(), id.peer_addr(), id.port(), id.gids()));
    black_box((id.path(), id.close_reason(), id.qp_attr(QpState::Rtr).ok()));
    Ok(id.source_entry().map(drop)?)
}

pub(crate) fn close_id(world: &Arc<World>) -> Outcome {
    world.pools.ids.share(world)?.close();
    Ok(())
}

pub(crate) fn wait_for_id(world: &Arc<World>) -> Outcome {
    let id = world.pools.ids.take(world)?;
    id.close();
    Ok(id.wait_closed()?)
}
