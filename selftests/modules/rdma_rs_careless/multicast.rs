// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use crate::*;

pub(crate) fn group_mac(host: IpAddr, group: IpAddr, reply: &mut Reply) -> Result {
    let (_membership, answer) = join(host, group, MulticastMode::Full, Actor::new(idle)?)?;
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
        let qp = queues.qp(QpType::Ud, Actor::arc(idle)?)?;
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
