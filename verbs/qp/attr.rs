// SPDX-License-Identifier: GPL-2.0

//! Changes to a queue pair.

use super::*;

c_enum! {
    /// The state of a queue pair, as `enum ib_qp_state`.
    QpState {
        /// New. A queue pair cannot go back here, since that would discard its buffers.
        Reset = ib_qp_state_IB_QPS_RESET,
        /// Receives can be posted.
        Init = ib_qp_state_IB_QPS_INIT,
        /// Ready to receive.
        Rtr = ib_qp_state_IB_QPS_RTR,
        /// Ready to send.
        Rts = ib_qp_state_IB_QPS_RTS,
        /// The send queue is paused.
        Sqd = ib_qp_state_IB_QPS_SQD,
        /// A datagram send has failed.
        Sqe = ib_qp_state_IB_QPS_SQE,
        /// Every request is flushed.
        Error = ib_qp_state_IB_QPS_ERR,
    }
}

const AV: u32 = bindings::ib_qp_attr_mask_IB_QP_AV;
const ALT_PATH: u32 = bindings::ib_qp_attr_mask_IB_QP_ALT_PATH;
const PORT: u32 = bindings::ib_qp_attr_mask_IB_QP_PORT;
const PATH_MTU: u32 = bindings::ib_qp_attr_mask_IB_QP_PATH_MTU;

/// A state for a queue pair and the attributes to set with it, as `struct ib_qp_attr` and its mask.
///
/// Each transition needs the attributes that `ib_modify_qp_is_ok` lists. Values are checked by
/// [`Qp::modify`]. The methods work in any context.
///
/// [`Qp::modify`]: super::Qp::modify
#[must_use]
pub struct QpAttr {
    /// Its own address attributes stay zeroed.
    raw: bindings::ib_qp_attr,
    mask: u32,
    path: Option<AhAttr>,
    alternate_path: Option<AhAttr>,
}

// SAFETY: The pointers in `raw` are always null, and `AhAttr` is `Send`.
unsafe impl Send for QpAttr {}
// SAFETY: The pointers in `raw` are always null, and `AhAttr` is `Sync`.
unsafe impl Sync for QpAttr {}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $field:ident, $bit:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $type) -> Self {
            self.raw.$field = value;
            self.mask |= bindings::$bit;
            self
        }
    )*};
}

impl QpAttr {
    /// Describes a move to `state`, `qp_state`.
    pub fn new(state: QpState) -> Self {
        Self {
            raw: bindings::ib_qp_attr {
                qp_state: state.to_raw(),
                ..Default::default()
            },
            mask: bindings::ib_qp_attr_mask_IB_QP_STATE,
            path: None,
            alternate_path: None,
        }
    }

    /// Copies the kernel's attributes, and takes references of its own to their source GIDs.
    ///
    /// # Safety
    ///
    /// The address attributes that `mask` selects must be fit for [`AhAttr::hold`].
    #[track_caller]
    pub(crate) unsafe fn hold(raw: &bindings::ib_qp_attr, mask: c_int) -> Result<Self> {
        let mut this = Self {
            raw: bindings::ib_qp_attr {
                ah_attr: Default::default(),
                alt_ah_attr: Default::default(),
                xmit_slave: core::ptr::null_mut(),
                ..*raw
            },
            mask: mask as u32,
            path: None,
            alternate_path: None,
        };
        if this.mask & AV != 0 {
            // SAFETY: By the safety requirements.
            this.path = Some(unsafe { AhAttr::hold(&raw.ah_attr) }?);
        }
        if this.mask & ALT_PATH != 0 {
            // SAFETY: By the safety requirements.
            this.alternate_path = Some(unsafe { AhAttr::hold(&raw.alt_ah_attr) }?);
        }
        Ok(this)
    }

