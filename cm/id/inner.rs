// SPDX-License-Identifier: GPL-2.0

//! What all handles of an id share.
//!
//! rdma_cm's upcall only writes to the id's mailbox. One work item then runs the consumer's handler,
//! and another destroys the id. So no consumer code runs under rdma_cm's handler mutex or on its
//! ordered workqueues, and the calls that deadlock there need no second form.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    new_condvar,
    new_mutex,
    new_work,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Release, //
        },
        global_lock,
        Arc,
        ArcBorrow,
        Completion,
        CondVar,
        Mutex, //
    },
    workqueue::{
        impl_has_work,
        Work, //
    }, //
};

use super::{
    mailbox::{
        self,
        BacklogSlot, //
    },
    state::{
        Actions,
        Input,
        Phase,
        Worker, //
    },
};
use crate::{
    cm::{
        diag::{
            log_end,
            Activity,
            Ending,
            Summary, //
        },
        proto::{
            CloseReason,
            IdRef, //
        },
    },
    compat::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    sys::{
        bindings,
        callback,
        handle::{
            Close,
            Counted,
            Handle, //
        },
        list::copy_each,
        read_once,
        unload::{
            Consumer,
            UnloadHook, //
        },
        work::{
            Purpose,
            WorkSlot, //
        },
        Name, //
    },
};

/// A handle that keeps an id open.
pub(in crate::cm) type OpenId = Handle<IdInner>;
pub(in crate::cm) type Event = mailbox::Event<OpenId>;
pub(super) type Mailbox = mailbox::Mailbox<OpenId, KBox<dyn Handler>>;

/// The consumer's code for an id.
pub(in crate::cm) trait Handler: Send {
    fn deliver(&mut self, id: &Arc<IdInner>, event: Event);
}

/// The numbers of the two work items.
pub(super) const DISPATCH: u64 = 0;
pub(super) const TEARDOWN: u64 = 1;

/// One `struct rdma_cm_id` and all that hangs on it.
///
/// # Invariants
///
/// - `raw` is null or a valid id whose context is this object. It is cleared with `calls` locked,
///   before the id is destroyed.
/// - From the end of [`IdInner::adopt`] until the id is destroyed, a hook keeps this object alive.
/// - It is in [`IDS`] from before it has a hook until [`IdInner::unlist`], and in no other list.
#[pin_data]
pub(in crate::cm) struct IdInner {
    pub(super) raw: Atomic<*mut bindings::rdma_cm_id>,
    /// The module whose name the id shows. Requests inherit both from their listener.
    pub(super) creator: Consumer,
    /// Whether it came from a peer's request.
    pub(super) is_passive: bool,
    /// Whether it is a listener that [`lingering`](super::lingering) counts. Set with `calls` locked.
    pub(super) lingers: Atomic<bool>,
    /// The [`callback::context`] that is inside `with_raw`, and so has locked `calls`, or 0.
    pub(super) raw_user: Atomic<usize>,
    handles: Atomic<usize>,
    /// Serialises our calls into rdma_cm, as rdma_cm expects of the owner of an id.
    #[pin]
    pub(super) calls: Mutex<()>,
    #[pin]
    pub(super) mailbox: SpinLockIrq<Mailbox>,
    #[pin]
    pub(super) changed: CondVar,
    /// Completes when the handler has been dropped.
    #[pin]
    pub(super) ended: Completion,
    #[pin]
    pub(super) dispatch: Work<Self, DISPATCH>,
    #[pin]
    teardown: Work<Self, TEARDOWN>,
    dispatch_seat: WorkSlot,
    teardown_seat: WorkSlot,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! { impl ListArcSafe<0> for IdInner { untracked; } }
impl_list_item! { impl ListItem<0> for IdInner { using ListLinks { self.links }; } }

global_lock! {
    // SAFETY: `init` initialises it before the first id is made.
    unsafe(uninit) static IDS: Mutex<List<IdInner>> = List::new();
}

/// # Safety
///
/// Call once, before the first id is made.
pub(super) unsafe fn init() {
    // SAFETY: This runs once, and nothing has locked `IDS` yet.
    unsafe { IDS.init() };
}

impl_has_work! {
    impl HasWork<Self, DISPATCH> for IdInner { self.dispatch }
    impl HasWork<Self, TEARDOWN> for IdInner { self.teardown }
}

impl Close for IdInner {
    fn close(self: ArcBorrow<'_, Self>) {
        Arc::from(self).update(Mailbox::close);
    }
}

impl Counted for IdInner {
    fn handles(&self) -> &Atomic<usize> {
        &self.handles
    }
}

impl IdInner {
    /// Takes over `id`, unless this fails. A request comes with its `slot`. Sleeps.
    ///
    /// # Safety
    ///
    /// `id` is valid, has our upcall as its handler, and gets no event during the call. Its name
    /// lasts while `creator` is loaded. After a failure it gets no event, and the caller destroys it.
    #[inline(never)]
    pub(in crate::cm) unsafe fn adopt(
        id: *mut bindings::rdma_cm_id,
        (creator, name): (Consumer, Option<Name<56>>),
        slot: Option<BacklogSlot>,
    ) -> Result<OpenId> {
        let listed = ListArc::pin_init(
            try_pin_init!(Self {
                raw: Atomic::new(core::ptr::null_mut()),
                creator,
                is_passive: slot.is_some(),
                lingers: Atomic::new(false),
                raw_user: Atomic::new(0),
                handles: Atomic::new(0),
                calls <- new_mutex!((), "Id::calls"),
                mailbox <- new_spinlock_irq!(Mailbox::new(slot, Summary::new(name)), "Id::mailbox"),
                changed <- new_condvar!(),
                ended <- Completion::new(),
                dispatch <- new_work!("Id::dispatch"),
                teardown <- new_work!("Id::teardown"),
                dispatch_seat: WorkSlot::take(Purpose::Handlers)?,
                teardown_seat: WorkSlot::take(Purpose::Teardown)?,
                links <- ListLinks::new(),
            }),
            GFP_KERNEL,
        )?;
        let this: Arc<Self> = listed.clone_arc();
        // SAFETY: The caller vouches for the id, and only its handler reads the context.
        unsafe { (*id).context = Arc::as_ptr(&this).cast_mut().cast() };
        // INVARIANT: The context was just set, and without the hook `this` goes no further.
        this.raw.store(id, Release);
        IDS.lock().push_back(listed);
        // Once the hook exists the id can be closed, so nothing may fail after it.
        this.hook(creator).inspect_err(|_| this.unlist())?;
        Ok(Handle::new(this))
    }

