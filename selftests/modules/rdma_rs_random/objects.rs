// SPDX-License-Identifier: GPL-2.0

//! The calls of the verbs, the GID cache and the devices.

use crate::*;
use core::hint::black_box;
use kernel::alloc::Flags;

pub(crate) const GROUP: Ipv4Addr = Ipv4Addr::new(233, 252, 0, 1);
const MAX_DEPTH: u32 = 8;

/// Several queue pairs may share them.
fn make_queues(world: &World, device: &Device) -> Result<Queues> {
    Queues::new(device, world.pick(&POLL_CONTEXTS), MAX_DEPTH, 8)
}

/// Returns old or new queues on `device`.
pub(crate) fn queues_on(world: &World, device: &Device) -> Result<Queues> {
    match world.pools.queues.share(world) {
        Ok(queues) if **queues.pd.device() == *device => Ok(queues),
        _ => make_queues(world, device),
    }
}

pub(crate) fn init<'a>(world: &World, queues: &'a Queues) -> QpInit<'a> {
    let depth = || 1 + world.below(MAX_DEPTH as usize) as u32;
    queues.init().send_depth(depth()).recv_depth(depth())
}

fn any_device(world: &World) -> Result<DeviceRef> {
    bind(world.host())?.device()
}

/// Returns a queue pair, and if it is for datagrams, the address of its own port.
fn any_qp(world: &World) -> Result<(Qp<Actor>, Option<Ah>), Miss> {
    if world.one_in(3) {
        let (qp, ah) = world.pools.datagram_qps.share(world)?;
        return Ok((qp, Some(ah)));
    }
    Ok((world.pools.connected_qps.share(world)?.0, None))
}

pub(crate) fn new_queues(world: &Arc<World>) -> Outcome {
    let queues = make_queues(world, &*any_device(world)?)?;
    world.pools.queues.put(world, queues);
    Ok(())
}

pub(crate) fn new_datagram_qp(world: &Arc<World>) -> Outcome {
    let source = world.pools.pins.take(world)?;
    let queues = queues_on(world, source.device())?;
    let (route, mac) = (GlobalRoute::new(source.gid()), source.l2_fields()?.mac);
    let ah = Ah::new(&queues.pd, &AhAttr::roce(source, route, mac)?)?;

    let traffic = traffic(world, &queues, None)?;
    let qp = Qp::new(QpType::Ud, &init(world, &queues), traffic)?;
    // Some are left on the way, for `move_qp` to take further.
    let steps = world.pick(&[0, 1, 2, 3, 3, 3, 3, 3]);
    for &state in &[QpState::Init, QpState::Rtr, QpState::Rts][..steps] {
        qp.modify(&datagram_attr(state))?;
        receive(world, &qp, GFP_KERNEL)?;
    }
    world.pools.datagram_qps.put(world, (qp, ah));
    Ok(())
}

/// Posts a receive. Any context that suits `flags`.
pub(crate) fn receive(world: &World, qp: &Qp<Actor>, flags: Flags) -> Outcome {
    qp.post_recv(messages::room(world, qp.qp_type(), flags)?)?;
    world.buffers.up();
    Ok(())
}

/// Posts a send, with `ah` to the queue pair itself. Any context that suits `flags`.
pub(crate) fn send(world: &World, qp: &Qp<Actor>, ah: Option<&Ah>, flags: Flags) -> Outcome {
    let mut request = SendRequest::new(messages::new(world, qp.qp_type(), flags)?);
    if let Some(ah) = ah {
        request = request.to(ah, qp.num(), QKEY);
    }
    match world.below(8) {
        0 | 1 => request = request.immediate(7).solicited(),
        2 => request = request.unsignalled(),
        _ => (),
    }
    qp.post_send(request)?;
    world.buffers.up();
    Ok(())
}

/// Posts what may be more than the queues hold, and lets other calls at the queue pair. Sleeps.
pub(crate) fn burst(world: &World, qp: Qp<Actor>, id: &Id) {
    let count = || 0..=world.below(MAX_DEPTH as usize);
    let _ = count().try_for_each(|_| receive(world, &qp, GFP_KERNEL));
    let _ = count().try_for_each(|_| send(world, &qp, None, GFP_KERNEL));
    world.pools.connected_qps.put(world, (qp, id.clone()));
}

pub(crate) fn post_recv(world: &Arc<World>) -> Outcome {
    receive(world, &any_qp(world)?.0, GFP_KERNEL)
}

pub(crate) fn post_send(world: &Arc<World>) -> Outcome {
    let (qp, ah) = any_qp(world)?;
    (0..=world.below(3)).try_for_each(|_| send(world, &qp, ah.as_ref(), GFP_KERNEL))
}

pub(crate) fn poll_cq(world: &Arc<World>) -> Outcome {
    Ok(world.pools.queues.share(world)?.cq.poll(4).map(drop)?)
}

macro_rules! moves {
    ($($state:ident),*) => {
        /// Each kind of queue pair with each state, and the name of that count.
        pub(crate) const MOVES: &[(&str, QpType, QpState)] = &[$(
            (concat!("rc_to_", stringify!($state)), QpType::Rc, QpState::$state),
            (concat!("ud_to_", stringify!($state)), QpType::Ud, QpState::$state),
        )*];
    };
}

moves!(Reset, Init, Rtr, Rts, Sqd, Sqe, Error);

pub(crate) fn move_qp(world: &Arc<World>) -> Outcome {
    let index = world.below(MOVES.len());
    let (_, qp_type, state) = MOVES[index];
    let (qp, id) = match qp_type {
        QpType::Ud => (world.pools.datagram_qps.share(world)?.0, None),
        _ => world
            .pools
            .connected_qps
            .share(world)
            .map(|(qp, id)| (qp, Some(id)))?,
    };
    if qp.qp_type() != qp_type {
        return Err(Miss::NoHandle);
    }
    // Only a first move to a state takes more than that state.
    let attr = match id {
        _ if world.one_in(2) => None,
        None => Some(datagram_attr(state)),
        Some(id) => id.qp_attr(state).ok(),
    };
    let result = qp.modify(&attr.unwrap_or_else(|| QpAttr::new(state)));
    world.moves[index].note(result.is_ok());
    // It may never be chosen again, and its sends would wait for good.
    if state == QpState::Sqd && result.is_ok() && world.one_in(2) {
        fsleep(Delta::from_millis(1));
        qp.modify(&QpAttr::new(QpState::Rts))?;
    }
    Ok(result?)
}

pub(crate) fn read_qp(world: &Arc<World>) -> Outcome {
    let (qp, _) = any_qp(world)?;
    black_box((qp.state()?, qp.port()?, qp.device()?, qp.handler()?));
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
    let queues = queues_on(world, address.sgid().ok_or(EINVAL)?.device())?;
    Ok(Ah::new(&queues.pd, &address.try_clone()?).map(drop)?)
}

pub(crate) fn subscribe(world: &Arc<World>) -> Outcome {
    let subscription = Subscription::new(watcher(world, None)?)?;
    world.pools.subscriptions.put(world, subscription);
    Ok(())
}

pub(crate) fn register(world: &Arc<World>) -> Outcome {
    let registration = Registration::new(watcher(world, None)?)?;
    world.pools.registrations.put(world, registration);
    Ok(())
}

pub(crate) fn drop_handle(world: &Arc<World>) -> Outcome {
    world.pools.drop_one(world)
}
