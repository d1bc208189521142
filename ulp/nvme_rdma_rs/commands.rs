// SPDX-License-Identifier: GPL-2.0

//! A command's way: from the block layer to the target, and back when its pages are out of reach.

use crate::{
    spec::*,
    *, //
};
use kernel::sync::atomic::*;
use rdma_cm_rs::compat::ENOBUFS;

// The lower byte of a command's id is its tag, and the upper one counts the uses of that. So a repeated
// response cannot pass for the next command's. The core's own count does not follow the tag once the
// disk has a scheduler.
static_assert!(NVME_RDMA_MAX_QUEUE_SIZE <= 256);

/// What the pool keeps until it is over: a request, or nothing for the command that awaits an event.
type Command = Option<Request>;

const EVENT: [u8; SQE_LEN] = {
    let mut sqe = [0; SQE_LEN];
    sqe[0] = EVENT_OPCODE as u8;
    sqe
};

/// What is known of the command that has a tag. The pool's place of that number orders the accesses.
///
/// Only a second request for an event can take the place before its answer is read, which ends in a reset.
#[repr(align(32))]
struct Pending {
    /// A [`signature`], and after the response [`ANSWERED`], its status and the id.
    state: Atomic<u64>,
    result: Atomic<u64>,
    /// The tag's share of the queue's counts, in a cache line that its command has anyway.
    commands: Counter,
    bytes: Counter,
}

const ANSWERED: u64 = 1 << 63;

impl Pending {
    /// Returns the status and the result, if it has had its response.
    #[inline(always)]
    fn answer(&self) -> Option<(u16, u64)> {
        let state = self.state.load(Relaxed);
        (state & ANSWERED != 0).then(|| ((state >> 16) as u16, self.result.load(Relaxed)))
    }
}

/// Returns what a response must match: its command's id and, if it invalidates one, its key.
#[inline(always)]
fn signature(command_id: u16, key: Option<u32>) -> u64 {
    key.map_or(0, |key| u64::from(key) << 17 | 1 << 16) | u64::from(command_id)
}

/// What the handlers of one queue share.
pub(crate) struct Commands {
    ctrl: Arc<Ctrl<Queue>>,
    id: Id,
    pub(crate) config: QueueConfig,
    pending: KVec<Pending>,
    /// How many more may be outstanding, if the queue has fewer entries than the block layer has tags.
    credits: Option<Atomic<i32>>,
    /// Whether its end would be news: it is connected, and has neither failed nor been closed.
    is_open: Atomic<bool>,
    /// The counts of what is rare.
    errors: Atomic<u64>,
    waits: Atomic<u64>,
}

impl Commands {
    pub(crate) fn new(ctrl: &Arc<Ctrl<Queue>>, id: &Id, config: QueueConfig) -> Result<Arc<Self>> {
        let mut pending = KVec::with_capacity(config.tags as usize, GFP_KERNEL)?;
        for _ in 0..config.tags {
            pending.push_within_capacity(Pending {
                state: Atomic::new(0),
                result: Atomic::new(0),
                commands: Counter::new(),
                bytes: Counter::new(),
            })?;
        }
        let is_short = config.id != 0 && config.tags >= config.depth;
        let this = Self {
            ctrl: ctrl.clone(),
            id: id.clone(),
            config,
            pending,
            // A queue is full with one entry left.
            credits: is_short.then(|| Atomic::new(config.depth as i32 - 1)),
            is_open: Atomic::new(false),
            errors: Atomic::new(0),
            waits: Atomic::new(0),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn counts(&self) -> Counts {
        let sum = |of: fn(&Pending) -> u64| self.pending.iter().map(of).fold(0, u64::wrapping_add);
        let errors = self.errors.load(Relaxed);
        Counts {
            commands: sum(|it| it.commands.get()).wrapping_add(errors),
            bytes: sum(|it| it.bytes.get()),
            errors,
            waits: self.waits.load(Relaxed),
        }
    }

    pub(crate) fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Relaxed);
    }

