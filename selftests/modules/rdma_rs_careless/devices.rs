// SPDX-License-Identifier: GPL-2.0

//! The client and the subscriber.

use crate::{
    connections::Queues,
    control::Reply,
    stage::{
        Actor,
        Callback,
        Stage, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu,
        Arc, //
    }, //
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
        GidAttr,
        PinnedGid,
        Subscriber,
        Subscription, //
    },
    verbs::{
        Qp,
        QpType, //
    }, //
};

/// One of everything that can be made from a device.
pub(crate) struct Hoard {
    device: DeviceRef,
    entry: ARef<GidAttr>,
    pin: PinnedGid,
    queues: Queues,
    qp: Qp<Actor>,
}

impl Hoard {
    fn new(stage: &Arc<Stage>, device: &DeviceRef) -> Result<Self> {
        let entry = ARef::from(gid_cache::get(device, 1, 0, &rcu::read_lock())?);
        let queues = Queues::new(device)?;
        let handler = Arc::new(Actor::new(stage), GFP_KERNEL)?;
        Ok(Self {
            device: device.clone(),
            pin: entry.pin()?,
            entry,
            qp: Qp::new(QpType::Rc, &queues.init(), handler)?,
            queues,
        })
    }
}

pub(crate) fn poke(stage: &Arc<Stage>, reply: &mut Reply) {
    for hoard in stage.bag.lock().hoards.iter() {
        let found = gid_cache::query(&hoard.device, 1, 0).is_ok();
        let same = hoard.queues.device().index() == hoard.device.index();
        reply.line(fmt!(
            "stale={},{} found={found} pin={} state={} queues={same}",
            hoard.entry.is_stale(),
            hoard.pin.is_stale(),
            hoard.entry.pin().is_ok(),
            hoard.qp.state().is_ok()
        ));
    }
}

struct Keeper {
    stage: Actor,
    hoards: bool,
}

impl Client for Keeper {
    type Data = Actor;
    const NAME: &'static CStr = c"careless";

    fn add(&self, device: &DeviceRef) -> Result<Arc<Actor>> {
        if self.hoards {
            let hoard = Hoard::new(&self.stage, device)?;
            self.stage.bag.lock().hoards.push(hoard, GFP_KERNEL)?;
        }
        self.stage.enter(Callback::Add);
        Ok(Arc::new(Actor::new(&self.stage), GFP_KERNEL)?)
    }

    fn remove(&self, _: &Device, _: Arc<Actor>) {
        self.stage.enter(Callback::Remove);
    }
}

pub(crate) fn register(stage: &Arc<Stage>, hoards: bool) -> Result {
    stage.keep(Registration::new(Keeper {
        stage: Actor::new(stage),
        hoards,
    })?)
}

impl Subscriber for Actor {
    fn event(&mut self, _: gid_cache::Event<'_>) {
        self.enter(Callback::Gid);
    }
}

pub(crate) fn subscribe(stage: &Arc<Stage>) -> Result {
    stage.keep(Subscription::new(Actor::new(stage))?)
}
