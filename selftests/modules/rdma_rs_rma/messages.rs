// SPDX-License-Identifier: GPL-2.0

//! Sends and receives: mapped once, in segments, inline and unsignalled.

use crate::*;

fn with_mapped(rig: &Rig, head: usize, mapped: usize, tail: usize) -> Result<Job> {
    let mut job = rig.job(head, 0)?;
    job.mapped = Some(DmaBuffer::new(&rig.device, zeros(mapped)?)?);
    job.tail = zeros(tail)?;
    Ok(job)
}

fn message(job: &mut Job) -> impl Iterator<Item = &mut u8> {
    let mapped = job.mapped.as_deref_mut().unwrap_or_default();
    [&mut job.head[..], mapped, &mut job.tail]
        .into_iter()
        .flatten()
}

fn write_message(job: &mut Job, seed: u32) {
    message(job)
        .enumerate()
        .for_each(|(at, byte)| *byte = pattern(seed, at));
}

/// The two buffers swap roles, so a missing sync in either direction shows.
pub(crate) fn mapped_once(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let (mut out, mut into) = (with_mapped(rig, 0, 300, 0)?, with_mapped(rig, 0, 300, 0)?);
    for round in 0..20 {
        write_message(&mut out, round);
        write_message(&mut into, 100 + round);
        b.recv(into)?;
        a.send(out, |it| it.range(0..200))?;
        (into, out) = (a.log.good(By::Sent)?, b.log.good(By::Received)?);
        // What the message does not reach stays as it was.
        let expected = (0..300).map(|at| pattern(round + 100 * u32::from(at >= 200), at));
        check!(message(&mut out).map(|it| *it).eq(expected));
    }
    Ok(())
}

pub(crate) fn segments(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let mut out = with_mapped(rig, 10, PAGE_SIZE + 1, 20)?;
    write_message(&mut out, 1);
    let end = PAGE_SIZE + 31;
    for range in [0..end, 3..8, 9..11, 10..end - 20, 500..end - 1, end..end] {
        b.recv(with_mapped(rig, 7, 100, PAGE_SIZE)?)?;
        a.send(out, |it| it.range(range.clone()))?;
        out = a.log.good(By::Sent)?;
        let (mut into, completion) = b.log.next(By::Received)?;
        check!(completion.is_ok() && completion.byte_len() == range.len());
        let got = message(&mut into).take(range.len()).map(|it| *it);
        check!(got.eq(range.map(|at| pattern(1, at))));
    }
    Ok(())
}

pub(crate) fn inline(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let mut out = with_mapped(rig, 10, 30, 9)?;
    write_message(&mut out, 2);
    for len in [48, 1, 0] {
        b.recv(rig.job(len, 0)?)?;
        a.send(out, |it| it.range(0..len).inline())?;
        out = a.log.good(By::Sent)?;
        check!(b.log.good(By::Received)?.head == patterned(2, 0..len)?);
    }
    check!(refusal(a.send(out, SendRequest::inline)) == Some(EMSGSIZE));
    Ok(())
}

pub(crate) fn unsignalled(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let send = |id, how: fn(Options) -> Options| -> Result {
        let mut job = rig.job(1, 0)?;
        job.id = id;
        b.recv(rig.job(1, 0)?)?;
        a.qp.wait_for_room(1, 0, PATIENCE)?;
        a.send(job, how)?;
        b.log.good(By::Received).map(drop)
    };
    // More than the queue holds, so some must have been signalled.
    (0..40).try_for_each(|id| send(id, SendRequest::unsignalled))?;
    send(40, |it| it)?;
    for id in 0..=40 {
        check!(a.log.good(By::Sent)?.id == id);
    }

    (0..3).try_for_each(|id| send(id, SendRequest::unsignalled))?;
    fsleep(Delta::from_millis(50));
    check!(rig.kind == Kind::Siw || a.log.count(By::Sent) == 0);
    a.qp.wait_closed()?;
    for id in 0..3 {
        check!(a.log.next(By::Sent)?.0.id == id);
    }
    // The drain's marker ended them. Without it, the queue pair is destroyed and its id closed.
    check!(rig.kind == Kind::Siw || !a.connection.is_closed());
    Ok(())
}

pub(crate) fn write_immediate(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let exposure = b.expose(rig.job(0, 100)?, Access::Write, 0..100)?;
    let remote = exposure.remote().part(20..60)?;
    let job = || rig.job(0, 40)?.filled(3, 0..40);
    b.recv(rig.job(0, 0)?)?;
    let posted = a.qp.post_write(
        SendRequest::new(job()?.lent()).immediate(7),
        remote,
        Job::all,
    );
    if rig.kind == Kind::Siw {
        check!(refusal(posted) == Some(EINVAL));
        a.write(job()?, remote)?;
        a.send(rig.job(0, 0)?, |it| it)?;
        b.log.good(By::Received)?;
    } else {
        posted?;
        let (_, news) = b.log.next(By::Received)?;
        check!(news.immediate() == Some(7) && news.written_len() == Some(40));
        check!(news.byte_len() == 0);
    }
    a.log.good(By::Write)?;
    check!(b.take_back(exposure)?.holds(3, 20..60));
    Ok(())
}

