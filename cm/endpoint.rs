// SPDX-License-Identifier: GPL-2.0

//! A new id: its options, binding, and address and route resolution.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use core::net::SocketAddr;

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    task::might_sleep,
    time::{
        Delta,
        Msecs, //
    },
    ModuleMetadata,
};

use super::{
    connect::RouteResolved,
    diag::Activity,
    id::{
        self,
        deref_to_id,
        upcall,
        vacating,
        Handler,
        Id,
        IdInner,
        OpenId,
        Role,
        Stage, //
    },
};
use crate::{
    compat::{
        EADDRINUSE,
        EADDRNOTAVAIL, //
    },
    net::Namespace,
    sys::{
        bindings,
        sockaddr::SockAddr,
        unload::Consumer,
        wait::millis,
        Name, //
    },
    verbs::QpType,
};

/// A kind of device: `enum rdma_node_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeType {
    /// InfiniBand or RoCE: `RDMA_NODE_IB_CA`.
    ChannelAdapter,
    /// iWARP: `RDMA_NODE_RNIC`.
    Rnic,
}

/// An id without an address.
///
/// Dropping this or a later state closes the id, and so does a failed step. The drop works in any
/// context, except that of a [`Listener`](super::Listener), which sleeps.
pub struct Endpoint(OpenId);
deref_to_id!(Endpoint, 0);

impl Endpoint {
    /// Creates an id in the initial network namespace: `rdma_create_id`. Sleeps.
    ///
    /// `M` is the caller's module. `rdma resource` shows its name, and the id closes if it unloads.
    /// RC uses the TCP port space. UD uses the UDP one, and passes over iWARP devices.
    ///
    /// Fails with `ESHUTDOWN` once the exit function of `M` has returned, as do the calls that take
    /// a handler. So a client that always reconnects can still be unloaded.
    pub fn new<M: ModuleMetadata>(qp_type: QpType) -> Result<Self> {
        Self::new_in::<M>(qp_type, Namespace::initial())
    }

    /// As [`Self::new`], in `namespace`, which the id keeps alive. Sleeps.
    pub fn new_in<M: ModuleMetadata>(qp_type: QpType, namespace: &Namespace) -> Result<Self> {
        Self::create(qp_type, namespace, M::NAME, Consumer::of::<M>())
    }

    // Not inlined, so that the id gets this module's own `upcall`.
    #[inline(never)]
    fn create(
        qp_type: QpType,
        namespace: &Namespace,
        name: &'static CStr,
        creator: Consumer,
    ) -> Result<Self> {
        might_sleep();
        let port_space = match qp_type {
            QpType::Rc => bindings::rdma_ucm_port_space_RDMA_PS_TCP,
            QpType::Ud => bindings::rdma_ucm_port_space_RDMA_PS_UDP,
        };
        // SAFETY: The namespace is valid. rdma_cm keeps `name`, and the id's hook has it destroyed
        // before the module that holds the name is freed. A new id gets no event.
        let id = from_err_ptr(unsafe {
            bindings::__rdma_create_kernel_id(
                namespace.as_ptr(),
                Some(upcall),
                core::ptr::null_mut(),
                port_space,
                qp_type.to_raw(),
                name.as_char_ptr(),
            )
        })?;
        let owner = Name::new(name.to_bytes().iter().copied());
        // SAFETY: The id is new and has our upcall, and without an address it gets no event.
        let adopted = unsafe { IdInner::adopt(id, (creator, Some(owner)), None) };
        // SAFETY: The id is valid, and nothing else knows it.
        let endpoint = Self(adopted.inspect_err(|_| unsafe { bindings::rdma_destroy_id(id) })?);
        if qp_type == QpType::Ud {
            // On iWARP, rdma_cm would listen on a TCP port and hand out RC requests.
            endpoint.restrict_node_type(NodeType::ChannelAdapter)?;
        }
        Ok(endpoint)
    }

