// SPDX-License-Identifier: GPL-2.0

//! The passive side: listeners and their requests.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use core::net::SocketAddr;

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    task::might_sleep, //
};

use super::{
    answer::AnswerError,
    connection::Connection,
    endpoint::Bound,
    event::{
        as_event,
        ConnectionHandler,
        Event,
        ForConnection, //
    },
    id::{
        self,
        deref_to_id,
        vacating,
        Backlog,
        Handler,
        Id,
        IdInner,
        OpenId,
        Pending,
        Role, //
    },
    proto::{
        ConnParams,
        PeerParams,
        RejectReason,
        SetupMessage, //
    },
};
use crate::{
    sys::{
        bindings,
        callback,
        sched, //
    },
    verbs::{
        self,
        Qp,
        QpInit,
        Quirks, //
    },
};

/// Receives the requests of a listener, in the same context as a [`ConnectionHandler`].
pub trait ListenHandler: Send + 'static {
    /// Handles `RDMA_CM_EVENT_CONNECT_REQUEST`. The request may be kept and answered later.
    ///
    /// InfiniBand and RoCE pad `private_data` with zeros.
    fn request(&mut self, request: ConnectRequest, private_data: &[u8]);

    /// Hears of `count` requests that were rejected since the last call, because the backlog was full or
    /// memory was short. `last_peer` sent the last, unless that was no IP address.
    ///
    /// It is called when no request is waiting, and not at all if the listener closes before that.
    /// This crate does not log what a peer can cause.
    fn overflowed(&mut self, _count: u32, _last_peer: Option<SocketAddr>) {}

    /// Handles [`Event::AddrChange`] and [`Event::Closing`] of the listener itself.
    fn event(&mut self, _id: &Id, _event: Event<'_>) {}
}

/// Hands the events of the mailbox to a [`ListenHandler`].
struct ForListener<H>(H);

impl<H: ListenHandler> Handler for ForListener<H> {
    fn deliver(&mut self, id: &Arc<IdInner>, event: id::Event) {
        let id = Id::from_inner(id);
        match event {
            id::Event::Request(Pending {
                id: request,
                params,
                data,
            }) => {
                if !request.is_closing() {
                    let request = ConnectRequest {
                        id: request,
                        params,
                    };
                    self.0.request(request, data.as_slice());
                }
            }
            id::Event::Overflow((count, peer)) => self.0.overflowed(count, peer),
            other => as_event(id, other, |event| self.0.event(id, event)),
        }
    }
}

impl Bound {
    /// Starts listening: `rdma_listen`. Sleeps.
    ///
    /// At most `backlog` requests are pending, from their arrival until they are accepted or their
    /// id is destroyed. Further ones are rejected at once with [`RejectReason::NO_RESOURCES`], and
    /// `handler` only [hears their number](ListenHandler::overflowed). A backlog outside 1 to
    /// [`Listener::MAX_BACKLOG`] is `EINVAL`.
    pub fn listen<H: ListenHandler>(self, backlog: u32, handler: H) -> Result<Listener> {
        // From here on a failure waits until the port is free again.
        let listener = Listener(self.0);
        if !(1..=Listener::MAX_BACKLOG).contains(&backlog) {
            return Err(EINVAL);
        }
        let inner = &listener.0;
        inner.install(ForListener(handler), Role::Listen(Backlog::new(backlog)?))?;

        // iw_cm drops what exceeds its own backlog without a word, so that one is never small.
        let backlog = backlog.max(Listener::MIN_TRANSPORT_BACKLOG) as c_int;
        let id = inner.lock()?.lock_handler();
        // rdma_cm would reject every request.
        if id.is_datagram() && id.local_ib_addr().is_some_and(|it| it.gid.is_zero()) {
            return Err(EINVAL);
        }
        inner.note_listening(&id);
        drop(id);
        // The handler mutex is not held: a failed wildcard listen destroys other ids.
        let id = inner.lock()?;
        // SAFETY: The id is valid by the invariants of `CallGuard`, and is bound.
        let result = to_result(unsafe { bindings::rdma_listen(id.as_ptr(), backlog) });
        drop(id);
        result.map_err(|error| inner.fail(error.into()))?;
        Ok(listener)
    }
}

/// A listening id.
///
/// Dropping it closes it, and sleeps until its handler is gone and its port is free. Inside any
/// callback of this crate the drop does not wait, and a bind in that callback waits for the port
/// instead. Connections and delivered requests outlive their listener.
///
/// A listener on a wildcard address follows devices as they come and go. Any other closes with its
/// device.
#[must_use = "dropping a listener closes it"]
pub struct Listener(OpenId);
deref_to_id!(Listener, 0);

