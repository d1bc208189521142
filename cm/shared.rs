// SPDX-License-Identifier: GPL-2.0

//! The state behind every handle of an id, and its locks.
//!
//! rdma_cm calls `upcall`, which only writes to the id's [`Mailbox`]. The id's work item, in
//! `dispatch`, runs the consumer's handler and finally destroys the id. So no consumer code runs
//! under rdma_cm's handler mutex or on its ordered workqueues, and the calls that deadlock there
//! need no second form.
//!
//! Lock order: [`Shared::calls`], rdma_cm's handler mutex, [`Shared::mailbox`], a QP's state lock.

use core::ops::Deref;

use kernel::{
    new_condvar,
    new_mutex,
    new_work,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Release, //
        },
        lock::mutex::MutexGuard,
        Arc,
        Completion,
        CondVar,
        CondVarTimeoutResult,
        Mutex, //
    },
    task::{
        might_sleep,
        MAX_SCHEDULE_TIMEOUT, //
    },
    time::{
        msecs_to_jiffies,
        Delta,
        Msecs, //
    },
    workqueue::Work, //
};

use super::{
    data::PrivateData,
    dispatch::Handler,
    qp::QueuePair,
    CloseReason,
    ConnectRequest,
    IdRef,
    Reply, //
};
use crate::sys::{
    self, bindings,
    owner::{
        Revoke,
        Tie, //
    },
};

/// [`Tie::new`] for one consumer type.
pub(super) type TieFn = fn(Arc<dyn Revoke>) -> Result<Tie>;

/// How far set-up has come.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    New,
    /// An address query may be writing the link-layer addresses.
    Resolving,
    AddrResolved,
    /// The route is resolved, or came with a request.
    Routed,
    Established,
}

/// The changing state of an id, and the events that its handler has yet to see.
///
/// Each kind of event has a fixed place, so a peer cannot make it grow.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) stage: Stage,
    /// If set, a resolved address starts route resolution with this timeout.
    pub(super) route_timeout: Option<Msecs>,
    /// Absent before the id has one, and while the work item runs it.
    pub(super) handler: Option<Handler>,
    pub(super) qp: Option<QueuePair>,
    /// Ties to the modules of the id's name and handlers. Each keeps the [`Shared`] alive.
    pub(super) ties: KVec<Tie>,

    /// For a listener: how many more requests may be pending.
    pub(super) room: u32,
    /// For a listener: its undelivered requests. The capacity is the backlog.
    pub(super) requests: KVVec<(ConnectRequest, PrivateData)>,
    /// For a pending request: the listener whose room it takes.
    pub(super) listener: Option<Arc<Shared>>,

    pub(super) response: Option<Reply>,
    pub(super) established: Option<Reply>,
    /// `established` is for a waiting caller, not for the handler.
    pub(super) awaited: bool,
    pub(super) addr_change: bool,
    pub(super) unreachable: bool,
    /// iw_cm has taken a connect or an accept, and so will report how it ends.
    pub(super) iwarp_started: bool,
    /// Why the id is closing, once that is decided.
    pub(super) reason: Option<CloseReason>,
    /// Teardown has begun.
    pub(super) finished: bool,
}

/// One `struct rdma_cm_id` and all that hangs on it.
///
/// # Invariants
///
/// - `raw` is null or a valid id whose context is this object. The work item clears it, under
///   `calls`, before it destroys the id.
/// - From the end of [`Shared::adopt`] until the id is destroyed, a [`Tie`] or the work item keeps
///   this object alive.
#[pin_data]
pub(super) struct Shared {
    pub(super) raw: Atomic<*mut bindings::rdma_cm_id>,
    /// Ties an id to the module whose name it shows. Requests inherit both from their listener.
    pub(super) tie_to_creator: TieFn,
    /// How many handles keep the id open.
    pub(super) owners: Atomic<usize>,
    closing: AtomicFlag,
    /// The work item is to call `rdma_notify`.
    pub(super) notify: AtomicFlag,
    /// Serialises our calls into rdma_cm, as rdma_cm expects of the owner of an id.
    #[pin]
    pub(super) calls: Mutex<()>,
    #[pin]
    pub(super) mailbox: Mutex<Mailbox>,
    #[pin]
    pub(super) changed: CondVar,
    #[pin]
    pub(super) work: Work<Shared>,
    #[pin]
    pub(super) destroyed: Completion,
}

