// SPDX-License-Identifier: GPL-2.0

//! What ib_core and the driver call for a queue pair: completions and events.
//!
//! The completions of one queue come one at a time: ib_core polls a completion queue from one work item
//! or softirq, and a direct poll, a sweep and a drain each keep the others out.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    handler::Callbacks,
    inner::*,
    state::*, //
    *,
};

const SUCCESS: u32 = bindings::ib_wc_status_IB_WC_SUCCESS;

type Parts<'a, E> = (&'a bindings::ib_wc, &'a Slot<E>, ManuallyDrop<Arc<QpInner>>);

/// Returns a completion with its slot and its queue pair, unless that takes no more.
///
/// # Safety
///
/// `wc` is a completion, just polled, of a request whose `wr_cqe` is such a slot of a [`QpInner`].
#[inline(always)]
unsafe fn parts<'a, E>(wc: *mut bindings::ib_wc) -> Option<Parts<'a, E>> {
    // SAFETY: ib_core passes a valid completion.
    let wc = unsafe { &*wc };
    // SAFETY: By the invariants of `QueuePair` a slot lasts as long as the resources. They are released
    // when no completion is being handled and, if one could come that late, after a sweep.
    let slot = unsafe { Slot::of(wc) };
    // SAFETY: By those invariants the queue pair lasts as long.
    let qp = unsafe { QpInner::borrow(slot.owner) };
    qp.state.get().takes_completions().then_some((wc, slot, qp))
}

impl QpInner {
    /// Calls `handle`, for which the teardown waits. The queue pair can be freed when this returns.
    #[inline(always)]
    fn complete<E, P>(self: &Arc<Self>, slots: &Slots<E, P>, handle: impl FnOnce()) {
        slots.begin_completion();
        handle();
        match self.is_closing() {
            false => slots.end_completion(),
            true => self.complete_closing(slots),
        }
    }

    #[cold]
    #[inline(never)]
    fn complete_closing<E, P>(self: &Arc<Self>, slots: &Slots<E, P>) {
        let this = self.clone();
        slots.end_completion();
        this.progress.ring();
    }

    /// # Safety
    ///
    /// The caller is inside [`Self::complete`], and has a slot that is posted. Or else it has had the
    /// lock of the send queue there, or has released a slot, and has then seen the queue pair open.
    #[inline(always)]
    unsafe fn callbacks(&self) -> &dyn Callbacks {
        // SAFETY: By the type invariants the cell is only read until that completion has been handled.
        let callbacks = unsafe { &*self.callbacks.get() };
        // SAFETY: Only the work item empties it.
        unsafe { callbacks.as_deref().unwrap_unchecked() }
    }

    /// Ends the request in `slot`.
    ///
    /// # Safety
    ///
    /// The send queue has given the caller that slot to end, and `callbacks` are this queue pair's.
    #[inline(always)]
    pub(super) unsafe fn end_send(
        self: &Arc<Self>,
        callbacks: &dyn Callbacks,
        slot: &SendSlot,
        completion: &Completion,
    ) {
        // SAFETY: The caller vouches for the slot.
        match unsafe { SendQueue::kind(slot) } {
            // SAFETY: The caller vouches for both, and this kind has a buffer.
            Kind::Send | Kind::Read | Kind::Write => unsafe {
                callbacks.sent(self, slot, completion)
            },
            // SAFETY: The caller vouches for the slot.
            kind => unsafe { self.end_for_pool(slot, kind, completion.is_ok()) },
        }
    }

