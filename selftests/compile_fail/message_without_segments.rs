// SPDX-License-Identifier: GPL-2.0
// error: E0046

//! A buffer has to list its segments, so a wrapper cannot send nothing by mistake.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Forwards nothing.
pub struct Wrapper(pub Pages);

impl SendBuffer for Wrapper {}
