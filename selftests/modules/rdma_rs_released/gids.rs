// SPDX-License-Identifier: GPL-2.0

//! `rdma_gids_rs` and the outside consumer, as released.

use kernel::{
    prelude::*,
    sync::{
        rcu,
        Arc, //
    },
};
use rdma_cm_rs::{
    device::{
        Client,
        Device,
        DeviceRef, //
    },
    gid_cache::{
        self,
        Selector, //
    },
};

fn log_port(device: &Device, port: u32) -> Result {
    let name = device.name();
    let guard = rcu::read_lock();
    for entry in gid_cache::entries(device, port, &guard)? {
        let (slot, gid, kind) = (entry.index(), entry.gid(), entry.gid_type());
        match entry.netdev(&guard).map(|netdev| netdev.name()) {
            Ok(netdev) => pr_info!("{name}/{port} slot {slot}: {gid} ({kind}) on {netdev}\n"),
            Err(_) => pr_info!("{name}/{port} slot {slot}: {gid} ({kind}), no netdev is up\n"),
        }
    }
    Ok(())
}

pub(crate) struct Logger;

impl Client for Logger {
    type Data = ();
    const NAME: &'static CStr = c"rdma_rs_released";

    fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
        let name = device.name();
        pr_info!("{name} starts with {:#}\n", gid_cache::query(device, 1, 0)?);
        for port in device.ports() {
            if let Err(error) = log_port(device, port) {
                pr_info!("{name}/{port} cannot be listed now: {error:?}\n");
            }
        }
        match Selector::new(device).select() {
            Ok(best) => pr_info!("{name}: the best source is {}\n", best.gid()),
            Err(why) => pr_info!("{name}: no source, as {why}\n"),
        }
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, device: &Device, _data: Arc<()>) {
        pr_info!("{}: gone\n", device.name());
    }
}
