// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! An exposed buffer belongs to the pool.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Reads pages that a peer may be writing.
pub fn misuse<P: ExposureHandler<Buffer = Pages>, H: Handler>(
    pool: &MrPool<P>,
    qp: &Qp<H>,
    pages: Pages,
) -> Result<usize> {
    let _exposure = pool.expose(qp, pages, Access::Write, |it| it.list(0..1))?;
    Ok(pages.chunks(0..1)?.count())
}
