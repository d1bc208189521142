// SPDX-License-Identifier: GPL-2.0

//! What all handles of a queue pair share.
//!
//! Nothing here is generic, so all of it can outlive a consumer.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    composer::Composer,
    cq::Reservation,
    multicast::Groups,
    pd_state::{
        PdState,
        Tenant, //
    },
    poller::Poller,
    qp_init::Shape,
    regions::Regions,
    srq_inner::Membership,
    Completion,
    Pd,
    QpEvent,
    QpType,
    Status, //
};
use crate::{
    compat::ESHUTDOWN,
    device::Device,
    sys::{
        bindings,
        callback,
        gate::{
            Gate,
            GateGuard, //
        },
        read_once,
        unload::UnloadHook,
        wait::Bell,
        work::Seat, //
    }, //
};
use core::{
    any::Any,
    cell::UnsafeCell, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        self,
        atomic::{
            Acquire,
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    task::might_sleep,
    workqueue::Work,
};

/// One of the two queues of a queue pair. As a number, it indexes the arrays that have both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Recv,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Send, Self::Recv];
}

/// How full a queue is.
#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub(super) depth: u32,
    /// The requests that a completion can end, and the writes before them.
    pub(super) posted: u32,
    /// Those that only the destruction ends.
    pub(super) held: u32,
}

/// The part of a queue pair that depends on the consumer's types: its buffers and its handler.
pub(super) trait Requests: Send + Sync {
    /// Ends the send in `slot`, or in none for the marker, and the unsignalled ones before it.
    ///
    /// # Safety
    ///
    /// `self` belongs to `qp`, whose device has given this completion.
    unsafe fn sent(&self, qp: &Arc<QpInner>, slot: Option<u32>, completion: &Completion);

    /// Hands the handler the buffer in a slot of its own receives, or of `shared` ones. An empty
    /// slot is passed over.
    ///
    /// # Safety
    ///
    /// `self` belongs to `qp`, and the device is done with the request in that slot.
    unsafe fn received(
        &self,
        qp: &Arc<QpInner>,
        shared: Option<&dyn Any>,
        slot: u32,
        completion: &mut Completion,
    );

    /// # Safety
    ///
    /// `self` belongs to `qp`.
    unsafe fn event(&self, qp: &Arc<QpInner>, event: QpEvent);

    /// Also waits for a post that is under way on that side.
    fn occupancy(&self, side: Side) -> Occupancy;

    /// Wakes those who wait for room.
    fn wake(&self);

    /// Ends the oldest request of `side`, and returns whether there was one.
    ///
    /// # Safety
    ///
    /// `self` belongs to `qp`, whose `ib_qp` and regions are destroyed.
    unsafe fn flush_oldest(&self, qp: &Arc<QpInner>, side: Side) -> bool;

    /// Forgets every posted buffer.
    fn leak(&self);
}