    /// # Safety
    ///
    /// As for [`Self::end_send`]. `kind` is that of the slot, and is a pool's.
    #[inline(never)]
    unsafe fn end_for_pool(&self, slot: &SendSlot, kind: Kind, is_ok: bool) {
        // SAFETY: The caller vouches for the slot, which has no buffer.
        unsafe { self.sends.take::<()>(slot) };
        let (Some(pool), Kind::Registration(index) | Kind::Invalidation(index)) =
            (&self.regions, kind)
        else {
            return;
        };
        match (pool.place(index), kind) {
            (Some(place), Kind::Registration(_)) => {
                pool.settle(place, mr::Input::Registered(is_ok), || Some(()))
            }
            (Some(place), _) => pool.settle(place, mr::Input::Invalidated(is_ok), || Some(())),
            (None, _) => {}
        }
    }

    /// Takes the failure of a request, or without a slot the drain's marker.
    ///
    /// # Safety
    ///
    /// The caller is inside [`Self::complete`] for the send queue, with this completion of `slot`.
    #[cold]
    unsafe fn send_failed(self: &Arc<Self>, slot: Option<&SendSlot>, wc: &bindings::ib_wc) {
        let end = |slot: &SendSlot, completion: &Completion| {
            // SAFETY: The slot is posted.
            let callbacks = unsafe { self.callbacks() };
            // SAFETY: The send queue has given it to this closure.
            unsafe { self.end_send(callbacks, slot, completion) }
        };
        // SAFETY: The caller vouches for that.
        unsafe { self.sends.failed(self, slot, self.note_failure(wc), end) };
    }

    /// Reads a failure, and notes it for the id. The handler's `Id::close` comes after this.
    #[cold]
    fn note_failure(&self, wc: &bindings::ib_wc) -> Completion {
        // A flush on one queue can be handled ahead of its cause on the other.
        for lesser in [Status::Success, Status::Flushed]
            .iter()
            .filter(|_| !self.is_closing())
        {
            let _ = self.failure.cmpxchg(lesser.to_raw(), wc.status, Relaxed);
        }
        Completion::of_failure(wc)
    }

    /// Hands the buffer in `slot` to the handler. A key that the message has invalidated goes to the
    /// pool, and a foreign one fails the receive.
    ///
    /// # Safety
    ///
    /// As for [`Callbacks::received`], and `wc` is the slot's completion.
    #[inline(always)]
    unsafe fn end_receive(
        self: &Arc<Self>,
        callbacks: &dyn Callbacks,
        queue: &RecvQueue,
        slot: &RecvSlot,
        wc: &bindings::ib_wc,
    ) {
        let (mut completion, mut held) = (Completion::SUCCESS, None);
        if wc.status != SUCCESS {
            completion = self.note_failure(wc);
        } else {
            // A message can overtake the news of its connection, and be answered at once.
            if !self.state.get().takes(Side::Send) {
                self.step(Input::Connected);
            }
            completion.read_receive(wc, self.sends.caps.is_datagram, &self.sends.domain);
            if let (Some(key), Some(pool)) = (completion.invalidated(), &self.regions) {
                held = pool
                    .invalidated_by_peer(key, self.serial, self.sends.caps.has_one_cq)
                    .map(|it| (pool, it));
                if held.is_none() {
                    completion = Completion::of(Status::RemoteInvalidRequest);
                }
            }
        }
        // SAFETY: The caller vouches for that.
        unsafe { callbacks.received(self, queue, slot, &mut completion) };
        // So a buffer that the handler has given up comes back now, and not from a work item.
        if let Some((pool, place)) = held {
            pool.settle(place, mr::Input::Release, || Some(()));
        }
    }
}

impl Member for QpInner {
    unsafe fn receive(
        self: Arc<Self>,
        queue: &RecvQueue,
        slot: &RecvSlot,
        wc: &bindings::ib_wc,
    ) -> bool {
        // SAFETY: By the invariants of `Open` they are its callbacks, and the caller vouches for the rest.
        let receive = |open: Open<'_>| unsafe { self.end_receive(open.callbacks, queue, slot, wc) };
        self.enter_closing().map(receive).is_ok()
    }
}

