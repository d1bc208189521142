// SPDX-License-Identifier: GPL-2.0

//! An id's work item: it runs the consumer's handler, and in the end tears the id down.

use core::mem::take;

use kernel::{
    impl_has_work,
    prelude::*,
    sync::{
        atomic::Full,
        Arc, //
    },
    workqueue::WorkItem,
};

use super::{
    data::PrivateData,
    id::Owner,
    qp::QueuePair,
    shared::{
        Shared,
        Stage, //
    },
    CloseReason,
    ConnectRequest,
    ConnectResponse,
    ConnectionHandler,
    Event,
    Id,
    ListenHandler,
    Reply,
    RouteResolved, //
};
use crate::sys::bindings;

/// The callback of [`Endpoint::resolve_then`](super::Endpoint::resolve_then).
pub(super) trait Continuation: Send {
    fn resume(&mut self, route: Result<RouteResolved>);
}

impl<F: FnOnce(Result<RouteResolved>) + Send> Continuation for Option<F> {
    fn resume(&mut self, route: Result<RouteResolved>) {
        if let Some(callback) = self.take() {
            callback(route);
        }
    }
}

/// The consumer's code for an id.
pub(super) enum Handler {
    /// Keeps the id open until the route is resolved.
    Resolve(KBox<dyn Continuation>, Owner),
    Listen(KBox<dyn ListenHandler>),
    Connection(KBox<dyn ConnectionHandler>),
}

impl Handler {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        match (self, event) {
            (Self::Listen(handler), event) => handler.event(id, event),
            (Self::Connection(handler), event) => handler.event(id, event),
            (Self::Resolve(then, _), Event::Closing(reason)) => {
                then.resume(Err(reason.clone().into()));
            }
            (Self::Resolve(..), _) => {}
        }
    }
}

/// An event taken from the mailbox.
enum Letter {
    Request(ConnectRequest, PrivateData),
    Response(Reply),
    Established(Reply),
    Plain(Event<'static>),
}

impl_has_work! {
    impl HasWork<Self> for Shared { self.work }
}

impl WorkItem for Shared {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // Read first, so that whatever came before the close is delivered before it. A later close
        // queues this work again.
        let reason = this.is_closing().then(|| this.reason());
        let id = Id(this);

        if id.0.notify.xchg(false, Full) {
            if let Ok(locked) = id.0.lock() {
                // It fails if the handshake has finished meanwhile, which is as good.
                // SAFETY: The id is valid, and the call checks its state.
                unsafe {
                    bindings::rdma_notify(
                        locked.as_ptr(),
                        bindings::ib_event_type_IB_EVENT_COMM_EST,
                    )
                };
            }
        }
        deliver(&id);
        if let Some(reason) = reason.filter(|_| id.0.begin_teardown()) {
            tear_down(&id, &reason);
        }
    }
}

fn deliver(id: &Id) {
    let mut mailbox = id.0.mailbox.lock();
    let (handler, stage) = (mailbox.handler.take(), mailbox.stage);
    drop(mailbox);

    let mut handler = match handler {
        None => return,
        Some(Handler::Resolve(mut then, owner)) if stage >= Stage::Routed && !id.is_closed() => {
            // The callback may install the next handler.
            return then.resume(Ok(RouteResolved(owner)));
        }
        Some(handler @ Handler::Resolve(..)) => {
            id.0.mailbox.lock().handler = Some(handler);
            return;
        }
        Some(handler) => handler,
    };
    while let Some(letter) = next_letter(&id.0) {
        match letter {
            Letter::Request(request, data) => {
                if let (Handler::Listen(handler), false) = (&mut handler, request.is_closed()) {
                    handler.request(request, data.as_slice());
                }
            }
            Letter::Response(reply) => {
                let response = ConnectResponse::new(id.clone(), &reply);
                handler.event(id, Event::Response(response, &reply));
            }
            Letter::Established(reply) => handler.event(id, Event::Established(&reply)),
            Letter::Plain(event) => handler.event(id, event),
        }
    }
    id.0.mailbox.lock().handler = Some(handler);
}

fn next_letter(shared: &Shared) -> Option<Letter> {
    let mut mailbox = shared.mailbox.lock();
    let closing = shared.is_closing();
    // A connection that the peer ended at once was established all the same.
    let unwanted = closing && matches!(mailbox.reason, None | Some(CloseReason::Local));
    if !mailbox.awaited && !unwanted {
        if let Some(reply) = mailbox.established.take() {
            return Some(Letter::Established(reply));
        }
    }
    if closing {
        None
    } else if let Some(reply) = mailbox.response.take() {
        Some(Letter::Response(reply))
    } else if take(&mut mailbox.addr_change) {
        Some(Letter::Plain(Event::AddrChange))
    } else if take(&mut mailbox.unreachable) {
        Some(Letter::Plain(Event::Unreachable))
    } else {
        let (request, data) = mailbox.requests.remove(0).ok()?;
        Some(Letter::Request(request, data))
    }
}

fn tear_down(id: &Id, reason: &CloseReason) {
    let shared = &id.0;
    let mut handler = shared.mailbox.lock().handler.take();
    if let Some(handler) = &mut handler {
        handler.event(id, Event::Closing(reason));
    }

    destroy_id(shared);

    // The QP goes after the id: rdma_cm uses it until then, and iw_cm holds a reference that
    // destroying it would wait for. It stays in the mailbox while it drains, for `wait_closed`.
    let attachment = shared
        .mailbox
        .lock()
        .qp
        .as_ref()
        .and_then(QueuePair::attachment);
    if let Some(attachment) = attachment {
        attachment.drain();
    }
    let mut mailbox = shared.mailbox.lock();
    let leftovers = (mailbox.qp.take(), take(&mut mailbox.requests));
    if !mailbox.awaited {
        mailbox.established = None;
    }
    drop(mailbox);
    drop(leftovers);
    drop(handler);

    shared.leave_backlog();
    let ties = take(&mut shared.mailbox.lock().ties);
    shared.destroyed.complete_all();
    drop(ties);
}

fn destroy_id(shared: &Shared) {
    let raw = {
        let _calls = shared.calls.lock();
        shared.raw.xchg(core::ptr::null_mut(), Full)
    };
    if raw.is_null() {
        return;
    }
    let connected = shared.mailbox.lock().prepare_disconnect();
    if connected {
        // It fails only if the connection has ended already.
        // SAFETY: The id is valid, and no other call can reach it any more.
        unsafe { bindings::rdma_disconnect(raw) };
    }
    // This rejects what is unanswered and leaves a multicast group. On iWARP it waits for a
    // handshake to end.
    // SAFETY: The id is valid and ours alone, and this is not its handler.
    unsafe { bindings::rdma_destroy_id(raw) };
}
