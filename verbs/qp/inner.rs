// SPDX-License-Identifier: GPL-2.0

//! What all handles of a queue pair share.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    handler::Callbacks,
    multicast::Groups,
    state::*, //
    *,
};
use kernel::sync;

/// The connection manager's id that uses a queue pair.
pub(crate) trait CmOwner: Close {
    /// Closes the id, and returns once rdma_cm will not use the `ib_qp` again. Sleeps, but waits
    /// for no handler.
    fn recall(self: Arc<Self>);

    /// Returns whether the current task runs the id's handler.
    fn in_handler(&self) -> bool;

    /// Returns whether the current task is inside the id's `with_raw`, for which a recall waits.
    fn in_raw(&self) -> bool;

    /// Says that the queue pair has ended, after the id closed it with its loan.
    fn qp_ended(self: Arc<Self>);
}

/// What the `ib_qp` refers to.
pub(super) struct Resources {
    pub(super) pd: Pd,
    pub(super) queues: [Reservation; 2],
    pub(super) srq: Option<Membership>,
    pub(super) _tenant: Tenant,
}

/// What changes only in contexts that may sleep.
#[derive(Default)]
pub(super) struct Setup {
    /// Present until the `ib_qp` is destroyed and no completion of it is left.
    pub(super) resources: Option<Resources>,
    pub(super) groups: Groups,
    pub(super) cm_owner: Option<Arc<dyn CmOwner>>,
    /// Whether a completion queue may still hold a completion of it.
    pub(super) needs_sweep: bool,
    /// Whether the device has refused to destroy it.
    pub(super) is_leaked: bool,
}

impl Setup {
    pub(super) fn srq(&mut self) -> Option<&mut Membership> {
        self.resources.as_mut()?.srq.as_mut()
    }
}

/// # Invariants
///
/// - Its hook, its work item or its id keeps it for as long as `setup` has its `resources`. The slots of
///   both queues stay for that long too.
/// - `raw` is null, or a queue pair that uses those resources. It is not null while a handle exists and
///   it is not closing. It is cleared with `setup` locked, after the gate of `dma` has closed and after
///   the lock of each queue has been free since the close. Then the queue pair is destroyed.
/// - `callbacks` have the storage of both queues. They are only read until that gate has closed and no
///   completion can end a request or is being handled. Then they are the work item's.
/// - The claim in `state` changes only with `setup` locked.
#[pin_data]
pub(crate) struct QueuePair {
    pub(super) raw: Atomic<*mut bindings::ib_qp>,
    pub(super) state: Packed<State>,
    #[pin]
    pub(super) dma: Dma,
    #[pin]
    pub(super) sends: SendQueue,
    #[pin]
    pub(super) recvs: RecvQueue,
    pub(super) callbacks: UnsafeCell<Option<KBox<dyn Callbacks>>>,
    /// The pool whose places it can have.
    pub(super) regions: Option<Arc<Regions>>,
    pub(super) num: Atomic<u32>,
    /// Unlike `num`, it is never used again.
    pub(super) serial: u64,
    /// The longest datagram, on a port that follows no netdev.
    pub(super) mtu: Atomic<u32>,
    /// The status of the first request that failed before the drain, or else of one that was
    /// flushed, or else 0.
    pub(super) failure: Atomic<u32>,
    /// What the markers of the drain report to.
    pub(super) markers: [Slot<()>; 2],
    pub(super) pollers: [Arc<Poller>; 2],
    /// How many calls of [`QpInner::lend`] are under way.
    pub(super) lenders: Atomic<u32>,
    /// The address of the task that is in [`QpInner::answer`] without that, or else 0.
    pub(super) answerer: Atomic<usize>,
    /// Closes before the drain, which must come after all that C posts.
    #[pin]
    pub(super) undrained: Gate,
    /// Rings at each completion while the queue pair is closing.
    #[pin]
    pub(super) progress: Bell,
    /// Completes with `closed`, or earlier if that is to wait for the end of an id.
    #[pin]
    pub(super) closed_or_stuck: sync::Completion,
    #[pin]
    pub(super) closed: sync::Completion,
    /// Also serialises changes to the queue pair.
    #[pin]
    pub(super) setup: Mutex<Setup>,
}

// SAFETY: Any task may call the verbs on `raw`, and the callbacks and their buffers are `Send`.
unsafe impl Send for QueuePair {}
// SAFETY: By the type invariants the cell is written only when nobody reads it. The cells of a queue
// are its lock's, or those of the one context that handles its completions at a time.
unsafe impl Sync for QueuePair {}

pub(crate) type QpInner = Managed<QueuePair>;

/// A queue pair that is kept from being destroyed.
///
/// # Invariants
///
/// `raw` is the valid queue pair of `qp`, on `device`, and `callbacks` belong to `qp`.
pub(super) struct Open<'a> {
    pub(super) qp: &'a QpInner,
    pub(super) raw: *mut bindings::ib_qp,
    pub(super) device: &'a Device,
    pub(super) callbacks: &'a dyn Callbacks,
    _guard: GateGuard<'a>,
}

