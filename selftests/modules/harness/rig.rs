// SPDX-License-Identifier: GPL-2.0

//! Connections to oneself.

use super::*;
use kernel::sync::MutexGuard;

/// The most pages of a transfer or an exposure. That is several work requests on every device.
pub(crate) const PAGES: u32 = 72;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Rxe,
    Siw,
    Dma,
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "rxe" => Ok(Self::Rxe),
            "siw" => Ok(Self::Siw),
            "dma" | "moving" | "merging" => Ok(Self::Dma),
            _ => Err(EINVAL),
        }
    }
}

/// A protection domain, and a pool in it.
#[derive(Clone)]
pub(crate) struct Domain {
    pub(crate) pd: Pd,
    pub(crate) pool: MrPool<Logger>,
    pub(crate) log: Arc<Log>,
}

/// How one end of a connection is made.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub(crate) depth: u32,
    pub(crate) transfers: Transfers,
    pub(crate) context: PollContext,
    pub(crate) params: ConnParams<'a>,
    pub(crate) domain: Option<&'a Domain>,
    pub(crate) cq: Option<&'a Cq>,
    pub(crate) recv_cq: Option<&'a Cq>,
    pub(crate) srq: Option<&'a Srq<Logger>>,
}

pub(crate) const USUAL: Plan<'static> = Plan {
    depth: 16,
    transfers: Transfers::new(4, PAGES),
    context: PollContext::Workqueue,
    params: ConnParams::new().initiator_depth(4).responder_resources(4),
    domain: None,
    cq: None,
    recv_cq: None,
    srq: None,
};

impl Domain {
    /// Returns the usual plan of an end in this domain.
    pub(crate) fn plan(&self) -> Plan<'_> {
        let domain = Some(self);
        Plan { domain, ..USUAL }
    }
}

/// One end of a connection.
pub(crate) struct End {
    pub(crate) connection: Connection,
    pub(crate) qp: Qp<Logger>,
    pub(crate) cq: Cq,
    pub(crate) log: Arc<Log>,
    pub(crate) domain: Domain,
}

impl End {
    pub(crate) fn send(&self, job: Job, how: impl FnOnce(Options) -> Options) -> Posted {
        self.qp.post_send(how(job.lent().into()))
    }

    pub(crate) fn recv(&self, job: Job) -> Posted {
        self.qp.post_recv(job.lent())
    }

    pub(crate) fn read(&self, job: Job, remote: RemoteBuffer) -> Posted {
        self.qp.post_read(job.lent(), remote, Job::all)
    }

    pub(crate) fn write(&self, job: Job, remote: RemoteBuffer) -> Posted {
        self.qp.post_write(job.lent(), remote, Job::all)
    }

    /// Exposes `range` of the data, and waits until that is registered.
    pub(crate) fn expose(
        &self,
        job: Job,
        access: Access,
        range: Range<usize>,
    ) -> Result<Exposure<Logger>> {
        let pool = &self.domain.pool;
        let exposure = pool.expose(&self.qp, job.lent(), access, |it| it.data.list(range));
        let exposure = exposure.map_err(|it| refusal(Err::<(), _>(it)).unwrap_or(EINVAL))?;
        self.qp.wait_for_room(USUAL.depth, 0, PATIENCE)?;
        Ok(exposure)
    }

    /// Holds its send completion queue up in a handler, with a message to `peer`, until the result drops.
    pub(crate) fn pause(&self, rig: &Rig, peer: &End) -> Result<MutexGuard<'_, ()>> {
        let (paused, before) = (self.log.pause.lock(), self.log.pausing.get());
        let mut job = rig.job(1, 0)?;
        job.id = PAUSING;
        peer.recv(rig.job(1, 0)?)?;
        self.send(job, |it| it)?;
        self.log.pausing.reaches(before + 1)?;
        peer.log.good(By::Received).map(|_| paused)
    }

    /// Invalidates an exposure, and waits for its job.
    #[track_caller]
    pub(crate) fn take_back(&self, exposure: Exposure<Logger>) -> Result<Job> {
        exposure.invalidate(&self.qp);
        self.domain.log.good(By::Pool)
    }
}

