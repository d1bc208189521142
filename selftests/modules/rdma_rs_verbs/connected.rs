// SPDX-License-Identifier: GPL-2.0

//! RC queue pairs with a peer on the same device.

use crate::{
    recorder::*,
    *, //
};
use core::net::SocketAddr;
use kernel::{
    error::to_result,
    str::CString,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use rdma_cm_rs::{
    ah_attr::AhAttr,
    cm::*,
    compat::{
        EBADMSG,
        ENOBUFS,
        ENODATA, //
    },
    device::Transport,
    verbs::*,
};

const TIMEOUT: Delta = Delta::from_secs(20);

struct End {
    rig: Rig,
    qp: Qp<Recorder>,
}

/// Sends random pieces of buffers, a queue's worth at a time, and compares what arrives.
fn exchange(from: &End, to: &End, rounds: u32) -> Result {
    let immediate = from.rig.pd.device().transport(1)? != Transport::Iwarp;
    if !immediate {
        // The refusal must leave nothing behind in the send queue.
        let request = SendRequest::new(Buffer::new(0, 8)?).immediate(1);
        check_err!(from.qp.post_send(request), EINVAL);
    }
    let mut seed = 1u32;
    for _ in 0..rounds {
        let ranges: [_; DEPTH as usize] = core::array::from_fn(|i| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let start = (seed >> 24) as usize;
            start
                ..start
                    + if i == 3 {
                        0
                    } else {
                        (seed >> 8) as usize % 3000
                    }
        });
        for (id, range) in (0..).zip(&ranges) {
            to.qp.post_recv(Buffer::new(100 + id, 3000)?)?;
            let request = SendRequest::new(Buffer::new(id, range.end)?).range(range.clone());
            from.qp.post_send(match id % 2 == 1 && immediate {
                true => request.immediate(0x0102_0300 + id).solicited(),
                false => request,
            })?;
        }
        for (id, range) in (0..).zip(ranges) {
            let (sent, completion) = from.rig.next_send()?;
            check!(sent.id == id && completion.is_ok());
            let (received, completion) = to.rig.next_recv()?;
            check!(received.id == 100 + id && completion.is_ok());
            check!(received.bytes()[..completion.byte_len()] == sent.bytes()[range]);
            let number = (id % 2 == 1 && immediate).then_some(0x0102_0300 + id);
            check!(completion.immediate() == number && completion.source_qp().is_none());
        }
    }
    Ok(())
}

fn ready_to_receive(a: &Source, peer: u32) -> Result<QpAttr> {
    Ok(QpAttr::new(QpState::Rtr)
        .ah_attr(AhAttr::resolve(a.pin()?, a.gid())?)
        .path_mtu(1024)
        .dest_qp_num(peer)
        .rq_psn(5)
        .responder_resources(1)
        .min_rnr_timer(12))
}

/// Connects two queue pairs by hand.
pub(crate) fn standalone(a: &Source) -> Result {
    let end = || -> Result<End> {
        let rig = Rig::new(a, PollContext::Workqueue)?;
        let qp = rig.rc_qp()?;
        Ok(End { rig, qp })
    };
    let (x, y) = (end()?, end()?);
    check_err!(x.qp.modify(&QpAttr::new(QpState::Rtr)), EINVAL);
    for (qp, peer) in [(&x.qp, &y.qp), (&y.qp, &x.qp)] {
        qp.modify(&ready_to_receive(a, peer.num())?)?;
        let rts = QpAttr::new(QpState::Rts)
            .sq_psn(5)
            .ack_timeout(18)
            .retry_count(7)
            .rnr_retry_count(7)
            .initiator_depth(1);
        qp.modify(&rts)?;
    }
    check!(a.refs() == 2);
    exchange(&x, &y, 1)?;

    let ah = Ah::new(&x.rig.pd, &address::roce(a)?)?;
    let datagram = SendRequest::new(Buffer::new(0, 8)?).to(&ah, 9, 0);
    check_err!(x.qp.post_send(datagram), EINVAL);
    drop(ah);

    // The peer has no receive left, so these stay posted.
    for id in 0..DEPTH {
        x.qp.post_send(Buffer::new(id, 8)?)?;
    }
    check_err!(x.qp.post_send(Buffer::new(0, 8)?), ENOBUFS);
    x.qp.wait_closed()?;
    for id in 0..DEPTH {
        let (buffer, completion) = x.rig.next_send()?;
        check!(buffer.id == id && completion.status() == Status::Flushed);
    }
    drop(y);
    check_soon!(a.refs() == 0);
    Ok(())
}

fn params() -> ConnParams<'static> {
    ConnParams::new().initiator_depth(3).responder_resources(2)
}

struct Acceptor {
    rig: Option<Rig>,
    accepted: Arc<Mutex<Option<(End, Connection)>>>,
}

