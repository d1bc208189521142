// SPDX-License-Identifier: GPL-2.0

//! The life of verbs objects, without a peer.

use crate::{
    recorder::*,
    *, //
};
use kernel::{
    sync::atomic::Relaxed,
    workqueue, //
};
use rdma_cm_rs::{
    compat::{
        EBADMSG,
        EDEADLK,
        ELOOP,
        ENOBUFS,
        ENOTCONN,
        ESHUTDOWN, //
    },
    verbs::*,
};

/// `b` is on another device.
pub(crate) fn bad_arguments(a: &Source, b: &Source) -> Result {
    let limits = Limits::of(a.device());
    check!(limits.max_qp_wr > DEPTH && limits.max_cqe > DEPTH && limits.max_initiator_depth > 0);
    let cq = |init| Cq::new::<VerbsTest>(a.device(), init);
    check_err!(cq(CqInit::new(0)), EINVAL);
    check_err!(cq(CqInit::new(limits.max_cqe + 1)), EINVAL);
    check_err!(cq(CqInit::new(1).vector(limits.completion_vectors)), EINVAL);
    cq(CqInit::new(1).vector(limits.completion_vectors - 1))?;

    let rig = Rig::new(a, PollContext::Workqueue)?;
    let other = Rig::new(b, PollContext::Workqueue)?;
    check_err!(rig.cq.poll(1), EINVAL);
    let create = |init: QpInit<'_>| Qp::new(QpType::Rc, &init, rig.recorder.clone());
    check_err!(create(rig.init().send_depth(0)), EINVAL);
    check_err!(create(rig.init().recv_depth(u32::MAX)), EINVAL);
    check_err!(
        create(rig.init().send_sges(limits.max_send_sge + 1)),
        EINVAL
    );
    check_err!(create(rig.init().recv_sges(0)), EINVAL);
    check_err!(create(rig.init().recv_cq(&other.cq)), EINVAL);
    check_err!(create(rig.init().recv_depth(DEPTH + 1)), ENOSPC);

    let qp = create(rig.init().send_sges(limits.max_send_sge))?;
    check_err!(create(QpInit::new(&rig.pd, &rig.cq)), ENOSPC);
    let init = || QpAttr::new(QpState::Init).pkey_index(0).port(1);
    for attr in [
        init().port(0),
        init().port(u32::MAX),
        init().path_mtu(1000),
        init().sq_psn(1 << 24),
        init().ack_timeout(32),
        init().retry_count(8),
        QpAttr::new(QpState::Reset),
        QpAttr::new(QpState::Other(99)),
    ] {
        check_err!(qp.modify(&attr), EINVAL);
    }
    if let Ok(foreign) = address::roce(b) {
        check_err!(qp.modify(&init().ah_attr(foreign)), EINVAL);
    }
    // A queue pair that never left reset closes too, and gives its entries back.
    qp.wait_closed()?;
    create(rig.init()).map(drop)
}

pub(crate) fn bad_buffers(a: &Source) -> Result {
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let qp = rig.rc_qp()?;
    let unfit = [
        Bytes::Virtual(VVec::from_elem(0, 8, GFP_KERNEL)?),
        Bytes::Inline([0; 8]),
    ];
    for bytes in unfit {
        let refused = qp.post_recv(Buffer { id: 7, bytes }).err().ok_or(EBADMSG)?;
        check!(refused.error == EFAULT && refused.buffer.id == 7);
        check_err!(qp.post_send(refused.buffer), EFAULT);
    }
    let request = SendRequest::new(Buffer::new(0, 8)?);
    check_err!(qp.post_send(request.range(4..9)), EINVAL);
    // More refusals by the driver than there are slots: each must free its own.
    for id in 0..2 * DEPTH {
        let refused = qp.post_send(Buffer::new(id, 8)?).err().ok_or(EBADMSG)?;
        check!([EINVAL, ENOTCONN].contains(&refused.error) && refused.buffer.id == id);
    }
    for id in 0..DEPTH {
        qp.post_recv(Buffer::new(id, 8)?)?;
    }
    check_err!(qp.post_recv(Buffer::new(0, 8)?), ENOBUFS);
    qp.wait_closed()?;
    check!(rig.recorder.returned.load(Relaxed) == DEPTH);
    Ok(())
}

fn check_flushed(rig: &Rig) -> Result {
    for id in 0..DEPTH {
        let (buffer, completion) = rig.next_recv()?;
        check!(buffer.id == id && completion.status() == Status::Flushed);
        check!(completion.byte_len() == 0 && !completion.is_ok());
    }
    Ok(())
}

fn filled(rig: &Rig) -> Result<Qp<Recorder>> {
    let qp = rig.rc_qp()?;
    for id in 0..DEPTH {
        qp.post_recv(Buffer::new(id, 64)?)?;
    }
    Ok(qp)
}

pub(crate) fn flush(a: &Source) -> Result {
    for context in POLL_CONTEXTS {
        let rig = Rig::new(a, context)?;
        let qp = filled(&rig)?;
        drop(qp.clone());
        check!(qp.port()? == 1 && qp.device()?.index() == a.device().index());
        qp.wait_closed()?;
        check!(rig.recorder.returned.load(Relaxed) == DEPTH);
        check_flushed(&rig)?;
        check!(rig.handler_was_dropped());
        release(&qp)?;

        // The last handles go with interrupts off, and in the wrong order.
        let rig = Rig::new(a, context)?;
        let qp = filled(&rig)?;
        crate::atomically(|| drop((rig.pd, rig.cq, qp)));
        check_soon!(rig.recorder.returned.load(Relaxed) == DEPTH);
    }
    Ok(())
}

