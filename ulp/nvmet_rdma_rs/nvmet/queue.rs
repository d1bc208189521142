// SPDX-License-Identifier: GPL-2.0

//! Queues, from a host's request to the end of their last command.

use super::{
    bindings,
    listing::Membership,
    preempt::Preempts,
    registry::{
        self,
        Listed, //
    },
    slot::Slots,
    workqueues,
    Port,
    Transport, //
};
use core::{
    net::IpAddr,
    ops::Deref, //
};
use kernel::{
    error::to_result,
    fmt,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{
            atomic_load,
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex,
        MutexGuard,
        SetOnce, //
    },
    task::Task,
    time::{
        Instant,
        Monotonic, //
    },
    types::Opaque,
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};
use rdma_cm_rs::compat::{
    new_spinlock_irq,
    SpinLockIrq, //
};

/// What the transport knows of a queue before its Connect command.
pub(crate) struct QueueConfig {
    /// The address by which the host has reached the target.
    pub(crate) target: IpAddr,
    pub(crate) host: IpAddr,
    /// The id and the number of entries that the host has asked for.
    pub(crate) id: u16,
    pub(crate) depth: u32,
    /// The depth of the deepest I/O queue, which a controller that is made here reports.
    pub(crate) max_depth: u32,
    /// Likewise the longest transfer, which is 4 KiB times two to this power.
    pub(crate) mdts: u8,
}

impl QueueConfig {
    #[inline(always)]
    pub(crate) fn is_admin(&self) -> bool {
        self.id == 0
    }
}

/// The part of a queue that is the same for any transport.
///
/// # Invariants
///
/// From [`Queue::new`] until its teardown has had `gate` and all its requests have completed, `sq`
/// and `cq` are initialised, and the queue is in the registry. That keeps the port and, since the
/// module waits for its ports, the workqueues. Teardown begins after `is_open` was cleared.
#[pin_data]
pub(super) struct Core {
    #[pin]
    pub(super) sq: Opaque<bindings::nvmet_sq>,
    #[pin]
    cq: Opaque<bindings::nvmet_cq>,
    /// Locked while a command enters the core or is executed.
    #[pin]
    gate: Mutex<()>,
    is_open: Atomic<bool>,
    /// Whether it takes its controller with it. Locked while `is_open` is cleared, and while work
    /// is queued because that is set.
    #[pin]
    has_failed: SpinLockIrq<bool>,
    /// The address of the task that executes its Connect command, or 0.
    connector: Atomic<usize>,
    pub(super) preempts: Preempts,
    pub(super) membership: SetOnce<Membership>,
    pub(super) port: Port,
    pub(super) config: QueueConfig,
    pub(super) since: Instant<Monotonic>,
}

// SAFETY: The core may be called from any task.
unsafe impl Send for Core {}
// SAFETY: The core synchronises its use of the queues, and `gate` keeps their end from ours.
unsafe impl Sync for Core {}

impl Core {
    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Keeps teardown and other commands out, unless the queue is closed. Sleeps.
    pub(super) fn enter(&self) -> Option<MutexGuard<'_, ()>> {
        let gate = self.gate.lock();
        self.is_open().then_some(gate)
    }

    /// Returns its controller, to be compared.
    pub(super) fn controller(&self) -> *mut bindings::nvmet_ctrl {
        // SAFETY: `sq` is zeroed or initialised.
        let field = unsafe { &raw mut (*self.sq.get()).ctrl };
        // SAFETY: The field is valid and aligned, and the core changes it with single stores.
        unsafe { atomic_load(field, Relaxed) }
    }

    /// Calls `execute`, which carries out a Connect command.
    #[cold]
    pub(super) fn connect(&self, _gate: &MutexGuard<'_, ()>, execute: impl FnOnce()) {
        self.connector.store(Task::current_raw().addr(), Relaxed);
        execute();
        self.connector.store(0, Relaxed);
        if !self.controller().is_null() {
            // SAFETY: The queue keeps its controller until its teardown has had the gate.
            unsafe { self.preempts.join(self.controller()) };
            // SAFETY: The queue keeps its controller until its teardown has had the gate.
            let membership = unsafe { Membership::of(self.controller()) };
            self.membership.populate(membership);
        }
    }

    /// Returns whether the current task is inside [`Self::connect`].
    pub(super) fn is_connecting_here(&self) -> bool {
        self.connector.load(Relaxed) == Task::current_raw().addr()
    }
}

const RESUME: u64 = 0;
const TEARDOWN: u64 = 1;

/// A submission queue with its completion queue. It dereferences to the transport's part.
///
/// It lasts until [`Self::close`], the deletion of its controller or its port, or until its host is
/// overdue with its Connect command.
#[pin_data]
pub(crate) struct Queue<T: Transport> {
    #[pin]
    pub(super) core: Core,
    #[pin]
    pub(super) slots: Slots<T>,
    #[pin]
    transport: T,
    #[pin]
    resume: Work<Self, RESUME>,
    #[pin]
    teardown: Work<Self, TEARDOWN>,
}