pub(crate) fn refused(rig: &Rig) -> Result {
    let (a, _b) = rig.pair()?;
    let remote = RemoteBuffer {
        address: u64::MAX,
        key: 0,
        len: 3,
    };
    check!(remote.part(1..2) == Err(EINVAL) && remote.part(0..4) == Err(EINVAL));
    let send = |how: &dyn Fn(Options) -> Options| -> Result<_> {
        Ok(refusal(a.send(with_mapped(rig, 1, 2, 1)?, how)))
    };
    check!(send(&|it| it.range(0..5))? == Some(EINVAL));
    check!(send(&|it| it.range(core::ops::Range { start: 2, end: 1 }))? == Some(EINVAL));
    let write = |len, how: fn(Options) -> Options| -> Result<_> {
        Ok(refusal(a.qp.post_write(
            how(rig.job(0, len)?.lent().into()),
            remote,
            Job::all,
        )))
    };
    check!(write(4, |it| it)? == Some(EMSGSIZE));
    for how in [
        |it: Options| it.invalidate(1),
        |it: Options| it.range(0..1),
        Options::inline,
    ] {
        check!(write(1, how)? == Some(EINVAL));
    }
    let read = SendRequest::new(rig.job(0, 1)?.lent()).immediate(1);
    check!(refusal(a.qp.post_read(read, remote, Job::all)) == Some(EINVAL));
    check!(send(&|it| it.immediate(1).invalidate(1))? == Some(EINVAL));
    check!(DmaBuffer::new(&rig.device, KVec::new()).err() == Some(EINVAL));

    let inside = || -> Result<_> {
        let mut job = with_mapped(rig, 1, 1, 0)?;
        job.inside = Some([1; 8]);
        Ok(job)
    };
    check!(refusal(a.send(inside()?, |it| it)) == Some(EFAULT));
    check!(refusal(a.send(inside()?, SendRequest::inline)) == Some(EFAULT));
    check!(refusal(a.recv(inside()?)) == Some(EFAULT));

    let cq = rig.cq(2)?;
    let init = QpInit::new(&a.domain.pd, &cq).send_sges(2).recv_sges(2);
    let narrow = Qp::new(QpType::Rc, &init, rig.logger(&a.log)?)?;
    check!(refusal(narrow.post_send(with_mapped(rig, 1, 1, 1)?.lent())) == Some(E2BIG));
    check!(refusal(narrow.post_recv(with_mapped(rig, 1, 1, 1)?.lent())) == Some(E2BIG));
    check!(a.qp.send_room()?.requests == USUAL.depth);
    Ok(())
}

/// Each request without bytes follows one that had some, and must name none of those.
pub(crate) fn empty(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let sink = b.expose(rig.job(0, 8)?, Access::Write, 0..8)?;
    let remote = sink.remote();
    for len in [8, 0, 8, 0] {
        b.recv(rig.job(len, 0)?)?;
        b.recv(rig.job(len, 0)?)?;
        a.write(rig.job(0, 8)?, remote)?;
        a.send(rig.job(len, 0)?, |it| it)?;
        a.qp.post_write_and_send(rig.job(len, 8)?.lent(), remote, |it, message| {
            message.push(&it.head)?;
            it.data.list(0..8)
        })?;
        for _ in 0..2 {
            check!(b.log.next(By::Received)?.1.byte_len() == len);
        }
        a.qp.wait_for_room(2, 2, PATIENCE)?;
    }
    Ok(())
}

/// The device is an iWARP adapter, to which siw's faults do not apply.
pub(crate) fn not_siw(rig: &Rig) -> Result {
    let (a, _b) = rig.pair()?;
    // The script sees whether the refusal is the driver's.
    check!(refusal(a.send(rig.job(1, 0)?, |it| it.immediate(1))) == Some(EINVAL));
    let cq = rig.cq(2)?;
    let init = QpInit::new(&a.domain.pd, &cq);
    let idle = Qp::new(QpType::Rc, &init, rig.logger(&a.log)?)?;
    idle.modify(&QpAttr::new(QpState::Sqd))
}

/// Three of five end with a request of more than one packet, whose MTU is 1,024.
pub(crate) fn long(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let sink = b.expose(rig.job(0, 2000)?, Access::Write, 0..2000)?;
    for _ in 0..4 {
        b.recv(rig.job(2000, 0)?)?;
    }
    a.send(rig.job(1024, 0)?, |it| it)?;
    a.send(rig.job(1025, 0)?, |it| it)?;
    a.send(rig.job(1025, 0)?, SendRequest::unsignalled)?;
    a.write(rig.job(0, 2000)?, sink.remote())?;
    a.qp.post_write_and_send(rig.job(0, 2000)?.lent(), sink.remote(), |it, _| it.all())?;
    a.log.good(By::Write)?;
    (0..4).try_for_each(|_| a.log.good(By::Sent).map(drop))
}
