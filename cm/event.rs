// SPDX-License-Identifier: GPL-2.0

//! What a consumer is told: events, their handlers, and errors.

use kernel::{
    fmt,
    prelude::*, //
};

use super::{
    ConnectRequest,
    ConnectResponse,
    Id,
    Rejection,
    Reply, //
};

/// Something that happened to an id: `struct rdma_cm_event`.
#[non_exhaustive]
pub enum Event<'a> {
    /// The peer accepted, and waits for this end to confirm: `RDMA_CM_EVENT_CONNECT_RESPONSE`.
    ///
    /// It comes only for RC on InfiniBand and RoCE, with a QP of the caller's own.
    Response(ConnectResponse, &'a Reply),
    /// The connection is ready: `RDMA_CM_EVENT_ESTABLISHED`. Receives may complete before it.
    ///
    /// The side that accepts a UD request does not get it.
    Established(&'a Reply),
    /// The netdev's link-layer address changed in a bond failover: `RDMA_CM_EVENT_ADDR_CHANGE`.
    AddrChange,
    /// The next hop of an established RoCE connection changed its MAC:
    /// `RDMA_CM_EVENT_UNREACHABLE`. Before establishment this closes the id instead.
    Unreachable,
    /// The last event of every id. Its addresses can still be read.
    ///
    /// Next the id is destroyed, a QP from `create_qp` is drained, and the handler is dropped.
    Closing(&'a CloseReason),
}

/// Receives the events of a connection: `rdma_cm_event_handler`.
///
/// Calls for one id come one at a time, from this module's workqueue, with no lock held. They may
/// sleep and may call anything in this module. `()` ignores every event.
pub trait ConnectionHandler: Send + 'static {
    /// Handles one event.
    fn event(&mut self, id: &Id, event: Event<'_>);
}

impl ConnectionHandler for () {
    fn event(&mut self, _id: &Id, _event: Event<'_>) {}
}

/// Receives the requests of a listener, in the same context as a [`ConnectionHandler`].
pub trait ListenHandler: Send + 'static {
    /// Handles `RDMA_CM_EVENT_CONNECT_REQUEST`. The request may be kept and answered later.
    ///
    /// InfiniBand and RoCE pad `private_data` with zeros.
    fn request(&mut self, request: ConnectRequest, private_data: &[u8]);

    /// Handles [`Event::AddrChange`] and [`Event::Closing`] of the listener itself.
    fn event(&mut self, _id: &Id, _event: Event<'_>) {}
}

/// Why an id closed, or why a connect failed. Usable in any context.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CloseReason {
    /// This end closed it, dropped its last handle or is unloading. As an error, `ECONNABORTED`.
    Local,
    /// `RDMA_CM_EVENT_DISCONNECTED`. As an error, `ECONNRESET`.
    Disconnected,
    /// The peer rejected the request or the response. As an error, `ECONNREFUSED`.
    ///
    /// On InfiniBand and RoCE this can follow [`Event::Established`], if the server closes before
    /// its own end is established.
    Rejected(Rejection),
    /// The peer did not answer: `RDMA_CM_EVENT_UNREACHABLE`. As an error, `ETIMEDOUT`.
    Unreachable,
    /// `RDMA_CM_EVENT_DEVICE_REMOVAL`. As an error, `ENODEV`.
    DeviceRemoved,
    /// A call failed, a wait ran out, or rdma_cm reported one of its `*_ERROR` events.
    Failed(Error),
}

impl From<Error> for CloseReason {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<CloseReason> for Error {
    fn from(reason: CloseReason) -> Self {
        match reason {
            CloseReason::Local => ECONNABORTED,
            CloseReason::Disconnected => ECONNRESET,
            CloseReason::Rejected(_) => ECONNREFUSED,
            CloseReason::Unreachable => ETIMEDOUT,
            CloseReason::DeviceRemoved => ENODEV,
            CloseReason::Failed(error) => error,
        }
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("closed locally"),
            Self::Disconnected => f.write_str("disconnected"),
            Self::Rejected(rejection) => fmt::Display::fmt(rejection, f),
            Self::Unreachable => f.write_str("peer unreachable"),
            Self::DeviceRemoved => f.write_str("device removed"),
            Self::Failed(error) => write!(f, "failed: {error:?}"),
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
