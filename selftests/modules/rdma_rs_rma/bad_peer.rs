// SPDX-License-Identifier: GPL-2.0

//! Peers that reach for more than they were given.

use crate::*;

/// Has `peer` read or write `remote`, which must fail.
pub(crate) fn fails(peer: &End, by: By, job: Job, remote: RemoteBuffer) -> Result {
    let is_iwarp = peer.qp.device()?.transport(1)? == Transport::Iwarp;
    let len = job.data.len();
    match by {
        By::Read => peer.read(job, remote)?,
        _ => peer.write(job.filled(99, 0..len)?, remote)?,
    }
    let (job, completion) = peer.log.next(by)?;
    check!(by == By::Write || job.holds(0, 0..0));
    // An iWARP write completes when TCP has it. What the peer then sees is the end of the stream.
    if is_iwarp {
        check!(by == By::Write || !completion.is_ok());
        return until(|| peer.connection.is_closed());
    }
    check!(completion.status() == Status::RemoteAccess);
    Ok(())
}

pub(crate) fn stale_key(rig: &Rig) -> Result {
    for by in [By::Read, By::Write] {
        let domain = rig.domain(1)?;
        let (a, b) = rig.connect(USUAL, domain.plan())?;
        let old = b.expose(rig.job(0, 8)?.filled(1, 0..8)?, Access::ReadWrite, 0..8)?;
        let (remote, old) = (old.remote(), b.take_back(old)?);
        // Its region serves again, under another key.
        let new = b.expose(rig.job(0, 8)?.filled(2, 0..8)?, Access::ReadWrite, 0..8)?;
        fails(&a, by, rig.job(0, 8)?, remote)?;
        check!(old.holds(1, 0..8) && b.take_back(new)?.holds(2, 0..8));
    }
    Ok(())
}

pub(crate) fn past_the_end(rig: &Rig) -> Result {
    for (by, shift) in [
        (By::Read, 1),
        (By::Write, 1),
        (By::Read, -1),
        (By::Write, -1),
    ] {
        let (a, b) = rig.pair()?;
        let exposure = b.expose(rig.job(0, 99)?.filled(1, 0..99)?, Access::ReadWrite, 30..60)?;
        let mut remote = exposure.remote();
        remote.address = remote.address.wrapping_add_signed(shift);
        fails(&a, by, rig.job(0, 30)?, remote)?;
        check!(b.take_back(exposure)?.holds(1, 0..99));
    }
    Ok(())
}

/// The transfer is a chain, of which the first link fails and the rest is flushed.
pub(crate) fn wrong_access(rig: &Rig) -> Result {
    const LEN: usize = 40 * PAGE_SIZE;

    for (by, access) in [(By::Write, Access::Read), (By::Read, Access::Write)] {
        let (a, b) = rig.pair()?;
        let exposure = b.expose(rig.job(0, LEN)?.filled(1, 0..LEN)?, access, 0..LEN)?;
        fails(&a, by, rig.job(0, LEN)?, exposure.remote())?;
        check!(b.take_back(exposure)?.holds(1, 0..LEN));
    }
    Ok(())
}

/// Returns how the receive of a send that invalidates `key` ends.
fn invalidate(rig: &Rig, from: &End, to: &End, key: u32) -> Result<Completion> {
    to.recv(rig.job(1, 0)?)?;
    from.send(rig.job(1, 0)?, |it| it.invalidate(key))?;
    Ok(to.log.next(By::Received)?.1)
}

pub(crate) fn invalidates_twice(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let exposure = b.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
    check!(invalidate(rig, &a, &b, exposure.remote().key)?.is_ok());
    let second = invalidate(rig, &a, &b, exposure.remote().key)?;
    check!(second.status() == Status::RemoteInvalidRequest && second.invalidated().is_none());
    check!(b.domain.log.count(By::Pool) == 0);
    b.take_back(exposure).map(drop)
}

