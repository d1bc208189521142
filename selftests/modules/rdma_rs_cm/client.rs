// SPDX-License-Identifier: GPL-2.0

//! Commands that connect.

use crate::*;

/// Short, since ib_core can take all of it over a veth pair.
const ADDRESS_TIMEOUT: Delta = Delta::from_secs(1);

fn private_data(order: &str, options: &Args<'_>) -> Result<KVec<u8>> {
    let head = options.option("head").map(|it| u16::from_str_radix(it, 16));
    let head = head.transpose().map_err(|_| EINVAL)?.map(u16::to_be_bytes);
    let head = head.as_ref().map_or(&[][..], |it| it);
    match split(order) {
        ("len", len, _) => bytes(&[head, &alphabet(len.saturating_sub(head.len()))?]),
        _ => bytes(&[head, order.as_bytes()]),
    }
}

fn print_reply(answer: &cm::Reply, reply: &mut Reply) {
    let data = answer.private_data();
    reply.line(fmt!("established {} {}", data.len(), text(data)));
    if let Some(peer) = answer.datagram() {
        let dgid = peer.ah_attr.global_route().map(|it| address::ip(it.dgid));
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

/// Makes the path of `DLID:HOPS`.
fn own_path(numbers: &str) -> Option<IbPath> {
    let (dlid, hop_limit) = numbers.split_once(':')?;
    let mut path = IbPath::new(u16::from_str_radix(dlid, 16).ok()?);
    (path.src_path_bits, path.service_level, path.mtu, path.rate) = (1, 5, 4096, 3);
    (path.packet_life_time, path.flow_label, path.traffic_class) = (12, 7, 8);
    path.hop_limit = hop_limit.parse().ok()?;
    Some(path)
}

fn resolve(
    world: &World,
    endpoint: Endpoint,
    to: Address,
    options: &Args<'_>,
) -> Result<RouteResolved> {
    let resolved = match (options.value("src")?, to) {
        (Some(Address::Ip(from)), Address::Ip(to)) => {
            endpoint.resolve_addr(Some(from), to, ADDRESS_TIMEOUT)
        }
        (Some(Address::Ib(from)), Address::Ib(to)) => endpoint.resolve_ib_addr(Some(from), to),
        (None, Address::Ip(to)) => endpoint.resolve_addr(None, to, ADDRESS_TIMEOUT),
        (None, Address::Ib(to)) => endpoint.resolve_ib_addr(None, to),
        _ => Err(EINVAL),
    }?;
    world.journal.note_id("client", "address", &resolved);
    let route = match options.option("path") {
        Some(numbers) => resolved.set_ib_path(&own_path(numbers).ok_or(EINVAL)?),
        None => resolved.resolve_route(Delta::from_millis(
            options.value("query")?.unwrap_or(120_000),
        )),
    }?;
    world.journal.note_id("client", "route", &route);
    Ok(route)
}

fn respond(response: ConnectResponse, then: &str, qp: Option<&Qp<Actor>>) -> Result {
    match split(then).0 {
        "drop" => Ok(()),
        "reject" => reject(response, then, ConnectResponse::reject),
        _ => make_ready(&response, qp.ok_or(EINVAL)?).and_then(|()| response.accept()),
    }
}

/// A UD client greets the peer that it has found.
fn greet((pd, qp): &(Pd, Qp<Actor>), peer: &DatagramPeer) -> Result {
    let greeting = SendRequest::new(bytes(&[b"hello"])?);
    Ok(qp.post_send(greeting.to(&Ah::new(pd, &peer.ah_attr)?, peer.qp_num, peer.qkey))?)
}

/// Logs the events of a connection, and acts on them as `then` says.
fn watcher(world: &Arc<World>, then: &str, parts: Option<(Pd, Qp<Actor>)>) -> Result<Actor> {
    let (world, then) = (world.clone(), bytes(&[then.as_bytes()])?);
    Actor::new(move |call| {
        let journal = &world.journal;
        journal.note_call("client", &call);
        match call {
            Call::Response(response, reply) => {
                let result = respond(response, text(&then), parts.as_ref().map(|it| &it.1));
                journal.note(fmt!(
                    "client-response {} {result:?}",
                    text(reply.private_data())
                ));
            }
            Call::Established(id, _) if *then == *b"drop-self" => {
                drop(world.connecting.lock());
                drop(world.clients.take_all());
                journal.note(fmt!(
                    "client-waits {} {:?}",
                    id.is_closed(),
                    id.wait_closed()
                ));
            }
            Call::Established(_, reply) => {
                let peer = parts.as_ref().zip(reply.datagram());
                journal.note_failure("client", peer.map_or(Ok(()), |it| greet(it.0, it.1)));
            }
            _ => (),
        }
    })
}

/// Gives a route its queue pair, and returns that with the connection's handler.
fn prepare(
    world: &Arc<World>,
    route: &mut RouteResolved,
    qp_type: QpType,
    options: &Args<'_>,
) -> Result<(Option<Qp<Actor>>, Actor)> {
    let (own, echo) = (options.has("own").then_some(qp_type), options.has("echo"));
    let parts = (echo || qp_type == QpType::Rc).then(|| equip(world, "client", route, own, false));
    let parts = parts.transpose()?;
    let qp = parts.as_ref().map(|it| it.1.clone());
    if let Some(qp) = qp.as_ref().filter(|_| echo) {
        qp.post_recv(zeros(64)?)?;
    }
    Ok((
        qp,
        watcher(world, options.option("then").unwrap_or(""), parts)?,
    ))
}

/// Starts a connect, and keeps it.
fn start(
    world: &Arc<World>,
    mut route: RouteResolved,
    qp_type: QpType,
    data: &[u8],
    options: &Args<'_>,
) -> Result {
    let (qp, watcher) = prepare(world, &mut route, qp_type, options)?;
    let drops_itself = options.option("then") == Some("drop-self");
    let _connecting = drops_itself.then(|| world.connecting.lock());
    let connection = route.connect(&ConnParams::new().private_data(data), watcher)?;
    world.clients.put((connection, qp))
}

/// Without the option `async`, it waits and prints the outcome. These options are Rust's alone:
///
/// | Option | Effect |
/// |---|---|
/// | `ms=TIMEOUT` | waits only so long |
/// | `then=drop-self` | drops its own handle once it is established |
/// | `send=TEXT` | sends a message once it is established |
/// | `tuned` | sets every parameter and option, and prints what the path shows of them |
/// | `describe` | prints the addresses and GIDs too |
/// | `words` | prints a rejection for people |
pub(crate) fn connect(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (qp_type, to, order) = (qp_type(args)?, args.parse()?, args.word()?);
    let (endpoint, data) = (endpoint(qp_type)?, private_data(order, args)?);
    let id = Id::clone(&endpoint);
    world.journal.note_id("client", "new", &id);
    world.remember("client", &id, args.has("echo"))?;
    if args.has("async") {
        let result = resolve(world, endpoint, to, args).and_then(|route| match order {
            "-" => world.routes.put(route),
            _ => start(world, route, qp_type, &data, args),
        });
        let result = result.map_err(|error| match id.close_reason() {
            Some(CloseReason::DeviceRemoved) if error == ENODEV => CloseReason::DeviceRemoved,
            _ => error.into(),
        });
        world.journal.note_failure("client", result);
        return Ok(());
    }

    let mut params = ConnParams::new().private_data(&data);
    if args.has("tuned") {
        endpoint.set_service_type(40)?;
        endpoint.set_ack_timeout(20)?;
        endpoint.set_min_rnr_timer(5)?;
        params = params.initiator_depth(3).responder_resources(2);
        params = params.retry_count(5).rnr_retry_count(6).flow_control(false);
    }
    let mut route = resolve(world, endpoint, to, args)?;
    if let Some(path) = route.path().filter(|_| args.has("tuned")) {
        reply.line(fmt!("{} {}", path.traffic_class(), path.packet_life_time()));
    }
    let (qp, watcher) = prepare(world, &mut route, qp_type, args)?;
    let timeout = args.value("ms")?.map_or(PATIENCE, Delta::from_millis);
    match route.connect_wait(&params, watcher, timeout) {
        Ok((connection, answer)) => {
            let client = (connection, qp);
            print_reply(&answer, reply);
            if args.has("describe") {
                reply.line(fmt!("{}", &*address::describe(&id)?));
            }
            if let Some(message) = args.option("send") {
                send(&client, message)?;
                // Harmless on an established connection.
                id.notify_established();
            }
            world.clients.put(client)?;
        }
        Err(reason) if args.has("words") => reply.line(fmt!("{reason}")),
        Err(reason) => print_reason(&reason, reply),
    }
    Ok(())
}

pub(crate) fn send((_, qp): &Kept, message: &str) -> Result {
    Ok(qp
        .as_ref()
        .ok_or(ENOENT)?
        .post_send(bytes(&[message.as_bytes()])?)?)
}

/// `repeat ADDRESS ORDER COUNT`: prints how many of COUNT connects the consumer rejected.
pub(crate) fn repeat(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (to, order, count): (_, _, u32) = (args.parse()?, args.word()?, args.parse()?);
    let params = ConnParams::new().private_data(order.as_bytes());
    let mut rejected = 0u32;
    for _ in 0..count {
        let mut route = route(None, to)?;
        equip(world, "client", &mut route, None, false)?;
        match route.connect_wait(&params, (), PATIENCE) {
            Err(CloseReason::Rejected(r)) if r.consumer_data().is_some() => rejected += 1,
            Err(reason) => print_reason(&reason, reply),
            Ok(_) => return Err(EISCONN),
        }
    }
    reply.line(fmt!("{rejected}"));
    Ok(())
}

/// `overlap ADDRESS ORDER COUNT`: starts COUNT connects, and waits for no step of any.
pub(crate) fn overlap(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (to, order, count): (_, _, u32) = (args.parse()?, args.word()?, args.parse()?);
    for _ in 0..count {
        let (world, data) = (world.clone(), bytes(&[order.as_bytes()])?);
        endpoint(QpType::Rc)?.resolve_then(None, to, ADDRESS_TIMEOUT, move |route| {
            let started = route.and_then(|it| start(&world, it, QpType::Rc, &data, &Args::new("")));
            world.journal.note_failure("client", started);
        })?;
    }
    Ok(())
}

/// `abort ADDRESS ORDER COUNT`: closes COUNT connects, each a little later than the last.
pub(crate) fn abort(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (to, order, count): (_, _, i64) = (args.parse()?, args.word()?, args.parse()?);
    for round in 0..count {
        start(world, route(None, to)?, QpType::Rc, order.as_bytes(), args)?;
        fsleep(Delta::from_micros(round * round * 50));
        world.close_clients()?;
    }
    Ok(())
}

/// `join HOST GROUP full|send-only`: joins from HOST, and keeps the membership.
pub(crate) fn join_group(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (host, group) = (args.parse()?, args.parse()?);
    let mode = match args.word()? {
        "full" => MulticastMode::Full,
        _ => MulticastMode::SendOnly,
    };
    let (membership, answer) = join(host, group, mode, watcher(world, "", None)?)?;
    print_reply(&answer, reply);
    world.clients.put((membership, None))
}
