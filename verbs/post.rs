// SPDX-License-Identifier: GPL-2.0

//! Builds work requests and hands them to the driver.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    buffer::SendOptions,
    qp_inner::{
        Open,
        Side,
        Target, //
    },
    QpType,
    RemoteBuffer, //
};
use crate::{
    compat::{
        ENOBUFS,
        EOPNOTSUPP,
        ESHUTDOWN, //
    },
    sys::{
        bindings,
        read_once, //
    },
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::Relaxed, //
};

pub(super) const SIGNALLED: c_int = bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;

// Their `Default` is a call.
// SAFETY: Zeros are a valid request.
const BLANK_SEND: bindings::ib_send_wr = unsafe { mem::zeroed() };
// SAFETY: Zeros are a valid request.
const BLANK_RECEIVE: bindings::ib_recv_wr = unsafe { mem::zeroed() };

/// Returns the `sg_list` of `sges`. Drivers only read it, but irdma and cxgb4 read its first entry
/// even if it has none.
#[inline(always)]
fn sg_list(sges: &[bindings::ib_sge]) -> *mut bindings::ib_sge {
    static EMPTY: bindings::ib_sge = bindings::ib_sge {
        addr: 0,
        length: 0,
        lkey: 0,
    };
    match sges {
        [] => &raw const EMPTY,
        _ => sges.as_ptr(),
    }
    .cast_mut()
}

/// Returns a receive of `sges` that reports to `cqe`.
#[inline]
pub(super) fn receive(
    sges: &[bindings::ib_sge],
    cqe: *mut bindings::ib_cqe,
) -> bindings::ib_recv_wr {
    let mut wr = bindings::ib_recv_wr {
        num_sge: sges.len() as c_int,
        sg_list: sg_list(sges),
        ..BLANK_RECEIVE
    };
    wr.__bindgen_anon_1.wr_cqe = cqe;
    wr
}

/// Has `wr` report to `cqe`, also of its success if `signalled`.
#[inline]
pub(super) fn report_to(
    wr: &mut bindings::ib_send_wr,
    cqe: *mut bindings::ib_cqe,
    signalled: bool,
) {
    wr.__bindgen_anon_1.wr_cqe = cqe;
    if signalled {
        wr.send_flags |= SIGNALLED;
    }
}

/// Returns an RDMA read or write of `sges`, which it points to.
#[inline]
pub(super) fn rdma(
    opcode: bindings::ib_wr_opcode,
    sges: &[bindings::ib_sge],
    remote: &RemoteBuffer,
) -> bindings::ib_rdma_wr {
    bindings::ib_rdma_wr {
        wr: bindings::ib_send_wr {
            opcode,
            num_sge: sges.len() as c_int,
            sg_list: sg_list(sges),
            ..BLANK_SEND
        },
        remote_addr: remote.address,
        rkey: remote.key,
    }
}

/// Returns an RDMA write of no bytes, whose key the peer does not check.
pub(super) fn empty_write() -> bindings::ib_rdma_wr {
    let nowhere = RemoteBuffer {
        address: 0,
        key: 0,
        len: 0,
    };
    rdma(bindings::ib_wr_opcode_IB_WR_RDMA_WRITE, &[], &nowhere)
}

/// Returns an `IB_WR_LOCAL_INV` of `key`.
#[inline]
pub(super) fn local_invalidation(key: u32) -> bindings::ib_send_wr {
    let mut wr = bindings::ib_send_wr {
        opcode: bindings::ib_wr_opcode_IB_WR_LOCAL_INV,
        ..BLANK_SEND
    };
    wr.ex.invalidate_rkey = key;
    wr
}

/// The work request of a send, or of an RDMA write of its segments.
pub(super) enum Message {
    Datagram(bindings::ib_ud_wr),
    Connected(bindings::ib_rdma_wr),
}

