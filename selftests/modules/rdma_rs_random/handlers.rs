// SPDX-License-Identifier: GPL-2.0

//! The callbacks, which make random calls in their turn.

use crate::*;

macro_rules! callbacks {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Callback {
            $($name,)*
        }
        pub(crate) const CALLBACKS: [&str; [$(Callback::$name),*].len()] =
            [$(concat!("in_", stringify!($name))),*];
    };
}

callbacks! {
    Resolved,
    Request,
    Response,
    Established,
    Closing,
    Sent,
    Received,
    ReceivedDatagram,
    ReceivedLong,
    Gid,
    Add,
    Remove,
    Destructor,
}

/// Counts a callback, and may make a call from it.
pub(crate) fn enter(world: &Arc<World>, callback: Callback, context: Context) {
    world.callbacks[callback as usize].note(true);
    if world.one_in(2) {
        calls::step(world, context);
    }
}

/// Returns a handler whose destructor makes a call too.
fn actor(
    world: &Arc<World>,
    act: impl Fn(&Arc<World>, Call<'_>) + Send + Sync + 'static,
) -> Result<Actor> {
    let world = world.clone();
    Actor::new(move |call| match call {
        Call::Drop if world.destructing.set(1) == 0 => {
            enter(&world, Callback::Destructor, Context::Brief);
            world.destructing.set(0);
        }
        call => act(&world, call),
    })
}

/// Returns the handler of an id, a subscriber or a client.
///
/// `qp` is that of a connection, and whether it is the caller's own. Most start with messages on it, as few would last until a random
/// send finds them.
pub(crate) fn watcher(world: &Arc<World>, qp: Option<(&Qp<Actor>, bool)>) -> Result<Actor> {
    let (own, speaker) = (qp.filter(|it| it.1).map(|it| it.0.clone()), Bag::new()?);
    if let Some((qp, _)) = qp.filter(|_| !world.one_in(4)) {
        speaker.put(qp.clone())?;
    }
    actor(world, move |world, call| {
        let (callback, id) = match call {
            Call::Add(_) => return enter(world, Callback::Add, Context::Brief),
            Call::Remove(_) => return enter(world, Callback::Remove, Context::Brief),
            Call::Gid => (Callback::Gid, None),
            // A siw client cannot close before it is answered.
            Call::Request(request, _) if world.one_in(3) && !ids::is_iwarp(&request) => {
                world.pools.requests.put(world, request);
                (Callback::Request, None)
            }
            Call::Request(request, _) => {
                let _ = ids::answer(world, request);
                (Callback::Request, None)
            }
            Call::Response(response, _) => {
                let id = Id::clone(&response);
                if let Some(qp) = own.clone() {
                    world.pools.responses.put(world, (response, qp));
                }
                (Callback::Response, Some(id))
            }
            Call::Established(id, _) => {
                if let Some(qp) = speaker.take() {
                    objects::burst(world, qp, id);
                }
                (Callback::Established, Some(id.clone()))
            }
            Call::Closing(id, _) => (Callback::Closing, Some(id.clone())),
            _ => return,
        };
        if let Some(id) = id.filter(|_| world.one_in(16)) {
            id.close();
        }
        enter(world, callback, Context::Handler);
    })
}

/// Returns the handler of a queue pair that is made from `queues`.
pub(crate) fn traffic(world: &Arc<World>, queues: &Queues, id: Option<&Id>) -> Result<Arc<Actor>> {
    let may_sleep = matches!(
        queues.context,
        PollContext::Workqueue | PollContext::UnboundWorkqueue
    );
    let id = id.cloned();
    let actor = actor(world, move |world, call| {
        let (qp, completion, callback, intact) = match (call, &id) {
            (Call::Sent(qp, message, completion), _) => (
                qp,
                completion,
                Callback::Sent,
                messages::is_intact(&message),
            ),
            (Call::Received(qp, room, completion), _) => {
                let (qp_type, len) = (qp.qp_type(), completion.byte_len());
                let callback = match qp_type {
                    QpType::Ud if completion.is_ok() => Callback::ReceivedDatagram,
                    QpType::Rc if len > messages::MTU => Callback::ReceivedLong,
                    _ => Callback::Received,
                };
                let intact = !completion.is_ok() || messages::has_arrived(qp_type, &room, len);
                (qp, completion, callback, intact)
            }
            (Call::QpEvent(QpEvent::CommunicationEstablished), Some(id)) => {
                return id.notify_established()
            }
            _ => return,
        };
        if !intact {
            pr_err!("wrong bytes on a {:?} QP: {completion:?}\n", qp.qp_type());
            world.garbled.up();
        }
        world.buffers.down();
        world.callbacks[callback as usize].note(completion.is_ok());
        match (world.below(16), &id) {
            (0, _) => qp.close(),
            (1, Some(id)) => id.close(),
            (2, Some(id)) => id.notify_established(),
            (3..8, _) => _ = objects::receive(world, qp, GFP_NOWAIT),
            (8..12, _) if may_sleep => step(world, Context::Brief),
            (12..15, _) => _ = objects::send(world, qp, None, GFP_NOWAIT),
            _ => (),
        }
    })?;
    Ok(Arc::new(actor, GFP_KERNEL)?)
}

/// Returns a subscriber that makes calls all through the unloading of its module.
pub(crate) fn runner(world: &Arc<World>) -> Result<Actor> {
    let world = world.clone();
    Actor::new(move |call| {
        if !matches!(call, Call::Gid) || world.exited.get() > 0 {
            return;
        }
        world.runners.up();
        while world.exited.get() == 0 {
            pause_and_step(&world, Context::Handler);
        }
        for _ in 0..100 {
            pause_and_step(&world, Context::Handler);
        }
        world.pools.close();
    })
}
