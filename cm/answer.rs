// SPDX-License-Identifier: GPL-2.0

//! Answers a peer's accept, and says why an answer could not be given.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    error::to_result,
    fmt,
    prelude::*, //
};

use super::{
    id::{
        deref_to_id,
        Id, //
    },
    proto::{
        PeerParams,
        PrivateData,
        RejectReason,
        Reply, //
    },
};
use crate::sys::bindings;

/// The peer's accept, which this end confirms or rejects: `RDMA_CM_EVENT_CONNECT_RESPONSE`.
///
/// It may be answered after the handler returns. Dropping it, in any context, rejects it.
pub struct ConnectResponse {
    id: Id,
    /// What to report once it is accepted.
    reply: Option<(PrivateData, PeerParams)>,
}
deref_to_id!(ConnectResponse, id.0);

impl ConnectResponse {
    pub(super) fn new(id: Id, reply: &Reply) -> Self {
        let reply = Some((reply.data.clone(), reply.params));
        Self { id, reply }
    }

    /// Confirms the connection, whose QP must be ready to send: `rdma_accept`. Sleeps.
    ///
    /// [`Event::Established`](super::Event::Established) follows. An error closes the id.
    pub fn accept(mut self) -> Result {
        let inner = &self.id.0;
        let id = inner.lock()?.lock_handler();
        // SAFETY: By the invariants of `HandlerGuard` the id is valid and its handler mutex held.
        // No parameters means a response.
        to_result(unsafe { bindings::rdma_accept(id.as_ptr(), core::ptr::null_mut()) })
            .map_err(|error| inner.fail(error.into()))?;
        // rdma_cm reports nothing further to this side.
        if let Some((data, params)) = self.reply.take() {
            let reply = Reply {
                data,
                params,
                datagram: None,
            };
            inner.post_established(reply);
        }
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

/// Why a request or a response could not be answered. Usable in any context.
#[non_exhaustive]
pub enum AnswerError<T> {
    /// Nothing was sent, and here is the request or response, still to be answered.
    Unsent(Error, T),
    /// The id is closed: the peer or the device went away, or rdma_cm failed.
    Failed(Error),
}

impl<T: core::ops::Deref<Target = Id>> AnswerError<T> {
    /// Hands `unanswered` back if it can still be answered.
    pub(super) fn new(error: Error, unanswered: T) -> Self {
        if unanswered.is_closed() {
            Self::Failed(error)
        } else {
            Self::Unsent(error, unanswered)
        }
    }
}

impl<T> From<AnswerError<T>> for Error {
    fn from(error: AnswerError<T>) -> Self {
        let (AnswerError::Unsent(error, _) | AnswerError::Failed(error)) = error;
        error
    }
}

impl<T> fmt::Debug for AnswerError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsent(error, _) => write!(f, "Unsent({error:?})"),
            Self::Failed(error) => write!(f, "Failed({error:?})"),
        }
    }
}