impl Message {
    /// Returns the request, which points to `sges`, for `cqe`.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        sges: &[bindings::ib_sge],
        cqe: *mut bindings::ib_cqe,
        signalled: bool,
    ) -> *mut bindings::ib_send_wr {
        let fill = |wr: &mut bindings::ib_send_wr| {
            (wr.num_sge, wr.sg_list) = (sges.len() as c_int, sg_list(sges));
            report_to(wr, cqe, signalled);
        };
        match self {
            Self::Datagram(ud) => {
                fill(&mut ud.wr);
                ptr::from_mut(ud).cast()
            }
            Self::Connected(rdma) => {
                fill(&mut rdma.wr);
                ptr::from_mut(rdma).cast()
            }
        }
    }
}

/// A chain that the driver did not take whole.
pub(super) struct Refusal {
    pub(super) error: Error,
    /// Whether it may have taken the start.
    pub(super) is_partial: bool,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl Open<'_> {
    #[inline]
    pub(super) fn pd(&self) -> *mut bindings::ib_pd {
        // SAFETY: The queue pair is valid by the invariants of `Open`.
        unsafe { (*self.raw).pd }
    }

    #[inline]
    pub(super) fn lkey(&self) -> u32 {
        // SAFETY: By the invariants of `QpInner` the protection domain outlives the queue pair.
        unsafe { (*self.pd()).local_dma_lkey }
    }

    /// Returns the `wr_cqe` for `target`.
    #[inline]
    pub(super) fn cqe(&self, side: Side, target: Target) -> Result<*mut bindings::ib_cqe> {
        let cqe = self.cqes[side as usize].get(target.index());
        Ok(ptr::from_ref(cqe.ok_or(EINVAL)?).cast_mut().cast())
    }

