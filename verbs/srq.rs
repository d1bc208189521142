// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues. This knows a queue pair only as a [`Member`].
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod inner;
mod membership;

pub(crate) use self::{
    inner::SrqInner,
    membership::{
        Member,
        Membership, //
    }, //
};

use self::inner::SrqCallbacks;
use crate::{
    compat::{
        new_spinlock_irq, //
        SpinLockIrq,
        EOPNOTSUPP,
        ESHUTDOWN,
    },
    sys::{
        bindings,
        explain,
        handle::{
            Close,
            Handle, //
        },
        read_once,
        unload::Consumer,
        work::Purpose, //
    },
    verbs::{
        cq::Reservation,
        life::{
            Managed,
            Tend, //
        },
        mem::Dma,
        wr::*, //
        Cq,
        Limits,
        Pd,
        RecvBuffer,
    }, //
};
use core::{
    any::TypeId,
    cell::UnsafeCell,
    marker::PhantomData,
    mem,
    ptr, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Atomic,
            Full,
            Release, //
        },
        new_mutex, //
        Arc,
        Mutex,
    },
    task::might_sleep,
    workqueue::new_work, //
};

/// An asynchronous event of a shared receive queue, as `enum ib_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SrqEvent {
    /// Fewer receives are left than [`Srq::arm`] named. It comes once for each arming.
    LimitReached,
    /// The queue has failed.
    Error,
}

/// The consumer's side of a shared receive queue.
///
/// A message goes to [`Handler::received`] of the queue pair that it came for, and so does a receive
/// that fails there. That handler posts the buffer here again.
///
/// [`Handler::received`]: super::Handler::received
pub trait SrqHandler: Send + Sync + Sized + 'static {
    /// What is received into.
    type Buffer: RecvBuffer;

    /// Takes back a buffer that no queue pair gets, which by default is dropped.
    ///
    /// For one whose queue pair has ended, this runs in the context of its completion queue, and may
    /// post it again. All that are left come from a task when the queue is destroyed.
    fn returned(&self, _srq: &Srq<Self>, _buffer: Self::Buffer) {}

    /// Hears of an event, as the `event_handler` of `struct ib_srq_init_attr` does. It runs on a
    /// workqueue, and may sleep.
    fn event(&self, _srq: &Srq<Self>, _event: SrqEvent) {}
}

struct Shared<H: SrqHandler> {
    handler: Arc<H>,
    _storage: Storage<H::Buffer>,
}

impl<H: SrqHandler> SrqCallbacks for Shared<H> {
    unsafe fn give_back(&self, srq: &Arc<SrqInner>, slot: &RecvSlot) {
        // SAFETY: The caller vouches for the slot, and that the queue has our storage.
        let (buffer, _) = unsafe { srq.queue.take(slot) };
        self.handler
            // SAFETY: The caller vouches that `self`, a `Shared<H>`, belongs to `srq`.
            .returned(unsafe { Srq::from_inner(srq) }, buffer);
    }

    unsafe fn event(&self, srq: &Arc<SrqInner>, event: SrqEvent) {
        // SAFETY: The caller vouches that `self`, a `Shared<H>`, belongs to `srq`.
        self.handler.event(unsafe { Srq::from_inner(srq) }, event);
    }
}

/// A counted handle to a shared receive queue, `struct ib_srq`.
///
/// Give it to queue pairs with [`QpInit::srq`](super::QpInit::srq). It is closed by [`Srq::close`],
/// when its last handle and its last queue pair have gone, or when the module of `H` unloads.
/// Methods then fail with `ESHUTDOWN`. They work in any context unless they say that they sleep.
///
/// A receive that a queue pair has begun as it fails may never complete. Its buffer and its place
/// are then out of use until the queue is destroyed.
///
/// # Invariants
///
/// The callbacks of `inner` are a `Shared<H>`.
#[repr(transparent)]
pub struct Srq<H: SrqHandler> {
    pub(crate) inner: Handle<SrqInner>,
    _handler: PhantomData<fn(H) -> H>,
}

