// SPDX-License-Identifier: GPL-2.0

//! The life of verbs objects, without a peer.

use crate::*;

/// `b` is on another device.
pub(crate) fn bad_arguments(a: &Source, b: &Source) -> Result {
    let limits = Limits::of(a.device());
    check!(limits.max_qp_wr > DEPTH && limits.max_cqe > DEPTH && limits.max_initiator_depth > 0);
    let cq = |init| Cq::new::<TestModule>(a.device(), init);
    check_err!(cq(CqInit::new(0)), EINVAL);
    check_err!(cq(CqInit::new(limits.max_cqe + 1)), EINVAL);
    check_err!(cq(CqInit::new(1).vector(limits.completion_vectors)), EINVAL);
    cq(CqInit::new(1).vector(limits.completion_vectors - 1))?;

    let side = Side::new(a)?;
    let other = Side::new(b)?;
    check_err!(side.queues.cq.poll(1), EINVAL);
    let create = |init: QpInit<'_>| Qp::new(QpType::Rc, &init, side.logger()?);
    check_err!(create(side.queues.init().send_depth(0)), EINVAL);
    check_err!(create(side.queues.init().recv_depth(u32::MAX)), EINVAL);
    check_err!(
        create(side.queues.init().send_sges(limits.max_send_sge + 1)),
        EINVAL
    );
    check_err!(create(side.queues.init().recv_sges(0)), EINVAL);
    check_err!(create(side.queues.init().recv_cq(&other.queues.cq)), EINVAL);
    check_err!(create(side.queues.init().recv_depth(DEPTH + 1)), ENOSPC);

    let qp = create(side.queues.init().send_sges(limits.max_send_sge))?;
    check_err!(
        create(QpInit::new(&side.queues.pd, &side.queues.cq)),
        ENOSPC
    );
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
    create(side.queues.init()).map(drop)
}

pub(crate) fn bad_buffers(a: &Source) -> Result {
    let side = Side::new(a)?;
    let qp = side.rc_qp()?;
    let mut unfit = [side.job(7, 0)?, side.job(7, 0)?];
    unfit[0].inside = Some([0; 8]);
    // That is too much for kmalloc.
    unfit[1].large = KVVec::with_capacity(
        (PAGE_SIZE << kernel::bindings::MAX_PAGE_ORDER) + 1,
        GFP_KERNEL,
    )?;
    unfit[1].large.resize(8, 0, GFP_KERNEL)?;
    for job in unfit {
        let refused = qp.post_recv(job).err().ok_or(EBADMSG)?;
        check!(refused.error == EFAULT && refused.buffer.id == 7);
        check_err!(qp.post_send(refused.buffer), EFAULT);
    }
    let request = SendRequest::new(side.job(0, 8)?);
    check_err!(qp.post_send(request.range(4..9)), EINVAL);
    // More refusals by the driver than there are slots: each must free its own.
    for id in 0..2 * DEPTH {
        let refused = qp.post_send(side.job(id, 8)?).err().ok_or(EBADMSG)?;
        check!([EINVAL, ENOTCONN].contains(&refused.error) && refused.buffer.id == id);
    }
    for id in 0..DEPTH {
        qp.post_recv(side.job(id, 8)?)?;
    }
    check_err!(qp.post_recv(side.job(0, 8)?), ENOBUFS);
    qp.wait_closed()?;
    check!(side.log.returned.get() == DEPTH);
    Ok(())
}

fn is_flush(completion: &Completion) -> bool {
    completion.status() == Status::Flushed && completion.byte_len() == 0 && !completion.is_ok()
}

fn filled(side: &Side) -> Result<Qp<Logger>> {
    let qp = side.rc_qp()?;
    for id in 0..DEPTH {
        qp.post_recv(side.job(id, 64)?)?;
    }
    Ok(qp)
}

pub(crate) fn flush(a: &Source) -> Result {
    for context in POLL_CONTEXTS {
        let side = Side::polled(a, context)?;
        let qp = filled(&side)?;
        drop(qp.clone());
        check!(qp.port()? == 1 && qp.device()?.index() == a.device().index());
        qp.wait_closed()?;
        check!(side.log.returned.get() == DEPTH);
        for id in 0..DEPTH {
            let (job, completion) = side.next(By::Received)?;
            check!(job.id == id && is_flush(&completion));
        }
        check!(side.books.handlers.get() == 0);
        release(&qp)?;

        // The last handles go with interrupts off, and in the wrong order.
        let side = Side::polled(a, context)?;
        let qp = filled(&side)?;
        crate::atomically(|| drop((side.queues, qp)));
        until(|| side.log.returned.get() == DEPTH)?;
    }
    Ok(())
}

/// Checks a handle whose queue pair has been closed.
pub(crate) fn release(qp: &Qp<Logger>) -> Result {
    let books = Arc::new(Books::default(), GFP_KERNEL)?;
    check_err!(qp.post_recv(Job::new(&books, 8, 0)?), ESHUTDOWN);
    check_err!(qp.post_send(Job::new(&books, 8, 0)?), ESHUTDOWN);
    check_err!(qp.modify(&QpAttr::new(QpState::Error)), ESHUTDOWN);
    check_err!(qp.state(), ESHUTDOWN);
    check_err!(qp.device(), ESHUTDOWN);
    check_err!(qp.with_raw(drop), ESHUTDOWN);
    qp.close();
    qp.wait_closed()
}

