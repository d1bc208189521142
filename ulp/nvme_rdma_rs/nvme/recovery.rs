// SPDX-License-Identifier: GPL-2.0

//! When a controller connects and disconnects: at its start, at a reset or a failure, and at its end.
//!
//! A failure is a reset that finds the queues closed. It says no goodbye to the target, and waits for
//! `reconnect_delay`.

use super::{
    bindings::{
        nvme_ctrl_state_NVME_CTRL_CONNECTING as CONNECTING,
        nvme_ctrl_state_NVME_CTRL_LIVE as LIVE, //
    },
    *,
};
use kernel::{
    time::msecs_to_jiffies,
    workqueue::{
        impl_has_delayed_work,
        Queue,
        WorkItem, //
    },
};

impl_has_delayed_work! {
    impl{T: Transport} HasDelayedWork<Self> for Ctrl<T> { self.reconnect }
}

impl<T: Transport> WorkItem for Ctrl<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        // SAFETY: The core calls `stop`, which waits for this work, before it calls `delete`.
        this.reconnect(&mut unsafe { Setup::new(&this) });
    }
}

impl<T: Transport> Ctrl<T> {
    /// Closes all queues, since the one of `id` has failed. A live controller then reconnects.
    ///
    /// Only the first cause is logged.
    pub(crate) fn recover(&self, id: u16, why: fmt::Arguments<'_>) {
        let is_first = !self.has_failed.xchg(true, Full);
        // This comes before the closing, so that the requests which that aborts wait for new queues.
        // SAFETY: By the type invariants the state and the work can be used. The rest is used only
        // in a state before the deletion.
        unsafe { bindings::nvme_reset_ctrl(self.raw()) };
        if is_first {
            pr_err!("{}: queue {id} to {:?}: {why}\n", *self, self.target);
        }
        self.slots.iter().for_each(|slot| _ = slot.with(T::close));
    }

    fn enter(&self, state: bindings::nvme_ctrl_state) -> bool {
        // SAFETY: It is valid, and the core refuses a wrong change.
        unsafe { bindings::nvme_change_ctrl_state(self.raw(), state) }
    }

    /// Makes the controller known, and connects it. A failure leaves only the caller's reference.
    ///
    /// # Safety
    ///
    /// Call once, after `nvme_init_ctrl`. Its options are valid until this fails, or until it is freed.
    pub(super) unsafe fn start(&self) -> Result {
        let raw = self.raw();
        self.enter(CONNECTING);
        // SAFETY: It is initialised.
        to_result(unsafe { bindings::nvme_add_ctrl(raw) })?;
        let (tags, operations) = (
            self.tag_sets.get().cast(),
            const { &Self::ADMIN_OPERATIONS },
        );
        // SAFETY: It has no tag set yet, and the operations are static.
        let made =
            unsafe { bindings::nvme_alloc_admin_tag_set(raw, tags, operations, Self::PDU_SIZE) };
        let started = to_result(made).and_then(|()| {
            // SAFETY: It has that tag set, and the core deletes no controller that has not been live.
            let mut setup = unsafe { Setup::new(self) };
            let connected = self.connect(&mut setup);
            if connected.is_err() {
                // SAFETY: It has never been live, so no work of ours has been queued.
                unsafe { setup.end() };
            }
            connected.map_err(Error::from)
        });
        // SAFETY: It was added, and has no tag set.
        started.inspect_err(|_| unsafe { bindings::nvme_uninit_ctrl(raw) })
    }

    /// Makes it live, or leaves it without queues.
    fn connect(&self, setup: &mut Setup<'_, T>) -> Result<(), Failure> {
        self.has_failed.store(false, Relaxed);
        // The target takes no admin command before it is enabled.
        setup.quiesce_admin();
        let is_live = || !self.has_failed.load(Relaxed) && self.enter(LIVE);
        if let Err(failure) =
            T::associate(setup).and_then(|()| is_live().then_some(()).ok_or(EIO.into()))
        {
            setup.disconnect(None);
            setup.unquiesce();
            return Err(failure);
        }
        setup.start();
        // The lock of the state has either that failure see it live, or this see the failure.
        if self.has_failed.load(Relaxed) {
            self.recover(0, fmt!(""));
        }
        Ok(())
    }

