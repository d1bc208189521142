// SPDX-License-Identifier: GPL-2.0

//! Creates, drains and destroys queue pairs.
//!
//! Nothing here is generic, so all of it outlives a consumer. Teardown has two steps. *Draining*
//! shuts the gate, flushes the queues and drops the consumer's part. *Destroying* frees the
//! `ib_qp`, and must wait for the id of a queue pair that the connection manager made.

use super::{
    cq::Reservation,
    gate::{
        Gate,
        Pass, //
    },
    Completion,
    Pd,
    QpEvent,
    QpInit,
    QpType, //
};
use crate::{
    device::Device,
    gid_cache::Gid,
    sys::{
        self,
        bindings,
        owner::{
            Revoke,
            Tie, //
        }, //
    }, //
};
use core::{
    cell::UnsafeCell,
    mem::ManuallyDrop,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        self,
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
    task::might_sleep,
    time::msecs_to_jiffies,
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};

/// How long a drain waits before it polls direct completion queues and flushes again.
const DRAIN_INTERVAL_MS: u32 = 20;

/// The part of a queue pair that depends on the consumer's types.
pub(super) trait Consumer: Send + Sync {
    /// Hands the buffer of a request to the handler.
    ///
    /// # Safety
    ///
    /// `qp` must own `self`, and the request in that slot must have just completed.
    unsafe fn complete(&self, qp: &Arc<Core>, is_recv: bool, index: u32, completion: &Completion);

    /// # Safety
    ///
    /// `qp` must own `self`.
    unsafe fn event(&self, qp: &Arc<Core>, event: QpEvent);
}

/// Leads from a completion back to its request. While posted, it stands for a lent pass.
#[repr(C)]
pub(super) struct Ticket {
    cqe: bindings::ib_cqe,
    core: *const Core,
    is_recv: bool,
    pub(super) index: u32,
}

impl Ticket {
    #[inline(never)]
    pub(super) fn new(core: &Arc<Core>, is_recv: bool) -> Self {
        Self {
            cqe: bindings::ib_cqe { done: Some(done) },
            core: Arc::as_ptr(core),
            is_recv,
            index: 0,
        }
    }
}

/// What the `ib_qp` refers to.
pub(super) struct Resources {
    pd: Pd,
    queues: [Reservation; 2],
    groups: KVec<(Gid, u16)>,
}

/// # Invariants
///
/// - A `Core` lives in an [`Arc`], and lives until it has been drained and destroyed.
/// - `raw` is null until creation succeeds. From then until `owners` reaches zero it is a queue
///   pair that uses `resources`. `owners` counts one until the drain ends, and each `Loan`.
/// - `consumer` is `Some` and only read until `gate` is idle. Then it is the drainer's.
#[pin_data]
pub(super) struct Core {
    raw: Atomic<*mut bindings::ib_qp>,
    pub(super) num: Atomic<u32>,
    pub(super) qp_type: QpType,
    /// Whether rdma_cm takes the queue pair through its states.
    pub(super) managed: bool,
    consumer: UnsafeCell<Option<Arc<dyn Consumer>>>,
    /// The handles that keep the queue pair open.
    handles: Atomic<usize>,
    pub(super) owners: Atomic<u32>,
    /// Whether an id has had the queue pair.
    pub(super) lent: Atomic<bool>,
    /// Whether a request has failed or been flushed, other than by the drain.
    pub(super) failed: Atomic<bool>,
    /// The address of the task that is draining, [`UNCLAIMED`] or [`FINISHED`].
    drainer: Atomic<usize>,
    cq_works: [usize; 2],
    #[pin]
    pub(super) gate: Gate,
    #[pin]
    drained: sync::Completion,
    /// Also serialises changes to the queue pair.
    #[pin]
    pub(super) resources: Mutex<Option<Resources>>,
    #[pin]
    tie: Mutex<Option<Tie>>,
    #[pin]
    work: Work<Self>,
}

const UNCLAIMED: usize = 0;
const FINISHED: usize = 1;

// SAFETY: The verbs on `raw` may be called from any task, and a `Consumer` is `Send`.
unsafe impl Send for Core {}
// SAFETY: By the type invariants `consumer` is written only when nobody reads it.
unsafe impl Sync for Core {}

