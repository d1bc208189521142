// SPDX-License-Identifier: GPL-2.0

//! Completion queues, their pool, and completions. This knows of no queue pair.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod completion;
mod poller;
mod pool;

pub use self::{
    completion::{
        Completion,
        QpEvent,
        Status, //
    },
    pool::CqPool, //
};

pub(crate) use self::{
    completion::c_enum,
    poller::Poller, //
};

use crate::{
    ah_attr::{
        AhAttr,
        Origin, //
    },
    compat::{
        synchronize_rcu, //
        SOFTIRQS_OVERLAP,
    },
    device::{
        Device,
        DeviceRef, //
    },
    sys::{
        bindings,
        callback::{
            Caller,
            Source, //
        },
        read_once, //
    },
    verbs::{
        deferred::Deferred,
        pd::Creator,
        pd_state::PdState, //
        Limits,
        Quirks,
    }, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex, //
        Arc,
        Mutex,
    },
    time::{
        delay::fsleep, //
        Delta,
    }, //
    ModuleMetadata,
};

/// Entries beyond those asked for, for the markers of queue pairs that drain while they are full.
const MARKER_ROOM: u32 = 8;

/// How many completions ib_core's work item handles in one run, at most.
const WORK_BUDGET: u32 = 1 << 16;

/// How many completions a sweep handles before it lets softirqs run.
const SWEEP_BUDGET: u16 = 64;

/// How many completions a direct poll asks the driver for at once.
const BATCH: c_int = 8;

/// Where a completion queue calls its handlers, as `enum ib_poll_context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollContext {
    /// In a softirq. Handlers must not sleep.
    ///
    /// On `PREEMPT_RT` they run as with [`Workqueue`](Self::Workqueue): there `irq_poll` can poll a
    /// queue twice at once.
    Softirq,
    /// On a workqueue, on the CPU that took the interrupt. Handlers may sleep.
    Workqueue,
    /// On an unbound workqueue. Handlers may sleep.
    UnboundWorkqueue,
    /// In [`Cq::poll`], and in the task that drains one of its queue pairs.
    Direct,
}

/// The arguments of `ib_alloc_cq`. Its methods work in any context.
#[derive(Clone, Copy)]
#[must_use]
pub struct CqInit {
    entries: u32,
    vector: u32,
    poll_context: PollContext,
}

impl CqInit {
    /// Describes a queue of `entries` on vector 0 that is polled from a workqueue.
    ///
    /// Each queue pair takes as many entries as it is deep, so the queue cannot overflow.
    pub fn new(entries: u32) -> Self {
        Self {
            entries,
            vector: 0,
            poll_context: PollContext::Workqueue,
        }
    }

    /// Sets `comp_vector`, which must be below [`Limits::completion_vectors`].
    pub fn vector(self, vector: u32) -> Self {
        Self { vector, ..self }
    }

    /// Sets `poll_ctx`.
    pub fn poll_context(self, poll_context: PollContext) -> Self {
        let poll_context = match poll_context {
            PollContext::Softirq if SOFTIRQS_OVERLAP => PollContext::Workqueue,
            other => other,
        };
        Self {
            poll_context,
            ..self
        }
    }
}

/// # Invariants
///
/// `raw` is a completion queue of `owner.device`, of `size` entries and polled in `poll_context`,
/// that this value owns. Each queue pair that uses it holds a [`Reservation`]. If it is polled
/// directly, `batch` has [`BATCH`] entries.
struct Queue {
    raw: *mut bindings::ib_cq,
    poll_context: PollContext,
    size: u32,
    vector: u32,
    unreserved: Atomic<u32>,
    poller: Arc<Poller>,
    /// Room for the completions of a direct poll. It is the poller's.
    batch: UnsafeCell<KVec<bindings::ib_wc>>,
    owner: Creator,
}

// SAFETY: A completion queue can be freed by any task.
unsafe impl Send for Queue {}
// SAFETY: `poller` serialises polling, and the rest is immutable or atomic.
unsafe impl Sync for Queue {}

impl Queue {
    /// Does what `ib_process_cq_direct` does, which spends most of a short poll on clearing its stack.
    ///
    /// # Safety
    ///
    /// It is polled directly, and by nothing else meanwhile.
    #[inline(always)]
    unsafe fn poll(&self, budget: u16) -> usize {
        // SAFETY: The caller has it to itself.
        let batch = unsafe { &mut *self.batch.get() }.as_mut_ptr();
        let mut left = c_int::from(budget);
        // SAFETY: The queue is valid by the type invariants, and keeps its device.
        while let Some(poll) = unsafe { (*(*self.raw).device).ops.poll_cq } {
            // SAFETY: The queue is valid, and by the type invariants the batch has room for that many.
            let count = unsafe { poll(self.raw, left.min(BATCH), batch) };
            for wc in (0..count).map(|at| batch.wrapping_add(at as usize)) {
                // SAFETY: The driver has filled it in. Completions of kernel queues carry `wr_cqe`.
                let cqe = unsafe { (*wc).__bindgen_anon_1.wr_cqe };
                // SAFETY: Whoever posts a request keeps its `wr_cqe` until it has completed.
                if let Some(done) = unsafe { cqe.as_ref() }.and_then(|it| it.done) {
                    // SAFETY: This is the completion of that request.
                    unsafe { done(self.raw, wc) };
                }
                left = left.wrapping_sub(1);
            }
            if count < BATCH || left == 0 {
                break;
            }
        }
        c_int::from(budget).wrapping_sub(left) as usize
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.poller.set_work(ptr::null_mut());
        // SAFETY: By the type invariants it is ours and no queue pair uses it.
        unsafe { bindings::ib_free_cq(self.raw) };
    }
}

