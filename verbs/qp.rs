// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    handler::Queues,
    qp_inner::{
        Open,
        QpInner,
        Side, //
    },
    recv_queue::RecvQueue,
    *, //
};
use crate::{
    compat::EOPNOTSUPP,
    device::DeviceRef,
    gid_cache::Gid,
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        handle::{
            Close,
            Handle, //
        },
        unload::Consumer,
    },
};
use core::{
    any::TypeId,
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    task::might_sleep, //
};

/// A counted handle to a queue pair, `struct ib_qp`.
///
/// The queue pair is closed by [`Qp::close`], by its connection, when its last handle drops, or
/// when the module of `H` unloads. Handles that remain then hold nothing but memory, and their
/// methods fail with `ESHUTDOWN`. Methods work in any context unless they say that they sleep.
///
/// # Invariants
///
/// The requests of `inner` are a `Queues<H>`.
#[repr(transparent)]
pub struct Qp<H: Handler> {
    pub(super) inner: Handle<QpInner>,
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
    /// the end of the loan closes it. Sleeps.
    pub(crate) fn for_id(
        for_id: ForId,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<(Self, Loan)> {
        // SAFETY: The id is valid by the invariants of `ForId`.
        let qp_type = match unsafe { (*for_id.id).qp_type } {
            bindings::ib_qp_type_IB_QPT_RC => QpType::Rc,
            bindings::ib_qp_type_IB_QPT_UD => QpType::Ud,
            _ => return Err(EOPNOTSUPP),
        };
        let this = Self::create(Some(for_id), qp_type, init, handler)?;
        this.inner.keep_open();
        let loan = Loan(Arc::clone(&this.inner));
        Ok((this, loan))
    }

    /// Lends a queue pair of the consumer's own to an id. Fails with `EBUSY` the second time.
    pub(crate) fn lend(&self, borrower: Arc<dyn Borrower>) -> Result<Loan> {
        Loan::new(&self.inner, borrower)
    }

    fn create(
        for_id: Option<ForId>,
        qp_type: QpType,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Self> {
        might_sleep();
        let shape = init.check(qp_type, TypeId::of::<RecvQueue<H::RecvBuffer>>())?;
        let queues = Queues::new(handler, init)?;
        // INVARIANT: The queue pair is made with these queues.
        Ok(Self {
            inner: QpInner::create(for_id, qp_type, init, shape, queues, Consumer::of::<H>())?,
            _handler: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The requests of `inner` are a `Queues<H>`.
    pub(super) unsafe fn from_inner(inner: &Arc<QpInner>) -> &Self {
        // SAFETY: `Self` and `Handle` are transparent, and a borrowed handle is never dropped.
        unsafe { &*ptr::from_ref(inner).cast() }
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Result<(Open<'_>, &Queues<H>)> {
        let open = self.inner.enter()?;
        // SAFETY: The requests are a `Queues<H>` by the type invariants.
        let queues = unsafe { &*ptr::from_ref(open.requests).cast() };
        Ok((open, queues))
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
            if self.inner.managed && attr.has_address() {
                return Err(EINVAL);
            }
            let (mut raw, mask) = attr.lend_to(open.device)?;
            let state = QpState::from_raw(raw.qp_state);
            if matches!(state, QpState::Sqd | QpState::Sqe) && open.qp.domain.quirks.strands_sends {
                return Err(EINVAL);
            }
            // SAFETY: The queue pair is valid by the invariants of `Open`, and `attr` keeps the
            // checked attributes referenced.
            to_result(unsafe { bindings::ib_modify_qp(open.raw, &mut raw, mask) })?;
            open.qp.ready[Side::Recv as usize].store(true, Relaxed);
            if state == QpState::Rts {
                open.learn_mtu();
            }
            // On iWARP only the connection makes it ready, whatever is asked for here.
            if state == QpState::Error || state == QpState::Rts && !open.qp.follows_connection {
                open.qp.ready[Side::Send as usize].store(true, Relaxed);
            }
            if mask as u32 & bindings::ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC != 0 {
                self.inner.reads.store(raw.max_rd_atomic != 0, Relaxed);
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
    /// [`Status::Flushed`] unless they complete first. Then the handler is dropped.
    ///
    /// A device that has not given the buffers up after three seconds loses them with the queue
    /// pair's destruction, which also closes its id. To end a connection, close that id: an idle
    /// queue pair stays connected until then.
    pub fn close(&self) {
        self.inner.as_arc_borrow().close();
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

    /// Returns `qp_num`.
    pub fn num(&self) -> u32 {
        self.inner.num.load(Relaxed)
    }

    /// Returns `qp_type`.
    pub fn qp_type(&self) -> QpType {
        self.inner.qp_type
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
        Ok(self.enter()?.1.handler.clone())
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
        open.qp.raw_users.add(1, Relaxed);
        let result = callback::run(Source::lender(open.qp), || f(open.share_with_c()));
        open.qp.raw_users.fetch_sub(1, Relaxed);
        Ok(result)
    }

    /// Returns the `struct ib_qp`, or null once it is closed.
    ///
    /// The pointer is valid until the queue pair is closed and no callback of its handler runs, and
    /// nothing may be posted to it after the close. That can come at any time, so prefer
    /// [`Self::with_raw`], whose rules apply.
    pub fn as_raw(&self) -> *mut c_void {
        self.inner
            .enter()
            .map_or(ptr::null_mut(), |open| open.share_with_c())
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
