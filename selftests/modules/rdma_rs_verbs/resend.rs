// SPDX-License-Identifier: GPL-2.0

//! Long messages that are being sent again when their acknowledgement comes.

use crate::*;

const LEN: usize = 60 * 256;

/// The link needs longer than the shortest timeout. Each message has new queue pairs, so that it waits
/// behind no duplicates of the last.
pub(crate) fn late_acknowledgements(a: &Source, b: &Source, count: u32) -> Result {
    let near = Side::polled(a, PollContext::Softirq)?;
    let far = Side::new(b)?;
    for _ in 0..count {
        let (sent, theirs) = shared(Count::new())?;
        // It fills each buffer that comes back with bytes that the script looks for on the wire.
        let scribbler = Actor::arc(move |call| {
            if let Call::Sent(_, mut buffer, completion) = call {
                buffer.fill(0xee);
                // So that the stores stay, although the buffer is freed.
                core::hint::black_box(&buffer);
                theirs.add(completion.is_ok());
            }
        })?;
        let (from, to) = (near.queues.qp(QpType::Rc, scribbler)?, far.rc_qp()?);
        to.modify(&ready_to_receive(b.address_of(a)?, from.num(), 256))?;
        to.modify(&ready_to_send(0))?;
        from.modify(&ready_to_receive(a.address_of(b)?, to.num(), 256))?;
        from.modify(&ready_to_send(1))?;
        to.post_recv(far.job(0, LEN)?)?;
        from.post_send(KVec::from_elem(0x11, LEN, GFP_KERNEL)?)?;
        check!(far
            .next(By::Received)?
            .0
            .head
            .iter()
            .all(|&byte| byte == 0x11));
        sent.reaches(1)?;
        // What is left of a resend goes out as the link has room.
        fsleep(Delta::from_millis(150));
        from.wait_closed()?;
        to.wait_closed()?;
    }
    Ok(())
}
