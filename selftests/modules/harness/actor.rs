// SPDX-License-Identifier: GPL-2.0

//! A handler of every kind, which passes each of its calls to a test's closure.

use super::*;

/// Why an [`Actor`] is called.
pub(crate) enum Call<'a> {
    Request(ConnectRequest, &'a [u8]),
    Response(ConnectResponse, &'a cm::Reply),
    Established(&'a Id, &'a cm::Reply),
    Closing(&'a Id, &'a CloseReason),
    /// Any other event of an id.
    Event(Event<'a>),
    Sent(&'a Qp<Actor>, KVec<u8>, &'a Completion),
    Received(&'a Qp<Actor>, KVec<u8>, &'a Completion),
    QpEvent(QpEvent),
    Gid,
    Add(&'a DeviceRef),
    Remove(&'a Device),
    /// The actor's own destructor.
    Drop,
}

/// How many of this module's actors, and of their data for a device, have not been dropped.
pub(crate) static ACTORS: Count = Count::new();

/// How many requests from IP addresses this module's listeners have had no room for.
pub(crate) static OVERFLOWS: Count = Count::new();

/// Counts in [`ACTORS`].
pub(crate) struct Counted(());

impl Counted {
    fn new() -> Self {
        ACTORS.up();
        Self(())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        ACTORS.down();
    }
}

/// What its closure has captured is dropped with it.
pub(crate) struct Actor(KBox<dyn Fn(Call<'_>) + Send + Sync>, Counted);

impl Actor {
    pub(crate) fn new(act: impl Fn(Call<'_>) + Send + Sync + 'static) -> Result<Self> {
        Ok(Self(KBox::new(act, GFP_KERNEL)?, Counted::new()))
    }

    /// As [`Self::new`], for a queue pair.
    pub(crate) fn arc(act: impl Fn(Call<'_>) + Send + Sync + 'static) -> Result<Arc<Self>> {
        Ok(Arc::new(Self::new(act)?, GFP_KERNEL)?)
    }
}

/// The closure of an actor that does nothing.
pub(crate) fn idle(_: Call<'_>) {}

impl Drop for Actor {
    fn drop(&mut self) {
        (self.0)(Call::Drop);
    }
}

impl ConnectionHandler for Actor {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        (self.0)(match event {
            Event::Response(response, reply) => Call::Response(response, reply),
            Event::Established(reply) => Call::Established(id, reply),
            Event::Closing(reason) => Call::Closing(id, reason),
            event => Call::Event(event),
        })
    }
}

impl ListenHandler for Actor {
    fn request(&mut self, request: ConnectRequest, private_data: &[u8]) {
        (self.0)(Call::Request(request, private_data))
    }

    fn overflowed(&mut self, count: u32, last_peer: Option<core::net::SocketAddr>) {
        OVERFLOWS.add(last_peer.map_or(0, |_| count));
    }

    fn event(&mut self, id: &Id, event: Event<'_>) {
        ConnectionHandler::event(self, id, event)
    }
}

impl Handler for Actor {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        (self.0)(Call::Sent(qp, buffer, completion))
    }

    fn received(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        (self.0)(Call::Received(qp, buffer, completion))
    }

    fn event(&self, _: &Qp<Self>, event: QpEvent) {
        (self.0)(Call::QpEvent(event))
    }
}

impl Subscriber for Actor {
    fn event(&mut self, _: gid_cache::Event<'_>) {
        (self.0)(Call::Gid)
    }
}

impl Client for Actor {
    type Data = Counted;
    const NAME: &'static CStr = <TestModule as kernel::ModuleMetadata>::NAME;

    fn add(&self, device: &DeviceRef) -> Result<Arc<Counted>> {
        let data = Arc::new(Counted::new(), GFP_KERNEL)?;
        (self.0)(Call::Add(device));
        Ok(data)
    }

    fn remove(&self, device: &Device, _: Arc<Counted>) {
        (self.0)(Call::Remove(device))
    }
}
