// SPDX-License-Identifier: GPL-2.0

//! What a device can do.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::quirks::region_page_shift;
use crate::{
    compat::limit,
    device::Device,
    sys::bindings, //
};
use kernel::page::PAGE_SHIFT;

/// Something that only some devices can do: `enum ib_device_cap_flags` and `ib_kernel_cap_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// Fast registration, local invalidation and sends that invalidate:
    /// `IB_DEVICE_MEM_MGT_EXTENSIONS`.
    MemoryManagement,
    /// A memory region's segments need not meet at page boundaries: `IBK_SG_GAPS_REG`.
    RegionsWithGaps,
    /// It has a sender wait when no receive is posted: `IB_DEVICE_RC_RNR_NAK_GEN`.
    ReceiverNotReady,
    /// It reports a port that becomes active: `IB_DEVICE_PORT_ACTIVE_EVENT`.
    PortActiveEvent,
    /// A connection can move to an alternate path: `IB_DEVICE_AUTO_PATH_MIG`.
    PathMigration,
    /// A shared receive queue can change its depth: `IB_DEVICE_SRQ_RESIZE`.
    SrqResize,
    /// It generates and checks T10 protection information: `IBK_INTEGRITY_HANDOVER`.
    Integrity,
}

/// The limits of a device, from its `struct ib_device_attr`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The most queue pairs, `max_qp`.
    pub max_qp: u32,
    /// The greatest depth of a send or receive queue, `max_qp_wr`.
    pub max_qp_wr: u32,
    /// The most scatter-gather entries of a send, `max_send_sge`.
    pub max_send_sge: u32,
    /// The most scatter-gather entries of a receive, `max_recv_sge`.
    pub max_recv_sge: u32,
    /// The most completion queues, `max_cq`.
    pub max_cq: u32,
    /// The most entries of a completion queue, `max_cqe`.
    pub max_cqe: u32,
    /// The most RDMA reads that a queue pair can have outstanding, `max_qp_init_rd_atom`.
    pub max_initiator_depth: u32,
    /// The most RDMA reads that a queue pair can serve at once, `max_qp_rd_atom`.
    pub max_responder_resources: u32,
    /// The number of completion vectors, `num_comp_vectors` of the device.
    pub completion_vectors: u32,
    /// The most scatter-gather entries of an RDMA read, `max_sge_rd`.
    pub max_read_sge: u32,
    /// The most memory regions, `max_mr`.
    pub max_mr: u32,
    /// The most bytes of a memory region, `max_mr_size`.
    pub max_mr_size: u64,
    /// The most pages of a fast registration, `max_fast_reg_page_list_len`. These are the kernel's
    /// pages, so they are fewer on a device that has only smaller ones.
    pub max_mr_pages: u32,
    /// The page sizes that a memory region can have, added up, `page_size_cap`.
    pub mr_page_sizes: u64,
    /// The most shared receive queues, `max_srq`, which is 0 if the device has none.
    pub max_srq: u32,
    /// The greatest depth of a shared receive queue, `max_srq_wr`.
    pub max_srq_wr: u32,
    /// The most scatter-gather entries of a shared receive, `max_srq_sge`.
    pub max_srq_sge: u32,
    device_flags: u64,
    kernel_flags: u64,
}

impl Limits {
    /// Returns the limits of `device`. Any context.
    pub fn of(device: &Device) -> Self {
        // SAFETY: The device is valid, and its attributes do not change once it is registered.
        let attrs = unsafe { &(*device.as_ptr()).attrs };
        // SAFETY: As above.
        let vectors = unsafe { (*device.as_ptr()).num_comp_vectors };
        Self {
            max_qp: limit(attrs.max_qp),
            max_qp_wr: limit(attrs.max_qp_wr),
            max_send_sge: limit(attrs.max_send_sge),
            max_recv_sge: limit(attrs.max_recv_sge),
            max_cq: limit(attrs.max_cq),
            max_cqe: limit(attrs.max_cqe),
            max_initiator_depth: limit(attrs.max_qp_init_rd_atom),
            max_responder_resources: limit(attrs.max_qp_rd_atom),
            completion_vectors: limit(vectors),
            max_read_sge: limit(attrs.max_sge_rd),
            max_mr: limit(attrs.max_mr),
            max_mr_size: attrs.max_mr_size,
            max_mr_pages: attrs.max_fast_reg_page_list_len
                >> (PAGE_SHIFT as u32 - region_page_shift(device)),
            mr_page_sizes: attrs.page_size_cap,
            max_srq: limit(attrs.max_srq),
            max_srq_wr: limit(attrs.max_srq_wr),
            max_srq_sge: limit(attrs.max_srq_sge),
            device_flags: attrs.device_cap_flags,
            kernel_flags: attrs.kernel_cap_flags,
        }
    }

    /// Returns whether `device_cap_flags` or `kernel_cap_flags` has `capability`. Any context.
    pub fn has(&self, capability: Capability) -> bool {
        use {bindings::*, Capability::*};

        let device = |flag: ib_device_cap_flags| self.device_flags & flag as u64 != 0;
        let kernel = |flag: ib_kernel_cap_flags| self.kernel_flags & u64::from(flag) != 0;
        match capability {
            MemoryManagement => device(ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS),
            RegionsWithGaps => kernel(ib_kernel_cap_flags_IBK_SG_GAPS_REG),
            ReceiverNotReady => device(ib_device_cap_flags_IB_DEVICE_RC_RNR_NAK_GEN),
            PortActiveEvent => device(ib_device_cap_flags_IB_DEVICE_PORT_ACTIVE_EVENT),
            PathMigration => device(ib_device_cap_flags_IB_DEVICE_AUTO_PATH_MIG),
            SrqResize => device(ib_device_cap_flags_IB_DEVICE_SRQ_RESIZE),
            Integrity => kernel(ib_kernel_cap_flags_IBK_INTEGRITY_HANDOVER),
        }
    }
}
