// SPDX-License-Identifier: GPL-2.0

//! Builds work requests and hands them to the driver.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    buffer::SendOptions,
    mapping::Mapping,
    qp_inner::{
        Cqe,
        Open,
        Side, //
    },
    QpType,
};
use crate::sys::bindings;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::Relaxed, //
};

fn wr_cqe(cqe: Option<&Cqe>) -> Result<*mut bindings::ib_cqe> {
    Ok(ptr::from_ref(cqe.ok_or(EINVAL)?).cast_mut().cast())
}

impl Open<'_> {
    fn pd(&self) -> *mut bindings::ib_pd {
        // SAFETY: The queue pair is valid by the invariants of `Open`.
        unsafe { (*self.raw).pd }
    }

    pub(super) fn sge(&self, mapping: &Mapping) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: mapping.address,
            length: mapping.len,
            // SAFETY: By the invariants of `QpInner` the protection domain outlives the queue pair.
            lkey: unsafe { (*self.pd()).local_dma_lkey },
        }
    }

    /// Runs `post` for a slot, with the slots locked. The drain takes that lock before it begins.
    fn submit(&self, post: impl FnOnce() -> c_int) -> Result {
        if self.qp.is_closing() {
            return Err(ESHUTDOWN);
        }
        if !self.qp.started.load(Relaxed) {
            return Err(EINVAL);
        }
        // A driver may flush a request that it has refused.
        to_result(post()).inspect_err(|_| self.qp.untracked.store(true, Relaxed))
    }

    /// # Safety
    ///
    /// The mapping of `sge` is for this device, and on success goes into `slot` of the receives.
    pub(super) unsafe fn post_recv(&self, slot: u32, mut sge: bindings::ib_sge) -> Result {
        let mut wr = bindings::ib_recv_wr {
            // To some devices an entry of length 0 means 2 GiB.
            num_sge: (sge.length != 0).into(),
            sg_list: &mut sge,
            ..Default::default()
        };
        wr.__bindgen_anon_1.wr_cqe = wr_cqe(self.cqes[Side::Recv as usize].get(slot as usize))?;
        // SAFETY: The queue pair is valid by the invariants of `Open`. The driver copies the
        // request, and the slot keeps its bytes until the device is done.
        self.submit(|| unsafe { bindings::ib_post_recv(self.raw, &wr) })
    }

    /// # Safety
    ///
    /// The mapping of `sge` is for this device. On success it and the address handle of `options`
    /// go into `slot` of the sends.
    pub(super) unsafe fn post_send(
        &self,
        slot: u32,
        mut sge: bindings::ib_sge,
        options: &SendOptions,
    ) -> Result {
        let mut ud = bindings::ib_ud_wr::default();
        match (self.qp.qp_type, &options.destination) {
            (QpType::Rc, None) => {}
            (QpType::Ud, Some(to)) if to.qp_num >> 24 == 0 => {
                ud.ah = to.ah.within(self.pd()).ok_or(EINVAL)?;
                ud.remote_qpn = to.qp_num;
                ud.remote_qkey = to.qkey;
            }
            _ => return Err(EINVAL),
        }
        let wr = &mut ud.wr;
        wr.__bindgen_anon_1.wr_cqe = wr_cqe(self.cqes[Side::Send as usize].get(slot as usize))?;
        wr.num_sge = (sge.length != 0).into();
        wr.sg_list = &mut sge;
        wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
        if let Some(immediate) = options.immediate {
            // siw refuses this too, but keeps the request and later completes it.
            if self.device.is_iwarp() {
                return Err(EINVAL);
            }
            wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM;
            wr.ex.imm_data = immediate.to_be();
        }
        wr.send_flags = bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;
        if options.solicited {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_SOLICITED as c_int;
        }
        // SAFETY: The queue pair is valid by the invariants of `Open`, and the request starts an
        // `ib_ud_wr` as a UD one needs. The driver copies it, and the slot keeps what it names.
        self.submit(|| unsafe { bindings::ib_post_send(self.raw, (&raw const ud).cast()) })
    }

    /// Posts an empty request for the drain. It fails on the send queue of a UD queue pair.
    pub(super) fn post_marker(&self, side: Side) -> Result {
        let cqe = wr_cqe(self.cqes[side as usize].last())?;
        to_result(match (side, self.qp.qp_type) {
            (Side::Recv, _) => {
                let mut wr = bindings::ib_recv_wr::default();
                wr.__bindgen_anon_1.wr_cqe = cqe;
                // SAFETY: The queue pair is valid by the invariants of `Open`, and the request
                // names no memory.
                unsafe { bindings::ib_post_recv(self.raw, &wr) }
            }
            (Side::Send, QpType::Rc) => {
                let mut rdma = bindings::ib_rdma_wr::default();
                rdma.wr.__bindgen_anon_1.wr_cqe = cqe;
                rdma.wr.opcode = bindings::ib_wr_opcode_IB_WR_RDMA_WRITE;
                rdma.wr.send_flags = bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;
                // SAFETY: The queue pair is valid by the invariants of `Open`, and the request
                // starts an `ib_rdma_wr` that names no memory.
                unsafe { bindings::ib_post_send(self.raw, (&raw const rdma).cast()) }
            }
            (Side::Send, QpType::Ud) => return Err(EINVAL),
        })
    }
}
