// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use super::{
    lifecycle::{
        Consumer,
        Core,
        Open,
        Ticket, //
    },
    queue::{
        check_indirect,
        Mapping,
        WorkQueue, //
    },
    *, //
};
use crate::{
    device::DeviceRef,
    gid_cache::Gid,
    sys::{
        bindings,
        owner::Tie, //
    }, //
};
use core::{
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

/// The consumer's side of a queue pair.
///
/// [`Self::sent`] and [`Self::received`] run in the [`PollContext`] of their completion queue, in
/// the order of posting. Each may post, close the queue pair or drop handles to it. The queue pair
/// lets go of its handler when it has been drained, so a handler may hold the handles that keep it
/// open as long as something calls `close`.
pub trait Handler: Send + Sync + Sized + 'static {
    /// What is sent.
    type SendBuffer: SendBuffer;
    /// What is received into.
    type RecvBuffer: RecvBuffer;

    /// Takes back the buffer of a send, as `ib_cqe.done` does.
    fn sent(&self, qp: &Qp<Self>, buffer: Self::SendBuffer, completion: &Completion);

    /// Takes back the buffer of a receive, as `ib_cqe.done` does.
    ///
    /// This can happen before the connection manager reports the connection as established.
    fn received(&self, qp: &Qp<Self>, buffer: Self::RecvBuffer, completion: &Completion);

    /// Hears of an event, as the `event_handler` of `struct ib_qp_init_attr` does.
    ///
    /// Runs in any context, perhaps under the driver's locks: it must neither sleep nor post.
    fn event(&self, _qp: &Qp<Self>, _event: QpEvent) {}
}

#[pin_data]
struct Queues<H: Handler> {
    handler: Arc<H>,
    #[pin]
    sends: WorkQueue<H::SendBuffer>,
    #[pin]
    recvs: WorkQueue<H::RecvBuffer>,
}

impl<H: Handler> Consumer for Queues<H> {
    unsafe fn complete(&self, qp: &Arc<Core>, is_recv: bool, index: u32, completion: &Completion) {
        // SAFETY: `qp` owns `self`.
        let qp = unsafe { Qp::from_core(qp) };
        if is_recv {
            // SAFETY: The slot belongs to the completion of its request.
            if let Some(buffer) = unsafe { self.recvs.remove(index) } {
                self.handler.received(qp, buffer, completion);
            }
        } else {
            // SAFETY: The slot belongs to the completion of its request.
            if let Some(buffer) = unsafe { self.sends.remove(index) } {
                self.handler.sent(qp, buffer, completion);
            }
        }
    }

    unsafe fn event(&self, qp: &Arc<Core>, event: QpEvent) {
        // SAFETY: `qp` owns `self`.
        self.handler.event(unsafe { Qp::from_core(qp) }, event);
    }
}

/// A counted handle to a queue pair, `struct ib_qp`.
///
/// The queue pair is closed by [`Qp::close`], by its connection, when its last handle drops, or
/// when the module of `H` unloads. Handles that remain then hold nothing but memory, and their
/// methods fail with `ESHUTDOWN`. Methods work in any context unless they say that they sleep.
///
/// # Invariants
///
/// The consumer of `core` is a `Queues<H>`. A `Qp` that is owned holds one of the core's handles.
#[repr(transparent)]
pub struct Qp<H: Handler> {
    core: Arc<Core>,
    _handler: PhantomData<fn(H) -> H>,
}

impl<H: Handler> Qp<H> {
    /// Creates a queue pair in [`QpState::Reset`], as `ib_create_qp` does.
    ///
    /// Sleeps. [`QpInit`] lists the errors.
    pub fn new(qp_type: QpType, init: &QpInit<'_>, handler: Arc<H>) -> Result<Self> {
        // SAFETY: There is no id.
        unsafe { Self::create(None, qp_type, init, handler) }
    }

