// SPDX-License-Identifier: GPL-2.0

//! Keeps handles that another module made with this one's handler type, and outlives that module.
//!
//! When a device is removed it uses and drops them all, inside [`Client::remove`].

#![forbid(unsafe_code)]

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    ah_attr::AhAttr,
    cm::*,
    device::*,
    gid_cache::{
        self,
        Subscriber,
        Subscription, //
    },
    verbs::*, //
};

module! {
    type: Keeper,
    name: "rdma_rs_keeper",
    description: "Keeps the handles of a module that has gone",
    license: "GPL",
}

struct Keeper;

impl kernel::Module for Keeper {
    fn init(_: &'static ThisModule) -> Result<Self> {
        Ok(Self)
    }
}

/// A handler of every kind, which does nothing.
pub struct Idle;

impl Client for Idle {
    type Data = ();
    const NAME: &'static CStr = c"idle";

    fn add(&self, _: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }
}

impl Subscriber for Idle {
    fn event(&mut self, _: gid_cache::Event<'_>) {}
}

impl ListenHandler for Idle {
    fn request(&mut self, _: ConnectRequest, _: &[u8]) {}
}

impl ConnectionHandler for Idle {
    fn event(&mut self, _: &Id, _: Event<'_>) {}
}

impl Handler for Idle {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}
}

/// One of each handle. None has a vtable of the giver's, which would be the giver's own fault.
#[allow(missing_docs)]
pub struct Gift {
    pub registration: Registration<Idle>,
    pub subscription: Subscription,
    pub endpoint: Endpoint,
    pub listener: Listener,
    pub membership: Connection,
    pub address: AhAttr,
    pub ah: Ah,
    pub qp: Qp<Idle>,
    pub cq: Cq,
    pub pd: Pd,
}

impl Gift {
    fn poke(&self, device: &Device) {
        let ids: [&Id; 3] = [&self.endpoint, &self.listener, &self.membership];
        for id in ids {
            id.notify_established();
        }
        pr_info!(
            "gift: ids_closed={} qp={:?} client={:?}\n",
            ids.iter().all(|id| id.is_closed()),
            self.qp.state(),
            self.registration.devices().get(device).map(drop)
        );
    }
}

type Shelf = Mutex<Option<(Gift, Registration<Warden>)>>;

/// Holds the gift, and its own registration.
struct Warden(Arc<Shelf>);

impl Client for Warden {
    type Data = ();
    const NAME: &'static CStr = c"warden";

    fn add(&self, _: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, device: &Device, _: Arc<()>) {
        let held = self.0.lock().take();
        if let Some((gift, _registration)) = held {
            gift.poke(device);
            drop(gift);
            pr_info!("gift: dropped\n");
        }
    }
}

/// Keeps `gift` until a device is removed.
// Not inlined, so that the warden's registration is this module's.
#[inline(never)]
pub fn keep(gift: Gift) -> Result {
    let shelf = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
    let registration = Registration::new(Warden(shelf.clone()))?;
    *shelf.lock() = Some((gift, registration));
    Ok(())
}
