// SPDX-License-Identifier: GPL-2.0

//! The active side, and the connection that both sides end up with.

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    time::{
        Delta,
        Msecs, //
    },
};

use super::{
    data::PrivateData,
    dispatch::Handler,
    id::{
        deref_to_id,
        Owner, //
    },
    shared::{
        millis,
        Stage, //
    },
    wire::{
        Message,
        Wire, //
    },
    AnswerError,
    CloseReason,
    ConnParams,
    ConnectionHandler,
    Id,
    PeerParams,
    RejectReason,
    Rejection,
    Reply, //
};
use crate::{
    sys::{
        bindings,
        owner::Tie, //
    },
    verbs::{
        self,
        Qp,
        QpInit, //
    },
};

/// An id that is ready to connect: `RDMA_CM_EVENT_ROUTE_RESOLVED`.
///
/// RC needs a QP first, from [`Self::create_qp`] or [`Self::use_qp`].
pub struct RouteResolved(pub(super) Owner);
deref_to_id!(RouteResolved, 0);

impl RouteResolved {
    /// Creates a QP that rdma_cm takes through its states: `rdma_create_qp`. Sleeps.
    ///
    /// Receives can be posted at once. Closing the id drains and destroys the QP, in place of
    /// `rdma_destroy_qp`. A second QP is `EEXIST`, and a PD of another device `EINVAL`.
    pub fn create_qp<H: verbs::Handler>(
        &mut self,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Qp<H>> {
        self.0.shared().create_qp(init, handler)
    }

    /// Connects with a QP of the caller's own: `rdma_conn_param.qp_num`. Sleeps.
    ///
    /// The caller takes it through its states with [`Id::qp_attr`]: to `Init` now, and on
    /// InfiniBand and RoCE to `Rtr` and `Rts` at [`Event::Response`](super::Event::Response). An RC
    /// QP serves one id (`EBUSY`). A QP of another type or device is `EINVAL`.
    pub fn use_qp<H: verbs::Handler>(&mut self, qp: &Qp<H>) -> Result {
        self.0.shared().use_qp(qp)
    }

    /// Sends the request and leaves the outcome to `handler`: `rdma_connect`. Sleeps.
    ///
    /// siw makes its TCP connection inside this call, so "no listener" is an error here and not an
    /// event. For UD this asks for the address, QP number and Q_Key of the peer's service.
    pub fn connect<H: ConnectionHandler>(
        self,
        params: &ConnParams<'_>,
        handler: H,
    ) -> Result<Connection, CloseReason> {
        let shared = self.0.shared();
        let send = || {
            let mut raw = shared.conn_param(params, Message::Connect)?;
            self.0.set_handler(handler)?;
            let id = shared.lock()?.fence();
            // SAFETY: The id is valid and its handler mutex held. `raw` points into `params`, and
            // names a QP that the id holds.
            let mut connect = || unsafe { bindings::rdma_connect_locked(id.as_ptr(), &mut raw) };
            // A failing siw connect releases a reference twice if the QP changes state meanwhile.
            let mut mailbox = shared.mailbox.lock();
            mailbox.iwarp_started = id.wire() == Some(Wire::Mpa);
            let lock = mailbox
                .qp
                .as_ref()
                .and_then(|qp| Some(qp.loan()?.state_lock()));
            drop(mailbox);
            to_result(match lock {
                Some(lock) => lock.with(connect),
                None => connect(),
            })
        };
        match send() {
            Ok(()) => Ok(Connection(self.0)),
            Err(ECONNREFUSED) => {
                Err(shared.fail(CloseReason::Rejected(Rejection::no_tcp_listener())))
            }
            Err(error) => Err(shared.fail(error.into())),
        }
    }

    /// As [`Self::connect`], and waits until the connection is established. Sleeps.
    ///
    /// The reply is returned here in place of [`Event::Established`](super::Event::Established).
    /// After `timeout` the id is closed with `ETIMEDOUT`, and after a signal with `EINTR`.
    ///
    /// iWARP can outlast the timeout: the TCP connect cannot be cut short, and the id is destroyed
    /// only when the MPA handshake ends, which on siw can take 10 seconds.
    ///
    /// Inside the callback of [`resolve_then`](super::Endpoint::resolve_then) the handler cannot
    /// run, so a connect that needs it to accept a response times out.
    pub fn connect_wait<H: ConnectionHandler>(
        self,
        params: &ConnParams<'_>,
        handler: H,
        timeout: Delta,
    ) -> Result<(Connection, Reply), CloseReason> {
        let timeout = millis(timeout)?;
        let owner = self.0.clone();
        owner.establish(timeout, || self.connect(params, handler).map(drop))
    }
}

impl Owner {
    pub(super) fn set_handler<H: ConnectionHandler>(&self, handler: H) -> Result {
        let handler = Handler::Connection(KBox::new(handler, GFP_KERNEL)?);
        self.shared().install(Tie::new::<H>, handler)
    }

