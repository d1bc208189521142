// SPDX-License-Identifier: GPL-2.0

//! What all handles of a shared receive queue share: its queue pairs, its events and its end.
//!
//! Nothing here is generic, so all of it can outlive a consumer.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    cq::Reservation,
    post,
    qp_inner::QpInner,
    upcall::borrow,
    Completion,
    Cq,
    Pd,
    SrqEvent, //
};
use crate::{
    compat::{
        new_spinlock_irq,
        SpinLockIrq,
        ESHUTDOWN, //
    },
    device::Device,
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        explain,
        gate::{
            Gate,
            GateGuard, //
        },
        handle::{
            Close,
            Counted,
            Handle, //
        },
        unload::{
            Consumer,
            UnloadHook, //
        },
        work::{
            Purpose,
            Seat, //
        },
    },
};
use core::{
    any::{
        Any,
        TypeId, //
    },
    cell::UnsafeCell,
    mem,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// The part of a shared receive queue that depends on the consumer's types.
pub(super) trait Receives: Send + Sync {
    /// Returns its `RecvQueue`.
    fn queue(&self) -> &dyn Any;

    /// Hands the buffer in a slot, or else all buffers, to the handler.
    ///
    /// # Safety
    ///
    /// `self` belongs to `srq`, and the device is done with those requests.
    unsafe fn give_back(&self, srq: &Arc<SrqInner>, slot: Option<u32>);

    /// # Safety
    ///
    /// `self` belongs to `srq`.
    unsafe fn event(&self, srq: &Arc<SrqInner>, event: SrqEvent);

    /// Forgets every posted buffer.
    fn leak(&self);
}

/// What a completion points to.
#[repr(C)]
struct Cqe {
    raw: bindings::ib_cqe,
    srq: *const SrqInner,
    slot: u32,
}

/// What the `ib_srq` needs, and what its users borrow through the gate.
struct Parts {
    receives: Arc<dyn Receives>,
    cqes: KVVec<Cqe>,
    pd: Pd,
}

struct Setup {
    hook: Option<UnloadHook>,
    /// Each completion queue that its completions can reach, and for how many queue pairs.
    cqs: KVec<(Reservation, usize)>,
}

/// # Invariants
///
/// - It lives in an [`Arc`], which its hook keeps until it has ended.
/// - `raw` is null, or a shared receive queue made from `parts`. It is cleared after `gate` has
///   closed, which is after the last [`Membership`] has gone.
/// - `parts` are only read until `gate` has closed. Then they are the work item's.
#[pin_data]
pub(super) struct SrqInner {
    raw: Atomic<*mut bindings::ib_srq>,
    parts: UnsafeCell<Option<Parts>>,
    /// The address of the protection domain and the type of the `RecvQueue`, to be compared.
    identity: (usize, TypeId),
    pub(super) depth: u32,
    /// The queue pairs that take their completions, by the address of their `ib_qp`.
    #[pin]
    members: SpinLockIrq<Members>,
    #[pin]
    setup: Mutex<Setup>,
    /// Whether each of [`EVENTS`] waits for the handler.
    events: [Atomic<bool>; 2],
    handles: Atomic<usize>,
    closing: Atomic<bool>,
    #[pin]
    gate: Gate,
    #[pin]
    work: Work<Self>,
    seat: Seat,
}

struct Members(RBTree<usize, Arc<QpInner>>);

// The tree only points to its nodes.
impl Unpin for Members {}

// SAFETY: Any task may call the verbs on `raw`, `Receives` are `Send`, and a `Cqe` only points back.
unsafe impl Send for SrqInner {}
// SAFETY: By the type invariants the cell is written only when nobody reads it.
unsafe impl Sync for SrqInner {}

const EVENTS: [(u32, SrqEvent); 2] = [
    (
        bindings::ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED,
        SrqEvent::LimitReached,
    ),
    (bindings::ib_event_type_IB_EVENT_SRQ_ERR, SrqEvent::Error),
];

/// A shared receive queue that is kept from being destroyed.
///
/// # Invariants
///
/// `raw` is the valid queue of `srq`, and `parts` are its.
pub(super) struct OpenSrq<'a> {
    pub(super) raw: *mut bindings::ib_srq,
    parts: &'a Parts,
    _guard: GateGuard<'a>,
}

