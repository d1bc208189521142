// SPDX-License-Identifier: GPL-2.0

//! What every id can do, whatever its state.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use core::net::SocketAddr;

use kernel::{
    error::to_result,
    fmt,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            Relaxed, //
        },
        rcu,
        Arc, //
    },
    task::might_sleep,
};

use super::{
    guard::CallGuard,
    inner::{
        IdInner,
        Mailbox, //
    },
    state::{
        Input,
        Phase,
        Stage, //
    },
};
use crate::{
    ah_attr::Path,
    cm::{
        diag::{
            Comment,
            Ending, //
        },
        proto::{
            CloseReason,
            End,
            GidPair,
            IbAddr,
            IdRef,
            RejectReason,
            SetupMessage,
            Wire, //
        },
    },
    compat::EDEADLK,
    device::{
        Client,
        DeviceRef,
        Devices,
        Transport, //
    },
    gid_cache::{
        self,
        GidAttr,
        GidType, //
    },
    sys::{
        bindings,
        callback,
        explain,
        handle::Close,
        text::Or, //
    },
    verbs::{
        QpAttr,
        QpState, //
    },
};

/// Both timers are five-bit codes.
const MAX_TIMER: u8 = 31;

/// A `struct rdma_cm_id` in any state. Every state type dereferences to it.
///
/// A clone does not keep the id open, so a completion handler can hold one in order to
/// [`close`](Self::close) it. Cloning and dropping work in any context. Once the id is destroyed
/// the accessors give `None`, and the other calls the error of its [`CloseReason`].
#[derive(Clone)]
#[repr(transparent)]
pub struct Id(pub(in crate::cm) Arc<IdInner>);

impl Id {
    pub(in crate::cm) fn from_inner(inner: &Arc<IdInner>) -> &Self {
        // SAFETY: `Self` is transparent.
        unsafe { &*core::ptr::from_ref(inner).cast() }
    }

    /// Starts `rdma_disconnect` and `rdma_destroy_id`. Idempotent; any context.
    pub fn close(&self) {
        self.0.as_arc_borrow().close();
    }

    /// As [`Self::close`], for a failure that only the consumer can name. Any context.
    ///
    /// `connection_history` shows the first 95 bytes of `why`, with `?` for each that is not printable
    /// ASCII. It does so also if the id has closed already, as after a reject whose private data the
    /// consumer has read. Only the first call counts.
    pub fn close_because(&self, why: fmt::Arguments<'_>) {
        let comment = Comment::new(why);
        self.0.mailbox.lock().comment(comment);
        self.close();
    }

    /// Returns the words that `connection_history` has for the id's end, or `-` until that is known.
    /// Any context.
    ///
    /// They also say what the id was doing, so they suit the log of a step that has failed.
    pub fn cause(&self) -> impl fmt::Display {
        Or(self.0.mailbox.lock().cause(self.0.is_passive))
    }

    /// Returns whether the id is closing or closed, for any reason. Any context.
    pub fn is_closed(&self) -> bool {
        self.0.is_closing()
    }

    /// Returns why the id is closing or closed, or `None` while it is open. Sleeps.
    pub fn close_reason(&self) -> Option<CloseReason> {
        might_sleep();
        self.is_closed().then(|| self.0.reason())
    }

    /// Waits until the id is destroyed, its QP drained and its handler dropped. Sleeps.
    ///
    /// This does not close it, and while it is open a signal gives `EINTR`. From the id's own
    /// handler, or a handler on a completion queue of a QP that it made, this fails with `EDEADLK`.
    pub fn wait_closed(&self) -> Result {
        might_sleep();
        let mailbox = self.0.mailbox.lock();
        let in_qp = mailbox
            .qp_ref()
            .is_some_and(|qp_ref| qp_ref.is_managed() && qp_ref.in_callback());
        drop(mailbox);
        if in_qp || self.0.is_lent() || callback::in_work(&self.0.dispatch) {
            return Err(EDEADLK);
        }
        let closing = |mailbox: &mut Mailbox| (mailbox.phase() != Phase::Open).then_some(());
        self.0.wait_until(None, closing)?;
        let what = fmt!("a connection manager id to close (its handler, its QP or rdma_cm)");
        explain(what, || self.0.ended.wait_for_completion());
        Ok(())
    }

    /// Reports that data arrived before the handshake ended: `rdma_notify`. Any context.
    ///
    /// Call it for the QP event `IB_EVENT_COMM_EST`, and a lost RTU delays the connection by only
    /// 100 ms.
    pub fn notify_established(&self) {
        self.0.step(Input::Overtake);
    }

