// SPDX-License-Identifier: GPL-2.0

//! The steps that give a controller its queues, and take them away.

use super::{
    blk::*,
    *, //
};
use core::ops::Range;
use kernel::sync::MutexGuard;

/// An error, or a status of the target's. The core tells from it whether to try again.
#[derive(Clone, Copy)]
pub(crate) struct Failure(pub(super) c_int);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.to_errno())
    }
}

impl From<Failure> for Error {
    fn from(Failure(status): Failure) -> Self {
        if status < 0 {
            Self::from_errno(status)
        } else {
            EIO
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use bindings::*;

        f.write_str(
            match (self.0.unsigned_abs(), self.0 as u32 & NVME_SCT_SC_MASK) {
                (EKEYREJECTED | ENOKEY, _) if self.0 < 0 => "the secret is wrong or missing",
                _ if self.0 < 0 => return write!(f, "{:?}", Error::from(*self)),
                (_, NVME_SC_CONNECT_INVALID_PARAM) => {
                    "no such subsystem, or another invalid parameter"
                }
                (_, NVME_SC_CONNECT_INVALID_HOST) => "this host is not allowed",
                (_, NVME_SC_CONNECT_CTRL_BUSY) => "the subsystem has no free controller",
                (_, status) => return write!(f, "status {status:#x}"),
            },
        )
    }
}

/// What the options and the target allow the I/O queues.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub(crate) controller_id: u16,
    /// The most entries of each, or nothing if the controller is to have none.
    pub(crate) depth: Option<u32>,
    /// The most data in a command's capsule.
    pub(crate) capsule_len: u32,
    pub(crate) takes_keys: bool,
}

/// What the block layer expects of a queue.
#[derive(Clone, Copy)]
pub(crate) struct QueueConfig {
    pub(crate) id: u16,
    /// Each tag is below this. It is fixed at the first connect, and so can exceed a later depth.
    pub(crate) tags: u32,
    pub(crate) is_polled: bool,
}

/// Makes a queue. It may sleep, and is called for several at once.
type Maker<'a, T> = &'a (dyn Fn(QueueConfig) -> Result<T> + Sync);

/// The right to change a controller's queues. Its methods sleep.
///
/// # Invariants
///
/// The controller is valid, with its options and its admin tag set, and its `setup` is locked.
pub(crate) struct Setup<'a, T: Transport> {
    ctrl: &'a Ctrl<T>,
    _guard: MutexGuard<'a, ()>,
}

/// What the tasks that connect several queues share.
struct Batch<'a, T: Transport> {
    ctrl: &'a Ctrl<T>,
    make: Maker<'a, T>,
    /// The id that the next task takes.
    next: Atomic<u32>,
    tags: u32,
    first_polled: u32,
    /// That of the first failure.
    status: Atomic<i32>,
}

impl<T: Transport> Batch<'_, T> {
    /// # Safety
    ///
    /// `data` is a `Batch`, which the controller's [`Setup`] waits for. The controller has a tag set for
    /// each queue that is taken.
    unsafe extern "C" fn connect_next(data: *mut c_void, _cookie: bindings::async_cookie_t) {
        // SAFETY: The caller vouches for that.
        let &Self {
            ctrl,
            make,
            ref next,
            tags,
            first_polled,
            ref status,
        } = unsafe { &*data.cast() };
        let id = next.fetch_add(1, Relaxed) as u16;
        let connect = || {
            let slot = ctrl
                .slots
                .get(usize::from(id))
                .filter(|it| it.stage.load(Relaxed) == EMPTY)
                .ok_or(EINVAL)?;
            let queue = make(QueueConfig {
                id,
                tags,
                is_polled: u32::from(id) >= first_polled,
            })?;
            // SAFETY: The slot is empty, and the `Setup` has left it to this task alone.
            unsafe { *slot.queue.get() = Some(queue) };
            slot.stage.store(CONNECTED, Release);
            let connected = match id {
                // SAFETY: The controller is valid, and has this tag set.
                0 => unsafe { bindings::nvmf_connect_admin_queue(ctrl.raw()) },
                // SAFETY: The controller is valid, and has this tag set.
                _ => unsafe { bindings::nvmf_connect_io_queue(ctrl.raw(), id) },
            };
            ctrl.check(id, "the Connect command", connected)
                .map(|()| slot.stage.store(LIVE, Release))
        };
        if let Err(Failure(failure)) = connect() {
            let _ = status.cmpxchg(0, failure, Relaxed);
        }
    }
}