// SAFETY: By the invariants of `QueuePair`, both stay until the queue's lock has been free after the close.
unsafe impl QueueOwner for Arc<QpInner> {
    #[inline(always)]
    fn admit(&self) -> Result<*mut bindings::ib_qp> {
        self.admit_to(Side::Send)
    }

    #[inline(always)]
    unsafe fn check_mtu(&self, qp: *mut bindings::ib_qp, len: u32) -> Result {
        // SAFETY: The caller vouches that it is this queue pair's, and valid.
        unsafe { self.check_datagram(qp, len) }
    }

    fn fail(&self) {
        self.close();
    }
}

impl QpInner {
    /// Returns whether the state has taken `input`. Any context.
    pub(super) fn step(&self, input: Input) -> bool {
        self.state.update(|state| state.next(input)).is_some()
    }

    /// Returns the `ib_qp` if `side` takes a request. The caller has a handle, and has locked that queue.
    #[inline(always)]
    pub(super) fn admit_to(&self, side: Side) -> Result<*mut bindings::ib_qp> {
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        self.state
            .get()
            .takes(side)
            .then(|| read_once(&self.raw))
            .ok_or(EINVAL)
    }

    /// Keeps the queue pair from being destroyed, or fails with `ESHUTDOWN` once it is closing.
    pub(super) fn enter(&self) -> Result<Open<'_>> {
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        self.enter_closing()
    }

    /// As [`Self::enter`], but works until the drain is over.
    pub(super) fn enter_closing(&self) -> Result<Open<'_>> {
        let _guard = self.dma.gate.enter()?;
        let raw = Some(self.raw.load(Acquire)).filter(|raw| !raw.is_null());
        // SAFETY: By the type invariants the cell is only read until the gate has closed.
        let callbacks = unsafe { &*self.callbacks.get() };
        // INVARIANT: The guard keeps the gate from closing.
        Ok(Open {
            qp: self,
            raw: raw.ok_or(ESHUTDOWN)?,
            // SAFETY: By the invariants of `Dma` it is valid until the gate has closed.
            device: unsafe { Device::from_ptr(self.dma.device) },
            callbacks: callbacks.as_deref().ok_or(ESHUTDOWN)?,
            _guard,
        })
    }

    /// Also waits for a post that is under way on that side.
    pub(super) fn occupancy(&self, side: Side) -> Occupancy {
        match side {
            Side::Send => self.sends.occupancy(),
            Side::Recv => self.recvs.occupancy(),
        }
    }

    /// Runs a verb that changes the queue pair, with its multicast groups. Sleeps.
    pub(super) fn change(&self, verb: impl FnOnce(&Open<'_>, &mut Groups) -> Result) -> Result {
        might_sleep();
        let mut setup = self.setup.lock();
        verb(&self.enter()?, &mut setup.groups)
    }

    /// Moves the `ib_qp`, if there is one, to the error state. Sleeps.
    pub(super) fn move_to_error(&self) -> Result {
        let mut attr = bindings::ib_qp_attr {
            qp_state: bindings::ib_qp_state_IB_QPS_ERR,
            ..Default::default()
        };
        let mask = bindings::ib_qp_attr_mask_IB_QP_STATE as c_int;
        let _setup = self.setup.lock();
        let raw = self.raw.load(Acquire);
        if raw.is_null() {
            return Err(ESHUTDOWN);
        }
        // SAFETY: By the type invariants `raw` is valid while `setup` is locked.
        to_result(unsafe { bindings::ib_modify_qp(raw, &mut attr, mask) })
    }

    /// Calls `f`, which runs code of the consumer's that the end of the queue pair waits for.
    #[cold]
    pub(super) fn lend<R>(&self, f: impl FnOnce() -> R) -> R {
        self.lenders.add(1, Relaxed);
        let result = callback::run(Source::lender(self), f);
        self.lenders.fetch_sub(1, Relaxed);
        result
    }

    /// As [`Self::lend`], but one task at a time needs no lock for it.
    #[inline(always)]
    pub(super) fn answer<R>(&self, f: impl FnOnce() -> R) -> R {
        if self
            .answerer
            .cmpxchg(0, callback::this_task(), Relaxed)
            .is_err()
        {
            return self.lend(f);
        }
        let result = f();
        self.answerer.store(0, Relaxed);
        result
    }

    /// Returns whether the current task is inside either.
    pub(super) fn is_lent(&self) -> bool {
        read_once(&self.answerer) == callback::this_task()
            || read_once(&self.lenders) > 0 && callback::is_lent(self)
    }

    /// Returns whether the end of the queue pair would wait for the current task.
    pub(super) fn in_callback(&self) -> bool {
        self.in_work() || self.is_lent() || self.pollers.iter().any(|poller| poller.is_current())
    }
}
