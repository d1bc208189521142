// SPDX-License-Identifier: GPL-2.0

//! What a key and an address reach, and for how long.

use crate::*;

/// Returns a connection whose passive end has one region.
fn with_one_region(rig: &Rig) -> Result<(End, End)> {
    rig.connect(USUAL, rig.domain(1)?.plan())
}

/// The key of a region comes round, and a write that is late by so many exposures still fails.
pub(crate) fn wrapped(rig: &Rig) -> Result {
    let (a, b) = with_one_region(rig)?;
    let mut exposure = b.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
    let first = exposure.remote();
    for _ in 0..256 {
        exposure = b.expose(b.take_back(exposure)?, Access::Write, 0..8)?;
    }
    check!(exposure.remote().key == first.key);
    bad_peer::fails(&a, By::Write, rig.job(0, 8)?, first)?;
    check!(b.take_back(exposure)?.holds(0, 0..0));
    Ok(())
}

/// Each region is deregistered. On a driver that gives out the same index again, only the low byte
/// of the key and the address tell the exposures apart.
pub(crate) fn replaced(rig: &Rig) -> Result {
    let (_a, b) = with_one_region(rig)?;
    let (mut job, mut earlier) = (rig.job(0, 8)?, KVec::<RemoteBuffer>::new());
    let mut changed = 0;
    for _ in 0..40 {
        let remote = b.expose(job, Access::Write, 0..8)?.remote();
        job = b.domain.log.good(By::Pool)?;
        for old in &earlier {
            check!(old.key as u8 != remote.key as u8 && old.address != remote.address);
            changed |= old.address ^ remote.address;
        }
        earlier.push(remote, GFP_KERNEL)?;
    }
    // So no bit of it can be foreseen.
    check!(changed == (u64::MAX >> 1) & !(PAGE_SIZE as u64 - 1));
    Ok(())
}

/// Exposes under a spinlock, and invalidates there too.
pub(crate) fn atomic(rig: &Rig) -> Result {
    let (_a, b) = with_one_region(rig)?;
    let lock = KBox::pin_init(new_spinlock_irq!(()), GFP_KERNEL)?;
    let job = rig.job(0, 8)?.lent();
    let locked = lock.lock();
    let exposure = b.domain.pool.expose(&b.qp, job, Access::Write, Job::all);
    let exposed = exposure.map(|it| it.invalidate(&b.qp));
    drop(locked);
    exposed?;
    b.domain.log.good(By::Pool).map(drop)
}

/// A send invalidates the key of a read that was posted just before, and another an idle key.
pub(crate) fn fenced(rig: &Rig) -> Result {
    const LEN: usize = PAGES as usize * PAGE_SIZE;

    let context = PollContext::Direct;
    let (a, b) = rig.connect(Plan { context, ..USUAL }, USUAL)?;
    for with_write in [false, true] {
        let source = b.expose(rig.job(0, LEN)?.filled(1, 0..LEN)?, Access::Read, 0..LEN)?;
        let sink = b.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
        let invalidate =
            |key| Ok::<_, Error>(SendRequest::new(rig.job(1, 8)?.lent()).invalidate(key));
        let (last, idle) = (
            invalidate(source.remote().key)?,
            invalidate(sink.remote().key)?,
        );
        b.recv(rig.job(1, 0)?)?;
        b.recv(rig.job(1, 0)?)?;
        a.read(rig.job(0, LEN)?, source.remote())?;
        let post = |request| match with_write {
            true => {
                a.qp.post_write_and_send(request, sink.remote(), |it, _| it.all())
            }
            false => a.qp.post_send(request),
        };
        // siw cannot fence, and tells when to try again.
        if rig.kind == Kind::Siw {
            let rooms = a.log.rooms.get();
            check!(refusal(post(invalidate(source.remote().key)?)) == Some(ENOBUFS));
            until(|| a.cq.poll(64).is_ok() && a.log.rooms.get() > rooms)?;
        }
        post(last)?;
        a.qp.post_send(idle)?;
        let is_over = || a.log.count(By::Read) + a.log.count(By::Sent) == 3;
        until(|| a.cq.poll(64).is_ok() && is_over())?;
        check!(a.log.good(By::Read)?.holds(1, 0..LEN));
        for exposure in [source, sink] {
            a.log.good(By::Sent)?;
            b.log.good(By::Received)?;
            b.take_back(exposure)?;
        }
    }
    Ok(())
}

