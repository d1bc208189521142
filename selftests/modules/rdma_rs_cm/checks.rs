// SPDX-License-Identifier: GPL-2.0

//! Checks that need no peer.

use crate::*;
use QpType::*;

/// `misuse ADDRESS`: bad arguments and calls out of turn, against an address of an rxe device.
pub(crate) fn misuse(dst: SocketAddr) -> Result {
    let local = SocketAddr::new(dst.ip(), 0);
    let (rc, ud) = (endpoint(Rc)?, endpoint(Ud)?);

    check_err!(rc.set_ack_timeout(32), EINVAL);
    check_err!(rc.set_min_rnr_timer(32), EINVAL);
    check_err!(ud.set_ack_timeout(1), EINVAL);
    check_err!(ud.set_min_rnr_timer(1), EINVAL);
    check_err!(ud.restrict_node_type(NodeType::Rnic), EINVAL);
    check_err!(rc.qp_attr(QpState::Init), ENODEV);
    check_err!(rc.resolve_addr(None, dst, Delta::ZERO), EINVAL);
    let v6 = Some((Ipv6Addr::UNSPECIFIED, 0).into());
    check_err!(ud.resolve_addr(v6, dst, PATIENCE), EINVAL);
    let foreign = (Ipv4Addr::new(203, 0, 113, 9), 0).into();
    check_err!(endpoint(Rc)?.bind(foreign), EADDRNOTAVAIL);
    check!(endpoint(Rc)?.resolve_addr(None, foreign, PATIENCE).is_err());
    let rnic = endpoint(Rc)?;
    rnic.restrict_node_type(NodeType::Rnic)?;
    check_err!(rnic.bind(local), ENODEV);

    for (kind, group) in [(Rc, Ipv4Addr::new(233, 252, 0, 1).into()), (Ud, dst.ip())] {
        let bound = endpoint(kind)?.bind(local)?;
        let joined = bound.join_multicast(group, MulticastMode::Full, (), PATIENCE);
        check_err!(joined, EINVAL);
    }

    let sharing = |reuse, addr| {
        let endpoint = endpoint(Rc)?;
        endpoint.set_reuse_addr(reuse)?;
        endpoint.bind(addr)
    };
    let first = sharing(true, local)?;
    let taken = first.local_addr().ok_or(EBADE)?;
    check_err!(sharing(false, taken), EADDRINUSE);
    check!(sharing(true, taken).is_ok());

    let params = ConnParams::new();
    check_err!(route(None, dst)?.connect(&params, ()), EINVAL);
    for params in [
        params.retry_count(8),
        params.rnr_retry_count(8),
        params.initiator_depth(255),
    ] {
        let mut route = route(None, dst)?;
        route.create_qp(&Queues::of(&route)?.init(), Actor::arc(idle)?)?;
        check_err!(route.connect(&params, ()), EINVAL);
    }

    let (mut one, mut other) = (route(None, dst)?, route(None, dst)?);
    let queues = Queues::at(dst.ip(), 3)?;
    let own_qp = |qp_type| Qp::new(qp_type, &queues.init(), Actor::arc(idle)?);
    let (datagram, own) = (own_qp(Ud)?, own_qp(Rc)?);
    check_err!(one.use_qp(&datagram), EINVAL);
    check!(one.use_qp(&own).is_ok());
    check_err!(one.create_qp(&queues.init(), Actor::arc(idle)?), EEXIST);
    check_err!(other.use_qp(&own), EBUSY);
    other.close();
    check_err!(other.connect(&params, ()), ECONNABORTED);
    Ok(())
}

/// `states ADDRESS`: what an id shows at each step. Prints whether the route has a path.
pub(crate) fn states(dst: SocketAddr, reply: &mut Reply) -> Result {
    let blank = |id: &Id| id.gids().is_none() && id.port().is_none() && id.path().is_none();

    let wildcard = endpoint(Rc)?.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
    check!(blank(&wildcard) && wildcard.peer_addr().is_none());
    check!(wildcard.local_addr().is_some_and(|addr| addr.port() != 0));

    let new = endpoint(Rc)?;
    let id = Id::clone(&new);
    check!(blank(&id) && id.local_addr().is_none());
    check_err!(id.device(), ENODEV);
    check_err!(id.source_entry(), ENOENT);

    let resolved = new.resolve_addr(None, dst, PATIENCE)?;
    check!(address::describe(&id).is_ok() && id.path().is_none());
    check!(id.port() == Some(1) && id.peer_addr() == Some(dst));

    let route = resolved.resolve_route(PATIENCE)?;
    reply.line(fmt!("{}", id.path().is_some()));
    check!(!id.is_closed() && !id.as_raw().is_null());

    check!(id.close_reason().is_none());

    drop(route);
    id.wait_closed()?;
    check!(blank(&id) && id.as_raw().is_null());
    check!(matches!(id.close_reason(), Some(CloseReason::Local)));
    check_err!(id.set_service_type(0), ECONNABORTED);
    Ok(())
}

/// Each takes one field of a good path just out of its range.
const SPOILERS: [fn(&mut IbPath); 10] = [
    |path| path.dlid = 0,
    |path| path.dlid = 0xc000,
    |path| path.src_path_bits = 2,
    |path| path.service_level = 16,
    |path| path.mtu = 0,
    |path| path.mtu = 1500,
    |path| path.mtu = 8192,
    |path| path.rate = 1,
    |path| path.packet_life_time = 31,
    |path| path.flow_label = 1 << 20,
];

fn link_local(guid: u16) -> IbAddr {
    IbAddr::new(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, guid).into(), 0)
}

/// `misuse-ib`: addresses and paths that must be refused, on the simulated subnet.
pub(crate) fn misuse_infiniband() -> Result {
    let endpoint = || endpoint(Rc);
    let (local, peer) = (link_local(0xa), link_local(0xb));

    check_err!(endpoint()?.bind_ib(link_local(0xdead)), ENODEV);
    let loopback = IbAddr::new(Ipv6Addr::LOCALHOST.into(), 0);
    check_err!(endpoint()?.bind_ib(loopback), EINVAL);
    let bound = endpoint()?.bind_ib(local)?;
    let taken = bound.local_ib_addr().ok_or(EBADE)?;
    check_err!(endpoint()?.bind_ib(taken), EADDRINUSE);

    let mut foreign = peer;
    foreign.pkey = 0x8001;
    let nobody = IbAddr::new(Gid::from_bytes([0; 16]), 1);
    for dst in [foreign, nobody, loopback] {
        check_err!(endpoint()?.resolve_ib_addr(Some(local), dst), EINVAL);
    }

    let resolved = || endpoint()?.resolve_ib_addr(Some(local), peer);
    let good = IbPath::new(0xbfff);
    resolved()?.set_ib_path(&good)?;
    for spoil in SPOILERS {
        let mut path = good;
        spoil(&mut path);
        check_err!(resolved()?.set_ib_path(&path), EINVAL);
    }
    let closed = resolved()?;
    closed.close();
    check_err!(closed.set_ib_path(&good), ECONNABORTED);
    Ok(())
}
