// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes, and the room for them.

use crate::*;

const MOST: usize = PAGES as usize * PAGE_SIZE;

/// Reads, writes, and writes with a send, at offsets that differ between the two ends.
pub(crate) fn sizes(rig: &Rig) -> Result {
    let context = PollContext::Softirq;
    let (a, b) = rig.connect(Plan { context, ..USUAL }, USUAL)?;
    let cases = [
        (1, 0, 0),
        (2, PAGE_SIZE - 1, 5),
        (PAGE_SIZE, 0, 1),
        (3 * PAGE_SIZE + 7, 100, PAGE_SIZE - 3),
        (33 * PAGE_SIZE, 1, 0),
        (MOST, 0, 0),
    ];
    for (seed, (len, here, there)) in (0..).zip(cases) {
        let (local, remote) = (here..here + len, there..there + len);
        let blank = |end| rig.job(4, end + 9);

        let source = blank(remote.end)?.filled(seed, remote.clone())?;
        let source = b.expose(source, Access::Read, remote.clone())?;
        let job = blank(local.end)?.lent();
        a.qp.post_read(job, source.remote(), |it| it.data.list(local.clone()))?;
        let job = a.log.good(By::Read)?;
        check!(job.holds(seed, local.clone()));
        b.take_back(source)?;

        let sink = b.expose(blank(remote.end)?, Access::Write, remote.clone())?;
        b.recv(rig.job(4, 0)?)?;
        if seed % 2 == 0 {
            a.qp.post_write(job.lent(), sink.remote(), |it| it.data.list(local))?;
            let mut job = a.log.good(By::Write)?;
            job.head.fill(9);
            a.send(job, |it| it)?;
        } else {
            a.qp.post_write_and_send(job.lent(), sink.remote(), |it, message| {
                it.head.fill(9);
                message.push(&it.head)?;
                it.data.list(local)
            })?;
        }
        // A buffer that is back can be changed, although TCP may not have sent all of it yet.
        a.log.good(By::Sent)?.filled(seed + 1, here..here + len)?;
        check!(*b.log.good(By::Received)?.head == [9; 4]);
        check!(b.take_back(sink)?.holds(seed, remote));
    }
    Ok(())
}

/// A job's own vectors go without a copy.
pub(crate) fn tables(rig: &Rig) -> Result {
    const LEN: usize = 5 * PAGE_SIZE + 11;

    let (a, b) = rig.pair()?;
    let mut job = rig.job(0, 0)?;
    job.table = SgTable::new(10, GFP_KERNEL)?;
    job.head = patterned(4, 0..10)?;
    job.tail = patterned(4, 10..LEN)?;
    let sink = b.expose(rig.job(0, LEN)?, Access::ReadWrite, 0..LEN)?;
    a.qp.post_write(job.lent(), sink.remote(), |it| {
        it.table.list([&mut it.head[..], &mut [], &mut it.tail])
    })?;
    let mut job = a.log.good(By::Write)?;

    // A mapped buffer is listed from its page, if it has one, and never beyond its end.
    let in_page = DmaBuffer::in_page(&rig.device, 100, GFP_KERNEL)?;
    for mut buffer in [in_page, DmaBuffer::new(&rig.device, patterned(4, 0..100)?)?] {
        let list = job.table.list_buffer(&mut buffer, 10..100)?;
        check!((list.entries(), list.byte_len()) == (1, 90));
        check!(job.table.list_buffer(&mut buffer, 7..7)?.entries() == 0);
        check!(job.table.list_buffer(&mut buffer, 10..101).err() == Some(EINVAL));
    }

    // That is too much for kmalloc.
    job.large = KVVec::with_capacity(5 << 20, GFP_KERNEL)?;
    job.large.resize(LEN + 3, 0, GFP_KERNEL)?;
    a.qp.post_read(job.lent(), sink.remote(), |it| {
        it.table.list([&mut it.large[3..]])
    })?;
    check!(a.log.good(By::Read)?.large[3..] == patterned(4, 0..LEN)?[..]);
    check!(b.take_back(sink)?.holds(4, 0..LEN));
    Ok(())
}