    /// Calls `start`, and waits for the reply that it leads to.
    pub(super) fn establish(
        self,
        timeout: Msecs,
        start: impl FnOnce() -> Result<(), CloseReason>,
    ) -> Result<(Connection, Reply), CloseReason> {
        let shared = self.shared();
        shared.mailbox.lock().awaited = true;
        let reply = start().and_then(|()| shared.wait(Some(timeout), |m| m.established.take()));
        let mut mailbox = shared.mailbox.lock();
        mailbox.awaited = false;
        // A reply that came too late would pin its GID for as long as any `Id` is kept.
        mailbox.established = None;
        drop(mailbox);
        Ok((Connection(self), reply?))
    }
}

/// The peer's accept, which this end confirms or rejects: `RDMA_CM_EVENT_CONNECT_RESPONSE`.
///
/// It may be answered after the handler returns. Dropping it, in any context, rejects it.
pub struct ConnectResponse {
    id: Id,
    /// What to report once it is accepted.
    reply: Option<(PrivateData, PeerParams)>,
}
deref_to_id!(ConnectResponse, id);

impl ConnectResponse {
    pub(super) fn new(id: Id, reply: &Reply) -> Self {
        let reply = Some((reply.data.clone(), reply.params));
        Self { id, reply }
    }

    /// Confirms the connection, whose QP must be ready to send: `rdma_accept`. Sleeps.
    ///
    /// [`Event::Established`](super::Event::Established) follows. An error closes the id.
    pub fn accept(mut self) -> Result {
        let shared = &self.id.0;
        let id = shared.lock()?.fence();
        // SAFETY: The id is valid and its handler mutex held. No parameters means a response.
        to_result(unsafe { bindings::rdma_accept(id.as_ptr(), core::ptr::null_mut()) })
            .map_err(|error| shared.fail(error.into()))?;
        // rdma_cm reports nothing further to this side.
        let mut mailbox = shared.mailbox.lock();
        mailbox.stage = Stage::Established;
        mailbox.established = self.reply.take().map(|(data, params)| Reply {
            data,
            params,
            datagram: None,
        });
        shared.wake();
        Ok(())
    }

    /// Rejects the response and closes the id: `rdma_reject`. Sleeps.
    ///
    /// More than 148 bytes is `EINVAL`, and hands the response back.
    pub fn reject(self, data: &[u8], reason: RejectReason) -> Result<(), AnswerError<Self>> {
        // SAFETY: Answering a response consumes it, so this one is unanswered.
        unsafe { self.id.reject(data, reason) }.map_err(|error| AnswerError::new(error, self))
    }
}

impl Drop for ConnectResponse {
    fn drop(&mut self) {
        if self.reply.is_some() {
            self.id.close();
        }
    }
}

/// An id that has connected, accepted or joined a group.
///
/// It can be cloned and dropped in any context, its own handler included. The id closes when the
/// last clone goes, or earlier for any [`CloseReason`].
#[derive(Clone)]
#[must_use = "dropping the last handle closes the connection"]
pub struct Connection(pub(super) Owner);
deref_to_id!(Connection, 0);

impl Connection {
    /// Ends an RC connection in step with the peer: `rdma_disconnect`. Sleeps.
    ///
    /// The id closes with [`CloseReason::Disconnected`] when the peer has answered or timed out;
    /// [`Id::close`] does not wait for that. Before establishment, and for UD, this is `ENOTCONN`.
    pub fn disconnect(&self) -> Result {
        let shared = self.0.shared();
        // No fence: on iWARP the call may wait for the handler.
        let id = shared.lock()?;
        if !shared.mailbox.lock().prepare_disconnect() {
            return Err(ENOTCONN);
        }
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_disconnect(id.as_ptr()) })
    }

    /// Gives up this handle and leaves the connection open. Any context.
    ///
    /// It then lasts until [`Id::close`], the peer, the device or the unloading of the consumer's
    /// module ends it. A server needs no list of its connections.
    pub fn detach(self) {
        self.0.detach();
    }
}
