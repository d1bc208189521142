// SPDX-License-Identifier: GPL-2.0
// error: lifetime may not live long enough

//! A request lists only memory of the buffer that it takes.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Has the device write to pages that the caller keeps.
pub fn misuse<H: Handler>(
    qp: &Qp<H>,
    decoy: H::SendBuffer,
    kept: &mut Pages,
    remote: RemoteBuffer,
) -> Result {
    Ok(qp.post_read(decoy, remote, move |_| kept.list(0..1))?)
}