    /// Keeps the id to one kind of device: `rdma_restrict_node_type`. Sleeps.
    ///
    /// iWARP for a UD id is `EINVAL`. rdma_cm ignores the restriction when it resolves a loopback or
    /// wildcard destination without a source.
    pub fn restrict_node_type(&self, node_type: NodeType) -> Result {
        let node_type = match node_type {
            NodeType::ChannelAdapter => bindings::RDMA_NODE_IB_CA,
            NodeType::Rnic if self.is_datagram()? => return Err(EINVAL),
            NodeType::Rnic => bindings::RDMA_NODE_RNIC,
        };
        let id = self.0.lock()?;
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        to_result(unsafe { bindings::rdma_restrict_node_type(id.as_ptr(), node_type as u8) })
    }

    /// Lets ids that do not listen share a local address: `rdma_set_reuseaddr`. Sleeps.
    pub fn set_reuse_addr(&self, reuse: bool) -> Result {
        let id = self.0.lock()?;
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        to_result(unsafe { bindings::rdma_set_reuseaddr(id.as_ptr(), reuse.into()) })
    }

    /// Sets whether a listener takes only its own version of IP: `rdma_set_afonly`. Sleeps.
    ///
    /// The default is true for IPv4, and `net.ipv6.bindv6only` for IPv6. siw resets the IPv4
    /// peers of an IPv6 listener, so a server for both families needs one listener for each.
    pub fn set_af_only(&self, only: bool) -> Result {
        let id = self.0.lock()?;
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        to_result(unsafe { bindings::rdma_set_afonly(id.as_ptr(), only.into()) })
    }

    /// Binds the id: `rdma_bind_addr`. Sleeps.
    ///
    /// Port 0 picks a free port. Any address but a wildcard also binds the id to its device.
    pub fn bind(self, addr: SocketAddr) -> Result<Bound> {
        self.bind_to(SockAddr::new(addr))
    }

    pub(super) fn bind_to(self, mut addr: SockAddr) -> Result<Bound> {
        self.0.aim(Some(&addr), None);
        let mut bind = || {
            let id = self.0.lock()?.lock_handler();
            // SAFETY: The id is valid by the invariants of `CallGuard`, and the call copies the
            // address. A failure leaves the id unbound.
            to_result(unsafe { bindings::rdma_bind_addr(id.as_ptr(), addr.as_mut_ptr()) })?;
            self.0.observe(&id);
            Ok(())
        };
        let mut result = bind();
        // It is the second error if either address is a wildcard.
        let taken = |result: Result| matches!(result, Err(EADDRINUSE | EADDRNOTAVAIL));
        while let Some(listener) = taken(result).then(vacating::take).flatten() {
            // It fails in that listener's own handler, which then cannot have the port yet.
            if Id(listener).wait_closed().is_ok() {
                result = bind();
            }
        }
        self.0.noting(Activity::Binding, result)?;
        Ok(Bound(self.0))
    }

    /// Finds the device and the next hop for `dst`, and waits for it: `rdma_resolve_addr`. Sleeps.
    ///
    /// Without `src` the routing table chooses the source. A signal gives `EINTR`.
    ///
    /// Keep `timeout` short. If the neighbour answers at once, as over a veth pair, ib_core can miss
    /// that and succeed only when the time is up.
    pub fn resolve_addr(
        self,
        src: Option<SocketAddr>,
        dst: SocketAddr,
        timeout: Delta,
    ) -> Result<AddrResolved> {
        self.resolve_to(src.map(SockAddr::new), SockAddr::new(dst), millis(timeout)?)
    }

    pub(super) fn resolve_to(
        self,
        src: Option<SockAddr>,
        dst: SockAddr,
        timeout: Msecs,
    ) -> Result<AddrResolved> {
        start_resolving(&self.0, src, dst, timeout)?;
        self.0.wait_for_stage(Stage::AddrResolved)?;
        Ok(AddrResolved(self.0))
    }

