// SPDX-License-Identifier: GPL-2.0

//! What all handles of a shared receive queue share, from its creation to its end.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    membership::{
        done, //
        Members,
    }, //
    *,
};

/// The part of a shared receive queue that depends on the consumer's types.
pub(crate) trait SrqCallbacks: Send + Sync {
    /// Hands the buffer in `slot` to the handler.
    ///
    /// # Safety
    ///
    /// `self` belongs to `srq`. The slot is posted there, and the device is done with its request.
    unsafe fn give_back(&self, srq: &Arc<SrqInner>, slot: &RecvSlot);

    /// # Safety
    ///
    /// `self` belongs to `srq`.
    unsafe fn event(&self, srq: &Arc<SrqInner>, event: SrqEvent);
}

const EVENTS: [(u32, SrqEvent); 2] = [
    (
        bindings::ib_event_type_IB_EVENT_SRQ_LIMIT_REACHED,
        SrqEvent::LimitReached,
    ),
    (bindings::ib_event_type_IB_EVENT_SRQ_ERR, SrqEvent::Error),
];

/// # Invariants
///
/// - Its hook keeps it until it has ended.
/// - `raw` is null, or a shared receive queue in the domain of `parts`. It and the slots of `queue` go
///   when it is closing, no member is left, the gate has closed and the queue's lock has then been free.
/// - `parts` are only read until the gate has closed. Then they are the work item's.
#[pin_data]
pub(crate) struct SharedQueue {
    raw: Atomic<*mut bindings::ib_srq>,
    parts: UnsafeCell<Option<(Arc<dyn SrqCallbacks>, Pd)>>,
    /// The address of the protection domain and the type of the buffers, to be compared.
    identity: (usize, TypeId),
    pub(super) depth: u32,
    #[pin]
    pub(super) dma: Dma,
    #[pin]
    pub(super) queue: RecvQueue,
    #[pin]
    pub(super) members: Members,
    /// Whether each of [`EVENTS`] waits for the handler.
    events: [Atomic<bool>; 2],
}

// SAFETY: Any task may call the verbs on `raw`, and the callbacks and their buffers are `Send`.
unsafe impl Send for SharedQueue {}
// SAFETY: By the type invariants the cell is written only when nobody reads it, and the queue has its locks.
unsafe impl Sync for SharedQueue {}

pub(crate) type SrqInner = Managed<SharedQueue>;

/// # Safety
///
/// `event` is valid, and `context` is the [`SrqInner`] of a queue that is not yet destroyed.
unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By its invariants it outlives its queue, and drivers finish events before that is
    // destroyed.
    let srq = unsafe { SrqInner::borrow(context) };
    // SAFETY: The driver passes a valid event.
    let event = unsafe { (*event).event };
    for ((raw, _), pending) in EVENTS.iter().zip(&srq.events) {
        if *raw == event && !pending.xchg(true, Full) {
            srq.wake();
        }
    }
}

impl SrqInner {
    /// Makes a queue for the storage of `callbacks`, whose code is in `consumer`. Sleeps.
    #[inline(never)]
    pub(super) fn create(
        pd: &Pd,
        (depth, sges): (u32, u32),
        callbacks: Arc<dyn SrqCallbacks>,
        (places, buffer): (Places, TypeId),
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        // SAFETY: `parts` keep the domain, and so its device, until the gate has closed and the queue is empty.
        let dma = unsafe { Dma::new(pd.as_ptr()) };
        let this = Self::new(new_work!("Srq::work"), |this| {
            try_pin_init!(SharedQueue {
                raw: Atomic::new(ptr::null_mut()),
                parts: UnsafeCell::new(Some((callbacks, pd.clone()))),
                identity: (pd.as_ptr().addr(), buffer),
                dma <- dma,
                queue <- RecvQueue::new((depth, sges), true, places, (done, this)),
                members <- Members::new(),
                depth,
                events: [Atomic::new(false), Atomic::new(false)],
            })
        })?;
        this.start(consumer, || {
            // After a failure, its drop closes the queue.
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
            // INVARIANT: It was made in that domain.
            this.raw.store(raw, Release);
            Ok(handle)
        })
    }

    /// Returns the `ib_srq`, which a membership keeps.
    #[inline(always)]
    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_srq {
        read_once(&self.raw)
    }

    /// Returns it, or fails with `ESHUTDOWN` once the queue is closing.
    #[inline(always)]
    pub(super) fn admit(&self) -> Result<*mut bindings::ib_srq> {
        (!self.is_closing()).then(|| self.as_ptr()).ok_or(ESHUTDOWN)
    }

    /// Returns whether it is in `pd`, and its buffers are of the type `buffer`.
    pub(crate) fn serves(&self, pd: *mut bindings::ib_pd, buffer: TypeId) -> bool {
        self.identity == (pd.addr(), buffer)
    }

    /// Calls `f` with the callbacks, unless the queue has ended.
    pub(super) fn with_callbacks(&self, f: impl FnOnce(&dyn SrqCallbacks)) {
        let Ok(_open) = self.dma.gate.enter() else {
            return;
        };
        // SAFETY: By the type invariants the cell is only read until the gate has closed.
        if let Some((callbacks, _)) = unsafe { &*self.parts.get() } {
            f(&**callbacks);
        }
    }

    fn deliver_events(self: &Arc<Self>) {
        for ((_, event), pending) in EVENTS.iter().zip(&self.events) {
            if pending.xchg(false, Full) && !self.is_closing() {
                // SAFETY: They are this queue's.
                self.with_callbacks(|callbacks| unsafe { callbacks.event(self, *event) });
            }
        }
    }

    /// Closes the queue pairs and, once none is left, ends the queue.
    fn end(self: &Arc<Self>) {
        if !self.members.close_all() {
            return;
        }
        let _hook = self.take_hook();
        self.dma.gate.close();
        // SAFETY: The gate has closed, so by the type invariants the cell is this work item's.
        let Some((callbacks, pd)) = unsafe { &mut *self.parts.get() }.take() else {
            return;
        };
        // This waits for a post that is under way.
        self.queue.occupancy();
        let raw = self.raw.xchg(ptr::null_mut(), Full);
        // SAFETY: By the type invariants `raw` was a valid queue, which is now ours alone.
        let destroy = || unsafe { bindings::ib_destroy_srq_user(raw, ptr::null_mut()) };
        if let Err(error) = to_result(if raw.is_null() { 0 } else { destroy() }) {
            let owner = pd.owner_name();
            pr_err!("cannot destroy an SRQ of {owner}: {error:?}. It and its buffers are leaked\n");
            mem::forget((pd, self.clone()));
            // SAFETY: It has no preconditions.
            return unsafe { bindings::pin_this_module() };
        }
        // SAFETY: They are this queue's, whose destruction has ended the device's access.
        let give_back = |slot: &RecvSlot| unsafe { callbacks.give_back(self, slot) };
        // SAFETY: No post is admitted, and each member's completions were swept before it left.
        unsafe { self.queue.slots.flush(give_back) };
        // SAFETY: No post is admitted, and no completion is left.
        unsafe { self.queue.slots.free() };
    }
}

impl Tend for SharedQueue {
    const PURPOSE: Purpose = Purpose::Handlers;

    fn tend(this: &Arc<SrqInner>) {
        explain(fmt!("the callbacks of an SRQ"), || {
            match this.is_closing() {
                false => this.deliver_events(),
                true => this.end(),
            }
        });
    }
}
