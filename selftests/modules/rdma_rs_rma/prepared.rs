// SPDX-License-Identifier: GPL-2.0

//! Requests whose memory is mapped once, and posts in atomic context.

use crate::*;

const LEN: usize = 10 + PAGE_SIZE;

/// Its data has the pattern `seed`, and its head is four nines.
fn job(rig: &Rig, seed: u32) -> Result<Job> {
    let mut job = rig
        .job(4, LEN)?
        .prepared(&rig.device)?
        .filled(seed, 0..LEN)?;
    job.head.fill(9);
    Ok(job.lent())
}

pub(crate) fn write_and_send(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let post = |request, remote| {
        a.qp.post_write_and_send(request, remote, Job::data_and_head)
    };
    for seed in 0..4 {
        let sink = b.expose(rig.job(0, LEN + 2)?, Access::Write, 1..LEN + 1)?;
        let (request, remote) = (SendRequest::new(job(rig, seed)?), sink.remote());
        b.recv(rig.job(8, 0)?)?;
        let request = match seed {
            0 => request,
            1 => request.inline(),
            2 => request.unsignalled(),
            _ => request.invalidate(remote.key),
        };
        post(request, remote)?;
        let (message, completion) = b.log.next(By::Received)?;
        check!(message.head[..completion.byte_len()] == [9; 4]);
        check!(completion.invalidated() == (seed == 3).then_some(remote.key));
        check!(b.take_back(sink)?.holds(seed, 1..LEN + 1));
    }
    for seed in 0..4 {
        check!(a.log.good(By::Sent)?.holds(seed, 0..LEN));
    }

    // The send reports why the write failed.
    let sink = b.expose(rig.job(0, LEN)?, Access::Read, 0..LEN)?;
    b.recv(rig.job(8, 0)?)?;
    post(job(rig, 0)?.into(), sink.remote())?;
    let status = a.log.next(By::Sent)?.1.status();
    // On iWARP a request completes once it is sent.
    check!(status == Status::RemoteAccess || rig.kind == Kind::Siw);
    check!(!b.log.next(By::Received)?.1.is_ok());
    Ok(())
}

/// All are asked to be unsignalled, and yet the queue empties each time. It does only when it is polled.
pub(crate) fn room(rig: &Rig) -> Result {
    let (transfers, context) = (Transfers::new(2, 2), PollContext::Direct);
    let (a, b) = rig.connect(
        Plan {
            transfers,
            context,
            ..USUAL
        },
        USUAL,
    )?;
    let sink = b.expose(rig.job(0, LEN)?, Access::Write, 0..LEN)?;
    let post = |remote| -> Result<Option<Error>> {
        let request = SendRequest::new(job(rig, 0)?).unsignalled();
        Ok(refusal(a.qp.post_write_and_send(
            request,
            remote,
            Job::data_and_head,
        )))
    };
    let (remote, room) = (sink.remote(), || a.qp.send_room().map(|it| it.transfers));
    for round in 1..=3 {
        for left in [1, 0] {
            b.recv(rig.job(8, 0)?)?;
            check!(post(remote)?.is_none() && room()? == left);
        }
        check!(post(remote)? == Some(ENOBUFS));
        check!(post(remote.part(1..remote.len)?)? == Some(EMSGSIZE));
        until(|| a.cq.poll(64).is_ok() && room() == Ok(2))?;
        check!(a.log.rooms.get() == round);
    }
    check!(a.log.count(By::Sent) == 6);
    Ok(())
}

