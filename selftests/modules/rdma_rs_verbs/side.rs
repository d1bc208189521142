// SPDX-License-Identifier: GPL-2.0

//! All that one queue pair needs.

use crate::*;

pub(crate) const DEPTH: u32 = 16;

pub(crate) struct Side {
    pub(crate) queues: Queues,
    pub(crate) log: Arc<Log>,
    pub(crate) books: Arc<Books>,
}

impl Side {
    pub(crate) fn polled(source: &Source, context: PollContext) -> Result<Self> {
        Ok(Self {
            queues: Queues::new(source.device(), context, DEPTH, 1)?,
            log: Log::new()?,
            books: Arc::new(Books::default(), GFP_KERNEL)?,
        })
    }

    pub(crate) fn new(source: &Source) -> Result<Self> {
        Self::polled(source, PollContext::Workqueue)
    }

    pub(crate) fn logger(&self) -> Result<Arc<Logger>> {
        Logger::new(&self.books, &self.log)
    }

    /// Returns an RC queue pair that takes receives.
    pub(crate) fn rc_qp(&self) -> Result<Qp<Logger>> {
        self.queues.qp(QpType::Rc, self.logger()?)
    }

    /// Returns a message of `len` bytes that depend on `id`.
    pub(crate) fn job(&self, id: u32, len: usize) -> Result<Job> {
        let mut job = Job::new(&self.books, 0, 0)?;
        (job.id, job.head) = (id, patterned(id, 0..len)?);
        Ok(job)
    }

    /// Waits for the next completion of a kind, and polls for it if nobody else does.
    #[track_caller]
    pub(crate) fn next(&self, by: By) -> Result<(Job, Completion)> {
        until(|| {
            let _ = self.queues.cq.poll(4);
            self.log.count(by) > 0
        })?;
        self.log.next(by)
    }
}
