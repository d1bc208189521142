// SPDX-License-Identifier: GPL-2.0

//! The connection manager: `<rdma/rdma_cm.h>` for RC and UD, over IPv4, IPv6 and `AF_IB`.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)
//!
//! # Examples
//!
//! A server that turns everyone away. `M` is the type that `module!` names.
//!
//! ```
//! use core::net::Ipv4Addr;
//! use kernel::ModuleMetadata;
//! use rdma_cm_rs::{cm::*, verbs::QpType};
//!
//! struct Closed;
//!
//! impl ListenHandler for Closed {
//!     fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
//!         // This fails only if the peer has left.
//!         let _ = request.reject(b"closed", RejectReason::CONSUMER_DEFINED);
//!     }
//! }
//!
//! fn serve<M: ModuleMetadata>(port: u16) -> Result<Listener> {
//!     Endpoint::new::<M>(QpType::Rc)?
//!         .bind((Ipv4Addr::UNSPECIFIED, port).into())?
//!         .listen(16, Closed)
//! }
//! ```
//!
//! A client that tells a busy server from other failures:
//!
//! ```
//! use core::net::SocketAddr;
//! use kernel::{sync::Arc, time::Delta, ModuleMetadata};
//! use rdma_cm_rs::{cm::*, verbs::*};
//!
//! fn connect<M: ModuleMetadata, H: Handler>(
//!     server: SocketAddr,
//!     traffic: Arc<H>,
//! ) -> Result<(Connection, Qp<H>)> {
//!     let timeout = Delta::from_secs(5);
//!     let mut route = Endpoint::new::<M>(QpType::Rc)?
//!         .resolve_addr(None, server, timeout)?
//!         .resolve_route(timeout)?;
//!
//!     let device = route.device()?;
//!     let pd = Pd::new::<M>(&device)?;
//!     let cq = Cq::new::<M>(&device, CqInit::new(2))?;
//!     let qp = route.create_qp(&QpInit::new(&pd, &cq), traffic)?;
//!
//!     let is_busy = |data: &[u8]| data.starts_with(b"busy");
//!     match route.connect_wait(&ConnParams::new().private_data(b"hello"), (), timeout) {
//!         Ok((connection, _reply)) => Ok((connection, qp)),
//!         Err(CloseReason::Rejected(r)) if r.consumer_data().is_some_and(is_busy) => Err(EBUSY),
//!         Err(reason) => Err(reason.into()),
//!     }
//! }
//! ```
//!
//! # States
//!
//! Each state of an id is a type, and each step consumes the one before. All of them dereference
//! to [`Id`], which has the addresses, the device, the path and [`Id::close`].
//!
//! | C | Rust | Gives |
//! |---|---|---|
//! | `rdma_create_id` | [`Endpoint::new`], [`Endpoint::new_in`] | [`Endpoint`] |
//! | `rdma_bind_addr` | [`Endpoint::bind`] | [`Bound`] |
//! | the same with `AF_IB` | [`Endpoint::bind_ib`] | [`Bound`] |
//! | `rdma_listen` | [`Bound::listen`] | [`Listener`], and each [`ConnectRequest`] |
//! | `rdma_join_multicast` | [`Bound::join_multicast`] | [`Connection`] |
//! | `rdma_resolve_addr` | [`Endpoint::resolve_addr`] | [`AddrResolved`] |
//! | `rdma_resolve_route` | [`AddrResolved::resolve_route`] | [`RouteResolved`] |
//! | both, without waiting | [`Endpoint::resolve_then`] | [`RouteResolved`] |
//! | `rdma_resolve_addr` with `AF_IB` | [`Endpoint::resolve_ib_addr`] | [`AddrResolved`] |
//! | `rdma_set_ib_path` | [`AddrResolved::set_ib_path`] | [`RouteResolved`] |
//! | `rdma_create_qp` | [`RouteResolved::create_qp`], [`ConnectRequest::create_qp`] | |
//! | `rdma_connect` | [`RouteResolved::connect`], [`RouteResolved::connect_wait`] | [`Connection`] |
//! | `rdma_accept` | [`ConnectRequest::accept`], [`ConnectResponse::accept`] | [`Connection`] |
//! | `rdma_reject` | [`ConnectRequest::reject`], [`ConnectResponse::reject`] | |
//! | `rdma_reject_msg`, `rdma_consumer_reject_data` | [`Rejection`] | |
//! | `rdma_read_gids` | [`Id::gids`]; new code reads [`Id::path`] | |
//! | `rdma_disconnect` | [`Connection::disconnect`] | |
//! | `rdma_destroy_qp`, `rdma_leave_multicast`, `rdma_destroy_id` | [`Id::close`], or a drop | |
//!
//! Handlers run on this module's workqueue and not under rdma_cm's locks. They may sleep, and may
//! close or drop any id, their own included.
//!
//! # Private data
//!
//! More bytes than these are `EINVAL`, and nothing is sent.
//!
//! | | connect | accept | reject | The peer sees |
//! |---|---|---|---|---|
//! | RC on InfiniBand and RoCE | 56 | 196 | 148 | always that many, padded with zeros |
//! | UD on InfiniBand and RoCE | 180 | 136 | 136 | always that many, padded with zeros |
//! | RC on iWARP | 255 | 255 | 255 | exactly what was sent; siw sends at most 251 |
//!
//! Between [`IbAddr`]s a connect carries 92 bytes for RC and 216 for UD. Start them with two zeros:
//! rdma_cm looks there for its IP header, so a first byte that is not zero is `EINVAL`, and so is
//! a second of `0x4_` or `0x6_`.

// The public states are the files on top. Under them come `id`, `diag` and `proto`, in this order,
// and each uses only those below it.
mod answer;
mod connect;
mod connection;
mod diag;
mod endpoint;
mod event;
mod id;
mod infiniband;
mod listen;
mod multicast;
mod proto;

pub use self::{
    answer::{
        AnswerError,
        ConnectResponse, //
    },
    connect::RouteResolved,
    connection::Connection,
    endpoint::{
        AddrResolved,
        Bound,
        Endpoint,
        NodeType, //
    },
    event::{
        ConnectionHandler,
        Event, //
    },
    id::Id,
    infiniband::IbPath,
    listen::{
        ConnectRequest,
        ListenHandler,
        Listener, //
    },
    multicast::MulticastMode,
    proto::{
        CloseReason,
        ConnParams,
        DatagramPeer,
        GidPair,
        IbAddr,
        IdRef,
        PeerParams,
        RejectReason,
        Rejection,
        RejectionKind,
        Reply, //
    },
};

pub(crate) use self::{
    diag::{
        ends,
        log_reject,
        History,
        Summary, //
    },
    id::{
        for_each_id,
        Removals, //
    },
    proto::End, //
};

/// # Safety
///
/// Call once, before the first id is made.
pub(crate) unsafe fn init() {
    // SAFETY: This runs once, before the first id is made.
    unsafe { id::init() };
}
