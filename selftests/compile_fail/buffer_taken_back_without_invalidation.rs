// SPDX-License-Identifier: GPL-2.0
// error: E0616

//! Only an invalidation, or the pool's handler, gives an exposed buffer back.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Reaches for the pool's buffers.
pub fn misuse<P: ExposureHandler>(exposure: Exposure<P>) {
    drop(exposure.pool);
}
