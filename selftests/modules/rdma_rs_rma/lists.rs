// SPDX-License-Identifier: GPL-2.0

//! Lists that no region takes as they are: with gaps, in shared cache lines, or too long for one.

use crate::*;

const SIZE: usize = 4 * PAGE_SIZE;

/// Parts of one vector: adjacent ones, ones with gaps, and one that has odd ends in three pages.
const SHAPES: [&[Range<usize>]; 3] = [
    &[3..10, 10..PAGE_SIZE + 50],
    &[
        1..9,
        20..21,
        90..PAGE_SIZE,
        2 * PAGE_SIZE + 1..2 * PAGE_SIZE + 70,
        SIZE - 7..SIZE,
    ],
    &[PAGE_SIZE - 5..2 * PAGE_SIZE + 5, SIZE..SIZE],
];

fn slices<'a>(
    mut rest: &'a mut [u8],
    shape: &'a [Range<usize>],
) -> impl Iterator<Item = &'a mut [u8]> {
    let mut at = 0;
    shape.iter().map(move |range| {
        let part;
        (part, rest) = core::mem::take(&mut rest)[range.start - at..].split_at_mut(range.len());
        at = range.end;
        part
    })
}

fn list<'a>(job: &'a mut Job, shape: &'a [Range<usize>]) -> Result<SgList<'a>> {
    job.table.list(slices(&mut job.head, shape))
}

fn length(shape: &[Range<usize>]) -> usize {
    shape.iter().map(Range::len).sum()
}

/// Returns a vector whose parts have the pattern `seed`.
fn shaped(shape: &[Range<usize>], seed: u32) -> Result<KVec<u8>> {
    let mut bytes = zeros(SIZE)?;
    for (at, byte) in slices(&mut bytes, shape).flatten().enumerate() {
        *byte = pattern(seed, at);
    }
    Ok(bytes)
}

fn job(rig: &Rig, shape: &[Range<usize>], seed: u32) -> Result<Job> {
    let mut job = rig.job(0, 0)?;
    (job.head, job.table) = (shaped(shape, seed)?, SgTable::new(8, GFP_KERNEL)?);
    Ok(job.lent())
}

/// Receives into the parts of a shape.
struct Shaped(KVec<u8>, &'static [Range<usize>]);

impl RecvBuffer for Shaped {
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        slices(&mut self.0, self.1).try_for_each(|part| segments.push(part))
    }
}

struct Receiver(Bag<Shaped>);

impl Handler for Receiver {
    type SendBuffer = ();
    type RecvBuffer = Shaped;

    fn sent(&self, _qp: &Qp<Self>, (): (), _completion: &Completion) {}

    fn received(&self, _qp: &Qp<Self>, buffer: Shaped, _completion: &Completion) {
        let _ = self.0.put(buffer);
    }
}

fn received(rig: &Rig, shape: &'static [Range<usize>]) -> Result {
    let (domain, cq, (receiver, theirs)) =
        (rig.domain(1)?, rig.cq(4)?, shared(Receiver(Bag::new()?))?);
    let init = QpInit::new(&domain.pd, &cq).recv_sges(3);
    let (a, b) = rig.link(
        (&init, rig.logger(&domain.log)?, &USUAL.params),
        (&init, theirs, &USUAL.params),
    )?;
    b.1.post_recv(Shaped(shaped(shape, 1)?, shape))?;
    let mut job = rig.job(0, 0)?;
    job.head = patterned(2, 0..length(shape))?;
    a.1.post_send(job.lent())?;
    check!(receiver.0.wait()?.0 == shaped(shape, 2)?);
    Ok(())
}

/// The device writes each shape, in every way that there is.
pub(crate) fn filled(rig: &Rig) -> Result {
    let (a, b) = rig.pair()?;
    for shape in SHAPES {
        let len = length(shape);
        let source = b.expose(rig.job(0, len)?.filled(2, 0..len)?, Access::Read, 0..len)?;
        // Each region is used again.
        for _ in 0..2 {
            a.qp.post_read(job(rig, shape, 1)?, source.remote(), |it| list(it, shape))?;
            check!(a.log.good(By::Read)?.head == shaped(shape, 2)?);
        }
        if shape.len() <= 3 {
            received(rig, shape)?;
        }

        let (pool, sink) = (&a.domain.pool, job(rig, shape, 1)?);
        let sink = pool.expose(&a.qp, sink, Access::Write, |it| list(it, shape))?;
        a.qp.wait_for_room(USUAL.depth, 0, PATIENCE)?;
        a.recv(rig.job(0, 0)?)?;
        let written = b.take_back(source)?.lent();
        b.qp.post_write_and_send(written, sink.remote(), |it, _| it.all())?;
        a.log.good(By::Received)?;
        check!(a.take_back(sink)?.head == shaped(shape, 2)?);
    }
    Ok(())
}

