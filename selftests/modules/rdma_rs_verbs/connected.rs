// SPDX-License-Identifier: GPL-2.0

//! RC queue pairs with a peer on the same device.

use crate::*;

struct End {
    side: Side,
    qp: Qp<Logger>,
}

impl End {
    fn new(a: &Source, context: PollContext, id: &mut impl Unequipped) -> Result<Self> {
        let side = Side::polled(a, context)?;
        let qp = id.create(&side.queues.init(), side.logger()?)?;
        Ok(Self { side, qp })
    }

    fn recv(&self, id: u32, len: usize) -> Result {
        Ok(self.qp.post_recv(self.side.job(id, len)?)?)
    }
}

/// Sends random pieces of buffers, a queue's worth at a time, and compares what arrives.
fn exchange(from: &End, to: &End, rounds: u32) -> Result {
    let immediate = from.side.queues.pd.device().transport(1)? != Transport::Iwarp;
    if !immediate {
        // The refusal must leave nothing behind in the send queue.
        let request = SendRequest::new(from.side.job(0, 8)?).immediate(1);
        check_err!(from.qp.post_send(request), EINVAL);
    }
    let mut seed = 1u32;
    for _ in 0..rounds {
        let ranges: [_; DEPTH as usize] = core::array::from_fn(|i| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let start = (seed >> 24) as usize;
            start..start + usize::from(i != 3) * ((seed >> 8) as usize % 3000)
        });
        for (id, range) in (0..).zip(&ranges) {
            to.recv(100 + id, 3000)?;
            let request = SendRequest::new(from.side.job(id, range.end)?).range(range.clone());
            from.qp.post_send(match id % 2 == 1 && immediate {
                true => request.immediate(0x0102_0300 + id).solicited(),
                false => request,
            })?;
        }
        for (id, range) in (0..).zip(ranges) {
            let (sent, completion) = from.side.next(By::Sent)?;
            check!(sent.id == id && completion.is_ok());
            let (received, completion) = to.side.next(By::Received)?;
            check!(received.id == 100 + id && completion.is_ok());
            check!(received.head[..completion.byte_len()] == sent.head[range]);
            let number = (id % 2 == 1 && immediate).then_some(0x0102_0300 + id);
            check!(completion.immediate() == number && completion.source_qp().is_none());
        }
    }
    Ok(())
}

/// Connects two queue pairs by hand.
pub(crate) fn standalone(a: &Source) -> Result {
    let end = || -> Result<End> {
        let side = Side::new(a)?;
        let qp = side.rc_qp()?;
        Ok(End { side, qp })
    };
    let (x, y) = (end()?, end()?);
    check_err!(x.qp.modify(&QpAttr::new(QpState::Rtr)), EINVAL);
    for (qp, peer) in [(&x.qp, &y.qp), (&y.qp, &x.qp)] {
        qp.modify(&ready_to_receive(a.address_of(a)?, peer.num(), 1024))?;
        qp.modify(&ready_to_send(18))?;
    }
    check!(a.refs() == 2);
    exchange(&x, &y, 1)?;

    let ah = Ah::new(&x.side.queues.pd, &address::roce(a)?)?;
    let datagram = SendRequest::new(x.side.job(0, 8)?).to(&ah, 9, 0);
    check_err!(x.qp.post_send(datagram), EINVAL);
    drop(ah);

    // The peer has no receive left, so these stay posted.
    for id in 0..DEPTH {
        x.qp.post_send(x.side.job(id, 8)?)?;
    }
    check_err!(x.qp.post_send(x.side.job(0, 8)?), ENOBUFS);
    x.qp.wait_closed()?;
    for id in 0..DEPTH {
        let (buffer, completion) = x.side.next(By::Sent)?;
        check!(buffer.id == id && completion.status() == Status::Flushed);
    }
    drop(y);
    until(|| a.refs() == 0)?;
    Ok(())
}

/// The active and the passive end of a connection.
struct Pair(End, End, [Connection; 2]);

/// Connects `a` to itself. An iWARP GID is no address: its netdev must have 198.51.100.1.
fn connect(a: &Source, context: PollContext) -> Result<Pair> {
    let door = Door::new(match a.device().transport(1)? {
        Transport::Iwarp => IpAddr::from([198, 51, 100, 1]),
        _ => a.gid().to_ip(),
    })?;
    let (mut route, (granted, theirs)) = (door.route()?, shared(Bag::new()?)?);
    let x = End::new(a, context, &mut route)?;
    let actor = Actor::new(move |call| {
        if let Call::Established(_, reply) = call {
            let _ = theirs.put(*reply.params());
        }
    })?;
    let params = ConnParams::new().initiator_depth(3).responder_resources(2);
    let active = route.connect(&params, actor)?;

    let mut request = door.requests.wait()?;
    let y = End::new(a, context, &mut request)?;
    let params = ConnParams::new().depths_for(request.params(), &Limits::of(a.device()));
    let passive = request.accept(&params, ())?;
    let granted = granted.wait()?;
    check!((granted.initiator_depth, granted.responder_resources) == (3, 2));
    Ok(Pair(x, y, [active, passive]))
}

