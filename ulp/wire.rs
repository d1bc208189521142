// SPDX-License-Identifier: GPL-2.0

//! The formats of NVMe over RDMA. The host and the target each use one half.
//!
//! C header: [`include/linux/nvme-rdma.h`](srctree/include/linux/nvme-rdma.h)

#![allow(dead_code)]

use core::array;
use kernel::{
    fmt,
    prelude::*, //
};
use rdma_cm_rs::verbs::RemoteBuffer;

/// The lengths of a command and of its response.
pub(crate) const SQE_LEN: usize = 64;
pub(crate) const CQE_LEN: usize = 16;

/// That of the private data of a request and of an accept.
const HANDSHAKE_LEN: usize = 32;

#[inline(always)]
fn field<const N: usize, const LEN: usize>(bytes: &[u8; LEN], at: usize) -> [u8; N] {
    array::from_fn(|index| bytes[at + index])
}

/// Private data starts with its format, which is 0. Its other fields have two bytes too.
fn private_data<const N: usize>(fields: &[u16]) -> [u8; N] {
    let mut bytes = [0; N];
    for (to, value) in bytes.chunks_exact_mut(2).skip(1).zip(fields) {
        to.copy_from_slice(&value.to_le_bytes());
    }
    bytes
}

/// Returns the one field of an accept or of a reject, unless that is of an unknown format.
pub(crate) fn answer_field(data: &[u8]) -> Option<u16> {
    match *data {
        [0, 0, low, high, ..] => Some(u16::from_le_bytes([low, high])),
        _ => None,
    }
}

/// Why a target rejects a request, as `enum nvme_rdma_cm_status`.
#[derive(Clone, Copy)]
pub(crate) struct Refusal(pub(crate) u16);

impl Refusal {
    pub(crate) const LENGTH: Self = Self(1);
    pub(crate) const FORMAT: Self = Self(2);
    pub(crate) const QUEUE_ID: Self = Self(3);
    pub(crate) const SEND_QUEUE_SIZE: Self = Self(4);
    pub(crate) const RECEIVE_QUEUE_SIZE: Self = Self(5);
    pub(crate) const NO_RESOURCES: Self = Self(6);
    pub(crate) const READ_DEPTH: Self = Self(7);

    pub(crate) fn message(self) -> [u8; 4] {
        private_data(&[self.0])
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            1 => "invalid length",
            2 => "invalid format",
            3 => "invalid queue id",
            4 => "invalid send queue size",
            5 => "invalid receive queue size",
            6 => "no resources",
            7 => "invalid number of inbound reads",
            8 => "invalid number of outbound reads",
            9 => "invalid controller id",
            other => return write!(f, "status {other:#x}"),
        })
    }
}

/// The queue that a host asks for, as `struct nvme_rdma_cm_req`.
#[derive(Clone, Copy)]
pub(crate) struct Wish {
    pub(crate) id: u16,
    /// The number of its entries.
    pub(crate) depth: u32,
    /// That of an I/O queue's controller.
    pub(crate) controller_id: u16,
}

impl Wish {
    pub(crate) fn message(&self) -> [u8; HANDSHAKE_LEN] {
        let depth = self.depth as u16;
        private_data(&[self.id, depth, depth.wrapping_sub(1), self.controller_id])
    }