/// The connection manager's id that uses a queue pair.
pub(crate) trait Borrower: Send + Sync {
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

/// What a work request belongs to.
#[derive(Clone, Copy)]
pub(super) enum Target {
    /// The marker that ends a drain.
    Marker,
    /// A chain, whose last request names the slot.
    Link,
    Slot(u32),
}

impl Target {
    /// Returns all for a queue of `depth`, in the order of [`Self::index`].
    pub(super) fn all(depth: u32) -> impl Iterator<Item = Self> {
        Iterator::chain(
            [Self::Marker, Self::Link].into_iter(),
            (0..depth).map(Self::Slot),
        )
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        match self {
            Self::Marker => 0,
            Self::Link => 1,
            Self::Slot(slot) => slot as usize + 2,
        }
    }
}

/// What a completion points to. It never changes, so that a late one can still read it.
#[repr(C)]
pub(super) struct Cqe {
    pub(super) raw: bindings::ib_cqe,
    pub(super) qp: *const QpInner,
    pub(super) side: Side,
    pub(super) target: Target,
}

/// What the `ib_qp` refers to.
pub(super) struct Resources {
    pub(super) pd: Pd,
    pub(super) queues: [Reservation; 2],
    pub(super) srq: Option<Membership>,
    pub(super) _tenant: Tenant,
}

/// What changes only in contexts that may sleep.
pub(super) struct Setup {
    /// Present until the `ib_qp` is destroyed and no completion of it is left.
    pub(super) resources: Option<Resources>,
    pub(super) groups: Groups,
    /// Present until the drain begins, which keeps it to its end.
    pub(super) hook: Option<UnloadHook>,
    pub(super) borrower: Option<Arc<dyn Borrower>>,
    /// Whether an id may use the `ib_qp` now.
    pub(super) on_loan: bool,
    /// Whether an id has ever had it.
    pub(super) was_lent: bool,
    /// Whether a completion queue may still hold a completion of it.
    pub(super) needs_sweep: bool,
}

impl Setup {
    pub(super) fn srq(&mut self) -> Option<&mut Membership> {
        self.resources.as_mut()?.srq.as_mut()
    }
}

/// # Invariants
///
/// - It lives in an [`Arc`], which its hook, its work item or its borrower keeps for as long as
///   `setup` has its `resources`.
/// - `raw` is null, or a queue pair that uses those resources. It is cleared with `setup` locked,
///   after `gate` has closed, and before the queue pair is destroyed.
/// - `requests` and `cqes` are only read until `gate` has closed. Then they are the work item's.
/// - `cqes` has, for each side, an entry at the index of each [`Target`]. They stay in place for
///   as long as `setup` has its `resources`.
#[pin_data]
pub(super) struct QpInner {
    pub(super) raw: Atomic<*mut bindings::ib_qp>,
    pub(super) num: Atomic<u32>,
    /// Unlike `num`, it is never used again.
    pub(super) serial: u64,
    /// Whether the driver takes inline sends of the size in `shape`. It is set with `raw`.
    pub(super) inlines: Atomic<bool>,
    pub(super) qp_type: QpType,
    pub(super) shape: Shape,
    pub(super) domain: Arc<PdState>,
    /// The longest datagram, on a port that follows no netdev, or the longest request without a
    /// trailer. Where there is no such limit it is `u32::MAX`.
    pub(super) mtu: Atomic<u32>,
    /// The key of a region of `composer` that is never registered, for trailers. It is set with `raw`.
    pub(super) idle_key: Atomic<u32>,
    /// The pool whose keys its peer may invalidate.
    pub(super) regions: Option<Arc<Regions>>,
    /// Whether rdma_cm takes the queue pair through its states.
    pub(super) managed: bool,
    /// Whether its connection makes it ready to send: it is managed, or iWARP's.
    pub(super) follows_connection: bool,
    pub(super) requests: UnsafeCell<Option<Arc<dyn Requests>>>,
    pub(super) cqes: UnsafeCell<[KVVec<Cqe>; 2]>,
    pub(super) pollers: [Arc<Poller>; 2],
    pub(super) handles: Atomic<usize>,
    /// Whether it may have reached the state in which each side takes requests. Some drivers take
    /// them earlier too, and may keep them for good.
    pub(super) ready: [Atomic<bool>; 2],
    /// How many calls of `with_raw` are under way.
    pub(super) raw_users: Atomic<u32>,
    /// Whether it may hold requests that are in no slot: C's, or ones that the driver refused.
    pub(super) untracked: Atomic<bool>,
    /// The status of the first request that failed before the drain, or else of one that was
    /// flushed, or else 0.
    pub(super) failure: Atomic<u32>,
    /// Whether its connection allows it RDMA reads, as far as is known.
    pub(super) reads: Atomic<bool>,
    /// The status with which a link of a chain has failed, until the chain ends.
    pub(super) link_failure: Atomic<u32>,
    pub(super) closing: Atomic<bool>,
    /// Whether each side's marker has completed, or the last shared receive has been taken.
    pub(super) marked: [Atomic<bool>; 2],
    /// Whether `closed` is about to complete.
    pub(super) drained: Atomic<bool>,
    /// Closes before the drain, which must come after all that C posts.
    #[pin]
    pub(super) undrained: Gate,
    #[pin]
    pub(super) gate: Gate,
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
    /// Its regions are in the protection domain of `resources`, and go with the `ib_qp`.
    #[pin]
    pub(super) composer: Mutex<Composer>,
    #[pin]
    pub(super) work: Work<Self>,
    pub(super) seat: Seat,
}

// SAFETY: Any task may call the verbs on `raw`, `Requests` are `Send`, and a `Cqe` only points back.
unsafe impl Send for QpInner {}
// SAFETY: By the type invariants the two cells are written only when nobody reads them.
unsafe impl Sync for QpInner {}

/// A queue pair that is kept from being destroyed.
///
/// # Invariants
///
/// `raw` is the valid queue pair of `qp`, on `device`, and `requests` belong to `qp`.
pub(super) struct Open<'a> {
    pub(super) qp: &'a QpInner,
    pub(super) raw: *mut bindings::ib_qp,
    pub(super) device: &'a Device,
    pub(super) requests: &'a dyn Requests,
    pub(super) cqes: &'a [KVVec<Cqe>; 2],
    _guard: GateGuard<'a>,
}

