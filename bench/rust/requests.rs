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

const REMOTE: RemoteBuffer = RemoteBuffer {
    address: 0,
    key: 0,
    len: PAGE_SIZE as u32,
};

const SEND: u8 = 0;
const RECEIVE: u8 = 1;
const READ: u8 = 2;
const WRITE: u8 = 3;
const READ_LIST: u8 = 4;
const WRITE_LIST: u8 = 5;

/// A command's context, behind a pointer as a ULP has it.
struct Job(KBox<Memory>);

struct Memory {
    page: DmaBuffer,
    pages: Pages,
}

impl Job {
    fn new(device: &Device) -> Result<Self> {
        let memory = Memory {
            page: DmaBuffer::in_page(device, PAGE_SIZE, GFP_KERNEL)?,
            pages: Pages::zeroed(PAGE_SIZE, GFP_KERNEL)?,
        };
        Ok(Self(KBox::new(memory, GFP_KERNEL)?))
    }

    fn list(&mut self) -> Result<SgList<'_>> {
        self.0.pages.list(0..PAGE_SIZE)
    }
}

impl SendBuffer for Job {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        self.0.page.send_segments(segments)
    }
}

impl RecvBuffer for Job {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut []
    }

    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push_mapped(&mut self.0.page)
    }
}

struct Again<const KIND: u8>;

impl<const KIND: u8> Again<KIND> {
    /// A refusal shows as a missing completion.
    fn post(qp: &Qp<Self>, job: Job) {
        let _ = match KIND {
            SEND => qp.post_send(job),
            RECEIVE => qp.post_recv(job),
            READ => qp.post_read_into(job, REMOTE, Job::recv_segments),
            WRITE => qp.post_send(SendRequest::new(job).write_to(REMOTE)),
            READ_LIST => qp.post_read(job, REMOTE, Job::list),
            _ => qp.post_write(job, REMOTE, Job::list),
        };
    }

    fn time(device: &Device, count: u32) -> Result<i64> {
        let (pd, cq) = parts(device)?;
        let init = QpInit::new(&pd, &cq).transfers(Transfers::new(1, 1));
        let qp = start(&init, Self)?;
        Self::post(&qp, Job::new(device)?);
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

struct Exposer(SetOnce<(MrPool<Self>, Qp<Again<SEND>>)>);

impl Exposer {
    fn time(device: &Device, count: u32) -> Result<i64> {
        let (pd, cq) = parts(device)?;
        let (this, job) = (
            Arc::new(Self(SetOnce::new()), GFP_KERNEL)?,
            Job::new(device)?,
        );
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

impl ExposureHandler for Exposer {
    type Buffer = Job;

    fn returned(&self, job: Job) {
        if let Some((pool, qp)) = self.0.as_ref() {
            let exposure = pool.expose(qp, job, Access::Write, Job::list);
            drop(exposure.map(|it| it.invalidate(qp)));
        }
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
    (match kind {
        "send" => Again::<SEND>::time,
        "receive" => Again::<RECEIVE>::time,
        "read" => Again::<READ>::time,
        "write" => Again::<WRITE>::time,
        "read_list" => Again::<READ_LIST>::time,
        "write_list" => Again::<WRITE_LIST>::time,
        "expose" => Exposer::time,
        _ => return Err(EINVAL),
    })(device, count)
}