impl<H: SrqHandler> Srq<H> {
    /// Creates a queue for `depth` receives of up to `sges` segments, as `ib_create_srq` does.
    ///
    /// Sleeps. Fails with `EOPNOTSUPP` if the device has none, with `EINVAL` if a number is 0 or
    /// beyond its [`Limits`], and with `ESHUTDOWN` once the exit function of the caller's module has
    /// returned.
    pub fn new(pd: &Pd, depth: u32, sges: u32, handler: Arc<H>) -> Result<Self> {
        might_sleep();
        let limits = Limits::of(pd.device());
        if limits.max_srq == 0 {
            return Err(EOPNOTSUPP);
        }
        if !(1..=limits.max_srq_wr.min(Load::MAX)).contains(&depth)
            || !(1..=limits.max_srq_sge).contains(&sges)
        {
            return Err(EINVAL);
        }
        let (_storage, places) = Storage::new(depth)?;
        let shared = Arc::new(Shared { handler, _storage }, GFP_KERNEL)?;
        let buffers = (places, TypeId::of::<H::Buffer>());
        // INVARIANT: The queue is made with these callbacks.
        Ok(Self {
            inner: SrqInner::create(pd, (depth, sges), shared, buffers, Consumer::of::<H>())?,
            _handler: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The callbacks of `inner` are a `Shared<H>`.
    unsafe fn from_inner(inner: &Arc<SrqInner>) -> &Self {
        // SAFETY: `Self` and `Handle` are transparent, and a borrowed handle is never dropped.
        unsafe { &*ptr::from_ref(inner).cast() }
    }

    /// Posts a receive, as `ib_post_srq_recv` does. Fails as [`Qp::post_recv`] does.
    ///
    /// [`Qp::post_recv`]: super::Qp::post_recv
    pub fn post_recv(&self, buffer: H::Buffer) -> Result<(), PostError<H::Buffer>> {
        let srq = &**self.inner;
        // SAFETY: The queue is valid while it is admitted, and its slot keeps what the request names.
        let post = |raw, wr: &_| unsafe { post_srq_recv(raw, wr) }.0;
        // SAFETY: By the type invariants the slots are for this buffer. By those of `SharedQueue`, the
        // queue and its slots stay until the lock has been free after the close.
        unsafe { srq.queue.post(&srq.dma, buffer, || srq.admit(), post) }
    }

    /// Asks for [`SrqEvent::LimitReached`] when a message leaves fewer than `limit` receives, as
    /// `ib_modify_srq` does. 0 asks for none.
    ///
    /// Sleeps. Fails with `EINVAL` unless `limit` is below the depth, or with the driver's error.
    pub fn arm(&self, limit: u32) -> Result {
        might_sleep();
        let (_open, raw) = (self.inner.dma.gate.enter()?, self.inner.admit()?);
        if limit >= self.inner.depth {
            return Err(EINVAL);
        }
        let mut attr = bindings::ib_srq_attr {
            srq_limit: limit,
            ..Default::default()
        };
        let mask = bindings::ib_srq_attr_mask_IB_SRQ_LIMIT;
        // SAFETY: The queue is valid until the gate has closed, by the invariants of `SharedQueue`.
        to_result(unsafe { bindings::ib_modify_srq(raw, &mut attr, mask) })
    }

    /// Refuses further receives, and closes its queue pairs. Never sleeps, and may be called again.
    ///
    /// When those are destroyed, which waits for their ids, so is this queue. The handler then gets
    /// the buffers that are left, and is dropped.
    pub fn close(&self) {
        self.inner.close();
    }
}

impl<H: SrqHandler> Clone for Srq<H> {
    fn clone(&self) -> Self {
        // INVARIANT: It is the same queue.
        Self {
            inner: self.inner.clone(),
            _handler: PhantomData,
        }
    }
}
