// SPDX-License-Identifier: GPL-2.0

//! Commands that connect. ORDER is the request's private data, or `len:N` for N bytes of the
//! alphabet.

use core::net::SocketAddr;

use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        delay::fsleep,
        Delta, //
    },
};
use rdma_cm_rs::{
    cm::{
        self,
        CloseReason,
        ConnParams,
        Connection,
        Id,
        MulticastMode,
        RouteResolved, //
    },
    compat::EISCONN,
    verbs::{
        Qp,
        QpState,
        QpType, //
    },
};

use crate::{
    control::{
        Args,
        Reply, //
    },
    world::{
        self,
        text,
        Traffic,
        Watcher,
        World,
        ALPHABET,
        TIMEOUT, //
    },
};

/// Short, since ib_core can take all of it over a veth pair.
const ADDRESS_TIMEOUT: Delta = Delta::from_secs(1);

fn private_data(order: &str) -> Result<&[u8]> {
    match order.strip_prefix("len:") {
        Some(len) => ALPHABET
            .get(..len.parse().map_err(|_| EINVAL)?)
            .ok_or(EINVAL),
        None => Ok(order.as_bytes()),
    }
}

pub(crate) fn route(kind: &str, dst: SocketAddr) -> Result<RouteResolved> {
    world::endpoint(kind)?
        .resolve_addr(None, dst, ADDRESS_TIMEOUT)?
        .resolve_route(TIMEOUT)
}

pub(crate) fn create_qp(world: &Arc<World>, route: &mut RouteResolved) -> Result<Qp<Traffic>> {
    world::with_qp_parts(world, Id::clone(route), |init, h| route.create_qp(init, h))
}

fn print_reply(answer: &cm::Reply, reply: &mut Reply) {
    let data = answer.private_data();
    reply.line(fmt!("established {} {}", data.len(), text(data)));
    if let Some(peer) = answer.datagram() {
        let dgid = peer
            .ah_attr
            .global_route()
            .map(|route| world::ip(route.dgid));
        reply.line(fmt!("{dgid:?} {} {:#x}", peer.qp_num, peer.qkey));
    }
}

pub(crate) fn print_reason(reason: &CloseReason, reply: &mut Reply) {
    match reason {
        CloseReason::Rejected(r) => reply.line(fmt!(
            "{:?} {} {} {}",
            r.kind(),
            r.status(),
            r.private_data().len(),
            r.consumer_data().map_or("-", text)
        )),
        reason => reply.line(fmt!("{reason}")),
    }
}

/// `connect rc|ud ADDRESS ORDER [OPTION]...`: connects, prints the outcome, keeps the connection.
///
/// | Option | Effect |
/// |---|---|
/// | `src=ADDRESS`, `ms=TIMEOUT` | |
/// | `own` | uses a QP of its own |
/// | `then=WHAT` | see [`Watcher`] |
/// | `send=TEXT` | sends a message once established |
/// | `tuned` | sets every parameter and option, and prints what the path shows of them |
/// | `describe` | prints the addresses and GIDs too |
/// | `words` | prints a rejection for people |
/// | `async` | does not wait |
pub(crate) fn connect(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (kind, dst, order) = (args.word()?, args.parse()?, args.word()?);
    let mut options = KVec::new();
    for option in args {
        options.push(option.split_once('=').unwrap_or((option, "")), GFP_KERNEL)?;
    }
    let option = |name: &str| {
        options
            .iter()
            .find(|(key, _)| *key == name)
            .map(|&(_, value)| value)
    };
    let src = option("src")
        .map(str::parse)
        .transpose()
        .map_err(|_| EINVAL)?;
    let ms = option("ms").and_then(|ms| ms.parse().ok());
    let timeout = ms.map_or(TIMEOUT, Delta::from_millis);

    let endpoint = world::endpoint(kind)?;
    let mut params = ConnParams::new().private_data(private_data(order)?);
    if option("tuned").is_some() {
        endpoint.set_service_type(40)?;
        endpoint.set_ack_timeout(20)?;
        endpoint.set_min_rnr_timer(5)?;
        params = params.initiator_depth(3).responder_resources(2);
        params = params.retry_count(5).rnr_retry_count(6).flow_control(false);
    }
    let mut route = endpoint
        .resolve_addr(src, dst, ADDRESS_TIMEOUT)?
        .resolve_route(TIMEOUT)?;
    if let (Some(_), Some(path)) = (option("tuned"), route.path()) {
        reply.line(fmt!("{} {}", path.traffic_class(), path.packet_life_time()));
    }
    let qp = if kind == "ud" {
        None
    } else if option("own").is_some() {
        let qp = world::own_qp(world, &route, QpType::Rc, &[QpState::Init])?;
        route.use_qp(&qp)?;
        Some(qp)
    } else {
        Some(create_qp(world, &mut route)?)
    };
    let watcher = Watcher::new(world, "client", option("then").unwrap_or(""), qp.clone())?;

    if option("async").is_some() {
        let mut kept = world.kept.lock();
        let connection = route.connect(&params, watcher)?;
        return Ok(kept.connections.push(connection, GFP_KERNEL)?);
    }
    match route.connect_wait(&params, watcher, timeout) {
        Ok((connection, answer)) => {
            print_reply(&answer, reply);
            if option("describe").is_some() {
                reply.line(fmt!("{}", &*world::describe(&connection)?));
            }
            if let (Some(message), Some(qp)) = (option("send"), qp) {
                let mut buffer = KVec::new();
                buffer.extend_from_slice(message.as_bytes(), GFP_KERNEL)?;
                qp.post_send(buffer)?;
                // Harmless on an established connection.
                connection.notify_established();
            }
            world.keep(connection)?;
        }
        Err(reason) if option("words").is_some() => reply.line(fmt!("{reason}")),
        Err(reason) => print_reason(&reason, reply),
    }
    Ok(())
}

