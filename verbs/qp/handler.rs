// SPDX-License-Identifier: GPL-2.0

//! Hands the buffers of a queue pair back to its consumer.

use super::{
    inner::QpInner, //
    *,
};

/// The consumer's side of a queue pair.
///
/// The methods that take a buffer back run in the [`PollContext`](crate::verbs::PollContext) of their completion queue, in the
/// order of posting, except that on iWARP an RDMA read can come late. Each may post, close the queue
/// pair or drop handles to it. The queue pair lets go of its handler when it has been drained, so a
/// handler may hold the handles that keep it open as long as something calls `close`.
///
/// Buffers that a dead device keeps come back from the task that drains the queue pair, which for
/// [`Softirq`](crate::verbs::PollContext::Softirq) turns softirqs off meanwhile. That task also drops the handler. Like
/// ib_core's pollers it serves memory reclaim, and so must not flush an ordinary workqueue.
pub trait Handler: Send + Sync + Sized + 'static {
    /// What the send queue is given: what is sent, and what owns the memory of an RDMA read or write.
    ///
    /// Only [`Qp::post_send`] needs it to be a [`SendBuffer`](crate::verbs::SendBuffer).
    type SendBuffer: Send + 'static;
    /// What is received into.
    type RecvBuffer: RecvBuffer;

    /// Takes back the buffer of a send, as `ib_cqe.done` does.
    fn sent(&self, qp: &Qp<Self>, buffer: Self::SendBuffer, completion: &Completion);

    /// Takes back the buffer of a receive, as `ib_cqe.done` does.
    ///
    /// This can happen before the connection manager reports the connection as established.
    fn received(&self, qp: &Qp<Self>, buffer: Self::RecvBuffer, completion: &Completion);

    /// Takes back the buffer of [`Qp::post_read`]. By default [`Self::sent`] does.
    fn read_done(&self, qp: &Qp<Self>, buffer: Self::SendBuffer, completion: &Completion) {
        self.sent(qp, buffer, completion);
    }

    /// Takes back the buffer of [`Qp::post_write`]. By default [`Self::sent`] does.
    fn write_done(&self, qp: &Qp<Self>, buffer: Self::SendBuffer, completion: &Completion) {
        self.sent(qp, buffer, completion);
    }

    /// Hears that a request has left the send queue since one was refused with `ENOBUFS`.
    ///
    /// It is the time to post what waits. Another refusal brings another call. It runs as
    /// [`Self::sent`] does, and so perhaps before the refused call has returned: post and add to the
    /// waiting under one lock.
    fn send_room(&self, _qp: &Qp<Self>) {}

    /// Hears of an event, as the `event_handler` of `struct ib_qp_init_attr` does.
    ///
    /// Runs in any context, perhaps under the driver's locks: it must neither sleep nor post.
    fn event(&self, _qp: &Qp<Self>, _event: QpEvent) {}
}

/// The part of a queue pair that depends on the consumer's types. Each method needs `self` to belong to
/// `qp`, and one that is given a slot needs the device to be done with the request that is posted there.
pub(crate) trait Callbacks: Send + Sync {
    /// # Safety
    ///
    /// As above. The slot has a buffer, and the caller handles the completions of the send queue.
    unsafe fn sent(&self, qp: &Arc<QpInner>, slot: &SendSlot, completion: &Completion);

    /// # Safety
    ///
    /// As above. The slot is of `queue`, which is the queue pair's own or its shared one, and the caller
    /// handles its completions.
    unsafe fn received(
        &self,
        qp: &Arc<QpInner>,
        queue: &RecvQueue,
        slot: &RecvSlot,
        completion: &mut Completion,
    );

    /// # Safety
    ///
    /// As above.
    unsafe fn send_room(&self, qp: &Arc<QpInner>);

    /// # Safety
    ///
    /// As above.
    unsafe fn event(&self, qp: &Arc<QpInner>, event: QpEvent);
}

pub(super) struct Typed<H: Handler> {
    pub(super) handler: Arc<H>,
    pub(super) _storage: (Storage<H::SendBuffer>, Storage<H::RecvBuffer>),
}

impl<H: Handler> Callbacks for Typed<H> {
    unsafe fn sent(&self, inner: &Arc<QpInner>, slot: &SendSlot, completion: &Completion) {
        // SAFETY: The caller vouches that `self`, a `Typed<H>`, belongs to `inner`.
        let qp = unsafe { Qp::from_inner(inner) };
        // SAFETY: The caller vouches for the slot.
        let kind = unsafe { SendQueue::kind(slot) };
        // SAFETY: The caller vouches for the slot, whose buffer is in our storage.
        let buffer = unsafe { inner.sends.take(slot) };
        match kind {
            Kind::Read => self.handler.read_done(qp, buffer, completion),
            Kind::Write => self.handler.write_done(qp, buffer, completion),
            _ => self.handler.sent(qp, buffer, completion),
        }
    }

    unsafe fn received(
        &self,
        qp: &Arc<QpInner>,
        queue: &RecvQueue,
        slot: &RecvSlot,
        completion: &mut Completion,
    ) {
        // SAFETY: The caller vouches for the slot. The type of a shared queue was checked at the creation.
        let (buffer, len) = unsafe { queue.take(slot) };
        completion.limit(len);
        // SAFETY: The caller vouches that `self`, a `Typed<H>`, belongs to `qp`.
        let qp = unsafe { Qp::from_inner(qp) };
        self.handler.received(qp, buffer, completion);
    }

    unsafe fn send_room(&self, qp: &Arc<QpInner>) {
        // SAFETY: The caller vouches that `self`, a `Typed<H>`, belongs to `qp`.
        self.handler.send_room(unsafe { Qp::from_inner(qp) });
    }

    unsafe fn event(&self, qp: &Arc<QpInner>, event: QpEvent) {
        // SAFETY: The caller vouches that `self`, a `Typed<H>`, belongs to `qp`.
        self.handler.event(unsafe { Qp::from_inner(qp) }, event);
    }
}
