// SPDX-License-Identifier: GPL-2.0

//! A listener that does what each request's private data says.
//!
//! Beside the orders that C knows too, it has these:
//!
//! | Order | Answer |
//! |---|---|
//! | `accept:N:own`, `accept:N:close` | an accept with a QP of its own, or one that is closed at once |
//! | `unlisten` | drops every listener from inside the handler |
//! | anything else | a reject with the length of the text and whether it is the alphabet |
//!
//! If too much data for an accept hands the request back, it is rejected with `retry`.

use crate::*;

const CONSUMER: RejectReason = RejectReason::CONSUMER_DEFINED;

/// The options `af-only`, `ca` and `rnic` restrict the listener.
pub(crate) fn listen(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (qp_type, address, backlog) = (qp_type(args)?, args.parse()?, args.parse()?);
    let (endpoint, echo) = (endpoint(qp_type)?, args.has("echo"));
    world.journal.note_id("listener", "new", &endpoint);
    for option in args {
        match option {
            "af-only" => endpoint.set_af_only(true)?,
            "ca" => endpoint.restrict_node_type(NodeType::ChannelAdapter)?,
            "rnic" => endpoint.restrict_node_type(NodeType::Rnic)?,
            _ => (),
        }
    }
    let bound = match address {
        Address::Ip(address) => endpoint.bind(address)?,
        Address::Ib(address) => endpoint.bind_ib(address)?,
    };
    world.journal.note_id("listener", "bound", &bound);
    let theirs = world.clone();
    let server = Actor::new(move |call| match call {
        Call::Request(request, data) => serve(&theirs, qp_type, (request, echo), data),
        call => theirs.journal.note_call("listener", &call),
    })?;
    world.listeners.put(bound.listen(backlog, server)?)
}

fn serve(world: &Arc<World>, qp_type: QpType, request: (ConnectRequest, bool), data: &[u8]) {
    let (journal, id) = (&world.journal, Id::clone(&request.0));
    journal.note_id("server", "request", &id);
    match address::describe(&id) {
        Ok(line) => journal.note(fmt!("request {}", &*line)),
        Err(error) => journal.note(fmt!("request {error:?}")),
    }
    journal.note(fmt!("params {:?}", request.0.params()));

    let (head, order) = match *data {
        [0, second, ..] => (second, text(&data[2..])),
        _ => (0, text(data)),
    };
    let remembered = world.remember("server", &id, request.1);
    drop(id);
    let result = remembered.and_then(|()| obey(world, qp_type, request, order));
    // This comes last, so that a test that has seen it finds a held request.
    journal.note(fmt!("server data {} {head:04x} {order}", data.len()));
    journal.note_failure("server", result);
}

/// `held [why|ORDER]`: counts the held requests, says why any are closed, or answers them all.
pub(crate) fn held(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    match args.next() {
        None => reply.line(fmt!("{}", world.requests.with(|requests| requests.len()))),
        Some("why") => world
            .ended_requests()?
            .iter()
            .for_each(|it| client::print_reason(it, reply)),
        Some(order) => {
            for request in world.requests.take_all() {
                obey(world, QpType::Rc, request, order)?;
            }
        }
    }
    Ok(())
}

fn accept(
    world: &Arc<World>,
    qp_type: QpType,
    (mut request, echo): (ConnectRequest, bool),
    order: &str,
) -> Result {
    let (_, len, how) = split(order);
    let (_, qp) = equip(
        world,
        "server",
        &mut request,
        (how == "own").then_some(qp_type),
        echo,
    )?;
    qp.post_recv(zeros(64)?)?;
    world.journal.note(fmt!("server-qp {}", qp.num()));

    let (data, world) = (alphabet(len)?, world.clone());
    let params = ConnParams::new()
        .private_data(&data)
        .initiator_depth(request.params().initiator_depth)
        .responder_resources(request.params().responder_resources);
    let watcher = Actor::new(move |call| {
        let _dropped_with_it = &qp;
        world.journal.note_call("server", &call);
    })?;
    match request.accept(&params, watcher) {
        Err(AnswerError::Unsent(EINVAL, request)) => request.reject(b"retry", CONSUMER)?,
        // Nothing would ever close a UD id, which only stays for an echo's sake.
        Ok(connection) if how != "close" && (echo || qp_type == QpType::Rc) => connection.detach(),
        result => drop(result?),
    }
    Ok(())
}

fn obey(
    world: &Arc<World>,
    qp_type: QpType,
    request: (ConnectRequest, bool),
    order: &str,
) -> Result {
    match split(order).0 {
        "reject" => reject(request.0, order, ConnectRequest::reject),
        "accept" => accept(world, qp_type, request, order),
        "drop" => Ok(()),
        "hold" => world.requests.put(request),
        "unlisten" => {
            drop(world.listeners.take_all());
            Ok(request.0.reject(b"gone", CONSUMER)?)
        }
        _ => {
            let intact = *alphabet(order.len())? == *order.as_bytes();
            let answer = CString::try_from_fmt(fmt!("{} {intact}", order.len()))?;
            Ok(request.0.reject(answer.to_bytes(), CONSUMER)?)
        }
    }
}