impl Open<'_> {
    /// Returns the `ib_qp` for C, which may then change its state and post to it.
    pub(super) fn share_with_c(&self) -> *mut c_void {
        self.qp.ready.iter().for_each(|it| it.store(true, Relaxed));
        self.qp.untracked.store(true, Relaxed);
        self.raw.cast()
    }
}

impl QpInner {
    #[inline(always)]
    pub(super) fn is_closing(&self) -> bool {
        read_once(&self.closing)
    }

    /// Keeps the queue pair from being destroyed, or fails with `ESHUTDOWN` once it is closing.
    #[inline(always)]
    pub(super) fn enter(&self) -> Result<Open<'_>> {
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        self.enter_closing()
    }

    /// As [`Self::enter`], but works until the drain is over.
    #[inline(always)]
    pub(super) fn enter_closing(&self) -> Result<Open<'_>> {
        let _guard = self.gate.enter()?;
        let raw = self.raw.load(Acquire);
        if raw.is_null() {
            return Err(ESHUTDOWN);
        }
        // SAFETY: By the type invariants `raw` is valid until the gate has closed.
        let device = unsafe { (*raw).device };
        // SAFETY: By the type invariants the cell is only read until the gate has closed.
        let requests = unsafe { &*self.requests.get() };
        // INVARIANT: The guard keeps the gate from closing.
        Ok(Open {
            qp: self,
            raw,
            // SAFETY: By the type invariants `resources`, which hold the device, outlast `raw`.
            device: unsafe { Device::from_ptr(device) },
            requests: requests.as_deref().ok_or(ESHUTDOWN)?,
            // SAFETY: By the type invariants the cell is only read until the gate has closed.
            cqes: unsafe { &*self.cqes.get() },
            _guard,
        })
    }

    /// Runs a verb that changes the queue pair, with its multicast groups. Sleeps.
    pub(super) fn change(&self, verb: impl FnOnce(&Open<'_>, &mut Groups) -> Result) -> Result {
        might_sleep();
        let mut setup = self.setup.lock();
        verb(&self.enter()?, &mut setup.groups)
    }

    /// Moves the `ib_qp`, if there is one, to the error state. Sleeps.
    pub(super) fn fail(&self) -> Result {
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

    /// Notes a failure. The handler's `Id::close` comes after this.
    #[inline(always)]
    pub(super) fn note(&self, completion: &Completion) {
        if !completion.is_ok() && !self.is_closing() {
            self.note_failure(completion.status());
        }
    }

    #[cold]
    fn note_failure(&self, status: Status) {
        // A flush on one queue can be handled ahead of its cause on the other.
        for lesser in [Status::Success, Status::Flushed] {
            let _ = self
                .failure
                .cmpxchg(lesser.to_raw(), status.to_raw(), Relaxed);
        }
    }

    /// Notes that its connection has been made.
    #[cold]
    pub(super) fn note_connected(&self) {
        if self.follows_connection {
            self.ready[Side::Send as usize].store(true, Relaxed);
        }
    }

    /// Learns from a receive. A key that it has invalidated goes to the pool, and a foreign one
    /// fails it.
    #[inline(always)]
    pub(super) fn note_receive(&self, completion: &mut Completion) {
        // A message can overtake the news of its connection, and be answered at once.
        if !read_once(&self.ready[Side::Send as usize]) && completion.is_ok() {
            self.note_connected();
        }
        let (Some(key), Some(regions)) = (completion.invalidated(), &self.regions) else {
            return;
        };
        if !regions.invalidated_by_peer(key, self.serial, self.shape.has_one_cq) {
            *completion = Completion::of(Status::RemoteInvalidRequest);
        }
    }

    /// Returns whether the end of the queue pair would wait for the current task.
    pub(super) fn in_callback(&self) -> bool {
        callback::in_work(&self.work)
            || read_once(&self.raw_users) > 0 && callback::is_lent(self)
            || self.pollers.iter().any(|poller| poller.is_current())
    }
}