    /// Fails unless a request can be posted to `side`. The caller has locked that queue, as the
    /// drain does before it begins.
    #[inline(always)]
    pub(super) fn check_ready(&self, side: Side) -> Result {
        if self.qp.is_closing() {
            return Err(ESHUTDOWN);
        }
        if !read_once(&self.qp.ready[side as usize]) {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// A driver may flush a request that it has refused.
    #[inline]
    fn note(&self, status: c_int) -> Result {
        // `to_result` is a call.
        if status == 0 {
            return Ok(());
        }
        to_result(status).inspect_err(|_| self.qp.untracked.store(true, Relaxed))
    }

    /// # Safety
    ///
    /// `sges` are mapped for this device, and on success go into `slot` of the receives.
    #[inline(always)]
    pub(super) unsafe fn post_recv(&self, slot: u32, sges: &[bindings::ib_sge]) -> Result {
        self.check_ready(Side::Recv)?;
        let wr = receive(sges, self.cqe(Side::Recv, Target::Slot(slot))?);
        // SAFETY: The queue pair is valid by the invariants of `Open`. The driver copies the
        // request, and the slot keeps its bytes until the device is done.
        self.note(unsafe { bindings::ib_post_recv(self.raw, &wr) })
    }

    /// Posts a chain to the send queue, after [`Self::check_ready`].
    ///
    /// # Safety
    ///
    /// Each request is valid for this queue pair, and reports to one of its `cqes`. Unless none is
    /// taken, a slot keeps all that they name until the device is done.
    #[inline(always)]
    pub(super) unsafe fn post_chain(
        &self,
        first: *const bindings::ib_send_wr,
    ) -> Result<(), Refusal> {
        let mut refused = ptr::null();
        // SAFETY: The queue pair is valid by the invariants of `Open`, and the caller vouches for
        // the requests, which the driver copies.
        let status = unsafe { bindings::ib_post_send(self.raw, first, &mut refused) };
        self.note(status).map_err(|error| Refusal {
            error,
            is_partial: refused != first,
        })
    }

    #[inline]
    pub(super) fn is_inline(&self, options: &SendOptions) -> bool {
        options.inline
            && options.after_write.is_none()
            && read_once(&self.qp.inlines)
            && !(options.invalidate.is_some() && self.qp.domain.quirks.fails_inline_invalidations)
    }

    /// Checks `options` for a message of `len` bytes. The result names their address handle.
    #[inline(always)]
    pub(super) fn message(&self, options: &SendOptions, len: u32) -> Result<Message> {
        let opcode = match (options.write_to, options.immediate, options.invalidate) {
            (None, None, None) => bindings::ib_wr_opcode_IB_WR_SEND,
            (None, Some(_), None) => bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM,
            (None, None, Some(_)) => bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV,
            (Some(_), None, None) => bindings::ib_wr_opcode_IB_WR_RDMA_WRITE,
            (Some(_), Some(_), None) => bindings::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM,
            _ => return Err(EINVAL),
        };
        let mut wr = bindings::ib_send_wr {
            opcode,
            ..BLANK_SEND
        };
        if let Some(immediate) = options.immediate {
            if self.qp.domain.quirks.keeps_refused_immediates {
                return Err(EINVAL);
            }
            wr.ex.imm_data = immediate.to_be();
        }
        if let Some(key) = options.invalidate {
            if !self.qp.shape.invalidates {
                return Err(EOPNOTSUPP);
            }
            wr.ex.invalidate_rkey = key;
        }
        if options.solicited {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_SOLICITED as c_int;
        }
        if options.inline && len > self.qp.shape.inline_size {
            return Err(EMSGSIZE);
        }
        // Not every driver takes an empty one.
        if self.is_inline(options) && len != 0 {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_INLINE as c_int;
        }

        match (self.qp.qp_type, &options.destination, options.write_to) {
            (QpType::Rc, None, Some(remote)) if len > remote.len => Err(EMSGSIZE),
            (QpType::Rc, None, remote) => Ok(Message::Connected(bindings::ib_rdma_wr {
                wr,
                remote_addr: remote.map_or(0, |it| it.address),
                rkey: remote.map_or(0, |it| it.key),
            })),
            (QpType::Ud, Some(to), None)
                if to.qp_num >> 24 == 0 && options.invalidate.is_none() =>
            {
                self.check_mtu(len)?;
                Ok(Message::Datagram(bindings::ib_ud_wr {
                    wr,
                    ah: to.ah.within(self.pd()).ok_or(EINVAL)?,
                    remote_qpn: to.qp_num,
                    remote_qkey: to.qkey,
                    ..Default::default()
                }))
            }
            _ => Err(EINVAL),
        }
    }

    /// Keeps a send that invalidates one of `read_keys` behind the reads that are posted, or fails
    /// with `ENOBUFS`. It could overtake them otherwise, and the peer would refuse the rest of one.
    #[inline(always)]
    pub(super) fn fence(
        &self,
        message: &mut Message,
        options: &SendOptions,
        read_keys: &[u32],
        follows_write: bool,
    ) -> Result {
        let (Some(key), Message::Connected(rdma)) = (options.invalidate, message) else {
            return Ok(());
        };
        if read_keys.contains(&key) {
            let quirks = &self.qp.domain.quirks;
            if quirks.stalls_at_fences || follows_write && quirks.drops_fences_after_writes {
                return Err(ENOBUFS);
            }
            rdma.wr.send_flags |= bindings::ib_send_flags_IB_SEND_FENCE as c_int;
        }
        Ok(())
    }

    /// Posts an empty request for the drain. It fails on a shared receive queue, and on the send
    /// queue of a UD queue pair.
    pub(super) fn post_marker(&self, side: Side) -> Result {
        let cqe = self.cqe(side, Target::Marker)?;
        match (side, self.qp.qp_type) {
            (Side::Recv, _) if self.qp.shape.has_srq => Err(EINVAL),
            (Side::Recv, _) => {
                let wr = receive(&[], cqe);
                // SAFETY: The queue pair is valid by the invariants of `Open` and has receives of
                // its own. The request names no memory.
                to_result(unsafe { bindings::ib_post_recv(self.raw, &wr) })
            }
            (Side::Send, QpType::Rc) => {
                let mut rdma = empty_write();
                report_to(&mut rdma.wr, cqe, true);
                // SAFETY: The request starts an `ib_rdma_wr` that names no memory.
                Ok(unsafe { self.post_chain((&raw const rdma).cast()) }?)
            }
            (Side::Send, QpType::Ud) => Err(EINVAL),
        }
    }
}
