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
    static_lock_class,
    time::msecs_to_jiffies, //
};

impl<T: Transport> Ctrl<T> {
    /// # Safety
    ///
    /// Call once, before anything else knows it.
    pub(super) unsafe fn init_work(&self) {
        type Run = unsafe extern "C" fn(*mut bindings::work_struct);

        let (name, timer) = (c"nvme::Ctrl".as_char_ptr(), bindings::delayed_work_timer_fn);
        // SAFETY: The work item is unused and stays in place, and both the name and the key are static.
        let init = |work, run: Run, key| unsafe {
            bindings::init_work_with_key(work, Some(run), false, name, key)
        };
        let (raw, later) = (self.raw(), self.reconnect_work.get());
        // SAFETY: They are fields of `self`.
        let (reset, clock) = unsafe { (&raw mut (*raw).reset_work, &raw mut (*later).timer) };
        init(reset, Self::reset, static_lock_class!().as_ptr());
        init(
            later.cast(),
            Self::after_delay,
            static_lock_class!().as_ptr(),
        );
        let (flags, key) = (bindings::TIMER_IRQSAFE, static_lock_class!().as_ptr());
        // SAFETY: The same holds for the timer, which is that of a `delayed_work`.
        unsafe { bindings::timer_init_key(clock, Some(timer), flags, name, key) };
    }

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
        let (tags, operations) = (self.admin_tags.get(), const { &Self::ADMIN_OPERATIONS });
        // SAFETY: It has no tag set yet, and the operations are static.
        let made =
            unsafe { bindings::nvme_alloc_admin_tag_set(raw, tags, operations, blk::PDU_SIZE) };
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
        // SAFETY: Each caller has a controller that is new, or that has been disconnected since it was live.
        let mut connected = unsafe { setup.associate() };
        if connected.is_ok() && (self.has_failed.load(Relaxed) || !self.enter(LIVE)) {
            connected = Err(EIO.into());
        }
        if connected.is_err() {
            setup.disconnect(None);
            setup.unquiesce();
            return connected;
        }
        setup.start();
        // A failure meanwhile has either seen it live and queued a reset, or is seen here.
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
        let delay = msecs_to_jiffies(delay.saturating_mul(1000));
        let cpu = bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int;
        // SAFETY: The work is initialised, and `stop` cancels it before the controller ends.
        unsafe { bindings::queue_delayed_work_on(cpu, queue, self.reconnect_work.get(), delay) };
    }

    /// # Safety
    ///
    /// `work` is the reconnect work of one of ours, which `stop` waits for.
    unsafe extern "C" fn after_delay(work: *mut bindings::work_struct) {
        let raw = work.wrapping_byte_sub(mem::offset_of!(Self, reconnect_work));
        // SAFETY: The caller vouches for that, and the work item starts its `delayed_work`.
        let this = unsafe { Self::from_raw(raw.cast()) };
        // SAFETY: The core calls `stop` before it calls `delete`.
        this.reconnect(&mut unsafe { Setup::new(this) });
    }

    /// # Safety
    ///
    /// `work` is the reset work of one of ours, which `delete` waits for.
    unsafe extern "C" fn reset(work: *mut bindings::work_struct) {
        let offset = mem::offset_of!(bindings::nvme_ctrl, reset_work);
        let raw = work.wrapping_byte_sub(offset).cast();
        // SAFETY: The caller vouches for that.
        let this = unsafe { Self::from_raw(raw) };
        // SAFETY: It is valid until `delete` has returned.
        unsafe { bindings::nvme_stop_ctrl(raw) };
        // SAFETY: It has been live, and `delete` has not ended it.
        let mut setup = unsafe { Setup::new(this) };
        let has_failed = this.has_failed.load(Relaxed);
        if !has_failed {
            setup.quiesce();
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
        // SAFETY: It is initialised.
        unsafe { bindings::cancel_delayed_work_sync(this.reconnect_work.get()) };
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
