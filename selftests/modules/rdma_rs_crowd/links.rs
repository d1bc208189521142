// SPDX-License-Identifier: GPL-2.0

//! The ordinary steps of making ids, queue pairs and connections.

use crate::CrowdModule;
use core::net::{
    IpAddr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::*,
    device::*,
    gid_cache::{
        self,
        Subscriber, //
    },
    verbs::*, //
};

pub(crate) const TIMEOUT: Delta = Delta::from_secs(20);

/// A handler that does nothing.
pub(crate) struct Idle;

impl Handler for Idle {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}
}

impl ListenHandler for Idle {
    fn request(&mut self, _: ConnectRequest, _: &[u8]) {}
}

impl Client for Idle {
    type Data = ();
    const NAME: &'static CStr = c"idle";

    fn add(&self, _: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }
}

impl Subscriber for Idle {
    fn event(&mut self, _: gid_cache::Event<'_>) {}
}

/// Binds a new id to a free port.
pub(crate) fn bind(qp_type: QpType, host: IpAddr) -> Result<Bound> {
    Endpoint::new::<CrowdModule>(qp_type)?.bind((host, 0).into())
}

pub(crate) fn route(to: SocketAddr) -> Result<RouteResolved> {
    Endpoint::new::<CrowdModule>(QpType::Rc)?
        .resolve_addr(None, to, TIMEOUT)?
        .resolve_route(TIMEOUT)
}

/// What queue pairs are made from.
#[derive(Clone)]
pub(crate) struct Queues(Pd, Cq);

impl Queues {
    /// Makes room for `qps` queue pairs.
    pub(crate) fn new(device: &Device, qps: u32) -> Result<Self> {
        Ok(Self(
            Pd::new::<CrowdModule>(device)?,
            Cq::new::<CrowdModule>(device, CqInit::new(2 * qps))?,
        ))
    }

    /// As [`Self::new`], on the device that has the address `host`.
    pub(crate) fn at(host: IpAddr, qps: u32) -> Result<Self> {
        Self::new(&*bind(QpType::Rc, host)?.device()?, qps)
    }

    /// Makes a UD queue pair that takes receives.
    pub(crate) fn datagram_qp<H: Handler>(&self, handler: H) -> Result<Qp<H>> {
        let qp = Qp::new(QpType::Ud, &self.init(), Arc::new(handler, GFP_KERNEL)?)?;
        qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(1))?;
        Ok(qp)
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        QpInit::new(&self.0, &self.1)
    }

    pub(crate) fn accept(
        &self,
        mut request: ConnectRequest,
        handler: impl ConnectionHandler,
    ) -> Result<Connection> {
        request.create_qp(&self.init(), Arc::new(Idle, GFP_KERNEL)?)?;
        Ok(request.accept(&ConnParams::new(), handler)?)
    }

    /// Starts to connect.
    pub(crate) fn connect(
        &self,
        mut route: RouteResolved,
        handler: impl ConnectionHandler,
    ) -> Result<Connection> {
        route.create_qp(&self.init(), Arc::new(Idle, GFP_KERNEL)?)?;
        Ok(route.connect(&ConnParams::new(), handler)?)
    }
}

/// Starts to connect, with queues of its own, and leaves the connection to itself.
pub(crate) fn dial(to: SocketAddr, handler: impl ConnectionHandler) -> Result {
    let route = route(to)?;
    let queues = Queues::new(&*route.device()?, 1)?;
    queues.connect(route, handler).map(Connection::detach)
}
