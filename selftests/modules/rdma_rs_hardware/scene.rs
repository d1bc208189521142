// SPDX-License-Identifier: GPL-2.0

//! All that is open at one time.

use crate::*;

/// The queue pairs that no id closes. The consumer must, when their device goes.
type OwnQps = Bag<Qp<Ledger>>;

pub(crate) fn close_on(own: &OwnQps, device: &Device) {
    let is_on = |qp: &&Qp<Ledger>| qp.device().is_ok_and(|its| its.index() == device.index());
    own.with(|qps| qps.iter().filter(is_on).for_each(Qp::close));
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
    ends: KVec<Audited>,
    own: Arc<OwnQps>,
    /// That of the latest queue pair, if it is a deep one.
    cq: Option<Cq>,
    pub(crate) address: Option<addresses::Kept>,
}

impl Scene {
    pub(crate) fn new(own: Arc<OwnQps>) -> Result<Self> {
        Ok(Self {
            tally: Arc::new(Tally::default(), GFP_KERNEL)?,
            ids: KVec::new(),
            ends: KVec::new(),
            own,
            cq: None,
            address: None,
        })
    }

    pub(crate) fn renew(&mut self) -> Result {
        self.close();
        drop(self.own.take_all());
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
    ) -> Result<Audited> {
        let end = Audited::new(&self.tally, mode, create)?;
        self.ends.push(end.clone(), GFP_KERNEL)?;
        self.cq = None;
        Ok(end)
    }

    pub(crate) fn add_own_qp(
        &mut self,
        qp_type: QpType,
        queues: &Queues,
        mode: Mode,
    ) -> Result<Audited> {
        let end = self.add_qp(mode, |ledger| Qp::new(qp_type, &queues.init(), ledger))?;
        self.own.put(end.qp.clone())?;
        Ok(end)
    }

    pub(crate) fn deep_qp(&mut self, ip: IpAddr, context: PollContext, mode: Mode) -> Result {
        let queues = Queues::new(&*bind(ip)?.device()?, context, 256, 1)?;
        self.add_own_qp(QpType::Rc, &queues, mode)?;
        self.cq = Some(queues.cq);
        Ok(())
    }

    pub(crate) fn latest(&self) -> Result<(Audited, Option<Cq>)> {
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
        self.own.with(|qps| qps.iter().for_each(Qp::close));
        self.cq = None;
    }

    pub(crate) fn report(&self, reply: &mut Reply) {
        let count = |is: fn(&Id) -> bool| self.ids.iter().filter(|held| is(held.id())).count();
        let (ids, closed) = (count(|id| !id.as_raw().is_null()), count(Id::is_closed));
        reply.line(fmt!("ids={ids} {} closed={closed}", *self.tally));
    }
}