impl Listener {
    /// The largest backlog.
    pub const MAX_BACKLOG: u32 = 4096;

    const MIN_TRANSPORT_BACKLOG: u32 = 128;

    /// Tells whether its IP address has been deleted, or has moved to another netdev or port. Sleeps.
    ///
    /// rdma_cm has no event for that, and goes on listening where the address was. To follow the
    /// address, drop the listener and bind another. A wildcard or a closed listener gives `false`.
    pub fn has_lost_address(&self) -> bool {
        let id = self.0.lock();
        id.is_ok_and(|id| id.lock_handler().has_lost_address())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        might_sleep();
        if !callback::in_any() {
            self.close();
            // It fails only in a callback, or while the id is open.
            let _ = self.wait_closed();
        } else {
            vacating::add(&self.0);
            self.close();
        }
    }
}

/// A peer's request to connect: `RDMA_CM_EVENT_CONNECT_REQUEST`.
///
/// It can be answered later and from any task. Dropping it, in any context, rejects it. If the
/// peer or the device goes away first, answering fails with [`AnswerError::Failed`].
pub struct ConnectRequest {
    id: OpenId,
    params: PeerParams,
}
deref_to_id!(ConnectRequest, id);

impl ConnectRequest {
    /// Returns what the peer asked for. Any context.
    pub fn params(&self) -> &PeerParams {
        &self.params
    }

    /// As [`RouteResolved::create_qp`](super::RouteResolved::create_qp). Sleeps.
    ///
    /// Receives that are posted before the accept may complete before it is established.
    pub fn create_qp<H: verbs::Handler>(
        &mut self,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Qp<H>> {
        self.id.create_qp(init, handler)
    }

    /// Accepts with a QP of the caller's own: `rdma_conn_param.qp_num`. Sleeps.
    ///
    /// The caller takes it through its states with [`Id::qp_attr`](super::Id::qp_attr) before the
    /// accept: to `Rts` on InfiniBand and RoCE, and to `Init` on iWARP. An RC QP serves one id
    /// (`EBUSY`) and a UD QP any number. A QP of another type or device is `EINVAL`.
    pub fn use_qp<H: verbs::Handler>(&mut self, qp: &Qp<H>) -> Result {
        self.id.use_qp(qp)
    }

    /// Accepts the request: `rdma_accept`. Sleeps.
    ///
    /// `handler` and the QP's handler can be called before this returns.
    ///
    /// No QP or bad parameters give `EINVAL`. That and `ENOMEM` hand the request back and drop
    /// `handler` unused. If rdma_cm fails, it has rejected the request.
    pub fn accept<H: ConnectionHandler>(
        self,
        params: &ConnParams<'_>,
        handler: H,
    ) -> Result<Connection, AnswerError<Self>> {
        let inner = &self.id;
        let send = || {
            let mut raw = inner.conn_param(params, SetupMessage::Accept)?;
            inner.note_peer_depth(&self.params);
            inner.install(ForConnection(handler), Role::Connection)?;
            let id = inner.lock()?.lock_handler();
            inner.begin_handshake(id.wire());
            // SAFETY: By the invariants of `HandlerGuard` the id is valid and its handler mutex
            // held. `raw` points into `params`, and names a QP that the id has on claim.
            let mut accept = || unsafe { bindings::rdma_accept(id.as_ptr(), &mut raw) };
            // C accepts on the ordered workqueue that also wakes a local peer; we cannot.
            let status = match id
                .device()
                .is_some_and(|it| Quirks::of(it).replies_before_it_listens)
            {
                true => sched::unpreempted(accept),
                false => accept(),
            };
            to_result(status).map_err(|error| Error::from(inner.fail(error.into())))?;
            inner.note_connected();
            Ok(())
        };
        match send() {
            Ok(()) => {
                inner.leave_backlog();
                Ok(Connection(self.id))
            }
            Err(error) => Err(AnswerError::new(error, self)),
        }
    }

    /// Rejects the request: `rdma_reject`. Sleeps.
    ///
    /// More data than the transport delivers is `EINVAL`, and hands the request back. So is
    /// [`RejectReason::TIMEOUT`] where the reason is sent.
    pub fn reject(self, data: &[u8], reason: RejectReason) -> Result<(), AnswerError<Self>> {
        // SAFETY: Answering a request consumes it, so this one is unanswered.
        unsafe { Id::reject(&self, data, reason) }.map_err(|error| AnswerError::new(error, self))
    }
}