impl<T: Transport> Ctrl<T> {
    /// Fails the queue of `id`, unless `step` has succeeded.
    fn check(&self, id: u16, step: &str, status: c_int) -> Result<(), Failure> {
        if status == 0 {
            return Ok(());
        }
        self.with_queue(id, |it| {
            it.fail(fmt!("{step} has failed: {}", Failure(status)))
        });
        Err(Failure(status))
    }
}

/// Defines methods that only call functions of the core's, which need no more than the type invariants.
macro_rules! steps {
    ($($name:ident: $($function:ident),+;)*) => {$(
        pub(super) fn $name(&self) {$(
            // SAFETY: By the type invariants it is valid, with its admin tag set.
            unsafe { bindings::$function(self.ctrl.raw()) };
        )+}
    )*};
}

impl<'a, T: Transport> Setup<'a, T> {
    steps! {
        quiesce_admin: nvme_quiesce_admin_queue;
        quiesce_io: nvme_quiesce_io_queues;
        unquiesce: nvme_unquiesce_admin_queue, nvme_unquiesce_io_queues;
        unquiesce_admin: nvme_unquiesce_admin_queue;
        start: nvme_start_ctrl;
        stop_keep_alive: nvme_stop_keep_alive;
        drain_io: nvme_start_freeze, nvme_unquiesce_io_queues;
        unfreeze: nvme_unfreeze;
    }

    /// # Safety
    ///
    /// The controller has its admin tag set, and only the result can end it during `'a`.
    pub(super) unsafe fn new(ctrl: &'a Ctrl<T>) -> Self {
        // INVARIANT: The core frees it only after its end.
        Self {
            ctrl,
            _guard: ctrl.setup.lock(),
        }
    }

    pub(crate) fn ctrl(&self) -> Arc<Ctrl<T>> {
        self.ctrl.to_arc()
    }

    /// Returns the number of queues and of tags of the I/O tag set, if there is one.
    fn io_tags(&self) -> Option<(u32, u32)> {
        // SAFETY: By the type invariants it is valid, and only a `Setup` changes that pointer.
        let set = Some(unsafe { (*self.ctrl.raw()).tagset }).filter(|it| !it.is_null())?;
        // SAFETY: It is in the controller, and only a `Setup` changes these fields.
        Some(unsafe { ((*set).nr_hw_queues, (*set).queue_depth) })
    }

    /// Connects those queues, all at once. The block layer has each of them.
    fn connect(
        &mut self,
        ids: Range<u32>,
        tags: u32,
        first_polled: u32,
        make: Maker<'_, T>,
    ) -> Result<(), Failure> {
        let (ctrl, next, status) = (self.ctrl, Atomic::new(ids.start), Atomic::new(0));
        let batch = Batch {
            ctrl,
            make,
            next,
            tags,
            first_polled,
            status,
        };
        let (data, run) = (
            ptr::from_ref(&batch).cast_mut().cast(),
            Batch::<T>::connect_next,
        );
        let domain = Opaque::<bindings::async_domain>::zeroed();
        // SAFETY: The list starts the domain, which stays in place.
        unsafe { bindings::INIT_LIST_HEAD(domain.get().cast()) };
        for _ in ids.clone().skip(1) {
            // SAFETY: Both outlast the wait below.
            unsafe {
                bindings::async_schedule_node_domain(
                    Some(run),
                    data,
                    bindings::NUMA_NO_NODE,
                    domain.get(),
                )
            };
        }
        if !ids.is_empty() {
            // SAFETY: It is such a batch. This task takes a queue too, so that a signal can end its wait.
            unsafe { run(data, 0) };
        }
        // SAFETY: The domain is initialised.
        unsafe { bindings::async_synchronize_full_domain(domain.get()) };
        match batch.status.load(Relaxed) {
            0 => Ok(()),
            status => Err(Failure(status)),
        }
    }

    /// Connects the admin queue, and returns it.
    pub(crate) fn connect_admin(&mut self, make: Maker<'_, T>) -> Result<&T, Failure> {
        self.connect(0..1, bindings::NVME_AQ_DEPTH, 1, make)?;
        // SAFETY: The result borrows this `Setup`.
        let queue = self.ctrl.slots.first().and_then(|it| unsafe { it.get() });
        Ok(queue.ok_or(EINVAL)?.0)
    }

