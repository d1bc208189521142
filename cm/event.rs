// SPDX-License-Identifier: GPL-2.0

//! What a consumer is told of a connection.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::sync::Arc;

use super::{
    answer::ConnectResponse,
    id::{
        self,
        Handler,
        Id,
        IdInner, //
    },
    proto::{
        CloseReason,
        Reply, //
    },
};

/// Something that happened to an id: `struct rdma_cm_event`.
#[non_exhaustive]
pub enum Event<'a> {
    /// The peer accepted, and waits for this end to confirm: `RDMA_CM_EVENT_CONNECT_RESPONSE`.
    ///
    /// It comes only for RC on InfiniBand and RoCE, with a QP of the caller's own.
    Response(ConnectResponse, &'a Reply),
    /// The connection is ready: `RDMA_CM_EVENT_ESTABLISHED`. Receives may complete before it.
    ///
    /// The side that accepts a UD request does not get it.
    Established(&'a Reply),
    /// The netdev's link-layer address changed in a bond failover: `RDMA_CM_EVENT_ADDR_CHANGE`.
    AddrChange,
    /// The next hop of an established RoCE connection changed its MAC:
    /// `RDMA_CM_EVENT_UNREACHABLE`. Before establishment this closes the id instead.
    Unreachable,
    /// The last event of every id. Its addresses can still be read.
    ///
    /// Next the id is destroyed and a QP from `create_qp` drained, and then the handler is dropped.
    Closing(&'a CloseReason),
}

/// Receives the events of a connection: `rdma_cm_event_handler`.
///
/// Calls for one id come one at a time, from this module's workqueue, with no lock held. They may
/// sleep and may call anything in this module. `()` ignores every event.
pub trait ConnectionHandler: Send + 'static {
    /// Handles one event.
    fn event(&mut self, id: &Id, event: Event<'_>);
}

impl ConnectionHandler for () {
    fn event(&mut self, _id: &Id, _event: Event<'_>) {}
}

/// Calls `handle` with the public form of `event`, if it has one.
pub(super) fn as_event(id: &Id, event: id::Event, handle: impl FnOnce(Event<'_>)) {
    match event {
        id::Event::Response(reply) => handle(Event::Response(
            ConnectResponse::new(id.clone(), &reply),
            &reply,
        )),
        id::Event::Established(reply) => handle(Event::Established(&reply)),
        id::Event::AddrChange => handle(Event::AddrChange),
        id::Event::Unreachable => handle(Event::Unreachable),
        id::Event::Closing(reason) => handle(Event::Closing(&reason)),
        id::Event::Routed | id::Event::Request(_) | id::Event::Overflow(_) => {}
    }
}

/// Hands the events of the mailbox to a [`ConnectionHandler`].
pub(super) struct ForConnection<H>(pub(super) H);

impl<H: ConnectionHandler> Handler for ForConnection<H> {
    fn deliver(&mut self, id: &Arc<IdInner>, event: id::Event) {
        let id = Id::from_inner(id);
        as_event(id, event, |event| self.0.event(id, event));
    }
}
