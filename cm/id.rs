// SPDX-License-Identifier: GPL-2.0

//! What every id can do, whatever its state.

use core::{
    net::SocketAddr,
    ops::Deref, //
};

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Acquire,
            Full,
            Relaxed,
            Release, //
        },
        rcu,
        Arc, //
    },
    task::might_sleep,
};

use super::{
    qp::QueuePair,
    shared::{
        Locked,
        Shared,
        Stage, //
    },
    wire::Message,
    CloseReason,
    GidPair,
    IdRef,
    RejectReason, //
};
use crate::{
    ah_attr::Path,
    device::{
        Client,
        DeviceRef,
        Devices, //
    },
    gid_cache::{
        self,
        GidAttr, //
    },
    sys::{
        self,
        bindings, //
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
pub struct Id(pub(super) Arc<Shared>);

impl Id {
    /// Starts `rdma_disconnect` and `rdma_destroy_id`. Idempotent; any context.
    pub fn close(&self) {
        self.0.close();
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
    /// handler, or a callback of a QP that it made, this fails with `EDEADLK`.
    ///
    /// Never call it from a handler that [`Cq::poll`](crate::verbs::Cq::poll) runs: it cannot tell.
    pub fn wait_closed(&self) -> Result {
        might_sleep();
        let in_qp = self
            .0
            .mailbox
            .lock()
            .qp
            .as_ref()
            .is_some_and(QueuePair::in_callback);
        if in_qp || sys::work::is_current(&self.0.work) {
            return Err(EDEADLK);
        }
        self.0.wait_closing()?;
        self.0.wait_destroyed();
        Ok(())
    }

    /// Reports that data arrived before the handshake ended: `rdma_notify`. Any context.
    ///
    /// Call it for the QP event `IB_EVENT_COMM_EST`, and a lost RTU does not delay the connection.
    pub fn notify_established(&self) {
        if !self.is_closed() {
            self.0.notify.store(true, Release);
            self.0.wake();
        }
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
    /// `f` must not call the methods of this id that sleep.
    pub fn with_raw<R>(&self, f: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        let id = self.0.lock_any()?;
        Ok(f(id.as_ptr().cast()))
    }

    fn read<R>(&self, f: impl FnOnce(&IdRef) -> Option<R>) -> Option<R> {
        f(&self.0.lock_any().ok()?.fence())
    }

    /// Returns `id->device`, or `ENODEV` if there is none. Sleeps.
    pub fn device(&self) -> Result<DeviceRef> {
        self.read(|id| id.device()?.try_get().ok()).ok_or(ENODEV)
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

    /// Returns the connection's GIDs, or `None` while the id is unbound: `rdma_read_gids`. Sleeps.
    ///
    /// They are complete once the address is resolved, and in a request; during the resolution
    /// there are none. This is for code that is ported from C: new code should read [`Self::path`].
    pub fn gids(&self) -> Option<GidPair> {
        self.read(|id| {
            let settled = self.0.mailbox.lock().stage != Stage::Resolving;
            settled.then(|| id.gids())?
        })
    }

    /// Returns the primary path: `route.path_rec`. Sleeps.
    ///
    /// There is none before the route is resolved, for a UD request, or on iWARP.
    pub fn path(&self) -> Option<Path> {
        let routed = self.0.mailbox.lock().stage >= Stage::Routed;
        self.read(|id| routed.then(|| id.path())?)
    }

    /// Returns the cache's entry for the source GID: `dev_addr.sgid_attr`. Sleeps.
    ///
    /// This fails with `ENOENT` while the id has no source GID. It also fails if the cache has no
    /// such entry, because the address is gone or the device is coming or going.
    pub fn source_entry(&self) -> Result<ARef<GidAttr>> {
        let id = self.0.lock_any()?.fence();
        if id.sgid_attr().is_null() {
            return Err(ENOENT);
        }
        let guard = rcu::read_lock();
        // SAFETY: The id holds a reference to the attribute.
        unsafe { gid_cache::entry_of(id.sgid_attr(), &guard) }.map(ARef::from)
    }

    /// Returns the attributes that take a caller's own QP to `state`: `rdma_init_qp_attr`. Sleeps.
    ///
    /// For RC on InfiniBand and RoCE, `Rtr` and `Rts` need the peer's request or response. An id
    /// without a device gives `ENODEV`.
    #[track_caller]
    pub fn qp_attr(&self, state: QpState) -> Result<QpAttr> {
        let id = self.0.lock()?.fence();
        let transport = id.transport().ok_or(ENODEV)?;
        let mut attr = bindings::ib_qp_attr {
            qp_state: state.to_raw(),
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: The id is valid and bound to a device, and both outputs are valid.
        to_result(unsafe { bindings::rdma_init_qp_attr(id.as_ptr(), &mut attr, &mut mask) })?;
        if transport == crate::device::Transport::InfiniBand {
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
        // SAFETY: The id is valid.
        unsafe { bindings::rdma_set_service_type(id.as_ptr(), tos.into()) };
        Ok(())
    }

    /// Sets the ACK timeout to 4.096 µs × 2^`exponent`: `rdma_set_ack_timeout`. Sleeps.
    ///
    /// Call it before resolving the route, or before accepting. UD, or more than 31, is `EINVAL`.
    pub fn set_ack_timeout(&self, exponent: u8) -> Result {
        let id = self.lock_for_timer(exponent)?;
        // SAFETY: The id is valid.
        to_result(unsafe { bindings::rdma_set_ack_timeout(id.as_ptr(), exponent) })
    }

    /// Sets the RNR NAK timer, an `enum ib_rnr_timeout`: `rdma_set_min_rnr_timer`. Sleeps.
    ///
    /// Call it before connecting or accepting. UD, or more than 31, is `EINVAL`.
    pub fn set_min_rnr_timer(&self, code: u8) -> Result {
        let id = self.lock_for_timer(code)?;
        // SAFETY: The id is valid, and RC, for anything else would cause a warning.
        to_result(unsafe { bindings::rdma_set_min_rnr_timer(id.as_ptr(), code) })
    }

    fn lock_for_timer(&self, value: u8) -> Result<Locked<'_>> {
        if value > MAX_TIMER || self.is_datagram()? {
            return Err(EINVAL);
        }
        self.0.lock()
    }

    pub(super) fn is_datagram(&self) -> Result<bool> {
        Ok(self.0.lock()?.fence().is_datagram())
    }

    /// Rejects and closes, unless our own checks fail.
    ///
    /// # Safety
    ///
    /// The id is an unanswered request or response.
    pub(super) unsafe fn reject(&self, data: &[u8], reason: RejectReason) -> Result {
        let id = self.0.lock()?.fence();
        id.check(Message::Reject, data)?;
        self.close();
        // SAFETY: The id is locked, and iWARP has no response, so no handshake of its is under way.
        unsafe { id.reject(data, reason) }
    }
}

/// A handle that keeps an id open. The last one to go closes it.
pub(super) struct Owner(Id);

impl Owner {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        shared.owners.add(1, Relaxed);
        Self(Id(shared))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0 .0
    }

    /// Gives up the handle and leaves the id open.
    pub(super) fn detach(self) {
        self.shared().owners.add(1, Relaxed);
    }
}

impl Clone for Owner {
    fn clone(&self) -> Self {
        Self::new(self.shared().clone())
    }
}

impl Deref for Owner {
    type Target = Id;

    fn deref(&self) -> &Id {
        &self.0
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.shared().owners.fetch_sub(1, Full) == 1 {
            self.close();
        }
    }
}

/// Makes a state type dereference to its [`Id`].
macro_rules! deref_to_id {
    ($state:ty, $field:tt) => {
        impl core::ops::Deref for $state {
            type Target = $crate::cm::Id;

            fn deref(&self) -> &Self::Target {
                &self.$field
            }
        }
    };
}
pub(super) use deref_to_id;
