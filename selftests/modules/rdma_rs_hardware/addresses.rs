// SPDX-License-Identifier: GPL-2.0

//! Address attributes that an adapter cannot give, or must not be given.

use crate::{
    scene::*,
    *, //
};
use core::net::IpAddr;
use kernel::sync::aref::ARef;
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        NETWORK_HEADER_LEN, //
    },
    gid_cache::GidAttr, //
};

const QKEY: u32 = 0x1234;

/// Keeps the latest receive.
#[pin_data]
struct Latest {
    #[pin]
    received: Mutex<Option<(KVec<u8>, Completion)>>,
}

impl Latest {
    fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { received <- new_mutex!(None) }), GFP_KERNEL)
    }
}

impl Handler for Latest {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}

    fn received(&self, _qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        *self.received.lock() = Some((buffer, *completion));
    }
}

pub(crate) fn start_datagrams<H: Handler>(qp: &Qp<H>) -> Result {
    qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(QKEY))?;
    qp.modify(&QpAttr::new(QpState::Rtr))?;
    qp.modify(&QpAttr::new(QpState::Rts).sq_psn(0))
}

/// Attributes that lead from a local address back to it.
pub(crate) struct Kept {
    rig: Rig,
    entry: ARef<GidAttr>,
    attr: AhAttr,
}

impl Kept {
    pub(crate) fn new(ip: IpAddr) -> Result<Self> {
        let id = bind(ip)?;
        let entry = id.source_entry()?;
        Ok(Self {
            rig: Rig::new(&id, PollContext::Workqueue, 1)?,
            attr: AhAttr::resolve(entry.pin()?, entry.gid())?,
            entry,
        })
    }

    /// Waits until the address is gone, and prints what each verb then makes of the attributes.
    pub(crate) fn use_stale(self, reply: &mut Reply) -> Result {
        soon(|| self.entry.is_stale().then_some(()))?;
        let handle = Ah::new(&self.rig.pd, &self.attr).map(drop);

        let qp = Qp::new(QpType::Rc, &self.rig.init(), Latest::new()?)?;
        let init = QpAttr::new(QpState::Init).port(1).pkey_index(0);
        qp.modify(&init.remote_access(false, false))?;
        let rtr = QpAttr::new(QpState::Rtr)
            .ah_attr(self.attr)
            .path_mtu(1024)
            .dest_qp_num(qp.num())
            .rq_psn(0)
            .responder_resources(1)
            .min_rnr_timer(12);
        reply.line(fmt!("{handle:?} {:?}", qp.modify(&rtr)));
        Ok(())
    }
}

/// Sends a datagram from `ip` to itself, and asks its completion for the way back.
pub(crate) fn reply(ip: IpAddr) -> Result {
    let (Kept { rig, attr, .. }, latest) = (Kept::new(ip)?, Latest::new()?);
    let qp = Qp::new(QpType::Ud, &rig.init(), latest.clone())?;
    start_datagrams(&qp)?;
    qp.post_recv(KVec::from_elem(0, NETWORK_HEADER_LEN + 8, GFP_KERNEL)?)?;
    let request = SendRequest::new(KVec::from_elem(0, 8, GFP_KERNEL)?);
    qp.post_send(request.to(&Ah::new(&rig.pd, &attr)?, qp.num(), QKEY))?;

    let (buffer, completion) = soon(|| latest.received.lock().take())?;
    AhAttr::from_completion(rig.pd.device(), 1, &completion, &buffer).map(drop)
}