impl Shared {
    // Not inlined, here and in `tie`: the work function, the lock classes and the vtable must be
    // this module's, since a handle can outlive the consumer that made it.
    #[inline(never)]
    pub(super) fn new(tie_to_creator: TieFn) -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                raw: Atomic::new(core::ptr::null_mut()),
                tie_to_creator,
                owners: Atomic::new(0),
                closing: AtomicFlag::new(false),
                notify: AtomicFlag::new(false),
                calls <- new_mutex!((), "rdma_cm_rs::cm::calls"),
                mailbox <- new_mutex!(Mailbox::default(), "rdma_cm_rs::cm::mailbox"),
                changed <- new_condvar!(),
                work <- new_work!("rdma_cm_rs::cm::work"),
                destroyed <- Completion::new(),
            }),
            GFP_KERNEL,
        )
    }

    /// Takes over `id`, unless this fails.
    ///
    /// # Safety
    ///
    /// `self` is new. `id` is valid, has `upcall` as its handler, and gets no event during the
    /// call. After a failure it gets none ever, and the caller destroys it.
    pub(super) unsafe fn adopt(self: &Arc<Self>, id: *mut bindings::rdma_cm_id) -> Result {
        // Once the tie exists the id can be revoked, so nothing may fail after that.
        self.mailbox.lock().ties.reserve(1, GFP_KERNEL)?;
        // SAFETY: The id is valid, and only its handler reads the context.
        unsafe { (*id).context = Arc::as_ptr(self).cast_mut().cast() };
        // INVARIANT: The context was just set, and the tie follows.
        self.raw.store(id, Release);
        self.tie(self.tie_to_creator)
            .inspect_err(|_| self.raw.store(core::ptr::null_mut(), Release))
    }

    /// Has the id closed if the module that `tie` stands for unloads.
    #[inline(never)]
    fn tie(self: &Arc<Self>, tie: TieFn) -> Result {
        let tie = tie(Arc::new(Revoker(self.clone()), GFP_KERNEL)?)?;
        let mut mailbox = self.mailbox.lock();
        if !mailbox.finished {
            mailbox.ties.push(tie, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Gives the id its handler, whose code lies in the module that `tie` stands for.
    pub(super) fn install(self: &Arc<Self>, tie: TieFn, handler: Handler) -> Result {
        self.tie(tie)?;
        let mut mailbox = self.mailbox.lock();
        if self.is_closing() {
            // The guard goes first: the handler's destructor may use the id.
            drop(mailbox);
            return Err(self.reason().into());
        }
        mailbox.handler = Some(handler);
        self.wake();
        Ok(())
    }

    /// Tells the work item and any waiter to look again. Any context.
    pub(super) fn wake(self: &Arc<Self>) {
        self.changed.notify_all();
        // An error means that it is already queued.
        let _ = sys::work::queue().enqueue(self.clone());
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Acquire)
    }

    /// Starts teardown. Any context.
    pub(super) fn close(self: &Arc<Self>) {
        if !self.closing.xchg(true, Full) {
            self.wake();
        }
    }

    /// Marks the start of teardown and wakes the waiters, who may have missed a lockless `close`.
    pub(super) fn begin_teardown(&self) -> bool {
        let first = !core::mem::replace(&mut self.mailbox.lock().finished, true);
        self.changed.notify_all();
        first
    }

    /// Gives back the room that a pending request took.
    pub(super) fn leave_backlog(&self) {
        let listener = self.mailbox.lock().listener.take();
        if let Some(listener) = listener {
            listener.mailbox.lock().room += 1;
        }
    }

    /// Waits until `ready` gives a value. Closes the id on a timeout or a signal.
    pub(super) fn wait<T>(
        self: &Arc<Self>,
        timeout: Option<Msecs>,
        ready: impl Fn(&mut Mailbox) -> Option<T>,
    ) -> Result<T, CloseReason> {
        let mut left = timeout.map_or(MAX_SCHEDULE_TIMEOUT.unsigned_abs(), msecs_to_jiffies);
        let mut mailbox = self.mailbox.lock();
        let error = loop {
            if let Some(value) = ready(&mut mailbox) {
                return Ok(value);
            }
            if self.is_closing() || left == 0 {
                break ETIMEDOUT;
            }
            left = match self.changed.wait_interruptible_timeout(&mut mailbox, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout => 0,
                CondVarTimeoutResult::Signal { .. } => break EINTR,
            };
        };
        drop(mailbox);
        if !self.is_closing() {
            return Err(self.fail(error.into()));
        }
        let reason = self.reason();
        // What is awaited can arrive just ahead of the cause.
        ready(&mut self.mailbox.lock()).ok_or(reason)
    }

    /// Waits until the id starts to close, which may take any time.
    pub(super) fn wait_closing(&self) -> Result {
        let mut mailbox = self.mailbox.lock();
        while !self.is_closing() {
            if self.changed.wait_interruptible(&mut mailbox) {
                return Err(EINTR);
            }
        }
        Ok(())
    }

    /// Waits for the end of teardown, which the caller has made sure is not its own.
    pub(super) fn wait_destroyed(&self) {
        sys::explain(
            fmt!("a connection manager id to close (its handler, or an iWARP handshake)"),
            || self.destroyed.wait_for_completion(),
        );
    }

    /// Keeps the id from being destroyed, even if it is closing.
    pub(super) fn lock_any(&self) -> Result<Locked<'_>> {
        might_sleep();
        let guard = self.calls.lock();
        let id = self.raw.load(Acquire);
        if id.is_null() {
            return Err(self.mailbox.lock().settle().into());
        }
        // INVARIANT: `raw` is valid until it is cleared under `calls`.
        Ok(Locked { id, _guard: guard })
    }

    /// Keeps the id from being destroyed, and fails if it is closing.
    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        let locked = self.lock_any()?;
        if self.is_closing() {
            drop(locked);
            return Err(self.reason().into());
        }
        Ok(locked)
    }
}