pub(crate) fn invalidates_foreign(rig: &Rig) -> Result {
    let domain = rig.domain(1)?;
    let plan = domain.plan();
    let ((_a, b), (c, d)) = (rig.connect(USUAL, plan)?, rig.connect(USUAL, plan)?);
    let exposure = b.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
    let key = exposure.remote().key;
    check!(invalidate(rig, &c, &d, key)?.status() == Status::RemoteInvalidRequest);
    check!(domain.log.count(By::Pool) == 0);
    exposure.invalidate(&b.qp);
    domain.log.good(By::Pool)?;

    // The device refuses a key that is nobody's.
    d.recv(rig.job(1, 0)?)?;
    c.send(rig.job(1, 0)?, |it| it.invalidate(key ^ 0x0055_0000))?;
    check!(!d.log.next(By::Received)?.1.is_ok());
    Ok(())
}

/// Each end in turn goes while reads and writes are under way.
pub(crate) fn vanishes(rig: &Rig) -> Result {
    const LEN: usize = PAGES as usize * PAGE_SIZE;

    for leaver in 0..2 {
        let ends = <[End; 2]>::from(rig.pair()?);
        let [a, b] = &ends;
        let exposure = b.expose(rig.job(0, LEN)?, Access::ReadWrite, 0..LEN)?;
        for _ in 0..2 {
            a.read(rig.job(0, LEN)?, exposure.remote())?;
            a.write(rig.job(0, LEN)?, exposure.remote())?;
        }
        ends[leaver].connection.close();
        for by in [By::Read, By::Write, By::Read, By::Write] {
            a.log.next(by)?;
        }
        until(|| b.connection.is_closed())?;
        b.connection.wait_closed()?;
        b.take_back(exposure)?;
    }
    Ok(())
}

/// The exposure ends, in each way, while its peer writes without a pause.
pub(crate) fn keeps_writing(rig: &Rig) -> Result {
    const LEN: usize = 16 * PAGE_SIZE;

    for way in 0..3 {
        let domain = rig.domain(1)?;
        let cq = rig.cq(256)?;
        let init = QpInit::new(&domain.pd, &cq);
        let writer = busy::Worker::new(&rig.books)?;
        let (a, b) = rig.link(
            (
                &init.send_depth(4).transfers(USUAL.transfers),
                writer.clone(),
                &USUAL.params,
            ),
            (
                &init.regions(&domain.pool),
                rig.logger(&domain.log)?,
                &USUAL.params,
            ),
        )?;
        let exposure =
            domain
                .pool
                .expose(&b.1, rig.job(0, LEN)?.lent(), Access::Write, Job::all)?;
        b.1.wait_for_room(1, 0, PATIENCE)?;
        writer.aim(exposure.remote());
        for _ in 0..4 {
            writer.start(&a.1, busy::WRITE, rig.job(0, LEN)?.filled(1, 0..LEN)?);
        }
        until(|| writer.rounds[busy::WRITE as usize].get() > 8)?;

        match way {
            0 => exposure.invalidate(&b.1),
            1 => drop(exposure),
            _ => drop((b, exposure)),
        }
        let mut job = domain.log.good(By::Pool)?;
        job.data.chunks_mut(0..LEN)?.for_each(|it| it.fill(0));
        until(|| writer.has_stopped())?;
        check!(job.holds(0, 0..0));
    }
    Ok(())
}

/// The exposure ends, and its buffer is used again, while the answer to a read is on its way.
pub(crate) fn reads_slowly(rig: &Rig) -> Result {
    const LEN: usize = PAGES as usize * PAGE_SIZE;

    for delay in [1, 15, 30] {
        let (a, b) = rig.pair()?;
        let exposure = b.expose(rig.job(0, LEN)?.filled(1, 0..LEN)?, Access::Read, 0..LEN)?;
        a.read(rig.job(0, LEN)?, exposure.remote())?;
        fsleep(Delta::from_millis(delay));
        // It is exposed again, which on siw uses the same copy, unless the read has ended the
        // connection. The peer is not told.
        let reused = b.take_back(exposure)?.filled(2, 0..LEN)?.lent();
        let next = b.domain.pool.expose(&b.qp, reused, Access::Read, Job::all);
        let _next = next.map_err(|it| it.buffer.back());
        let (job, _) = a.log.next(By::Read)?;
        let mut bytes = job.data.chunks(0..LEN)?.flatten().enumerate();
        check!(bytes.all(|(at, &byte)| byte == 0 || byte == pattern(1, at)));
    }
    Ok(())
}
