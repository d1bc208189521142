// SPDX-License-Identifier: GPL-2.0

//! The transport's part of a queue: its commands, and who runs them when.
//!
//! The core executes a command in its caller's task, which a backend can hold up for as long as it
//! likes. That task is the handler of the queue's own completion queue. With a shared receive queue
//! it is the queue's work item, and the handler only replaces each capsule that it takes. So a
//! backend that stalls holds nothing that another queue needs.

use crate::{
    adapter::{
        Adapters,
        SharedReceives, //
    },
    address::Address,
    barrier::{
        self,
        Barrier, //
    },
    capsule::{
        Capsule, //
    },
    command::{
        self,
        Command,
        Context,
        Request, //
    },
    ending::{
        explain,
        give_up,
        hang_up, //
    },
    fit::{
        Fit,
        QueueSizes, //
    },
    nvmet::{
        self,
        PortConfig,
        Transport, //
    },
    outbox::{
        self,
        Counts,
        Job,
        Outbox, //
    },
    port::Port,
    staging::Pool,
    text::failure_of,
    wire::SQE_LEN,
};
use core::mem;
use kernel::{
    fmt,
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SetOnce, //
    }, //
};
use rdma_cm_rs::{
    cm::Id,
    compat::{
        new_spinlock_irq,
        SpinLockIrq,
        ESHUTDOWN, //
    },
    device::DeviceRef,
    verbs::*,
};

pub(crate) type Queue = Arc<nvmet::Queue<Link>>;

/// A step that calls the core.
enum Step {
    Begin(Command),
    Fetched(Request),
}

/// No vector grows. Each has room for every command until the queue is closed, and then for none.
#[derive(Default)]
struct Lists {
    idle: KVec<Command>,
    /// How many more commands may be made.
    unmade: usize,
    /// What the work item has to do for a queue with shared receives, oldest first.
    steps: KVec<Step>,
}

// Commands are moved in and out, and never pinned.
impl Unpin for Lists {}

/// It can be dropped in any context.
#[pin_data]
pub(crate) struct Link {
    pub(crate) id: Id,
    pub(crate) qp: Qp<QpHandler>,
    shared: Option<SharedReceives>,
    pub(crate) device: DeviceRef,
    pub(crate) fit: Fit,
    pub(crate) invalidates: bool,
    /// How many more commands the host may send before it gets a response.
    credit: Atomic<i32>,
    /// Whether a response was flushed. A shared receive queue may give no other sign of the end.
    flushed: Atomic<bool>,
    /// Whether the reason for its end has been given.
    pub(crate) is_explained: Atomic<bool>,
    #[pin]
    lists: SpinLockIrq<Lists>,
    #[pin]
    pub(crate) barrier: Barrier,
    #[pin]
    pub(crate) outbox: Outbox,
    #[pin]
    pub(crate) pool: Pool,
}

impl Link {
    pub(crate) fn new<'a>(
        id: Id,
        qp: Qp<QpHandler>,
        shared: Option<SharedReceives>,
        device: &'a DeviceRef,
        fit: Fit,
        sizes: &'a QueueSizes,
    ) -> impl PinInit<Self, Error> + use<'a> {
        // The host can have seen a send queue's worth of responses whose completions we have not.
        let most = (sizes.depth + sizes.send_depth) as usize;
        let steps = if shared.is_some() { most } else { 0 };
        try_pin_init!(Self {
            id,
            qp,
            shared,
            device: device.clone(),
            fit,
            invalidates: Limits::of(device).has(Capability::MemoryManagement),
            credit: Atomic::new(sizes.depth as i32),
            flushed: Atomic::new(false),
            is_explained: Atomic::new(false),
            lists <- new_spinlock_irq!(Lists {
                idle: KVec::with_capacity(most, GFP_KERNEL)?,
                unmade: most,
                steps: KVec::with_capacity(steps, GFP_KERNEL)?,
            }),
            barrier <- Barrier::new(),
            outbox <- Outbox::new(most),
            pool <- Pool::new(),
        })
    }
}

