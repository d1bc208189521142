// SPDX-License-Identifier: GPL-2.0

//! Posts a queue's transfers and responses, and keeps those that wait for room or for a task.
//!
//! A response tells the host how far the submission queue's head (SQHD) has come, and that may never
//! go back. The core numbers responses before they reach the transport, on any CPU. So they are
//! numbered again here, under the lock that gives them their place in the line.

use crate::{
    command::{
        Command,
        Request, //
    },
    link::{
        give_up,
        Queue, //
    },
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
const SIGNAL_EVERY: u32 = 16;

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

impl SendBuffer for Job {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        let Self::Respond(command) = self else {
            return Err(EINVAL);
        };
        if let (len @ 1.., Some(page)) = (command.left(), command.staging.mapped()) {
            segments.push_mapped(page, 0..len as usize)?;
        }
        command.response.send_segments(segments)
    }
}

struct Line {
    /// Oldest first. It has room for every command until the queue is closed, and then for none.
    waiting: KVec<Job>,
    /// Whether the one before those is being posted, by [`flush`].
    is_posting: bool,
    head: u16,
    responses: u32,
}

// Jobs are moved in and out, and never pinned.
impl Unpin for Line {}

impl Line {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_posting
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
                responses: 0,
            }),
        })
    }

    /// Drops the jobs that wait, and all that would.
    pub(crate) fn close(&self) {
        let waiting = mem::take(&mut self.line.lock().waiting);
        drop(waiting);
    }
}

type Posted = Result<(), PostError<Job>>;

/// Returns whether the response follows an RDMA write of a scatter list, whose posting sleeps.
fn needs_transfer(command: &Command) -> bool {
    command.staging.is_pooled() && command.left() > 0
}

fn response(command: Command) -> SendRequest<Job> {
    let invalidate = command.invalidate;
    let send = SendRequest::new(Job::Respond(command)).inline();
    match invalidate {
        Some(key) => send.invalidate(key),
        None => send,
    }
}

/// Posts a response that needs no transfer. Any context.
#[inline]
fn post_response(queue: &Queue, command: Command) -> Posted {
    let (data, is_signalled) = (command.next_part(u32::MAX), command.is_signalled);
    let mut send = response(command);
    if data.len > 0 {
        send = send.after_write(data);
    }
    if !is_signalled {
        send = send.unsignalled();
    }
    queue.qp.post_send(send)
}

/// Lists the memory of `part`, which is the next of `job`. Also returns the response.
fn list(job: &mut Job, part: RemoteBuffer) -> Result<(SgList<'_>, &DmaBuffer)> {
    match job {
        Job::Fetch(request) => request.context().list_part(part),
        Job::Push(command) | Job::Respond(command) => command.list_part(part),
    }
}

/// Sleeps.
fn post(queue: &Queue, mut job: Job) -> Posted {
    let (qp, most) = (&queue.qp, queue.fit.transfer_len());
    let part = match &mut job {
        Job::Fetch(request) => request.context().next_part(most),
        Job::Push(command) | Job::Respond(command) => command.next_part(most),
    };
    match job {
        Job::Fetch(_) => qp.post_read(job, part, |job| Ok(list(job, part)?.0)),
        Job::Push(_) => qp.post_write(job, part, |job| Ok(list(job, part)?.0)),
        Job::Respond(command) if !needs_transfer(&command) => post_response(queue, command),
        Job::Respond(command) => qp.post_write_and_send(response(command), part, |job, message| {
            let (data, response) = list(job, part)?;
            response.send_segments(message).map(|()| data)
        }),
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
pub(crate) fn defer(queue: &Queue, job: Job) {
    let refused = queue.outbox.line.lock().waiting.push_within_capacity(job);
    drop(refused);
    queue.wake();
}

/// Reads the next part of a command's data. Sleeps.
pub(crate) fn fetch(queue: &Queue, request: Request) {
    let job = Job::Fetch(request);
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
    command.is_signalled = command.staging.is_pooled() || line.responses % SIGNAL_EVERY == 0;
    line.responses = line.responses.wrapping_add(1);

    // Whoever is ahead in the line has a run of `flush` coming, at the latest when there is room.
    let is_first = line.is_empty();
    let job = match is_first && !needs_transfer(&command) {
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
    let refused = line.waiting.push_within_capacity(job);
    drop(line);
    drop(refused);
    if is_first {
        queue.wake();
    }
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
