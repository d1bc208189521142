// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes of segments, which need no transfer.

use crate::*;

const NO_TRANSFERS: Plan<'static> = Plan {
    transfers: Transfers::new(0, 0),
    ..USUAL
};

const LEN: usize = 10 + PAGE_SIZE;

/// Its first two segments have the pattern `seed`, and its last is four nines.
fn job(rig: &Rig, seed: u32) -> Result<Job> {
    let mut job = rig.job(0, 0)?;
    job.head = patterned(seed, 0..10)?;
    job.mapped = Some(DmaBuffer::new(&rig.device, patterned(seed, 10..LEN)?)?);
    job.tail = KVec::from_elem(9, 4, GFP_KERNEL)?;
    Ok(job)
}

pub(crate) fn after_write(rig: &Rig) -> Result {
    let (a, b) = rig.connect(NO_TRANSFERS, USUAL)?;
    for seed in 0..4 {
        let sink = b.expose(rig.job(0, LEN + 2)?, Access::Write, 1..LEN + 1)?;
        let remote = sink.remote();
        b.recv(rig.job(8, 0)?)?;
        a.send(job(rig, seed)?, |it| match seed {
            0 => it.after_write(remote),
            1 => it.after_write(remote).inline(),
            2 => it.after_write(remote).unsignalled(),
            _ => it.after_write(remote).invalidate(remote.key),
        })?;
        let (message, completion) = b.log.next(By::Received)?;
        check!(message.head[..completion.byte_len()] == [9; 4]);
        check!(completion.invalidated() == (seed == 3).then_some(remote.key));
        check!(b.take_back(sink)?.holds(seed, 1..LEN + 1));
    }
    for seed in 0..4 {
        check!(a.log.good(By::Sent)?.head == patterned(seed, 0..10)?);
    }

    // The send reports why the write failed.
    let sink = b.expose(rig.job(0, LEN)?, Access::Read, 0..LEN)?;
    b.recv(rig.job(8, 0)?)?;
    a.send(job(rig, 0)?, |it| it.after_write(sink.remote()))?;
    let status = a.log.next(By::Sent)?.1.status();
    // On iWARP a request completes once it is sent.
    check!(status == Status::RemoteAccess || rig.kind == Kind::Siw);
    check!(!b.log.next(By::Received)?.1.is_ok());
    Ok(())
}

/// Nothing leaves the queue until the test polls.
pub(crate) fn room(rig: &Rig) -> Result {
    let context = PollContext::Direct;
    let plan = |depth| Plan {
        depth,
        context,
        ..NO_TRANSFERS
    };
    let (a, b) = rig.connect(plan(5), USUAL)?;
    let sink = b.expose(rig.job(0, LEN)?, Access::Write, 0..LEN)?;
    let remote = sink.remote();
    let post = |end: &End, remote| -> Result<Option<Error>> {
        let how = |it: Request| it.after_write(remote).unsignalled();
        Ok(refusal(end.send(job(rig, 0)?, how)))
    };
    let room = || a.qp.send_room().map(|it| it.requests);
    for len in [0, 9, LEN - 1] {
        check!(post(&a, remote.part(0..len as u32)?)? == Some(EINVAL));
    }
    let longer = RemoteBuffer {
        len: u32::MAX,
        ..remote
    };
    check!(post(&a, longer)? == Some(EINVAL));
    let twice = a.send(job(rig, 0)?, |it| it.after_write(remote).write_to(longer));
    check!(refusal(twice) == Some(EINVAL));
    check!(post(&rig.connect(plan(2), USUAL)?.0, remote)? == Some(EINVAL));

    // All are asked to be unsignalled, and yet the queue empties each time.
    for round in 1..=3 {
        for left in [3, 1] {
            b.recv(rig.job(8, 0)?)?;
            check!(post(&a, remote)?.is_none() && room()? == left);
        }
        check!(post(&a, remote)? == Some(ENOBUFS));
        check!(post(&a, longer)? == Some(EINVAL));
        until(|| a.cq.poll(64).is_ok() && room() == Ok(5))?;
        check!(a.log.rooms.get() == round);
    }
    check!(a.log.count(By::Sent) == 6);
    Ok(())
}

pub(crate) fn read_into(rig: &Rig) -> Result {
    let context = PollContext::Softirq;
    let plan = Plan {
        context,
        ..NO_TRANSFERS
    };
    let (a, b) = rig.connect(plan, USUAL)?;
    let all = 0..LEN + 4;
    let source = rig.job(0, all.end)?.filled(7, all.clone())?;
    let source = b.expose(source, Access::Read, all.clone())?;
    let remote = source.remote();
    let read =
        |job: Job, remote| refusal(a.qp.post_read_into(job.lent(), remote, Job::recv_segments));
    if rig.kind == Kind::Siw {
        check!(read(job(rig, 0)?, remote) == Some(EOPNOTSUPP));
        return Ok(());
    }

    check!(read(job(rig, 0)?, remote).is_none());
    let mut done = a.log.good(By::Read)?;
    let parts = [
        &done.head[..],
        done.mapped.as_ref().ok_or(EINVAL)?,
        &done.tail,
    ];
    check!(parts.into_iter().flatten().eq(&patterned(7, all)?));

    done.inside = Some([0; 8]);
    check!(read(done, remote) == Some(EFAULT));
    check!(read(rig.job(0, 0)?, remote) == Some(EINVAL));
    check!(read(job(rig, 0)?, remote.part(1..remote.len)?) == Some(EMSGSIZE));
    let four =
        a.qp.post_read_into(rig.job(4, 0)?.lent(), remote, |it, room| {
            it.head.chunks_mut(1).try_for_each(|byte| room.push(byte))
        });
    check!(refusal(four) == Some(E2BIG));

    b.take_back(source)?;
    check!(read(job(rig, 0)?, remote).is_none());
    check!(!a.log.next(By::Read)?.1.is_ok());
    Ok(())
}

/// The adapter takes only the write.
pub(crate) fn broken_pair(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let sink = b.expose(rig.job(0, LEN)?, Access::Write, 0..LEN)?;
    a.send(job(rig, 0)?, |it| it.after_write(sink.remote()))?;
    check!(refusal(a.send(rig.job(1, 0)?, |it| it)) == Some(ESHUTDOWN));
    check!(a.log.next(By::Sent)?.1.status() == Status::Flushed);
    Ok(())
}
