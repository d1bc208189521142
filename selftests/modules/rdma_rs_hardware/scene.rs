// SPDX-License-Identifier: GPL-2.0

//! All that is open at one time.

use crate::{
    addresses::Kept,
    ledger::*,
    *, //
};
use core::net::IpAddr;
use rdma_cm_rs::{
    cm::*,
    device::{
        Client,
        Device,
        DeviceRef, //
    }, //
};

/// Returns an id that is bound to the device of `ip`.
pub(crate) fn bind(ip: IpAddr) -> Result<Bound> {
    Endpoint::new::<Hardware>(QpType::Rc)?.bind((ip, 0).into())
}

/// What one queue pair is made from.
pub(crate) struct Rig {
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    depth: u32,
}

impl Rig {
    pub(crate) fn new(id: &Id, context: PollContext, depth: u32) -> Result<Self> {
        let device = id.device()?;
        Ok(Self {
            pd: Pd::new::<Hardware>(&device)?,
            cq: Cq::new::<Hardware>(&device, CqInit::new(2 * depth).poll_context(context))?,
            depth,
        })
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        QpInit::new(&self.pd, &self.cq)
            .send_depth(self.depth)
            .recv_depth(self.depth)
    }
}

/// The queue pairs that no id closes. The consumer must, when their device goes.
#[derive(Clone)]
pub(crate) struct OwnQps(Arc<Mutex<KVec<Qp<Ledger>>>>);

impl OwnQps {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }
}

impl Client for OwnQps {
    type Data = ();
    const NAME: &'static CStr = c"rdma_rs_hardware";

    fn add(&self, _device: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, device: &Device, _data: Arc<()>) {
        for qp in self.0.lock().iter() {
            if qp.device().is_ok_and(|its| its.index() == device.index()) {
                qp.close();
            }
        }
    }
}

/// A handle that keeps an id in its state.
pub(crate) enum Held {
    Listener(Listener),
    Route(RouteResolved),
    Request(ConnectRequest),
    Response(ConnectResponse),
    Connection(Connection),
    ToDisconnect(Connection),
}

impl Held {
    fn id(&self) -> &Id {
        match self {
            Self::Listener(id) => id,
            Self::Route(id) => id,
            Self::Request(id) => id,
            Self::Response(id) => id,
            Self::Connection(id) | Self::ToDisconnect(id) => id,
        }
    }
}

pub(crate) struct Scene {
    tally: Arc<Tally>,
    ids: KVec<Held>,
    ends: KVec<End>,
    own: OwnQps,
    /// That of the latest queue pair, if it is a deep one.
    cq: Option<Cq>,
    pub(crate) address: Option<Kept>,
}

impl Scene {
    pub(crate) fn new(own: OwnQps) -> Result<Self> {
        Ok(Self {
            tally: Tally::new()?,
            ids: KVec::new(),
            ends: KVec::new(),
            own,
            cq: None,
            address: None,
        })
    }

    pub(crate) fn renew(&mut self) -> Result {
        self.close();
        self.own.0.lock().clear();
        *self = Self::new(self.own.clone())?;
        Ok(())
    }

    pub(crate) fn hold(&mut self, id: Held) -> Result {
        Ok(self.ids.push(id, GFP_KERNEL)?)
    }

    pub(crate) fn add_qp(
        &mut self,
        mode: Mode,
        create: impl FnOnce(Arc<Ledger>) -> Result<Qp<Ledger>>,
    ) -> Result<End> {
        let end = End::new(&self.tally, mode, create)?;
        self.ends.push(end.clone(), GFP_KERNEL)?;
        self.cq = None;
        Ok(end)
    }

    pub(crate) fn add_own_qp(&mut self, qp_type: QpType, rig: &Rig, mode: Mode) -> Result<End> {
        let end = self.add_qp(mode, |ledger| Qp::new(qp_type, &rig.init(), ledger))?;
        self.own.0.lock().push(end.qp.clone(), GFP_KERNEL)?;
        Ok(end)
    }

    pub(crate) fn deep_qp(&mut self, ip: IpAddr, context: PollContext, mode: Mode) -> Result {
        let rig = Rig::new(&*bind(ip)?, context, 256)?;
        self.add_own_qp(QpType::Rc, &rig, mode)?;
        self.cq = Some(rig.cq);
        Ok(())
    }

    pub(crate) fn latest(&self) -> Result<(End, Option<Cq>)> {
        Ok((self.ends.last().ok_or(ENOENT)?.clone(), self.cq.clone()))
    }

    pub(crate) fn disconnect(&self) -> Result {
        self.ids.iter().try_for_each(|held| match held {
            Held::ToDisconnect(connection) => connection.disconnect(),
            _ => Ok(()),
        })
    }

    pub(crate) fn close(&mut self) {
        self.ids.iter().for_each(|held| held.id().close());
        self.own.0.lock().iter().for_each(Qp::close);
        self.cq = None;
    }

    pub(crate) fn report(&self, reply: &mut control::Reply) {
        let count = |is: fn(&Id) -> bool| self.ids.iter().filter(|held| is(held.id())).count();
        let (ids, closed) = (count(|id| !id.as_raw().is_null()), count(Id::is_closed));
        reply.line(fmt!("ids={ids} {} closed={closed}", *self.tally));
    }
}
