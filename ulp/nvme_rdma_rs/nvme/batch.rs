// SPDX-License-Identifier: GPL-2.0

//! Connects several queues at once, and says why that has failed.

use super::{
    bindings::*,
    blk::*,
    *, //
};
use core::ops::Range;
use kernel::error::code::{
    EINVAL,
    EIO, //
};

/// An error, or a status of the target's. The core tells from it whether to try again.
#[derive(Clone, Copy)]
pub(super) struct Failure(pub(super) c_int);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.to_errno())
    }
}

impl From<Failure> for Error {
    fn from(Failure(status): Failure) -> Self {
        to_result(status).err().unwrap_or(EIO)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (error, status) = (self.0.unsigned_abs(), self.0 as u32 & NVME_SCT_SC_MASK);
        f.write_str(match (error, status) {
            (bindings::EKEYREJECTED | bindings::ENOKEY, _) if self.0 < 0 => {
                "the secret is wrong or missing"
            }
            _ if self.0 < 0 => return write!(f, "{:?}", Error::from(*self)),
            (_, NVME_SC_CONNECT_INVALID_PARAM) => "no such subsystem, or another invalid parameter",
            (_, NVME_SC_CONNECT_INVALID_HOST) => "this host is not allowed",
            (_, NVME_SC_CONNECT_CTRL_BUSY) => "the subsystem has no free controller",
            _ => return write!(f, "status {status:#x}"),
        })
    }
}

/// What the tasks that connect queues share.
struct Batch<'a, T: Transport> {
    ctrl: &'a Ctrl<T>,
    /// That of each, but for its id and whether it is polled.
    config: QueueConfig,
    first_polled: u32,
    /// The id that the next task takes.
    next: Atomic<u32>,
    status: Atomic<i32>,
}

impl<T: Transport> Batch<'_, T> {
    fn connect(&self, id: u16) -> Result<(), Failure> {
        let (ctrl, is_polled) = (self.ctrl, u32::from(id) >= self.first_polled);
        let slot = ctrl.slots.get(usize::from(id)).ok_or(EINVAL)?;
        let queue = T::connect(
            &ctrl.to_arc(),
            QueueConfig {
                id,
                is_polled,
                ..self.config
            },
        )?;
        // SAFETY: By the contract of `connect_queues` the slot is empty, and this task's alone.
        unsafe { *slot.queue.get() = Some(queue) };
        slot.stage.store(CONNECTED, Release);
        let status = match id {
            // SAFETY: By that contract the controller is valid, and has this tag set.
            0 => unsafe { nvmf_connect_admin_queue(ctrl.raw()) },
            // SAFETY: By that contract the controller is valid, and has this tag set.
            _ => unsafe { nvmf_connect_io_queue(ctrl.raw(), id) },
        };
        ctrl.check(id, "the Connect command", status)?;
        slot.stage.store(LIVE, Release);
        Ok(())
    }

    /// # Safety
    ///
    /// `data` is the batch of a call of `connect_queues`, which has another queue.
    unsafe extern "C" fn connect_next(data: *mut c_void, _cookie: async_cookie_t) {
        // SAFETY: The caller vouches for that.
        let this = unsafe { &*data.cast::<Self>() };
        match this.connect(this.next.fetch_add(1, Relaxed) as u16) {
            Ok(()) => {}
            // The failure of one aborts the others, which must not hide its status.
            Err(Failure(status))
                if status > 0 && status as u32 & NVME_SCT_MASK == NVME_SCT_PATH =>
            {
                let _ = this.status.cmpxchg(0, status, Relaxed);
            }
            Err(Failure(status)) => this.status.store(status, Relaxed),
        }
    }
}

impl<T: Transport> Ctrl<T> {
    /// Fails the queue of `id`, unless `step` has succeeded.
    pub(super) fn check(&self, id: u16, step: &str, status: c_int) -> Result<(), Failure> {
        if status == 0 {
            return Ok(());
        }
        let failure = Failure(status);
        self.with_queue(id, |it| it.fail(fmt!("{step} has failed: {failure}")));
        Err(failure)
    }

    /// # Safety
    ///
    /// The caller has its [`Setup`]. The slots of `ids` are empty, and the block layer has those queues.
    pub(super) unsafe fn connect_queues(
        &self,
        ids: Range<u32>,
        config: QueueConfig,
        first_polled: u32,
    ) -> Result<(), Failure> {
        let (ctrl, next, status) = (self, Atomic::new(ids.start), Atomic::new(0));
        let batch = Batch {
            ctrl,
            config,
            first_polled,
            next,
            status,
        };
        let data = ptr::from_ref(&batch).cast_mut().cast();
        let (run, domain) = (Batch::<T>::connect_next, Opaque::<async_domain>::zeroed());
        // SAFETY: The list starts the domain, which stays in place.
        unsafe { INIT_LIST_HEAD(domain.get().cast()) };
        for _ in ids.clone().skip(1) {
            // SAFETY: Both outlast the wait below.
            unsafe { async_schedule_node_domain(Some(run), data, NUMA_NO_NODE, domain.get()) };
        }
        if !ids.is_empty() {
            // SAFETY: One queue is left for this task, so that a signal can end the wait for a lone one.
            unsafe { run(data, 0) };
        }
        // SAFETY: The domain is initialised.
        unsafe { async_synchronize_full_domain(domain.get()) };
        let status = batch.status.load(Relaxed);
        (status == 0).then_some(()).ok_or(Failure(status))
    }
}