    /// Returns the `struct rdma_cm_id *`, or null once it is destroyed. Any context.
    ///
    /// The id can close by itself, so the pointer is known to be valid only during a call of its
    /// handler. Elsewhere use [`Self::with_raw`]. Its handler, context and QP must be left alone.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.load(Acquire).cast()
    }

    /// Calls `f` with the `struct rdma_cm_id *`, which stays valid meanwhile. Sleeps.
    ///
    /// Inside `f`, the methods of this id that sleep fail, with `EDEADLK` or as if it had no device.
    pub fn with_raw<R>(&self, f: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        let id = self.0.lock_any()?;
        self.0.raw_user.store(callback::context(), Relaxed);
        let result = f(id.as_ptr().cast());
        self.0.raw_user.store(0, Relaxed);
        Ok(result)
    }

    fn read<R>(&self, f: impl FnOnce(&IdRef) -> Option<R>) -> Option<R> {
        f(&self.0.lock_any().ok()?.lock_handler())
    }

    /// Returns `id->device`, or `ENODEV` if there is none. Sleeps.
    #[track_caller]
    pub fn device(&self) -> Result<DeviceRef> {
        let id = self.0.lock_any().map_err(|_| ENODEV)?.lock_handler();
        id.device().ok_or(ENODEV)?.try_get()
    }

    /// Returns a client's data for the id's device: `ib_get_client_data`. Sleeps.
    ///
    /// A request can arrive before the client's `add` and after its `remove`, which gives `ENODEV`.
    pub fn device_data<T: Client>(&self, devices: &Devices<T>) -> Result<Arc<T::Data>> {
        let device = self.device()?;
        devices.get(&device)
    }

    /// Returns `id->port_num`, once the id is bound to a device. Sleeps.
    pub fn port(&self) -> Option<u32> {
        self.read(IdRef::port)
    }

    /// Returns the local address and port: `route.addr.src_addr`. Sleeps.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.read(IdRef::local_addr)
    }

    /// Returns the peer's address and port: `route.addr.dst_addr`. Sleeps.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.read(IdRef::peer_addr)
    }

    /// Returns the local address of an `AF_IB` id: `route.addr.src_addr`. Sleeps.
    pub fn local_ib_addr(&self) -> Option<IbAddr> {
        self.read(IdRef::local_ib_addr)
    }

    /// Returns the peer's address of an `AF_IB` id: `route.addr.dst_addr`. Sleeps.
    ///
    /// An RC request does not carry the client's service, which reads 0. A UD one has no address.
    pub fn peer_ib_addr(&self) -> Option<IbAddr> {
        self.read(IdRef::peer_ib_addr)
    }

    /// Returns the connection's GIDs, or `None` while the id is unbound: `rdma_read_gids`. Sleeps.
    ///
    /// They are complete once the address is resolved, and in a request; during the resolution
    /// there are none. This is for code that is ported from C: new code should read [`Self::path`].
    pub fn gids(&self) -> Option<GidPair> {
        self.read(|id| {
            let settled = self.0.mailbox.lock().stage() != Stage::Resolving;
            settled.then(|| id.gids())?
        })
    }

    /// Returns the primary path: `route.path_rec`. Sleeps.
    ///
    /// There is none before the route is resolved, for a UD request, or on iWARP.
    pub fn path(&self) -> Option<Path> {
        let routed = self.0.mailbox.lock().stage() >= Stage::Routed;
        self.read(|id| routed.then(|| id.path())?)
    }

    /// Returns the cache's entry for the source GID: `dev_addr.sgid_attr`. Sleeps.
    ///
    /// This fails with `ENOENT` while the id has no source GID. It also fails if the cache has no
    /// such entry, because the address is gone or the device is coming or going.
    pub fn source_entry(&self) -> Result<ARef<GidAttr>> {
        let id = self.0.lock_any()?.lock_handler();
        let guard = rcu::read_lock();
        if id.sgid_attr().is_null() {
            // Where rdma_cm has chosen an InfiniBand port itself, it notes only the GID.
            let transport = id.transport().filter(|&it| it == Transport::InfiniBand);
            let gid = transport.and_then(|it| id.gid(it, End::Local));
            let ((device, port), gid) = id.device().zip(id.port()).zip(gid).ok_or(ENOENT)?;
            let entry = gid_cache::find_by_port(device, port, &gid, GidType::Ib, None, &guard);
            return entry.map(ARef::from);
        }
        // SAFETY: The id holds a reference to the attribute.
        unsafe { gid_cache::entry_of(id.sgid_attr(), &guard) }.map(ARef::from)
    }

    /// Returns the attributes that take a caller's own QP to `state`: `rdma_init_qp_attr`. Sleeps.
    ///
    /// For RC on InfiniBand and RoCE, `Rtr` and `Rts` need the peer's request or response. An id
    /// without a device gives `ENODEV`.
    #[track_caller]
    pub fn qp_attr(&self, state: QpState) -> Result<QpAttr> {
        let id = self.0.lock()?.lock_handler();
        let transport = id.transport().ok_or(ENODEV)?;
        let mut attr = bindings::ib_qp_attr {
            qp_state: state.to_raw(),
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: The id is valid by the invariants of `CallGuard`, and is bound to a device.
        to_result(unsafe { bindings::rdma_init_qp_attr(id.as_ptr(), &mut attr, &mut mask) })?;
        if transport == Transport::InfiniBand {
            // There a peer's LAP message can release these at any time. The verbs use the index.
            attr.ah_attr.grh.sgid_attr = core::ptr::null();
            attr.alt_ah_attr.grh.sgid_attr = core::ptr::null();
        }
        // SAFETY: Any other source GID is held by the IB CM id, which lives as long as the locked
        // id and takes no LAP message on RoCE.
        unsafe { QpAttr::hold(&attr, mask) }
    }

    /// Sets the IP type of service: `rdma_set_service_type`. Sleeps.
    ///
    /// Call it before resolving the route, or before listening.
    pub fn set_service_type(&self, tos: u8) -> Result {
        let id = self.0.lock()?;
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        unsafe { bindings::rdma_set_service_type(id.as_ptr(), tos.into()) };
        Ok(())
    }

    /// Sets the ACK timeout to 4.096 µs × 2^`exponent`: `rdma_set_ack_timeout`. Sleeps.
    ///
    /// Call it before resolving the route, or before accepting. UD, or more than 31, is `EINVAL`.
    pub fn set_ack_timeout(&self, exponent: u8) -> Result {
        let id = self.lock_for_timer(exponent)?;
        // SAFETY: The id is valid by the invariants of `CallGuard`.
        to_result(unsafe { bindings::rdma_set_ack_timeout(id.as_ptr(), exponent) })
    }

    /// Sets the RNR NAK timer, an `enum ib_rnr_timeout`: `rdma_set_min_rnr_timer`. Sleeps.
    ///
    /// Call it before connecting or accepting. UD, or more than 31, is `EINVAL`.
    pub fn set_min_rnr_timer(&self, code: u8) -> Result {
        let id = self.lock_for_timer(code)?;
        // SAFETY: The id is valid by the invariants of `CallGuard`. It is RC, as the call demands.
        to_result(unsafe { bindings::rdma_set_min_rnr_timer(id.as_ptr(), code) })
    }

    fn lock_for_timer(&self, value: u8) -> Result<CallGuard<'_>> {
        if value > MAX_TIMER || self.is_datagram()? {
            return Err(EINVAL);
        }
        self.0.lock()
    }

    pub(in crate::cm) fn is_datagram(&self) -> Result<bool> {
        Ok(self.0.lock()?.lock_handler().is_datagram())
    }

    /// Rejects and closes, unless our own checks fail.
    ///
    /// # Safety
    ///
    /// The id is an unanswered request or response.
    pub(in crate::cm) unsafe fn reject(&self, data: &[u8], reason: RejectReason) -> Result {
        let id = self.0.lock()?.lock_handler();
        id.check(SetupMessage::Reject, data)?;
        if reason == RejectReason::TIMEOUT && id.wire() == Some(Wire::IbCm) {
            return Err(EINVAL);
        }
        let mut mailbox = self.0.mailbox.lock();
        let activity = mailbox.activity(self.0.is_passive);
        mailbox.remark(activity, Ending::RejectedHere(reason, data.len()));
        drop(mailbox);
        self.close();
        // SAFETY: The id is locked, and iWARP has no response, so no handshake of its is under way.
        unsafe { id.reject(data, reason) }
    }
}

/// Makes a state type dereference to its [`Id`].
macro_rules! deref_to_id {
    ($state:ty, $($field:tt).+) => {
        impl core::ops::Deref for $state {
            type Target = $crate::cm::Id;

            fn deref(&self) -> &Self::Target {
                $crate::cm::Id::from_inner(&self.$($field).+)
            }
        }
    };
}
pub(in crate::cm) use deref_to_id;
