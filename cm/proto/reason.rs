// SPDX-License-Identifier: GPL-2.0

//! Why an id closed.

use crate::compat::{
    ECONNABORTED,
    ECONNREFUSED,
    ECONNRESET, //
};
use kernel::{
    fmt,
    prelude::*, //
};

use super::reject::Rejection;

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
    /// On InfiniBand and RoCE this can follow
    /// [`Event::Established`](crate::cm::Event::Established), if the server closes before its own
    /// end is established.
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