impl_has_work! {
    impl HasWork<Self> for Core { self.work }
}

impl WorkItem for Core {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.try_drain();
    }
}

impl Revoke for Core {
    fn revoke(&self) {
        self.drain();
    }
}

/// An open queue pair.
pub(super) struct Open<'a> {
    pub(super) raw: *mut bindings::ib_qp,
    pub(super) device: &'a Device,
    pub(super) consumer: &'a dyn Consumer,
    pub(super) pass: Pass<'a>,
}

impl Core {
    /// Makes a queue pair with one handle, through `id` if there is one. Sleeps.
    ///
    /// # Safety
    ///
    /// `id` must be fit for [`Qp::for_id`](super::Qp::for_id).
    #[inline(never)]
    pub(super) unsafe fn create(
        id: Option<*mut bindings::rdma_cm_id>,
        qp_type: QpType,
        init: &QpInit<'_>,
        consumer: Arc<dyn Consumer>,
        tie: fn(Arc<dyn Revoke>) -> Result<Tie>,
    ) -> Result<Arc<Self>> {
        let resources = Resources {
            pd: init.pd.clone(),
            queues: [
                init.send_cq.reserve(init.send_depth)?,
                init.recv_cq.reserve(init.recv_depth)?,
            ],
            groups: KVec::new(),
        };
        // INVARIANT: The tie holds a reference until the drain, and the drainer or a `Loan`
        // one beyond that.
        let this = Arc::pin_init(
            pin_init!(Self {
                raw: Atomic::new(ptr::null_mut()),
                num: Atomic::new(0),
                qp_type,
                managed: id.is_some(),
                consumer: UnsafeCell::new(Some(consumer)),
                handles: Atomic::new(1),
                owners: Atomic::new(1),
                lent: Atomic::new(id.is_some()),
                failed: Atomic::new(false),
                drainer: Atomic::new(UNCLAIMED),
                cq_works: [init.send_cq.work_address(), init.recv_cq.work_address()],
                gate <- Gate::new(),
                drained <- sync::Completion::new(),
                resources <- new_mutex!(Some(resources), "Qp::resources"),
                tie <- new_mutex!(None, "Qp::tie"),
                work <- new_work!("Qp::work"),
            }),
            GFP_KERNEL,
        )?;

        let created = this.gate.enter().and_then(|_pass| {
            let tie = tie(this.clone())?;
            *this.tie.lock() = Some(tie);
            // SAFETY: By the safety requirements.
            unsafe { Self::create_raw(&this, id, init) }
        });
        created.inspect_err(|_| this.drain())?;
        Ok(this)
    }

    /// # Safety
    ///
    /// As for [`Self::create`]. If there is an id, the caller must make one `Attachment`.
    unsafe fn create_raw(
        this: &Arc<Self>,
        id: Option<*mut bindings::rdma_cm_id>,
        init: &QpInit<'_>,
    ) -> Result {
        let (pd, name) = (init.pd.as_ptr(), init.pd.owner_name().as_char_ptr());
        let mut attr = init.to_raw(this.qp_type);
        attr.event_handler = Some(event);
        attr.qp_context = Arc::as_ptr(this).cast_mut().cast();

        let raw = if let Some(id) = id {
            // SAFETY: The id is bound and has no queue pair. `this` keeps alive all that `attr`
            // points to.
            to_result(unsafe { bindings::rdma_create_qp(id, pd, &mut attr) })?;
            this.owners.add(1, Relaxed);
            // SAFETY: The id is valid.
            let raw = unsafe { (*id).qp };
            // SAFETY: The queue pair is valid.
            let entry = unsafe { &raw mut (*raw).res };
            // SAFETY: The entry is valid, and the name lives as long as the protection domain.
            unsafe { bindings::rdma_restrack_set_name(entry, name) };
            raw
        } else {
            // SAFETY: `this` keeps alive all that `attr` points to, and the name with the domain.
            from_err_ptr(unsafe { bindings::ib_create_qp_kernel(pd, &mut attr, name) })?
        };
        // SAFETY: The queue pair is valid.
        this.num.store(unsafe { (*raw).qp_num }, Relaxed);
        this.raw.store(raw, Release);
        Ok(())
    }

