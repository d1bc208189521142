// SPDX-License-Identifier: GPL-2.0

//! The handler that logs the return of each [`Job`].

use super::*;

/// The method through which a job came back.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum By {
    Sent,
    Received,
    Read,
    Write,
    Pool,
    Srq,
}

pub(crate) const PAUSING: u32 = u32::MAX;

/// Jobs that have come back, oldest first.
#[pin_data]
pub(crate) struct Log {
    #[pin]
    entries: SpinLockIrq<KVec<(By, Job, Option<Completion>)>>,
    /// A send of the job [`PAUSING`] waits for this as it comes back.
    #[pin]
    pub(crate) pause: Mutex<()>,
    /// How many of those have got that far.
    pub(crate) pausing: Count,
    /// How many jobs have come back, whether or not they fitted.
    pub(crate) returned: Count,
    pub(crate) rooms: Count,
    pub(crate) limits: Count,
}

impl Log {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let entries = KVec::with_capacity(96, GFP_KERNEL)?;
        let log = pin_init!(Self {
            entries <- new_spinlock_irq!(entries),
            pause <- new_mutex!(()),
            pausing: Count::new(),
            returned: Count::new(),
            rooms: Count::new(),
            limits: Count::new(),
        });
        Arc::pin_init(log, GFP_KERNEL)
    }

    fn add(&self, by: By, job: Job, completion: Option<&Completion>) {
        let entry = (by, job.back(), completion.copied());
        self.returned.up();
        // One that does not fit is missed by its case.
        let _ = self.entries.lock().push_within_capacity(entry);
    }

    pub(crate) fn count(&self, by: By) -> usize {
        self.entries.lock().iter().filter(|it| it.0 == by).count()
    }

    fn take(&self, by: By) -> Option<(Job, Option<Completion>)> {
        let mut entries = self.entries.lock();
        let at = entries.iter().position(|it| it.0 == by)?;
        entries.remove(at).ok().map(|it| (it.1, it.2))
    }

    /// Waits for the next completion of a kind.
    #[track_caller]
    pub(crate) fn next(&self, by: By) -> Result<(Job, Completion)> {
        let (job, completion) = soon(|| self.take(by))?;
        Ok((job, completion.ok_or(EINVAL)?))
    }

    /// Waits for the next job of a kind, which must not have failed.
    #[track_caller]
    pub(crate) fn good(&self, by: By) -> Result<Job> {
        let (job, completion) = soon(|| self.take(by))?;
        match completion.filter(|it| !it.is_ok()) {
            Some(failure) => Err(failed(failure.status(), EIO)),
            None => Ok(job),
        }
    }
}

/// Counts as a handler until the crate drops it.
pub(crate) struct Alive(Arc<Books>);

impl Alive {
    pub(crate) fn new(books: &Arc<Books>) -> Self {
        books.handlers.up();
        Self(books.clone())
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.handlers.down();
    }
}

pub(crate) struct Logger {
    log: Arc<Log>,
    _alive: Alive,
}

impl Logger {
    pub(crate) fn new(books: &Arc<Books>, log: &Arc<Log>) -> Result<Arc<Self>> {
        let (log, _alive) = (log.clone(), Alive::new(books));
        Ok(Arc::new(Self { log, _alive }, GFP_KERNEL)?)
    }
}

impl Handler for Logger {
    type SendBuffer = Job;
    type RecvBuffer = Job;

    fn sent(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        if job.id == PAUSING {
            self.log.pausing.up();
            drop(self.log.pause.lock());
        }
        self.log.add(By::Sent, job, Some(completion));
    }

    fn received(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        self.log.add(By::Received, job, Some(completion));
    }

    fn read_done(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        self.log.add(By::Read, job, Some(completion));
    }

    fn write_done(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        self.log.add(By::Write, job, Some(completion));
    }

    fn send_room(&self, _qp: &Qp<Self>) {
        self.log.rooms.up();
    }
}

impl ExposureHandler for Logger {
    type Buffer = Job;

    fn returned(&self, job: Job) {
        self.log.add(By::Pool, job, None);
    }
}

impl SrqHandler for Logger {
    type Buffer = Job;

    fn returned(&self, _srq: &Srq<Self>, job: Job) {
        self.log.add(By::Srq, job, None);
    }

    fn event(&self, _srq: &Srq<Self>, event: SrqEvent) {
        kernel::task::might_sleep();
        self.log.limits.add(event == SrqEvent::LimitReached);
    }
}
