// SPDX-License-Identifier: GPL-2.0

//! The passive side: listeners and their requests.

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

use super::{
    dispatch::Handler,
    id::{
        deref_to_id,
        Owner, //
    },
    wire::{
        Message,
        Wire, //
    },
    AnswerError,
    Bound,
    ConnParams,
    Connection,
    ConnectionHandler,
    ListenHandler,
    PeerParams,
    RejectReason, //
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

impl Bound {
    /// Starts listening: `rdma_listen`. Sleeps.
    ///
    /// At most `backlog` requests are pending, from their arrival until they are accepted or their
    /// id is destroyed. Further ones are rejected at once with [`RejectReason::NO_RESOURCES`], and
    /// `handler` does not see them. A backlog outside 1 to [`Listener::MAX_BACKLOG`] is `EINVAL`.
    pub fn listen<H: ListenHandler>(self, backlog: u32, handler: H) -> Result<Listener> {
        // From here on a failure waits until the port is free again.
        let listener = Listener(self.0);
        if !(1..=Listener::MAX_BACKLOG).contains(&backlog) {
            return Err(EINVAL);
        }
        let shared = listener.0.shared();
        let requests = KVVec::with_capacity(backlog as usize, GFP_KERNEL)?;
        let mut mailbox = shared.mailbox.lock();
        // After teardown the last handle would free the vector, perhaps where it may not sleep.
        if shared.is_closing() {
            return Err(mailbox.settle().into());
        }
        (mailbox.room, mailbox.requests) = (backlog, requests);
        drop(mailbox);
        let handler = Handler::Listen(KBox::new(handler, GFP_KERNEL)?);
        shared.install(Tie::new::<H>, handler)?;

        // iw_cm drops what exceeds its own backlog without a word, so that one is never small.
        let backlog = backlog.max(Listener::MIN_TRANSPORT_BACKLOG) as c_int;
        // No fence: a failed wildcard listen destroys other ids.
        let id = shared.lock()?;
        // SAFETY: The id is valid and bound.
        let result = to_result(unsafe { bindings::rdma_listen(id.as_ptr(), backlog) });
        drop(id);
        result.map_err(|error| shared.fail(error.into()))?;
        Ok(listener)
    }
}

/// A listening id.
///
/// Dropping it closes it, and sleeps until its handler is gone and its port is free. Inside that
/// handler the drop does not wait. Connections and delivered requests outlive their listener.
///
/// A listener on a wildcard address follows devices as they come and go. Any other closes with its
/// device.
#[must_use = "dropping a listener closes it"]
pub struct Listener(Owner);
deref_to_id!(Listener, 0);

impl Listener {
    /// The largest backlog.
    pub const MAX_BACKLOG: u32 = 4096;

    const MIN_TRANSPORT_BACKLOG: u32 = 128;
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.close();
        // The only error is `EDEADLK`, from the listener's own handler.
        let _ = self.wait_closed();
    }
}

/// A peer's request to connect: `RDMA_CM_EVENT_CONNECT_REQUEST`.
///
/// It can be answered later and from any task. Dropping it, in any context, rejects it. If the
/// peer or the device goes away first, answering fails with [`AnswerError::Failed`].
pub struct ConnectRequest {
    pub(super) owner: Owner,
    pub(super) params: PeerParams,
}
deref_to_id!(ConnectRequest, owner);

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
        self.owner.shared().create_qp(init, handler)
    }

    /// Accepts with a QP of the caller's own: `rdma_conn_param.qp_num`. Sleeps.
    ///
    /// The caller takes it through its states with [`Id::qp_attr`](super::Id::qp_attr) before the
    /// accept: to `Rts` on InfiniBand and RoCE, and to `Init` on iWARP. An RC QP serves one id
    /// (`EBUSY`) and a UD QP any number. A QP of another type or device is `EINVAL`.
    pub fn use_qp<H: verbs::Handler>(&mut self, qp: &Qp<H>) -> Result {
        self.owner.shared().use_qp(qp)
    }

    /// Accepts the request: `rdma_accept`. Sleeps.
    ///
    /// No QP or bad parameters give `EINVAL`. That and `ENOMEM` hand the request back and drop
    /// `handler` unused. If rdma_cm fails, it has rejected the request.
    pub fn accept<H: ConnectionHandler>(
        self,
        params: &ConnParams<'_>,
        handler: H,
    ) -> Result<Connection, AnswerError<Self>> {
        let shared = self.owner.shared();
        let send = || {
            let mut raw = shared.conn_param(params, Message::Accept)?;
            self.owner.set_handler(handler)?;
            let id = shared.lock()?.fence();
            shared.mailbox.lock().iwarp_started = id.wire() == Some(Wire::Mpa);
            // SAFETY: The id is valid and its handler mutex held. `raw` points into `params`, and
            // names a QP that the id holds.
            to_result(unsafe { bindings::rdma_accept(id.as_ptr(), &mut raw) })
                .map_err(|error| Error::from(shared.fail(error.into())))
        };
        match send() {
            Ok(()) => {
                shared.leave_backlog();
                Ok(Connection(self.owner))
            }
            Err(error) => Err(AnswerError::new(error, self)),
        }
    }

    /// Rejects the request: `rdma_reject`. Sleeps.
    ///
    /// More data than the transport delivers is `EINVAL`, and hands the request back.
    pub fn reject(self, data: &[u8], reason: RejectReason) -> Result<(), AnswerError<Self>> {
        // SAFETY: Answering a request consumes it, so this one is unanswered.
        unsafe { self.owner.reject(data, reason) }.map_err(|error| AnswerError::new(error, self))
    }
}
