// SPDX-License-Identifier: GPL-2.0

//! Queues, and the list by which the core's deletions find them.

use super::{
    bindings,
    Port,
    Transport, //
};
use core::{
    fmt::Write,
    net::IpAddr,
    ops::Deref, //
};
use kernel::{
    error::to_result,
    prelude::*,
    str::Formatter,
    sync::{
        atomic::{
            atomic_load,
            Atomic,
            Relaxed, //
        },
        global_lock,
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
    time::{
        Instant,
        Monotonic, //
    },
    types::Opaque,
    workqueue::{
        self,
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};
use rdma_cm_rs::compat::{
    new_spinlock_irq,
    SpinLockIrq,
    ENOTCONN, //
};

/// How long a queue may be without a controller, in milliseconds.
const CONNECT_TIMEOUT: i64 = 30_000;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Closed,
    /// It is closed, and takes its controller with it.
    Failed,
}

/// The part of a queue that is the same for any transport.
///
/// # Invariants
///
/// While `gate` is true, `sq` and `cq` are initialised, the queue is in [`QUEUES`] or the work item
/// is pending or running, and the port is valid.
#[pin_data]
pub(super) struct Core {
    #[pin]
    pub(super) sq: Opaque<bindings::nvmet_sq>,
    #[pin]
    cq: Opaque<bindings::nvmet_cq>,
    /// Locked while a command enters the core or is executed.
    #[pin]
    pub(super) gate: Mutex<bool>,
    /// Locked while the work item is queued, which never happens after it has left `Open`.
    #[pin]
    state: SpinLockIrq<State>,
    pub(super) port: Port,
    /// The target's address and the host's.
    pub(super) addresses: (IpAddr, IpAddr),
    since: Instant<Monotonic>,
}

// SAFETY: The core may be called from any task.
unsafe impl Send for Core {}
// SAFETY: The core synchronises its use of the queues, and `gate` keeps their end from ours.
unsafe impl Sync for Core {}

impl Core {
    /// Returns its controller, to be compared.
    fn controller(&self) -> *mut bindings::nvmet_ctrl {
        // SAFETY: `sq` is zeroed or initialised.
        let field = unsafe { &raw mut (*self.sq.get()).ctrl };
        // SAFETY: The field is valid and aligned, and the core changes it with single stores.
        unsafe { atomic_load(field, Relaxed) }
    }

    /// Returns whether its host has had time enough to send a Connect command.
    fn is_overdue(&self) -> bool {
        self.controller().is_null() && self.since.elapsed().as_millis() > CONNECT_TIMEOUT
    }
}

trait Listed: Send + Sync {
    fn core(&self) -> &Core;
    fn tend(self: ArcBorrow<'_, Self>);
    fn end(self: ArcBorrow<'_, Self>, state: State);
}

global_lock! {
    // SAFETY: `init` initialises it before the transport is registered.
    unsafe(uninit) static QUEUES: Mutex<KVec<Arc<dyn Listed>>> = KVec::new();
}

/// Fails with `EEXIST` the second time.
pub(super) fn init() -> Result {
    static DONE: Atomic<bool> = Atomic::new(false);

    if DONE.xchg(true, Relaxed) {
        return Err(EEXIST);
    }
    // SAFETY: This runs once, and there is no port yet.
    unsafe { QUEUES.init() };
    Ok(())
}

fn workqueue() -> &'static workqueue::Queue {
    // SAFETY: The core sets it as it loads, and never again.
    let raw = unsafe { bindings::nvmet_wq };
    // SAFETY: The core outlasts this module.
    unsafe { workqueue::Queue::from_raw(raw) }
}

/// Waits for the end of every queue that is closed.
pub(super) fn flush() {
    // SAFETY: It is a valid workqueue, and the type is transparent.
    unsafe { bindings::__flush_workqueue(core::ptr::from_ref(workqueue()).cast_mut().cast()) };
}

pub(super) fn close_all(is_meant: impl Fn(&Core) -> bool) {
    for queue in QUEUES.lock().iter().filter(|it| is_meant(it.core())) {
        queue.as_arc_borrow().end(State::Closed);
    }
}

pub(super) fn tend_all(port: &Port) {
    let is_its = |queue: &&Arc<dyn Listed>| Arc::ptr_eq(&queue.core().port.0, &port.0);
    for queue in QUEUES.lock().iter().filter(is_its) {
        match queue.core().is_overdue() {
            true => queue.as_arc_borrow().end(State::Closed),
            false => queue.as_arc_borrow().tend(),
        }
    }
}

/// # Safety
///
/// Only the core calls this, where it may sleep.
pub(super) unsafe extern "C" fn delete_controller(controller: *mut bindings::nvmet_ctrl) {
    close_all(|queue| queue.controller() == controller);
}

/// Writes `address` and then zeros to `text`, and returns its length.
pub(super) fn print(address: IpAddr, text: &mut [u8]) -> usize {
    text.fill(0);
    let mut formatter = Formatter::new(text);
    // Every address fits the core's buffers.
    let _ = write!(formatter, "{address:?}");
    formatter.bytes_written()
}

/// # Safety
///
/// Only the core calls this, where it may sleep, with room for `len` bytes at `text`.
pub(super) unsafe extern "C" fn host_address(
    controller: *mut bindings::nvmet_ctrl,
    text: *mut c_char,
    len: usize,
) -> isize {
    let mut printed = [0; bindings::NVMF_TRADDR_SIZE as usize];
    let queues = QUEUES.lock();
    let Some(queue) = queues
        .iter()
        .find(|it| it.core().controller() == controller)
    else {
        return ENOTCONN.to_errno() as isize;
    };
    let count = print(queue.core().addresses.1, &mut printed).min(len);
    // SAFETY: The caller gives room for that many.
    unsafe { text.copy_from_nonoverlapping(printed.as_ptr(), count) };
    count as isize
}

/// A submission queue with its completion queue. It dereferences to the transport's part.
///
/// It lasts until [`Self::close`], the deletion of its controller or its port, or until it has been
/// without a controller for 30 seconds.
#[pin_data]
pub(crate) struct Queue<T: Transport> {
    #[pin]
    pub(super) core: Core,
    #[pin]
    transport: T,
    #[pin]
    work: Work<Self>,
}

impl<T: Transport> Queue<T> {
    /// `addresses` are the target's and the host's. Sleeps. Fails with `ENODEV` if `port` is gone.
    pub(crate) fn new(
        port: &Port,
        addresses: (IpAddr, IpAddr),
        transport: impl PinInit<T, Error>,
    ) -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            core <- pin_init!(Core {
                sq: Opaque::zeroed(),
                cq: Opaque::zeroed(),
                gate <- new_mutex!(true, "nvmet::Queue::gate"),
                state <- new_spinlock_irq!(State::Open, "nvmet::Queue::state"),
                port: port.clone(),
                addresses,
                since: Instant::now(),
            }),
            transport <- transport,
            work <- new_work!("nvmet::Queue::work"),
        });
        let this: Arc<Self> = Arc::pin_init(this, GFP_KERNEL)?;
        let mut queues = QUEUES.lock();
        if !port.0.enabled.load(Relaxed) {
            return Err(ENODEV);
        }
        queues.reserve(1, GFP_KERNEL)?;
        // SAFETY: It is zeroed and pinned.
        unsafe { bindings::nvmet_cq_init(this.core.cq.get()) };
        // SAFETY: It is zeroed and pinned, and the other is initialised. That holds nothing that a
        // failure would have to release.
        to_result(unsafe { bindings::nvmet_sq_init(this.core.sq.get(), this.core.cq.get()) })?;
        // INVARIANT: There is room, and the port's removal will find it here.
        let _ = queues.push_within_capacity(this.clone());
        Ok(this)
    }

    pub(crate) fn host(&self) -> IpAddr {
        self.core.addresses.1
    }

    /// Has [`Transport::resume`] called, unless it is closed. Any context.
    pub(crate) fn wake(self: &Arc<Self>) {
        self.as_arc_borrow().end(State::Open);
    }

    /// Refuses further commands, and ends it when those that the core has are done. Any context.
    pub(crate) fn close(self: &Arc<Self>) {
        self.as_arc_borrow().end(State::Closed);
    }

    /// As [`Self::close`], with a fatal error of its controller.
    pub(crate) fn fail(self: &Arc<Self>) {
        self.as_arc_borrow().end(State::Failed);
    }
}