    /// `max_depth` gives the limit for a queue's id, if there can be such a queue.
    pub(crate) fn parse(
        data: &[u8],
        max_depth: impl Fn(u16) -> Option<u32>,
    ) -> Result<Self, Refusal> {
        let data: &[u8; HANDSHAKE_LEN] = data.first_chunk().ok_or(Refusal::LENGTH)?;
        let [format, id, receive_size, send_size, controller_id] =
            [0, 2, 4, 6, 8].map(|at| u16::from_le_bytes(field(data, at)));
        let depth = u32::from(send_size) + 1;
        match max_depth(id) {
            _ if format != 0 => Err(Refusal::FORMAT),
            None => Err(Refusal::QUEUE_ID),
            Some(most) if depth > most => Err(Refusal::SEND_QUEUE_SIZE),
            _ if receive_size == 0 => Err(Refusal::RECEIVE_QUEUE_SIZE),
            _ => Ok(Self {
                id,
                depth,
                controller_id,
            }),
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.id == 0
    }

    /// Returns the private data of the accept.
    pub(crate) fn granted(&self) -> [u8; HANDSHAKE_LEN] {
        private_data(&[self.depth as u16])
    }
}

/// Where a command says that its data is: its SGL descriptor.
pub(crate) enum Descriptor {
    /// So many bytes, at an offset behind the command.
    InCapsule(u64, u32),
    /// In the host's memory. The flag asks the response to invalidate the key.
    Keyed(RemoteBuffer, bool),
}

impl Descriptor {
    /// Its offset in a command.
    pub(crate) const AT: usize = 24;

    pub(crate) const NO_DATA: Self = Self::Keyed(
        RemoteBuffer {
            address: 0,
            key: 0,
            len: 0,
        },
        false,
    );

    /// A type has its subtype in the lower four bits.
    const IN_CAPSULE: u8 = 0x01;
    const KEYED: u8 = 0x40;
    const KEYED_TO_INVALIDATE: u8 = 0x4f;

    /// An error says whether only the subtype is unknown.
    #[inline(always)]
    pub(crate) fn read(sqe: &[u8; SQE_LEN]) -> Result<Self, bool> {
        let word = |at| u64::from_le_bytes(field(sqe, Self::AT + at));
        let (address, rest) = (word(0), word(8));
        match (rest >> 56) as u8 {
            Self::IN_CAPSULE => Ok(Self::InCapsule(address, rest as u32)),
            kind @ (Self::KEYED | Self::KEYED_TO_INVALIDATE) => {
                let (len, key) = (rest as u32 & 0xff_ffff, (rest >> 24) as u32);
                Ok(Self::Keyed(
                    RemoteBuffer { address, key, len },
                    kind != Self::KEYED,
                ))
            }
            kind => Err([Self::IN_CAPSULE >> 4, Self::KEYED >> 4].contains(&(kind >> 4))),
        }
    }

    /// Gives a command this, the flag that says so, and its `id`. A keyed length is below 16 MiB.
    #[inline(always)]
    pub(crate) fn write(self, id: u16, sqe: &mut [u8; SQE_LEN]) {
        let (address, rest, kind) = match self {
            Self::InCapsule(offset, len) => (offset, len.into(), Self::IN_CAPSULE),
            Self::Keyed(RemoteBuffer { address, key, len }, invalidates) => {
                let kind = if invalidates {
                    Self::KEYED_TO_INVALIDATE
                } else {
                    Self::KEYED
                };
                (address, u64::from(key) << 24 | u64::from(len), kind)
            }
        };
        sqe[1] |= 0x40;
        sqe[2..4].copy_from_slice(&id.to_le_bytes());
        sqe[Self::AT..][..8].copy_from_slice(&address.to_le_bytes());
        sqe[Self::AT + 8..][..8].copy_from_slice(&(u64::from(kind) << 56 | rest).to_le_bytes());
    }
}

/// What a host needs of `struct nvme_completion`.
#[derive(Clone, Copy)]
pub(crate) struct Response {
    pub(crate) result: u64,
    pub(crate) command_id: u16,
    /// Its lowest bit is the phase, which means nothing on a fabric.
    pub(crate) status: u16,
}

impl Response {
    #[inline(always)]
    pub(crate) fn read(cqe: &[u8; CQE_LEN]) -> Self {
        Self {
            result: u64::from_le_bytes(field(cqe, 0)),
            command_id: u16::from_le_bytes(field(cqe, 12)),
            status: u16::from_le_bytes(field(cqe, 14)),
        }
    }
}
