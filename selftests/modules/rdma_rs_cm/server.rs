// SPDX-License-Identifier: GPL-2.0

//! A listener that does what each request's private data says.
//!
//! | Order | Answer |
//! |---|---|
//! | `reject:N[:REASON]` | a reject with N bytes of the alphabet |
//! | `accept:N[:own\|close]` | an accept, perhaps with a QP of its own, or closed at once |
//! | `drop`, `hold` | none; `hold` keeps the request for the command `held` |
//! | `unlisten` | drops every listener from inside the handler |
//! | anything else | a reject with the length of the text and whether it is the alphabet |
//!
//! If too much data hands the request back, it is rejected with `retry`.

use core::mem::take;

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};
use rdma_cm_rs::{
    cm::{
        AnswerError,
        ConnParams,
        ConnectRequest,
        Event,
        Id,
        ListenHandler,
        NodeType,
        RejectReason, //
    },
    verbs::{
        QpState,
        QpType, //
    },
};

use crate::{
    client::print_reason,
    control::{
        Args,
        Reply, //
    },
    world::{
        self,
        Counted,
        Watcher,
        World,
        ALPHABET, //
    },
};

const CONSUMER: RejectReason = RejectReason::CONSUMER_DEFINED;

struct Server {
    world: Arc<World>,
    qp_type: QpType,
    _counted: Counted,
}

/// `listen rc|ud ADDRESS BACKLOG [af-only|ca|rnic]...`
pub(crate) fn listen(world: &Arc<World>, args: &mut Args<'_>) -> Result {
    let (kind, addr, backlog) = (args.word()?, args.parse()?, args.parse()?);
    let endpoint = world::endpoint(kind)?;
    for option in args {
        match option {
            "af-only" => endpoint.set_af_only(true),
            "ca" => endpoint.restrict_node_type(NodeType::ChannelAdapter),
            "rnic" => endpoint.restrict_node_type(NodeType::Rnic),
            _ => Err(EINVAL),
        }?;
    }
    let server = Server {
        world: world.clone(),
        qp_type: if kind == "ud" { QpType::Ud } else { QpType::Rc },
        _counted: Counted::new(),
    };
    let listener = endpoint.bind(addr)?.listen(backlog, server)?;
    Ok(world.kept.lock().listeners.push(listener, GFP_KERNEL)?)
}

/// `held [why|ORDER]`: counts the held requests, says why any are closed, or answers them all.
pub(crate) fn held(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let mut kept = world.kept.lock();
    match args.next() {
        None => reply.line(fmt!("{}", kept.requests.len())),
        Some("why") => {
            for reason in kept.requests.iter().filter_map(|r| r.close_reason()) {
                print_reason(&reason, reply);
            }
        }
        Some(order) => {
            let requests = take(&mut kept.requests);
            drop(kept);
            for request in requests {
                obey(world, QpType::Rc, request, order)?;
            }
        }
    }
    Ok(())
}

fn retry<T>(result: Result<T, AnswerError<ConnectRequest>>) -> Result<Option<T>> {
    match result {
        Err(AnswerError::Unsent(EINVAL, request)) => {
            request.reject(b"retry", CONSUMER)?;
            Ok(None)
        }
        result => Ok(Some(result?)),
    }
}

fn accept(
    world: &Arc<World>,
    qp_type: QpType,
    mut request: ConnectRequest,
    data: &[u8],
    how: &str,
) -> Result {
    let qp = if how == "own" {
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        let states = if request.path().is_some() {
            &states[..]
        } else {
            &states[..1]
        };
        let qp = world::own_qp(world, &request, qp_type, states)?;
        request.use_qp(&qp)?;
        qp
    } else {
        world::with_qp_parts(world, request.clone(), |init, h| request.create_qp(init, h))?
    };
    qp.post_recv(KVec::from_elem(0, 64, GFP_KERNEL)?)?;
    world.note(fmt!("server-qp {}", qp.num()));

    let params = ConnParams::new()
        .private_data(data)
        .initiator_depth(request.params().initiator_depth)
        .responder_resources(request.params().responder_resources);
    let watcher = Watcher::new(world, "server", "", Some(qp))?;
    if let Some(connection) = retry(request.accept(&params, watcher))? {
        if how != "close" && qp_type == QpType::Rc {
            connection.detach();
        }
    }
    Ok(())
}

fn obey(world: &Arc<World>, qp_type: QpType, request: ConnectRequest, order: &str) -> Result {
    let mut words = order.split(':');
    let verb = words.next().unwrap_or("");
    let len = words.next().and_then(|len| len.parse().ok()).unwrap_or(0);
    let (data, extra) = (
        ALPHABET.get(..len).ok_or(EINVAL)?,
        words.next().unwrap_or(""),
    );
    match verb {
        "reject" => drop(retry(
            request.reject(data, extra.parse().map_or(CONSUMER, RejectReason)),
        )?),
        "accept" => accept(world, qp_type, request, data, extra)?,
        "drop" => {}
        "hold" => world.kept.lock().requests.push(request, GFP_KERNEL)?,
        "unlisten" => {
            let listeners = take(&mut world.kept.lock().listeners);
            drop(listeners);
            request.reject(b"gone", CONSUMER)?;
        }
        _ => {
            let intact = ALPHABET.starts_with(order.as_bytes());
            let answer = CString::try_from_fmt(fmt!("{} {intact}", order.len()))?;
            request.reject(answer.to_bytes(), CONSUMER)?;
        }
    }
    Ok(())
}

impl ListenHandler for Server {
    fn request(&mut self, request: ConnectRequest, private_data: &[u8]) {
        let world = &self.world;
        match world::describe(&request) {
            Ok(line) => world.note(fmt!("request {}", &*line)),
            Err(error) => world.note(fmt!("request {error:?}")),
        }
        world.note(fmt!("params {:?}", request.params()));
        if let Err(error) = obey(world, self.qp_type, request, world::text(private_data)) {
            world.note(fmt!("server-error {error:?}"));
        }
    }

    fn event(&mut self, _: &Id, event: Event<'_>) {
        match event {
            Event::Closing(reason) => self.world.note(fmt!("listener-closing {reason}")),
            Event::AddrChange => self.world.note(fmt!("listener-addr-change")),
            _ => self.world.note(fmt!("listener-unknown")),
        }
    }
}