impl<'a> OpenSrq<'a> {
    pub(super) fn receives(&self) -> &'a dyn Receives {
        &*self.parts.receives
    }

    pub(super) fn device(&self) -> &Device {
        self.parts.pd.device()
    }

    pub(super) fn lkey(&self) -> u32 {
        // SAFETY: The protection domain is valid while its handle lives.
        unsafe { (*self.parts.pd.as_ptr()).local_dma_lkey }
    }

    /// # Safety
    ///
    /// `sges` are mapped for this device, and on success go into `slot`.
    #[inline]
    pub(super) unsafe fn post(&self, slot: u32, sges: &[bindings::ib_sge]) -> Result {
        let cqe = self.parts.cqes.get(slot as usize).ok_or(EINVAL)?;
        let wr = post::receive(sges, ptr::from_ref(cqe).cast_mut().cast());
        // SAFETY: The queue is valid by the type invariants. The driver copies the request, and the
        // slot keeps its bytes until the device is done.
        to_result(unsafe { bindings::ib_post_srq_recv(self.raw, &wr) })
    }
}

/// # Safety
///
/// `wc` is a completion, just polled, of a request whose `wr_cqe` is a [`Cqe`].
unsafe extern "C" fn done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: ib_core passes a valid completion.
    let wc = unsafe { &*wc };
    // SAFETY: Completions of kernel queues carry `wr_cqe`.
    let cqe = unsafe { wc.__bindgen_anon_1.wr_cqe }.cast::<Cqe>();
    // SAFETY: A `Cqe` starts with its `ib_cqe`. It outlasts the membership of the queue pair, which
    // ends after a sweep of its completions.
    let Cqe { srq, slot, .. } = unsafe { cqe.read() };
    // SAFETY: That membership also has a handle.
    let srq = unsafe { borrow(srq) };
    let Ok(shared) = srq.enter_closing() else {
        return;
    };
    // The queue pair of a late completion may be freed, so its address is only compared.
    let member = srq.members.lock().0.get(&wc.qp.addr()).cloned();
    if let Some(qp) = &member {
        if let Ok(open) = qp.enter_closing() {
            let mut completion = Completion::SUCCESS;
            completion.read_receive(wc, qp);
            qp.note(&completion);
            let queue = Some(shared.receives().queue());
            // SAFETY: By the invariants of `Open` the requests are this queue pair's, and the
            // completion is that of the request in the slot.
            return unsafe { open.requests.received(qp, queue, slot, &mut completion) };
        }
    }
    // SAFETY: By the invariants of `OpenSrq` they are this queue's, and that request has completed.
    unsafe { shared.receives().give_back(&srq, Some(slot)) };
}

/// # Safety
///
/// `event` is valid, and `context` is the [`SrqInner`] of a queue that is not yet destroyed.
unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By its invariants it outlives its queue, and drivers finish events before that is
    // destroyed.
    let srq = unsafe { borrow(context.cast::<SrqInner>()) };
    // SAFETY: The driver passes a valid event.
    let event = unsafe { (*event).event };
    for ((raw, _), pending) in EVENTS.iter().zip(&srq.events) {
        if *raw == event && !pending.xchg(true, Full) {
            srq.wake();
        }
    }
}

