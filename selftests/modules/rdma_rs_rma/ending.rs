// SPDX-License-Identifier: GPL-2.0

//! What the end of a queue pair waits for.

use crate::*;
use kernel::workqueue::system_long;

/// Every buffer is back when the call returns, although the id's handler does not return meanwhile and
/// the pool has another queue pair.
pub(crate) fn disconnect(rig: &Rig) -> Result {
    let (domain, (stuck, its_stuck)) = (rig.domain(4)?, shared(Count::new())?);
    let (_peer, other) = rig.connect(USUAL, domain.plan())?;
    let (theirs, cq) = (rig.domain(1)?, rig.cq(64)?);
    let init = QpInit::new(&domain.pd, &cq).send_depth(8).recv_depth(4);
    let mut route = rig.door.route()?;
    let qp = route.create_qp(&init.regions(&domain.pool), rig.logger(&domain.log)?)?;
    let handler = Actor::new(move |call| {
        if matches!(call, Call::Closing(..)) {
            let _ = until(|| its_stuck.get() > 0);
        }
    })?;
    let connection = route.connect(&USUAL.params, handler)?;
    let mut request = rig.door.requests.wait()?;
    let peer = request.create_qp(&QpInit::new(&theirs.pd, &cq), rig.logger(&theirs.log)?)?;
    peer.post_recv(rig.job(1, 0)?.lent())?;
    let _accepted = request.accept(&USUAL.params, ())?;

    let expose = || {
        Ok::<_, Error>(
            domain
                .pool
                .expose(&qp, rig.job(0, 8)?.lent(), Access::Write, Job::all),
        )
    };
    let kept = soon(|| expose().ok()?.map_err(|it| it.buffer.back()).ok())?;
    let tag = (0..4).find(|&tag| {
        let job = rig.job(1, 8).map(Job::lent);
        job.is_ok_and(|job| {
            refusal(domain.pool.post_command(&qp, tag, job, commands::offer)).is_none()
        })
    });
    theirs.log.good(By::Received)?;
    let others = other.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
    qp.post_recv(rig.job(1, 0)?.lent())?;
    drop(expose()??);

    qp.disconnect()?;
    let returned = [By::Pool, By::Received].map(|by| domain.log.count(by));
    stuck.up();
    check!(tag.is_some() && returned == [3, 1] && connection.is_closed());
    check_err!(qp.handler(), ESHUTDOWN);

    // The handle that is left ends nothing of those who have its place next.
    let next = [(); 3].map(|()| other.expose(rig.job(0, 8)?, Access::Write, 0..8));
    drop(kept);
    qp.disconnect()?;
    fsleep(Delta::from_millis(20));
    check!(next.iter().all(Result::is_ok) && domain.log.count(By::Pool) == 3);
    drop(others);
    Ok(())
}

/// What the device has finished comes back as that, so the queue pair is not destroyed before its drain.
pub(crate) fn drained(rig: &Rig) -> Result {
    let context = PollContext::Direct;
    let (a, b) = rig.connect(Plan { context, ..USUAL }, USUAL)?;
    for _ in 0..3 {
        a.recv(rig.job(1, 0)?)?;
    }
    for _ in 0..2 {
        b.send(rig.job(1, 0)?, |it| it)?;
        b.log.good(By::Sent)?;
    }
    // An iWARP send completes before it has arrived.
    let source = a
        .domain
        .pool
        .expose(&a.qp, rig.job(0, 8)?.lent(), Access::Read, Job::all)?;
    b.recv(rig.job(1, 0)?)?;
    a.send(rig.job(1, 0)?, |it| it)?;
    b.log.good(By::Received)?;
    b.read(rig.job(0, 8)?, source.remote())?;
    b.log.good(By::Read)?;

    check!(a.log.returned.get() == 0);
    a.qp.wait_closed()?;
    for status in [Status::Success, Status::Success, Status::Flushed] {
        check!(a.log.next(By::Received)?.1.status() == status);
    }
    check!(a.log.count(By::Sent) == 1);
    Ok(())
}

/// The queues are empty, and only a handler is left that has not returned.
pub(crate) fn handler_runs(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let (paused, (closed, its_closed), qp) =
        (a.pause(rig, &b)?, shared(Count::new())?, a.qp.clone());
    let handlers = rig.books.handlers.get();
    system_long().try_spawn(GFP_KERNEL, move || {
        _ = its_closed.add(qp.wait_closed().is_ok())
    })?;
    fsleep(Delta::from_millis(100));
    check!(closed.get() == 0 && rig.books.handlers.get() == handlers);
    drop(paused);
    closed.reaches(1)?;
    check!(a.log.count(By::Sent) == 1);
    Ok(())
}

/// The driver says that the post has failed, and sends the message all the same.
pub(crate) fn unstarted(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    b.recv(rig.job(1, 0)?)?;
    a.send(rig.job(1, 0)?, |it| it)?;
    check!(refusal(a.send(rig.job(1, 0)?, |it| it)) == Some(ESHUTDOWN));
    a.qp.wait_closed()?;
    check!(a.log.count(By::Sent) == 1);
    Ok(())
}

/// Ends the connection of each command that comes back.
struct Quitter(Bag<Result>);

impl ExposureHandler for Quitter {
    type Buffer = Qp<Logger>;

    fn returned(&self, qp: Qp<Logger>) {
        let _ = self.0.put(qp.disconnect());
    }
}

/// From the closure of an answer, of one inside that, and from the handler that an answer calls.
pub(crate) fn own_answer(rig: &Rig) -> Result {
    for depth in 0..3 {
        let (ours, theirs, cq) = (rig.domain(1)?, rig.domain(1)?, rig.cq(16)?);
        let quitter = Arc::new(Quitter(Bag::new()?), GFP_KERNEL)?;
        let pool = MrPool::new(&ours.pd, 2, 1, quitter.clone())?;
        let init = |pd| QpInit::new(pd, &cq).send_depth(2).recv_depth(2);
        let ((_a, a), (_b, b)) = rig.link(
            (
                &init(&ours.pd).regions(&pool),
                rig.logger(&ours.log)?,
                &USUAL.params,
            ),
            (&init(&theirs.pd), rig.logger(&theirs.log)?, &USUAL.params),
        )?;
        for tag in 0..2 {
            b.post_recv(rig.job(1, 0)?.lent())?;
            pool.post_command(&a, tag, a.clone(), |_, _, _| Ok(()))?;
            theirs.log.good(By::Received)?;
        }
        a.wait_for_room(2, 0, PATIENCE)?;
        let ended = match depth {
            0 => pool.answer(&a, 0, || ()).and_then(|()| quitter.0.wait())?,
            1 => pool.answer(&a, 0, || a.disconnect())?,
            _ => pool.answer(&a, 0, || pool.answer(&a, 1, || a.disconnect()))??,
        };
        check_err!(ended, EDEADLK);
        a.disconnect()?;
    }
    Ok(())
}
