// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! The source of `rdma_move_ah_attr` is invalid afterwards.

use rdma_cm_rs::ah_attr::AhAttr;

/// Reads the source of a move.
pub fn misuse(dest: &mut AhAttr, src: AhAttr) -> u32 {
    *dest = src;
    src.port()
}