/// The peer reads each shape, and writes one byte of it. It gets no further than the end.
pub(crate) fn exposed(rig: &Rig) -> Result {
    for shape in SHAPES {
        let ((a, b), len) = (rig.pair()?, length(shape));
        let (pool, source) = (&a.domain.pool, job(rig, shape, 3)?);
        let source = pool.expose(&a.qp, source, Access::ReadWrite, |it| list(it, shape))?;
        a.qp.wait_for_room(USUAL.depth, 0, PATIENCE)?;
        let remote = source.remote();
        b.read(rig.job(0, len)?, remote)?;
        check!(b.log.good(By::Read)?.holds(3, 0..len));

        a.recv(rig.job(0, 0)?)?;
        b.qp.post_write_and_send(rig.job(0, 1)?.lent(), remote, |it, _| it.all())?;
        a.log.good(By::Received)?;
        let address = remote.address + 1;
        bad_peer::fails(
            &b,
            By::Read,
            rig.job(0, len)?,
            RemoteBuffer { address, ..remote },
        )?;
        let mut expected = shaped(shape, 3)?;
        expected[shape[0].start] = 0;
        check!(a.take_back(source)?.head == expected);
    }
    Ok(())
}

/// It takes two regions if it is registered. Neither end starts a page.
pub(crate) fn long_read(rig: &Rig) -> Result {
    const MOST: u32 = 280;
    const LEN: usize = (MOST as usize - 1) * PAGE_SIZE;

    let mut domain = rig.domain(1)?;
    domain.pool = MrPool::new(&domain.pd, 1, MOST, rig.logger(&domain.log)?)?;
    let transfers = Transfers::new(1, MOST);
    let (a, b) = rig.connect(Plan { transfers, ..USUAL }, domain.plan())?;
    let source = rig.job(0, LEN + 9)?.filled(5, 9..LEN + 9)?;
    let source = b.expose(source, Access::Read, 9..LEN + 9)?;
    let job = rig.job(0, LEN + 200)?.lent();
    a.qp.post_read(job, source.remote(), |it| it.data.list(100..LEN + 100))?;
    check!(a.log.good(By::Read)?.holds(5, 100..LEN + 100));
    Ok(())
}

/// A refusal leaves the list as it was, although it has been mapped and perhaps copied.
pub(crate) fn too_early(rig: &Rig) -> Result {
    let (shape, domain) = (SHAPES[1], rig.domain(1)?);
    let cq = rig.cq(256)?;
    let init = QpInit::new(&domain.pd, &cq)
        .transfers(USUAL.transfers)
        .regions(&domain.pool);
    let logger = rig.logger(&domain.log)?;
    let mut route = rig.door.route()?;
    let managed = route.create_qp(&init, logger.clone())?;
    let own = Qp::new(QpType::Rc, &init, logger)?;
    own.modify(&route.qp_attr(QpState::Init)?)?;

    let remote = RemoteBuffer {
        address: 0,
        key: 0,
        len: u32::MAX,
    };
    for qp in [managed, own] {
        let job = || job(rig, shape, 4);
        let refusals = [
            qp.post_send(job()?).err(),
            qp.post_read(job()?, remote, |it| list(it, shape)).err(),
            qp.post_write(job()?, remote, |it| list(it, shape)).err(),
            domain
                .pool
                .expose(&qp, job()?, Access::Write, |it| list(it, shape))
                .err(),
        ];
        for refused in refusals {
            let PostError { error, buffer, .. } = refused.ok_or(EEXIST)?;
            check!(buffer.back().head == shaped(shape, 4)? && error == EINVAL);
        }
    }
    Ok(())
}