    /// Ends the connection, and has the controller recover. Any context.
    #[cold]
    pub(crate) fn fail(&self, why: fmt::Arguments<'_>) {
        if self.is_open.xchg(false, Relaxed) {
            self.id.close_because(why);
            self.ctrl.recover(self.config.id, why);
        }
    }

    /// Likewise for a connection that has ended, and so has its own cause in the history.
    #[cold]
    pub(crate) fn ended(&self, why: fmt::Arguments<'_>) {
        if self.is_open.xchg(false, Relaxed) {
            self.ctrl.recover(self.config.id, why);
        }
    }

    /// Returns whether there was one left. Either way it must be returned.
    #[inline(always)]
    fn take_credit(&self) -> bool {
        let take = |credits: &Atomic<i32>| credits.fetch_sub(1, Relaxed) > 0;
        self.credits.as_ref().is_none_or(take)
    }

    #[inline(always)]
    fn return_credit(&self) {
        self.credits.iter().for_each(|it| it.add(1, Relaxed));
    }

    /// Keeps a response for its command, unless it does not match that. It then ends without one.
    #[inline(always)]
    fn record(&self, tag: u32, response: Response, invalidated: Option<u32>) {
        let Some(pending) = self.pending.get(tag as usize) else {
            return;
        };
        let expected = pending.state.load(Relaxed);
        if expected as u16 != response.command_id {
            self.fail_for(response.command_id);
        } else if invalidated.is_some() && expected != signature(response.command_id, invalidated) {
            self.fail(fmt!("a response invalidates another command's key"));
        } else {
            let fields = u64::from(response.status) << 16 | u64::from(response.command_id);
            pending.result.store(response.result, Relaxed);
            pending.state.store(ANSWERED | fields, Relaxed);
        }
    }

    #[cold]
    fn fail_for(&self, id: u16) {
        self.fail(fmt!("a response names no outstanding command: {id:#x}"));
    }
}

impl ExposureHandler for Commands {
    type Buffer = Command;

    #[inline]
    fn returned(&self, command: Command) {
        self.return_credit();
        let tag = command.as_ref().map_or(EVENT_TAG, Request::tag);
        let Some(pending) = self.pending.get(tag as usize) else {
            return;
        };
        match (pending.answer(), command) {
            // The lowest bit of a status is its phase.
            (Some((status @ 0..=1, result)), Some(request)) => {
                pending.commands.add(1);
                pending.bytes.add(request.len().into());
                request.complete(status, result);
            }
            (Some((status, result)), Some(request)) => {
                self.errors.add(1, Relaxed);
                request.complete(status, result);
            }
            (Some((status, result)), None) => self.ctrl.report_event(status, result),
            // The recovery starts before the drop aborts it, so that its retry waits for a new queue.
            (None, command) => {
                self.errors.add(command.is_some().into(), Relaxed);
                self.ended(fmt!("the connection has ended"));
            }
        }
    }
}

/// The handler of a queue pair.
pub(crate) struct Receiver {
    pub(crate) commands: Arc<Commands>,
    pub(crate) pool: MrPool<Commands>,
}

impl Receiver {
    #[cold]
    fn fail(&self, completion: &Completion) {
        let (commands, len) = (&self.commands, completion.byte_len());
        match completion.status() {
            Status::Flushed => commands.ended(fmt!("the connection has ended")),
            Status::Success => commands.fail(fmt!("a response has {len} bytes")),
            status => commands.fail(fmt!("a request has failed: {status}")),
        }
    }
}

impl Handler for Receiver {
    type SendBuffer = ();
    type RecvBuffer = KBox<DmaBuffer>;

    fn sent(&self, _qp: &Qp<Self>, (): (), _completion: &Completion) {}

