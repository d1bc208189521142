// SPDX-License-Identifier: GPL-2.0

//! A client's commands, which come back once their send, their answer and their exposures are over.

use crate::*;

/// Exposes all the data of a job, and sends its head.
pub(crate) fn offer<'a>(
    job: &'a mut Job,
    exposer: &mut Exposer<'a>,
    message: &mut SendSegments<'a>,
) -> Result {
    exposer
        .expose(job.data_and_head(message)?, Access::ReadWrite)
        .map(drop)
}

/// Posts a command that exposes `lists` parts of 8 bytes each, and returns those once it has arrived.
fn ask(
    rig: &Rig,
    (client, server): &(End, End),
    tag: u32,
    lists: usize,
) -> Result<KVec<RemoteBuffer>> {
    let (mut job, mut remotes) = (rig.job(1, 8)?, KVec::with_capacity(2, GFP_KERNEL)?);
    (job.id, job.tail, job.table) = (tag, zeros(8)?, SgTable::new(2, GFP_KERNEL)?);
    server.recv(rig.job(1, 0)?)?;
    let posted =
        client
            .domain
            .pool
            .post_command(&client.qp, tag, job.lent(), |it, exposer, message| {
                for list in [it.data.list(0..8)?, it.table.list([&mut it.tail[..]])?]
                    .into_iter()
                    .take(lists)
                {
                    remotes.push_within_capacity(exposer.expose(list, Access::Write)?)?;
                }
                message.push(&it.head)
            });
    refusal(posted).map_or(Ok(()), Err)?;
    server.log.good(By::Received).map(|_| remotes)
}

/// Returns a client with three places of two regions each, and its server.
fn connect(rig: &Rig, plan: Plan<'_>) -> Result<(End, End)> {
    let mut domain = rig.domain(1)?;
    domain.pool = MrPool::with_lists(&domain.pd, 3, 2, 2, rig.logger(&domain.log)?)?;
    rig.connect(
        Plan {
            domain: Some(&domain),
            ..plan
        },
        USUAL,
    )
}

/// With no, one and two exposures, of which the peer invalidates none or the last.
pub(crate) fn answered(rig: &Rig) -> Result {
    let ends = connect(rig, USUAL)?;
    let ((client, server), Domain { pool, log, .. }) = (&ends, &ends.0.domain);
    for (seed, (lists, invalidates)) in
        (1..).zip([(0, false), (1, false), (1, true), (2, false), (2, true)])
    {
        let remotes = ask(rig, &ends, 2, lists)?;
        for &remote in &remotes {
            server.write(rig.job(0, 8)?.filled(seed, 0..8)?, remote)?;
        }
        client.recv(rig.job(1, 0)?)?;
        let key = remotes.last().filter(|_| invalidates).map(|it| it.key);
        server.send(rig.job(1, 0)?, |it| {
            key.into_iter().fold(it, Options::invalidate)
        })?;
        check!(client.log.next(By::Received)?.1.invalidated() == key);
        client.qp.wait_for_room(USUAL.depth, 0, PATIENCE)?;

        check!(pool.answer(&client.qp, 2, || log.count(By::Pool)) == Ok(0));
        check_err!(pool.answer(&client.qp, 2, || ()), ENOENT);
        let job = log.good(By::Pool)?;
        check!(
            job.holds(seed, 0..8 * lists.min(1))
                && (lists < 2 || job.tail == patterned(seed, 0..8)?)
        );
        check!(client.log.count(By::Sent) == 0);
    }

    // Neither key reaches anything afterwards.
    let remotes = ask(rig, &ends, 0, 2)?;
    pool.answer(&client.qp, 0, || ())?;
    let job = log.good(By::Pool)?;
    while server.log.count(By::Write) > 0 {
        server.log.good(By::Write)?;
    }
    bad_peer::fails(server, By::Write, rig.job(0, 8)?, remotes[1])?;
    check!(job.tail == zeros(8)? && log.count(By::Pool) == 0);
    Ok(())
}

/// The answer comes before the completion of the send, which the test has yet to poll.
pub(crate) fn overtaken(rig: &Rig) -> Result {
    let context = PollContext::Direct;
    let ends = connect(rig, Plan { context, ..USUAL })?;
    let (client, Domain { pool, log, .. }) = (&ends.0, &ends.0.domain);
    for lists in 0..3 {
        ask(rig, &ends, 0, lists)?;
        check!(client.qp.send_room()?.requests == USUAL.depth - 1 - lists as u32);
        pool.answer(&client.qp, 0, || ())?;
        fsleep(Delta::from_millis(20));
        check!(log.count(By::Pool) == 0);
        until(|| client.cq.poll(64).is_ok() && log.count(By::Pool) == 1)?;
        log.good(By::Pool)?;
    }
    Ok(())
}