impl<T: Transport> Listed for Queue<T> {
    fn core(&self) -> &Core {
        &self.core
    }

    fn tend(self: ArcBorrow<'_, Self>) {
        T::tend(&self.into());
    }

    fn end(self: ArcBorrow<'_, Self>, next: State) {
        let mut state = self.core.state.lock();
        if *state == State::Open {
            *state = next;
            // It fails only if a run is pending.
            let _ = workqueue().enqueue(Arc::from(self));
        }
    }
}

impl_has_work! { impl{T: Transport} HasWork<Self> for Queue<T> { self.work } }

impl<T: Transport> WorkItem for Queue<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let (core, state) = (&this.core, *this.core.state.lock());
        if state == State::Open {
            return T::resume(&this);
        }
        this.disconnect();
        if !core::mem::take(&mut *core.gate.lock()) {
            return;
        }
        let controller = core.controller();
        if state == State::Failed && !controller.is_null() {
            // SAFETY: With the gate closed, the queue keeps its controller until it is destroyed.
            unsafe { bindings::nvmet_ctrl_fatal_error(controller) };
        }
        // SAFETY: By the invariants of `Core` it was initialised, and no command enters any more.
        unsafe { bindings::nvmet_sq_destroy(core.sq.get()) };
        // SAFETY: This is the reference of `nvmet_cq_init`.
        unsafe { bindings::nvmet_cq_put(core.cq.get()) };

        let mut queues = QUEUES.lock();
        queues.retain(|other| !core::ptr::eq(other.core(), core));
        // Nothing frees a static at unload.
        if queues.is_empty() {
            *queues = KVec::new();
        }
    }
}

impl<T: Transport> Deref for Queue<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.transport
    }
}