    #[inline]
    fn received(&self, qp: &Qp<Self>, buffer: KBox<DmaBuffer>, completion: &Completion) {
        let is_whole = completion.is_ok() && completion.byte_len() == CQE_LEN;
        let (commands, bytes) = (&self.commands, buffer.first_chunk().filter(|_| is_whole));
        let Some(response) = bytes.map(Response::read) else {
            return self.fail(completion);
        };
        // The receive is back before the answer frees a tag for another command.
        if let Err(PostError { error, .. }) = qp.post_recv(buffer) {
            commands.ended(fmt!("a receive cannot be posted: {error:?}"));
        }
        let tag = (response.command_id as u8).into();
        let record = || commands.record(tag, response, completion.invalidated());
        if self.pool.answer(qp, tag, record).is_err() {
            commands.fail_for(response.command_id);
        }
    }

    fn event(&self, _qp: &Qp<Self>, event: QpEvent) {
        if let Some(why) = failure_of(event) {
            self.commands.fail(fmt!("the connection has ended: {why}"));
        }
    }
}

/// Sends the commands of a queue. Everything works in any context.
pub(crate) struct Sender {
    pub(crate) qp: Qp<Receiver>,
    pub(crate) cq: Cq,
    pub(crate) pool: MrPool<Commands>,
    pub(crate) commands: Arc<Commands>,
    pub(crate) fit: Fit,
}

impl Sender {
    #[inline(always)]
    fn post(&self, tag: u32, command: Command) -> Result<(), PostError<Command>> {
        let pending = self.commands.pending.get(tag as usize);
        let room = self.commands.config.capsule_len;
        self.pool.post_command(
            &self.qp,
            tag,
            command,
            #[inline(always)]
            |command, exposer, segments| {
                let (mut key, mut in_capsule) = (None, None);
                let (sqe, data) = command.as_mut().map_or((&EVENT, None), Request::parts);
                let descriptor = match data {
                    None => Descriptor::NO_DATA,
                    Some(data) if data.is_write_within(room, self.fit.data_segments) => {
                        Descriptor::InCapsule(0, in_capsule.insert(data).len())
                    }
                    Some(data) if data.len() > self.fit.transfer_len => return Err(EMSGSIZE),
                    Some(data) => {
                        let remote = data.expose(exposer)?;
                        key = Some(remote.key);
                        Descriptor::Keyed(remote, true)
                    }
                };
                let message = exposer.message()?;
                let copy = message.first_chunk_mut().ok_or(EINVAL)?;
                let state = &pending.ok_or(EINVAL)?.state;
                let id = (state.load(Relaxed) as u16 | 0xff).wrapping_add(1) | tag as u16;
                state.store(signature(id, key), Relaxed);
                *copy = *sqe;
                descriptor.write(id, copy);
                segments.push_mapped(message, 0..SQE_LEN)?;
                match in_capsule {
                    Some(data) => data.send(segments),
                    None => Ok(()),
                }
            },
        )
    }

    #[inline(always)]
    pub(crate) fn submit(&self, request: Request) -> Result<(), (Request, Obstacle)> {
        if !self.commands.take_credit() {
            return Err((request, self.refused(EBUSY)));
        }
        let Err(PostError { error, buffer, .. }) = self.post(request.tag(), Some(request)) else {
            return Ok(());
        };
        buffer.map_or(Ok(()), |request| Err((request, self.refused(error))))
    }

    #[cold]
    fn refused(&self, error: Error) -> Obstacle {
        let Commands { ctrl, config, .. } = &*self.commands;
        self.commands.return_credit();
        match error {
            ENOMEM | ENOBUFS | EBUSY => {
                self.commands.waits.add(1, Relaxed);
                Obstacle::Busy
            }
            // The block layer made it for an adapter with longer transfers.
            EMSGSIZE => Obstacle::Unfit,
            // An earlier failure may have found the controller in a state that allowed no reset.
            _ => {
                ctrl.recover(config.id, fmt!("a command cannot be sent: {error:?}"));
                Obstacle::Down
            }
        }
    }

    pub(crate) fn request_event(&self) {
        match self.post(EVENT_TAG, None).map_err(Error::from) {
            // One is waiting already.
            Ok(()) | Err(EBUSY) => {}
            Err(error) => self.commands.fail(fmt!("cannot ask for events: {error:?}")),
        }
    }
}