/// Fails with `EOVERFLOW` if the host has sent more than its queue holds.
#[inline]
fn idle_command(queue: &Queue) -> Result<Command> {
    if queue.credit.fetch_sub(1, Relaxed) <= 0 {
        return Err(EOVERFLOW);
    }
    let mut lists = queue.lists.lock();
    // Rather than have a Keep Alive wait for passthru, make another.
    let is_slow = |it: &Command| queue.config().is_admin() && it.may_wait();
    if lists.unmade == 0 || !lists.idle.last().is_some_and(is_slow) {
        if let Some(command) = lists.idle.pop() {
            return Ok(command);
        }
    }
    lists.unmade = lists.unmade.checked_sub(1).ok_or(EOVERFLOW)?;
    drop(lists);
    Command::new(queue, Context::new(&queue.device)?)
}

/// Keeps a command for later, or drops it if the queue is closed. Those that may wait are used last.
#[inline(always)]
fn put_idle(queue: &Queue, command: Command) {
    if queue.config().is_admin() && command.may_wait() {
        let refused = queue.lists.lock().idle.insert_within_capacity(0, command);
        return drop(refused);
    }
    let refused = queue.lists.lock().idle.push_within_capacity(command);
    drop(refused);
}

/// Takes the capsule out of `arrived`, and gives it to a command. Sleeps.
#[inline]
fn take_command(queue: &Queue, arrived: &mut Option<Capsule>, len: usize) -> Result<Command> {
    let mut command = idle_command(queue)?;
    if let Some(SharedReceives { srq, data_size, .. }) = &queue.shared {
        let spare = command.capsule.take();
        srq.post_recv(spare.map_or_else(|| Capsule::new(&queue.device, *data_size), Ok)?)?;
    }
    (command.capsule, command.received) = (arrived.take(), len);
    Ok(command)
}

#[inline(always)]
fn run(queue: &Queue, step: Step) {
    match step {
        Step::Begin(command) => barrier::begin(queue, command),
        Step::Fetched(request) => {
            command::fetched(queue, request);
            barrier::resume(queue);
        }
    }
}

/// Runs `step` here or on the work item, or drops it if the queue is closed.
#[inline(always)]
fn schedule(queue: &Queue, step: Step) {
    if queue.shared.is_none() {
        return run(queue, step);
    }
    let refused = queue.lists.lock().steps.push_within_capacity(step);
    drop(refused);
    queue.wake();
}

impl Transport for Link {
    type Shared = Adapters;
    type Port = Port;
    type Context = Context;

    const PORT_COLUMNS: &str = Port::COLUMNS;
    const QUEUE_COLUMNS: &str = "DEV COMMANDS BYTES ERRORS WAITS";

    fn init() -> Result<Adapters> {
        Adapters::new()
    }

    fn add_port(
        adapters: &Adapters,
        port: nvmet::Port,
        address: Address,
        config: &mut PortConfig,
    ) -> Result<Port> {
        Port::new(adapters, port, address, config)
    }

    fn tend_port(port: &Port) {
        port.tend();
    }

    fn list_port(port: &Port, file: &SeqFile) {
        port.list(file);
    }

    fn list(&self, file: &SeqFile) {
        let Counts {
            commands,
            bytes,
            errors,
            waits,
        } = self.outbox.counts();
        seq_print!(
            file,
            "{} {commands} {bytes} {errors} {waits}",
            self.device.name()
        );
    }

    fn respond(queue: &Queue, mut command: Command) {
        // The host may send its next command as soon as it has this response.
        queue.credit.add(1, Relaxed);
        if let Some(capsule) = command.capsule.take_if(|_| queue.shared.is_none()) {
            match queue.qp.post_recv(capsule).map_err(Error::from) {
                Ok(()) | Err(ESHUTDOWN) => {}
                Err(error) => return give_up(queue, fmt!("cannot post a receive: {error:?}")),
            }
        }
        command::answer(queue, command);
    }

