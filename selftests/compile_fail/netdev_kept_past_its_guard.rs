// SPDX-License-Identifier: GPL-2.0
// error: E0505

//! An entry's netdev is valid only under the RCU read lock.

use kernel::{
    prelude::*,
    sync::rcu, //
};
use rdma_cm_rs::gid_cache::GidAttr;

/// Reads a netdev that may have been freed.
pub fn misuse(entry: &GidAttr) -> Result<i32> {
    let guard = rcu::read_lock();
    let netdev = entry.netdev(&guard)?;
    guard.unlock();
    Ok(netdev.ifindex())
}
