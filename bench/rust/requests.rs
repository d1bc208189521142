// SPDX-License-Identifier: GPL-2.0

//! One request at a time, each posted by the completion of the last.

use crate::Consumer;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        SetOnce, //
    },
    time::{
        Instant,
        Monotonic, //
    },
};
use rdma_cm_rs::{
    device::Device,
    verbs::*, //
};

/// The pages of a list.
const PAGES: usize = 4;

const REMOTE: RemoteBuffer = RemoteBuffer {
    address: 0,
    key: 0,
    len: (PAGES * PAGE_SIZE) as u32,
};

const SEND: u8 = 0;
const RECEIVE: u8 = 1;
const READ: u8 = 2;
const WRITE: u8 = 3;

/// Its context is the length of its data.
type Job = KBox<Request<usize>>;

/// Unless `is_mapped`, the data is mapped for each request.
fn job(device: &Device, pages: usize, is_mapped: bool) -> Result<Job> {
    let mut job = Request::new(device, PAGE_SIZE, pages * PAGE_SIZE, pages * PAGE_SIZE)?;
    if !is_mapped {
        job.data = Pages::zeroed(job.context, GFP_KERNEL)?;
    }
    Ok(job)
}

#[inline(always)]
fn list(job: &mut Job) -> Result<SgList<'_>> {
    let len = job.context;
    job.data.list(0..len)
}

struct Again<const KIND: u8>;

impl<const KIND: u8> Again<KIND> {
    /// A refusal shows as a missing completion.
    fn post(qp: &Qp<Self>, job: Job) {
        let _ = match KIND {
            SEND => qp.post_send(job),
            RECEIVE => qp.post_recv(job),
            READ => qp.post_read(job, REMOTE, list),
            _ => qp.post_write(job, REMOTE, list),
        };
    }

    fn time(device: &Device, job: Job, count: u32) -> Result<i64> {
        let (pd, cq) = parts(device)?;
        let init = QpInit::new(&pd, &cq).transfers(Transfers::new(1, PAGES as u32));
        let qp = start(&init, Self)?;
        Self::post(&qp, job);
        run(&cq, 1, count)
    }
}

impl<const KIND: u8> Handler for Again<KIND> {
    type SendBuffer = Job;
    type RecvBuffer = Job;

    fn sent(&self, qp: &Qp<Self>, job: Job, completion: &Completion) {
        if completion.is_ok() {
            Self::post(qp, job);
        }
    }

    fn received(&self, qp: &Qp<Self>, job: Job, completion: &Completion) {
        self.sent(qp, job, completion);
    }
}

/// Exposes a page and invalidates it, with a send in between if it is `COMMANDS`.
struct Client<const COMMANDS: bool>(SetOnce<(MrPool<Self>, Qp<Again<SEND>>)>);

impl<const COMMANDS: bool> Client<COMMANDS> {
    fn time(device: &Device, job: Job, count: u32) -> Result<i64> {
        let (pd, cq) = parts(device)?;
        let this = Arc::new(Self(SetOnce::new()), GFP_KERNEL)?;
        let pool = MrPool::new(&pd, 1, 1, this.clone())?;
        let qp = start(&QpInit::new(&pd, &cq).regions(&pool), Again)?;
        this.0.populate((pool.clone(), qp));
        this.returned(job);
        let time = run(&cq, 2, count);
        this.0.as_ref().inspect(|(_, qp)| qp.close());
        pool.close();
        time
    }
}

impl<const COMMANDS: bool> ExposureHandler for Client<COMMANDS> {
    type Buffer = Job;

    fn returned(&self, job: Job) {
        let Some((pool, qp)) = self.0.as_ref() else {
            return;
        };
        if !COMMANDS {
            return drop(
                pool.expose(qp, job, Access::Write, list)
                    .map(|it| it.invalidate(qp)),
            );
        }
        let _ = pool.post_command(qp, 0, job, |job, exposer, segments| {
            let Request {
                message,
                data,
                context,
                ..
            } = &mut **job;
            exposer.expose(data.list(0..*context)?, Access::Write)?;
            message.send_segments(segments)
        });
        let _ = pool.answer(qp, 0, || ());
    }
}

fn parts(device: &Device) -> Result<(Pd, Cq)> {
    let init = CqInit::new(16).poll_context(PollContext::Direct);
    Ok((
        Pd::new::<Consumer>(device)?,
        Cq::new::<Consumer>(device, init)?,
    ))
}

fn start<H: Handler>(init: &QpInit<'_>, handler: H) -> Result<Qp<H>> {
    let init = init.send_depth(4).recv_depth(4);
    let qp = Qp::new(QpType::Rc, &init, Arc::new(handler, GFP_KERNEL)?)?;
    qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0))?;
    qp.modify(&QpAttr::new(QpState::Rts))?;
    Ok(qp)
}

/// Each request has `completions`.
fn run(cq: &Cq, completions: u16, count: u32) -> Result<i64> {
    let start = Instant::<Monotonic>::now();
    for _ in 0..count {
        if cq.poll(completions)? != completions.into() {
            return Err(EIO);
        }
    }
    Ok(start.elapsed().as_nanos())
}

/// Returns the nanoseconds that `count` requests of a kind take.
pub(crate) fn time(device: &Device, kind: &str, count: u32) -> Result<i64> {
    let job = match kind.split_once('_') {
        Some((_, how)) => job(device, PAGES, how == "list"),
        None => job(device, 1, !["expose", "command"].contains(&kind)),
    };
    (match kind {
        "send" => Again::<SEND>::time,
        "receive" => Again::<RECEIVE>::time,
        "read" | "read_list" | "read_unmapped" => Again::<READ>::time,
        "write" | "write_list" | "write_unmapped" => Again::<WRITE>::time,
        "expose" => Client::<false>::time,
        "command" => Client::<true>::time,
        _ => return Err(EINVAL),
    })(device, job?, count)
}
