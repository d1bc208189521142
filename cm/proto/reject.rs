// SPDX-License-Identifier: GPL-2.0

//! Reasons to reject, and what a received reject means.

use kernel::{
    fmt,
    prelude::*, //
};

use super::{
    data::PrivateData,
    wire::Wire, //
};
use crate::sys::bindings;

/// The reason in an IB CM reject: `enum ib_cm_rej_reason`.
///
/// Any number can be sent. Only RC on InfiniBand and RoCE carries it to the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejectReason(pub u8);

impl RejectReason {
    /// `IB_CM_REJ_NO_QP`.
    pub const NO_QP: Self = Self(bindings::ib_cm_rej_reason_IB_CM_REJ_NO_QP as u8);
    /// `IB_CM_REJ_NO_RESOURCES`, which a full backlog sends.
    pub const NO_RESOURCES: Self = Self(bindings::ib_cm_rej_reason_IB_CM_REJ_NO_RESOURCES as u8);
    /// `IB_CM_REJ_TIMEOUT`, which the IB CM sends when a client gives up.
    ///
    /// Rejecting with it is `EINVAL` there: the peer's IB CM could not match it, and would go on
    /// waiting.
    pub const TIMEOUT: Self = Self(bindings::ib_cm_rej_reason_IB_CM_REJ_TIMEOUT as u8);
    /// `IB_CM_REJ_UNSUPPORTED`.
    pub const UNSUPPORTED: Self = Self(bindings::ib_cm_rej_reason_IB_CM_REJ_UNSUPPORTED as u8);
    /// `IB_CM_REJ_INVALID_SERVICE_ID`: nothing listens on the port.
    pub const INVALID_SERVICE_ID: Self =
        Self(bindings::ib_cm_rej_reason_IB_CM_REJ_INVALID_SERVICE_ID as u8);
    /// `IB_CM_REJ_STALE_CONN`.
    pub const STALE_CONNECTION: Self = Self(bindings::ib_cm_rej_reason_IB_CM_REJ_STALE_CONN as u8);
    /// `IB_CM_REJ_CONSUMER_DEFINED`: the usual reason, explained by the private data.
    pub const CONSUMER_DEFINED: Self =
        Self(bindings::ib_cm_rej_reason_IB_CM_REJ_CONSUMER_DEFINED as u8);
    /// `IB_CM_REJ_VENDOR_OPTION_NOT_SUPPORTED`.
    pub const VENDOR_OPTION_NOT_SUPPORTED: Self =
        Self(bindings::ib_cm_rej_reason_IB_CM_REJ_VENDOR_OPTION_NOT_SUPPORTED as u8);

    pub(in crate::cm) fn name(self) -> &'static CStr {
        status_name(Wire::IbCm, self.0.into())
    }
}

const RESET: i32 = -(bindings::ECONNRESET as i32);
const REFUSED: i32 = -(bindings::ECONNREFUSED as i32);
const TIMED_OUT: i32 = -(bindings::ETIMEDOUT as i32);
const SIDR_UNSUPPORTED: i32 = bindings::ib_cm_sidr_status_IB_SIDR_UNSUPPORTED as i32;
const SIDR_REJECT: i32 = bindings::ib_cm_sidr_status_IB_SIDR_REJECT as i32;

const UNKNOWN: &CStr = c"unrecognized reason";

/// By number, and spelled as in ib_core so that logs stay searchable.
static REASON_NAMES: [&CStr; 36] = [
    UNKNOWN,
    c"no QP",
    c"no EEC",
    c"no resources",
    c"timeout",
    c"unsupported",
    c"invalid comm ID",
    c"invalid comm instance",
    c"invalid service ID",
    c"invalid transport type",
    c"stale conn",
    c"RDC not exist",
    c"invalid GID",
    c"invalid LID",
    c"invalid SL",
    c"invalid traffic class",
    c"invalid hop limit",
    c"invalid packet rate",
    c"invalid alt GID",
    c"invalid alt LID",
    c"invalid alt SL",
    c"invalid alt traffic class",
    c"invalid alt hop limit",
    c"invalid alt packet rate",
    c"port CM redirect",
    c"port redirect",
    c"invalid MTU",
    c"insufficient resp resources",
    c"consumer defined",
    c"invalid RNR retry",
    c"duplicate local comm ID",
    c"invalid class version",
    c"invalid flow label",
    c"invalid alt flow label",
    UNKNOWN,
    c"vendor option is not supported",
];

/// Names the status of a `REJECTED` event.
#[inline(always)]
pub(super) fn status_name(wire: Wire, status: i32) -> &'static CStr {
    match (wire, status) {
        (Wire::Mpa, RESET) => c"reset by remote host",
        (Wire::Mpa, REFUSED) => c"refused by remote application",
        (Wire::Mpa, TIMED_OUT) => c"setup timeout",
        (Wire::Mpa, _) => UNKNOWN,
        _ => REASON_NAMES.get(status as usize).unwrap_or(&UNKNOWN),
    }
}

