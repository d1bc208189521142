// SPDX-License-Identifier: GPL-2.0

//! UD queue pairs.

use crate::{
    recorder::*,
    *, //
};
use rdma_cm_rs::{
    ah_attr::*,
    compat::EBADMSG,
    verbs::*, //
};

const QKEY: u32 = 0x1234;

fn ready(source: &Source, room: usize) -> Result<(Rig, Qp<Recorder>)> {
    let rig = Rig::new(source, PollContext::Workqueue)?;
    let qp = Qp::new(QpType::Ud, &rig.init(), rig.recorder.clone())?;
    check!(qp.state()? == QpState::Reset && qp.qp_type() == QpType::Ud);
    qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(QKEY))?;
    qp.modify(&QpAttr::new(QpState::Rtr))?;
    qp.modify(&QpAttr::new(QpState::Rts).sq_psn(0))?;
    check!(qp.state()? == QpState::Rts);
    qp.post_recv(Buffer::new(0, NETWORK_HEADER_LEN + room)?)?;
    Ok((rig, qp))
}

/// Sends 100 bytes. Only the request keeps the address handle alive.
fn send(rig: &Rig, qp: &Qp<Recorder>, attr: AhAttr, to: u32, id: u32) -> Result {
    let request = SendRequest::new(Buffer::new(id, 100)?).immediate(id);
    qp.post_send(request.to(&Ah::new(&rig.pd, &attr)?, to, QKEY))?;
    let (buffer, completion) = rig.next_send()?;
    check!(buffer.id == id && completion.is_ok() && completion.source_qp().is_none());
    let device = rig.pd.device();
    let reply = AhAttr::from_completion(device, 1, &completion, buffer.bytes());
    check_err!(reply, EINVAL);
    Ok(())
}

fn receive(rig: &Rig, from: u32, id: u32) -> Result<(Buffer, Completion)> {
    let (buffer, completion) = rig.next_recv()?;
    check!(completion.is_ok() && completion.byte_len() == NETWORK_HEADER_LEN + 100);
    check!(completion.source_qp() == Some(from) && completion.immediate() == Some(id));
    check!(&buffer.bytes()[NETWORK_HEADER_LEN..] == Buffer::new(id, 100)?.bytes());
    Ok((buffer, completion))
}

/// Sends from `a` to `b` and answers by the completion, whose attributes it prints.
pub(crate) fn round_trip(a: &Source, b: &Source, reply: &mut Reply) -> Result {
    let ((rig_a, qp_a), (rig_b, qp_b)) = (ready(a, 100)?, ready(b, 100)?);
    let mut attr = AhAttr::resolve(a.pin()?, b.gid())?;
    let mut route = attr.global_route().ok_or(EBADMSG)?;
    route.traffic_class = 0x68;
    attr.set_global_route(a.pin()?, route)?;
    send(&rig_a, &qp_a, attr, qp_b.num(), 1)?;

    let (buffer, completion) = receive(&rig_b, qp_a.num(), 1)?;
    let back = |port, bytes| AhAttr::from_completion(b.device(), port, &completion, bytes);
    check_err!(back(1, &buffer.bytes()[..NETWORK_HEADER_LEN - 1]), EINVAL);
    check_err!(back(2, buffer.bytes()), EINVAL);
    check_err!(back(1, &[0x77; NETWORK_HEADER_LEN]), ENOENT);
    let attr = back(1, buffer.bytes())?;
    check!(address::is_from(&attr, b));
    address::describe(&attr, reply)?;
    send(&rig_b, &qp_b, attr, qp_a.num(), 2)?;
    receive(&rig_a, qp_b.num(), 2)?;
    check_soon!(a.refs() == 0 && b.refs() == 0);
    Ok(())
}

pub(crate) fn errors(a: &Source) -> Result {
    let (rig, qp) = ready(a, 100)?;
    let other = Rig::new(a, PollContext::Workqueue)?;
    let own = Ah::new(&rig.pd, &address::roce(a)?)?;
    let foreign = Ah::new(&other.pd, &address::roce(a)?)?;
    let request = || Buffer::new(0, 8).map(SendRequest::new);
    check_err!(qp.post_send(request()?), EINVAL);
    check_err!(qp.post_send(request()?.to(&foreign, 9, QKEY)), EINVAL);
    check_err!(qp.post_send(request()?.to(&own, 1 << 24, QKEY)), EINVAL);
    drop((own, foreign));
    check_soon!(a.refs() == 0);
    Ok(())
}

pub(crate) fn multicast(a: &Source) -> Result {
    let (rig, qp) = ready(a, 100)?;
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
    check_err!(rig.rc_qp()?.attach_multicast(&first, 0), EINVAL);
    Ok(())
}

/// A datagram of `mtu` bytes arrives, and a longer one is refused.
pub(crate) fn longest(a: &Source, b: &Source, mtu: usize) -> Result {
    let (rig_a, qp_a) = ready(a, 0)?;
    let (rig_b, qp_b) = ready(b, mtu)?;
    let ah = Ah::new(&rig_a.pd, &AhAttr::resolve(a.pin()?, b.gid())?)?;
    let request =
        |len| Buffer::new(0, len).map(|it| SendRequest::new(it).to(&ah, qp_b.num(), QKEY));
    check_err!(qp_a.post_send(request(mtu + 1)?), EMSGSIZE);
    qp_a.post_send(request(mtu)?)?;
    check!(rig_b.next_recv()?.1.byte_len() == NETWORK_HEADER_LEN + mtu);
    Ok(())
}
