// SPDX-License-Identifier: GPL-2.0

//! What a queue pair reports.

use super::*;
use kernel::fmt;

/// Defines an enum with a variant for each listed C value and `Other` for the rest.
macro_rules! c_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $raw:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant,)*
            /// Any other value.
            Other(u32),
        }

        impl $name {
            pub(crate) fn from_raw(raw: u32) -> Self {
                match raw {
                    $(bindings::$raw => Self::$variant,)*
                    other => Self::Other(other),
                }
            }

            // Events only come from C.
            #[allow(dead_code)]
            pub(crate) fn to_raw(self) -> u32 {
                match self {
                    $(Self::$variant => bindings::$raw,)*
                    Self::Other(other) => other,
                }
            }
        }
    };
}
pub(crate) use c_enum;

c_enum! {
    /// How a work request ended, as `enum ib_wc_status`.
    Status {
        /// It was carried out.
        Success = ib_wc_status_IB_WC_SUCCESS,
        /// The queue pair was closed or had failed. This is how buffers return at teardown.
        Flushed = ib_wc_status_IB_WC_WR_FLUSH_ERR,
        /// The message did not fit the buffer, or was too long to send.
        LocalLength = ib_wc_status_IB_WC_LOC_LEN_ERR,
        /// The queue pair could not carry it out.
        LocalOperation = ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        /// The device could not reach the buffer.
        LocalProtection = ib_wc_status_IB_WC_LOC_PROT_ERR,
        /// The peer found it invalid, for instance too long for its buffer. For a receive, the
        /// peer's request was: it may have invalidated a key that was not its to invalidate.
        RemoteInvalidRequest = ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        /// The peer refused the access.
        RemoteAccess = ib_wc_status_IB_WC_REM_ACCESS_ERR,
        /// The peer failed to carry it out.
        RemoteOperation = ib_wc_status_IB_WC_REM_OP_ERR,
        /// The peer did not answer.
        RetryExceeded = ib_wc_status_IB_WC_RETRY_EXC_ERR,
        /// The peer had no receive posted.
        RnrRetryExceeded = ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
    }
}

/// Gives ib_core's words, `ib_wc_status_msg`, and the number.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: The call takes any number.
        let words = unsafe { bindings::ib_wc_status_msg(self.to_raw()) };
        // SAFETY: It returns a constant C string of ib_core's, which outlasts this module.
        let words = unsafe { CStr::from_char_ptr(words) };
        write!(f, "{} ({})", words.to_bytes().escape_ascii(), self.to_raw())
    }
}

c_enum! {
    /// An asynchronous event of a queue pair, as `enum ib_event_type`.
    QpEvent {
        /// The queue pair has failed.
        Fatal = ib_event_type_IB_EVENT_QP_FATAL,
        /// The peer sent an invalid request.
        RequestError = ib_event_type_IB_EVENT_QP_REQ_ERR,
        /// The peer attempted an access that it may not make.
        AccessError = ib_event_type_IB_EVENT_QP_ACCESS_ERR,
        /// A message arrived before the connection was established: the cue for `rdma_notify`.
        CommunicationEstablished = ib_event_type_IB_EVENT_COMM_EST,
        /// The send queue has drained.
        SendQueueDrained = ib_event_type_IB_EVENT_SQ_DRAINED,
        /// The connection has moved to its alternate path.
        PathMigrated = ib_event_type_IB_EVENT_PATH_MIG,
        /// The connection could not move to its alternate path.
        PathMigrationError = ib_event_type_IB_EVENT_PATH_MIG_ERR,
    }
}

/// The outcome of a work request, as `struct ib_wc`.
///
/// This is a copy that may be kept. Its methods work in any context.
#[derive(Clone, Copy)]
pub struct Completion {
    status: Status,
    vendor_error: u32,
    byte_len: u32,
    immediate: Option<u32>,
    invalidated: Option<u32>,
    written: Option<u32>,
    datagram: Option<(u32, Origin)>,
}

impl Completion {
    /// The outcome of a request that the device never gave up.
    pub(crate) const FLUSHED: Self = Self {
        status: Status::Flushed,
        vendor_error: 0,
        byte_len: 0,
        immediate: None,
        invalidated: None,
        written: None,
        datagram: None,
    };

    /// The outcome of a request that succeeded, unless that is a receive.
    pub(crate) const SUCCESS: Self = Self {
        status: Status::Success,
        ..Self::FLUSHED
    };

    /// Returns an outcome of which only `status` is known.
    pub(crate) fn of(status: Status) -> Self {
        Self {
            status,
            ..Self::FLUSHED
        }
    }

