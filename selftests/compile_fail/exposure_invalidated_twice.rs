// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! An exposure ends once.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Asks for one buffer twice.
pub fn misuse<P: ExposureHandler, H: Handler>(exposure: Exposure<P>, qp: &Qp<H>) {
    exposure.invalidate(qp);
    exposure.invalidate(qp);
}