    /// Enables and identifies the controller, for transfers that touch up to `pages` pages.
    pub(crate) fn enable(&mut self, pages: u32, node: Option<u32>) -> Result<Offer, Failure> {
        let (ctrl, raw) = (self.ctrl, self.ctrl.raw());
        // A transfer need not start a page.
        let sectors = pages
            .max(2)
            .saturating_sub(1)
            .saturating_mul(kernel::page::PAGE_SIZE as u32 >> 9);
        let node = node
            .filter(|&it| it < bindings::MAX_NUMNODES)
            .map_or(bindings::NUMA_NO_NODE, |it| it as c_int);
        // SAFETY: By the type invariants it has its options.
        let wanted = || unsafe { (*(*raw).opts).queue_size } as u32 - 1;
        let sqsize = self.io_tags().map_or_else(wanted, |(_, tags)| tags) as u16;
        // SAFETY: By the type invariants it is valid, and these fields are the transport's to set.
        unsafe {
            (
                (*raw).max_segments,
                (*raw).max_hw_sectors,
                (*raw).sqsize,
                (*raw).numa_node,
            ) = (pages, sectors, sqsize, node)
        };
        // SAFETY: By the type invariants it is valid, with its admin tag set.
        ctrl.check(0, "enabling the controller", unsafe {
            bindings::nvme_enable_ctrl(raw)
        })?;
        self.unquiesce_admin();
        // SAFETY: By the type invariants it is valid, with its admin tag set.
        ctrl.check(0, "identifying the controller", unsafe {
            bindings::nvme_init_ctrl_finish(raw, false)
        })?;
        // SAFETY: By the type invariants it is valid, and only calls of a `Setup` change these fields.
        let (controller_id, count, sqsize, most) = unsafe {
            (
                (*raw).cntlid,
                (*raw).queue_count,
                (*raw).sqsize,
                (*raw).maxcmd,
            )
        };
        // SAFETY: By the type invariants it is valid, and only calls of a `Setup` change these fields.
        let (sgls, offset, capsule) = unsafe { ((*raw).sgls, (*raw).icdoff, (*raw).ioccsz) };
        // Data that would have to lie at an offset is exposed instead.
        let takes_data = sgls & bindings::NVME_CTRL_SGLS_SAOS != 0 && offset == 0;
        Ok(Offer {
            controller_id,
            depth: (count > 1).then_some(u32::min(u32::from(sqsize) + 1, most.into())),
            // It counts 16 bytes each, and includes the command.
            capsule_len: capsule.saturating_sub(4).saturating_mul(16) * u32::from(takes_data),
            takes_keys: sgls & bindings::NVME_CTRL_SGLS_KSDBDS != 0,
        })
    }

