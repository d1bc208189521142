// SPDX-License-Identifier: GPL-2.0

//! Long messages that are being sent again when their acknowledgement comes.

use crate::{
    recorder::*,
    *, //
};
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use rdma_cm_rs::{
    ah_attr::AhAttr,
    verbs::*, //
};

const LEN: usize = 60 * 256;

/// Fills each buffer that comes back with bytes that the script looks for on the wire.
struct Scribbler(Atomic<bool>);

impl Handler for Scribbler {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _qp: &Qp<Self>, mut buffer: KVec<u8>, completion: &Completion) {
        buffer.fill(0xee);
        // So that the stores stay, although the buffer is freed.
        core::hint::black_box(&buffer);
        self.0.store(completion.is_ok(), Relaxed);
    }

    fn received(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}
}

fn connect<H: Handler>(
    qp: &Qp<H>,
    here: &Source,
    there: &Source,
    peer: u32,
    timeout: u8,
) -> Result {
    let rtr = QpAttr::new(QpState::Rtr).ah_attr(AhAttr::resolve(here.pin()?, there.gid())?);
    let rtr = rtr.path_mtu(256).dest_qp_num(peer).rq_psn(0);
    qp.modify(&rtr.responder_resources(0).min_rnr_timer(12))?;
    let rts = QpAttr::new(QpState::Rts).sq_psn(0).ack_timeout(timeout);
    qp.modify(&rts.retry_count(7).rnr_retry_count(7).initiator_depth(0))
}

/// The link needs longer than the shortest timeout. Each message has new queue pairs, so that it waits
/// behind no duplicates of the last.
pub(crate) fn late_acknowledgements(a: &Source, b: &Source, count: u32) -> Result {
    let near = Rig::new(a, PollContext::Softirq)?;
    let far = Rig::new(b, PollContext::Workqueue)?;
    for _ in 0..count {
        let scribbler = Arc::new(Scribbler(Atomic::new(false)), GFP_KERNEL)?;
        let (from, to) = (
            Qp::new(QpType::Rc, &near.init(), scribbler.clone())?,
            far.rc_qp()?,
        );
        let init = QpAttr::new(QpState::Init).port(1).pkey_index(0);
        from.modify(&init.remote_access(false, false))?;
        connect(&to, b, a, from.num(), 0)?;
        connect(&from, a, b, to.num(), 1)?;
        to.post_recv(Buffer::new(0, LEN)?)?;
        from.post_send(KVec::from_elem(0x11, LEN, GFP_KERNEL)?)?;
        check!(far.next_recv()?.0.bytes().iter().all(|&byte| byte == 0x11));
        check_soon!(scribbler.0.load(Relaxed));
        // What is left of a resend goes out as the link has room.
        fsleep(Delta::from_millis(150));
        from.wait_closed()?;
        to.wait_closed()?;
    }
    Ok(())
}
