// SPDX-License-Identifier: GPL-2.0
// error: E0616

//! Only the pool's handler gets an exposed buffer back.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Reaches for the pool's buffers.
pub fn misuse<P: ExposureHandler>(exposure: Exposure<P>) {
    drop(exposure.pool);
}
