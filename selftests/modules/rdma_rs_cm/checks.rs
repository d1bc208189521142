// SPDX-License-Identifier: GPL-2.0

//! Checks that need no peer. Each failure is a line of the reply.

use core::net::{
    Ipv4Addr,
    Ipv6Addr,
    SocketAddr, //
};

use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::{
        CloseReason,
        ConnParams,
        Id,
        MulticastMode,
        NodeType, //
    },
    compat::{
        EADDRINUSE,
        EADDRNOTAVAIL,
        EBADE,
        ECONNABORTED, //
    },
    verbs::{
        QpState,
        QpType, //
    },
};

use crate::{
    client::{
        create_qp,
        route, //
    },
    control::{
        Args,
        Reply, //
    },
    world::{
        self,
        endpoint,
        World,
        TIMEOUT, //
    },
};

macro_rules! check {
    ($reply:ident, $condition:expr) => {
        if !$condition {
            $reply.line(fmt!("line {}: {}", line!(), stringify!($condition)));
        }
    };
}

fn error<T, E: Into<Error>>(result: Result<T, E>) -> Option<Error> {
    result.err().map(Into::into)
}

/// `misuse ADDRESS`: bad arguments and calls out of turn, against an address of an rxe device.
pub(crate) fn misuse(world: &Arc<World>, args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let dst: SocketAddr = args.parse()?;
    let local = SocketAddr::new(dst.ip(), 0);
    let (rc, ud) = (endpoint("rc")?, endpoint("ud")?);
    let invalid = Some(EINVAL);

    check!(reply, error(rc.set_ack_timeout(32)) == invalid);
    check!(reply, error(rc.set_min_rnr_timer(32)) == invalid);
    check!(reply, error(ud.set_ack_timeout(1)) == invalid);
    check!(reply, error(ud.set_min_rnr_timer(1)) == invalid);
    check!(
        reply,
        error(ud.restrict_node_type(NodeType::Rnic)) == invalid
    );
    check!(reply, error(rc.qp_attr(QpState::Init)) == Some(ENODEV));
    check!(
        reply,
        error(rc.resolve_addr(None, dst, Delta::ZERO)) == invalid
    );
    let v6 = Some((Ipv6Addr::UNSPECIFIED, 0).into());
    check!(reply, error(ud.resolve_addr(v6, dst, TIMEOUT)) == invalid);
    let foreign = (Ipv4Addr::new(203, 0, 113, 9), 0).into();
    check!(
        reply,
        error(endpoint("rc")?.bind(foreign)) == Some(EADDRNOTAVAIL)
    );
    check!(
        reply,
        error(endpoint("rc")?.resolve_addr(None, foreign, TIMEOUT)).is_some()
    );
    let rnic = endpoint("rc")?;
    rnic.restrict_node_type(NodeType::Rnic)?;
    check!(reply, error(rnic.bind(local)) == Some(ENODEV));

    for (kind, group) in [
        ("rc", Ipv4Addr::new(233, 252, 0, 1).into()),
        ("ud", dst.ip()),
    ] {
        let bound = endpoint(kind)?.bind(local)?;
        let joined = bound.join_multicast(group, MulticastMode::Full, (), TIMEOUT);
        check!(reply, error(joined) == invalid);
    }

    let sharing = |reuse, addr| {
        let endpoint = endpoint("rc")?;
        endpoint.set_reuse_addr(reuse)?;
        endpoint.bind(addr)
    };
    let first = sharing(true, local)?;
    let taken = first.local_addr().ok_or(EBADE)?;
    check!(reply, error(sharing(false, taken)) == Some(EADDRINUSE));
    check!(reply, sharing(true, taken).is_ok());

    let params = ConnParams::new();
    check!(
        reply,
        error(route("rc", dst)?.connect(&params, ())) == invalid
    );
    for params in [
        params.retry_count(8),
        params.rnr_retry_count(8),
        params.initiator_depth(255),
    ] {
        let mut route = route("rc", dst)?;
        create_qp(world, &mut route)?;
        check!(reply, error(route.connect(&params, ())) == invalid);
    }

    let (mut one, mut other) = (route("rc", dst)?, route("rc", dst)?);
    let datagram = world::own_qp(world, &one, QpType::Ud, &[])?;
    let own = world::own_qp(world, &one, QpType::Rc, &[])?;
    check!(reply, error(one.use_qp(&datagram)) == invalid);
    check!(reply, one.use_qp(&own).is_ok());
    check!(reply, error(create_qp(world, &mut one)) == Some(EEXIST));
    check!(reply, error(other.use_qp(&own)) == Some(EBUSY));
    other.close();
    check!(
        reply,
        error(other.connect(&params, ())) == Some(ECONNABORTED)
    );
    Ok(())
}

/// `states ADDRESS`: what an id shows at each step. Prints whether the route has a path.
pub(crate) fn states(args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let dst: SocketAddr = args.parse()?;
    let blank = |id: &Id| id.gids().is_none() && id.port().is_none() && id.path().is_none();

    let wildcard = endpoint("rc")?.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
    check!(reply, blank(&wildcard) && wildcard.peer_addr().is_none());
    check!(
        reply,
        wildcard.local_addr().is_some_and(|addr| addr.port() != 0)
    );

    let new = endpoint("rc")?;
    let id = Id::clone(&new);
    check!(reply, blank(&id) && id.local_addr().is_none());
    check!(reply, error(id.device()) == Some(ENODEV));
    check!(reply, error(id.source_entry()) == Some(ENOENT));

    let resolved = new.resolve_addr(None, dst, TIMEOUT)?;
    check!(reply, world::describe(&id).is_ok() && id.path().is_none());
    check!(reply, id.port() == Some(1) && id.peer_addr() == Some(dst));

    let route = resolved.resolve_route(TIMEOUT)?;
    reply.line(fmt!("{}", id.path().is_some()));
    check!(reply, !id.is_closed() && !id.as_raw().is_null());

    check!(reply, id.close_reason().is_none());

    drop(route);
    id.wait_closed()?;
    check!(reply, blank(&id) && id.as_raw().is_null());
    check!(reply, matches!(id.close_reason(), Some(CloseReason::Local)));
    check!(reply, error(id.set_service_type(0)) == Some(ECONNABORTED));
    Ok(())
}