/// Nothing leaves the queue until the test polls.
pub(crate) fn room(rig: &Rig) -> Result {
    let plan = Plan {
        depth: 3,
        transfers: Transfers::new(2, PAGES),
        context: PollContext::Direct,
        ..USUAL
    };
    let (a, b) = rig.connect(plan, USUAL)?;
    let source = b.expose(rig.job(0, MOST)?, Access::ReadWrite, 0..MOST)?;
    let room = || a.qp.send_room().map(|it| (it.requests, it.transfers));
    let (moment, remote) = (Delta::from_millis(20), source.remote());
    let empty = || until(|| a.cq.poll(64).is_ok() && room() == Ok((3, 2)));
    check!(room()? == (3, 2));

    a.write(rig.job(0, MOST)?, remote)?;
    a.read(rig.job(0, MOST)?, remote)?;
    check!(room()? == (1, 0));
    check!(refusal(a.write(rig.job(0, 1)?, remote)) == Some(ENOBUFS));
    check!(a.qp.wait_for_room(1, 0, moment).is_ok());
    check!(a.qp.wait_for_room(1, 1, moment) == Err(ETIMEDOUT));
    check!(a.qp.wait_for_room(4, 0, moment) == Err(EINVAL));
    check!(a.qp.wait_for_room(3, 3, moment) == Err(EINVAL));
    empty()?;
    check!(a.log.rooms.get() == 1);

    for _ in 0..4 {
        b.recv(rig.job(1, 0)?)?;
    }
    for _ in 0..3 {
        a.send(rig.job(1, 0)?, |it| it)?;
    }
    check!(room()? == (0, 0));
    check!(refusal(a.send(rig.job(1, 0)?, |it| it)) == Some(ENOBUFS));
    check!(refusal(a.read(rig.job(0, 1)?, remote)) == Some(ENOBUFS));
    empty()?;
    check!(a.log.rooms.get() == 2);

    // The end of the connection wakes a task that waits.
    a.send(rig.job(1, 0)?, |it| it)?;
    let peer = b.connection.clone();
    kernel::workqueue::system_long().try_spawn(GFP_KERNEL, move || {
        fsleep(moment);
        peer.close();
    })?;
    check!(a.qp.wait_for_room(3, 0, PATIENCE) == Err(ESHUTDOWN));
    Ok(())
}

/// One list is read from, and written to, three buffers of the peer's, of which one is empty.
pub(crate) fn several(rig: &Rig) -> Result {
    const CUT: usize = 33 * PAGE_SIZE + 5;
    const LEN: usize = CUT + 2 * PAGE_SIZE;

    let transfers = Transfers::new(2, PAGES).remotes(3);
    let (a, b) = rig.connect(Plan { transfers, ..USUAL }, USUAL)?;
    let first = b.expose(
        rig.job(0, CUT)?.filled(1, 0..CUT)?,
        Access::ReadWrite,
        0..CUT,
    )?;
    let second = b.expose(
        rig.job(0, LEN)?.filled(1, 0..LEN)?,
        Access::ReadWrite,
        CUT..LEN,
    )?;
    let remotes = [first.remote(), first.remote().part(0..0)?, second.remote()];
    // More often than it has regions.
    for _ in 0..3 {
        a.qp.post_read(rig.job(0, LEN + 9)?.lent(), remotes, |it| {
            it.data.list(9..LEN + 9)
        })?;
        check!(a.log.good(By::Read)?.holds(1, 9..LEN + 9));
    }

    b.recv(rig.job(1, 0)?)?;
    let job = rig.job(1, LEN)?.filled(2, 0..LEN)?.lent();
    a.qp.post_write_and_send(job, &remotes[..], Job::data_and_head)?;
    b.log.good(By::Received)?;
    check!(b.take_back(first)?.holds(2, 0..CUT));
    let second = b.take_back(second)?;
    check!(second
        .data
        .chunks(CUT..LEN)?
        .flatten()
        .eq(&patterned(2, CUT..LEN)?));

    let read = |len, remotes: &[RemoteBuffer]| {
        Ok::<_, Error>(refusal(a.qp.post_read(
            rig.job(0, len)?.lent(),
            remotes,
            Job::all,
        )))
    };
    check!(read(LEN + 1, &remotes)? == Some(EMSGSIZE) && read(1, &[])? == Some(EMSGSIZE));
    check!(read(1, &[remotes[0]; 4])? == Some(EMSGSIZE));
    check!(transfers.remotes(0).cq_entries(&rig.device) == Err(EINVAL));
    Ok(())
}

