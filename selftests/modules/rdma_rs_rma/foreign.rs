// SPDX-License-Identifier: GPL-2.0

//! Pages that C owns, as a block request's: never initialised, and in entries of more than a page.

use crate::*;
use kernel::bindings;

const LEN: usize = 3 * PAGE_SIZE + 5;

/// # Invariants
///
/// It owns the result of `sgl_alloc_order`, for [`LEN`] bytes in entries of two pages.
struct Foreign(*mut bindings::scatterlist);

// SAFETY: Any task may use and free the list.
unsafe impl Send for Foreign {}

impl Foreign {
    fn new() -> Result<Self> {
        // SAFETY: It takes any length, and the count is optional.
        let list = unsafe {
            bindings::sgl_alloc_order(
                LEN as u64,
                1,
                false,
                bindings::GFP_KERNEL,
                core::ptr::null_mut(),
            )
        };
        (!list.is_null()).then(|| Self(list)).ok_or(ENOMEM)
    }

    fn list(&self) -> Result<SgList<'_>> {
        // SAFETY: By the type invariants those are its entries, which last as long as this value. One
        // request at a time has it, and no reference to the bytes exists.
        Ok(unsafe { SgList::from_raw(self.0.cast(), 2, LEN as u32) })
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariants.
        unsafe { bindings::sgl_free_order(self.0, 1) };
    }
}

impl SendBuffer for Foreign {
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push_list(self.list()?)
    }
}

struct Keeper(Bag<Foreign>);

impl Handler for Keeper {
    type SendBuffer = Foreign;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _qp: &Qp<Self>, pages: Foreign, _completion: &Completion) {
        self.returned(pages);
    }

    fn received(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}
}

impl ExposureHandler for Keeper {
    type Buffer = Foreign;

    fn returned(&self, pages: Foreign) {
        let _ = self.0.put(pages);
    }
}

/// They are read into and then sent, and are exposed, written by the peer and written back.
pub(crate) fn pages(rig: &Rig) -> Result {
    let (ours, theirs, cq) = (rig.domain(1)?, rig.domain(1)?, rig.cq(256)?);
    let keeper = Arc::new(Keeper(Bag::new()?), GFP_KERNEL)?;
    let pool = MrPool::new(&ours.pd, 1, 4, keeper.clone())?;
    let init = |pd| {
        QpInit::new(pd, &cq)
            .send_depth(4)
            .send_sges(2)
            .inline_size(8)
            .transfers(Transfers::new(1, 4))
    };
    let ((_a, a), (_b, b)) = rig.link(
        (
            &init(&ours.pd).regions(&pool),
            keeper.clone(),
            &USUAL.params,
        ),
        (
            &init(&theirs.pd).regions(&theirs.pool),
            rig.logger(&theirs.log)?,
            &USUAL.params,
        ),
    )?;
    let job = rig.job(0, LEN)?.filled(1, 0..LEN)?.lent();
    let exposure = theirs.pool.expose(&b, job, Access::ReadWrite, Job::all)?;
    b.wait_for_room(4, 0, PATIENCE)?;

    a.post_read(Foreign::new()?, exposure.remote(), |it| it.list())?;
    let inline = SendRequest::new(keeper.0.wait()?).range(0..1).inline();
    let refused = a.post_send(inline).err().ok_or(EEXIST)?;
    check!(refused.error == EINVAL);
    b.post_recv(rig.job(LEN - 9, 0)?.lent())?;
    a.post_send(SendRequest::new(refused.buffer).range(7..LEN - 2))?;
    check!(theirs.log.good(By::Received)?.head == patterned(1, 7..LEN - 2)?);

    let sink = pool.expose(&a, keeper.0.wait()?, Access::Write, |it| it.list())?;
    a.wait_for_room(4, 0, PATIENCE)?;
    b.post_write(
        rig.job(0, LEN)?.filled(2, 0..LEN)?.lent(),
        sink.remote(),
        Job::all,
    )?;
    theirs.log.good(By::Write)?;
    // The answer to this read follows that write.
    a.post_read(Foreign::new()?, exposure.remote(), |it| it.list())?;
    keeper.0.wait()?;
    sink.invalidate(&a);
    b.post_recv(rig.job(0, 0)?.lent())?;
    a.post_write_and_send(keeper.0.wait()?, exposure.remote(), |it, _| it.list())?;
    theirs.log.good(By::Received)?;
    drop(exposure);
    check!(theirs.log.good(By::Pool)?.holds(2, 0..LEN));
    Ok(())
}
