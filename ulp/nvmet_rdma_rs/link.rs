// SPDX-License-Identifier: GPL-2.0

//! A queue's traffic: each command's way from its capsule, through its data, to its response.

use crate::{
    adapter::Refiller,
    capsule::{
        self,
        Capsule,
        Data,
        Fault,
        SQE_LEN, //
    },
    nvmet::{
        self,
        spec::NVME_SC_INTERNAL,
        PortConfig,
        Transport, //
    },
    port::Port,
    staging::Staging, //
};
use core::mem;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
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
        value_of,
        SpinLockIrq,
        ENOBUFS,
        ESHUTDOWN, //
    },
    device::DeviceRef,
    verbs::*,
};

pub(crate) const CQE_LEN: usize = 16;

type Queue = Arc<nvmet::Queue<Link>>;
type Command = nvmet::Command<Link>;
type Request = nvmet::Request<Link>;

/// One response in this many asks for a completion, which brings the commands of all back.
const SIGNAL_EVERY: u32 = 16;

/// What a command needs besides the core's part.
pub(crate) struct Context {
    /// Until the core is done with it.
    capsule: Option<Capsule>,
    /// For the capsule's data, or the page of `staging`.
    table: SgTable,
    /// Data that is not in the capsule, and where the host has it.
    staging: Staging,
    to_host: Option<RemoteBuffer>,
    invalidate: Option<u32>,
    response: DmaBuffer,
}

impl Context {
    fn list(&mut self) -> Result<SgList<'_>> {
        self.staging.list(&mut self.table)
    }

    /// Returns whether its data goes in an RDMA write of a scatter list, whose posting sleeps.
    fn needs_transfer(&self) -> bool {
        self.to_host.is_some() && self.staging.mapped().is_none()
    }
}

/// What the send queue is given.
pub(crate) enum Job {
    /// An RDMA read of the command's data.
    Fetch(Request, RemoteBuffer),
    /// The response, after an RDMA write of the data if there is any.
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
        if let (Some(remote), Some(page)) = (command.to_host, command.staging.mapped()) {
            segments.push_mapped(page, 0..remote.len as usize)?;
        }
        command.response.send_segments(segments)
    }
}

/// No vector grows: each has room for every command.
struct Lists {
    idle: KVec<Command>,
    /// How many more commands may be made.
    unmade: usize,
    /// The jobs that wait for room or for a task, oldest first. It has no room once it is closed.
    waiting: KVec<Job>,
}

// Jobs are moved in and out, and never pinned.
impl Unpin for Lists {}

/// The transport's part of a queue. It can be dropped in any context.
#[pin_data]
pub(crate) struct Link {
    id: Id,
    qp: Qp<Wire>,
    srq: Option<Srq<Refiller>>,
    device: DeviceRef,
    /// How many more commands the host may send before it gets a response.
    credit: Atomic<i32>,
    responses: Atomic<u32>,
    invalidates: bool,
    /// Whether a response was flushed. A shared receive queue may give no other sign of the end.
    flushed: Atomic<bool>,
    #[pin]
    lists: SpinLockIrq<Lists>,
}