/// `repeat ADDRESS ORDER COUNT`: prints how many of COUNT connects the consumer rejected.
pub(crate) fn repeat(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (dst, order, count): (_, _, u32) = (args.parse()?, args.word()?, args.parse()?);
    let params = ConnParams::new().private_data(private_data(order)?);
    let mut rejected = 0u32;
    for _ in 0..count {
        let mut route = route("rc", dst)?;
        create_qp(world, &mut route)?;
        match route.connect_wait(&params, (), TIMEOUT) {
            Err(CloseReason::Rejected(r)) if r.consumer_data().is_some() => rejected += 1,
            Err(reason) => print_reason(&reason, reply),
            Ok(_) => return Err(EISCONN),
        }
    }
    reply.line(fmt!("{rejected}"));
    Ok(())
}

fn start(world: &Arc<World>, mut route: RouteResolved, order: &[u8]) -> Result<Connection> {
    create_qp(world, &mut route)?;
    let watcher = Watcher::new(world, "client", "", None)?;
    Ok(route.connect(&ConnParams::new().private_data(order), watcher)?)
}

/// `overlap ADDRESS ORDER COUNT`: starts COUNT connects, and waits for no step of any.
pub(crate) fn overlap(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (dst, order, count): (_, _, u32) = (args.parse()?, args.word()?, args.parse()?);
    for _ in 0..count {
        let world = world.clone();
        let mut data = KVec::new();
        data.extend_from_slice(private_data(order)?, GFP_KERNEL)?;
        world::endpoint("rc")?.resolve_then(None, dst, ADDRESS_TIMEOUT, move |route| {
            let connection = route.and_then(|route| start(&world, route, &data));
            if let Err(error) = connection.and_then(|connection| world.keep(connection)) {
                world.note(fmt!("client-error {error:?}"));
            }
        })?;
    }
    Ok(())
}

/// `abort ADDRESS ORDER COUNT`: closes COUNT connects, each a little later than the last.
pub(crate) fn abort(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (dst, order, count): (_, _, i64) = (args.parse()?, args.word()?, args.parse()?);
    for round in 0..count {
        let connection = start(world, route("rc", dst)?, private_data(order)?)?;
        fsleep(Delta::from_micros(round * round * 50));
        connection.close();
        connection.wait_closed()?;
    }
    Ok(())
}

/// `join ADDRESS GROUP full|send-only`: joins from ADDRESS, and keeps the membership.
pub(crate) fn join(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (addr, group) = (args.parse()?, args.parse()?);
    let mode = match args.word()? {
        "full" => MulticastMode::Full,
        _ => MulticastMode::SendOnly,
    };
    let watcher = Watcher::new(world, "member", "", None)?;
    let bound = world::endpoint("ud")?.bind(addr)?;
    let (membership, answer) = bound.join_multicast(group, mode, watcher, TIMEOUT)?;
    print_reply(&answer, reply);
    world.keep(membership)
}