    /// Creates the queue pair of `id` with `rdma_create_qp`. Sleeps.
    ///
    /// # Safety
    ///
    /// `id` must be bound to a device and have no queue pair. It must be destroyed before the
    /// [`Attachment`] drops.
    pub(crate) unsafe fn for_id(
        id: *mut bindings::rdma_cm_id,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<(Self, Attachment)> {
        // SAFETY: The id is valid.
        let qp_type = match unsafe { (*id).qp_type } {
            bindings::ib_qp_type_IB_QPT_RC => QpType::Rc,
            bindings::ib_qp_type_IB_QPT_UD => QpType::Ud,
            _ => return Err(EOPNOTSUPP),
        };
        // SAFETY: By the safety requirements.
        let this = unsafe { Self::create(Some(id), qp_type, init, handler) }?;
        // SAFETY: The core was just created with an id.
        let attachment = unsafe { Attachment::new(&this.core) };
        Ok((this, attachment))
    }

    /// Lends a queue pair of the consumer's own to an id. Fails with `EBUSY` the second time.
    pub(crate) fn lend(&self) -> Result<Loan> {
        Loan::new(&self.core)
    }

    /// # Safety
    ///
    /// `id` must be fit for [`Self::for_id`].
    unsafe fn create(
        id: Option<*mut bindings::rdma_cm_id>,
        qp_type: QpType,
        init: &QpInit<'_>,
        handler: Arc<H>,
    ) -> Result<Self> {
        might_sleep();
        init.check()?;
        let queues: Arc<Queues<H>> = Arc::pin_init(
            try_pin_init!(Queues {
                handler,
                sends <- WorkQueue::new(init.send_depth),
                recvs <- WorkQueue::new(init.recv_depth),
            }),
            GFP_KERNEL,
        )?;
        // INVARIANT: The core is made with these queues and one handle.
        Ok(Self {
            // SAFETY: By the safety requirements.
            core: unsafe { Core::create(id, qp_type, init, queues, Tie::new::<H>) }?,
            _handler: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The consumer of `core` must be a `Queues<H>`.
    unsafe fn from_core(core: &Arc<Core>) -> &Self {
        // SAFETY: `Self` is transparent, and a borrowed `Qp` needs no handle.
        unsafe { &*ptr::from_ref(core).cast() }
    }

    fn enter(&self) -> Result<(Open<'_>, &Queues<H>)> {
        let open = self.core.enter()?;
        // SAFETY: The consumer is a `Queues<H>` by the type invariants.
        let queues = unsafe { &*ptr::from_ref(open.consumer).cast() };
        Ok((open, queues))
    }

    /// Posts a receive, as `ib_post_recv` does. [`Handler::received`] gets the buffer back.
    ///
    /// Fails with `ENOBUFS` if the queue is full, with `EFAULT` if the buffer is unfit for DMA, or
    /// with the driver's error, as before [`QpState::Init`].
    pub fn post_recv(&self, buffer: H::RecvBuffer) -> Result<(), PostError<H::RecvBuffer>> {
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return Err(PostError { error, buffer }),
        };
        let post = |request: *mut queue::Request<H::RecvBuffer>| {
            // SAFETY: The request is ours until it is posted.
            let request = unsafe { &mut *request };
            let buffer = (&raw const request.buffer).cast::<H::RecvBuffer>();
            let bytes = ptr::from_mut(request.buffer.bytes_mut());
            check_indirect(buffer, bytes)?;
            let direction = bindings::dma_data_direction::DMA_FROM_DEVICE;
            // SAFETY: The buffer is neither moved nor used until the request leaves its slot,
            // which unmaps it, so the exclusive borrow of its bytes lasts that long.
            let mapping = unsafe { Mapping::new(open.device.as_ptr(), bytes, direction) }?;
            let sge = open.sge(request.mapping.insert(mapping));
            // SAFETY: The ticket and the mapping stay in the slot until the completion.
            unsafe { open.post_recv(&raw mut request.ticket, sge) }
        };
        // SAFETY: `post` succeeds exactly if its last step hands the request over.
        unsafe {
            queues
                .recvs
                .insert(Ticket::new(&self.core, true), buffer, post)
        }
    }

    /// Posts a buffer or a [`SendRequest`], as `ib_post_send` does. [`Handler::sent`] gets the
    /// buffer back.
    ///
    /// Fails with `EINVAL` if the range is not within the buffer, if a datagram has no address
    /// handle of this protection domain or if a connected send has one, and otherwise as
    /// [`Self::post_recv`] does. Drivers refuse sends before [`QpState::Rts`].
    pub fn post_send(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let SendRequest { buffer, options } = request.into();
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return Err(PostError { error, buffer }),
        };
        let post = |request: *mut queue::Request<H::SendBuffer>| {
            // SAFETY: The request is ours until it is posted.
            let request = unsafe { &mut *request };
            let mut bytes = request.buffer.bytes();
            if let Some(range) = options.range.clone() {
                bytes = bytes.get(range).ok_or(EINVAL)?;
            }
            let bytes = ptr::from_ref(bytes).cast_mut();
            check_indirect(&raw const request.buffer, bytes)?;
            let direction = bindings::dma_data_direction::DMA_TO_DEVICE;
            // SAFETY: The buffer is neither moved nor used until the request leaves its slot,
            // which unmaps it, so the borrow of its bytes lasts that long. The device only reads.
            let mapping = unsafe { Mapping::new(open.device.as_ptr(), bytes, direction) }?;
            let sge = open.sge(request.mapping.insert(mapping));
            request.ah = options.destination.as_ref().map(|to| to.ah.clone());
            let ticket = &raw mut request.ticket;
            // SAFETY: The ticket, the mapping and the address handle stay in the slot until the
            // completion.
            unsafe { open.post_send(ticket, sge, self.core.qp_type, &options) }
        };
        // SAFETY: `post` succeeds exactly if its last step hands the request over.
        unsafe {
            queues
                .sends
                .insert(Ticket::new(&self.core, false), buffer, post)
        }
    }

    /// Changes the state and attributes, as `ib_modify_qp` does.
    ///
    /// Sleeps. Fails with `EINVAL` for a value out of range, an address of another device, a move
    /// to [`QpState::Reset`], on iWARP to [`QpState::Sqd`] or [`QpState::Sqe`], or a transition
    /// that the driver refuses. The address of a queue pair that the connection manager made cannot
    /// be set either.
    pub fn modify(&self, attr: &QpAttr) -> Result {
        self.core.change(|open, _| {
            // ib_core swaps the source GID without a lock, and rdma_cm may be doing so too.
            if self.core.managed && attr.has_address() {
                return Err(EINVAL);
            }
            let (mut raw, mask) = attr.lend_to(open.device)?;
            // From these, siw may never give its sends back.
            let halts = [QpState::Sqd, QpState::Sqe].contains(&QpState::from_raw(raw.qp_state));
            if halts && open.is_iwarp() {
                return Err(EINVAL);
            }
            // SAFETY: The queue pair is open, and `attr` keeps the checked attributes referenced.
            to_result(unsafe { bindings::ib_modify_qp(open.raw, &mut raw, mask) })
        })
    }

    /// Returns the state, as `ib_query_qp` does. Sleeps.
    pub fn state(&self) -> Result<QpState> {
        let mut attr = bindings::ib_qp_attr::default();
        let mut init = bindings::ib_qp_init_attr::default();
        let mask = bindings::ib_qp_attr_mask_IB_QP_STATE as c_int;
        self.core.change(|open, _| {
            // SAFETY: The queue pair is open and both structures are writable.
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
        self.core.change(|open, groups| {
            if groups.iter().any(|group| group.0 == *gid) {
                return Err(EEXIST);
            }
            groups.reserve(1, GFP_KERNEL)?;
            // SAFETY: The queue pair is open, and the call checks its arguments.
            to_result(unsafe { bindings::ib_attach_mcast(open.raw, &mut gid.to_raw(), lid) })?;
            Ok(groups.push_within_capacity((*gid, lid))?)
        })
    }

    /// Stops receiving from a multicast group, as `ib_detach_mcast` does.
    ///
    /// Sleeps. Fails with `ENOENT` if the queue pair is not attached to it.
    pub fn detach_multicast(&self, gid: &Gid) -> Result {
        self.core.change(|open, groups| {
            let &(_, lid) = groups.iter().find(|group| group.0 == *gid).ok_or(ENOENT)?;
            // SAFETY: The queue pair is open and attached to the group.
            to_result(unsafe { bindings::ib_detach_mcast(open.raw, &mut gid.to_raw(), lid) })?;
            groups.retain(|group| group.0 != *gid);
            Ok(())
        })
    }

    /// Refuses further requests and starts the teardown, as `ib_drain_qp` and `ib_destroy_qp`.
    ///
    /// Never sleeps, and may be called again. Posted buffers come back to the handler, as
    /// [`Status::Flushed`] unless they complete first. Then the handler is dropped.
    ///
    /// To end a connection, close its id: an idle queue pair stays connected until then.
    pub fn close(&self) {
        Core::close(&self.core);
    }

    /// Closes the queue pair, and waits until its buffers are back and its handler is dropped.
    ///
    /// Sleeps. Fails with `EDEADLK` when called from a handler on one of the queue pair's
    /// completion queues, which it would wait for. It cannot tell that within [`Cq::poll`].
    pub fn wait_closed(&self) -> Result {
        might_sleep();
        if self.core.in_callback() {
            self.close();
            return Err(EDEADLK);
        }
        self.core.drain();
        Ok(())
    }

    /// Returns `qp_num`.
    pub fn num(&self) -> u32 {
        self.core.num.load(Relaxed)
    }

    /// Returns `qp_type`.
    pub fn qp_type(&self) -> QpType {
        self.core.qp_type
    }

    /// Returns the device, `qp->device`.
    pub fn device(&self) -> Result<DeviceRef> {
        self.core.enter()?.device.try_get()
    }

    /// Returns the port that the queue pair was last moved to, `qp->port`.
    pub fn port(&self) -> Result<u32> {
        let open = self.core.enter()?;
        // SAFETY: The queue pair is open.
        let port = unsafe { &raw mut (*open.raw).port };
        // SAFETY: The field is valid and aligned, and ib_core changes it with a single store.
        Ok(unsafe { kernel::sync::atomic::atomic_load(port, Relaxed) })
    }

    /// Returns the `struct ib_qp`, or null once it is closed.
    ///
    /// The pointer is valid until the queue pair is closed and no callback of its handler runs.
    /// Requests that C posts need their own `ib_cqe`, count against the depths, and must have
    /// completed by then. C must not reset the queue pair.
    pub fn as_raw(&self) -> *mut c_void {
        self.core
            .enter()
            .map_or(ptr::null_mut(), |open| open.raw.cast())
    }
}

impl<H: Handler> Clone for Qp<H> {
    fn clone(&self) -> Self {
        // INVARIANT: The core is the same, and the clone has a handle of its own.
        Self {
            core: Core::add_handle(&self.core),
            _handler: PhantomData,
        }
    }
}

impl<H: Handler> Drop for Qp<H> {
    fn drop(&mut self) {
        Core::drop_handle(&self.core);
    }
}
