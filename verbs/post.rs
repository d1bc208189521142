// SPDX-License-Identifier: GPL-2.0

//! Builds work requests and hands them to the driver.

use super::{
    buffer::SendOptions,
    lifecycle::{
        Open,
        Ticket, //
    },
    queue::Mapping,
    QpType, //
};
use crate::{
    device::Transport,
    sys::bindings, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

impl Open<'_> {
    fn pd(&self) -> *mut bindings::ib_pd {
        // SAFETY: The queue pair is open.
        unsafe { (*self.raw).pd }
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.device.transport(*self.device.ports().start()) == Ok(Transport::Iwarp)
    }

    pub(super) fn sge(&self, mapping: &Mapping) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: mapping.address,
            length: mapping.len,
            // SAFETY: The protection domain outlives the queue pair.
            lkey: unsafe { (*self.pd()).local_dma_lkey },
        }
    }

    /// Runs `post`, and if it succeeds leaves a pass for the completion to reclaim.
    ///
    /// The caller keeps its own, as the completion can come before the driver has returned.
    fn submit(&self, post: impl FnOnce() -> c_int) -> Result {
        let pass = self.pass.split();
        to_result(post())?;
        pass.lend();
        Ok(())
    }

    /// # Safety
    ///
    /// `ticket` and the mapping of `sge` must be this queue pair's and last until the completion.
    pub(super) unsafe fn post_recv(
        &self,
        ticket: *mut Ticket,
        mut sge: bindings::ib_sge,
    ) -> Result {
        let mut wr = bindings::ib_recv_wr {
            // To some devices an entry of length 0 means 2 GiB.
            num_sge: (sge.length != 0).into(),
            sg_list: &mut sge,
            ..Default::default()
        };
        wr.__bindgen_anon_1.wr_cqe = ticket.cast();
        // SAFETY: The queue pair is open, and the driver copies the request.
        self.submit(|| unsafe { bindings::ib_post_recv(self.raw, &wr) })
    }

    /// # Safety
    ///
    /// As for [`Self::post_recv`]. The address handle in `options` must last as long.
    pub(super) unsafe fn post_send(
        &self,
        ticket: *mut Ticket,
        mut sge: bindings::ib_sge,
        qp_type: QpType,
        options: &SendOptions,
    ) -> Result {
        let mut ud = bindings::ib_ud_wr::default();
        match (qp_type, &options.destination) {
            (QpType::Rc, None) => {}
            (QpType::Ud, Some(to)) if to.qp_num >> 24 == 0 => {
                ud.ah = to.ah.within(self.pd()).ok_or(EINVAL)?;
                ud.remote_qpn = to.qp_num;
                ud.remote_qkey = to.qkey;
            }
            _ => return Err(EINVAL),
        }
        let wr = &mut ud.wr;
        wr.__bindgen_anon_1.wr_cqe = ticket.cast();
        wr.num_sge = (sge.length != 0).into();
        wr.sg_list = &mut sge;
        wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND;
        if let Some(immediate) = options.immediate {
            // siw refuses this too, but keeps the request and later completes it.
            if self.is_iwarp() {
                return Err(EINVAL);
            }
            wr.opcode = bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM;
            wr.ex.imm_data = immediate.to_be();
        }
        wr.send_flags = bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;
        if options.solicited {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_SOLICITED as c_int;
        }
        // SAFETY: The queue pair is open, the request starts an `ib_ud_wr` as a UD queue pair
        // needs, and the driver copies it.
        self.submit(|| unsafe { bindings::ib_post_send(self.raw, (&raw const ud).cast()) })
    }
}
