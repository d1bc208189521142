// SPDX-License-Identifier: GPL-2.0

//! Posts a queue's transfers and responses, and keeps those that wait for room.
//!
//! A response tells the host how far the submission queue's head (SQHD) has come, and that may never
//! go back. The core numbers responses before they reach the transport, on any CPU. So they are
//! numbered again here, under the lock that gives them their place in the line.

use crate::{
    command::{
        Command,
        Request, //
    },
    ending::give_up,
    link::Queue, //
};
use core::mem;
use kernel::prelude::*;
use rdma_cm_rs::{
    compat::{
        new_spinlock_irq,
        SpinLockIrq,
        ENOBUFS,
        ESHUTDOWN, //
    },
    verbs::*,
};

/// One response in this many asks for a completion, which brings the commands of all back.
const SIGNAL_EVERY: u64 = 16;

/// Where a response has its SQHD.
const SQHD: core::ops::Range<usize> = 8..10;

/// What the send queue is given.
pub(crate) enum Job {
    /// An RDMA read of the command's data, or of its next part.
    Fetch(Request),
    /// An RDMA write of a part that is not the last.
    Push(Command),
    /// The response, after an RDMA write of the data that is left.
    Respond(Command),
}

/// The message is the response.
impl SendBuffer for Job {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        match self {
            Self::Respond(command) => command.response.send_segments(segments),
            _ => Err(EINVAL),
        }
    }
}

/// What a queue has done. It is counted under a lock that each response takes anyway.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// Those that have their response.
    pub(crate) commands: u64,
    /// The data of those that have succeeded.
    pub(crate) bytes: u64,
    pub(crate) errors: u64,
    /// The jobs that have had to wait for room in the send queue.
    pub(crate) waits: u64,
}

struct Line {
    /// Oldest first. It has room for every command until the queue is closed, and then for none.
    waiting: KVec<Job>,
    /// Whether the one before those is being posted, by [`flush`].
    is_posting: bool,
    head: u16,
    counts: Counts,
}

// Jobs are moved in and out, and never pinned.
impl Unpin for Line {}

impl Line {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_posting
    }

    /// Puts `job` at the end, or hands it back if the queue is closed.
    fn join(&mut self, job: Job) -> Option<Job> {
        self.counts.waits += 1;
        self.waiting.push_within_capacity(job).err().map(|it| it.0)
    }
}

#[pin_data]
pub(crate) struct Outbox {
    #[pin]
    line: SpinLockIrq<Line>,
}

impl Outbox {
    /// Makes room for so many `commands`.
    pub(crate) fn new(commands: usize) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            line <- new_spinlock_irq!(Line {
                waiting: KVec::with_capacity(commands, GFP_KERNEL)?,
                is_posting: false,
                head: 0,
                counts: Counts::default(),
            }),
        })
    }

    pub(crate) fn counts(&self) -> Counts {
        self.line.lock().counts
    }

    #[cold]
    pub(crate) fn count_error(&self) {
        self.line.lock().counts.errors += 1;
    }

    /// Drops the jobs that wait, and all that would.
    pub(crate) fn close(&self) {
        let waiting = mem::take(&mut self.line.lock().waiting);
        drop(waiting);
    }
}

type Posted = Result<(), PostError<Job>>;

/// Lists the memory of `part`, which is the next of `job`. Also returns the response.
#[inline(always)]
fn list(job: &mut Job, part: RemoteBuffer) -> Result<(SgList<'_>, &DmaBuffer)> {
    match job {
        Job::Fetch(request) => request.context().list_part(part),
        Job::Push(command) | Job::Respond(command) => command.list_part(part),
    }
}