impl<T: Transport> Queue<T> {
    /// Sleeps. Fails with `ENODEV` if `port` is gone.
    pub(crate) fn new(
        port: &Port,
        config: QueueConfig,
        transport: impl PinInit<T, Error>,
    ) -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            core <- pin_init!(Core {
                sq: Opaque::zeroed(),
                cq: Opaque::zeroed(),
                gate <- new_mutex!((), "nvmet::Queue::gate"),
                is_open: Atomic::new(true),
                has_failed <- new_spinlock_irq!(false, "nvmet::Queue::has_failed"),
                connector: Atomic::new(0),
                preempts: Preempts::new(),
                membership: SetOnce::new(),
                port: port.clone(),
                config,
                since: Instant::now(),
            }),
            slots <- Slots::new(),
            transport <- transport,
            resume <- new_work!("nvmet::Queue::resume"),
            teardown <- new_work!("nvmet::Queue::teardown"),
        });
        let this: Arc<Self> = Arc::pin_init(this, GFP_KERNEL)?;
        let (sq, cq) = (this.core.sq.get(), this.core.cq.get());
        // SAFETY: It is zeroed and pinned.
        unsafe { bindings::nvmet_cq_init(cq) };
        // SAFETY: It is zeroed and pinned, and the other is initialised. That holds nothing that a
        // failure would have to release.
        let init = || to_result(unsafe { bindings::nvmet_sq_init(sq, cq) });
        // INVARIANT: Nothing else gets the queue unless this succeeds.
        registry::add(this.clone(), init)?;
        Ok(this)
    }

    pub(crate) fn config(&self) -> &QueueConfig {
        &self.core.config
    }

    pub(crate) fn port(&self) -> &Port {
        &self.core.port
    }

    /// Returns the number of its entries, at which its head pointer (SQHD) wraps. There is none
    /// before the Connect command, or if that has turned flow control off. Any context.
    pub(crate) fn size(&self) -> Option<u16> {
        let sq = self.core.sq.get();
        // SAFETY: `sq` is zeroed or initialised, and its memory is ours.
        let (size, is_off) = unsafe { (&raw const (*sq).size, &raw const (*sq).sqhd_disabled) };
        // SAFETY: It is valid, and the core changes it with a single store.
        let size = unsafe { size.read_volatile() };
        // SAFETY: It is valid, and the core changes it with a single store.
        (size != 0 && !unsafe { is_off.read_volatile() }).then_some(size)
    }

    /// Has [`Transport::resume`] called, unless it is closed. Any context.
    pub(crate) fn wake(self: &Arc<Self>) {
        let _lock = self.core.has_failed.lock();
        if self.core.is_open() {
            // SAFETY: The lock holds teardown off, so the workqueues exist by the invariants of `Core`.
            let traffic = unsafe { workqueues::traffic() };
            // It fails only if a run is pending.
            let _ = traffic.enqueue::<_, RESUME>(self.clone());
        }
    }

    /// Executes no further command, and disconnects. It ends when those that the core has are done.
    /// Any context.
    pub(crate) fn close(self: &Arc<Self>) {
        self.end(false, None);
    }

    /// As [`Self::close`], with a fatal error of its controller.
    pub(crate) fn fail(self: &Arc<Self>, why: fmt::Arguments<'_>) {
        self.end(true, Some(why));
    }

    fn end(self: &Arc<Self>, fails: bool, why: Option<fmt::Arguments<'_>>) {
        let mut has_failed = self.core.has_failed.lock();
        if !self.core.is_open.xchg(false, Relaxed) {
            return;
        }
        *has_failed = fails;
        // SAFETY: Teardown takes this lock first, so the workqueues exist by the invariants of `Core`.
        let teardown = unsafe { workqueues::teardown() };
        // This is the only time that it is queued.
        let _ = teardown.enqueue::<_, TEARDOWN>(self.clone());
        drop(has_failed);
        T::disconnect(self, why);
    }
}

impl<T: Transport> Listed for Queue<T> {
    fn core(&self) -> &Core {
        &self.core
    }

    fn tend(self: ArcBorrow<'_, Self>) {
        T::tend(&self.into());
    }

    fn close(self: ArcBorrow<'_, Self>, why: fmt::Arguments<'_>) {
        Arc::from(self).end(false, Some(why));
    }

    fn list(&self, file: &SeqFile) {
        self.transport.list(file);
    }
}

impl_has_work! {
    impl{T: Transport} HasWork<Self, RESUME> for Queue<T> { self.resume }
    impl{T: Transport} HasWork<Self, TEARDOWN> for Queue<T> { self.teardown }
}

impl<T: Transport> WorkItem<RESUME> for Queue<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        T::resume(&this);
    }
}

impl<T: Transport> WorkItem<TEARDOWN> for Queue<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let core = &this.core;
        let has_failed = *core.has_failed.lock();
        let failed = || Some(core.controller()).filter(|it| has_failed && !it.is_null());
        // The core closes a failed controller's queues too, but from `nvmet_wq`.
        if let Some(controller) = failed() {
            registry::close_all(
                |queue| queue.controller() == controller,
                fmt!("another queue of its controller has failed"),
            );
        }
        this.release();
        drop(core.gate.lock());
        if let Some(controller) = failed() {
            // SAFETY: No command is executed any more, so the queue keeps its controller until it
            // is destroyed.
            unsafe { bindings::nvmet_ctrl_fatal_error(controller) };
        }
        // SAFETY: By the invariants of `Core` it is initialised, and no command enters any more.
        unsafe { bindings::nvmet_sq_destroy(core.sq.get()) };
        // SAFETY: The queue is closed, its gate was passed, and its requests have completed.
        unsafe { this.slots.release() };
        // The completion queue has the last of this queue's references to the controller.
        core.preempts.release();
        // SAFETY: This is the reference of `nvmet_cq_init`.
        unsafe { bindings::nvmet_cq_put(core.cq.get()) };
        registry::remove(core);
    }
}

impl<T: Transport> Deref for Queue<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.transport
    }
}
