// SPDX-License-Identifier: GPL-2.0

//! A handler that keeps what it is given.

use crate::*;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use rdma_cm_rs::{
    compat::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    verbs::*,
};

pub(crate) const DEPTH: u32 = 16;

pub(crate) enum Bytes {
    Heap(KVec<u8>),
    Virtual(VVec<u8>),
    Inline([u8; 8]),
}

pub(crate) struct Buffer {
    pub(crate) id: u32,
    pub(crate) bytes: Bytes,
}

impl Buffer {
    /// Returns `len` bytes that depend on `id`.
    pub(crate) fn new(id: u32, len: usize) -> Result<Self> {
        let mut bytes = KVec::from_elem(0, len, GFP_KERNEL)?;
        for (i, byte) in bytes.iter_mut().enumerate() {
            *byte = (i % 251) as u8 ^ id as u8;
        }
        let bytes = Bytes::Heap(bytes);
        Ok(Self { id, bytes })
    }
}

impl SendBuffer for Buffer {
    fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Heap(bytes) => bytes,
            Bytes::Virtual(bytes) => bytes,
            Bytes::Inline(bytes) => bytes,
        }
    }
}

impl RecvBuffer for Buffer {
    fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.bytes {
            Bytes::Heap(bytes) => bytes,
            Bytes::Virtual(bytes) => bytes,
            Bytes::Inline(bytes) => bytes,
        }
    }
}

type Log = SpinLockIrq<KVec<(Buffer, Completion)>>;

#[pin_data]
pub(crate) struct Recorder {
    #[pin]
    sends: Log,
    #[pin]
    recvs: Log,
    /// A handle that the next receive waits for, and then drops.
    #[pin]
    pub(crate) victim: SpinLockIrq<Option<Qp<Self>>>,
    pub(crate) wait_result: Atomic<i32>,
    /// How many receives have come back, kept or not.
    pub(crate) returned: Atomic<u32>,
    pub(crate) established_events: Atomic<u32>,
}

impl Recorder {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let log = || KVec::with_capacity(2 * DEPTH as usize, GFP_KERNEL);
        let (sends, recvs) = (log()?, log()?);
        Arc::pin_init(
            pin_init!(Self {
                sends <- new_spinlock_irq!(sends),
                recvs <- new_spinlock_irq!(recvs),
                victim <- new_spinlock_irq!(None),
                wait_result: Atomic::new(0),
                returned: Atomic::new(0),
                established_events: Atomic::new(0),
            }),
            GFP_KERNEL,
        )
    }
}

impl Handler for Recorder {
    type SendBuffer = Buffer;
    type RecvBuffer = Buffer;

    fn sent(&self, _qp: &Qp<Self>, buffer: Buffer, completion: &Completion) {
        let mut log = self.sends.lock();
        let _ = log.push_within_capacity((buffer, *completion));
    }

    fn received(&self, _qp: &Qp<Self>, buffer: Buffer, completion: &Completion) {
        let victim = self.victim.lock().take();
        if let Some(Err(error)) = victim.map(|qp| qp.wait_closed()) {
            self.wait_result.store(error.to_errno(), Relaxed);
        }
        self.returned.add(1, Relaxed);
        let mut log = self.recvs.lock();
        let _ = log.push_within_capacity((buffer, *completion));
    }

    fn event(&self, _qp: &Qp<Self>, event: QpEvent) {
        if event == QpEvent::CommunicationEstablished {
            self.established_events.add(1, Relaxed);
        }
    }
}

/// All that one queue pair needs.
pub(crate) struct Rig {
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) recorder: Arc<Recorder>,
}

impl Rig {
    pub(crate) fn new(source: &Source, context: PollContext) -> Result<Self> {
        let init = CqInit::new(2 * DEPTH).poll_context(context);
        Ok(Self {
            pd: Pd::new::<VerbsTest>(source.device())?,
            cq: Cq::new::<VerbsTest>(source.device(), init)?,
            recorder: Recorder::new()?,
        })
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        QpInit::new(&self.pd, &self.cq)
            .send_depth(DEPTH)
            .recv_depth(DEPTH)
    }

    /// Returns an RC queue pair that takes receives.
    pub(crate) fn rc_qp(&self) -> Result<Qp<Recorder>> {
        let qp = Qp::new(QpType::Rc, &self.init(), self.recorder.clone())?;
        let attr = QpAttr::new(QpState::Init).port(1).pkey_index(0);
        qp.modify(&attr.remote_access(false, false))?;
        Ok(qp)
    }

    fn next(&self, log: &Log) -> Result<(Buffer, Completion)> {
        let mut next = None;
        check_soon!({
            let _ = self.cq.poll(4);
            next = log.lock().remove(0).ok();
            next.is_some()
        });
        next.ok_or(ETIMEDOUT)
    }

    pub(crate) fn next_send(&self) -> Result<(Buffer, Completion)> {
        self.next(&self.recorder.sends)
    }

    pub(crate) fn next_recv(&self) -> Result<(Buffer, Completion)> {
        self.next(&self.recorder.recvs)
    }

    /// Returns whether the queue pair has let go of its handler.
    pub(crate) fn handler_was_dropped(self) -> bool {
        Arc::into_unique_or_drop(self.recorder).is_some()
    }
}

pub(crate) const POLL_CONTEXTS: [PollContext; 4] = [
    PollContext::Softirq,
    PollContext::Workqueue,
    PollContext::UnboundWorkqueue,
    PollContext::Direct,
];
