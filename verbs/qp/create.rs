// SPDX-License-Identifier: GPL-2.0

//! Creates queue pairs.
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h) and
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use super::{
    handler::Callbacks,
    inner::*,
    state::*, //
    *,
};
use kernel::sync::Completion;

/// The id for which `rdma_create_qp` is to make a queue pair.
///
/// # Invariants
///
/// While this value lives, `id` is valid, bound to a device and without a queue pair. rdma_cm stops
/// using the new one before the id's claim ends, and when `cm_owner` is recalled.
pub(crate) struct ForId {
    pub(super) id: *mut bindings::rdma_cm_id,
    cm_owner: Arc<dyn CmOwner>,
}

impl ForId {
    /// # Safety
    ///
    /// The caller upholds the type invariants.
    pub(crate) unsafe fn new(id: *mut bindings::rdma_cm_id, cm_owner: Arc<dyn CmOwner>) -> Self {
        Self { id, cm_owner }
    }
}

static SERIAL: Atomic<u64> = Atomic::new(0);

impl QpInner {
    /// Makes a queue pair, through an id if there is one. Sleeps.
    ///
    /// `places` are the storage of `callbacks`, with the depths of `init`. Their code is in `consumer`.
    #[inline(never)]
    pub(super) fn create(
        for_id: Option<ForId>,
        init: &QpInit<'_>,
        caps: QpCaps,
        (callbacks, places): (KBox<dyn Callbacks>, [Places; 2]),
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        let resources = Resources {
            pd: init.pd.clone(),
            queues: [
                init.send_cq.reserve(init.send_depth + caps.rw.requests)?,
                init.recv_cq.reserve(init.own_recv_depth())?,
            ],
            srq: init
                .srq
                .map(|srq| Membership::new(srq, init.recv_cq))
                .transpose()?,
            _tenant: Tenant::new(init.pd.state()),
        };
        let setup = Setup {
            resources: Some(resources),
            ..Default::default()
        };
        // SAFETY: The resources keep the domain, and so its device, until the gate has closed and both
        // queues are empty.
        let dma = unsafe { Dma::new(init.pd.as_ptr()) };
        let receives = (init.own_recv_depth(), init.recv_sges);
        let this = Self::new(new_work!("Qp::work"), |this| {
            try_pin_init!(QueuePair {
                            raw: Atomic::new(ptr::null_mut()),
                            state: Packed::new(State::new(caps.is_managed, caps.is_iwarp, caps.is_datagram)),
                            dma <- dma,
                            sends <- SendQueue::new(caps, init.pd, places[0], (upcall::send_done, this), upcall::link_done),
                            recvs <- RecvQueue::new(receives, false, places[1], (upcall::receive_done, this)),
                            callbacks: UnsafeCell::new(Some(callbacks)),
                            regions: init.regions.cloned(),
                            num: Atomic::new(0),
                            serial: SERIAL.fetch_add(1, Relaxed),
                            mtu: Atomic::new(u32::MAX),
                            failure: Atomic::new(0),
                            markers: Side::BOTH.map(|_| Slot::new(upcall::marker_done, this)),
                            pollers: [init.send_cq.poller(), init.recv_cq.poller()],
                            lenders: Atomic::new(0),
            answerer: Atomic::new(0),
                            undrained <- Gate::new(),
                            progress <- Bell::new(),
                            closed_or_stuck <- Completion::new(),
                            closed <- Completion::new(),
                            setup <- new_mutex!(setup, "Qp::setup"),
                        })
        })?;

        let created = this.start(consumer, || {
            let raw = Self::create_raw(&this, for_id.as_ref(), init)?;
            let mut setup = this.setup.lock();
            if let Some(srq) = setup.srq() {
                srq.start_receiving(raw, this.clone());
            }
            setup.cm_owner = for_id.map(|it| it.cm_owner);
            if caps.is_managed {
                this.step(Input::Claimed);
            }
            Ok(())
        });
        if let Err(error) = created {
            // Nothing was posted, so this waits for no handler.
            this.close();
            this.closed.wait_for_completion();
            return Err(error);
        }
        Ok(Handle::new(this))
    }

    fn create_raw(
        this: &Arc<Self>,
        for_id: Option<&ForId>,
        init: &QpInit<'_>,
    ) -> Result<*mut bindings::ib_qp> {
        let (pd, name) = (init.pd.as_ptr(), init.pd.owner_name().as_char_ptr());
        let (caps, mut composer) = (&this.sends.caps, Composer::default());
        // SAFETY: The resources keep the domain until the teardown has destroyed the composer.
        let equipped = unsafe { composer.equip(init.pd, caps) };
        this.sends.replace_composer(composer);
        equipped?;
        let mut attr = init.to_raw(caps);
        attr.event_handler = Some(upcall::event);
        attr.qp_context = Arc::as_ptr(this).cast_mut().cast();
        let is_inliner = this.sends.domain.quirks.sends_inline;
        if !is_inliner {
            attr.cap.max_inline_data = 0;
        }

        let raw = if let Some(&ForId { id, .. }) = for_id {
            // SAFETY: By the invariants of `ForId` the id can take a queue pair. By those of
            // `QueuePair`, all that `attr` points to outlives it.
            to_result(unsafe { bindings::rdma_create_qp(id, pd, &mut attr) })?;
            // SAFETY: The id is valid by the invariants of `ForId`.
            let raw = unsafe { (*id).qp };
            // SAFETY: The queue pair was just made.
            let entry = unsafe { &raw mut (*raw).res };
            // SAFETY: The entry is valid, and the name lives as long as the protection domain.
            unsafe { bindings::rdma_restrack_set_name(entry, name) };
            raw
        } else {
            // SAFETY: By the invariants of `QueuePair`, all that `attr` points to outlives the queue
            // pair, and so does the protection domain with its name.
            from_err_ptr(unsafe { bindings::ib_create_qp_kernel(pd, &mut attr, name) })?
        };
        // SAFETY: The queue pair was just made.
        this.num.store(unsafe { (*raw).qp_num }, Relaxed);
        // Not all of them do for datagrams.
        let inlines =
            !caps.is_datagram && is_inliner && attr.cap.max_inline_data >= caps.inline_size;
        this.sends.inlines.store(inlines, Relaxed);
        // INVARIANT: It was made from the resources.
        this.raw.store(raw, Release);
        if let (true, Ok(open)) = (caps.is_datagram && caps.is_managed, this.enter()) {
            open.learn_mtu();
        }
        Ok(raw)
    }
}
