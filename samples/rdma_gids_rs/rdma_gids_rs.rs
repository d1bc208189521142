// SPDX-License-Identifier: GPL-2.0

//! The smallest consumer: it logs each RDMA device's GIDs, and the one that it would send from.

#![forbid(unsafe_code)]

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
        DeviceRef,
        Registration, //
    },
    gid_cache::{
        self,
        Selector, //
    },
};

module! {
    type: GidLister,
    name: "rdma_gids_rs",
    description: "Logs the GIDs of every RDMA device",
    license: "GPL",
}

fn log_port(device: &Device, port: u32) -> Result {
    let name = device.name();
    // The entries and their netdevs are borrowed from the guard, so there is nothing to put.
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

struct Logger;

impl Client for Logger {
    type Data = ();
    const NAME: &'static CStr = c"rdma_gids_rs";

    fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
        let name = device.name();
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

struct GidLister {
    _registration: Registration<Logger>,
}

impl kernel::Module for GidLister {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _registration: Registration::new(Logger)?,
        })
    }
}