    fn resume(queue: &Queue) {
        outbox::flush(queue);
        let next = || queue.lists.lock().steps.remove(0).ok();
        while let Some(step) = queue.shared.as_ref().and_then(|_| next()) {
            run(queue, step);
            outbox::flush(queue);
        }
    }

    fn tend(queue: &Queue) {
        if queue.flushed.load(Relaxed) {
            queue.close();
        }
        let take = |at: usize| {
            let mut lists = queue.lists.lock();
            let command = lists.idle.get_mut(at)?;
            Some((mem::take(&mut command.staging), command.capsule.take()))
        };
        (0..).map_while(take).for_each(drop);
        queue.pool.trim();
    }

    fn disconnect(queue: &Queue, why: Option<fmt::Arguments<'_>>) {
        match why {
            Some(why) if !queue.id.is_closed() => explain(queue, why),
            _ => queue.id.close(),
        }
    }

    fn release(&self) {
        self.outbox.close();
        self.barrier.close();
        let lists = mem::take(&mut *self.lists.lock());
        drop(lists);
        self.pool.trim();
    }
}

/// The handler of a queue's queue pair. It gets its queue before the connection is accepted.
pub(crate) struct QpHandler {
    pub(crate) queue: SetOnce<Queue>,
}

/// Returns whether `completion` is a success, and ends the queue if not.
#[inline(always)]
fn check(queue: &Queue, what: &str, completion: &Completion) -> bool {
    if !completion.is_ok() {
        end_for(queue, what, completion.status());
    }
    completion.is_ok()
}

#[cold]
fn end_for(queue: &Queue, what: &str, status: Status) {
    match status {
        Status::Flushed => queue.close(),
        _ => give_up(queue, fmt!("{what} failed: {status}")),
    }
}

impl Handler for QpHandler {
    type SendBuffer = Job;
    type RecvBuffer = Capsule;

    fn received(&self, _qp: &Qp<Self>, capsule: Capsule, completion: &Completion) {
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        let (mut arrived, len) = (Some(capsule), completion.byte_len());
        if check(queue, "a receive", completion) {
            match (len >= SQE_LEN).then(|| take_command(queue, &mut arrived, len)) {
                Some(Ok(command)) => return schedule(queue, Step::Begin(command)),
                Some(Err(EOVERFLOW)) => give_up(queue, fmt!("more commands than its queue holds")),
                Some(Err(error)) => give_up(queue, fmt!("cannot take a command: {error:?}")),
                None => give_up(queue, fmt!("a capsule of {len} bytes")),
            }
        }
        // This queue is ending, but others still need the capsule.
        if let (Some(shared), Some(capsule)) = (&queue.shared, arrived) {
            let _ = shared.srq.post_recv(capsule);
        }
    }

    fn sent(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        match job {
            Job::Fetch(request) if check(queue, "an RDMA read", completion) => {
                schedule(queue, Step::Fetched(request));
            }
            Job::Push(command) if check(queue, "an RDMA write", completion) => {
                command::pushed(queue, command);
            }
            // The unsignalled ones come before the failure that flushes them, and has the cause.
            Job::Respond(_) if matches!(completion.status(), Status::Flushed) => {
                queue.flushed.store(true, Relaxed);
            }
            Job::Respond(mut command) if check(queue, "a response", completion) => {
                command.staging.finish(&queue.pool);
                put_idle(queue, command);
            }
            _ => {}
        }
    }

    fn send_room(&self, _qp: &Qp<Self>) {
        self.queue.as_ref().inspect(|queue| queue.wake());
    }

    fn event(&self, _qp: &Qp<Self>, event: QpEvent) {
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        if event == QpEvent::CommunicationEstablished {
            queue.id.notify_established();
        } else if let Some(why) = failure_of(event) {
            // Not its controller: siw also says so when a host that is resetting leaves in mid-send,
            // and that host still needs its admin queue.
            hang_up(queue, fmt!("{why}"));
        }
    }
}