    setters! {
        /// Sets `port_num`.
        port: u32 => port_num, ib_qp_attr_mask_IB_QP_PORT;
        /// Sets `pkey_index`.
        pkey_index: u16 => pkey_index, ib_qp_attr_mask_IB_QP_PKEY_INDEX;
        /// Sets the key that datagrams must carry, `qkey`.
        qkey: u32 => qkey, ib_qp_attr_mask_IB_QP_QKEY;
        /// Sets the peer's queue pair, `dest_qp_num`, of 24 bits.
        dest_qp_num: u32 => dest_qp_num, ib_qp_attr_mask_IB_QP_DEST_QPN;
        /// Sets the first sequence number to expect, `rq_psn`, of 24 bits.
        rq_psn: u32 => rq_psn, ib_qp_attr_mask_IB_QP_RQ_PSN;
        /// Sets the first sequence number to send, `sq_psn`, of 24 bits.
        sq_psn: u32 => sq_psn, ib_qp_attr_mask_IB_QP_SQ_PSN;
        /// Sets how many RDMA reads can be outstanding, `max_rd_atomic`.
        initiator_depth: u8 => max_rd_atomic, ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC;
        /// Sets how many RDMA reads are served at once, `max_dest_rd_atomic`.
        responder_resources: u8 => max_dest_rd_atomic, ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC;
        /// Sets `timeout`, up to 31: 4.096 µs times two to this power, or none for 0.
        ack_timeout: u8 => timeout, ib_qp_attr_mask_IB_QP_TIMEOUT;
        /// Sets `retry_cnt`, up to 7.
        retry_count: u8 => retry_cnt, ib_qp_attr_mask_IB_QP_RETRY_CNT;
        /// Sets `rnr_retry`, up to 7, which means for ever.
        rnr_retry_count: u8 => rnr_retry, ib_qp_attr_mask_IB_QP_RNR_RETRY;
        /// Sets `min_rnr_timer`, an `enum ib_rnr_timeout`.
        min_rnr_timer: u8 => min_rnr_timer, ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER;
    }

    /// Sets whether the peer may read and write exposed memory, `qp_access_flags`.
    ///
    /// A peer on rxe whose queue pair rdma_cm has made ends each long request with a write of no
    /// bytes. Without the right to write, that fails the connection.
    pub fn remote_access(mut self, read: bool, write: bool) -> Self {
        let flag = |on: bool, flag: u32| if on { flag as c_int } else { 0 };
        self.raw.qp_access_flags = flag(read, bindings::ib_access_flags_IB_ACCESS_REMOTE_READ)
            | flag(write, bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE);
        self.mask |= bindings::ib_qp_attr_mask_IB_QP_ACCESS_FLAGS;
        self
    }

    /// Sets `path_mtu`, in bytes: a power of two from 256 to 4096.
    pub fn path_mtu(mut self, bytes: u32) -> Self {
        self.raw.path_mtu = (1..=5).find(|code| 128 << code == bytes).unwrap_or(0);
        self.mask |= PATH_MTU;
        self
    }

    /// Sets the address of the peer, `ah_attr`.
    pub fn ah_attr(mut self, attr: AhAttr) -> Self {
        self.path = Some(attr);
        self.mask |= AV;
        self
    }

    pub(crate) fn has_address(&self) -> bool {
        self.mask & (AV | ALT_PATH) != 0
    }

    /// Returns arguments for `ib_modify_qp` on `device` that borrow the references of `self`.
    pub(crate) fn lend_to(&self, device: &Device) -> Result<(bindings::ib_qp_attr, c_int)> {
        let mut raw = self.raw;
        let state = QpState::from_raw(raw.qp_state);
        if matches!(state, QpState::Reset | QpState::Other(_))
            || (self.mask & PATH_MTU != 0 && raw.path_mtu == 0)
            || (raw.dest_qp_num | raw.rq_psn | raw.sq_psn) >> 24 != 0
            || raw.timeout.max(raw.min_rnr_timer) > 31
            || raw.retry_cnt.max(raw.rnr_retry) > 7
        {
            return Err(EINVAL);
        }
        if self.mask & PORT != 0 {
            // ib_core indexes with the port before any driver checks it.
            device.transport(raw.port_num)?;
        }
        if let Some(path) = &self.path {
            raw.ah_attr = path.lend_to(device)?;
        }
        if let Some(path) = &self.alternate_path {
            raw.alt_ah_attr = path.lend_to(device)?;
        }
        Ok((raw, self.mask as c_int))
    }
}