    /// Keeps the queue pair from being drained, or fails with `ESHUTDOWN`.
    #[inline]
    pub(super) fn enter(&self) -> Result<Open<'_>> {
        self.open(self.gate.enter()?)
    }

    #[inline]
    fn open<'a>(&'a self, pass: Pass<'a>) -> Result<Open<'a>> {
        let raw = self.raw.load(Acquire);
        if raw.is_null() {
            return Err(ESHUTDOWN);
        }
        // SAFETY: While a pass is out the drain has not ended, so `raw` is valid.
        let device = unsafe { (*raw).device };
        Ok(Open {
            raw,
            // SAFETY: `resources` holds a reference to the device for as long.
            device: unsafe { Device::from_ptr(device) },
            // SAFETY: While a pass is out `consumer` is only read.
            consumer: unsafe { &*self.consumer.get() }
                .as_deref()
                .ok_or(ESHUTDOWN)?,
            pass,
        })
    }

    /// Runs a verb that changes the queue pair, with the list of its multicast groups. Sleeps.
    pub(super) fn change(
        &self,
        verb: impl FnOnce(&Open<'_>, &mut KVec<(Gid, u16)>) -> Result,
    ) -> Result {
        might_sleep();
        let open = self.enter()?;
        let mut resources = self.resources.lock();
        let resources = Option::as_mut(&mut resources).ok_or(ESHUTDOWN)?;
        verb(&open, &mut resources.groups)
    }

    pub(super) fn add_handle(this: &Arc<Self>) -> Arc<Self> {
        this.handles.add(1, Relaxed);
        this.clone()
    }

    pub(super) fn drop_handle(this: &Arc<Self>) {
        if this.handles.fetch_sub(1, Full) == 1 {
            Self::close(this);
        }
    }

    /// Shuts the gate and leaves the drain to the workqueue.
    pub(super) fn close(this: &Arc<Self>) {
        if this.gate.close() {
            // The gate closes once, so the work is not yet queued.
            let _ = sys::work::queue().enqueue(this.clone());
        }
    }

    /// Returns whether the drain would wait for the current task.
    pub(super) fn in_callback(&self) -> bool {
        // SAFETY: May be called by any task.
        let work = unsafe { bindings::current_work() }.addr();
        match self.drainer.load(Relaxed) {
            FINISHED => false,
            drainer => drainer == current!().as_ptr().addr() || self.cq_works.contains(&work),
        }
    }

    /// Drains the queue pair, or waits for the task that does. Sleeps.
    pub(super) fn drain(&self) {
        might_sleep();
        self.try_drain();
        self.drained.wait_for_completion();
    }

    /// Drains the queue pair unless another task has begun to. Sleeps.
    fn try_drain(&self) {
        let task = current!().as_ptr().addr();
        if self.drainer.cmpxchg(UNCLAIMED, task, Relaxed).is_err() {
            return;
        }
        self.gate.close();
        let num = self.num.load(Relaxed);
        sys::explain(fmt!("the requests and callbacks of QP {num}"), || {
            // Every request is signalled and counted, so no marker is needed as in `ib_drain_qp`,
            // which warns if the queue is full or new. rdma_cm can be moving the queue pair
            // forward at the same time, hence the repetition.
            while !self.gate.wait_idle(0) {
                self.flush();
                if self.gate.wait_idle(msecs_to_jiffies(DRAIN_INTERVAL_MS)) {
                    break;
                }
            }
        });
        // SAFETY: The gate is idle and this task is the drainer.
        drop(unsafe { &mut *self.consumer.get() }.take());
        self.disown();
        self.drainer.store(FINISHED, Relaxed);
        let tie = self.tie.lock().take();
        drop(tie);
        self.drained.complete_all();
    }

    /// Returns the ID of the driver, while the `ib_qp` exists.
    pub(super) fn driver(&self) -> Option<u32> {
        let resources = self.resources.lock();
        let device = resources.as_ref()?.pd.device().as_ptr();
        // SAFETY: The protection domain keeps the device, and the field never changes.
        Some(unsafe { (*device).ops.driver_id })
    }

    /// Moves the `ib_qp` to the error state. Only for who has a count of `owners`. Sleeps.
    pub(super) fn fail(&self) {
        let mut attr = bindings::ib_qp_attr {
            qp_state: bindings::ib_qp_state_IB_QPS_ERR,
            ..Default::default()
        };
        let mask = bindings::ib_qp_attr_mask_IB_QP_STATE as c_int;
        let _resources = self.resources.lock();
        let raw = self.raw.load(Acquire);
        if !raw.is_null() {
            // SAFETY: The caller's count keeps `raw` valid. A drain tries again after a failure.
            unsafe { bindings::ib_modify_qp(raw, &mut attr, mask) };
        }
    }

    /// Makes the device give up all requests. Only for the drainer.
    fn flush(&self) {
        self.fail();
        let cqs = match &*self.resources.lock() {
            Some(resources) => resources.queues.each_ref().map(|queue| queue.cq.clone()),
            None => return,
        };
        for cq in cqs {
            // Those that are not polled directly refuse.
            let _ = cq.poll(u16::MAX);
        }
    }

    /// Gives up one count of `owners`, and with the last destroys the queue pair. Sleeps.
    pub(super) fn disown(&self) {
        if self.owners.fetch_sub(1, Full) != 1 {
            return;
        }
        let Some(resources) = self.resources.lock().take() else {
            return;
        };
        let raw = self.raw.load(Acquire);
        if raw.is_null() {
            return;
        }
        for (gid, lid) in &resources.groups {
            // SAFETY: The queue pair is valid and attached to the group.
            unsafe { bindings::ib_detach_mcast(raw, &mut gid.to_raw(), *lid) };
        }
        // SAFETY: The queue pair is drained, and no id refers to it.
        let result = unsafe { bindings::ib_destroy_qp_user(raw, ptr::null_mut()) };
        if let Err(error) = to_result(result) {
            let (owner, num) = (resources.pd.owner_name(), self.num.load(Relaxed));
            pr_err!("cannot destroy QP {num} of {owner}: {error:?}\n");
            // What the queue pair points to must stay, `self` included.
            core::mem::forget(resources);
            // SAFETY: `self` lives in an `Arc` by the type invariants.
            core::mem::forget(Arc::clone(&*unsafe { borrow(self) }));
        }
    }
}

