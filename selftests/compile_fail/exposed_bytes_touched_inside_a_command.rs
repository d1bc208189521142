// SPDX-License-Identifier: GPL-2.0
// error: E0506

//! What a command has exposed stays borrowed, also inside its closure.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Frees pages that a region has.
pub fn misuse<P: ExposureHandler<Buffer = Pages>, H: Handler>(
    pool: &MrPool<P>,
    qp: &Qp<H>,
    pages: Pages,
) -> Result {
    Ok(pool.post_command(qp, 0, pages, |pages, exposer, _| {
        exposer.expose(pages.list(0..1)?, Access::Write)?;
        *pages = Pages::zeroed(0, GFP_ATOMIC)?;
        Ok(())
    })?)
}
