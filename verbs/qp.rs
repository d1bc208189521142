// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their handles, attributes, states and end. This may use all the rest of `verbs`.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod attr;
mod cm_ref;
mod create;
mod drain;
mod exposing;
mod handler;
mod init;
mod inner;
mod mtu;
mod multicast;
mod posting;
mod state;
mod teardown;
mod upcall;

pub use self::{
    attr::{
        QpAttr,
        QpState, //
    },
    handler::Handler,
    init::{
        QpInit,
        QpType, //
    }, //
};

pub(crate) use self::{
    cm_ref::CmQpRef,
    create::ForId,
    inner::CmOwner,
    multicast::init, //
};

use self::{
    handler::Typed,
    inner::QpInner,
    state::Input, //
};
use crate::{
    ah_attr::AhAttr,
    compat::{
        EDEADLK,
        EOPNOTSUPP,
        ESHUTDOWN, //
    },
    device::{
        Device,
        DeviceRef,
        Transport, //
    },
    gid_cache::Gid,
    sys::{
        bindings,
        callback::{
            self, //
            Source,
        },
        explain,
        gate::{
            Gate,
            GateGuard, //
        },
        handle::{
            Close,
            Handle, //
        },
        packed::{
            Packed,
            Word, //
        },
        read_once,
        unload::Consumer,
        wait::{
            millis, //
            Bell,
        },
        work::Purpose, //
    },
    verbs::{
        cq::{
            c_enum, //
            Poller,
            Reservation,
        },
        life::{
            Managed,
            Tend, //
        },
        mem::Dma,
        mr::{
            self, //
            Carrier,
            Regions,
        },
        pd_state::Tenant,
        srq::{
            Member,
            Membership,
            SrqInner, //
        },
        wr::*, //
        *,
    }, //
};
use core::{
    any::TypeId,
    cell::UnsafeCell,
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        global_lock,
        new_mutex, //
        Arc,
        Mutex,
    },
    task::might_sleep,
    time::{
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    },
    workqueue::new_work, //
};

/// A counted handle to a queue pair, `struct ib_qp`.
///
/// The queue pair is closed by [`Qp::close`], by its connection, when its last handle drops, or
/// when the module of `H` unloads. Handles that remain then hold nothing but memory, and their
/// methods fail with `ESHUTDOWN`. Methods work in any context unless they say that they sleep.
///
/// # Invariants
///
/// The callbacks of `inner` are a `Typed<H>`.
#[repr(transparent)]
pub struct Qp<H: Handler> {
    inner: Handle<QpInner>,
    _handler: PhantomData<fn(H) -> H>,
}

impl<H: Handler> Qp<H> {
    /// Creates a queue pair in [`QpState::Reset`], as `ib_create_qp` does.
    ///
    /// Sleeps. [`QpInit`] lists the errors.
    pub fn new(qp_type: QpType, init: &QpInit<'_>, handler: Arc<H>) -> Result<Self> {
        Self::create(None, qp_type, init, handler)
    }

