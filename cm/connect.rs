// SPDX-License-Identifier: GPL-2.0

//! The active side.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    time::Delta, //
};

use super::{
    connection::Connection,
    event::{
        ConnectionHandler,
        ForConnection, //
    },
    id::{
        deref_to_id,
        OpenId,
        Role, //
    },
    proto::{
        CloseReason,
        ConnParams,
        Rejection,
        Reply,
        SetupMessage, //
    },
};
use crate::{
    compat::ECONNREFUSED,
    sys::{
        bindings,
        wait::millis, //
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
pub struct RouteResolved(pub(super) OpenId);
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
        self.0.create_qp(init, handler)
    }

    /// Connects with a QP of the caller's own: `rdma_conn_param.qp_num`. Sleeps.
    ///
    /// The caller takes it through its states with [`Id::qp_attr`](super::Id::qp_attr): to `Init`
    /// now, and on InfiniBand and RoCE to `Rtr` and `Rts` at
    /// [`Event::Response`](super::Event::Response). An RC QP serves one id (`EBUSY`). A QP of
    /// another type or device is `EINVAL`.
    pub fn use_qp<H: verbs::Handler>(&mut self, qp: &Qp<H>) -> Result {
        self.0.use_qp(qp)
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
        let inner = &self.0;
        let send = || {
            let mut raw = inner.conn_param(params, SetupMessage::Connect)?;
            inner.install(ForConnection(handler), Role::Connection)?;
            let id = inner.lock()?.lock_handler();
            inner.begin_handshake(id.wire());
            // SAFETY: By the invariants of `HandlerGuard` the id is valid and its handler mutex
            // held. `raw` points into `params`, and names a QP that the id has on claim.
            let mut connect = || unsafe { bindings::rdma_connect_locked(id.as_ptr(), &mut raw) };
            // A failing siw connect releases a reference twice if the QP changes state meanwhile.
            to_result(match inner.qp_ref() {
                Some(qp_ref) => qp_ref.without_changes(connect),
                None => connect(),
            })
        };
        match send() {
            Ok(()) => Ok(Connection(self.0)),
            Err(ECONNREFUSED) => {
                Err(inner.fail(CloseReason::Rejected(Rejection::no_tcp_listener())))
            }
            Err(error) => Err(inner.fail(error.into())),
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
        let id = self.0.clone();
        Connection::establish(id, timeout, || self.connect(params, handler).map(drop))
    }
}
