// SPDX-License-Identifier: GPL-2.0

//! What the verbs say of a device, a completion and an error.

use crate::*;

/// Prints limits under the names that `ibv_devinfo` has for them, and then the capabilities.
pub(crate) fn limits(a: &Source, reply: &mut Reply) -> Result {
    use Capability::*;

    let limits = Limits::of(a.device());
    reply.line(fmt!("max_mr_size: {:#x}", limits.max_mr_size));
    reply.line(fmt!("page_size_cap: {:#x}", limits.mr_page_sizes));
    reply.line(fmt!("max_sge_rd: {}", limits.max_read_sge));
    reply.line(fmt!("max_mr: {}", limits.max_mr));
    reply.line(fmt!("max_srq: {}", limits.max_srq));
    reply.line(fmt!("max_srq_wr: {}", limits.max_srq_wr));
    reply.line(fmt!("max_srq_sge: {}", limits.max_srq_sge));
    reply.line(fmt!("{} pages", limits.max_mr_pages));
    let all = [
        MemoryManagement,
        RegionsWithGaps,
        ReceiverNotReady,
        PortActiveEvent,
        PathMigration,
        SrqResize,
        Integrity,
    ];
    for capability in all.into_iter().filter(|&it| limits.has(it)) {
        reply.line(fmt!("{capability:?}"));
    }
    Ok(())
}

/// Prints a flushed completion, a refusal and three statuses.
pub(crate) fn words(a: &Source, reply: &mut Reply) -> Result {
    let side = Side::new(a)?;
    let qp = side.rc_qp()?;
    qp.post_recv(side.job(0, 8)?)?;
    qp.wait_closed()?;
    let (buffer, completion) = side.next(By::Received)?;
    reply.line(fmt!("{completion:?}"));
    reply.line(fmt!("{:?}", qp.post_recv(buffer)));
    for status in [completion.status(), Status::Other(21), Status::Other(999)] {
        reply.line(fmt!("{status}"));
    }
    Ok(())
}
