// SPDX-License-Identifier: GPL-2.0

//! Creates queue pairs.
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h) and
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use super::{
    composer::Composer,
    mtu,
    multicast::Groups,
    pd_state::Tenant,
    qp_init::Shape,
    qp_inner::{
        Borrower,
        Cqe,
        QpInner,
        Requests,
        Resources,
        Setup,
        Side,
        Target, //
    },
    srq_inner::Membership,
    upcall,
    QpInit,
    QpType, //
};
use crate::sys::{
    bindings,
    gate::Gate,
    handle::{
        Close,
        Handle, //
    },
    unload::{
        Consumer,
        UnloadHook, //
    },
    wait::Bell,
    work::{
        Purpose,
        Seat, //
    },
};
use core::{
    cell::UnsafeCell,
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
            Atomic,
            Relaxed,
            Release, //
        },
        new_mutex,
        Arc,
        Completion, //
    },
    workqueue::new_work,
};

/// The id for which `rdma_create_qp` is to make a queue pair.
///
/// # Invariants
///
/// While this value lives, `id` is valid, bound to a device and without a queue pair. rdma_cm stops
/// using the new one before the id's loan ends, and when `borrower` is recalled.
pub(crate) struct ForId {
    pub(super) id: *mut bindings::rdma_cm_id,
    borrower: Arc<dyn Borrower>,
}

impl ForId {
    /// # Safety
    ///
    /// The caller upholds the type invariants.
    pub(crate) unsafe fn new(id: *mut bindings::rdma_cm_id, borrower: Arc<dyn Borrower>) -> Self {
        Self { id, borrower }
    }
}

static SERIAL: Atomic<u64> = Atomic::new(0);

fn cqes(qp: *const QpInner, side: Side, depth: u32) -> Result<KVVec<Cqe>> {
    let mut cqes = KVVec::with_capacity(Target::Slot(depth).index(), GFP_KERNEL)?;
    for target in Target::all(depth) {
        let raw = bindings::ib_cqe {
            done: Some(upcall::done),
        };
        cqes.push_within_capacity(Cqe {
            raw,
            qp,
            side,
            target,
        })?;
    }
    Ok(cqes)
}

impl QpInner {
    /// Makes a queue pair, through an id if there is one. Sleeps.
    ///
    /// `requests` have the depths of `init`, and their code is in `consumer`.
    #[inline(never)]
    pub(super) fn create(
        for_id: Option<ForId>,
        qp_type: QpType,
        init: &QpInit<'_>,
        shape: Shape,
        requests: Arc<dyn Requests>,
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        let setup = Setup {
            resources: Some(Resources {
                pd: init.pd.clone(),
                queues: [
                    init.send_cq
                        .reserve(init.send_depth + shape.needs.requests)?,
                    init.recv_cq.reserve(init.own_recv_depth())?,
                ],
                srq: init
                    .srq
                    .map(|srq| Membership::new(srq, init.recv_cq))
                    .transpose()?,
                _tenant: Tenant::new(init.pd.state()),
            }),
            groups: Groups::default(),
            hook: None,
            borrower: None,
            on_loan: false,
            was_lent: for_id.is_some(),
            needs_sweep: false,
        };
        let managed = for_id.is_some();
        // iWARP has no reset state.
        let follows_connection = managed || init.pd.device().is_iwarp();
        // rdma_cm takes a datagram queue pair all the way as it makes it.
        let sends = managed && qp_type == QpType::Ud;
        let this: Arc<Self> = Arc::pin_init(
            try_pin_init!(&this in Self {
                raw: Atomic::new(ptr::null_mut()),
                num: Atomic::new(0),
                serial: SERIAL.fetch_add(1, Relaxed),
                inlines: Atomic::new(false),
                mtu: Atomic::new(mtu::unknown(&shape)),
                qp_type,
                shape,
                domain: init.pd.state().clone(),
                idle_key: Atomic::new(0),
                regions: init.regions.cloned(),
                managed,
                requests: UnsafeCell::new(Some(requests)),
                cqes: UnsafeCell::new([
                    cqes(this.as_ptr(), Side::Send, init.send_depth)?,
                    cqes(this.as_ptr(), Side::Recv, init.own_recv_depth())?,
                ]),
                pollers: [init.send_cq.poller(), init.recv_cq.poller()],
                handles: Atomic::new(0),
                ready: [Atomic::new(sends), Atomic::new(follows_connection)],
                follows_connection,
                raw_users: Atomic::new(0),
                untracked: Atomic::new(false),
                failure: Atomic::new(0),
                reads: Atomic::new(true),
                link_failure: Atomic::new(0),
                closing: Atomic::new(false),
                marked: [Atomic::new(false), Atomic::new(false)],
                drained: Atomic::new(false),
                undrained <- Gate::new(),
                gate <- Gate::new(),
                progress <- Bell::new(),
                closed_or_stuck <- Completion::new(),
                closed <- Completion::new(),
                setup <- new_mutex!(setup, "Qp::setup"),
                composer <- new_mutex!(Composer::default(), "Qp::composer"),
                work <- new_work!("Qp::work"),
                seat: Seat::take(Purpose::Teardown)?,
            }),
            GFP_KERNEL,
        )?;

        // Once the hook exists the queue pair can be closed. Its drain then waits for this lock.
        let mut setup = this.setup.lock();
        // INVARIANT: The hook keeps a reference until the work item has one.
        setup.hook = Some(UnloadHook::new(consumer, this.clone())?);
        let created = Self::create_raw(&this, for_id.as_ref(), init);
        if let (Ok(()), Some(srq)) = (created, setup.srq()) {
            srq.start_receiving(&this);
        }
        if let (Ok(()), Some(for_id)) = (created, for_id) {
            (setup.borrower, setup.on_loan) = (Some(for_id.borrower), true);
        }
        drop(setup);
        if let Err(error) = created {
            // Nothing was posted, so this waits for no handler.
            this.as_arc_borrow().close();
            this.closed.wait_for_completion();
            return Err(error);
        }
        Ok(Handle::new(this))
    }

