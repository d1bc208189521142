// SPDX-License-Identifier: GPL-2.0

//! The client.

use crate::*;

/// One of everything that can be made from a device.
pub(crate) struct Hoard {
    device: DeviceRef,
    entry: ARef<GidAttr>,
    pin: PinnedGid,
    queues: Queues,
    qp: Qp<Actor>,
}

fn hoard(stage: &Arc<Stage>, device: &DeviceRef) -> Result {
    let entry = ARef::from(gid_cache::get(device, 1, 0, &rcu::read_lock())?);
    let queues = Queues::new(device, PollContext::Workqueue, 2, 1)?;
    let handler = Arc::new(stage::actor(stage)?, GFP_KERNEL)?;
    stage.hoards.put(Hoard {
        device: device.clone(),
        pin: entry.pin()?,
        entry,
        qp: Qp::new(QpType::Rc, &queues.init(), handler)?,
        queues,
    })
}

pub(crate) fn poke(stage: &Stage, reply: &mut Reply) {
    stage.hoards.with(|hoards| {
        for hoard in hoards {
            let found = gid_cache::query(&hoard.device, 1, 0).is_ok();
            let same = hoard.queues.cq.device().index() == hoard.device.index();
            reply.line(fmt!(
                "stale={},{} found={found} pin={} state={} queues={same}",
                hoard.entry.is_stale(),
                hoard.pin.is_stale(),
                hoard.entry.pin().is_ok(),
                hoard.qp.state().is_ok()
            ));
        }
    })
}

pub(crate) fn register(stage: &Arc<Stage>, hoards: bool) -> Result {
    let theirs = stage.clone();
    stage.keep(Registration::new(Actor::new(move |call| {
        if let (Call::Add(device), true) = (&call, hoards) {
            // A failure shows as a device that is not held.
            let _ = hoard(&theirs, device);
        }
        theirs.hear(&call);
    })?)?)
}
