// SPDX-License-Identifier: GPL-2.0

//! The calls of the verbs, the GID cache and the devices.

use crate::{
    calls::{
        Miss,
        Outcome, //
    },
    handlers::{
        Traffic,
        Visitor,
        Watcher, //
    },
    world::World,
    Random, //
};
use core::{
    hint::black_box,
    net::Ipv4Addr, //
};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        atomic::Relaxed,
        rcu,
        Arc, //
    }, //
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        GlobalRoute, //
    },
    cm::{
        Endpoint,
        Id, //
    },
    device::*,
    gid_cache::{
        self,
        Selector,
        Subscription, //
    },
    verbs::*, //
};

pub(crate) const GROUP: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 1);
const QKEY: u32 = 1;
const DEPTH: u32 = 4;

/// What queue pairs are made from. Several may share them.
#[derive(Clone)]
pub(crate) struct Queues {
    pd: Pd,
    cq: Cq,
    may_sleep: bool,
}

impl Queues {
    fn new(world: &World, device: &Device) -> Result<Self> {
        let (context, may_sleep) = world.pick(&[
            (PollContext::Softirq, false),
            (PollContext::Workqueue, true),
            (PollContext::UnboundWorkqueue, true),
            (PollContext::Direct, false),
        ]);
        Ok(Self {
            pd: Pd::new::<Random>(device)?,
            cq: Cq::new::<Random>(device, CqInit::new(16 * DEPTH).poll_context(context))?,
            may_sleep,
        })
    }

    /// Returns old or new queues on `device`.
    pub(crate) fn on(world: &World, device: &Device) -> Result<Self> {
        match world.pools.queues.share(world) {
            Ok(queues) if **queues.pd.device() == *device => Ok(queues),
            _ => Self::new(world, device),
        }
    }

    pub(crate) fn init(&self) -> QpInit<'_> {
        let init = QpInit::new(&self.pd, &self.cq);
        init.send_depth(DEPTH).recv_depth(DEPTH)
    }

    pub(crate) fn traffic(&self, world: &Arc<World>, id: Option<&Id>) -> Result<Arc<Traffic>> {
        let traffic = Traffic {
            world: world.clone(),
            id: id.cloned(),
            may_sleep: self.may_sleep,
        };
        Ok(Arc::new(traffic, GFP_KERNEL)?)
    }
}

fn any_device(world: &World) -> Result<DeviceRef> {
    let endpoint = Endpoint::new::<Random>(QpType::Rc)?;
    endpoint.bind((world.host(), 0).into())?.device()
}

/// Returns a queue pair, and if it is for datagrams, the address of its own port.
fn any_qp(world: &World) -> Result<(Qp<Traffic>, Option<Ah>), Miss> {
    if world.one_in(3) {
        let (qp, ah) = world.pools.datagram_qps.share(world)?;
        return Ok((qp, Some(ah)));
    }
    Ok((world.pools.connected_qps.share(world)?, None))
}

pub(crate) fn new_queues(world: &Arc<World>) -> Outcome {
    let queues = Queues::new(world, &*any_device(world)?)?;
    world.pools.queues.put(world, queues);
    Ok(())
}

pub(crate) fn new_datagram_qp(world: &Arc<World>) -> Outcome {
    let source = world.pools.pins.take(world)?;
    let queues = Queues::on(world, source.device())?;
    let (route, mac) = (GlobalRoute::new(source.gid()), source.l2_fields()?.mac);
    let ah = Ah::new(&queues.pd, &AhAttr::roce(source, route, mac)?)?;

    let qp = Qp::new(QpType::Ud, &queues.init(), queues.traffic(world, None)?)?;
    qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(QKEY))?;
    receive(world, &qp, GFP_KERNEL)?;
    qp.modify(&QpAttr::new(QpState::Rtr))?;
    qp.modify(&QpAttr::new(QpState::Rts).sq_psn(0))?;
    world.pools.datagram_qps.put(world, (qp, ah));
    Ok(())
}