pub(crate) fn refused(rig: &Rig) -> Result {
    let (depth, context) = (3, PollContext::Direct);
    let ends = connect(
        rig,
        Plan {
            depth,
            context,
            ..USUAL
        },
    )?;
    let ((client, server), Domain { pool, pd, log }) = (&ends, &ends.0.domain);
    let post = |qp, tag, len| {
        Ok::<_, Error>(refusal(pool.post_command(
            qp,
            tag,
            rig.job(1, len)?.lent(),
            offer,
        )))
    };
    check!(
        post(&client.qp, 3, 1)? == Some(EINVAL) && post(&client.qp, u32::MAX, 1)? == Some(EINVAL)
    );
    check!(post(&server.qp, 0, 1)? == Some(EINVAL) && post(&client.qp, 0, 0)? == Some(EINVAL));
    check!(post(&client.qp, 0, 3 * PAGE_SIZE)? == Some(EMSGSIZE));
    let mut three = (rig.job(0, 1)?, rig.job(0, 1)?, rig.job(0, 1)?);
    let triples = MrPool::with_lists(pd, 1, 2, 1, Arc::new(Triples, GFP_KERNEL)?)?;
    let cq = rig.cq(3)?;
    let init = QpInit::new(pd, &cq).send_depth(2).regions(&triples);
    let idle = Qp::new(QpType::Rc, &init, rig.logger(log)?)?;
    // Three lists are more than a place has regions, and two are more than that queue can ever take.
    for (lists, error) in [(3, E2BIG), (2, EINVAL)] {
        let posted = triples.post_command(&idle, 0, three, |(a, b, c), exposer, _| {
            [a, b, c]
                .into_iter()
                .take(lists)
                .try_for_each(|it| exposer.expose(it.all()?, Access::Read).map(drop))
        });
        let refused = posted.err().ok_or(EEXIST)?;
        check!(refused.error == error);
        three = refused.buffer;
    }
    for lists in [0, 9] {
        check_err!(
            MrPool::with_lists(pd, 1, lists, 1, rig.logger(log)?),
            EINVAL
        );
    }

    ask(rig, &ends, 0, 1)?;
    check!(post(&client.qp, 0, 1)? == Some(EBUSY) && post(&client.qp, 1, 1)? == Some(ENOBUFS));
    for (qp, tag) in [(&client.qp, 1), (&client.qp, u32::MAX), (&server.qp, 0)] {
        check_err!(pool.answer(qp, tag, || ()), ENOENT);
    }
    // No refusal has used a place up.
    until(|| client.cq.poll(64).is_ok() && client.log.rooms.get() == 1)?;
    ask(rig, &ends, 1, 2)?;
    check!(log.count(By::Pool) == 0);
    Ok(())
}

struct Triples;

impl ExposureHandler for Triples {
    type Buffer = (Job, Job, Job);

    fn returned(&self, _jobs: Self::Buffer) {}
}

/// The peer goes without an answer.
pub(crate) fn unanswered(rig: &Rig) -> Result {
    let ends = connect(rig, USUAL)?;
    for tag in 0..3 {
        ask(rig, &ends, tag, tag as usize)?;
    }
    ends.1.connection.close();
    until(|| ends.0.domain.log.count(By::Pool) == 3)?;
    check_err!(ends.0.domain.pool.answer(&ends.0.qp, 1, || ()), ENOENT);
    Ok(())
}

/// The adapter takes only the registration.
pub(crate) fn broken(rig: &Rig) -> Result {
    let (client, _server) = connect(rig, USUAL)?;
    client
        .domain
        .pool
        .post_command(&client.qp, 0, rig.job(1, 8)?.lent(), offer)?;
    check!(refusal(client.send(rig.job(1, 0)?, |it| it)) == Some(ESHUTDOWN));
    client.domain.log.good(By::Pool).map(drop)
}

/// Each place keeps its own message, and only a pool that was made with them has any.
pub(crate) fn own_messages(rig: &Rig) -> Result {
    let mut domain = rig.domain(1)?;
    domain.pool = MrPool::with_messages(&domain.pd, 2, 1, 8, rig.logger(&domain.log)?)?;
    let domain = Some(&domain);
    let (client, server) = rig.connect(Plan { domain, ..USUAL }, USUAL)?;
    let Domain { pool, log, .. } = &client.domain;
    for (tag, count) in [(0, 1), (0, 2), (1, 1), (0, 3)] {
        server.recv(rig.job(1, 0)?)?;
        let posted = pool.post_command(
            &client.qp,
            tag,
            rig.job(0, 0)?.lent(),
            |_, exposer, segments| {
                let message = exposer.message()?;
                check!(message.len() == 8 && exposer.message().is_err());
                message[0] += 1;
                segments.push_mapped(message, 0..1)
            },
        );
        refusal(posted).map_or(Ok(()), Err)?;
        check!(server.log.good(By::Received)?.head[0] == count);
        pool.answer(&client.qp, tag, || ())?;
        log.good(By::Pool)?;
    }
    let (other, _server) = connect(rig, USUAL)?;
    let job = rig.job(0, 0)?.lent();
    let posted = other
        .domain
        .pool
        .post_command(&other.qp, 0, job, |_, exposer, _| {
            exposer.message().map(drop)
        });
    check!(refusal(posted) == Some(EINVAL));
    Ok(())
}

/// A key is found although later ones have taken its hint. On rxe and siw each command gets a new region.
pub(crate) fn old_key(rig: &Rig) -> Result {
    let ends = connect(rig, USUAL)?;
    let ((client, server), Domain { pool, log, .. }) = (&ends, &ends.0.domain);
    let (key, mut is_taken) = (ask(rig, &ends, 0, 1)?[0].key, false);
    for _ in 0..200 {
        // A pool of six regions has 32 hints.
        is_taken = (ask(rig, &ends, 1, 1)?[0].key ^ key) >> 8 & 31 == 0;
        pool.answer(&client.qp, 1, || ())?;
        log.good(By::Pool)?;
        if is_taken {
            break;
        }
    }
    client.recv(rig.job(1, 0)?)?;
    server.send(rig.job(1, 0)?, |it| it.invalidate(key))?;
    check!(is_taken && client.log.next(By::Received)?.1.invalidated() == Some(key));
    pool.answer(&client.qp, 0, || ())?;
    log.good(By::Pool).map(drop)
}