impl Acceptor {
    fn accept(&mut self, mut request: ConnectRequest) -> Result {
        let rig = self.rig.take().ok_or(EBUSY)?;
        let qp = request.create_qp(&rig.init(), rig.recorder.clone())?;
        let limits = Limits::of(rig.pd.device());
        let params = ConnParams::new().depths_for(request.params(), &limits);
        let connection = request.accept(&params, ())?;
        *self.accepted.lock() = Some((End { rig, qp }, connection));
        Ok(())
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
        if let Err(error) = self.accept(request) {
            pr_err!("cannot accept: {error:?}\n");
        }
    }
}

fn route(from: IpAddr, to: SocketAddr) -> Result<RouteResolved> {
    Endpoint::new::<VerbsTest>(QpType::Rc)?
        .resolve_addr(Some(SocketAddr::new(from, 0)), to, TIMEOUT)?
        .resolve_route(TIMEOUT)
}

/// The active and the passive end of a connection.
struct Pair(End, End, [Connection; 2]);

/// Connects `a` to itself. An iWARP GID is no address: its netdev must have 198.51.100.1.
fn connect(a: &Source, context: PollContext) -> Result<Pair> {
    // A closed iWARP connection keeps its TCP port for a while.
    static PORT: Atomic<u32> = Atomic::new(20_000);

    let ip = match a.device().transport(1)? {
        Transport::Iwarp => IpAddr::from([198, 51, 100, 1]),
        _ => a.gid().to_ip(),
    };
    let address = SocketAddr::new(ip, PORT.fetch_add(1, Relaxed).try_into()?);
    let accepted = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
    let acceptor = Acceptor {
        rig: Some(Rig::new(a, context)?),
        accepted: accepted.clone(),
    };
    let bound = Endpoint::new::<VerbsTest>(QpType::Rc)?.bind(address)?;
    let _listener = bound.listen(1, acceptor)?;

    let rig = Rig::new(a, context)?;
    let mut route = route(ip, address)?;
    let qp = route.create_qp(&rig.init(), rig.recorder.clone())?;
    let (active, reply) = route.connect_wait(&params(), (), TIMEOUT)?;
    let granted = reply.params();
    check!((granted.initiator_depth, granted.responder_resources) == (3, 2));
    check_soon!(accepted.lock().is_some());
    let (end, passive) = accepted.lock().take().ok_or(EBADMSG)?;
    Ok(Pair(End { rig, qp }, end, [active, passive]))
}

pub(crate) fn traffic(a: &Source, rounds: u32) -> Result {
    for context in POLL_CONTEXTS {
        let Pair(x, y, connections) = connect(a, context)?;
        exchange(&x, &y, rounds)?;
        exchange(&y, &x, 1)?;

        // Closing one end flushes both.
        for end in [&x, &y] {
            end.qp.post_recv(Buffer::new(9, 8)?)?;
        }
        connections[0].close();
        for end in [&x, &y] {
            let (buffer, completion) = end.rig.next_recv()?;
            check!(buffer.id == 9 && completion.status() == Status::Flushed);
            check_soon!(end.qp.as_raw().is_null());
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
        y.qp.post_recv(Buffer::new(id, LEN)?)?;
        sends.push(Buffer::new(id, LEN)?, GFP_KERNEL)?;
    }
    for buffer in sends {
        x.qp.post_send(buffer)?;
    }
    connections[0].close();
    for _ in 0..DEPTH {
        x.rig.next_send()?;
    }
    Ok(())
}

/// The address of a queue pair that the connection manager made is not the consumer's to change.
pub(crate) fn managed(a: &Source) -> Result {
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let mut route = route(a.gid().to_ip(), SocketAddr::new(a.gid().to_ip(), 7))?;
    let qp = route.create_qp(&rig.init(), rig.recorder.clone())?;
    check_err!(qp.modify(&ready_to_receive(a, qp.num())?), EINVAL);
    qp.modify(&QpAttr::new(QpState::Error))
}

pub(crate) fn too_long(a: &Source) -> Result {
    let Pair(x, y, _connections) = connect(a, PollContext::Workqueue)?;
    y.qp.post_recv(Buffer::new(1, 8)?)?;
    x.qp.post_send(Buffer::new(2, 9)?)?;
    let (buffer, completion) = y.rig.next_recv()?;
    check!(buffer.id == 1 && !completion.is_ok() && completion.byte_len() == 0);
    check!(x.rig.next_send()?.0.id == 2);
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
pub(crate) fn path(a: &Source, peer: Gid, reply: &mut control::Reply) -> Result {
    let mut route = route(a.gid().to_ip(), SocketAddr::new(peer.to_ip(), 7))?;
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
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let qp = route.create_qp(&rig.init(), rig.recorder.clone())?;
    let inside =
        route.with_raw(|_| [route.with_raw(drop), route.wait_closed(), qp.wait_closed()])?;
    check!(inside == [Err(rdma_cm_rs::compat::EDEADLK); 3]);
    let wrong = gid_cache::get(a.device(), 1, 0, &rcu::read_lock())?.pin()?;
    check_err!(AhAttr::from_path(a.device(), 1, &path, Some(wrong)), EINVAL);
    address::describe(&AhAttr::from_path(a.device(), 1, &path, None)?, reply)
}