    /// Reads the outcome of any request that failed.
    #[cold]
    pub(crate) fn of_failure(wc: &bindings::ib_wc) -> Self {
        Self {
            vendor_error: wc.vendor_err,
            ..Self::of(Status::from_raw(wc.status))
        }
    }

    /// Reads the outcome of a receive that has succeeded into a [`Self::SUCCESS`].
    #[inline(always)]
    pub(crate) fn read_receive(
        &mut self,
        wc: &bindings::ib_wc,
        is_datagram: bool,
        domain: &PdState,
    ) {
        self.byte_len = wc.byte_len;
        if wc.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_WITH_IMM != 0 {
            // SAFETY: The flag names the active member.
            self.immediate = Some(u32::from_be(unsafe { wc.ex.imm_data }));
            // An RDMA write with an immediate uses a receive up, and puts nothing in its buffer.
            let is_write = match wc.opcode {
                bindings::ib_wc_opcode_IB_WC_RECV => false,
                bindings::ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM => true,
                // The driver does not say, and bytes that may not have come are no message.
                _ => !is_datagram && domain.was_writable(),
            };
            if is_write {
                (self.byte_len, self.written) = (0, Some(wc.byte_len));
            }
        } else if wc.wc_flags as u32 & bindings::ib_wc_flags_IB_WC_WITH_INVALIDATE != 0 {
            // SAFETY: The flag names the active member.
            self.invalidated = Some(unsafe { wc.ex.invalidate_rkey });
        }
        if is_datagram {
            self.datagram = Some((wc.src_qp, Origin::from_raw(wc)));
        }
    }

    /// Limits the length to that of the buffer, whatever the driver says.
    #[inline]
    pub(crate) fn limit(&mut self, len: u32) {
        self.byte_len = self.byte_len.min(len);
    }

    /// Returns `status`.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// Returns whether the status is [`Status::Success`].
    #[inline]
    pub fn is_ok(&self) -> bool {
        matches!(self.status, Status::Success)
    }

    /// Returns the device's own code for a failure, `vendor_err`.
    pub fn vendor_error(&self) -> u32 {
        self.vendor_error
    }

    /// Returns how many bytes were received, `byte_len`, and 0 for a send or a failure.
    ///
    /// For a datagram this includes [`NETWORK_HEADER_LEN`] bytes before the payload.
    ///
    /// [`NETWORK_HEADER_LEN`]: crate::ah_attr::NETWORK_HEADER_LEN
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.byte_len as usize
    }

    /// Returns the number that came with a received message, `imm_data`, in host byte order.
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }

    /// Returns the key that a received message invalidated, `invalidate_rkey`.
    ///
    /// On a queue pair with [`QpInit::regions`](crate::verbs::QpInit::regions) it is always that of an
    /// exposure made on it, and comes once.
    #[inline]
    pub fn invalidated(&self) -> Option<u32> {
        self.invalidated
    }

    /// Returns the length of the RDMA write with an immediate that used this receive up. If the peer
    /// had to split that write, it is the length of the last part.
    ///
    /// hns does not tell such a write from a message with an immediate. There it counts as a write
    /// if the protection domain has ever exposed memory for writing, and otherwise as a message.
    pub fn written_len(&self) -> Option<usize> {
        self.written.map(|len| len as usize)
    }

    /// Returns the queue pair that sent a received datagram, `src_qp`.
    pub fn source_qp(&self) -> Option<u32> {
        self.datagram.map(|(qp_num, _)| qp_num)
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("status", &self.status)
            .field("vendor_error", &self.vendor_error)
            .field("byte_len", &self.byte_len)
            .field("immediate", &self.immediate)
            .field("invalidated", &self.invalidated)
            .field("written_len", &self.written)
            .field("source_qp", &self.source_qp())
            .finish()
    }
}

impl AhAttr {
    /// Returns attributes that reach the sender of a datagram, as `ib_init_ah_attr_from_wc` does.
    ///
    /// `received` is the receive buffer, from its start. Over IPv4 the traffic class is the
    /// datagram's TOS byte, where ib_core reads undefined bytes.
    ///
    /// Sleeps. Fails with `EINVAL` if `completion` is not a received datagram's or `received` is
    /// too short, with `ENOENT` if the datagram was not sent to a GID of the port (as with
    /// multicast), with `EPROTOTYPE` if a RoCE driver gave no network header, and as
    /// [`Self::resolve`] does.
    #[track_caller]
    pub fn from_completion(
        device: &Device,
        port: u32,
        completion: &Completion,
        received: &[u8],
    ) -> Result<Self> {
        let (_, origin) = completion.datagram.as_ref().ok_or(EINVAL)?;
        Self::reply(device, port, origin, received)
    }
}