type Linked<H> = (Connection, Qp<H>);
pub(crate) type Options = SendRequest<Job>;
pub(crate) type Posted = Result<(), PostError<Job>>;

/// A device, a listener on it, and the books of one case.
pub(crate) struct Rig {
    pub(crate) kind: Kind,
    pub(crate) device: DeviceRef,
    pub(crate) books: Arc<Books>,
    pub(crate) door: Door,
}

impl Rig {
    pub(crate) fn new(kind: Kind, ip: IpAddr) -> Result<Self> {
        let door = Door::new(ip)?;
        Ok(Self {
            kind,
            device: door.listener.device()?,
            books: Arc::new(Books::default(), GFP_KERNEL)?,
            door,
        })
    }

    pub(crate) fn job(&self, message: usize, data: usize) -> Result<Job> {
        Job::new(&self.books, message, data)
    }

    pub(crate) fn domain(&self, regions: u32) -> Result<Domain> {
        let (pd, log) = (Pd::new::<TestModule>(&self.device)?, Log::new()?);
        let pool = MrPool::new(&pd, regions, PAGES, self.logger(&log)?)?;
        Ok(Domain { pd, pool, log })
    }

    pub(crate) fn logger(&self, log: &Arc<Log>) -> Result<Arc<Logger>> {
        Logger::new(&self.books, log)
    }

    pub(crate) fn cq(&self, entries: u32) -> Result<Cq> {
        Cq::new::<TestModule>(&self.device, CqInit::new(entries))
    }

    /// Connects two new queue pairs.
    pub(crate) fn link<A: Handler, B: Handler>(
        &self,
        active: (&QpInit<'_>, Arc<A>, &ConnParams<'_>),
        passive: (&QpInit<'_>, Arc<B>, &ConnParams<'_>),
    ) -> Result<(Linked<A>, Linked<B>)> {
        let established = Arc::new(Count::new(), GFP_KERNEL)?;
        let mut route = self.door.route()?;
        let a = route.create_qp(active.0, active.1)?;
        let a = (route.connect(active.2, counting(&established)?)?, a);
        let mut request = self.door.requests.wait()?;
        let b = request.create_qp(passive.0, passive.1)?;
        let b = (request.accept(passive.2, counting(&established)?)?, b);
        established.reaches(2)?;
        Ok((a, b))
    }

    fn parts(&self, plan: &Plan<'_>) -> Result<(Domain, Cq, Arc<Log>)> {
        let domain = plan
            .domain
            .map_or_else(|| self.domain(2), |it| Ok(it.clone()))?;
        let entries = 2 * plan.depth + plan.transfers.cq_entries(&self.device)?;
        let init = CqInit::new(entries).poll_context(plan.context);
        let cq = plan.cq.map_or_else(
            || Cq::new::<TestModule>(&self.device, init),
            |it| Ok(it.clone()),
        )?;
        Ok((domain, cq, Log::new()?))
    }

    pub(crate) fn connect(&self, active: Plan<'_>, passive: Plan<'_>) -> Result<(End, End)> {
        fn init<'a>(plan: &Plan<'a>, domain: &'a Domain, cq: &'a Cq) -> QpInit<'a> {
            let init = QpInit::new(&domain.pd, cq)
                .recv_cq(plan.recv_cq.unwrap_or(cq))
                .send_depth(plan.depth)
                .recv_depth(plan.depth)
                .send_sges(3)
                .recv_sges(3)
                .inline_size(48)
                .transfers(plan.transfers)
                .regions(&domain.pool);
            plan.srq.map_or(init, |srq| init.srq(srq))
        }

        let (a, b) = (self.parts(&active)?, self.parts(&passive)?);
        let linked = self.link(
            (
                &init(&active, &a.0, &a.1),
                self.logger(&a.2)?,
                &active.params,
            ),
            (
                &init(&passive, &b.0, &b.1),
                self.logger(&b.2)?,
                &passive.params,
            ),
        )?;
        let end = |(connection, qp), (domain, cq, log)| End {
            connection,
            qp,
            cq,
            log,
            domain,
        };
        Ok((end(linked.0, a), end(linked.1, b)))
    }

    pub(crate) fn pair(&self) -> Result<(End, End)> {
        self.connect(USUAL, USUAL)
    }
}
