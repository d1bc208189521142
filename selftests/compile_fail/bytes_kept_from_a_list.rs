// SPDX-License-Identifier: GPL-2.0
// error: E0521

//! No borrow of a buffer outlives the making of its list.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Keeps a reference to bytes that a peer will write.
pub fn misuse<P: ExposureHandler<Buffer = (Pages, KVec<u8>)>, H: Handler>(
    pool: &MrPool<P>,
    qp: &Qp<H>,
    buffer: P::Buffer,
) -> Result<usize> {
    let mut kept: &[u8] = &[];
    let _exposure = pool.expose(qp, buffer, Access::Write, |(pages, bytes)| {
        kept = bytes;
        pages.list(0..1)
    })?;
    Ok(kept.len())
}