    fn create_raw(this: &Arc<Self>, for_id: Option<&ForId>, init: &QpInit<'_>) -> Result {
        let (pd, name) = (init.pd.as_ptr(), init.pd.owner_name().as_char_ptr());
        let Shape {
            transfers, needs, ..
        } = &this.shape;
        // SAFETY: `resources` keep the domain until the teardown has destroyed the composer.
        unsafe { this.composer.lock().equip(init.pd, transfers, needs) }?;
        if this.shape.has_trailers && !this.managed {
            // SAFETY: Likewise.
            let key = unsafe { this.composer.lock().add_idle_region(init.pd) }?;
            this.idle_key.store(key, Relaxed);
        }
        let mut attr = init.to_raw(this.qp_type, &this.shape);
        attr.event_handler = Some(upcall::event);
        attr.qp_context = Arc::as_ptr(this).cast_mut().cast();
        let is_inliner = this.domain.quirks.sends_inline;
        if !is_inliner {
            attr.cap.max_inline_data = 0;
        }

        let raw = if let Some(&ForId { id, .. }) = for_id {
            // SAFETY: By the invariants of `ForId` the id can take a queue pair. By those of
            // `QpInner`, all that `attr` points to outlives it.
            to_result(unsafe { bindings::rdma_create_qp(id, pd, &mut attr) })?;
            // SAFETY: The id is valid by the invariants of `ForId`.
            let raw = unsafe { (*id).qp };
            // SAFETY: The queue pair was just made.
            let entry = unsafe { &raw mut (*raw).res };
            // SAFETY: The entry is valid, and the name lives as long as the protection domain.
            unsafe { bindings::rdma_restrack_set_name(entry, name) };
            raw
        } else {
            // SAFETY: By the invariants of `QpInner`, all that `attr` points to outlives the queue
            // pair, and so does the protection domain with its name.
            from_err_ptr(unsafe { bindings::ib_create_qp_kernel(pd, &mut attr, name) })?
        };
        // SAFETY: The queue pair was just made.
        this.num.store(unsafe { (*raw).qp_num }, Relaxed);
        // Not all of them do for datagrams.
        let inlines = this.qp_type == QpType::Rc
            && is_inliner
            && attr.cap.max_inline_data >= this.shape.inline_size;
        this.inlines.store(inlines, Relaxed);
        // INVARIANT: It was made from `resources`.
        this.raw.store(raw, Release);
        if let (QpType::Ud, Some(_), Ok(open)) = (this.qp_type, for_id, this.enter()) {
            open.learn_mtu();
        }
        Ok(())
    }
}