    /// Creates the queue pair of an id with `rdma_create_qp`. It needs no handle to stay open, as
    /// the end of the id's claim closes it. Sleeps.
    pub(crate) fn for_id(
        for_id: ForId,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<(Self, CmQpRef)> {
        // SAFETY: The id is valid by the invariants of `ForId`.
        let qp_type = match unsafe { (*for_id.id).qp_type } {
            bindings::ib_qp_type_IB_QPT_RC => QpType::Rc,
            bindings::ib_qp_type_IB_QPT_UD => QpType::Ud,
            _ => return Err(EOPNOTSUPP),
        };
        let this = Self::create(Some(for_id), qp_type, init, handler)?;
        this.inner.keep_open();
        let cm_ref = CmQpRef(Arc::clone(&this.inner));
        Ok((this, cm_ref))
    }

    /// Lends a queue pair of the consumer's own to an id. Fails with `EBUSY` the second time.
    pub(crate) fn lend(&self, cm_owner: Arc<dyn CmOwner>) -> Result<CmQpRef> {
        CmQpRef::new(&self.inner, cm_owner)
    }

    fn create(
        for_id: Option<ForId>,
        qp_type: QpType,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Self> {
        might_sleep();
        let caps = init.check(qp_type, for_id.is_some(), TypeId::of::<H::RecvBuffer>())?;
        let (sends, recvs) = (
            Storage::new(init.send_depth)?,
            Storage::new(init.own_recv_depth())?,
        );
        let typed = KBox::new(
            Typed {
                handler,
                _storage: (sends.0, recvs.0),
            },
            GFP_KERNEL,
        )?;
        // INVARIANT: The queue pair is made with these callbacks.
        Ok(Self {
            inner: QpInner::create(
                for_id,
                init,
                caps,
                (typed, [sends.1, recvs.1]),
                Consumer::of::<H>(),
            )?,
            _handler: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The callbacks of `inner` are a `Typed<H>`.
    #[inline(always)]
    unsafe fn from_inner(inner: &Arc<QpInner>) -> &Self {
        // SAFETY: `Self` and `Handle` are transparent, and a borrowed handle is never dropped.
        unsafe { &*ptr::from_ref(inner).cast() }
    }

    /// Changes the state and attributes, as `ib_modify_qp` does.
    ///
    /// Sleeps. Fails with `EINVAL` for a value out of range, an address of another device, a move
    /// to [`QpState::Reset`], on siw to [`QpState::Sqd`] or [`QpState::Sqe`], or a transition
    /// that the driver refuses. The address of a queue pair that the connection manager made cannot
    /// be set either. An address whose source is gone is `ESTALE`.
    pub fn modify(&self, attr: &QpAttr) -> Result {
        self.inner.change(|open, _| {
            // ib_core swaps the source GID without a lock, and rdma_cm may be doing so too.
            if self.inner.sends.caps.is_managed && attr.has_address() {
                return Err(EINVAL);
            }
            let (mut raw, mask) = attr.lend_to(open.device)?;
            let state = QpState::from_raw(raw.qp_state);
            if matches!(state, QpState::Sqd | QpState::Sqe)
                && open.qp.sends.domain.quirks.strands_sends
            {
                return Err(EINVAL);
            }
            // SAFETY: The queue pair is valid by the invariants of `Open`, and `attr` keeps the
            // checked attributes referenced.
            to_result(unsafe { bindings::ib_modify_qp(open.raw, &mut raw, mask) })?;
            if state == QpState::Rts {
                open.learn_mtu();
            }
            open.qp.step(match state {
                QpState::Rts => Input::MovedToRts,
                QpState::Error => Input::MovedToError,
                _ => Input::Moved,
            });
            if mask as u32 & bindings::ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC != 0 {
                open.qp.step(Input::ReadsAllowed(raw.max_rd_atomic != 0));
            }
            Ok(())
        })
    }

    /// Returns the state, as `ib_query_qp` does. Sleeps.
    pub fn state(&self) -> Result<QpState> {
        let mut attr = bindings::ib_qp_attr::default();
        let mut init = bindings::ib_qp_init_attr::default();
        let mask = bindings::ib_qp_attr_mask_IB_QP_STATE as c_int;
        self.inner.change(|open, _| {
            // SAFETY: The queue pair is valid by the invariants of `Open`, and both structures
            // are writable.
            to_result(unsafe { bindings::ib_query_qp(open.raw, &mut attr, mask, &mut init) })
        })?;
        Ok(QpState::from_raw(attr.qp_state))
    }

    /// Receives the datagrams of a multicast group until the queue pair is closed, as
    /// `ib_attach_mcast` does. `lid` is 0 on RoCE.
    ///
    /// Sleeps. Fails with `EEXIST` if it already does, and with `EINVAL` if this is no UD queue
    /// pair or no multicast address.
    pub fn attach_multicast(&self, gid: &Gid, lid: u16) -> Result {
        self.inner.change(|open, groups| {
            // SAFETY: The queue pair is valid by the invariants of `Open`, and these are its groups.
            unsafe { groups.attach(open.raw, gid, lid) }
        })
    }

    /// Stops receiving from a multicast group, as `ib_detach_mcast` does.
    ///
    /// Sleeps. Fails with `ENOENT` if the queue pair is not attached to it.
    pub fn detach_multicast(&self, gid: &Gid) -> Result {
        self.inner.change(|open, groups| {
            // SAFETY: The queue pair is valid by the invariants of `Open`, and these are its groups.
            unsafe { groups.detach(open.raw, gid) }
        })
    }

    /// Refuses further requests and starts the teardown, as `ib_drain_qp` and `ib_destroy_qp`.
    ///
    /// Never sleeps, and may be called again. Posted buffers come back to the handler, as
    /// [`Status::Flushed`](super::Status::Flushed) unless they complete first. Then the handler is dropped, and
    /// the commands that have had no answer go back to their pool's.
    ///
    /// A device that has not given the buffers up after three seconds loses them with the queue
    /// pair's destruction, which also closes its id. To end a connection, close that id: an idle
    /// queue pair stays connected until then.
    pub fn close(&self) {
        self.inner.close();
    }

    /// Closes the queue pair, and waits until its buffers are back and its handler is dropped.
    ///
    /// Sleeps. Fails with `EDEADLK` when called from a handler on one of the queue pair's
    /// completion queues, which it would wait for, from its own or its id's `with_raw`, and from the
    /// handler of its id if an iWARP device keeps its buffers.
    pub fn wait_closed(&self) -> Result {
        might_sleep();
        self.inner.close_and_wait()
    }

    /// Ends the connection, and returns when every buffer is back. This is how a client ends.
    ///
    /// It closes the queue pair and its id, and ends each of its commands and exposures, whether or not a
    /// handle of that is left. On return the handlers have had all their buffers, no peer can reach any,
    /// and the queue pair's handler is dropped. Only receives in a shared queue stay there.
    ///
    /// Sleeps. It waits neither for the id's handler nor for an allocation of the crate's, so writeback may
    /// depend on it. The one exception is an iWARP adapter that has died, which frees nothing before the id
    /// is destroyed.
    ///
    /// Fails with `EDEADLK` as [`Self::wait_closed`] does, from the pool's handler, and inside
    /// [`MrPool::answer`]. Fails with `EIO` if the device has refused to end an access. Then some buffers
    /// never come back, and their memory must not be used again.
    pub fn disconnect(&self) -> Result {
        might_sleep();
        self.inner.disconnect()
    }

    /// Returns `qp_num`.
    pub fn num(&self) -> u32 {
        self.inner.num.load(Relaxed)
    }

    /// Returns `qp_type`.
    pub fn qp_type(&self) -> QpType {
        QpType::of(&self.inner.sends.caps)
    }

    /// Returns the device, `qp->device`.
    #[track_caller]
    pub fn device(&self) -> Result<DeviceRef> {
        self.inner.enter()?.device.try_get()
    }

    /// Returns the port that the queue pair was last moved to, `qp->port`.
    pub fn port(&self) -> Result<u32> {
        Ok(self.inner.enter()?.port())
    }

    /// Returns the handler, as `qp->qp_context` would. The reference keeps it past the close.
    pub fn handler(&self) -> Result<Arc<H>> {
        let open = self.inner.enter()?;
        // SAFETY: The callbacks are a `Typed<H>` by the type invariants.
        let typed = unsafe { &*ptr::from_ref(open.callbacks).cast::<Typed<H>>() };
        Ok(typed.handler.clone())
    }

    /// Calls `f` with the `struct ib_qp`, which is neither drained nor destroyed meanwhile.
    ///
    /// The teardown waits for `f`, in which `wait_closed` of the queue pair or its id is `EDEADLK`.
    /// Since C may change the state, the crate leaves it to the driver from now on to refuse an early
    /// request.
    ///
    /// Requests that C posts need their own `ib_cqe`, and count against the depths. The drain
    /// flushes them too, but does not wait for C's sends on a UD queue pair, and a dead device may
    /// lose their completions. C must not reset the queue pair.
    pub fn with_raw<R>(&self, f: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        let _undrained = self.inner.undrained.enter()?;
        let open = self.inner.enter()?;
        open.qp.step(Input::SharedWithC);
        Ok(open.qp.lend(|| f(open.raw.cast())))
    }
}

impl<H: Handler> Clone for Qp<H> {
    fn clone(&self) -> Self {
        // INVARIANT: It is the same queue pair.
        Self {
            inner: self.inner.clone(),
            _handler: PhantomData,
        }
    }
}