    /// Sleeps.
    pub(super) fn unlist(&self) {
        // SAFETY: By the type invariants it is in this list or in none.
        let _listed = unsafe { IDS.lock().remove(self) };
    }

    /// Returns the ids that have not ended, oldest first. Sleeps.
    pub(super) fn all() -> Result<KVVec<Arc<Self>>> {
        // Teardown takes the lock, so nothing may be allocated under it.
        copy_each(&IDS, |id, _| id.into())
    }

    /// Copies the addresses of `id`, which is this one and is not resolving its address.
    pub(in crate::cm) fn observe(&self, id: &IdRef) {
        self.mailbox.lock().summary_mut().observe(id);
    }

    /// Keeps the error of a call for the history, in case the consumer now closes the id.
    pub(in crate::cm) fn noting<T>(&self, activity: Activity, result: Result<T>) -> Result<T> {
        result.inspect_err(|&error| self.mailbox.lock().remark(activity, Ending::Failed(error)))
    }

    /// Has the id closed if `consumer` unloads, which then waits for the end of the id. Sleeps.
    #[inline(never)]
    pub(super) fn hook(self: &Arc<Self>, consumer: Consumer) -> Result {
        let mut hook = Some(UnloadHook::new(consumer, self.clone())?);
        self.mailbox.lock().add_hook(&mut hook);
        Ok(())
    }

    /// Changes the mailbox and carries out the actions. Returns whether the input came in time.
    ///
    /// Any context.
    pub(super) fn update(self: &Arc<Self>, change: impl FnOnce(&mut Mailbox) -> Actions) -> bool {
        let mut mailbox = self.mailbox.lock();
        let undecided = mailbox.phase() < Phase::Closing;
        let actions = change(&mut mailbox);
        // Under the lock, so that whoever learns of the end finds it in the history.
        if let Some(cause) = mailbox.cause(self.is_passive).filter(|_| undecided) {
            log_end(mailbox.summary(), mailbox.qp().map(|it| it.num), cause);
        }
        drop(mailbox);
        self.changed.notify_all();
        // Either fails only if a run is pending.
        let _ = match actions.wake {
            Some(Worker::Dispatch) => self
                .dispatch_seat
                .queue()
                .enqueue::<_, DISPATCH>(self.clone()),
            Some(Worker::Teardown) => self
                .teardown_seat
                .queue()
                .enqueue::<_, TEARDOWN>(self.clone()),
            None => Ok(()),
        };
        actions.keep
    }

    pub(super) fn step(self: &Arc<Self>, input: Input) -> bool {
        self.update(|mailbox| mailbox.step(input))
    }

    /// Returns whether the current task is inside `with_raw`, for which teardown waits.
    pub(super) fn is_lent(&self) -> bool {
        let user = read_once(&self.raw_user);
        user != 0 && user == callback::context()
    }

    pub(in crate::cm) fn is_closing(&self) -> bool {
        self.mailbox.lock().phase() != Phase::Open
    }

    /// Starts teardown for `reason`, unless it has another already. Returns the one that counts.
    pub(in crate::cm) fn fail(self: &Arc<Self>, reason: CloseReason) -> CloseReason {
        self.update(|mailbox| mailbox.fail(reason));
        self.reason()
    }

    /// Returns why the id is closing, given that it is.
    ///
    /// After a flush this sleeps until the cause is known, unless that would wait for `with_raw`.
    pub(super) fn reason(&self) -> CloseReason {
        let mut mailbox = self.mailbox.lock();
        while mailbox.phase() == Phase::Flushed && !self.is_lent() {
            self.changed.wait(&mut mailbox);
        }
        mailbox.reason().unwrap_or(CloseReason::Local)
    }
}
