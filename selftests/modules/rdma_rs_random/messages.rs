// SPDX-License-Identifier: GPL-2.0

//! Messages that a receiver can check without knowing who sent them.

use crate::*;
use kernel::alloc::Flags;

/// The payload of one of rxe's packets on the script's links.
pub(crate) const MTU: usize = 1024;
const LONGEST: usize = 20_000;

static ZEROS: [u8; LONGEST] = [0; LONGEST];

/// Each word depends on the first byte, on its place and on the length. Single bytes would be slow
/// under KASAN.
fn pattern(first: u8, len: usize) -> impl Iterator<Item = [u8; 8]> {
    let start = u64::from(first) << 56 | (len as u64) << 40;
    let next = |bits: &u64| Some((bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    core::iter::successors(Some(start), next).map(u64::to_be_bytes)
}

/// Returns a message. Few datagrams are too long. Any context that suits `flags`.
pub(crate) fn new(world: &World, qp_type: QpType, flags: Flags) -> Result<KVec<u8>> {
    let len = match (world.below(8), qp_type) {
        (0, _) => world.pick(&[0, 1, MTU, MTU + 1, 4 * MTU, LONGEST]),
        (1..3, _) | (_, QpType::Ud) => world.below(MTU),
        _ => world.below(LONGEST),
    };
    let mut message = KVec::with_capacity(len.next_multiple_of(8), flags)?;
    for word in pattern(world.below(256) as u8, len).take(len.div_ceil(8)) {
        message.extend_from_slice(&word, flags)?;
    }
    message.truncate(len);
    Ok(message)
}

/// Returns a buffer for a receive. Few are too short. Any context that suits `flags`.
pub(crate) fn room(world: &World, qp_type: QpType, flags: Flags) -> Result<KVec<u8>> {
    let len = match qp_type {
        _ if world.one_in(16) => 256,
        QpType::Ud => NETWORK_HEADER_LEN + MTU,
        _ => LONGEST,
    };
    let mut room = KVec::with_capacity(len, flags)?;
    room.extend_from_slice(&ZEROS[..len], flags)?;
    Ok(room)
}

pub(crate) fn is_intact(message: &[u8]) -> bool {
    let expected = pattern(message.first().copied().unwrap_or(0), message.len());
    let mut pairs = message.chunks(8).zip(expected);
    pairs.all(|(bytes, word)| word.starts_with(bytes))
}

/// Returns whether `room` starts with a message, which ends at `len`, and has nothing after it.
pub(crate) fn has_arrived(qp_type: QpType, room: &[u8], len: usize) -> bool {
    let start = match qp_type {
        QpType::Ud => NETWORK_HEADER_LEN,
        _ => 0,
    };
    room.get(start..len).is_some_and(is_intact) && ZEROS.starts_with(&room[len..])
}