    /// Connects as many I/O queues as the options ask for and the target grants, each of `depth` entries.
    pub(crate) fn connect_io(&mut self, depth: u32, make: Maker<'_, T>) -> Result<(), Failure> {
        let (ctrl, raw) = (self.ctrl, self.ctrl.raw());
        // SAFETY: By the type invariants it has its options.
        let options = unsafe { (*raw).opts };
        // SAFETY: They are valid, and these do not change.
        let wanted = unsafe {
            [
                (*options).nr_io_queues,
                (*options).nr_write_queues,
                (*options).nr_poll_queues,
            ]
        };
        // SAFETY: That `atomic_t` is aligned, and C reads it so too.
        let online = unsafe { (&raw const bindings::__num_online_cpus).read_volatile() };
        let cpus = online.counter as u32;
        let mut count = wanted.iter().map(|it| cpus.min(*it) as c_int).sum();
        // SAFETY: By the type invariants it is valid, with its admin tag set.
        let asked = unsafe { bindings::nvme_set_queue_count(raw, &mut count) };
        let asked = if asked == 0 && (count < 1 || depth < 3) {
            ENOSPC.to_errno()
        } else {
            asked
        };
        ctrl.check(0, "asking for I/O queues", asked)?;
        let (count, mut layout) = (count as u32, [0; 3]);
        // SAFETY: The options are valid, and the layout has an entry for each type.
        unsafe { bindings::nvmf_set_io_queues(options, count, layout.as_mut_ptr()) };
        // SAFETY: By the type invariants it is valid, and these fields are the transport's to set.
        unsafe { ((*raw).queue_count, (*raw).sqsize) = (count + 1, (depth - 1) as u16) };
        // SAFETY: By the invariants of `Ctrl` it is this value's. The reference ends before the block layer reads it.
        let set_layout = || mem::replace(unsafe { &mut *ctrl.layout.get() }, layout);
        if self.io_tags().is_none() {
            set_layout();
            let set = ctrl
                .tag_sets
                .get()
                .cast::<bindings::blk_mq_tag_set>()
                .wrapping_add(1);
            let (operations, maps) = (
                const { &Ctrl::<T>::IO_OPERATIONS },
                2 + u32::from(wanted[2] > 0),
            );
            // SAFETY: It has no such tag set yet, and the operations are static.
            let made = unsafe {
                bindings::nvme_alloc_io_tag_set(raw, set, operations, maps, Ctrl::<T>::PDU_SIZE)
            };
            ctrl.check(0, "making the block layer's queues", made)?;
        }
        let (known, tags) = self.io_tags().ok_or(EINVAL)?;
        let first_polled = 1 + layout[0] + layout[1];
        self.connect(1..1 + known.min(count), tags, first_polled, make)?;
        // SAFETY: By the invariants of `Ctrl` it is this value's.
        if unsafe { *ctrl.layout.get() } == layout && known == count {
            return Ok(());
        }
        // Their number has changed. The block layer can follow that only when it has no request.
        self.drain_io();
        // SAFETY: By the type invariants it is valid, and its queues are being frozen.
        let is_drained = unsafe { bindings::nvme_wait_freeze_timeout(raw) } > 0;
        if is_drained {
            set_layout();
            // SAFETY: It has that tag set.
            unsafe { bindings::blk_mq_update_nr_hw_queues((*raw).tagset, count as c_int) };
        }
        self.unfreeze();
        let now = self
            .io_tags()
            .map(|it| it.0)
            .filter(|&it| is_drained && it == count);
        ctrl.check(
            0,
            "changing the number of queues",
            now.map_or(EBUSY.to_errno(), |_| 0),
        )?;
        self.connect(1 + known..1 + count, tags, first_polled, make)
    }

    /// Drops the queues that `slots` have, and with them each request.
    fn remove(&mut self, slots: &[Slot<T>]) {
        let used = slots
            .iter()
            .filter(|it| it.stage.xchg(EMPTY, Relaxed) != EMPTY);
        if used.count() > 0 {
            // SAFETY: It has no preconditions.
            unsafe { bindings::synchronize_rcu() };
        }
        // SAFETY: They have been empty for a grace period, so by their invariants they are this value's.
        let queues = || slots.iter().map(|it| unsafe { &mut *it.queue.get() });
        queues().flatten().for_each(|it| it.close());
        queues().for_each(|it| *it = None);
    }

    /// Drops all queues. With `shutdown`, a target that still answers is first told to reset or to shut down.
    pub(super) fn disconnect(&mut self, shutdown: Option<bool>) {
        let (ctrl, Some((admin, io))) = (self.ctrl, self.ctrl.slots.split_at_checked(1)) else {
            return;
        };
        self.stop_keep_alive();
        self.remove(io);
        let is_live = admin.iter().any(|it| it.stage.load(Relaxed) == LIVE);
        if let Some(shutdown) = shutdown.filter(|_| is_live && !ctrl.has_failed.load(Relaxed)) {
            // SAFETY: By the type invariants it is valid, with its admin tag set.
            unsafe { bindings::nvme_disable_ctrl(ctrl.raw(), shutdown) };
        }
        self.remove(admin);
    }

    /// Frees the tag sets of a controller that has no queues.
    ///
    /// # Safety
    ///
    /// It has no namespace, and no further `Setup` is made.
    pub(super) unsafe fn end(self) {
        let (raw, has_io) = (self.ctrl.raw(), self.io_tags().is_some());
        self.unquiesce();
        drop(self);
        // An event that came with the end may have queued the core's work once more.
        // SAFETY: It is valid until the caller gives it up.
        unsafe { bindings::nvme_stop_ctrl(raw) };
        if has_io {
            // SAFETY: It has that tag set, which nothing uses any more.
            unsafe { bindings::nvme_remove_io_tag_set(raw) };
        }
        // SAFETY: It has that tag set, which no `Setup` needs any more.
        unsafe { bindings::nvme_remove_admin_tag_set(raw) };
    }
}
