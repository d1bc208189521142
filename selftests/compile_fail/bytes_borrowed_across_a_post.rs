// SPDX-License-Identifier: GPL-2.0
// error: E0505

//! Nor can a buffer be reached through a borrow from before it was posted.

use kernel::prelude::*;
use rdma_cm_rs::verbs::{
    Handler,
    Qp, //
};

/// Writes to a buffer that the device may be reading.
pub fn misuse<H: Handler<SendBuffer = KVec<u8>>>(qp: &Qp<H>, mut buffer: KVec<u8>) -> Result {
    let bytes = buffer.as_mut_slice();
    qp.post_send(buffer)?;
    bytes.fill(0);
    Ok(())
}
