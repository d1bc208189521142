// SPDX-License-Identifier: GPL-2.0

//! The listener and both ends of connections.

use crate::{
    control::{
        Args,
        Reply, //
    },
    stage::{
        Actor,
        Callback,
        Stage, //
    },
    Careless, //
};
use core::{
    mem,
    net::SocketAddr,
    str::FromStr, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::{
        AnswerError,
        CloseReason,
        ConnParams,
        ConnectRequest,
        Connection,
        ConnectionHandler,
        Endpoint,
        Event,
        Id,
        ListenHandler,
        Listener,
        RejectReason,
        RouteResolved, //
    },
    device::Device,
    verbs::{
        Completion,
        Cq,
        CqInit,
        Handler,
        Pd,
        PollContext,
        Qp,
        QpInit,
        QpType, //
    }, //
};

const RESOLVE_TIMEOUT: Delta = Delta::from_secs(20);

/// A protection domain, and a completion queue whose callbacks may sleep.
pub(crate) struct Queues(Pd, Cq);

impl Queues {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        let init = CqInit::new(8).poll_context(PollContext::Workqueue);
        Ok(Self(
            Pd::new::<Careless>(device)?,
            Cq::new::<Careless>(device, init)?,
        ))
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        QpInit::new(&self.0, &self.1).send_depth(2).recv_depth(2)
    }

    pub(crate) fn device(&self) -> &Device {
        self.1.device()
    }
}

impl Handler for Actor {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {
        drop(self.accepting.lock());
        self.enter(Callback::Completion);
    }
}

impl ConnectionHandler for Actor {
    fn event(&mut self, _: &Id, event: Event<'_>) {
        drop(self.accepting.lock());
        match event {
            Event::Established(_) => self.enter(Callback::Established),
            Event::Closing(_) => self.enter(Callback::Closing),
            _ => (),
        }
    }
}

/// What a listener does with a request.
#[derive(Clone, Copy)]
pub(crate) enum Policy {
    /// Rejects it with its own data, or without any if that is too long.
    Echo,
    /// Accepts it, and leaves the connection to itself.
    Accept,
    /// Accepts it, and puts the connection and its queue pair in the bag.
    Keep,
    /// Puts it in the bag, unanswered.
    Hold,
    Drop,
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word {
            "echo" => Self::Echo,
            "accept" => Self::Accept,
            "keep" => Self::Keep,
            "hold" => Self::Hold,
            "drop" => Self::Drop,
            _ => return Err(EINVAL),
        })
    }
}

fn accept(stage: &Arc<Stage>, mut request: ConnectRequest) -> Result<(Connection, Qp<Actor>)> {
    let queues = Queues::new(&*request.device()?)?;
    let qp = request.create_qp(&queues.init(), Arc::new(Actor::new(stage), GFP_KERNEL)?)?;
    qp.post_recv(KVec::from_elem(0, 16, GFP_KERNEL)?)?;
    Ok((request.accept(&ConnParams::new(), Actor::new(stage))?, qp))
}

struct Door(Actor, Policy);

impl ListenHandler for Door {
    fn request(&mut self, request: ConnectRequest, data: &[u8]) {
        let stage = &self.0;
        // The peer may be gone already, and then any of these fails.
        match self.1 {
            Policy::Echo => {
                let reason = RejectReason::CONSUMER_DEFINED;
                if let Err(AnswerError::Unsent(_, request)) = request.reject(data, reason) {
                    let _ = request.reject(&[], reason);
                }
            }
            Policy::Accept => {
                if let Ok((connection, _)) = accept(stage, request) {
                    connection.detach();
                }
            }
            Policy::Keep => {
                let _accepting = stage.accepting.lock();
                let _ = accept(stage, request).and_then(|handles| stage.keep(handles));
            }
            Policy::Hold => {
                let _ = stage.bag.lock().requests.push(request, GFP_KERNEL);
            }
            Policy::Drop => drop(request),
        }
        stage.enter(Callback::Request);
    }
}

pub(crate) fn listen(
    stage: &Arc<Stage>,
    address: SocketAddr,
    backlog: u32,
    policy: Policy,
) -> Result<Listener> {
    Endpoint::new::<Careless>(QpType::Rc)?
        .bind(address)?
        .listen(backlog, Door(Actor::new(stage), policy))
}

pub(crate) fn answer(stage: &Arc<Stage>) -> usize {
    let requests = mem::take(&mut stage.bag.lock().requests);
    let count = requests.len();
    for request in requests {
        let _ = accept(stage, request);
    }
    count
}

fn resolve(stage: &Arc<Stage>, address: SocketAddr) -> Result<(RouteResolved, Qp<Actor>)> {
    let mut route = Endpoint::new::<Careless>(QpType::Rc)?
        .resolve_addr(None, address, RESOLVE_TIMEOUT)?
        .resolve_route(RESOLVE_TIMEOUT)?;
    let queues = Queues::new(&*route.device()?)?;
    let qp = route.create_qp(&queues.init(), Arc::new(Actor::new(stage), GFP_KERNEL)?)?;
    Ok((route, qp))
}

/// Returns how much of `bad_peer`'s pattern `data` has, if only zeros follow.
fn patterned(data: &[u8]) -> Result<usize> {
    let same = data.iter().zip(1..=u8::MAX).take_while(|(a, b)| *a == b);
    let (pattern, rest) = data.split_at(same.count());
    if rest.iter().any(|&byte| byte != 0) {
        return Err(EIO);
    }
    Ok(pattern.len())
}

/// Prints a line for each attempt: `accepted N`, `rejected N` or the error.
pub(crate) fn connect(stage: &Arc<Stage>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let address = args.parse()?;
    let how = args.parse::<char>()? as u8;
    let lengths = args.parse::<u8>()?..=args.parse()?;
    let timeout = Delta::from_millis(args.parse()?);

    for length in lengths {
        let (route, _) = resolve(stage, address)?;
        let data = [how, length];
        let params = ConnParams::new().private_data(&data);
        match route.connect_wait(&params, Actor::new(stage), timeout) {
            Ok((_, answer)) => reply.line(fmt!("accepted {}", patterned(answer.private_data())?)),
            Err(CloseReason::Rejected(rejection)) => {
                reply.line(fmt!("rejected {}", patterned(rejection.private_data())?))
            }
            Err(reason) => reply.line(fmt!("{:?}", Error::from(reason))),
        }
    }
    Ok(())
}

pub(crate) fn pair(stage: &Arc<Stage>, address: SocketAddr) -> Result {
    let _listener = listen(stage, address, 1, Policy::Keep)?;
    let (route, qp) = resolve(stage, address)?;
    let params = ConnParams::new().private_data(b"pair");
    let (connection, _) = route.connect_wait(&params, Actor::new(stage), Delta::from_secs(3))?;
    qp.post_send(KVec::from_elem(1, 16, GFP_KERNEL)?)?;
    connection.close();
    connection.wait_closed()
}
