// SPDX-License-Identifier: GPL-2.0

//! Fits a controller's sizes to the limits of a device.

use crate::*;
use kernel::{
    page::PAGE_SIZE,
    sizes::SZ_1M, //
};

/// A command can have a registration, a send and an invalidation posted at once.
const REQUESTS: u32 = 3;

/// The most segments of the data in a capsule.
const DATA_SEGMENTS: u32 = 4;

/// The most that a device allows.
#[derive(Clone, Copy)]
pub(crate) struct Fit {
    pub(crate) capacity: Capacity,
    pub(crate) transfer_len: u32,
    /// The segments of the data in a capsule.
    pub(crate) data_segments: u32,
    /// The RDMA reads that the target may have outstanding.
    pub(crate) reads: u8,
    pub(crate) vectors: u32,
    requests: u32,
    completions: u32,
}

impl Fit {
    pub(crate) fn of(device: &DeviceRef) -> Self {
        let limits = Limits::of(device);
        // The drain takes one.
        let (requests, completions) = (limits.max_qp_wr.saturating_sub(1), limits.max_cqe);
        // The block layer can make one segment of a whole transfer.
        let longest = device.max_mapping_len().min(SZ_1M);
        // One that does not start a page touches one more.
        let pages = limits.max_mr_pages.min((longest / PAGE_SIZE) as u32 + 1);
        let depth = (requests / REQUESTS).min(completions / (REQUESTS + 1));
        Self {
            capacity: Capacity { depth, pages },
            transfer_len: (pages.max(2) - 1) * PAGE_SIZE as u32,
            data_segments: limits.max_send_sge.saturating_sub(1).min(DATA_SEGMENTS),
            reads: limits.max_responder_resources.try_into().unwrap_or(u8::MAX),
            vectors: limits.completion_vectors,
            requests,
            completions,
        }
    }

    /// Returns the send depth of a queue. The admin queue cannot shrink, so its commands may wait for room.
    pub(crate) fn send_depth(&self, depth: u32) -> u32 {
        (depth * REQUESTS)
            .min(self.requests)
            .min(self.completions.saturating_sub(depth))
    }
}
