// SPDX-License-Identifier: GPL-2.0

//! The private data of a connection's request, accept and reject.
//!
//! C header: [`include/linux/nvme-rdma.h`](srctree/include/linux/nvme-rdma.h)

use crate::nvmet::spec;
use kernel::prelude::*;

/// Why a request is rejected, as `enum nvme_rdma_cm_status`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    Length = 1,
    Format = 2,
    QueueId = 3,
    SendQueueSize = 4,
    ReceiveQueueSize = 5,
    NoResources = 6,
    ReadDepth = 7,
}

/// Each message has this length, or less for a reject. It starts with its format, which is 0.
const LEN: usize = 32;

fn message<const N: usize>(value: u16) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[2..4].copy_from_slice(&value.to_le_bytes());
    bytes
}

impl Refusal {
    pub(crate) fn message(self) -> [u8; 4] {
        message(self as u16)
    }
}

/// The queue that a host asks for.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub(crate) id: u16,
    /// How many commands it may have outstanding.
    pub(crate) depth: u32,
}

impl Wish {
    /// `max_depth` is that of an I/O queue.
    pub(crate) fn parse(data: &[u8], max_depth: u32) -> Result<Self, Refusal> {
        let data: &[u8; LEN] = data.first_chunk().ok_or(Refusal::Length)?;
        let [format, id, receive_size, send_size] =
            [0, 2, 4, 6].map(|at| u16::from_le_bytes([data[at], data[at + 1]]));
        let depth = u32::from(send_size) + 1;
        let max_depth = if id == 0 {
            spec::NVME_AQ_DEPTH
        } else {
            max_depth
        };
        match () {
            () if format != 0 => Err(Refusal::Format),
            () if u32::from(id) > spec::NVMET_NR_QUEUES => Err(Refusal::QueueId),
            () if depth > max_depth => Err(Refusal::SendQueueSize),
            () if receive_size == 0 => Err(Refusal::ReceiveQueueSize),
            () => Ok(Self { id, depth }),
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.id == 0
    }

    pub(crate) fn granted(&self) -> [u8; LEN] {
        message(self.depth as u16)
    }
}
