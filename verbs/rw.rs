// SPDX-License-Identifier: GPL-2.0

//! What ib_core's RDMA read and write helpers need of a queue pair, and one use of them.
//!
//! C header: [`include/rdma/rw.h`](srctree/include/rdma/rw.h)

use super::{
    mapping::ListMapping,
    sg_list::RawList,
    Limits,
    RemoteBuffer, //
};
use crate::{
    compat::{
        Direction,
        EOPNOTSUPP, //
    },
    device::Device,
    sys::bindings,
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// How many RDMA reads and writes of scatter lists a queue pair holds at once, and how large.
///
/// One of them may take several work requests, for which [`QpInit::transfers`] finds room.
///
/// [`QpInit::transfers`]: super::QpInit::transfers
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    pub(super) count: u32,
    pub(super) pages: u32,
}

/// What [`Transfers`] take of a queue pair on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub(super) sges: u32,
    /// `max_rdma_ctxs`.
    pub(super) contexts: u32,
    /// The work requests of one transfer.
    pub(super) each: u32,
    /// The work requests of all.
    pub(super) requests: u32,
    /// Those of them that ib_core does not add to `max_send_wr` itself.
    pub(super) unaccounted: u32,
}

impl Transfers {
    pub(super) const NONE: Self = Self::new(0, 0);

    /// Describes `count` transfers whose lists have up to `pages` entries. Any context.
    ///
    /// Bytes that do not start a page can touch one page more than their length suggests.
    pub const fn new(count: u32, pages: u32) -> Self {
        Self { count, pages }
    }

    /// Returns how many entries they take of the send completion queue, beside the send depth.
    ///
    /// Any context. Fails with `EINVAL` for no pages or more than a queue pair of `device` can
    /// hold, and with `EOPNOTSUPP` if it has no RDMA reads.
    pub fn cq_entries(&self, device: &Device) -> Result<u32> {
        Ok(self.needs(device)?.requests)
    }

    pub(super) fn needs(&self, device: &Device) -> Result<Needs> {
        let (limits, port) = (Limits::of(device), *device.ports().start());
        if self.count == 0 {
            return Ok(Needs::default());
        }
        if self.pages == 0 || self.pages > i32::MAX as u32 {
            return Err(EINVAL);
        }
        device.transport(port)?;
        let raw = device.as_ptr();
        // SAFETY: The device is valid and has this port.
        let cost = |contexts| unsafe { bindings::rdma_rw_max_send_wr(raw, port, contexts, 0) };
        let registers = cost(1) > 1;
        // ib_core divides by these.
        if limits.max_read_sge.min(limits.max_send_sge) == 0
            || registers && limits.max_mr_pages == 0
        {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The device is valid and has this port, and the divisor is not 0.
        let contexts = unsafe { bindings::rdma_rw_mr_factor(raw, port, self.pages) };
        let mut sges = self.pages.min(limits.max_send_sge);
        // iWARP reads into a memory region instead.
        if !device.is_iwarp() {
            sges = sges.min(limits.max_read_sge);
        }
        let each = self.pages.div_ceil(sges.max(1)).max(cost(contexts));
        let requests = each.checked_mul(self.count);
        let requests = requests
            .filter(|&all| all < limits.max_qp_wr)
            .ok_or(EINVAL)?;
        let contexts = contexts * self.count;
        Ok(Needs {
            sges,
            contexts,
            each,
            requests,
            unaccounted: requests.saturating_sub(cost(contexts)),
        })
    }
}

/// What `rdma_rw_ctx_init` was given.
#[derive(Clone, Copy)]
struct Subject {
    qp: *mut bindings::ib_qp,
    port: u32,
    first: *mut bindings::scatterlist,
    direction: Direction,
}

/// A `struct rdma_rw_ctx` that is used again and again.
///
/// # Invariants
///
/// While there is a `subject`, `context` is initialised for it, its queue pair is valid, and this
/// value does not move.
pub(super) struct Transfer {
    context: Opaque<bindings::rdma_rw_ctx>,
    subject: Option<Subject>,
    mapping: Option<ListMapping>,
}

// SAFETY: Any task may post and destroy a context.
unsafe impl Send for Transfer {}

impl Transfer {
    pub(super) fn new() -> Self {
        Self {
            context: Opaque::zeroed(),
            subject: None,
            mapping: None,
        }
    }

    /// Maps `list` and builds its work requests. Returns how many those are. Sleeps.
    ///
    /// # Safety
    ///
    /// This value is clear, and stays in place until it is again. `qp` is a queue pair of `device`
    /// that is valid until [`Self::release`]. The device and the list are valid until
    /// [`Self::clear`], and the list is not empty.
    pub(super) unsafe fn prepare(
        &mut self,
        device: &Device,
        qp: *mut bindings::ib_qp,
        list: RawList,
        remote: &RemoteBuffer,
        direction: Direction,
    ) -> Result<u32> {
        // ib_core asks only for its protocol, which a device's ports share.
        let port = *device.ports().start();
        let (context, first, entries) = (self.context.get(), list.first, list.entries);
        let (address, key) = (remote.address, remote.key);
        // SAFETY: The caller vouches for the queue pair, and for entries that have bytes.
        let requests = unsafe {
            bindings::rdma_rw_ctx_init(
                context, qp, port, first, entries, 0, address, key, direction,
            )
        };
        to_result(requests)?;
        // INVARIANT: It was just initialised, and the caller vouches for the rest.
        self.subject = Some(Subject {
            qp,
            port,
            first,
            direction,
        });
        // SAFETY: The call has mapped the list, which `release` does not unmap, and the caller
        // keeps all until `clear`.
        let mapping = unsafe { ListMapping::adopt(device.as_ptr(), first, entries, direction) };
        self.mapping = Some(mapping);
        Ok(requests.unsigned_abs())
    }

    /// Returns the chain of work requests, which must then be posted. It ends with `send`, unless
    /// that is null, and then with one that reports to `cqe`.
    ///
    /// # Safety
    ///
    /// Call once after each [`Self::prepare`].
    pub(super) unsafe fn chain(
        &mut self,
        cqe: *mut bindings::ib_cqe,
        send: *mut bindings::ib_send_wr,
    ) -> *mut bindings::ib_send_wr {
        self.subject
            .map_or(ptr::null_mut(), |Subject { qp, port, .. }| {
                // SAFETY: By the type invariants the context is initialised for this queue pair.
                unsafe { bindings::rdma_rw_ctx_wrs(self.context.get(), qp, port, cqe, send) }
            })
    }

    /// Lets go of the queue pair, and keeps the list mapped. Any context.
    pub(super) fn release(&mut self) {
        if let Some(it) = self.subject.take() {
            let context = self.context.get();
            // SAFETY: By the type invariants the context is initialised for this queue pair. With no
            // entries, the call unmaps nothing.
            unsafe {
                bindings::rdma_rw_ctx_destroy(context, it.qp, it.port, it.first, 0, it.direction)
            };
        }
    }

    /// Also unmaps the list. Any context.
    pub(super) fn clear(&mut self) {
        self.release();
        self.mapping = None;
    }
}
