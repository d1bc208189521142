// SPDX-License-Identifier: GPL-2.0

//! Knows which tasks run a consumer's code for us, so that those wait for no other callback.

use super::bindings;
use crate::compat::global_irq_lock;
use core::{
    iter,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Relaxed,
        Release, //
    },
    task::Task,
    types::Opaque,
    workqueue::Work,
};
use pin_init::stack_pin_init;

/// # Invariants
///
/// The list holds the `links` of every [`Caller`], and nothing else.
struct Callers(bindings::hlist_head);

// SAFETY: The list is only used under its lock, and a `Caller` is `Sync`.
unsafe impl Send for Callers {}

global_irq_lock! {
    // SAFETY: `init` initialises it before the first callback.
    unsafe(uninit) static CALLERS: SpinLockIrq<Callers> =
        Callers(bindings::hlist_head { first: ptr::null_mut() });
}

/// # Safety
///
/// Call once, before the rest of this module.
pub(super) unsafe fn init() {
    // SAFETY: This runs once, and nothing has locked `CALLERS` yet.
    unsafe { CALLERS.init() };
}

/// Where a callback comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// ib_core, which holds its client and device locks meanwhile.
    Client,
    /// A workqueue or a poll, with no lock of ib_core's.
    Event,
    /// A call such as `with_raw`, of the object at this address. It is no callback but to that object.
    Lender(usize),
}

impl Source {
    pub(crate) fn lender<T>(object: &T) -> Self {
        Self::Lender(ptr::from_ref(object).addr())
    }
}

const NOBODY: usize = 0;

#[inline]
pub(crate) fn this_task() -> usize {
    Task::current_raw().addr()
}

/// The address is only compared: a work item may free itself while it runs.
fn this_work() -> usize {
    // SAFETY: It has no preconditions.
    unsafe { bindings::current_work() }.addr()
}

/// Returns a number for the current work item or, outside one, for the current task.
pub(crate) fn context() -> usize {
    match this_work() {
        0 => this_task(),
        work => work,
    }
}

/// Names a task, or a work item, that runs callbacks. Any context.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct Caller {
    #[pin]
    links: Opaque<bindings::hlist_node>,
    /// The address of the task or work item, or [`NOBODY`].
    who: Atomic<usize>,
    source: Source,
}

// SAFETY: Any thread may unlink it.
unsafe impl Send for Caller {}
// SAFETY: `links` is only used under the lock of the list.
unsafe impl Sync for Caller {}

impl Caller {
    /// Names nobody at first.
    pub(crate) fn new(source: Source) -> impl PinInit<Self> {
        pin_init!(Self {
            links: Opaque::uninit(),
            who: Atomic::new(NOBODY),
            source,
        })
        .pin_chain(|this| {
            // SAFETY: The node is new and pinned, its drop unlinks it, and the list is locked.
            unsafe { bindings::hlist_add_head(this.links.get(), &mut CALLERS.lock().0) };
            Ok(())
        })
    }

    /// Names a work item that C runs.
    pub(crate) fn set_work(&self, work: *mut bindings::work_struct) {
        self.who.store(work.addr(), Relaxed);
    }

    /// Names the current task, unless somebody is named. Success orders as taking a lock does.
    #[inline]
    pub(crate) fn try_claim(&self) -> bool {
        self.who.cmpxchg(NOBODY, this_task(), Acquire).is_ok()
    }

    /// Names nobody.
    #[inline]
    pub(crate) fn release(&self) {
        self.who.store(NOBODY, Release);
    }

    pub(crate) fn is_current(&self) -> bool {
        let who = self.who.load(Relaxed);
        who != NOBODY && (who == this_task() || who == this_work())
    }
}

#[pinned_drop]
impl PinnedDrop for Caller {
    fn drop(self: Pin<&mut Self>) {
        let _list = CALLERS.lock();
        // SAFETY: By the invariants of `Callers` the node is in the list, which is locked.
        unsafe { bindings::hlist_del(self.links.get()) };
    }
}

/// Calls `f`, which runs a consumer's code.
pub(crate) fn run<R>(source: Source, f: impl FnOnce() -> R) -> R {
    stack_pin_init!(let caller = Caller::new(source));
    caller.try_claim();
    f()
}

fn is_running(wanted: impl Fn(Source) -> bool) -> bool {
    let list = CALLERS.lock();
    // SAFETY: By the invariants of `Callers` a node starts a `Caller`, which the lock keeps alive.
    let at = |node: *mut bindings::hlist_node| unsafe { node.cast::<Caller>().as_ref() };
    // SAFETY: The node is in the list, which is locked.
    let next = |caller: &&Caller| at(unsafe { (*caller.links.get()).next });
    iter::successors(at(list.0.first), next).any(|it| wanted(it.source) && it.is_current())
}

/// Tells whether the current task is inside any callback of this crate.
pub(crate) fn in_any() -> bool {
    is_running(|source| !matches!(source, Source::Lender(_)))
}

/// Tells whether the current task is inside a callback of a client.
pub(crate) fn in_client() -> bool {
    is_running(|source| source == Source::Client)
}

/// Tells whether the current task is inside a call such as `with_raw` of `object`.
pub(crate) fn is_lent<T>(object: &T) -> bool {
    is_running(|source| source == Source::lender(object))
}

/// Tells whether the current task runs `work`. C: `current_work`.
pub(crate) fn in_work<T: ?Sized, const ID: u64>(work: &Work<T, ID>) -> bool {
    // SAFETY: A reference is a valid pointer.
    this_work() == unsafe { Work::raw_get(work) }.addr()
}
