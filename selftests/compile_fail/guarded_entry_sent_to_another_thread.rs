// SPDX-License-Identifier: GPL-2.0
// error: E0597

//! An entry that was only borrowed under the RCU read lock cannot leave for another task.

use kernel::{
    prelude::*,
    sync::rcu,
    workqueue, //
};
use rdma_cm_rs::{
    device::Device,
    gid_cache, //
};

/// Lets a work item read an entry that may have been freed.
pub fn misuse(device: &Device) -> Result {
    let guard = rcu::read_lock();
    let entry = gid_cache::get(device, 1, 0, &guard)?;
    workqueue::system_long().try_spawn(GFP_ATOMIC, move || {
        let _ = entry.gid();
    })?;
    Ok(())
}
