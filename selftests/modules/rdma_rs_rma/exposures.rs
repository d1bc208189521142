// SPDX-License-Identifier: GPL-2.0

//! The ways in which an exposure ends.

use crate::*;

pub(crate) fn local(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let (a, b) = rig.connect(USUAL, domain.plan())?;
    let mut keys = KVec::new();
    for round in 0..12 {
        let exposure = b.expose(rig.job(0, 64)?, Access::Write, 8..40)?;
        let remote = exposure.remote();
        check!(remote.len == 32 && remote.address < 1 << 63);
        check!(!keys.contains(&remote.key));
        keys.push(remote.key, GFP_KERNEL)?;
        check!(b.expose(rig.job(0, 1)?, Access::Read, 0..1).err() == Some(EBUSY));

        b.recv(rig.job(0, 0)?)?;
        let job = rig.job(0, 32)?.filled(round, 0..32)?.lent();
        a.qp.post_write_and_send(job, remote, |it, _| it.all())?;
        b.log.good(By::Received)?;
        check!(domain.log.count(By::Pool) == 0);
        match round % 3 {
            0 => exposure.invalidate(&b.qp),
            1 => exposure.invalidate(&a.qp),
            _ => drop(exposure),
        }
        check!(domain.log.good(By::Pool)?.holds(round, 8..40));
    }
    // An adapter keeps the region that it has invalidated.
    check!((keys[0] >> 8 == keys[1] >> 8) == (rig.kind == Kind::Dma));
    Ok(())
}

pub(crate) fn remote(rig: &Rig) -> Result {
    let second = rig.cq(USUAL.depth)?;
    for recv_cq in [None, Some(&second)] {
        let domain = rig.domain(1)?;
        let (a, b) = rig.connect(
            USUAL,
            Plan {
                recv_cq,
                ..domain.plan()
            },
        )?;
        for round in 0..5 {
            let exposure = b.expose(rig.job(0, 32)?, Access::Write, 0..32)?;
            let remote = exposure.remote();
            b.recv(rig.job(4, 0)?)?;
            let job = rig.job(4, 32)?.filled(round, 0..32)?.lent();
            let request = SendRequest::new(job).invalidate(remote.key).inline();
            a.qp.post_write_and_send(request, remote, |it, message| {
                message.push(&it.head)?;
                it.data.list(0..32)
            })?;
            let (_, news) = b.log.next(By::Received)?;
            check!(news.is_ok() && news.invalidated() == Some(remote.key));

            // While the completion queue is held up, a local invalidation stays in the send queue.
            let is_posted = rig.kind == Kind::Dma && recv_cq.is_some();
            let paused = b.pause(rig, &a)?;
            exposure.invalidate(&b.qp);
            check!(b.qp.send_room()?.requests == USUAL.depth - u32::from(is_posted));
            drop(paused);
            check!(domain.log.good(By::Pool)?.holds(round, 0..32));
        }
    }
    Ok(())
}

/// It belongs to the protection domain, and not to the queue pair that registered it.
pub(crate) fn outlives(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let plan = domain.plan();
    let ((_a, b), (c, _d)) = (rig.connect(USUAL, plan)?, rig.connect(USUAL, plan)?);
    let exposure = b.expose(rig.job(0, 32)?.filled(5, 0..32)?, Access::Read, 0..32)?;
    b.connection.close();
    b.connection.wait_closed()?;
    c.read(rig.job(0, 32)?, exposure.remote())?;
    check!(c.log.good(By::Read)?.holds(5, 0..32) && domain.log.count(By::Pool) == 0);
    b.take_back(exposure).map(drop)
}

pub(crate) fn forgotten(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let exposure = b.expose(rig.job(0, 32)?, Access::ReadWrite, 0..32)?;
    let (remote, log) = (exposure.remote(), b.domain.log.clone());
    let mut forgotten = Some(exposure);
    // kmemleak would report its handle, so there it is only kept until the pool has closed.
    if !cfg!(CONFIG_DEBUG_KMEMLEAK) {
        core::mem::forget(forgotten.take());
    }
    a.write(rig.job(0, 32)?.filled(6, 0..32)?, remote)?;
    a.log.good(By::Write)?;
    a.read(rig.job(0, 32)?, remote)?;
    check!(a.log.good(By::Read)?.holds(6, 0..32) && log.count(By::Pool) == 0);

    b.domain.pool.close();
    let job = log.good(By::Pool)?;
    check!(b.expose(rig.job(0, 1)?, Access::Read, 0..1).err() == Some(ESHUTDOWN));
    forgotten.into_iter().for_each(|it| it.invalidate(&b.qp));
    bad_peer::fails(&a, By::Write, rig.job(0, 32)?, remote)?;
    check!(job.holds(6, 0..32) && log.count(By::Pool) == 0);
    Ok(())
}

pub(crate) fn refused(rig: &Rig) -> Result {
    let plan = Plan {
        depth: 1,
        context: PollContext::Direct,
        ..USUAL
    };
    let (a, b) = rig.connect(plan, USUAL)?;
    let (pool, most) = (&b.domain.pool, PAGES as usize * PAGE_SIZE);
    let expose = |pool: &MrPool<Logger>, qp, len| -> Result<_> {
        Ok(pool.expose(qp, rig.job(0, len)?.lent(), Access::Read, Job::all))
    };
    check!(refusal(expose(pool, &b.qp, 0)?) == Some(EINVAL));
    check!(refusal(expose(pool, &b.qp, most + 1)?) == Some(EMSGSIZE));
    check!(refusal(expose(pool, &a.qp, 1)?) == Some(EINVAL));

    // The first registration fills the queue, so that its invalidation finds no room either.
    let first = expose(&a.domain.pool, &a.qp, 1)??;
    check!(refusal(expose(&a.domain.pool, &a.qp, 1)?) == Some(ENOBUFS));
    first.invalidate(&a.qp);
    fsleep(Delta::from_millis(20));
    check!(a.domain.log.count(By::Pool) == 0);
    until(|| a.cq.poll(1).is_ok() && a.domain.log.count(By::Pool) == 1)?;

    // No refusal has used a region up.
    let _both = (expose(pool, &b.qp, 1)??, expose(pool, &b.qp, most)??);
    let logger = rig.logger(&a.log)?;
    for (count, pages) in [(0, 1), (1, 0), (u32::MAX, 1), (1, u32::MAX)] {
        check!(MrPool::new(&b.domain.pd, count, pages, logger.clone()).err() == Some(EINVAL));
    }
    let init = QpInit::new(&a.domain.pd, &a.cq).regions(pool);
    check!(Qp::new(QpType::Rc, &init, logger).err() == Some(EINVAL));
    Ok(())
}
