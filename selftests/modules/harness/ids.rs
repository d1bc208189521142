// SPDX-License-Identifier: GPL-2.0

//! The ordinary steps of a listener and of a client.

use super::*;

/// Returns a new id in the namespace of this task.
pub(crate) fn endpoint(qp_type: QpType) -> Result<Endpoint> {
    Endpoint::new_in::<TestModule>(qp_type, &rdma_cm_rs::net::Namespace::current())
}

/// Binds a new RC id to a free port.
pub(crate) fn bind(host: IpAddr) -> Result<Bound> {
    endpoint(QpType::Rc)?.bind((host, 0).into())
}

/// Returns an RC id that is ready to connect.
pub(crate) fn route(from: Option<IpAddr>, to: SocketAddr) -> Result<RouteResolved> {
    endpoint(QpType::Rc)?
        .resolve_addr(from.map(|ip| (ip, 0).into()), to, PATIENCE)?
        .resolve_route(PATIENCE)
}

/// Joins a multicast group from `host`.
pub(crate) fn join(
    host: IpAddr,
    group: IpAddr,
    mode: MulticastMode,
    actor: Actor,
) -> Result<(Connection, cm::Reply)> {
    let bound = endpoint(QpType::Ud)?.bind((host, 0).into())?;
    Ok(bound.join_multicast(group, mode, actor, PATIENCE)?)
}

/// Returns a handler that counts the establishment of its connection.
pub(crate) fn counting(established: &Arc<Count>) -> Result<Actor> {
    let established = established.clone();
    Actor::new(move |call| _ = established.add(matches!(call, Call::Established(..))))
}

/// A listener that leaves its requests to the command.
pub(crate) struct Door {
    pub(crate) listener: Listener,
    pub(crate) requests: Arc<Bag<ConnectRequest>>,
}

impl Door {
    pub(crate) fn new(host: IpAddr) -> Result<Self> {
        let (requests, theirs) = shared(Bag::new()?)?;
        let actor = Actor::new(move |call| {
            if let Call::Request(request, _) = call {
                // A failure shows as a timeout.
                let _ = theirs.put(request);
            }
        })?;
        let listener = bind(host)?.listen(4, actor)?;
        Ok(Self { listener, requests })
    }

    /// Returns an id that is ready to connect to this listener.
    pub(crate) fn route(&self) -> Result<RouteResolved> {
        route(None, self.listener.local_addr().ok_or(ENODEV)?)
    }
}

/// A client or a server that has yet to be given its queue pair.
pub(crate) trait Unequipped: core::ops::Deref<Target = Id> {
    fn create<H: Handler>(&mut self, init: &QpInit<'_>, handler: Arc<H>) -> Result<Qp<H>>;

    /// Takes a queue pair of the caller's own as far as it can go yet, and uses it.
    fn adopt<H: Handler>(&mut self, qp: &Qp<H>) -> Result;

    /// Has the connection manager make the queue pair, or with `own` makes one of that type.
    fn equip<H: Handler>(
        &mut self,
        init: &QpInit<'_>,
        handler: Arc<H>,
        own: Option<QpType>,
    ) -> Result<Qp<H>> {
        let Some(qp_type) = own else {
            return self.create(init, handler);
        };
        let qp = Qp::new(qp_type, init, handler)?;
        self.adopt(&qp).map(|()| qp)
    }
}

impl Unequipped for RouteResolved {
    fn create<H: Handler>(&mut self, init: &QpInit<'_>, handler: Arc<H>) -> Result<Qp<H>> {
        self.create_qp(init, handler)
    }

    fn adopt<H: Handler>(&mut self, qp: &Qp<H>) -> Result {
        qp.modify(&self.qp_attr(QpState::Init)?)?;
        self.use_qp(qp)
    }
}

impl Unequipped for ConnectRequest {
    fn create<H: Handler>(&mut self, init: &QpInit<'_>, handler: Arc<H>) -> Result<Qp<H>> {
        self.create_qp(init, handler)
    }

    fn adopt<H: Handler>(&mut self, qp: &Qp<H>) -> Result {
        qp.modify(&self.qp_attr(QpState::Init)?)?;
        if self.path().is_some() {
            make_ready(self, qp)?;
        }
        self.use_qp(qp)
    }
}

/// Takes a queue pair from INIT to RTS, with the attributes of `id`.
pub(crate) fn make_ready<H: Handler>(id: &Id, qp: &Qp<H>) -> Result {
    qp.modify(&id.qp_attr(QpState::Rtr)?)?;
    qp.modify(&id.qp_attr(QpState::Rts)?)
}
