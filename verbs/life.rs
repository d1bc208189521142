// SPDX-License-Identifier: GPL-2.0

//! The life cycle that queue pairs, shared receive queues and pools of regions have in common.
//!
//! Such an object is open until it is closed, which its last handle and the unloading of its
//! consumer do too. Closing only sets a flag and wakes the object's work item, which does the rest.

use crate::sys::{
    bindings,
    callback::{
        self,
        Source, //
    },
    handle::{
        Close,
        Counted, //
    },
    read_once,
    unload::{
        Consumer,
        UnloadHook, //
    },
    work::{
        Purpose,
        WorkSlot, //
    }, //
};
use core::{
    mem::ManuallyDrop,
    ops::Deref, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
    workqueue::{
        impl_has_work,
        Work,
        WorkItem, //
    }, //
};

/// What a [`Managed`] object does on its work item.
pub(crate) trait Tend: Send + Sync + Sized + 'static {
    /// The kind of workqueue that it needs.
    const PURPOSE: Purpose;

    /// Does what there is to do now. In the end, that includes [`Managed::take_hook`].
    fn tend(this: &Arc<Managed<Self>>);
}

/// A `T` with its life cycle. No `T` is generic, so all of it can outlive a consumer.
#[pin_data]
pub(crate) struct Managed<T: Tend> {
    #[pin]
    inner: T,
    closing: Atomic<bool>,
    handles: Atomic<usize>,
    /// It keeps the object, and its consumer's code. It is locked while the object is being set up.
    #[pin]
    hook: Mutex<Option<UnloadHook>>,
    #[pin]
    work: Work<Self>,
    work_slot: WorkSlot,
}

impl<T: Tend> Managed<T> {
    /// Allocates an object, whose address `inner` is given. Sleeps.
    ///
    /// Callers must be neither generic nor inlined, so that the work function is this module's code.
    pub(crate) fn new<I: PinInit<T, Error>>(
        work: impl PinInit<Work<Self>>,
        inner: impl FnOnce(*const c_void) -> I,
    ) -> Result<Arc<Self>> {
        let this = try_pin_init!(&this in Self {
            inner <- inner(this.as_ptr().cast()),
            closing: Atomic::new(false),
            handles: Atomic::new(0),
            hook <- new_mutex!(None, "Managed::hook"),
            work <- work,
            work_slot: WorkSlot::take(T::PURPOSE)?,
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Ties the object to `consumer`, and then calls `set_up`, for which the work item waits. Sleeps.
    ///
    /// If `set_up` is called and fails, the object has to be closed.
    pub(crate) fn start<R>(
        self: &Arc<Self>,
        consumer: Consumer,
        set_up: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let mut hook = self.hook.lock();
        *hook = Some(UnloadHook::new(consumer, self.clone())?);
        set_up()
    }

    /// Returns the object at an address that C was given.
    ///
    /// # Safety
    ///
    /// `object` is such an object, which outlives the result.
    #[inline(always)]
    pub(crate) unsafe fn borrow(object: *const c_void) -> ManuallyDrop<Arc<Self>> {
        // SAFETY: `new` put it in an `Arc`, and the reference that this claims is never dropped.
        ManuallyDrop::new(unsafe { Arc::from_raw(object.cast()) })
    }

    /// Returns the hook, to be dropped when no code of the consumer's can run any more. Sleeps.
    pub(crate) fn take_hook(&self) -> Option<UnloadHook> {
        self.hook.lock().take()
    }

    #[inline(always)]
    pub(crate) fn is_closing(&self) -> bool {
        read_once(&self.closing)
    }

    /// Starts the teardown, unless it has begun. Any context.
    pub(crate) fn close(self: &Arc<Self>) {
        if !self.closing.xchg(true, Full) {
            self.wake();
        }
    }

    /// Has the work item look again. Any context.
    pub(crate) fn wake(self: &Arc<Self>) {
        // It fails only if a run is pending.
        let _ = self.work_slot.queue().enqueue(self.clone());
    }

    /// Returns whether the current task runs the work item.
    pub(crate) fn in_work(&self) -> bool {
        callback::in_work(&self.work)
    }

    /// Waits for the run of the work item that is pending or under way. Sleeps.
    pub(crate) fn flush(&self) {
        // SAFETY: A reference is a valid pointer.
        let work = unsafe { Work::raw_get(&self.work) };
        // SAFETY: The work item is initialised.
        unsafe { bindings::flush_work(work) };
    }
}

impl<T: Tend> Deref for Managed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.inner
    }
}

impl_has_work! { impl{T: Tend} HasWork<Self> for Managed<T> { self.work } }

impl<T: Tend> WorkItem for Managed<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        drop(this.hook.lock());
        T::PURPOSE.run(|| callback::run(Source::Event, || T::tend(&this)));
    }
}

impl<T: Tend> Close for Managed<T> {
    fn close(self: ArcBorrow<'_, Self>) {
        Managed::close(&Arc::from(self));
    }
}

impl<T: Tend> Counted for Managed<T> {
    #[inline]
    fn handles(&self) -> &Atomic<usize> {
        &self.handles
    }
}
