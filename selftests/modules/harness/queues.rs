// SPDX-License-Identifier: GPL-2.0

//! What queue pairs are made from, and the steps of one that has no id.

use super::*;

pub(crate) const QKEY: u32 = 0x1234;

pub(crate) const POLL_CONTEXTS: [PollContext; 4] = [
    PollContext::Softirq,
    PollContext::Workqueue,
    PollContext::UnboundWorkqueue,
    PollContext::Direct,
];

/// Returns so many zeros.
pub(crate) fn zeros(len: usize) -> Result<KVec<u8>> {
    Ok(KVec::from_elem(0, len, GFP_KERNEL)?)
}

/// A protection domain and a completion queue.
#[derive(Clone)]
pub(crate) struct Queues {
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) context: PollContext,
    depth: u32,
}

impl Queues {
    /// Makes exactly enough room for `qps` queue pairs whose queues are `depth` deep.
    pub(crate) fn new(device: &Device, context: PollContext, depth: u32, qps: u32) -> Result<Self> {
        let init = CqInit::new(2 * depth * qps).poll_context(context);
        Ok(Self {
            pd: Pd::new::<TestModule>(device)?,
            cq: Cq::new::<TestModule>(device, init)?,
            context,
            depth,
        })
    }

    /// Returns those of one shallow queue pair on the device of `id`, whose callbacks may sleep.
    pub(crate) fn of(id: &Id) -> Result<Self> {
        Self::new(&*id.device()?, PollContext::Workqueue, 2, 1)
    }

    /// Returns those of `qps` queue pairs of depth 1, on the device that has the address `host`.
    pub(crate) fn at(host: IpAddr, qps: u32) -> Result<Self> {
        Self::new(&*bind(host)?.device()?, PollContext::Workqueue, 1, qps)
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        let init = QpInit::new(&self.pd, &self.cq);
        init.send_depth(self.depth).recv_depth(self.depth)
    }

    /// Makes a queue pair in INIT, which takes receives.
    pub(crate) fn qp<H: Handler>(&self, qp_type: QpType, handler: Arc<H>) -> Result<Qp<H>> {
        let qp = Qp::new(qp_type, &self.init(), handler)?;
        initialise(&qp).map(|()| qp)
    }

    /// Accepts with a queue pair that carries nothing.
    pub(crate) fn accept(&self, mut request: ConnectRequest, actor: Actor) -> Result<Connection> {
        request.create_qp(&self.init(), Actor::arc(idle)?)?;
        Ok(request.accept(&ConnParams::new(), actor)?)
    }

    /// Starts to connect, likewise.
    pub(crate) fn connect(&self, mut route: RouteResolved, actor: Actor) -> Result<Connection> {
        route.create_qp(&self.init(), Actor::arc(idle)?)?;
        Ok(route.connect(&ConnParams::new(), actor)?)
    }
}

/// Returns what a UD queue pair needs to reach `state` for the first time.
pub(crate) fn datagram_attr(state: QpState) -> QpAttr {
    let attr = QpAttr::new(state);
    match state {
        QpState::Init => attr.port(1).pkey_index(0).qkey(QKEY),
        QpState::Rts => attr.sq_psn(0),
        _ => attr,
    }
}

/// Takes a queue pair from RESET to INIT.
pub(crate) fn initialise<H: Handler>(qp: &Qp<H>) -> Result {
    let attr = QpAttr::new(QpState::Init).port(1).pkey_index(0);
    qp.modify(&match qp.qp_type() {
        QpType::Ud => attr.qkey(QKEY),
        _ => attr.remote_access(false, false),
    })
}

/// Takes a UD queue pair from INIT to RTS.
pub(crate) fn start_datagrams<H: Handler>(qp: &Qp<H>) -> Result {
    qp.modify(&datagram_attr(QpState::Rtr))?;
    qp.modify(&datagram_attr(QpState::Rts))
}

/// Returns what takes an RC queue pair to RTR, with the queue pair `peer` at `address`.
pub(crate) fn ready_to_receive(address: AhAttr, peer: u32, mtu: u32) -> QpAttr {
    let attr = QpAttr::new(QpState::Rtr).ah_attr(address).path_mtu(mtu);
    let attr = attr.dest_qp_num(peer).rq_psn(5);
    attr.responder_resources(1).min_rnr_timer(12)
}

/// Returns what takes it on to RTS.
pub(crate) fn ready_to_send(ack_timeout: u8) -> QpAttr {
    let attr = QpAttr::new(QpState::Rts).sq_psn(5).ack_timeout(ack_timeout);
    attr.retry_count(7).rnr_retry_count(7).initiator_depth(1)
}
