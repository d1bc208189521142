// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! A posted buffer belongs to the queue pair.

use kernel::prelude::*;
use rdma_cm_rs::verbs::{
    Handler,
    Qp, //
};

/// Reads a buffer that the device may be writing.
pub fn misuse<H: Handler<RecvBuffer = KVec<u8>>>(qp: &Qp<H>, buffer: KVec<u8>) -> Result<u8> {
    qp.post_recv(buffer)?;
    Ok(buffer[0])
}
