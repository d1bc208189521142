// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! The target of an RDMA read belongs to the queue pair.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Reads pages that the device may be writing.
pub fn misuse<H: Handler<SendBuffer = Pages>>(
    qp: &Qp<H>,
    pages: Pages,
    remote: RemoteBuffer,
) -> Result<usize> {
    qp.post_read(pages, remote, |it| it.list(0..1))?;
    Ok(pages.chunks(0..1)?.count())
}