    /// Resolves the address and then the route without waiting for either. Sleeps.
    ///
    /// `timeout` applies to each step. Unless this returns an error, `then` is called exactly once,
    /// in the context of a [`ConnectionHandler`](super::ConnectionHandler). To cancel, close a
    /// clone of the [`Id`].
    pub fn resolve_then<F>(
        self,
        src: Option<SocketAddr>,
        dst: SocketAddr,
        timeout: Delta,
        then: F,
    ) -> Result
    where
        F: FnOnce(Result<RouteResolved>) + Send + 'static,
    {
        let timeout = millis(timeout)?;
        let inner = Arc::clone(&self.0);
        inner.set_route_timeout(timeout);
        start_resolving(&inner, src.map(SockAddr::new), SockAddr::new(dst), timeout)?;
        inner.install(ForRoute(Some((then, self.0))), Role::Resolve)
    }
}

/// Hands the route, or why there is none, to the callback of [`Endpoint::resolve_then`].
///
/// It keeps the id open until then.
struct ForRoute<F>(Option<(F, OpenId)>);

impl<F: FnOnce(Result<RouteResolved>) + Send> Handler for ForRoute<F> {
    fn deliver(&mut self, _id: &Arc<IdInner>, event: id::Event) {
        match (self.0.take(), event) {
            (Some((then, id)), id::Event::Routed) => then(Ok(RouteResolved(id))),
            (Some((then, _)), id::Event::Closing(reason)) => then(Err(reason.into())),
            (waiting, _) => self.0 = waiting,
        }
    }
}

fn start_resolving(
    inner: &Arc<IdInner>,
    mut src: Option<SockAddr>,
    mut dst: SockAddr,
    timeout: Msecs,
) -> Result {
    inner.aim(src.as_ref(), Some(&dst));
    if src.as_ref().is_some_and(|src| src.family != dst.family) {
        return inner.noting(Activity::ResolvingAddress, Err(EINVAL));
    }
    let src = src
        .as_mut()
        .map_or(core::ptr::null_mut(), SockAddr::as_mut_ptr);
    // The handler mutex keeps a device removal from falling between the bind and the query, where
    // rdma_cm would warn, or miss the query when it cancels.
    let id = inner.lock()?.lock_handler();
    inner.note_stage(Stage::Resolving);
    // SAFETY: The id is valid by the invariants of `CallGuard`, and the call copies the addresses.
    // This is the id's first query, so the call does not wait for an earlier one's handler.
    let status = unsafe {
        bindings::rdma_resolve_addr(id.as_ptr(), src, dst.as_mut_ptr(), timeout as c_ulong)
    };
    inner.noting(Activity::ResolvingAddress, to_result(status))
}

/// An id with a local address, ready to listen or to join a multicast group.
pub struct Bound(pub(super) OpenId);
deref_to_id!(Bound, 0);

/// An id that has a device, a destination and both GIDs: `RDMA_CM_EVENT_ADDR_RESOLVED`.
pub struct AddrResolved(pub(super) OpenId);
deref_to_id!(AddrResolved, 0);

impl AddrResolved {
    /// Finds the path, and waits for it: `rdma_resolve_route`. Sleeps.
    ///
    /// On InfiniBand this asks the subnet administrator. Its refusal, or its having no such path, is
    /// `EINVAL`, and its silence `ETIMEDOUT`. For a moment after a change to the port the kernel has no
    /// address for it, which is `EAGAIN`. A signal gives `EINTR`.
    pub fn resolve_route(self, timeout: Delta) -> Result<RouteResolved> {
        let timeout = millis(timeout)?;
        let id = self.0.lock()?.lock_handler();
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        let status = unsafe { bindings::rdma_resolve_route(id.as_ptr(), timeout as c_ulong) };
        self.0.noting(Activity::ResolvingRoute, to_result(status))?;
        self.0.begin_query();
        drop(id);
        self.0.wait_for_stage(Stage::Routed)?;
        Ok(RouteResolved(self.0))
    }
}
