// SPDX-License-Identifier: GPL-2.0

//! Fits a port's sizes to the limits of a device.

use crate::{
    capsule::Capsule,
    nvmet::spec::*,
    SRQ_SIZE,
    USE_SRQ, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma_cm_rs::{
    device::Device,
    verbs::*, //
};

/// The longest transfer is 4 KiB times two to the power of the MDTS, and so 1 MiB.
const MAX_MDTS: u8 = 8;
/// Down to 128 KiB, shorter transfers are better than fewer.
const GOOD_MDTS: u8 = 5;

/// How many commands of a queue move their data at once, at least and if there is room. Others wait.
const IO_TRANSFERS: u32 = 32;
const MOST_IO_TRANSFERS: u32 = 64;
const ADMIN_TRANSFERS: u32 = 2;

/// The sizes of a port's queues on one device.
#[derive(Clone, Copy)]
pub(crate) struct Fit {
    /// The most in-capsule data.
    pub(crate) data_size: u32,
    /// That of the deepest I/O queue.
    pub(crate) depth: u32,
    pub(crate) mdts: u8,
    /// How many transfers the deepest I/O queue has.
    pub(crate) transfers: u32,
    /// The depth of a shared receive queue, or 0 if each queue has its own receives.
    pub(crate) srq_size: u32,
}

/// What one queue asks of its device.
pub(crate) struct QueueSizes {
    /// How many commands the host may have outstanding.
    pub(crate) depth: u32,
    /// The receives of its own.
    pub(crate) receives: u32,
    pub(crate) send_depth: u32,
    pub(crate) transfers: Transfers,
    pub(crate) cq_entries: u32,
}

impl Fit {
    /// Returns the sizes for a device without limits.
    pub(crate) fn wanted(data_size: u32, depth: u32) -> Self {
        Self {
            data_size,
            depth,
            mdts: MAX_MDTS,
            transfers: IO_TRANSFERS.min(depth),
            srq_size: match USE_SRQ.value() {
                true => SRQ_SIZE.value(),
                false => 0,
            },
        }
    }

    /// Returns the length of the longest transfer.
    pub(crate) fn transfer_len(&self) -> u32 {
        4096 << self.mdts
    }

    fn pages(&self) -> u32 {
        self.transfer_len().div_ceil(PAGE_SIZE as u32)
    }

    /// Returns how many receives can complete for a queue of `depth`.
    fn receives(&self, depth: u32) -> u32 {
        match self.srq_size {
            // With one to spare, a command too many arrives and is seen.
            0 => depth + 1,
            shared => shared,
        }
    }

    /// Shares a send queue out, for a queue of `depth`. Returns its send depth, and how many
    /// transfers it has room for beside.
    fn share_out(&self, device: &Device, depth: u32) -> (u32, u32) {
        let limits = Limits::of(device);
        let entries = limits.max_cqe.saturating_sub(self.receives(depth));
        // The drain takes one.
        let requests = limits.max_qp_wr.min(entries).saturating_sub(1);
        let send_depth = depth.min(requests / 2).max(1);
        let each = Transfers::new(1, self.pages()).cq_entries(device);
        let left = requests.saturating_sub(send_depth);
        (send_depth, left.checked_div(each.unwrap_or(0)).unwrap_or(0))
    }

    /// Returns these sizes, reduced to what `device` can do.
    pub(crate) fn on(mut self, device: &Device) -> Self {
        let limits = Limits::of(device);
        // Receives get half of a completion queue at most.
        let receives = limits.max_cqe / 2;
        self.srq_size = match limits.max_srq.min(limits.max_srq_sge) {
            0 => 0,
            _ => self.srq_size.min(limits.max_srq_wr).min(receives),
        };
        let segments = match self.srq_size {
            0 => limits.max_recv_sge,
            _ => limits.max_srq_sge,
        };
        // Backends need data at the start of a page, so the command takes a segment of its own.
        if Capsule::segments(self.data_size) > segments {
            self.data_size = segments.saturating_sub(1) * PAGE_SIZE as u32;
        }
        let deepest = limits.max_qp_wr.min(receives).saturating_sub(2);
        self.depth = self.depth.min(deepest).max(2);
        self.transfers = self.transfers.min(self.depth);

        let room = |this: &Self| this.share_out(device, this.depth).1;
        while self.mdts > 1 {
            let enough = match self.mdts > GOOD_MDTS {
                true => self.transfers,
                false => 1,
            };
            if room(&self) >= enough {
                break;
            }
            self.mdts -= 1;
        }
        self.transfers = self.transfers.min(room(&self));
        self
    }

    /// Calls `report` with the name and both values of each size that is less than `wanted`.
    pub(crate) fn reductions(&self, wanted: &Self, report: impl Fn(&str, u32, u32)) {
        let sizes = |it: &Self| {
            [
                ("param_inline_data_size", it.data_size),
                ("param_max_queue_size", it.depth),
                ("the longest transfer", it.transfer_len()),
                ("the number of transfers at once", it.transfers),
                ("srq_size", it.srq_size),
            ]
        };
        for ((name, from), (_, to)) in sizes(wanted).into_iter().zip(sizes(self)) {
            if to < from {
                report(name, from, to);
            }
        }
    }

    /// Returns the sizes of a queue of `depth`, or `EINVAL` if `device` can hold none.
    pub(crate) fn queue(&self, device: &Device, depth: u32, is_admin: bool) -> Result<QueueSizes> {
        let (send_depth, room) = self.share_out(device, depth);
        let wanted = match is_admin {
            true => ADMIN_TRANSFERS,
            false => MOST_IO_TRANSFERS,
        };
        if room == 0 {
            return Err(EINVAL);
        }
        let transfers = Transfers::new(wanted.min(depth).min(room), self.pages());
        let receives = self.receives(depth);
        Ok(QueueSizes {
            depth,
            receives: if self.srq_size == 0 { receives } else { 0 },
            send_depth,
            transfers,
            cq_entries: receives + send_depth + transfers.cq_entries(device)?,
        })
    }

    /// Has the data of Identify Controller report no more in-capsule data than there is room for.
    ///
    /// The core reports the port's size, and one port can have devices of several kinds.
    pub(crate) fn amend_identify(&self, data: &mut [u8]) {
        let mut amend = |at: u32, change: &dyn Fn(u32) -> u32| {
            if let Some(field) = data
                .get_mut(at as usize..)
                .and_then(<[u8]>::first_chunk_mut)
            {
                *field = change(u32::from_le_bytes(*field)).to_le_bytes();
            }
        };
        // It counts 16 bytes each, and includes the command.
        amend(NVME_ID_CTRL_IOCCSZ, &|it| it.min(4 + self.data_size / 16));
        if self.data_size == 0 {
            amend(NVME_ID_CTRL_SGLS, &|it| it & !NVME_CTRL_SGLS_SAOS);
        }
    }
}