/// Entries of a queue that one handle, with its clones, has for its own queue pairs.
struct Share {
    unreserved: Atomic<u32>,
    _whole: Reservation,
}

/// A counted handle to a completion queue, `struct ib_cq`.
///
/// Queue pairs with different handlers may share one. Everything but [`Cq::new`] works in any
/// context.
#[derive(Clone)]
pub struct Cq(Deferred<Queue>, Option<Arc<Share>>);

impl Cq {
    /// Allocates a completion queue, as `ib_alloc_cq` does.
    ///
    /// `rdma resource` shows it under the name of the module `M`. Sleeps. Fails with `EINVAL` for
    /// no entries or beyond the device's [`Limits`], and otherwise as [`Pd::new`] does.
    ///
    /// [`Pd::new`]: super::Pd::new
    #[track_caller]
    pub fn new<M: ModuleMetadata>(device: &Device, init: CqInit) -> Result<Self> {
        Self::create(device, M::NAME, init)
    }

    #[inline(never)]
    #[track_caller]
    pub(crate) fn create(device: &Device, name: &CStr, init: CqInit) -> Result<Self> {
        let owner = Creator::new(device, name)?;
        let limits = Limits::of(device);
        if !(1..=limits.max_cqe).contains(&init.entries) || init.vector >= limits.completion_vectors
        {
            return Err(EINVAL);
        }
        let context = match init.poll_context {
            PollContext::Softirq => bindings::ib_poll_context_IB_POLL_SOFTIRQ,
            PollContext::Workqueue => bindings::ib_poll_context_IB_POLL_WORKQUEUE,
            PollContext::UnboundWorkqueue => bindings::ib_poll_context_IB_POLL_UNBOUND_WORKQUEUE,
            PollContext::Direct => bindings::ib_poll_context_IB_POLL_DIRECT,
        };
        // A request and its trailer are flushed with a completion each.
        let size = init
            .entries
            .saturating_mul(1 + u32::from(Quirks::of(device).completes_early));
        let size = size.saturating_add(MARKER_ROOM).min(limits.max_cqe);
        let (entries, vector) = (size.try_into()?, init.vector.try_into()?);
        let batch = BATCH as usize * usize::from(init.poll_context == PollContext::Direct);
        let batch = UnsafeCell::new(KVec::from_elem(Default::default(), batch, GFP_KERNEL)?);
        let poller: Arc<Poller> = Arc::pin_init(Poller::new(), GFP_KERNEL)?;
        let (device, name) = (device.as_ptr(), owner.name.as_char_ptr());
        // SAFETY: The device is registered and has kernel verbs. The name outlives the queue.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_alloc_cq(device, ptr::null_mut(), entries, vector, context, name)
        })?;
        if matches!(
            init.poll_context,
            PollContext::Workqueue | PollContext::UnboundWorkqueue
        ) {
            // SAFETY: `raw` was just allocated.
            poller.set_work(unsafe { bindings::ib_cq_work(raw) });
        }
        // INVARIANT: `raw` was just allocated.
        Deferred::new(Queue {
            raw,
            poll_context: init.poll_context,
            size,
            vector: init.vector,
            unreserved: Atomic::new(init.entries),
            poller,
            batch,
            owner,
        })
        .map(|queue| Self(queue, None))
    }

    /// Calls the handlers of up to `budget` completions and returns how many there were, as
    /// `ib_process_cq_direct` does.
    ///
    /// One task polls at a time, so completions keep their order. While another does, and inside a
    /// handler of this queue, the answer is 0. Fails with `EINVAL` unless the queue is
    /// [`PollContext::Direct`].
    #[inline]
    pub fn poll(&self, budget: u16) -> Result<usize> {
        if self.0.poll_context != PollContext::Direct {
            return Err(EINVAL);
        }
        if budget == 0 {
            return Ok(0);
        }
        let queue = &*self.0;
        // SAFETY: It is a direct queue, and the poller keeps all others out.
        let poll = || unsafe { queue.poll(budget) };
        Ok(queue.poller.try_poll(poll).unwrap_or(0))
    }

    /// The caller keeps other pollers out.
    fn process(&self, budget: u16) -> usize {
        // SAFETY: The queue is valid by the invariants of `Queue`, and the call has its own buffer.
        let count = unsafe { bindings::ib_process_cq_direct(self.0.raw, budget.into()) };
        count.try_into().unwrap_or(0)
    }

    /// Calls `f` while no other drain, and no [`Cq::poll`], uses the queue. Sleeps.
    pub(crate) fn alone(&self, f: impl FnOnce()) {
        self.0
            .poller
            .alone(self.0.poll_context == PollContext::Direct, f);
    }

    /// Calls `f`, which runs handlers of this queue, where a softirq of it cannot interrupt them.
    pub(crate) fn as_handler<R>(&self, f: impl FnOnce() -> R) -> R {
        if self.0.poll_context != PollContext::Softirq {
            return f();
        }
        // SAFETY: It has no preconditions.
        unsafe { bindings::softirqs_off() };
        let result = f();
        // SAFETY: They were turned off above.
        unsafe { bindings::softirqs_on() };
        result
    }

    /// Returns once each completion that is in the queue, or being handled, has been handled.
    ///
    /// It needs no interrupt from the device. Sleeps.
    pub(crate) fn sweep(&self) {
        let raw = self.0.raw;
        let process_all = || {
            for _ in 0..self.0.size.div_ceil(SWEEP_BUDGET.into()) {
                if self.as_handler(|| self.process(SWEEP_BUDGET)) < SWEEP_BUDGET.into() {
                    break;
                }
            }
        };
        self.alone(|| match self.0.poll_context {
            PollContext::Direct => process_all(),
            PollContext::Softirq => {
                // SAFETY: The queue is valid by the invariants of `Queue`.
                let poll = unsafe { bindings::ib_cq_irq_poll(raw) };
                // SAFETY: A queue of this kind has initialised it.
                unsafe { bindings::irq_poll_disable(poll) };
                process_all();
                // SAFETY: It was disabled above.
                unsafe { bindings::irq_poll_enable(poll) };
                // SAFETY: It is initialised. This makes up for a missed interrupt.
                self.as_handler(|| unsafe { bindings::irq_poll_sched(poll) });
            }
            PollContext::Workqueue | PollContext::UnboundWorkqueue => {
                // SAFETY: The queue is valid by the invariants of `Queue`.
                let work = unsafe { bindings::ib_cq_work(raw) };
                for _ in 0..self.0.size.div_ceil(WORK_BUDGET) {
                    // SAFETY: A queue of this kind has initialised its work item.
                    if !unsafe { bindings::ib_cq_queue_work(raw) } {
                        // Whoever made it pending may not have queued it yet, and a flush would
                        // miss it. Interrupts are off in between.
                        synchronize_rcu();
                    }
                    // SAFETY: A queue of this kind has initialised its work item.
                    unsafe { bindings::flush_work(work) };
                }
            }
        });
    }

    /// Returns the device, `cq->device`.
    pub fn device(&self) -> &DeviceRef {
        &self.0.owner.device
    }

    /// Returns the completion vector, `comp_vector`.
    pub fn vector(&self) -> u32 {
        self.0.vector
    }

    /// Returns the `struct ib_cq`, which is valid while `self` lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_cq {
        self.0.raw
    }

    pub(crate) fn poll_context(&self) -> PollContext {
        self.0.poll_context
    }

    pub(crate) fn poller(&self) -> Arc<Poller> {
        self.0.poller.clone()
    }

    fn unreserved(&self) -> &Atomic<u32> {
        self.1
            .as_ref()
            .map_or(&self.0.unreserved, |share| &share.unreserved)
    }

    /// Returns a handle that has `entries` of this one's to itself, or fails with `ENOSPC`. Sleeps.
    pub(crate) fn share(&self, entries: u32) -> Result<Self> {
        let share = Share {
            unreserved: Atomic::new(entries),
            _whole: self.reserve(entries)?,
        };
        Ok(Self(self.0.clone(), Some(Arc::new(share, GFP_KERNEL)?)))
    }

    /// Sets `entries` aside for one work queue, or fails with `ENOSPC`.
    pub(crate) fn reserve(&self, entries: u32) -> Result<Reservation> {
        let unreserved = self.unreserved();
        let mut old = unreserved.load(Relaxed);
        while let Err(now) =
            unreserved.cmpxchg(old, old.checked_sub(entries).ok_or(ENOSPC)?, Relaxed)
        {
            old = now;
        }
        Ok(Reservation {
            cq: self.clone(),
            entries,
        })
    }
}

/// Room in a completion queue. An overflow would lose completions, and their buffers with them.
pub(crate) struct Reservation {
    pub(crate) cq: Cq,
    entries: u32,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.cq.unreserved().add(self.entries, Relaxed);
    }
}
