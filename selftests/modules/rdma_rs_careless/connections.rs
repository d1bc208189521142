// SPDX-License-Identifier: GPL-2.0

//! The listener and both ends of connections.

use crate::{
    stage::actor,
    *, //
};

fn equip(stage: &Arc<Stage>, id: &mut impl Unequipped) -> Result<Qp<Actor>> {
    let queues = Queues::of(id)?;
    id.create(&queues.init(), Arc::new(actor(stage)?, GFP_KERNEL)?)
}

fn accept(stage: &Arc<Stage>, mut request: ConnectRequest) -> Result<(Connection, Qp<Actor>)> {
    let qp = equip(stage, &mut request)?;
    qp.post_recv(zeros(16)?)?;
    Ok((request.accept(&ConnParams::new(), actor(stage)?)?, qp))
}

/// Rejects a request with its own data, or without any if that is too long.
fn echo(_: &Arc<Stage>, request: ConnectRequest, data: &[u8]) -> Result {
    match request.reject(data, RejectReason::CONSUMER_DEFINED) {
        Err(AnswerError::Unsent(_, request)) => {
            Ok(request.reject(&[], RejectReason::CONSUMER_DEFINED)?)
        }
        result => Ok(result?),
    }
}

/// `policy` is what to do with a request:
///
/// - `echo`: reject it with its own data.
/// - `accept`: accept it, and leave the connection to itself.
/// - `keep`: accept it, and put the connection and its queue pair in the bag.
/// - `hold`: put it in the bag, unanswered.
/// - `drop`: drop it.
/// - `stall`: drop it, and do not return until `resume`.
pub(crate) fn listen(
    stage: &Arc<Stage>,
    address: SocketAddr,
    backlog: u32,
    policy: &str,
) -> Result<Listener> {
    let policy: fn(&Arc<Stage>, ConnectRequest, &[u8]) -> Result = match policy {
        "echo" => echo,
        "accept" => |stage, request, _| accept(stage, request).map(|it| it.0.detach()),
        "keep" => |stage, request, _| {
            let _accepting = stage.accepting.lock();
            stage.keep(accept(stage, request)?)
        },
        "hold" => |stage, request, _| stage.requests.put(request),
        "drop" => |_, _, _| Ok(()),
        "stall" => |stage, request, _| {
            drop(request);
            stage.stalled.up();
            stage.resumed.reaches(1)
        },
        _ => return Err(EINVAL),
    };
    let stage = stage.clone();
    let door = Actor::new(move |call| {
        if let Call::Request(request, data) = call {
            // The peer may be gone already, and then any of them fails.
            let _ = policy(&stage, request, data);
            stage.enter("request");
        }
    })?;
    endpoint(QpType::Rc)?.bind(address)?.listen(backlog, door)
}

pub(crate) fn answer(stage: &Arc<Stage>) -> usize {
    let requests = stage.requests.take_all();
    let count = requests.len();
    for request in requests {
        let _ = accept(stage, request);
    }
    count
}

/// Returns how much of `bad_peer`'s pattern `data` has, if only zeros follow.
fn patterned(data: &[u8]) -> Result<usize> {
    let same = data.iter().zip(1..=u8::MAX).take_while(|(a, b)| *a == b);
    let (pattern, rest) = data.split_at(same.count());
    check!(rest.iter().all(|&byte| byte == 0));
    Ok(pattern.len())
}

/// Prints a line for each attempt: `accepted N`, `rejected N` or the error.
pub(crate) fn connect(stage: &Arc<Stage>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let address = args.parse()?;
    let how = args.parse::<char>()? as u8;
    let lengths = args.parse::<u8>()?..=args.parse()?;
    let timeout = Delta::from_millis(args.parse()?);

    for length in lengths {
        let mut route = route(None, address)?;
        equip(stage, &mut route)?;
        let data = [how, length];
        let params = ConnParams::new().private_data(&data);
        match route.connect_wait(&params, actor(stage)?, timeout) {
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
    let _listener = listen(stage, address, 1, "keep")?;
    let mut route = route(None, address)?;
    let qp = equip(stage, &mut route)?;
    let params = ConnParams::new().private_data(b"pair");
    let (connection, _) = route.connect_wait(&params, actor(stage)?, Delta::from_secs(3))?;
    qp.post_send(zeros(16)?)?;
    connection.close();
    connection.wait_closed()
}
