// SPDX-License-Identifier: GPL-2.0

//! The one kind of buffer, the books that follow it, and the handler that logs its returns.

use crate::*;
use core::ops::Range;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use rdma_cm_rs::compat::{
    new_spinlock_irq,
    SpinLockIrq, //
};

/// What a case has left alive.
pub(crate) struct Books {
    pub(crate) jobs: Atomic<u32>,
    pub(crate) handlers: Atomic<u32>,
    /// How many jobs were dropped without having come back.
    pub(crate) lost: Atomic<u32>,
}

impl Drop for Books {
    fn drop(&mut self) {
        pr_info!("at last: lost={}\n", self.lost.load(Relaxed));
    }
}

/// Its message is `head`, `mapped` and `tail` in turn, and its list is of `data`.
pub(crate) struct Job {
    pub(crate) id: u32,
    pub(crate) head: KVec<u8>,
    pub(crate) mapped: Option<DmaBuffer>,
    pub(crate) tail: KVec<u8>,
    pub(crate) data: Pages,
    pub(crate) table: SgTable,
    pub(crate) large: KVVec<u8>,
    /// Bytes that move with the job, and so are unfit for a device.
    pub(crate) inside: Option<[u8; 8]>,
    is_lent: bool,
    books: Arc<Books>,
}

/// Returns the byte at `offset` of the pattern `seed`. It is never 0.
pub(crate) fn pattern(seed: u32, offset: usize) -> u8 {
    ((offset + offset / 251 + seed as usize) % 255) as u8 + 1
}

pub(crate) fn patterned(seed: u32, range: Range<usize>) -> Result<KVec<u8>> {
    let mut bytes = KVec::from_elem(0, range.len(), GFP_KERNEL)?;
    for (byte, offset) in bytes.iter_mut().zip(range) {
        *byte = pattern(seed, offset);
    }
    Ok(bytes)
}

impl Job {
    pub(crate) fn new(books: &Arc<Books>, message: usize, data: usize) -> Result<Self> {
        let (head, data) = (
            KVec::from_elem(0, message, GFP_KERNEL)?,
            Pages::zeroed(data, GFP_KERNEL)?,
        );
        let table = SgTable::new(0, GFP_KERNEL)?;
        books.jobs.add(1, Relaxed);
        Ok(Self {
            id: 0,
            head,
            mapped: None,
            tail: KVec::new(),
            data,
            table,
            large: KVVec::new(),
            inside: None,
            is_lent: false,
            books: books.clone(),
        })
    }

    /// Notes that it goes to the crate, which must then not drop it.
    pub(crate) fn lent(mut self) -> Self {
        self.is_lent = true;
        self
    }

    pub(crate) fn back(mut self) -> Self {
        self.is_lent = false;
        self
    }

    /// Gives `range` of the data the pattern `seed`.
    pub(crate) fn filled(mut self, seed: u32, range: Range<usize>) -> Result<Self> {
        for (offset, byte) in self.data.chunks_mut(range)?.flatten().enumerate() {
            *byte = pattern(seed, offset);
        }
        Ok(self)
    }

    /// Returns whether `range` of the data has the pattern `seed`, and the rest is zero.
    pub(crate) fn holds(&self, seed: u32, range: Range<usize>) -> bool {
        let expected = |at| match range.contains(&at) {
            true => pattern(seed, at - range.start),
            false => 0,
        };
        let bytes = self.data.chunks(0..self.data.len());
        bytes.is_ok_and(|it| it.flatten().enumerate().all(|(at, &b)| b == expected(at)))
    }

    pub(crate) fn all(&mut self) -> Result<SgList<'_>> {
        self.data.list(0..self.data.len())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.books.lost.add(u32::from(self.is_lent), Relaxed);
        self.books.jobs.fetch_sub(1, Relaxed);
    }
}

impl SendBuffer for Job {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push(&self.head)?;
        if let Some(mapped) = &self.mapped {
            mapped.send_segments(segments)?;
        }
        segments.push(self.inside.as_ref().map_or(&self.tail[..], |it| it))
    }
}

impl RecvBuffer for Job {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut []
    }

    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push(&mut self.head)?;
        if let Some(mapped) = &mut self.mapped {
            mapped.recv_segments(segments)?;
        }
        segments.push(self.inside.as_mut().map_or(&mut self.tail[..], |it| it))
    }
}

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
    pub(crate) rooms: Atomic<u32>,
    pub(crate) limits: Atomic<u32>,
}

impl Log {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let entries = KVec::with_capacity(96, GFP_KERNEL)?;
        let log = pin_init!(Self {
            entries <- new_spinlock_irq!(entries),
            pause <- new_mutex!(()),
            rooms: Atomic::new(0),
            limits: Atomic::new(0),
        });
        Arc::pin_init(log, GFP_KERNEL)
    }

    fn add(&self, by: By, job: Job, completion: Option<&Completion>) {
        let entry = (by, job.back(), completion.copied());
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
        if let Some(failure) = completion.filter(|it| !it.is_ok()) {
            let place = core::panic::Location::caller();
            pr_err!(
                "failed: {}:{}: {}\n",
                place.file(),
                place.line(),
                failure.status()
            );
            return Err(EIO);
        }
        Ok(job)
    }
}

/// Counts as a handler until the crate drops it.
pub(crate) struct Alive(Arc<Books>);

impl Alive {
    pub(crate) fn new(books: &Arc<Books>) -> Self {
        books.handlers.add(1, Relaxed);
        Self(books.clone())
    }
}

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.handlers.fetch_sub(1, Relaxed);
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
        self.log.rooms.add(1, Relaxed);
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
        let reached = event == SrqEvent::LimitReached;
        self.log.limits.add(u32::from(reached), Relaxed);
    }
}
