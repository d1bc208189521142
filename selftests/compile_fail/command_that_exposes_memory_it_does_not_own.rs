// SPDX-License-Identifier: GPL-2.0
// error: E0521

//! A command exposes only memory of the buffer that it takes.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Has a peer write to pages that the caller keeps.
pub fn misuse<P: ExposureHandler, H: Handler>(
    pool: &MrPool<P>,
    qp: &Qp<H>,
    decoy: P::Buffer,
    kept: &mut Pages,
) -> Result {
    Ok(pool.post_command(qp, 0, decoy, move |_, exposer, _| {
        exposer.expose(kept.list(0..1)?, Access::Write).map(drop)
    })?)
}