impl Mailbox {
    /// Returns whether there is an RC connection, and readies its QP for `rdma_disconnect`.
    pub(super) fn prepare_disconnect(&self) -> bool {
        let established = self.stage == Stage::Established;
        let Some(qp) = self.qp.as_ref().filter(|qp| established && qp.connected) else {
            return false;
        };
        if let Some(loan) = qp.loan() {
            loan.prepare_disconnect();
        }
        true
    }
}

struct Revoker(Arc<Shared>);

impl Revoke for Revoker {
    fn begin(&self) {
        self.0.close();
    }

    fn revoke(&self) {
        self.0.close();
        // Until it is destroyed, a listener makes new ids that carry the module's name.
        self.0.wait_destroyed();
    }
}

/// The right to call rdma_cm on an id. Events still arrive.
///
/// # Invariants
///
/// `id` is valid, and no other call of ours runs on it.
pub(super) struct Locked<'a> {
    id: *mut bindings::rdma_cm_id,
    _guard: MutexGuard<'a, ()>,
}

impl<'a> Locked<'a> {
    pub(super) fn as_ptr(&self) -> *mut bindings::rdma_cm_id {
        self.id
    }

    /// Holds events off too: `rdma_lock_handler`.
    pub(super) fn fence(self) -> Fenced<'a> {
        // SAFETY: The id is valid. This task does not hold its handler mutex, since `upcall`
        // never takes `calls`.
        unsafe { bindings::rdma_lock_handler(self.id) };
        Fenced(self)
    }
}

/// A [`Locked`] id that gets no event.
///
/// # Invariants
///
/// This task holds the id's handler mutex.
pub(super) struct Fenced<'a>(Locked<'a>);

impl Deref for Fenced<'_> {
    type Target = IdRef;

    fn deref(&self) -> &IdRef {
        // SAFETY: The id is valid, and both calls and events are held off. Queries store their
        // results without the mutex, so `Id::gids` and `Id::path` check the stage first.
        unsafe { IdRef::from_raw(self.0.id.cast()) }
    }
}

impl Drop for Fenced<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariants the id is valid and this task holds the mutex.
        unsafe { bindings::rdma_unlock_handler(self.0.id) };
    }
}

/// Converts a timeout, which must be positive and below 24 days.
pub(super) fn millis(timeout: Delta) -> Result<Msecs> {
    match i32::try_from(timeout.as_millis_ceil()) {
        Ok(millis @ 1..) => Ok(millis.unsigned_abs()),
        _ => Err(EINVAL),
    }
}