/// Checks a handle whose queue pair has been closed.
pub(crate) fn release(qp: &Qp<Recorder>) -> Result {
    check_err!(qp.post_recv(Buffer::new(0, 8)?), ESHUTDOWN);
    check_err!(qp.post_send(Buffer::new(0, 8)?), ESHUTDOWN);
    check_err!(qp.modify(&QpAttr::new(QpState::Error)), ESHUTDOWN);
    check_err!(qp.state(), ESHUTDOWN);
    check_err!(qp.device(), ESHUTDOWN);
    check!(qp.as_raw().is_null());
    qp.close();
    qp.wait_closed()
}

pub(crate) fn own_callback(a: &Source) -> Result {
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let qp = filled(&rig)?;
    *rig.recorder.victim.lock() = Some(qp.clone());
    // The callback may close the queue pair only once the call is under way.
    qp.modify(&QpAttr::new(QpState::Error))?;
    drop(qp);
    check_flushed(&rig)?;
    check!(rig.recorder.wait_result.load(Relaxed) == EDEADLK.to_errno());
    check_soon!(rig.rc_qp().is_ok());
    Ok(())
}

pub(crate) fn event(a: &Source) -> Result {
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let qp = rig.rc_qp()?;
    // SAFETY: The queue pair is open.
    unsafe { c_half::vt_raise(qp.as_raw()) };
    check!(rig.recorder.established_events.load(Relaxed) == 1);
    Ok(())
}

/// Posts as fast as it can while another task flushes and closes the queue pair.
pub(crate) fn race(a: &Source, rounds: u32) -> Result {
    for round in 0..rounds {
        let rig = Rig::new(a, POLL_CONTEXTS[round as usize % 3])?;
        let qp = rig.rc_qp()?;
        let closer = qp.clone();
        workqueue::system_long().try_spawn(GFP_KERNEL, move || {
            if round % 2 == 0 {
                let _ = closer.modify(&QpAttr::new(QpState::Error));
            }
            fsleep(Delta::from_micros(i64::from(round % 7) * 300));
            closer.close();
        })?;
        let mut posted = 0;
        loop {
            match qp.post_recv(Buffer::new(0, 8)?).map_err(Error::from) {
                Ok(()) => posted += 1,
                Err(error) if error == ESHUTDOWN => break,
                Err(_) => fsleep(Delta::from_micros(20)),
            }
        }
        qp.wait_closed()?;
        check!(rig.recorder.returned.load(Relaxed) == posted);
    }
    Ok(())
}

/// Fails each allocation of `call` in turn, and returns how often that made it fail.
fn walk(mut call: impl FnMut() -> Result, mut intact: impl FnMut() -> bool) -> Result<u32> {
    let mut failures = 0;
    for nth in 1..1000 {
        // SAFETY: Only sets a field of the current task.
        unsafe { c_half::vt_fail_nth(nth) };
        let result = call();
        // SAFETY: As above.
        if unsafe { c_half::vt_fail_nth(0) } != 0 {
            return result.map(|()| failures);
        }
        if result.is_err() {
            failures += 1;
            check_soon!(intact());
        }
    }
    Err(ELOOP)
}

/// `b` is another GID of the same port.
pub(crate) fn no_memory(a: &Source, b: &Source, reply: &mut Reply) -> Result {
    let (new, pd) = (address::roce(b)?, Pd::new::<VerbsTest>(a.device())?);
    let mut attr = address::roce(a)?;
    let handles = walk(|| Ah::new(&pd, &attr).map(drop), || a.refs() == 1)?;
    check_soon!(a.refs() == 1);

    // SAFETY: Only sets a field of the current task.
    unsafe { c_half::vt_fail_nth(1) };
    let replaced = attr.replace(&new);
    // SAFETY: As above.
    unsafe { c_half::vt_fail_nth(0) };
    check_err!(replaced, ENOMEM);
    check!(address::is_from(&attr, a) && a.refs() == 1 && b.refs() == 1);
    Ah::new(&pd, &attr)?;

    let rigs = walk(|| Rig::new(a, PollContext::Softirq).map(drop), || true)?;
    // The completion queue has room for one queue pair, so a lost reservation would show.
    let rig = Rig::new(a, PollContext::Workqueue)?;
    let create = || Qp::new(QpType::Rc, &rig.init(), rig.recorder.clone())?.wait_closed();
    let qps = walk(create, || true)?;
    reply.line(fmt!("{handles} {rigs} {qps}"));
    check!(rig.handler_was_dropped());
    Ok(())
}

/// Leaves a queue pair with posted buffers behind: `open`, `closed` or `forgotten`.
pub(crate) fn keep(a: &Source, how: &str, kept: &mut Option<Qp<Recorder>>) -> Result {
    let qp = filled(&Rig::new(a, PollContext::Workqueue)?)?;
    match how {
        "forgotten" => {
            let leaked = KBox::into_raw(KBox::new(qp, GFP_KERNEL)?);
            // SAFETY: It only tells kmemleak of the allocation.
            unsafe { c_half::vt_forgive(leaked.cast()) };
        }
        "closed" => kept.insert(qp).close(),
        _ => *kept = Some(qp),
    }
    Ok(())
}