/// Posts a receive. Any context that suits `flags`.
pub(crate) fn receive(world: &World, qp: &Qp<Traffic>, flags: Flags) -> Outcome {
    qp.post_recv(KVec::from_elem(0, 256, flags)?)?;
    world.buffers.add(1, Relaxed);
    Ok(())
}

pub(crate) fn post_recv(world: &Arc<World>) -> Outcome {
    receive(world, &any_qp(world)?.0, GFP_KERNEL)
}

pub(crate) fn post_send(world: &Arc<World>) -> Outcome {
    let (qp, ah) = any_qp(world)?;
    let len = world.pick(&[0, 1, 64, 64, 200, 200, 200, 300]);
    let mut request = SendRequest::new(KVec::from_elem(0, len, GFP_KERNEL)?);
    if let Some(ah) = &ah {
        request = request.to(ah, qp.num(), QKEY);
    }
    if world.one_in(4) {
        request = request.immediate(7).solicited();
    }
    qp.post_send(request)?;
    world.buffers.add(1, Relaxed);
    Ok(())
}

pub(crate) fn poll_cq(world: &Arc<World>) -> Outcome {
    Ok(world.pools.queues.share(world)?.cq.poll(4).map(drop)?)
}

pub(crate) fn fail_qp(world: &Arc<World>) -> Outcome {
    Ok(any_qp(world)?.0.modify(&QpAttr::new(QpState::Error))?)
}

pub(crate) fn read_qp(world: &Arc<World>) -> Outcome {
    let (qp, _) = any_qp(world)?;
    black_box((qp.state()?, qp.port()?, qp.device()?));
    Ok(())
}

pub(crate) fn attach_multicast(world: &Arc<World>) -> Outcome {
    let (qp, _) = world.pools.datagram_qps.share(world)?;
    Ok(qp.attach_multicast(&GROUP.into(), 0)?)
}

pub(crate) fn detach_multicast(world: &Arc<World>) -> Outcome {
    let (qp, _) = world.pools.datagram_qps.share(world)?;
    Ok(qp.detach_multicast(&GROUP.into())?)
}

pub(crate) fn close_qp(world: &Arc<World>) -> Outcome {
    any_qp(world)?.0.close();
    Ok(())
}

pub(crate) fn wait_for_qp(world: &Arc<World>) -> Outcome {
    Ok(any_qp(world)?.0.wait_closed()?)
}

pub(crate) fn look_up_gids(world: &Arc<World>) -> Outcome {
    let queues = world.pools.queues.share(world)?;
    for entry in gid_cache::query_table(queues.pd.device())?.iter() {
        let guard = rcu::read_lock();
        black_box((entry.l2_fields().ok(), entry.netdev(&guard)?.ifindex()));
    }
    Ok(())
}

pub(crate) fn pin_gid(world: &Arc<World>) -> Outcome {
    let device = any_device(world)?;
    let entry = Selector::new(&device).select()?;
    world.pools.pins.put(world, entry.pin()?);
    Ok(())
}

pub(crate) fn resolve_address(world: &Arc<World>) -> Outcome {
    let source = world.pools.pins.take(world)?;
    world.pools.pins.put(world, source.try_clone()?);
    let gid = source.gid();
    let address = AhAttr::resolve(source, gid)?;
    world.pools.addresses.put(world, address);
    Ok(())
}

pub(crate) fn new_ah(world: &Arc<World>) -> Outcome {
    let address = world.pools.addresses.take(world)?;
    let queues = Queues::on(world, address.sgid().ok_or(EINVAL)?.device())?;
    Ok(Ah::new(&queues.pd, &address.try_clone()?).map(drop)?)
}

pub(crate) fn subscribe(world: &Arc<World>) -> Outcome {
    let subscription = Subscription::new(Watcher::new(world, None))?;
    world.pools.subscriptions.put(world, subscription);
    Ok(())
}

pub(crate) fn register(world: &Arc<World>) -> Outcome {
    let registration = Registration::new(Visitor(world.clone()))?;
    world.pools.registrations.put(world, registration);
    Ok(())
}

pub(crate) fn drop_handle(world: &Arc<World>) -> Outcome {
    world.pools.drop_one(world)
}