    fn reconnect(&self, setup: &mut Setup<'_, T>) {
        let raw = self.raw();
        // SAFETY: Only the holder of the `Setup` writes the count.
        let attempts = unsafe { (*raw).nr_reconnects }.saturating_add(1);
        let connected = self.connect(setup);
        // SAFETY: Only the holder of the `Setup` writes the count.
        unsafe { (*raw).nr_reconnects = connected.map_or(attempts, |()| 0) };
        if let Err(failure) = connected {
            return self.retry(setup, failure);
        }
        pr_info!("{}: reconnected at attempt {attempts}\n", *self);
        // SAFETY: That is an `atomic_long_t` of the controller.
        unsafe { Atomic::<isize>::from_ptr((&raw mut (*raw).acc_reconnects).cast()) }
            .add(attempts as isize, Relaxed);
    }

    /// Has it connect again later, or gives it up.
    fn retry(&self, _setup: &Setup<'_, T>, Failure(status): Failure) {
        if self.state() != CONNECTING {
            return;
        }
        // SAFETY: A `Setup` shows that it is valid, with its options.
        if !unsafe { bindings::nvmf_should_reconnect(self.raw(), status) } {
            // SAFETY: It is valid, and has been live.
            unsafe { bindings::nvme_delete_ctrl(self.raw()) };
            return;
        }
        // SAFETY: A `Setup` shows that it is valid, with its options. The core sets its workqueue once.
        let (delay, queue) = unsafe { ((*(*self.raw()).opts).reconnect_delay, bindings::nvme_wq) };
        pr_info!("{}: reconnecting in {delay} seconds\n", *self);
        // SAFETY: The core outlasts this module.
        let queue = unsafe { Queue::from_raw(queue) };
        // It fails only if `stop` is cancelling the work.
        let _ = queue.enqueue_delayed(self.to_arc(), msecs_to_jiffies(delay.saturating_mul(1000)));
    }

    /// # Safety
    ///
    /// `work` is the reset work of one of ours, which `delete` waits for.
    pub(super) unsafe extern "C" fn reset(work: *mut bindings::work_struct) {
        let raw = work
            .wrapping_byte_sub(mem::offset_of!(bindings::nvme_ctrl, reset_work))
            .cast();
        // SAFETY: The caller vouches for that.
        let this = unsafe { Self::from_raw(raw) };
        // SAFETY: It is valid until `delete` has returned.
        unsafe { bindings::nvme_stop_ctrl(raw) };
        // SAFETY: It has been live, and `delete` has not ended it.
        let mut setup = unsafe { Setup::new(this) };
        let has_failed = this.has_failed.load(Relaxed);
        if !has_failed {
            setup.quiesce_admin();
            setup.quiesce_io();
        }
        setup.disconnect(Some(false));
        match this.enter(CONNECTING) {
            true if has_failed => this.retry(&setup, Failure(0)),
            true => this.reconnect(&mut setup),
            false => setup.unquiesce(),
        }
    }

    /// # Safety
    ///
    /// Only the core calls this, for one of ours.
    pub(super) unsafe extern "C" fn stop(raw: *mut bindings::nvme_ctrl) {
        // SAFETY: The caller vouches for that.
        let this = unsafe { Self::from_raw(raw) };
        // SAFETY: The field is an initialised `delayed_work`, as its type is transparent.
        if unsafe {
            bindings::cancel_delayed_work_sync(ptr::from_ref(&this.reconnect).cast_mut().cast())
        } {
            // SAFETY: The run that was pending had a reference, and will not happen.
            drop(unsafe { Arc::<Self>::from_raw(this) });
        }
    }

    /// # Safety
    ///
    /// Only the core calls this, once, for one of ours that has been live and has no namespace left.
    pub(super) unsafe extern "C" fn delete(raw: *mut bindings::nvme_ctrl) {
        // A task that changed the state before the deletion began may have yet to queue the work.
        // SAFETY: It is initialised.
        unsafe { bindings::disable_work_sync(&raw mut (*raw).reset_work) };
        // SAFETY: The caller vouches for it.
        let this = unsafe { Self::from_raw(raw) };
        // SAFETY: It has been live, and only this call ends it.
        let mut setup = unsafe { Setup::new(this) };
        setup.disconnect(Some(true));
        // SAFETY: Neither work can run any more, since the state lets no reset queue the other.
        unsafe { setup.end() };
    }
}