/// Each kind of transfer is posted under a spinlock, short and long, mapped already and not.
pub(crate) fn atomic(rig: &Rig) -> Result {
    let context = PollContext::Softirq;
    let (a, b) = rig.connect(Plan { context, ..USUAL }, USUAL)?;
    let lock = KBox::pin_init(new_spinlock_irq!(()), GFP_KERNEL)?;
    let under_lock = |post: &dyn Fn(Job) -> Posted, job: Job| {
        let _locked = lock.lock();
        post(job.lent())
    };
    for (len, is_prepared) in [
        (7, true),
        (LEN, true),
        (40 * PAGE_SIZE, true),
        (7, false),
        (40 * PAGE_SIZE, false),
    ] {
        let (range, mut job) = (5..len + 5, rig.job(1, len + 5)?);
        if is_prepared {
            job = job.prepared(&rig.device)?;
        }
        let source = b.expose(rig.job(0, len)?.filled(1, 0..len)?, Access::Read, 0..len)?;
        let sink = b.expose(rig.job(0, len)?, Access::Write, 0..len)?;
        let (from, to) = (source.remote(), sink.remote());
        under_lock(
            &|job| a.qp.post_read(job, from, |it| it.data.list(range.clone())),
            job,
        )?;
        let job = a.log.good(By::Read)?;
        check!(job.holds(1, range.clone()));

        // A second post of the same list has the bytes of now.
        under_lock(
            &|job| a.qp.post_write(job, to, |it| it.data.list(range.clone())),
            job,
        )?;
        let job = a.log.good(By::Write)?.filled(2, range.clone())?;
        b.recv(rig.job(0, 0)?)?;
        under_lock(
            &|job| {
                a.qp.post_write_and_send(job, to, |it, _| it.data.list(range.clone()))
            },
            job,
        )?;
        a.log.good(By::Sent)?;
        b.log.good(By::Received)?;
        check!(b.take_back(sink)?.holds(2, 0..len));
        b.take_back(source)?;
    }
    Ok(())
}

struct Requests(Bag<KBox<Request<u32>>>);

impl Handler for Requests {
    type SendBuffer = KBox<Request<u32>>;
    type RecvBuffer = KBox<Request<u32>>;

    fn sent(&self, _qp: &Qp<Self>, mut request: Self::SendBuffer, completion: &Completion) {
        request.context += u32::from(completion.is_ok());
        let _ = self.0.put(request);
    }

    fn received(&self, qp: &Qp<Self>, request: Self::RecvBuffer, completion: &Completion) {
        self.sent(qp, request, completion);
    }
}

/// Two requests swap roles, so a missing sync in either direction shows.
pub(crate) fn requests(rig: &Rig) -> Result {
    let (domain, cq) = (rig.domain(1)?, rig.cq(4)?);
    let (ours, theirs) = (
        shared(Requests(Bag::new()?))?,
        shared(Requests(Bag::new()?))?,
    );
    let init = QpInit::new(&domain.pd, &cq);
    let (a, b) = rig.link(
        (&init, ours.1, &USUAL.params),
        (&init, theirs.1, &USUAL.params),
    )?;
    let new = || Request::new(&rig.device, 99, 0, 0);
    let (mut out, mut into) = (new()?, new()?);
    for round in 0..10 {
        out.message.copy_from_slice(&patterned(round, 0..99)?);
        b.1.post_recv(into)?;
        a.1.post_send(out)?;
        (into, out) = (ours.0 .0.wait()?, theirs.0 .0.wait()?);
        check!(
            *out.message == *patterned(round, 0..99)?
                && [into.context, out.context] == [round + 1; 2]
        );
    }
    check!(Request::new(&rig.device, 0, 1, ()).err() == Some(EINVAL));
    Ok(())
}

/// The adapter takes only the write.
pub(crate) fn broken_pair(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    let sink = b.expose(rig.job(0, LEN)?, Access::Write, 0..LEN)?;
    let request = SendRequest::new(job(rig, 0)?).unsignalled();
    a.qp.post_write_and_send(request, sink.remote(), Job::data_and_head)?;
    check!(refusal(a.send(rig.job(1, 0)?, |it| it)) == Some(ESHUTDOWN));
    check!(a.log.next(By::Sent)?.1.status() == Status::Flushed);
    Ok(())
}