impl SrqInner {
    /// Makes a queue for `receives`, which have room for `depth` and their code in `consumer`.
    #[inline(never)]
    pub(super) fn create(
        pd: &Pd,
        depth: u32,
        sges: u32,
        receives: Arc<dyn Receives>,
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        let cqes = |srq| -> Result<_> {
            let mut cqes = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
            for slot in 0..depth {
                let raw = bindings::ib_cqe { done: Some(done) };
                cqes.push_within_capacity(Cqe { raw, srq, slot })?;
            }
            Ok(cqes)
        };
        let setup = Setup {
            hook: None,
            cqs: KVec::new(),
        };
        let this: Arc<Self> = Arc::pin_init(
            try_pin_init!(&this in Self {
                raw: Atomic::new(ptr::null_mut()),
                identity: (pd.as_ptr().addr(), receives.queue().type_id()),
                parts: UnsafeCell::new(Some(Parts {
                    receives,
                    cqes: cqes(this.as_ptr().cast_const())?,
                    pd: pd.clone(),
                })),
                depth,
                members <- new_spinlock_irq!(Members(RBTree::new()), "Srq::members"),
                setup <- new_mutex!(setup, "Srq::setup"),
                events: [Atomic::new(false), Atomic::new(false)],
                handles: Atomic::new(0),
                closing: Atomic::new(false),
                gate <- Gate::new(),
                work <- new_work!("Srq::work"),
                seat: Seat::take(Purpose::Handlers)?,
            }),
            GFP_KERNEL,
        )?;

        // Once the hook exists the queue can be closed. The work item then waits for this lock.
        let mut setup = this.setup.lock();
        setup.hook = Some(UnloadHook::new(consumer, this.clone())?);
        let handle = Handle::new(this.clone());
        let mut attr = bindings::ib_srq_init_attr {
            event_handler: Some(event),
            srq_context: Arc::as_ptr(&this).cast_mut().cast(),
            srq_type: bindings::ib_srq_type_IB_SRQT_BASIC,
            ..Default::default()
        };
        (attr.attr.max_wr, attr.attr.max_sge) = (depth, sges);
        // SAFETY: By the type invariants the domain and the context outlive the queue.
        let raw = from_err_ptr(unsafe { bindings::ib_create_srq(pd.as_ptr(), &mut attr) })?;
        // INVARIANT: It was made from `parts`.
        this.raw.store(raw, Release);
        Ok(handle)
    }

    /// Returns the `ib_srq`, which a [`Membership`] keeps.
    pub(super) fn as_ptr(&self) -> *mut bindings::ib_srq {
        self.raw.load(Acquire)
    }

    /// Returns whether it is in `pd`, and its `RecvQueue` is of the type `queue`.
    pub(super) fn serves(&self, pd: *mut bindings::ib_pd, queue: TypeId) -> bool {
        self.identity == (pd.addr(), queue)
    }

    fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Keeps the queue from being destroyed, or fails with `ESHUTDOWN` once it is closing.
    pub(super) fn enter(&self) -> Result<OpenSrq<'_>> {
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        self.enter_closing()
    }

    fn enter_closing(&self) -> Result<OpenSrq<'_>> {
        let _guard = self.gate.enter()?;
        // SAFETY: By the type invariants the cell is only read until the gate has closed.
        let parts = unsafe { &*self.parts.get() }.as_ref().ok_or(ESHUTDOWN)?;
        let raw = Some(self.as_ptr()).filter(|raw| !raw.is_null());
        // INVARIANT: The guard keeps the gate from closing.
        Ok(OpenSrq {
            raw: raw.ok_or(ESHUTDOWN)?,
            parts,
            _guard,
        })
    }

    fn wake(self: &Arc<Self>) {
        // It fails only if a run is pending.
        let _ = self.seat.queue().enqueue(self.clone());
    }

    fn deliver_events(self: &Arc<Self>) {
        for ((_, event), pending) in EVENTS.iter().zip(&self.events) {
            if let (true, Ok(open)) = (pending.xchg(false, Full), self.enter()) {
                // SAFETY: By the invariants of `OpenSrq` they are this queue's.
                unsafe { open.receives().event(self, *event) };
            }
        }
    }

    /// Closes the queue pairs and, once none is left, ends the queue.
    fn end(self: &Arc<Self>) {
        for qp in self.members.lock().0.values() {
            qp.as_arc_borrow().close();
        }
        let mut setup = self.setup.lock();
        if !setup.cqs.is_empty() {
            return;
        }
        let hook = setup.hook.take();
        drop(setup);
        self.gate.close();
        // SAFETY: The gate has closed, so by the type invariants the cell is this work item's.
        let Some(parts) = unsafe { &mut *self.parts.get() }.take() else {
            return;
        };
        let raw = self.raw.xchg(ptr::null_mut(), Acquire);
        // SAFETY: By the type invariants `raw` was a valid queue, which is now ours alone.
        let destroy = || unsafe { bindings::ib_destroy_srq_user(raw, ptr::null_mut()) };
        if let Err(error) = to_result(if raw.is_null() { 0 } else { destroy() }) {
            let owner = parts.pd.owner_name();
            pr_err!("cannot destroy an SRQ of {owner}: {error:?}. It and its buffers are leaked\n");
            parts.receives.leak();
            mem::forget((parts.cqes, parts.pd, self.clone()));
            // SAFETY: It has no preconditions.
            unsafe { bindings::pin_this_module() };
        } else {
            // SAFETY: They are this queue's, whose destruction has ended the device's access.
            unsafe { parts.receives.give_back(self, None) };
        }
        drop(parts.receives);
        drop(hook);
    }
}

