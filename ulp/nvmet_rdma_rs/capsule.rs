// SPDX-License-Identifier: GPL-2.0

//! Command capsules, and where they say that their data is.

use crate::{
    nvmet::spec::*,
    wire::*, //
};
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma_cm_rs::{
    device::Device,
    verbs::*, //
};

/// The most in-capsule data.
pub(crate) const MAX_DATA_SIZE: u32 = if PAGE_SIZE > 16 << 10 {
    PAGE_SIZE as u32
} else {
    16 << 10
};

/// The most data that any MDTS allows. A passthru controller reports its own, of up to 256 pages.
const MAX_TRANSFER: u32 = 256 * PAGE_SIZE as u32;

/// Where a command has its opcode and its SGL descriptor.
const OPCODE: u16 = 0;
const DESCRIPTOR: u16 = Descriptor::AT as u16;

/// Room for a command and the data that comes with it, which backends need in whole pages.
///
/// It is moved many times for each command, and so is only a pointer.
pub(crate) struct Capsule(pub(crate) KBox<Request>);

impl Capsule {
    pub(crate) fn new(device: &Device, data_size: u32) -> Result<Self> {
        Request::new(device, SQE_LEN, data_size as usize, ()).map(Self)
    }

    pub(crate) fn segments(data_size: u32) -> u32 {
        1 + data_size.div_ceil(PAGE_SIZE as u32)
    }

    pub(crate) fn sqe(&self) -> &[u8; SQE_LEN] {
        self.0.message.first_chunk().unwrap_or(&[0; SQE_LEN])
    }
}

impl RecvBuffer for Capsule {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        let Request { message, data, .. } = &mut *self.0;
        message.recv_segments(segments)?;
        data.recv_segments(segments)
    }
}

/// The data of a command. None but the first is empty.
pub(crate) enum Data {
    None,
    InCapsule(Range<usize>),
    FromHost(RemoteBuffer),
    ToHost(RemoteBuffer),
}

/// A status, and the byte of the command that is at fault.
pub(crate) struct Fault(pub(crate) u32, pub(crate) u16);

fn fault<T>(status: u32, at: u16) -> Result<T, Fault> {
    Err(Fault(status | NVME_STATUS_DNR, at))
}

/// Returns a command's data, and the key that its response is to invalidate.
///
/// Its capsule has `room` for data, of which `received` bytes came with it.
pub(crate) fn describe(
    sqe: &[u8; SQE_LEN],
    is_admin: bool,
    room: usize,
    received: usize,
) -> Result<(Data, Option<u32>), Fault> {
    let is_fabrics = u32::from(sqe[0]) == FABRICS_OPCODE;
    let from_host = sqe[if is_fabrics { 4 } else { 0 }] & 1 != 0;
    match Descriptor::read(sqe) {
        Ok(Descriptor::InCapsule(..)) if !from_host => fault(NVME_SC_INVALID_FIELD, OPCODE),
        Ok(Descriptor::InCapsule(start, len)) => match (len, start.saturating_add(len.into())) {
            (_, end) if end > room as u64 => fault(NVME_SC_SGL_INVALID_OFFSET, DESCRIPTOR),
            (0, _) => Ok((Data::None, None)),
            // The rest of the buffer has an earlier command's data, perhaps another host's.
            (_, end) if end > received as u64 => fault(NVME_SC_SGL_INVALID_DATA, DESCRIPTOR),
            (_, end) => Ok((Data::InCapsule(start as usize..end as usize), None)),
        },
        Ok(Descriptor::Keyed(remote @ RemoteBuffer { key, len, .. }, invalidates)) => {
            let key = invalidates.then_some(key);
            match len {
                0 => Ok((Data::None, None)),
                // A discovery controller has no MDTS, and its log can be of any length.
                _ if is_admin && !from_host => Ok((Data::ToHost(remote), key)),
                _ if len > MAX_TRANSFER => fault(NVME_SC_INVALID_FIELD, DESCRIPTOR),
                _ if from_host => Ok((Data::FromHost(remote), key)),
                _ => Ok((Data::ToHost(remote), key)),
            }
        }
        Err(true) => fault(NVME_SC_INVALID_FIELD, DESCRIPTOR),
        Err(false) => fault(NVME_SC_SGL_INVALID_TYPE, DESCRIPTOR),
    }
}