impl Link {
    pub(crate) fn new(
        id: Id,
        qp: Qp<Wire>,
        srq: Option<Srq<Refiller>>,
        device: &DeviceRef,
        depth: u32,
        send_depth: u32,
    ) -> impl PinInit<Self, Error> + use<'_> {
        // The host can have seen a send queue's worth of responses whose completions we have not.
        let most = (depth + send_depth) as usize;
        try_pin_init!(Self {
            id,
            qp,
            srq,
            device: device.clone(),
            credit: Atomic::new(depth as i32),
            responses: Atomic::new(0),
            flushed: Atomic::new(false),
            invalidates: Limits::of(device).has(Capability::MemoryManagement),
            lists <- new_spinlock_irq!(Lists {
                idle: KVec::with_capacity(most, GFP_KERNEL)?,
                unmade: most,
                waiting: KVec::with_capacity(most, GFP_KERNEL)?,
            }),
        })
    }

    /// Fails with `EOVERFLOW` if the host has sent more than its queue holds.
    fn idle_command(&self) -> Result<Command> {
        if self.credit.fetch_sub(1, Relaxed) <= 0 {
            return Err(EOVERFLOW);
        }
        let mut lists = self.lists.lock();
        if let Some(command) = lists.idle.pop() {
            return Ok(command);
        }
        lists.unmade = lists.unmade.checked_sub(1).ok_or(EOVERFLOW)?;
        drop(lists);
        Command::new(Context {
            capsule: None,
            table: SgTable::new(capsule::MAX_DATA_SIZE as usize / PAGE_SIZE, GFP_KERNEL)?,
            staging: Staging::default(),
            to_host: None,
            invalidate: None,
            response: DmaBuffer::new(&self.device, KVec::from_elem(0, CQE_LEN, GFP_KERNEL)?)?,
        })
    }

    fn recycle(&self, capsule: Option<Capsule>) -> Result {
        capsule.map_or(Ok(()), |capsule| match &self.srq {
            Some(srq) => Ok(srq.post_recv(capsule)?),
            None => Ok(self.qp.post_recv(capsule)?),
        })
    }

    /// Takes a capsule of a queue that is ending. Other queues may still need it.
    fn spare(&self, capsule: Option<Capsule>) {
        let _ = self.recycle(capsule.filter(|_| self.srq.is_some()));
    }

    /// Sleeps, unless the job is a response that needs no transfer.
    fn post(&self, job: Job) -> Result<(), PostError<Job>> {
        let command = match &job {
            Job::Respond(command) => command,
            &Job::Fetch(_, remote) => {
                return self.qp.post_read(job, remote, |job| match job {
                    Job::Fetch(request, _) => request.context().list(),
                    Job::Respond(_) => Err(EINVAL),
                })
            }
        };
        let (to_host, invalidate) = (command.to_host, command.invalidate);
        let (transfers, is_large) = (command.needs_transfer(), command.staging.is_large());
        let mut send = SendRequest::new(job).inline();
        if let Some(key) = invalidate {
            send = send.invalidate(key);
        }
        let Some(remote) = to_host.filter(|_| transfers) else {
            if let Some(remote) = to_host {
                send = send.after_write(remote);
            }
            // An idle queue keeps its last unsignalled commands, with all their memory.
            if !is_large && self.responses.fetch_add(1, Relaxed) % SIGNAL_EVERY != 0 {
                send = send.unsignalled();
            }
            return self.qp.post_send(send);
        };
        self.qp.post_write_and_send(send, remote, |job, message| {
            let Job::Respond(command) = job else {
                return Err(EINVAL);
            };
            let context = &mut **command;
            context.response.send_segments(message)?;
            context.staging.list(&mut context.table)
        })
    }
}

/// Ends the queue, with its controller unless it was ending anyway.
fn give_up(queue: &Queue, why: kernel::fmt::Arguments<'_>) {
    if !queue.id.is_closed() {
        pr_err!("host {:?}: {why}\n", queue.host());
        queue.fail();
    }
}

/// Leaves `job` for [`Transport::resume`], or drops it if the queue is closed.
fn defer(queue: &Queue, job: Job, first: bool) {
    let mut lists = queue.lists.lock();
    let at = if first { 0 } else { lists.waiting.len() };
    let refused = lists.waiting.insert_within_capacity(at, job);
    drop(lists);
    drop(refused);
}

/// Posts `job`, and returns whether it has to wait for room instead.
fn post(queue: &Queue, job: Job, first: bool) -> bool {
    match queue.post(job) {
        Ok(()) => {}
        Err(refused) if refused.error == ESHUTDOWN => queue.close(),
        Err(refused) if refused.error == ENOBUFS => {
            defer(queue, refused.buffer, first);
            return true;
        }
        Err(PostError { error, .. }) => give_up(queue, fmt!("cannot post: {error:?}")),
    }
    false
}

fn submit(queue: &Queue, job: Job) {
    // The room may have come before the job was left to wait for it.
    if post(queue, job, false) {
        queue.wake();
    }
}

/// Takes a command as far as it can go without waiting. `len` is that of its capsule.
fn begin(queue: &Queue, mut command: Command, capsule: Capsule, len: usize) {
    let sqe = *capsule.sqe();
    let described = capsule::describe(&sqe, capsule.data_size(), len - SQE_LEN);
    (command.capsule, command.to_host, command.invalidate) = (Some(capsule), None, None);
    let mut request = match command.start(queue, sqe) {
        Ok(Some(request)) => request,
        Ok(None) => return,
        Err(mut command) => return queue.spare(command.capsule.take()),
    };
    let (data, key) = match described {
        Ok(described) => described,
        Err(Fault(status, at)) => return request.fail(status, Some(at)),
    };
    let context = request.context();
    context.invalidate = key.filter(|_| queue.invalidates);
    let staged = match data {
        Data::ToHost(remote) => context.staging.prepare(remote.len, Some(&queue.device)),
        Data::FromHost(remote) => context.staging.prepare(remote.len, None),
        _ => Ok(()),
    };
    if staged.is_err() {
        return request.fail(NVME_SC_INTERNAL, None);
    }
    match data {
        Data::None => request.execute(|_| Ok(None)),
        Data::InCapsule(range) => request.execute(|context| {
            let data = context.capsule.as_mut().ok_or(EINVAL)?.data(range);
            context.table.list(data).map(Some)
        }),
        Data::FromHost(remote) => submit(queue, Job::Fetch(request, remote)),
        Data::ToHost(remote) => {
            context.to_host = Some(remote);
            request.execute(|context| context.list().map(Some));
        }
    }
}

