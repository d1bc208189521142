// SPDX-License-Identifier: GPL-2.0

//! Connections that stay open between commands, while a test kills their device or fails their
//! allocations.

use crate::*;
use kernel::sync::SetOnce;

/// What a job does again and again. It is its `id`.
pub(crate) const WRITE: u32 = 0;
const READ: u32 = 1;
const CHAIN: u32 = 2;
const UNSIGNALLED: u32 = 3;
const INLINE: u32 = 4;
const PAIR: u32 = 5;
const EXPOSE: u32 = 6;
const COMMAND: u32 = 7;

const LEN: usize = 34 * PAGE_SIZE;

/// Posts each job again when it has succeeded.
pub(crate) struct Worker {
    pub(crate) rounds: [Count; 8],
    running: Count,
    remote: SetOnce<RemoteBuffer>,
    srq: SetOnce<Srq<Logger>>,
    _alive: Alive,
}

impl Worker {
    pub(crate) fn new(books: &Arc<Books>) -> Result<Arc<Self>> {
        let this = Self {
            rounds: Default::default(),
            running: Count::new(),
            remote: SetOnce::new(),
            srq: SetOnce::new(),
            _alive: Alive::new(books),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn aim(&self, remote: RemoteBuffer) {
        self.remote.populate(remote);
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.running.get() == 0
    }

    pub(crate) fn start(&self, qp: &Qp<Self>, what: u32, mut job: Job) {
        let Some(remote) = self.remote.copy() else {
            return;
        };
        job.id = what;
        self.running.up();
        let job = job.lent();
        let posted = match what {
            WRITE => qp.post_write(job, remote, Job::all),
            READ => qp.post_read(job, remote, Job::all),
            CHAIN => qp.post_write_and_send(job, remote, |it, _| it.all()),
            UNSIGNALLED => qp.post_send(SendRequest::new(job).unsignalled()),
            PAIR => qp.post_write_and_send(job, remote, Job::data_and_head),
            _ => qp.post_send(SendRequest::new(job).inline()),
        };
        if refusal(posted).is_some() {
            self.running.down();
        }
    }
}

impl Handler for Worker {
    type SendBuffer = Job;
    type RecvBuffer = Job;

    fn sent(&self, qp: &Qp<Self>, job: Job, completion: &Completion) {
        let (what, job) = (job.id, job.back());
        if completion.is_ok() {
            self.rounds[what as usize].up();
            self.start(qp, what, job);
        }
        self.running.down();
    }

    fn received(&self, _qp: &Qp<Self>, job: Job, _completion: &Completion) {
        refusal(match self.srq.as_ref() {
            Some(srq) => srq.post_recv(job),
            None => return drop(job.back()),
        });
    }
}

/// Exposes each job again when it is back, by turns alone and in a command, and ends that at once.
#[pin_data]
struct Client {
    #[pin]
    tools: Mutex<Option<(MrPool<Client>, Qp<Worker>)>>,
    worker: Arc<Worker>,
}

impl ExposureHandler for Client {
    type Buffer = Job;

    fn returned(&self, job: Job) {
        let (tools, mut job) = (self.tools.lock().clone(), job.back());
        let Some((pool, qp)) = tools else {
            return;
        };
        job.id = if job.id == EXPOSE { COMMAND } else { EXPOSE };
        self.worker.rounds[job.id as usize].up();
        if job.id == EXPOSE {
            refusal(
                pool.expose(&qp, job.lent(), Access::Write, Job::all)
                    .map(|it| it.invalidate(&qp)),
            );
        } else if refusal(pool.post_command(&qp, 0, job.lent(), commands::offer)).is_none() {
            let _ = pool.answer(&qp, 0, || ());
        }
    }
}

struct Busy {
    worker: Arc<Worker>,
    exposer: Arc<Client>,
    _connections: [Connection; 2],
    _exposure: Exposure<Logger>,
}

impl Busy {
    fn start(rig: &Rig) -> Result<Self> {
        let (domain, worker) = (rig.domain(1)?, Worker::new(&rig.books)?);
        let srq = Srq::new(&domain.pd, 32, 1, rig.logger(&domain.log)?)?;
        for _ in 0..32 {
            srq.post_recv(rig.job(8, 0)?.lent())?;
        }
        worker.srq.populate(srq.clone());
        let its = worker.clone();
        let exposer = pin_init!(Client { tools <- new_mutex!(None), worker: its });
        let exposer: Arc<Client> = Arc::pin_init(exposer, GFP_KERNEL)?;
        let pool = MrPool::new(&domain.pd, 2, 1, exposer.clone())?;

        // One queue for both ends keeps the receives ahead of the sends, which siw needs.
        let cq = CqPool::new::<TestModule>(&rig.device, PollContext::Workqueue)?.get(512, None)?;
        let init = QpInit::new(&domain.pd, &cq);
        let active = init
            .send_depth(16)
            .inline_size(8)
            .transfers(USUAL.transfers);
        let (a, b) = rig.link(
            (&active.regions(&pool), worker.clone(), &USUAL.params),
            (
                &init.regions(&domain.pool).srq(&srq),
                worker.clone(),
                &USUAL.params,
            ),
        )?;
        let job = rig.job(0, LEN)?.lent();
        let _exposure = domain.pool.expose(&b.1, job, Access::ReadWrite, Job::all)?;
        b.1.wait_for_room(1, 0, PATIENCE)?;

        worker.aim(_exposure.remote());
        for what in [WRITE, READ, CHAIN, UNSIGNALLED, UNSIGNALLED, INLINE] {
            worker.start(&a.1, what, rig.job(8, LEN * usize::from(what <= CHAIN))?);
        }
        worker.start(&a.1, PAIR, rig.job(8, 8)?.prepared(&rig.device)?);
        *exposer.tools.lock() = Some((pool, a.1));
        exposer.returned(rig.job(8, 8)?);
        Ok(Self {
            worker,
            exposer,
            _connections: [a.0, b.0],
            _exposure,
        })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.exposer.tools.lock() = None;
    }
}

pub(crate) struct Held {
    busy: Option<Busy>,
    pair: (End, End),
    rig: Arc<Rig>,
}

impl Held {
    pub(crate) fn new(rig: Rig, busy: bool) -> Result<Self> {
        let (busy, pair) = (busy.then(|| Busy::start(&rig)).transpose()?, rig.pair()?);
        // The traffic can end by itself during a close. This does not, so there is something to drain.
        if busy.is_some() {
            pair.0.recv(rig.job(1, 0)?)?;
        }
        Ok(Self {
            busy,
            pair,
            rig: Arc::new(rig, GFP_KERNEL)?,
        })
    }

    pub(crate) fn progress(&self) -> u32 {
        let rounds = self.busy.iter().flat_map(|busy| &busy.worker.rounds);
        rounds.map(|it| it.get()).min().unwrap_or(0)
    }

    pub(crate) fn use_everything(&self) -> Result {
        const LEN: usize = 2 * PAGE_SIZE;

        let (rig, (a, b)) = (&self.rig, &self.pair);
        DmaBuffer::new(&rig.device, zeros(8)?)?;
        let domain = rig.domain(2)?;
        let logger = rig.logger(&domain.log)?;
        let srq = Srq::new(&domain.pd, 1, 1, logger.clone())?;
        srq.post_recv(rig.job(1, 0)?.lent())?;
        let cq = CqPool::new::<TestModule>(&rig.device, PollContext::Workqueue)?.get(16, None)?;
        let init = QpInit::new(&domain.pd, &cq).transfers(Transfers::new(2, 2));
        let _qp = Qp::new(QpType::Rc, &init.regions(&domain.pool).srq(&srq), logger)?;

        let exposure = b.expose(rig.job(0, LEN)?.filled(1, 0..LEN)?, Access::Read, 0..LEN)?;
        let read = || -> Result {
            let posted = a.read(rig.job(0, LEN)?, exposure.remote());
            refusal(posted).map_or(Ok(()), Err)?;
            check!(a.log.good(By::Read)?.holds(1, 0..LEN));
            Ok(())
        };
        let result = read();
        b.take_back(exposure)?;
        check!(a.qp.send_room()?.transfers == 4);
        result
    }

    pub(crate) fn revoke(&self) -> Result {
        let end = &self.pair.1;
        drop(end.expose(self.rig.job(0, 1)?, Access::Read, 0..1)?);
        end.domain.log.good(By::Pool).map(drop)
    }

    pub(crate) fn release(this: Arc<Self>) -> Result {
        let rig = this.rig.clone();
        drop(this);
        rig.books.balance()
    }
}
