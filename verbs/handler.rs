// SPDX-License-Identifier: GPL-2.0

//! Hands the buffers of a queue pair back to its consumer.

use super::{
    qp_inner::{
        Occupancy,
        QpInner,
        Requests,
        Side, //
    },
    recv_queue::RecvQueue,
    send_queue::{
        Aids,
        Kind,
        Request,
        SendQueue, //
    },
    Completion,
    Qp,
    QpEvent,
    QpInit,
    RecvBuffer,
    SendBuffer, //
};
use crate::sys::handle::Close;
use core::{
    any::Any,
    mem::{
        self,
        ManuallyDrop, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The consumer's side of a queue pair.
///
/// The methods that take a buffer back run in the [`PollContext`](super::PollContext) of their completion queue, in the
/// order of posting, except that on iWARP an RDMA read can come late. Each may post, close the queue
/// pair or drop handles to it. The queue pair lets go of its handler when it has been drained, so a
/// handler may hold the handles that keep it open as long as something calls `close`.
///
/// Buffers that a dead device keeps come back from the task that drains the queue pair, which for
/// [`Softirq`](super::PollContext::Softirq) turns softirqs off meanwhile. That task also drops the handler. Like
/// ib_core's pollers it serves memory reclaim, and so must not flush an ordinary workqueue.
pub trait Handler: Send + Sync + Sized + 'static {
    /// What is sent, and what owns the memory of an RDMA read or write.
    type SendBuffer: SendBuffer;
    /// What is received into.
    type RecvBuffer: RecvBuffer;

    /// Takes back the buffer of a send, as `ib_cqe.done` does.
    fn sent(&self, qp: &Qp<Self>, buffer: Self::SendBuffer, completion: &Completion);

    /// Takes back the buffer of a receive, as `ib_cqe.done` does.
    ///
    /// This can happen before the connection manager reports the connection as established.
    fn received(&self, qp: &Qp<Self>, buffer: Self::RecvBuffer, completion: &Completion);

    /// Takes back the buffer of [`Qp::post_read`] or [`Qp::post_read_into`]. By default
    /// [`Self::sent`] does.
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

#[pin_data]
pub(super) struct Queues<H: Handler> {
    pub(super) handler: Arc<H>,
    #[pin]
    pub(super) sends: SendQueue<H::SendBuffer>,
    #[pin]
    pub(super) recvs: RecvQueue<H::RecvBuffer>,
}

impl<H: Handler> Queues<H> {
    pub(super) fn new(handler: Arc<H>, init: &QpInit<'_>) -> Result<Arc<Self>> {
        Arc::pin_init(
            try_pin_init!(Self {
                handler,
                sends <- SendQueue::new(init.send_depth, init.transfers.count),
                recvs <- RecvQueue::new(init.own_recv_depth(), init.recv_sges),
            }),
            GFP_KERNEL,
        )
    }

    #[inline(always)]
    fn give_back(
        &self,
        qp: &Qp<H>,
        request: Request<H::SendBuffer>,
        aids: &mut Aids,
        completion: &Completion,
    ) {
        if let Some(transfer) = aids.transfer.take() {
            self.sends.reclaim(transfer);
        }
        aids.mappings = None;
        aids.ah = None;
        let (kind, buffer) = match request {
            Request::Buffer(kind, buffer) => (kind, buffer),
            Request::Region(request) => return request.finish(completion.is_ok()),
        };
        match kind {
            Kind::Send => self.handler.sent(qp, buffer, completion),
            Kind::Read => self.handler.read_done(qp, buffer, completion),
            Kind::Write => self.handler.write_done(qp, buffer, completion),
        }
    }
}

impl<H: Handler> Requests for Queues<H> {
    unsafe fn sent(&self, inner: &Arc<QpInner>, slot: Option<u32>, completion: &Completion) {
        // SAFETY: The caller vouches that `self`, a `Queues<H>`, belongs to `inner`.
        let qp = unsafe { Qp::from_inner(inner) };
        let close = || inner.as_arc_borrow().close();
        // It is empty again at the end.
        let aids = &mut ManuallyDrop::new(Aids::default());
        // SAFETY: The caller vouches for the completion, and `give_back` first empties `aids`.
        while let Some(ended) = unsafe { self.sends.take_ended(slot, completion, aids, close) } {
            let (request, is_own) = ended;
            let outcome = match is_own || completion.is_ok() {
                true => completion,
                false => &Completion::FLUSHED,
            };
            self.give_back(qp, request, aids, outcome);
            if is_own {
                break;
            }
        }
        if self.sends.take_wanted() && !inner.is_closing() {
            self.handler.send_room(qp);
        }
    }

    unsafe fn received(
        &self,
        qp: &Arc<QpInner>,
        shared: Option<&dyn Any>,
        slot: u32,
        completion: &mut Completion,
    ) {
        let queue = shared.map_or(Some(&self.recvs), |shared| shared.downcast_ref());
        // SAFETY: The caller vouches that the device is done with this slot.
        let taken = queue.and_then(|queue| unsafe { queue.take(Some(slot)) });
        if let Some((buffer, len)) = taken {
            completion.limit(len);
            qp.note_receive(completion);
            // SAFETY: The caller vouches that `self`, a `Queues<H>`, belongs to `qp`.
            let qp = unsafe { Qp::from_inner(qp) };
            self.handler.received(qp, buffer, completion);
        }
    }

    unsafe fn event(&self, qp: &Arc<QpInner>, event: QpEvent) {
        // SAFETY: The caller vouches that `self`, a `Queues<H>`, belongs to `qp`.
        self.handler.event(unsafe { Qp::from_inner(qp) }, event);
    }

    fn occupancy(&self, side: Side) -> Occupancy {
        if side == Side::Send {
            return self.sends.occupancy();
        }
        let (posted, depth) = self.recvs.fill();
        Occupancy {
            depth,
            posted,
            held: 0,
        }
    }

    fn wake(&self) {
        self.sends.wake();
    }

    unsafe fn flush_oldest(&self, qp: &Arc<QpInner>, side: Side) -> bool {
        // SAFETY: The caller vouches that `self`, a `Queues<H>`, belongs to `qp`.
        let qp = unsafe { Qp::from_inner(qp) };
        let aids = &mut Aids::default();
        match side {
            // SAFETY: The caller vouches that the queue pair is destroyed, and `give_back` first
            // empties `aids`.
            Side::Send => unsafe { self.sends.take_oldest(aids) }
                .map(|(it, status)| self.give_back(qp, it, aids, &Completion::of(status))),
            // SAFETY: The caller vouches that the queue pair is destroyed.
            Side::Recv => unsafe { self.recvs.take(None) }
                .map(|(buffer, _)| self.handler.received(qp, buffer, &Completion::FLUSHED)),
        }
        .is_some()
    }

    fn leak(&self) {
        let aids = &mut Aids::default();
        // SAFETY: Neither is dropped.
        while let Some((request, _)) = unsafe { self.sends.take_oldest(aids) } {
            mem::forget(mem::take(aids));
            match request {
                Request::Buffer(_, buffer) => mem::forget(buffer),
                Request::Region(request) => request.leak(),
            }
        }
        self.recvs.leak();
    }
}
