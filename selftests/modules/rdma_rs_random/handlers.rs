// SPDX-License-Identifier: GPL-2.0

//! The callbacks, which make random calls in their turn.

use crate::{
    calls::{
        self,
        Context, //
    },
    ids,
    messages,
    objects,
    world::World, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Full,
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    device::*,
    gid_cache::{
        self,
        Subscriber, //
    },
    verbs::*, //
};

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

fn destruct(world: &Arc<World>) {
    if !world.destructing.xchg(true, Full) {
        enter(world, Callback::Destructor, Context::Brief);
        world.destructing.store(false, Release);
    }
}

/// The handler of an id, or a subscriber.
pub(crate) struct Watcher {
    world: Arc<World>,
    /// A client's queue pair, if it is its own.
    qp: Option<Qp<Traffic>>,
    /// What to send on once the connection is established.
    speaker: Option<Qp<Traffic>>,
}

impl Watcher {
    pub(crate) fn new(world: &Arc<World>, qp: Option<Qp<Traffic>>) -> Self {
        let world = world.clone();
        Self {
            world,
            qp,
            speaker: None,
        }
    }

    /// Most connections start with messages, as few would last until a random send finds them.
    pub(crate) fn speaking_on(mut self, qp: &Qp<Traffic>) -> Self {
        self.speaker = (!self.world.one_in(4)).then(|| qp.clone());
        self
    }
}

impl ConnectionHandler for Watcher {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        let world = &self.world;
        let callback = match event {
            Event::Response(response, _) => {
                if let Some(qp) = self.qp.clone() {
                    world.pools.responses.put(world, (response, qp));
                }
                Callback::Response
            }
            Event::Established(_) => {
                if let Some(qp) = self.speaker.take() {
                    objects::burst(world, qp);
                }
                Callback::Established
            }
            Event::Closing(_) => Callback::Closing,
            _ => return,
        };
        if world.one_in(16) {
            id.close();
        }
        enter(world, callback, Context::Handler);
    }
}

impl ListenHandler for Watcher {
    fn request(&mut self, request: ConnectRequest, _: &[u8]) {
        let world = &self.world;
        // A siw client cannot close before it is answered.
        if world.one_in(3) && !ids::is_iwarp(&request) {
            world.pools.requests.put(world, request);
        } else {
            let _ = ids::answer(world, request);
        }
        enter(world, Callback::Request, Context::Handler);
    }

    fn event(&mut self, id: &Id, event: Event<'_>) {
        ConnectionHandler::event(self, id, event);
    }
}

impl Subscriber for Watcher {
    fn event(&mut self, _: gid_cache::Event<'_>) {
        enter(&self.world, Callback::Gid, Context::Handler);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        destruct(&self.world);
    }
}

/// The handler of a queue pair.
pub(crate) struct Traffic {
    pub(crate) world: Arc<World>,
    pub(crate) id: Option<Id>,
    pub(crate) may_sleep: bool,
}

impl Traffic {
    fn completed(&self, qp: &Qp<Self>, callback: Callback, completion: &Completion) {
        let world = &self.world;
        world.buffers.add(-1, Relaxed);
        world.callbacks[callback as usize].note(completion.is_ok());
        match (world.below(16), &self.id) {
            (0, _) => qp.close(),
            (1, Some(id)) => id.close(),
            (2, Some(id)) => id.notify_established(),
            (3..8, _) => _ = objects::receive(world, qp, GFP_NOWAIT),
            (8..12, _) if self.may_sleep => calls::step(world, Context::Brief),
            (12..15, _) => _ = objects::send(world, qp, None, GFP_NOWAIT),
            _ => (),
        }
    }

    fn expect(&self, intact: bool, qp: &Qp<Self>, completion: &Completion) {
        if !intact {
            pr_err!("wrong bytes on a {:?} QP: {completion:?}\n", qp.qp_type());
            self.world.garbled.add(1, Relaxed);
        }
    }
}

impl Handler for Traffic {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, qp: &Qp<Self>, message: KVec<u8>, completion: &Completion) {
        self.expect(messages::is_intact(&message), qp, completion);
        drop(message);
        self.completed(qp, Callback::Sent, completion);
    }

    fn received(&self, qp: &Qp<Self>, room: KVec<u8>, completion: &Completion) {
        let (qp_type, len) = (qp.qp_type(), completion.byte_len());
        if completion.is_ok() {
            self.expect(messages::has_arrived(qp_type, &room, len), qp, completion);
        }
        let callback = match qp_type {
            QpType::Ud if completion.is_ok() => Callback::ReceivedDatagram,
            QpType::Rc if len > messages::MTU => Callback::ReceivedLong,
            _ => Callback::Received,
        };
        self.completed(qp, callback, completion);
    }

    fn event(&self, _: &Qp<Self>, event: QpEvent) {
        if let (QpEvent::CommunicationEstablished, Some(id)) = (event, &self.id) {
            id.notify_established();
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        destruct(&self.world);
    }
}

/// A client.
pub(crate) struct Visitor(pub(crate) Arc<World>);

impl Client for Visitor {
    type Data = ();
    const NAME: &'static CStr = c"visitor";

    fn add(&self, _: &DeviceRef) -> Result<Arc<()>> {
        enter(&self.0, Callback::Add, Context::Brief);
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, _: &Device, _: Arc<()>) {
        enter(&self.0, Callback::Remove, Context::Brief);
    }
}

/// A subscriber that makes calls all through the unloading of its module.
pub(crate) struct Runner(pub(crate) Arc<World>);

impl Subscriber for Runner {
    fn event(&mut self, _: gid_cache::Event<'_>) {
        let world = &self.0;
        if world.exited.load(Relaxed) {
            return;
        }
        world.runners.fetch_add(1, Full);
        while !world.exited.load(Relaxed) {
            calls::pause_and_step(world, Context::Handler);
        }
        for _ in 0..100 {
            calls::pause_and_step(world, Context::Handler);
        }
        world.pools.close();
    }
}