pub(crate) fn own_callback(a: &Source) -> Result {
    let (side, (victim, theirs)) = (Side::new(a)?, shared(Bag::<Qp<Actor>>::new()?)?);
    let (seen, its_seen) = shared(Bag::new()?)?;
    let actor = Actor::arc(move |call| {
        if let Call::Received(_, buffer, completion) = call {
            let waited = theirs.take().map(|qp| qp.wait_closed());
            let _ = its_seen.put((buffer.len(), *completion, waited));
        }
    })?;
    let qp = side.queues.qp(QpType::Rc, actor)?;
    for id in 0..DEPTH as usize {
        qp.post_recv(zeros(id + 1)?)?;
    }
    victim.put(qp.clone())?;
    // The callback may close the queue pair only once the call is under way.
    qp.modify(&QpAttr::new(QpState::Error))?;
    drop(qp);
    until(|| seen.with(|seen| seen.len()) == DEPTH as usize)?;
    for (id, (len, completion, waited)) in seen.take_all().into_iter().enumerate() {
        check!(len == id + 1 && is_flush(&completion));
        check!(waited == (id == 0).then_some(Err(EDEADLK)));
    }
    until(|| side.rc_qp().is_ok())
}

pub(crate) fn event(a: &Source) -> Result {
    let (events, theirs) = shared(Count::new())?;
    let is_wanted =
        |call: Call<'_>| matches!(call, Call::QpEvent(QpEvent::CommunicationEstablished));
    let actor = Actor::arc(move |call| _ = theirs.add(is_wanted(call)))?;
    let qp = Side::new(a)?.queues.qp(QpType::Rc, actor)?;
    // SAFETY: `with_raw` keeps the queue pair.
    qp.with_raw(|raw| unsafe { c_half::vt_raise(raw) })?;
    check!(events.get() == 1);
    Ok(())
}

/// Posts as fast as it can while another task flushes and closes the queue pair.
pub(crate) fn race(a: &Source, rounds: u32) -> Result {
    for round in 0..rounds {
        let side = Side::polled(a, POLL_CONTEXTS[round as usize % 3])?;
        let qp = side.rc_qp()?;
        let closer = qp.clone();
        kernel::workqueue::system_long().try_spawn(GFP_KERNEL, move || {
            if round % 2 == 0 {
                let _ = closer.modify(&QpAttr::new(QpState::Error));
            }
            fsleep(Delta::from_micros(i64::from(round % 7) * 300));
            closer.close();
        })?;
        let mut posted = 0;
        loop {
            match qp.post_recv(side.job(0, 8)?).map_err(Error::from) {
                Ok(()) => posted += 1,
                Err(error) if error == ESHUTDOWN => break,
                Err(_) => fsleep(Delta::from_micros(20)),
            }
        }
        qp.wait_closed()?;
        check!(side.log.returned.get() == posted);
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
            until(&mut intact)?;
        }
    }
    Err(ELOOP)
}

/// `b` is another GID of the same port.
pub(crate) fn no_memory(a: &Source, b: &Source, reply: &mut Reply) -> Result {
    let (new, pd) = (address::roce(b)?, Pd::new::<TestModule>(a.device())?);
    let mut attr = address::roce(a)?;
    let handles = walk(|| Ah::new(&pd, &attr).map(drop), || a.refs() == 1)?;
    until(|| a.refs() == 1)?;

    // SAFETY: Only sets a field of the current task.
    unsafe { c_half::vt_fail_nth(1) };
    let replaced = attr.replace(&new);
    // SAFETY: As above.
    unsafe { c_half::vt_fail_nth(0) };
    check_err!(replaced, ENOMEM);
    check!(address::is_from(&attr, a) && a.refs() == 1 && b.refs() == 1);
    Ah::new(&pd, &attr)?;

    let rigs = walk(|| Side::polled(a, PollContext::Softirq).map(drop), || true)?;
    // The completion queue has room for one queue pair, so a lost reservation would show.
    let side = Side::new(a)?;
    let logger = side.logger()?;
    let create = || Qp::new(QpType::Rc, &side.queues.init(), logger.clone())?.wait_closed();
    let qps = walk(create, || true)?;
    drop(logger);
    reply.line(fmt!("{handles} {rigs} {qps}"));
    check!(side.books.handlers.get() == 0);
    Ok(())
}

/// Leaves a queue pair with posted buffers behind: `open`, `closed` or `forgotten`.
pub(crate) fn keep(a: &Source, how: &str, kept: &Bag<Qp<Logger>>) -> Result {
    let qp = filled(&Side::new(a)?)?;
    match how {
        "forgotten" => {
            let leaked = KBox::into_raw(KBox::new(qp, GFP_KERNEL)?);
            // SAFETY: It only tells kmemleak of the allocation.
            unsafe { c_half::vt_forgive(leaked.cast()) };
        }
        "closed" => kept.put(qp.clone()).map(|()| qp.close())?,
        _ => kept.put(qp)?,
    }
    Ok(())
}