impl Transport for Link {
    type Port = Port;
    type Context = Context;

    const MDTS: u8 = capsule::MDTS;

    fn check_parameters() -> Result {
        if value_of(&crate::module_parameters::srq_size) < 256 {
            pr_err!("srq_size must be at least 256\n");
            return Err(EINVAL);
        }
        Ok(())
    }

    fn add_port(port: nvmet::Port, config: &mut PortConfig) -> Result<Port> {
        Port::new(port, config)
    }

    fn tend_port(port: &Port) {
        port.tend();
    }

    fn respond(queue: &Queue, mut command: Command) {
        // The host may send its next command as soon as it has this response.
        queue.credit.add(1, Relaxed);
        match queue.recycle(command.capsule.take()) {
            Ok(()) | Err(ESHUTDOWN) => {}
            Err(error) => return give_up(queue, fmt!("cannot post a receive: {error:?}")),
        }
        let cqe = command.completion();
        command.response.copy_from_slice(&cqe);
        // The last two bytes are the status.
        command.to_host.take_if(|_| cqe[14..] != [0, 0]);
        if !command.needs_transfer() {
            return submit(queue, Job::Respond(command));
        }
        defer(queue, Job::Respond(command), false);
        queue.wake();
    }

    fn resume(queue: &Queue) {
        let next = || queue.lists.lock().waiting.remove(0).ok();
        while next().is_some_and(|job| !post(queue, job, true)) {}
    }

    fn tend(queue: &Queue) {
        if queue.flushed.load(Relaxed) {
            queue.close();
        }
        let take = |at: usize| Some(mem::take(&mut queue.lists.lock().idle.get_mut(at)?.staging));
        (0..).map_while(take).for_each(drop::<Staging>);
    }

    fn disconnect(&self) {
        self.id.close();
        let waiting = mem::take(&mut self.lists.lock().waiting);
        drop(waiting);
    }
}

/// The handler of a queue's queue pair. It gets its queue before the connection is accepted.
pub(crate) struct Wire {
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

impl Handler for Wire {
    type SendBuffer = Job;
    type RecvBuffer = Capsule;

    fn received(&self, _qp: &Qp<Self>, capsule: Capsule, completion: &Completion) {
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        let len = completion.byte_len();
        if check(queue, "a receive", completion) {
            match (len >= SQE_LEN).then(|| queue.idle_command()) {
                Some(Ok(command)) => return begin(queue, command, capsule, len),
                Some(Err(EOVERFLOW)) => give_up(queue, fmt!("more commands than its queue holds")),
                Some(Err(error)) => give_up(queue, fmt!("cannot take a command: {error:?}")),
                None => give_up(queue, fmt!("a capsule of {len} bytes")),
            }
        }
        queue.spare(Some(capsule));
    }

    fn sent(&self, _qp: &Qp<Self>, job: Job, completion: &Completion) {
        let Some(queue) = self.queue.as_ref() else {
            return;
        };
        match job {
            Job::Fetch(request, _) if check(queue, "an RDMA read", completion) => {
                request.execute(|context| context.list().map(Some));
            }
            // The unsignalled ones come before the failure that flushes them, and has the cause.
            Job::Respond(_) if matches!(completion.status(), Status::Flushed) => {
                queue.flushed.store(true, Relaxed);
            }
            Job::Respond(command) if check(queue, "a response", completion) => {
                let _ = queue.lists.lock().idle.push_within_capacity(command);
            }
            _ => {}
        }
    }

    fn send_room(&self, _qp: &Qp<Self>) {
        self.queue.as_ref().inspect(|queue| queue.wake());
    }

    fn event(&self, _qp: &Qp<Self>, event: QpEvent) {
        match (event, self.queue.as_ref()) {
            (QpEvent::CommunicationEstablished, Some(queue)) => queue.id.notify_established(),
            // Not its controller: siw also says so when a host that is resetting leaves in mid-send,
            // and that host still needs its admin queue.
            (QpEvent::Fatal | QpEvent::RequestError | QpEvent::AccessError, Some(queue)) => {
                queue.close()
            }
            _ => {}
        }
    }
}