/// Whether or not the device refuses the read, the peer learns nothing of what it may only write.
pub(crate) fn write_only(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    // An earlier copy has other bytes. It is also a few that cross a page.
    let range = PAGE_SIZE - 3..PAGE_SIZE + 9;
    let secret = || rig.job(0, range.end)?.filled(1, range.clone());
    let source = b.expose(secret()?, Access::Read, range.clone())?;
    a.read(rig.job(0, range.len())?, source.remote())?;
    check!(a.log.good(By::Read)?.holds(1, 0..range.len()));
    b.take_back(source)?;

    let sink = b.expose(secret()?, Access::Write, range.clone())?;
    a.read(rig.job(0, range.len())?, sink.remote())?;
    check!(a.log.next(By::Read)?.0.holds(0, 0..0));
    Ok(())
}

fn read_once(rig: &Rig, plan: Plan<'_>) -> Result {
    let (a, b) = rig.connect(plan, USUAL)?;
    let source = b.expose(rig.job(0, 99)?.filled(1, 0..99)?, Access::Read, 0..99)?;
    a.qp.post_read(rig.job(0, 120)?.lent(), source.remote(), |it| {
        it.data.list(7..106)
    })?;
    check!(a.log.good(By::Read)?.holds(1, 7..106));
    Ok(())
}

pub(crate) fn read_alone(rig: &Rig) -> Result {
    read_once(rig, USUAL)
}

/// The reader's domain has another queue pair.
pub(crate) fn read_in_company(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let _company = rig.connect(domain.plan(), USUAL)?;
    read_once(rig, domain.plan())
}

/// Its completion could not wait for a write through a queue pair that comes meanwhile.
pub(crate) fn read_in_softirq(rig: &Rig) -> Result {
    let context = PollContext::Softirq;
    read_once(rig, Plan { context, ..USUAL })
}

/// A second queue pair comes while the first reads into the consumer's own pages.
pub(crate) fn company_comes(rig: &Rig) -> Result {
    // So that its handler can run on another CPU than this task.
    let context = PollContext::UnboundWorkqueue;
    let (a, b) = rig.connect(Plan { context, ..USUAL }, USUAL)?;
    let source = b.expose(rig.job(0, 8)?.filled(1, 0..8)?, Access::Read, 0..8)?;
    let cq = rig.cq(2)?;
    b.recv(rig.job(1, 0)?)?;
    // The completion of the send holds that of the read up.
    let paused = a.log.pause.lock();
    let mut first = rig.job(1, 0)?;
    first.id = PAUSING;
    a.send(first, |it| it)?;
    a.read(rig.job(0, 8)?, source.remote())?;
    let init = QpInit::new(&a.domain.pd, &cq);
    let _second = Qp::new(QpType::Rc, &init, rig.logger(&a.log)?)?;
    fsleep(Delta::from_millis(20));
    // A write through it would be a read-side section like this one.
    let (writing, start) = (rcu::read_lock(), Instant::<Monotonic>::now());
    drop(paused);
    while start.elapsed().as_millis() < 100 {
        check!(a.log.count(By::Read) == 0);
    }
    drop(writing);
    check!(a.log.good(By::Read)?.holds(1, 0..8));
    Ok(())
}

pub(crate) fn no_pool(rig: &Rig) -> Result {
    check!(rig.domain(1).err() == Some(EOPNOTSUPP));
    Ok(())
}
