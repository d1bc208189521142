// SPDX-License-Identifier: GPL-2.0

//! What a device can do.

use crate::device::Device;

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
}

impl Limits {
    /// Returns the limits of `device`. Any context.
    pub fn of(device: &Device) -> Self {
        // SAFETY: The device is valid, and its attributes do not change once it is registered.
        let attrs = unsafe { &(*device.as_ptr()).attrs };
        // SAFETY: As above.
        let vectors = unsafe { (*device.as_ptr()).num_comp_vectors };
        Self {
            max_qp: attrs.max_qp,
            max_qp_wr: attrs.max_qp_wr,
            max_send_sge: attrs.max_send_sge,
            max_recv_sge: attrs.max_recv_sge,
            max_cq: attrs.max_cq,
            max_cqe: attrs.max_cqe,
            max_initiator_depth: attrs.max_qp_init_rd_atom,
            max_responder_resources: attrs.max_qp_rd_atom,
            completion_vectors: vectors.try_into().unwrap_or(0),
        }
    }
}