/// Any context.
#[inline(always)]
fn post_response(queue: &Queue, command: Command) -> Posted {
    let (data, key, is_signalled) = (
        command.next_part(u32::MAX),
        command.invalidate,
        command.is_signalled,
    );
    let mut send = SendRequest::new(Job::Respond(command)).inline();
    if let Some(key) = key {
        send = send.invalidate(key);
    }
    if !is_signalled {
        send = send.unsignalled();
    }
    match data.len {
        0 => queue.qp.post_send(send),
        _ => queue.qp.post_write_and_send(send, data, |job, message| {
            let (data, response) = list(job, data)?;
            response.send_segments(message).map(|()| data)
        }),
    }
}

/// Any context, but for a fetch. That sleeps where the device needs a copy, rather than fail.
fn post(queue: &Queue, mut job: Job) -> Posted {
    let (qp, most) = (&queue.qp, queue.fit.transfer_len());
    match job {
        Job::Fetch(ref mut request) => {
            let part = request.context().next_part(most);
            qp.post_read(SendRequest::new(job).flags(GFP_KERNEL), part, |job| {
                Ok(list(job, part)?.0)
            })
        }
        Job::Push(ref command) => {
            let part = command.next_part(most);
            qp.post_write(job, part, |job| Ok(list(job, part)?.0))
        }
        Job::Respond(command) => post_response(queue, command),
    }
}

/// Ends the queue for a job that cannot be posted. No lock is held, since it may be a request.
#[cold]
fn refuse(queue: &Queue, refused: PostError<Job>) {
    match refused.error {
        ESHUTDOWN => queue.close(),
        error => give_up(queue, fmt!("cannot post: {error:?}")),
    }
}

/// Puts `job` at the end of the line, or drops it if the queue is closed. Any context.
fn defer(queue: &Queue, job: Job) {
    let refused = queue.outbox.line.lock().join(job);
    drop(refused);
    queue.wake();
}

/// Moves the next part of a command's data, in the context that [`post`] needs.
pub(crate) fn transfer(queue: &Queue, job: Job) {
    if !queue.outbox.line.lock().waiting.is_empty() {
        return defer(queue, job);
    }
    match post(queue, job) {
        Ok(()) => {}
        Err(refused) if refused.error == ENOBUFS => defer(queue, refused.buffer),
        Err(refused) => refuse(queue, refused),
    }
}

/// Sends a response after all that came here before it. Any context.
#[inline]
pub(crate) fn respond(queue: &Queue, mut command: Command) {
    let size = queue.size();
    let mut line = queue.outbox.line.lock();
    if let Some(size) = size {
        line.head = if line.head + 1 < size {
            line.head + 1
        } else {
            0
        };
        command.response[SQHD].copy_from_slice(&line.head.to_le_bytes());
    }
    // An idle queue keeps its last unsignalled commands, with all their memory.
    command.is_signalled = command.staging.is_pooled() || line.counts.commands % SIGNAL_EVERY == 0;
    let counts = &mut line.counts;
    counts.commands = counts.commands.wrapping_add(1);
    counts.bytes = counts.bytes.wrapping_add(command.len.into());

    // A job that waits has a run of `flush` coming, at the latest when there is room.
    let job = match line.is_empty() {
        false => Job::Respond(command),
        true => match post_response(queue, command) {
            Ok(()) => return,
            Err(refused) if refused.error == ENOBUFS => refused.buffer,
            Err(refused) => {
                drop(line);
                return refuse(queue, refused);
            }
        },
    };
    let refused = line.join(job);
    drop(line);
    drop(refused);
}

/// Posts what waits, for as long as there is room. Only the queue's work item calls this.
pub(crate) fn flush(queue: &Queue) {
    loop {
        let mut line = queue.outbox.line.lock();
        line.is_posting = !line.waiting.is_empty();
        let Ok(job) = line.waiting.remove(0) else {
            return;
        };
        drop(line);
        match post(queue, job) {
            Ok(()) => {}
            Err(refused) if refused.error == ENOBUFS => {
                let mut line = queue.outbox.line.lock();
                line.is_posting = false;
                let refused = line.waiting.insert_within_capacity(0, refused.buffer);
                drop(line);
                return drop(refused);
            }
            Err(refused) => refuse(queue, refused),
        }
    }
}
