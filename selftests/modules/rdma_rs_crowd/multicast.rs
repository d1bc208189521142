// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use crate::{
    control::Reply,
    links::{
        self,
        Idle,
        Queues,
        TIMEOUT, //
    }, //
};
use core::net::{
    IpAddr,
    Ipv4Addr, //
};
use kernel::prelude::*;
use rdma_cm_rs::{
    ah_attr::Link,
    cm::MulticastMode,
    gid_cache::Gid,
    verbs::QpType, //
};

pub(crate) fn group_mac(host: IpAddr, group: IpAddr, reply: &mut Reply) -> Result {
    let bound = links::bind(QpType::Ud, host)?;
    let (_membership, answer) = bound.join_multicast(group, MulticastMode::Full, (), TIMEOUT)?;
    let Link::Roce { dmac } = answer.datagram().ok_or(ENOENT)?.ah_attr.link() else {
        return Err(EINVAL);
    };
    reply.line(fmt!("{dmac:02x?}"));
    Ok(())
}

/// Every other queue pair is still attached when it is dropped.
pub(crate) fn attach(host: IpAddr, rounds: u32) -> Result {
    let group = Gid::from(Ipv4Addr::new(233, 252, 0, 9));
    let queues = Queues::at(host, rounds)?;
    for round in 0..rounds {
        let qp = queues.datagram_qp(Idle)?;
        for _ in 0..100 {
            qp.attach_multicast(&group, 0)?;
            qp.detach_multicast(&group)?;
        }
        if round % 2 == 0 {
            qp.attach_multicast(&group, 0)?;
        }
    }
    Ok(())
}