pub(crate) fn traffic(a: &Source, rounds: u32) -> Result {
    for context in POLL_CONTEXTS {
        let Pair(x, y, connections) = connect(a, context)?;
        exchange(&x, &y, rounds)?;
        exchange(&y, &x, 1)?;

        // Closing one end flushes both.
        for end in [&x, &y] {
            end.recv(9, 8)?;
        }
        connections[0].close();
        for end in [&x, &y] {
            let (buffer, completion) = end.side.next(By::Received)?;
            check!(buffer.id == 9 && completion.status() == Status::Flushed);
            until(|| end.qp.with_raw(drop).is_err())?;
            objects::release(&end.qp)?;
        }
    }
    close_while_sending(a)
}

/// Every send comes back, also those behind one that the close interrupts.
fn close_while_sending(a: &Source) -> Result {
    const LEN: usize = 128 * 1024;

    let Pair(x, y, connections) = connect(a, PollContext::Workqueue)?;
    let mut sends = KVec::new();
    for id in 0..DEPTH {
        y.recv(id, LEN)?;
        sends.push(x.side.job(id, LEN)?, GFP_KERNEL)?;
    }
    for buffer in sends {
        x.qp.post_send(buffer)?;
    }
    connections[0].close();
    for _ in 0..DEPTH {
        x.side.next(By::Sent)?;
    }
    Ok(())
}

/// The address of a queue pair that the connection manager made is not the consumer's to change.
pub(crate) fn managed(a: &Source) -> Result {
    let side = Side::new(a)?;
    let mut route = route(Some(a.gid().to_ip()), SocketAddr::new(a.gid().to_ip(), 7))?;
    let qp = route.create_qp(&side.queues.init(), side.logger()?)?;
    check_err!(
        qp.modify(&ready_to_receive(a.address_of(a)?, qp.num(), 1024)),
        EINVAL
    );
    qp.modify(&QpAttr::new(QpState::Error))
}

pub(crate) fn too_long(a: &Source) -> Result {
    let Pair(x, y, _connections) = connect(a, PollContext::Workqueue)?;
    y.recv(1, 8)?;
    x.qp.post_send(x.side.job(2, 9)?)?;
    let (buffer, completion) = y.side.next(By::Received)?;
    check!(buffer.id == 1 && !completion.is_ok() && completion.byte_len() == 0);
    check!(x.side.next(By::Sent)?.0.id == 2);
    Ok(())
}

pub(crate) fn rdma_read(a: &Source) -> Result {
    let Pair(x, y, _connections) = connect(a, PollContext::Workqueue)?;
    exchange(&x, &y, 1)?;
    // SAFETY: `with_raw` keeps both queue pairs.
    let read = |from, to| unsafe { c_half::vt_rdma_read(from, to) };
    to_result(x.qp.with_raw(|from| y.qp.with_raw(|to| read(from, to)))??)?;
    exchange(&x, &y, 1)
}

/// A peer that asks for more than the device has gets what it has.
pub(crate) fn depths(a: &Source) -> Result {
    let (mut peer, mut limits) = (PeerParams::default(), Limits::of(a.device()));
    (peer.initiator_depth, peer.responder_resources) = (200, 255);
    (limits.max_initiator_depth, limits.max_responder_resources) = (16, 256);
    let got = ConnParams::new().depths_for(&peer, &limits);
    let want = ConnParams::new()
        .initiator_depth(16)
        .responder_resources(255);
    let text = |params| CString::try_from_fmt(fmt!("{params:?}"));
    check!(text(got)?.to_bytes() == text(want)?.to_bytes());
    connect(a, PollContext::Workqueue).map(drop)
}

/// Prints the attributes that follow from the route to `peer`.
pub(crate) fn path(a: &Source, peer: Gid, reply: &mut Reply) -> Result {
    let mut route = route(Some(a.gid().to_ip()), SocketAddr::new(peer.to_ip(), 7))?;
    let path = route.path().ok_or(ENODATA)?;
    check!(path.sgid() == a.gid() && path.dgid() == peer && path.dlid().is_none());
    let before = a.refs();
    for sgid in [Some(a.pin()?), None] {
        let attr = AhAttr::from_path(a.device(), 1, &path, sgid)?;
        check!(address::is_from(&attr, a) && a.refs() == before + 1);
        let compare = |id| {
            // SAFETY: The id has a path, and both attributes are valid.
            unsafe { c_half::vt_same_as_core_path(id, attr.as_raw(), a.probe.as_raw()) }
        };
        to_result(route.with_raw(compare)?)?;
    }
    let side = Side::new(a)?;
    let qp = route.create_qp(&side.queues.init(), side.logger()?)?;
    let inside =
        route.with_raw(|_| [route.with_raw(drop), route.wait_closed(), qp.wait_closed()])?;
    check!(inside == [Err(EDEADLK); 3]);
    let wrong = gid_cache::get(a.device(), 1, 0, &rcu::read_lock())?.pin()?;
    check_err!(AhAttr::from_path(a.device(), 1, &path, Some(wrong)), EINVAL);
    address::describe(&AhAttr::from_path(a.device(), 1, &path, None)?, reply)
}
