// SPDX-License-Identifier: GPL-2.0

//! Writes work requests, and hands them to the driver.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

pub(super) const SIGNALLED: c_int = bindings::ib_send_flags_IB_SEND_SIGNALED as c_int;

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

/// Returns a receive of `sges`, which it points to.
#[inline(always)]
pub(crate) fn receive(
    sges: &[bindings::ib_sge],
    cqe: *mut bindings::ib_cqe,
) -> bindings::ib_recv_wr {
    // SAFETY: Zeros are a valid request. Its `Default` is a call.
    let mut wr: bindings::ib_recv_wr = unsafe { mem::zeroed() };
    (wr.num_sge, wr.sg_list) = (sges.len() as c_int, sg_list(sges));
    wr.__bindgen_anon_1.wr_cqe = cqe;
    wr
}

/// Returns a request for the send queue with `sges`, which it points to.
#[inline(always)]
pub(super) fn request(
    opcode: bindings::ib_wr_opcode,
    sges: &[bindings::ib_sge],
) -> bindings::ib_send_wr {
    bindings::ib_send_wr {
        opcode,
        num_sge: sges.len() as c_int,
        sg_list: sg_list(sges),
        // SAFETY: Zeros are a valid request. Its `Default` is a call.
        ..unsafe { mem::zeroed() }
    }
}

/// Returns an RDMA read or write of `sges`, which it points to.
#[inline(always)]
pub(super) fn rdma(
    opcode: bindings::ib_wr_opcode,
    sges: &[bindings::ib_sge],
    remote: &RemoteBuffer,
) -> bindings::ib_rdma_wr {
    bindings::ib_rdma_wr {
        wr: request(opcode, sges),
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
#[inline(always)]
pub(crate) fn local_invalidation(key: u32) -> bindings::ib_send_wr {
    let mut wr = request(bindings::ib_wr_opcode_IB_WR_LOCAL_INV, &[]);
    wr.ex.invalidate_rkey = key;
    wr
}

/// Work requests that go to the driver in one call, and have one completion.
///
/// # Invariants
///
/// Unless both are null, `first` leads to `last`. Each is a writable request of the type that its
/// opcode names.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    pub(super) first: *mut bindings::ib_send_wr,
    pub(super) last: *mut bindings::ib_send_wr,
}

impl Chain {
    pub(crate) const EMPTY: Self = Self {
        first: ptr::null_mut(),
        last: ptr::null_mut(),
    };

    /// Adds `wr`. The request before it gets the `wr_cqe` and the flags of `link`.
    ///
    /// # Safety
    ///
    /// `wr` is such a request, and is in no chain. It stays in place while the chain is used.
    #[inline(always)]
    pub(crate) unsafe fn push(&mut self, wr: *mut bindings::ib_send_wr, link: Link) {
        // SAFETY: By the type invariants it is null or writable.
        match unsafe { self.last.as_mut() } {
            Some(last) => {
                (last.next, last.__bindgen_anon_1.wr_cqe) = (wr, link.cqe);
                last.send_flags |= link.flags;
            }
            None => self.first = wr,
        }
        self.last = wr;
    }
}

/// How a request reports that is not the last of its chain.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(super) cqe: *mut bindings::ib_cqe,
    pub(super) flags: c_int,
}

/// Defines a post as its inline function in C, which costs less than a helper does. It returns the
/// status, and the first request that the driver has not taken if that says so.
macro_rules! post {
    ($name:ident, $queue:ty, $wr:ty) => {
        /// # Safety
        ///
        /// The queue is valid, and so is the request for it. What that names stays until the device is
        /// done with it.
        #[inline(always)]
        pub(crate) unsafe fn $name(queue: *mut $queue, wr: *const $wr) -> (c_int, *const $wr) {
            let mut refused = ptr::null();
            // SAFETY: A valid queue keeps its device.
            let Some(post) = (unsafe { (*(*queue).device).ops.$name }) else {
                return (-(bindings::EOPNOTSUPP as c_int), wr);
            };
            // SAFETY: The caller vouches for both, and the driver copies the request.
            (unsafe { post(queue, wr, &mut refused) }, refused)
        }
    };
}

post!(post_send, bindings::ib_qp, bindings::ib_send_wr);
post!(post_recv, bindings::ib_qp, bindings::ib_recv_wr);
post!(post_srq_recv, bindings::ib_srq, bindings::ib_recv_wr);
