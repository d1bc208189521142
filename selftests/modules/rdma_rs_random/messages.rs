// SPDX-License-Identifier: GPL-2.0

//! Messages that a receiver can check without knowing who sent them.

use crate::world::World;
use kernel::{
    alloc::Flags,
    prelude::*, //
};
use rdma_cm_rs::{
    ah_attr::NETWORK_HEADER_LEN,
    verbs::QpType, //
};

/// The payload of one of rxe's packets on the script's links.
pub(crate) const MTU: usize = 1024;
const LONGEST: usize = 20_000;

/// Each byte depends on the first, on its place and on the length.
fn pattern(first: u8, len: usize) -> impl Iterator<Item = u8> {
    let start = u32::from(first) << 24 | len as u32;
    let next = |bits: &u32| Some(bits.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    core::iter::successors(Some(start), next).map(|bits| (bits >> 24) as u8)
}

/// Returns a message. Few datagrams are too long. Any context that suits `flags`.
pub(crate) fn new(world: &World, qp_type: QpType, flags: Flags) -> Result<KVec<u8>> {
    let len = match (world.below(8), qp_type) {
        (0, _) => world.pick(&[0, 1, MTU, MTU + 1, 4 * MTU, LONGEST]),
        (1..3, _) | (_, QpType::Ud) => world.below(MTU),
        _ => world.below(LONGEST),
    };
    let mut message = KVec::from_elem(0, len, flags)?;
    let pattern = pattern(world.below(256) as u8, len);
    for (byte, value) in message.iter_mut().zip(pattern) {
        *byte = value;
    }
    Ok(message)
}

/// Returns a buffer for a receive. Few are too short. Any context that suits `flags`.
pub(crate) fn room(world: &World, qp_type: QpType, flags: Flags) -> Result<KVec<u8>> {
    let len = match qp_type {
        _ if world.one_in(16) => 256,
        QpType::Ud => NETWORK_HEADER_LEN + MTU,
        _ => LONGEST,
    };
    Ok(KVec::from_elem(0, len, flags)?)
}

pub(crate) fn is_intact(message: &[u8]) -> bool {
    let expected = pattern(message.first().copied().unwrap_or(0), message.len());
    message.iter().copied().eq(expected.take(message.len()))
}

/// Returns whether `room` starts with a message, which ends at `len`, and has nothing after it.
pub(crate) fn has_arrived(qp_type: QpType, room: &[u8], len: usize) -> bool {
    let start = match qp_type {
        QpType::Ud => NETWORK_HEADER_LEN,
        _ => 0,
    };
    room.get(start..len).is_some_and(is_intact) && room[len..].iter().all(|&byte| byte == 0)
}
