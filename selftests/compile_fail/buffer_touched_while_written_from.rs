// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! The source of an RDMA write belongs to the queue pair.

use kernel::prelude::*;
use rdma_cm_rs::verbs::*;

/// Changes pages that the device may be reading.
pub fn misuse<H: Handler<SendBuffer = Pages>>(
    qp: &Qp<H>,
    mut pages: Pages,
    remote: RemoteBuffer,
) -> Result {
    qp.post_write(pages, remote, |it| it.list(0..1))?;
    pages.chunks_mut(0..1)?.for_each(|chunk| chunk.fill(0));
    Ok(())
}