pub(crate) fn depth_zero(rig: &Rig) -> Result {
    let with = |params| Plan { params, ..USUAL };
    let (none, serves_none) = (
        USUAL.params.initiator_depth(0),
        USUAL.params.responder_resources(0),
    );
    // The last two would read, but their peer serves none.
    for (case, active, passive, reader) in [
        (0, with(none), USUAL, 0),
        (1, USUAL, with(none), 1),
        (2, USUAL, with(serves_none), 0),
        (3, with(serves_none), USUAL, 1),
    ] {
        let ends = <[End; 2]>::from(rig.connect(active, passive)?);
        let (a, b) = (&ends[reader], &ends[1 - reader]);
        let exposure = b.expose(rig.job(0, 8)?, Access::ReadWrite, 0..8)?;
        // A siw listener serves as many as it is asked for, whatever its consumer says.
        let overruled = rig.kind == Kind::Siw && case == 2;
        let refusal = refusal(a.read(rig.job(0, 8)?, exposure.remote()));
        check!(refusal == (!overruled).then_some(EOPNOTSUPP));
        a.write(rig.job(0, 8)?, exposure.remote())?;
        a.log.good(By::Write)?;
    }
    Ok(())
}

pub(crate) fn refused(rig: &Rig) -> Result {
    let transfers = Transfers::new(0, 0);
    let (a, b) = rig.connect(USUAL, Plan { transfers, ..USUAL })?;
    let remote = RemoteBuffer {
        address: 0,
        key: 0,
        len: u32::MAX,
    };
    check!(refusal(b.read(rig.job(0, 1)?, remote)) == Some(EINVAL));
    check!(refusal(a.read(rig.job(0, 0)?, remote)) == Some(EINVAL));
    check!(refusal(a.read(rig.job(0, MOST + 1)?, remote)) == Some(EMSGSIZE));
    check!(refusal(a.write(rig.job(0, 9)?, remote.part(0..8)?)) == Some(EMSGSIZE));
    let beyond =
        a.qp.post_read(rig.job(0, 8)?.lent(), remote, |it| it.data.list(1..9));
    check!(refusal(beyond) == Some(EINVAL));
    let no_entries = a.qp.post_read(rig.job(8, 0)?.lent(), remote, |it| {
        it.table.list([&mut it.head[..]])
    });
    check!(refusal(no_entries) == Some(EMSGSIZE));

    let mut job = rig.job(0, 0)?;
    job.table = SgTable::new(2, GFP_KERNEL)?;
    let inside = a.qp.post_read(job.lent(), remote, |it| {
        it.table.list([&mut it.inside.insert([0; 8])[..]])
    });
    check!(refusal(inside) == Some(EFAULT));
    let request = SendRequest::new(rig.job(64, 8)?.lent()).inline();
    let too_long = a.qp.post_write_and_send(request, remote, |it, message| {
        message.push(&it.head)?;
        it.data.list(0..8)
    });
    check!(refusal(too_long) == Some(EMSGSIZE));
    check!(a.qp.send_room()?.transfers == 4);

    for (count, pages) in [(1, 0), (1, u32::MAX), (u32::MAX, 1), (1 << 20, 1 << 20)] {
        check!(Transfers::new(count, pages).cq_entries(&rig.device) == Err(EINVAL));
    }
    let cq = rig.cq(2)?;
    let init = QpInit::new(&a.domain.pd, &cq).transfers(Transfers::new(1, 1));
    let create = |kind| Ok::<_, Error>(Qp::new(kind, &init, rig.logger(&a.log)?).err());
    check!(create(QpType::Rc)? == Some(ENOSPC));
    check!(create(QpType::Ud)? == Some(EINVAL));
    Ok(())
}

/// The adapter takes only the first request of a chain.
pub(crate) fn broken_chain(rig: &Rig) -> Result {
    for by in [By::Read, By::Sent] {
        let (a, b) = rig.pair()?;
        let exposure = b.expose(rig.job(0, MOST)?, Access::ReadWrite, 0..MOST)?;
        let (job, remote) = (rig.job(0, MOST)?.lent(), exposure.remote());
        match by {
            By::Read => a.qp.post_read(job, remote, Job::all)?,
            _ => {
                a.qp.post_write_and_send(job, remote, |it, _| it.data.list(0..1))?
            }
        }
        check!(refusal(a.send(rig.job(1, 0)?, |it| it)) == Some(ESHUTDOWN));
        check!(a.log.next(by)?.1.status() == Status::Flushed);
    }
    Ok(())
}