impl_has_work! { impl HasWork<Self> for SrqInner { self.work } }

impl WorkItem for SrqInner {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        explain(fmt!("the callbacks of an SRQ"), || {
            callback::run(Source::Event, || match this.is_closing() {
                false => this.deliver_events(),
                true => this.end(),
            })
        });
    }
}

impl Close for SrqInner {
    fn close(self: ArcBorrow<'_, Self>) {
        if !self.closing.xchg(true, Full) {
            Arc::from(self).wake();
        }
    }
}

impl Counted for SrqInner {
    fn handles(&self) -> &Atomic<usize> {
        &self.handles
    }
}

/// A queue pair's claim on a shared receive queue, which keeps that from being destroyed. It is
/// dropped after the `ib_qp` and its last completion, and that sleeps.
pub(super) struct Membership {
    srq: Handle<SrqInner>,
    /// The address of its receive completion queue.
    cq: usize,
    node: Option<RBTreeNodeReservation<usize, Arc<QpInner>>>,
    /// Its key in `members`, or 0.
    key: usize,
}

impl Membership {
    /// Fails with `ENOSPC` if `cq` is new to `srq` and has no room for it. Sleeps.
    pub(super) fn new(srq: &Handle<SrqInner>, cq: &Cq) -> Result<Self> {
        let node = Some(RBTreeNodeReservation::new(GFP_KERNEL)?);
        let mut setup = srq.setup.lock();
        if srq.is_closing() {
            return Err(ESHUTDOWN);
        }
        match setup
            .cqs
            .iter_mut()
            .find(|it| it.0.cq.as_ptr() == cq.as_ptr())
        {
            Some((_, users)) => *users += 1,
            None => setup.cqs.push((cq.reserve(srq.depth)?, 1), GFP_KERNEL)?,
        }
        Ok(Self {
            srq: srq.clone(),
            cq: cq.as_ptr().addr(),
            node,
            key: 0,
        })
    }

    /// Has `qp`, which was just made, get its completions.
    pub(super) fn start_receiving(&mut self, qp: &Arc<QpInner>) {
        self.key = qp.raw.load(Relaxed).addr();
        let mut members = self.srq.members.lock();
        if let Some(node) = self.node.take() {
            members.0.insert(node.into_node(self.key, qp.clone()));
        }
        if self.srq.is_closing() {
            qp.as_arc_borrow().close();
        }
    }

    /// Leaves further completions to the queue's own handler. It comes before the `ib_qp` is freed.
    pub(super) fn stop_receiving(&mut self) {
        let node = self
            .srq
            .members
            .lock()
            .0
            .remove_node(&mem::take(&mut self.key));
        drop(node);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut setup = self.srq.setup.lock();
        setup.cqs.retain(|(reservation, users)| {
            *users -= usize::from(reservation.cq.as_ptr().addr() == self.cq);
            *users > 0
        });
        if self.srq.is_closing() {
            self.srq.wake();
        }
    }
}
