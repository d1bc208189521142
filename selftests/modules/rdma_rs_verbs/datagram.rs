// SPDX-License-Identifier: GPL-2.0

//! UD queue pairs.

use crate::*;

fn ready(source: &Source, room: usize) -> Result<(Side, Qp<Logger>)> {
    let side = Side::new(source)?;
    let qp = Qp::new(QpType::Ud, &side.queues.init(), side.logger()?)?;
    check!(qp.state()? == QpState::Reset && qp.qp_type() == QpType::Ud);
    initialise(&qp)?;
    start_datagrams(&qp)?;
    check!(qp.state()? == QpState::Rts);
    qp.post_recv(side.job(0, NETWORK_HEADER_LEN + room)?)?;
    Ok((side, qp))
}

/// Sends 100 bytes. Only the request keeps the address handle alive.
fn send(side: &Side, qp: &Qp<Logger>, attr: AhAttr, to: u32, id: u32) -> Result {
    let request = SendRequest::new(side.job(id, 100)?).immediate(id);
    qp.post_send(request.to(&Ah::new(&side.queues.pd, &attr)?, to, QKEY))?;
    let (buffer, completion) = side.next(By::Sent)?;
    check!(buffer.id == id && completion.is_ok() && completion.source_qp().is_none());
    let device = side.queues.pd.device();
    let reply = AhAttr::from_completion(device, 1, &completion, &buffer.head);
    check_err!(reply, EINVAL);
    Ok(())
}

fn receive(side: &Side, from: u32, id: u32) -> Result<(Job, Completion)> {
    let (buffer, completion) = side.next(By::Received)?;
    check!(completion.is_ok() && completion.byte_len() == NETWORK_HEADER_LEN + 100);
    check!(completion.source_qp() == Some(from) && completion.immediate() == Some(id));
    check!(buffer.head[NETWORK_HEADER_LEN..] == *patterned(id, 0..100)?);
    Ok((buffer, completion))
}

/// Sends from `a` to `b` and answers by the completion, whose attributes it prints.
pub(crate) fn round_trip(a: &Source, b: &Source, reply: &mut Reply) -> Result {
    let ((side_a, qp_a), (side_b, qp_b)) = (ready(a, 100)?, ready(b, 100)?);
    let mut attr = a.address_of(b)?;
    let mut route = attr.global_route().ok_or(EBADMSG)?;
    route.traffic_class = 0x68;
    attr.set_global_route(a.pin()?, route)?;
    send(&side_a, &qp_a, attr, qp_b.num(), 1)?;

    let (buffer, completion) = receive(&side_b, qp_a.num(), 1)?;
    let back = |port, bytes| AhAttr::from_completion(b.device(), port, &completion, bytes);
    check_err!(back(1, &buffer.head[..NETWORK_HEADER_LEN - 1]), EINVAL);
    check_err!(back(2, &buffer.head), EINVAL);
    check_err!(back(1, &[0x77; NETWORK_HEADER_LEN]), ENOENT);
    let attr = back(1, &buffer.head)?;
    check!(address::is_from(&attr, b));
    address::describe(&attr, reply)?;
    send(&side_b, &qp_b, attr, qp_a.num(), 2)?;
    receive(&side_a, qp_b.num(), 2)?;
    until(|| a.refs() == 0 && b.refs() == 0)?;
    Ok(())
}

pub(crate) fn errors(a: &Source) -> Result {
    let (side, qp) = ready(a, 100)?;
    let other = Side::new(a)?;
    let own = Ah::new(&side.queues.pd, &address::roce(a)?)?;
    let foreign = Ah::new(&other.queues.pd, &address::roce(a)?)?;
    let request = || side.job(0, 8).map(SendRequest::new);
    check_err!(qp.post_send(request()?), EINVAL);
    check_err!(qp.post_send(request()?.to(&foreign, 9, QKEY)), EINVAL);
    check_err!(qp.post_send(request()?.to(&own, 1 << 24, QKEY)), EINVAL);
    drop((own, foreign));
    until(|| a.refs() == 0)?;
    Ok(())
}

pub(crate) fn multicast(a: &Source) -> Result {
    let (side, qp) = ready(a, 100)?;
    let (first, second) = (parse_gid("ff0e::db8:1")?, parse_gid("ff0e::db8:2")?);
    check_err!(qp.attach_multicast(&a.gid(), 0), EINVAL);
    check_err!(qp.detach_multicast(&first), ENOENT);
    qp.attach_multicast(&first, 0)?;
    qp.attach_multicast(&second, 0)?;
    check_err!(qp.attach_multicast(&first, 0), EEXIST);
    qp.detach_multicast(&first)?;
    check_err!(qp.detach_multicast(&first), ENOENT);
    // A queue pair that is still attached cannot be destroyed, and would keep its entries.
    qp.wait_closed()?;
    check_err!(side.rc_qp()?.attach_multicast(&first, 0), EINVAL);
    Ok(())
}

/// A datagram of `mtu` bytes arrives, and a longer one is refused.
pub(crate) fn longest(a: &Source, b: &Source, mtu: usize) -> Result {
    let (side_a, qp_a) = ready(a, 0)?;
    let (side_b, qp_b) = ready(b, mtu)?;
    let ah = Ah::new(&side_a.queues.pd, &a.address_of(b)?)?;
    let request = |len| {
        side_a
            .job(0, len)
            .map(|it| SendRequest::new(it).to(&ah, qp_b.num(), QKEY))
    };
    check_err!(qp_a.post_send(request(mtu + 1)?), EMSGSIZE);
    qp_a.post_send(request(mtu)?)?;
    check!(side_b.next(By::Received)?.1.byte_len() == NETWORK_HEADER_LEN + mtu);
    Ok(())
}