/// # Safety
///
/// As for [`parts`], with a slot of the send queue.
pub(super) unsafe extern "C" fn send_done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: The caller vouches for that.
    let Some((wc, slot, qp)) = (unsafe { parts(wc) }) else {
        return;
    };
    qp.complete(
        &qp.sends.slots,
        #[inline(always)]
        || {
            let end = |slot: &SendSlot| {
                // SAFETY: The slot is posted.
                let callbacks = unsafe { qp.callbacks() };
                // SAFETY: The send queue has given it to this closure.
                unsafe { qp.end_send(callbacks, slot, &Completion::SUCCESS) }
            };
            if wc.status != SUCCESS {
                // SAFETY: This is the slot's completion.
                unsafe { qp.send_failed(Some(slot), wc) };
            // SAFETY: This is the slot's completion, and no other of the queue is being handled.
            } else if !unsafe { qp.sends.succeeded(slot, end) } {
                return;
            }
            if qp.sends.take_wanted() && !qp.is_closing() {
                // SAFETY: A failure has had the lock, and a success has released a slot or found it posted.
                let callbacks = unsafe { qp.callbacks() };
                // SAFETY: They are this queue pair's.
                unsafe { callbacks.send_room(&qp) };
            }
        },
    );
}

/// # Safety
///
/// As for [`parts`], with a slot of the receive queue.
pub(super) unsafe extern "C" fn receive_done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: The caller vouches for that.
    let Some((wc, slot, qp)) = (unsafe { parts(wc) }) else {
        return;
    };
    qp.complete(
        &qp.recvs.slots,
        #[inline(always)]
        || {
            if qp.recvs.is_ended_by(slot, wc) {
                // SAFETY: The slot is posted.
                let callbacks = unsafe { qp.callbacks() };
                // SAFETY: This completion ends its request, and no other of the queue is being handled.
                unsafe { qp.end_receive(callbacks, &qp.recvs, slot, wc) };
            }
        },
    );
}

/// # Safety
///
/// As for [`parts`], with the slot of a chain's links.
pub(super) unsafe extern "C" fn link_done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: The caller vouches for that.
    if let Some((wc, _, qp)) = unsafe { parts::<()>(wc) }.filter(|it| it.0.status != SUCCESS) {
        // SAFETY: No other completion of the send queue is being handled.
        unsafe { qp.sends.link_failed(qp.note_failure(wc).status()) };
    }
}

/// # Safety
///
/// As for [`parts`], with one of the markers.
pub(super) unsafe extern "C" fn marker_done(_cq: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
    // SAFETY: The caller vouches for that.
    let Some((wc, slot, qp)) = (unsafe { parts::<()>(wc) }) else {
        return;
    };
    if ptr::eq(slot, &qp.markers[Side::Recv as usize]) {
        return qp.complete(&qp.recvs.slots, || _ = qp.step(Input::Marked(Side::Recv)));
    }
    qp.complete(&qp.sends.slots, || {
        // SAFETY: This is the completion of the send queue's marker.
        unsafe { qp.send_failed(None, wc) };
        qp.step(Input::Marked(Side::Send));
    });
}

/// # Safety
///
/// `event` is valid, and `context` is the [`QpInner`] of a queue pair that is not yet destroyed.
pub(super) unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
    // SAFETY: By the invariants of `QueuePair` it outlives its `ib_qp`, and drivers finish events
    // before that is destroyed.
    let qp = unsafe { QpInner::borrow(context) };
    // SAFETY: The driver passes a valid event.
    let event = unsafe { (*event).event };
    if event == bindings::ib_event_type_IB_EVENT_QP_LAST_WQE_REACHED && qp.sends.caps.has_srq {
        qp.step(Input::Marked(Side::Recv));
        return qp.progress.ring();
    }
    if let Ok(open) = qp.enter() {
        // SAFETY: By the invariants of `Open` the callbacks are this queue pair's.
        unsafe { open.callbacks.event(&qp, QpEvent::from_raw(event)) };
    };
}
