// SPDX-License-Identifier: GPL-2.0

//! Keeps a buffer from a device that can complete a request while it is sending that again.
//!
//! Only a request of several packets can be completed so. Another request follows it: a *trailer*,
//! which cannot complete until the device has left the first, and which takes its completion over.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    post::{
        empty_write,
        local_invalidation,
        report_to,
        Refusal,
        SIGNALLED, //
    },
    qp_inner::{
        Open,
        Side,
        Target, //
    },
};
use crate::sys::{
    bindings,
    read_once, //
};

impl Open<'_> {
    /// Returns whether a chain needs a trailer that ends with a send or a write of `len` bytes.
    ///
    /// An unsignalled one does too: a registration after it can be done already.
    #[inline(always)]
    pub(super) fn needs_trailer(&self, len: u32) -> bool {
        len > read_once(&self.qp.mtu) && self.qp.shape.has_trailers
    }

    /// As [`Self::post_chain`], with a trailer.
    ///
    /// # Safety
    ///
    /// As for that. The chain is writable, and needs one.
    #[inline(never)]
    pub(super) unsafe fn post_with_trailer(
        &self,
        first: *mut bindings::ib_send_wr,
    ) -> Result<(), Refusal> {
        let mut last = first;
        // SAFETY: The caller vouches for each request of the chain.
        while let Some(next) = Some(unsafe { (*last).next }).filter(|it| !it.is_null()) {
            last = next;
        }
        // SAFETY: The caller vouches that it is writable.
        let last = unsafe { &mut *last };
        let mut trailer = empty_write();
        // The connection manager has each end allow writes, and other peers may not. An invalidation
        // needs no peer, but waits for all requests before it, and so holds those after it up.
        if !self.qp.managed {
            trailer.wr = local_invalidation(read_once(&self.qp.idle_key));
        }
        let link = self
            .cqe(Side::Send, Target::Link)
            .map_err(|error| Refusal {
                error,
                is_partial: false,
            })?;
        // SAFETY: Our requests have a `wr_cqe`.
        let cqe = unsafe { last.__bindgen_anon_1.wr_cqe };
        report_to(&mut trailer.wr, cqe, last.send_flags & SIGNALLED != 0);
        last.send_flags &= !SIGNALLED;
        report_to(last, link, false);
        last.next = (&raw mut trailer).cast();
        // SAFETY: The caller vouches for the chain. A trailer names no memory, and no region but one
        // that is never registered.
        unsafe { self.post_chain(first) }
    }
}
