// SPDX-License-Identifier: GPL-2.0

//! Completion queues and receive queues that several queue pairs share.

use crate::*;

const PLAIN: Plan<'static> = Plan {
    transfers: Transfers::new(0, 0),
    ..USUAL
};

pub(crate) fn cq_pool(rig: &Rig) -> Result {
    let pool = CqPool::new::<TestModule>(&rig.device, PollContext::Softirq)?;
    // The guest has two CPUs, and its devices a vector for each.
    let turns = [pool.get(1, None)?, pool.get(1, None)?, pool.get(1, None)?];
    check!(turns.each_ref().map(Cq::vector) == [0, 1, 0]);
    check!(turns[0].as_raw() == turns[2].as_raw() && pool.get(1, Some(7))?.vector() == 1);
    check!(
        pool.get(0, None).err() == Some(EINVAL) && pool.get(u32::MAX, None).err() == Some(EINVAL)
    );

    // A share that does not fit brings another queue, and one that is dropped makes room.
    let large = pool.get(4000, Some(0))?;
    check!(large.as_raw() == turns[0].as_raw());
    check!(pool.get(4000, Some(0))?.as_raw() != large.as_raw());
    drop(large);
    check!(pool.get(4000, Some(0))?.as_raw() == turns[0].as_raw());

    let shares = [pool.get(32, Some(0))?, pool.get(32, Some(0))?];
    drop(pool);
    let plans = shares.each_ref().map(|cq| Plan {
        cq: Some(cq),
        ..PLAIN
    });
    let (a, b) = rig.connect(plans[0], plans[1])?;
    b.recv(rig.job(1, 0)?)?;
    a.send(rig.job(1, 0)?, |it| it)?;
    a.log.good(By::Sent)?;
    b.log.good(By::Received)?;
    // The queue has room, but this share has none left.
    let init = QpInit::new(&a.domain.pd, &a.cq);
    check!(Qp::new(QpType::Rc, &init, rig.logger(&a.log)?).err() == Some(ENOSPC));
    Ok(())
}

fn filled_srq(rig: &Rig, domain: &Domain, depth: u32) -> Result<Srq<Logger>> {
    let srq = Srq::new(&domain.pd, depth, 2, rig.logger(&domain.log)?)?;
    for _ in 0..depth {
        let mut job = rig.job(2, 0)?;
        job.tail = zeros(6)?;
        srq.post_recv(job.lent())?;
    }
    Ok(srq)
}

pub(crate) fn srq(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let srq = filled_srq(rig, &domain, 8)?;
    // That is room for three send queues, and for the shared queue once.
    let cq = rig.cq(3 * PLAIN.depth + 8)?;
    let plan = Plan {
        domain: Some(&domain),
        srq: Some(&srq),
        ..PLAIN
    };
    let mut pairs = KVec::new();
    for cq in [Some(&cq), Some(&cq), Some(&cq), None] {
        pairs.push(rig.connect(PLAIN, Plan { cq, ..plan })?, GFP_KERNEL)?;
    }
    check!(refusal(srq.post_recv(rig.job(1, 0)?.lent())) == Some(ENOBUFS));
    check!(refusal(pairs[0].1.recv(rig.job(1, 0)?)) == Some(EINVAL));

    // Each message goes to the handler of its own queue pair, also while others come and go.
    for round in 0..4 {
        for (seed, (a, _)) in (round..).zip(&pairs) {
            let mut job = rig.job(0, 0)?;
            job.head = patterned(seed, 0..8)?;
            a.send(job, |it| it)?;
        }
        for (seed, (_, b)) in (round..).zip(&pairs) {
            let job = b.log.good(By::Received)?;
            check!(job.head == patterned(seed, 0..2)? && job.tail == patterned(seed, 2..8)?);
            srq.post_recv(job.lent())?;
        }
        if round < 2 {
            pairs.remove(0)?.1.qp.wait_closed()?;
        }
    }
    check!(domain.log.count(By::Srq) == 0);

    srq.close();
    check!(refusal(srq.post_recv(rig.job(1, 0)?.lent())) == Some(ESHUTDOWN));
    until(|| pairs.iter().all(|it| it.1.qp.send_room().is_err()))?;
    drop(pairs);
    until(|| domain.log.count(By::Srq) == 8)
}

pub(crate) fn srq_limit(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let srq = filled_srq(rig, &domain, 8)?;
    let cq = rig.cq(PLAIN.depth + 8)?;
    let plan = Plan {
        domain: Some(&domain),
        srq: Some(&srq),
        cq: Some(&cq),
        ..PLAIN
    };
    let (a, b) = rig.connect(PLAIN, plan)?;
    let use_up = |count| -> Result {
        for _ in 0..count {
            a.send(rig.job(1, 0)?, |it| it)?;
            b.log.good(By::Received)?;
        }
        fsleep(Delta::from_millis(20));
        Ok(())
    };
    let limits = || domain.log.limits.get();
    check!(srq.arm(8) == Err(EINVAL));
    srq.arm(5)?;
    use_up(2)?;
    check!(limits() == 0);
    use_up(3)?;
    until(|| limits() == 1)?;
    srq.arm(2)?;
    use_up(3)?;
    until(|| limits() == 2)?;

    // Its queue pair keeps it open.
    srq.post_recv(rig.job(1, 0)?.lent())?;
    drop(srq);
    use_up(1)
}

/// Its buffers are not a [`Logger`]'s.
struct Stranger;

impl SrqHandler for Stranger {
    type Buffer = KVec<u8>;
}

pub(crate) fn refused(rig: &Rig) -> Result {
    let (domain, other) = (rig.domain(1)?, Pd::new::<TestModule>(&rig.device)?);
    let logger = rig.logger(&domain.log)?;
    for (depth, sges) in [(0, 1), (1, 0), (u32::MAX, 1), (1, u32::MAX)] {
        check!(Srq::new(&domain.pd, depth, sges, logger.clone()).err() == Some(EINVAL));
    }
    let srq = filled_srq(rig, &domain, 4)?;
    let stranger = Srq::new(&domain.pd, 1, 1, Arc::new(Stranger, GFP_KERNEL)?)?;
    let cq = rig.cq(5)?;
    let create = |init: QpInit<'_>| Qp::new(QpType::Rc, &init, logger.clone());
    let init = QpInit::new(&domain.pd, &cq);
    check!(create(init.srq(&stranger)).err() == Some(EINVAL));
    check!(create(QpInit::new(&other, &cq).srq(&srq)).err() == Some(EINVAL));
    check!(create(init.send_depth(2).srq(&srq)).err() == Some(ENOSPC));
    create(init.srq(&srq))?.wait_closed()?;
    srq.close();
    check!(create(init.srq(&srq)).err() == Some(ESHUTDOWN) && srq.arm(1) == Err(ESHUTDOWN));
    Ok(())
}
