// SPDX-License-Identifier: GPL-2.0

//! A port's settings, and the listener that is kept on its address.

use crate::{
    accept::Acceptor,
    adapter::Adapters,
    capsule::MAX_DATA_SIZE,
    fit::Fit,
    nvmet::{
        self,
        spec::*,
        PortConfig, //
    },
    Target, //
};
use core::net::SocketAddr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::{
        EADDRNOTAVAIL,
        EOPNOTSUPP, //
    },
    verbs::QpType, //
};

pub(crate) struct Port {
    id: u16,
    address: SocketAddr,
    acceptor: Acceptor,
    listener: Pin<KBox<Mutex<Option<Listener>>>>,
}

/// Gives a setting its default or its limit, and returns it.
fn settle(setting: &mut Option<u32>, name: &str, default: u32, most: u32) -> u32 {
    let wanted = setting.unwrap_or(default);
    if wanted > most {
        pr_warn!("{name} is {wanted}, and is reduced to {most}\n");
    }
    *setting.insert(wanted.min(most))
}

impl Port {
    pub(crate) fn new(
        adapters: &Adapters,
        port: nvmet::Port,
        config: &mut PortConfig,
    ) -> Result<Self> {
        let (id, address) = (config.id, config.address);
        let (size, depth) = (&mut config.inline_data_size, &mut config.max_queue_size);
        let data_size = settle(
            size,
            "param_inline_data_size",
            PAGE_SIZE as u32,
            MAX_DATA_SIZE,
        );
        let (usual, most) = (NVME_RDMA_DEFAULT_QUEUE_SIZE, NVME_RDMA_MAX_QUEUE_SIZE);
        let max_depth = settle(depth, "param_max_queue_size", usual, most);
        // The core raises it so.
        let wanted = Fit::wanted(data_size, max_depth.max(NVMET_MIN_QUEUE_SIZE));
        let this = Self {
            id,
            address,
            acceptor: Acceptor::new(port, config, adapters, wanted)?,
            listener: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
        };
        let listener = this.listen().inspect_err(|error| match *error {
            ENODEV | EADDRNOTAVAIL => pr_err!("port {id}: no RDMA device has {address:?}\n"),
            _ => pr_err!("port {id}: cannot listen on {address:?}: {error:?}\n"),
        })?;
        // A wildcard port learns of its devices from the hosts' requests.
        if let Ok(device) = listener.device() {
            this.acceptor.fit(&device).ok_or(EOPNOTSUPP)?;
        }
        *this.listener.lock() = Some(listener);
        Ok(this)
    }

    fn listen(&self) -> Result<Listener> {
        let endpoint = Endpoint::new::<Target>(QpType::Rc)?;
        endpoint.set_af_only(true)?;
        // Hosts ask for all their queues at once, and one reject fails a whole controller.
        let listener = endpoint
            .bind(self.address)?
            .listen(Listener::MAX_BACKLOG, self.acceptor.clone())?;
        pr_info!("port {}: listening on {:?}\n", self.id, self.address);
        Ok(listener)
    }

    /// Listens again, if the address has moved or its device is back.
    pub(crate) fn tend(&self) {
        let mut listener = self.listener.lock();
        if let Some(old) = listener.take_if(|it| it.is_closed()) {
            drop(old);
            pr_info!("port {}: {:?} has gone or moved\n", self.id, self.address);
            self.acceptor.close_queues();
        }
        if listener.is_none() {
            *listener = self.listen().ok();
        }
    }
}