/// What a [`Rejection`] means, as far as its transport tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RejectionKind {
    /// The peer's consumer refused. On InfiniBand and RoCE a dropped request looks the same.
    Consumer,
    /// Nothing listens on that address and port.
    NoListener,
    /// The peer still has a connection to this QP number. Not on iWARP.
    StaleConnection,
    /// The peer does not support a vendor option. Not on iWARP.
    VendorOptionUnsupported,
    /// The peer gave up waiting.
    Timeout,
    /// The TCP connection was reset. A siw reject without private data looks the same.
    Reset,
    /// Anything else: see [`Rejection::status`].
    Other,
}

impl RejectionKind {
    /// Decodes the status of an event that came with `len` bytes of private data.
    #[inline(always)]
    pub(super) fn of(wire: Wire, status: i32, len: usize) -> Self {
        match (wire, status) {
            (Wire::IbCm, _) => match u8::try_from(status).map(RejectReason) {
                Ok(RejectReason::CONSUMER_DEFINED) => Self::Consumer,
                Ok(RejectReason::INVALID_SERVICE_ID) => Self::NoListener,
                Ok(RejectReason::STALE_CONNECTION) => Self::StaleConnection,
                Ok(RejectReason::VENDOR_OPTION_NOT_SUPPORTED) => Self::VendorOptionUnsupported,
                Ok(RejectReason::TIMEOUT) => Self::Timeout,
                _ => Self::Other,
            },
            (Wire::Sidr, SIDR_REJECT) | (Wire::Mpa, REFUSED) => Self::Consumer,
            (Wire::Sidr, SIDR_UNSUPPORTED) => Self::NoListener,
            // siw reports an MPA reject as a reset. Only a reject has private data.
            (Wire::Mpa, RESET) if len > 0 => Self::Consumer,
            (Wire::Mpa, RESET) => Self::Reset,
            (Wire::Mpa, TIMED_OUT) => Self::Timeout,
            _ => Self::Other,
        }
    }
}

/// A reject from the peer, on any transport.
///
/// In C this is `RDMA_CM_EVENT_REJECTED`, or `RDMA_CM_EVENT_UNREACHABLE` with a positive status
/// for UD. It owns its data, and all its methods work in any context.
#[derive(Clone)]
pub struct Rejection {
    gist: Gist,
    data: PrivateData,
}

/// A reject without its data.
#[derive(Clone, Copy)]
pub(in crate::cm) struct Gist {
    wire: Wire,
    kind: RejectionKind,
    status: i32,
}

impl Rejection {
    pub(in crate::cm) fn new(wire: Wire, status: i32, data: PrivateData) -> Self {
        let kind = RejectionKind::of(wire, status, data.as_slice().len());
        let gist = Gist { wire, kind, status };
        Self { gist, data }
    }

    /// The TCP connection under MPA was refused, which `rdma_connect` itself reports.
    pub(in crate::cm) fn no_tcp_listener() -> Self {
        let mut this = Self::new(Wire::Mpa, REFUSED, PrivateData::default());
        this.gist.kind = RejectionKind::NoListener;
        this
    }

    pub(in crate::cm) fn gist(&self) -> Gist {
        self.gist
    }

    /// Returns what the reject means.
    pub fn kind(&self) -> RejectionKind {
        self.gist.kind
    }

    /// Returns `rdma_cm_event.status`: an IB CM reason, a SIDR status for UD, or a negative errno
    /// on iWARP.
    pub fn status(&self) -> i32 {
        self.gist.status
    }

    /// Returns the bytes that came with the reject, whatever its reason.
    ///
    /// InfiniBand and RoCE pad them with zeros, to 148 bytes for RC and 136 for UD.
    pub fn private_data(&self) -> &[u8] {
        self.data.as_slice()
    }

    /// Returns the private data if the peer's consumer wrote it: `rdma_consumer_reject_data`.
    pub fn consumer_data(&self) -> Option<&[u8]> {
        (self.kind() == RejectionKind::Consumer).then(|| self.private_data())
    }
}

impl fmt::Display for Gist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind, self.wire) {
            (RejectionKind::Consumer, _) => f.write_str("rejected by the peer"),
            (RejectionKind::NoListener, _) => f.write_str("rejected: no listener"),
            (RejectionKind::StaleConnection, _) => f.write_str("rejected: stale connection"),
            (_, Wire::Sidr) => write!(f, "rejected: SIDR status {}", self.status),
            _ => {
                let name = status_name(self.wire, self.status).to_bytes();
                write!(f, "rejected: {} ({})", name.escape_ascii(), self.status)
            }
        }
    }
}

/// Prints, for example, `rejected by the peer: "busy"`. Padding is left out, and bytes that are not
/// printable are escaped.
impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.gist, f)?;
        let mut data = self.private_data();
        while let [rest @ .., 0] = data {
            data = rest;
        }
        if !data.is_empty() {
            write!(f, ": \"{}\"", data.escape_ascii())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
