// SPDX-License-Identifier: GPL-2.0

//! What each connection protocol can carry.

use kernel::prelude::*;

use crate::{
    device::Device,
    sys::bindings,
    verbs::Quirks, //
};

/// The protocol that sets up an id's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cm) enum Wire {
    /// The IB CM's REQ, REP and REJ: RC on InfiniBand and RoCE.
    IbCm,
    /// The IB CM's service ID resolution: UD on InfiniBand and RoCE.
    Sidr,
    /// MPA: RC on iWARP.
    Mpa,
}

/// A set-up message with private data.
#[derive(Clone, Copy)]
pub(in crate::cm) enum SetupMessage {
    Connect,
    Accept,
    Reject,
}

/// rdma_cm starts the private data of an IB CM request with both IP addresses.
const ADDRESS_HEADER: u32 = 36;

/// What version 2 of MPA adds to private data.
const MPA_V2_HEADER: u32 = 4;

impl Wire {
    /// Returns the length of `data`, or `EINVAL` if `message` cannot deliver that much on `device`.
    pub(super) fn check(self, device: &Device, message: SetupMessage, data: &[u8]) -> Result<u8> {
        let most = match (self, message) {
            (Self::IbCm, SetupMessage::Connect) => {
                bindings::ib_cm_data_size_IB_CM_REQ_PRIVATE_DATA_SIZE - ADDRESS_HEADER
            }
            (Self::IbCm, SetupMessage::Accept) => {
                bindings::ib_cm_data_size_IB_CM_REP_PRIVATE_DATA_SIZE
            }
            (Self::IbCm, SetupMessage::Reject) => {
                bindings::ib_cm_data_size_IB_CM_REJ_PRIVATE_DATA_SIZE
            }
            (Self::Sidr, SetupMessage::Connect) => {
                bindings::ib_cm_data_size_IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE - ADDRESS_HEADER
            }
            (Self::Sidr, _) => bindings::ib_cm_data_size_IB_CM_SIDR_REP_PRIVATE_DATA_SIZE,
            (Self::Mpa, _) if Quirks::of(device).wraps_private_data => {
                u32::from(u8::MAX) - MPA_V2_HEADER
            }
            (Self::Mpa, _) => u8::MAX.into(),
        };
        length(data, most)
    }

    /// As [`Self::check`], for a request between `AF_IB` addresses, which has no address header.
    ///
    /// rdma_cm takes the first two bytes for that header's all the same. The sender overwrites the
    /// first with zero, and the receiver rejects the request if the second names an IP version.
    pub(super) fn check_bare_request(self, data: &[u8]) -> Result<u8> {
        if matches!(data, [1..=0xff, ..]) || has_ip_header(data) {
            return Err(EINVAL);
        }
        let most = match self {
            Self::IbCm => bindings::ib_cm_data_size_IB_CM_REQ_PRIVATE_DATA_SIZE,
            Self::Sidr => bindings::ib_cm_data_size_IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE,
            Self::Mpa => return Err(EINVAL),
        };
        length(data, most)
    }
}

/// Returns whether rdma_cm takes a request with this private data for one between IP addresses.
pub(in crate::cm) fn has_ip_header(data: &[u8]) -> bool {
    matches!(data, [_, 0x40..=0x4f | 0x60..=0x6f, ..])
}

fn length(data: &[u8], most: u32) -> Result<u8> {
    u8::try_from(data.len())
        .ok()
        .filter(|&len| u32::from(len) <= most)
        .ok_or(EINVAL)
}