/// # Safety
///
/// `core` must outlive the result.
unsafe fn borrow(core: *const Core) -> ManuallyDrop<Arc<Core>> {
    // SAFETY: A `Core` lives in an `Arc`, and the reference that this claims is never dropped.
    ManuallyDrop::new(unsafe { Arc::from_raw(core) })
}

/// # Safety
///
/// `wc` must be the completion of a request whose `wr_cqe` is a [`Ticket`].
unsafe extern "C" fn done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: ib_core passes a valid completion.
    let wc = unsafe { &*wc };
    // SAFETY: Completions of kernel queues carry `wr_cqe`.
    let ticket = unsafe { wc.__bindgen_anon_1.wr_cqe }.cast::<Ticket>();
    // SAFETY: A ticket starts with its `ib_cqe`, and stays in its slot until it is completed.
    let ticket = unsafe { ticket.read() };
    // SAFETY: The ticket's pass holds up the drain.
    let core = unsafe { borrow(ticket.core) };
    // SAFETY: The pass was lent when the request was posted, and a request completes once.
    if let Ok(open) = core.open(unsafe { core.gate.reclaim() }) {
        let completion = Completion::from_raw(wc, ticket.is_recv, core.qp_type == QpType::Ud);
        if !completion.is_ok() && core.gate.is_open() {
            // The handler's `Id::close` orders this before whoever sees the id closing.
            core.failed.store(true, Relaxed);
        }
        // SAFETY: The consumer is the queue pair's, and the request has just completed.
        unsafe {
            open.consumer
                .complete(&core, ticket.is_recv, ticket.index, &completion)
        };
    };
}

/// # Safety
///
/// `event` must be valid, and `context` the [`Core`] of a queue pair that is not yet destroyed.
unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: A `Core` outlives its queue pair, and drivers finish events before that is destroyed.
    let core = unsafe { borrow(context.cast()) };
    // SAFETY: By the safety requirements.
    let event = QpEvent::from_raw(unsafe { (*event).event });
    if let Ok(open) = core.enter() {
        // SAFETY: The consumer is the queue pair's.
        unsafe { open.consumer.event(&core, event) };
    };
}
