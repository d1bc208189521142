// SPDX-License-Identifier: GPL-2.0

//! A consumer from another repository. It logs the first GID of each device.

#![forbid(unsafe_code)]

use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_cm_rs::{
    device::{
        Client,
        DeviceRef,
        Registration, //
    },
    gid_cache, //
};

module! {
    type: Outside,
    name: "outside_rust",
    authors: ["The rdma_cm_rs developers"],
    description: "A Rust consumer built against an installed rdma_cm_rs",
    license: "GPL",
}

struct Logger;

impl Client for Logger {
    type Data = ();

    const NAME: &'static CStr = c"outside_rust";

    fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
        pr_info!("{:#}\n", gid_cache::query(device, 1, 0)?);
        Ok(Arc::new((), GFP_KERNEL)?)
    }
}

struct Outside {
    _registration: Registration<Logger>,
}

impl kernel::Module for Outside {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _registration: Registration::new(Logger)?,
        })
    }
}
