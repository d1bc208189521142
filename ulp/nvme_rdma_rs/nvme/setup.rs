// SPDX-License-Identifier: GPL-2.0

//! The steps that give a controller its queues, and take them away.

use super::{
    blk::*,
    *, //
};
use kernel::{
    page::PAGE_SIZE,
    sync::MutexGuard, //
};
use rdma_cm_rs::compat::EOPNOTSUPP;

/// The right to change a controller's queues. Its methods sleep.
///
/// # Invariants
///
/// The controller is valid, with its options and its admin tag set, and its `setup` is locked.
pub(super) struct Setup<'a, T: Transport> {
    ctrl: &'a Ctrl<T>,
    _guard: MutexGuard<'a, ()>,
}

/// Reads or sets a field of the controller of a [`Setup`]. It is one that only the holder of that changes,
/// itself or through the core.
macro_rules! field {
    ($setup:ident.$name:ident $(= $value:expr)?) => {
        // SAFETY: By the invariants of `Setup` the controller is valid, and no other task writes the field.
        unsafe { (*$setup.ctrl.raw()).$name $(= $value)? }
    };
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
        quiesce: nvme_quiesce_admin_queue, nvme_quiesce_io_queues;
        unquiesce: nvme_unquiesce_admin_queue, nvme_unquiesce_io_queues;
        quiesce_admin: nvme_quiesce_admin_queue;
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
        let _guard = ctrl.setup.lock();
        Self { ctrl, _guard }
    }

    /// Returns the number of queues and of tags of the I/O tag set, if there is one.
    fn io_tags(&self) -> Option<(u32, u32)> {
        let set = Some(field!(self.tagset)).filter(|it| !it.is_null())?;
        // SAFETY: It is in the controller, and only a `Setup` changes these fields.
        Some(unsafe { ((*set).nr_hw_queues, (*set).queue_depth) })
    }

    /// Connects the admin queue, enables and identifies the controller, and connects its I/O queues.
    ///
    /// # Safety
    ///
    /// It has no queues.
    pub(super) unsafe fn associate(&mut self) -> Result<(), Failure> {
        let (ctrl, raw) = (self.ctrl, self.ctrl.raw());
        // The target takes no admin command before it is enabled.
        self.quiesce_admin();
        // SAFETY: The caller vouches for the slot, and by the type invariants there is its tag set.
        unsafe { ctrl.connect_queues(0..1, QueueConfig::ADMIN, 1) }?;
        let sizes = ctrl.with_queue(0, |it| (it.capacity(), it.device().numa_node()));
        let (Capacity { depth, pages }, node) = sizes.ok_or(EINVAL)?;
        let node = node.map_or(bindings::NUMA_NO_NODE, |it| it as c_int);
        // A transfer that does not start a page touches one more.
        let sectors = (pages.max(2) - 1).saturating_mul(PAGE_SIZE as u32 >> 9);
        let sqsize = self.io_tags().map_or(ctrl.queue_size - 1, |it| it.1) as u16;
        field!(self.numa_node = node);
        field!(self.max_segments = pages);
        field!(self.max_hw_sectors = sectors);
        field!(self.sqsize = sqsize);

        // SAFETY: By the type invariants it is valid, with its admin tag set.
        let enabled = unsafe { bindings::nvme_enable_ctrl(raw) };
        ctrl.check(0, "enabling the controller", enabled)?;
        self.unquiesce_admin();
        // SAFETY: By the type invariants it is valid, with its admin tag set.
        let identified = unsafe { bindings::nvme_init_ctrl_finish(raw, false) };
        ctrl.check(0, "identifying the controller", identified)?;
        let sgls = field!(self.sgls);
        if sgls & bindings::NVME_CTRL_SGLS_KSDBDS == 0 {
            return ctrl.check(0, "asking for keyed SGLs", EOPNOTSUPP.to_errno());
        }
        if field!(self.queue_count) < 2 {
            return Ok(());
        }
        let offered = (u32::from(field!(self.sqsize)) + 1).min(field!(self.maxcmd).into());
        let offered = offered.min(bindings::NVME_RDMA_MAX_QUEUE_SIZE);
        if depth < offered {
            pr_warn!("{ctrl}: the adapter reduces the queue size from {offered} to {depth}\n");
        }
        // Data that would have to lie at an offset is exposed instead.
        let takes_data = sgls & bindings::NVME_CTRL_SGLS_SAOS != 0 && field!(self.icdoff) == 0;
        // That size is in units of 16 bytes, and includes the command's 64.
        let capsule_len = field!(self.ioccsz).saturating_sub(4).saturating_mul(16);
        let config = QueueConfig {
            depth: depth.min(offered),
            controller_id: field!(self.cntlid),
            capsule_len: if takes_data { capsule_len } else { 0 },
            ..QueueConfig::ADMIN
        };
        // SAFETY: The caller vouches that it has no I/O queues.
        unsafe { self.connect_io(config) }
    }

    /// Connects as many I/O queues as the options ask for and the target grants.
    ///
    /// # Safety
    ///
    /// It has none, and is identified.
    unsafe fn connect_io(&mut self, mut config: QueueConfig) -> Result<(), Failure> {
        let (ctrl, raw) = (self.ctrl, self.ctrl.raw());
        // SAFETY: That `atomic_t` is aligned, and C reads it so too.
        let online = unsafe { (&raw const bindings::__num_online_cpus).read_volatile() };
        let mut count = queues_for(ctrl.wanted, online.counter as u32) as c_int;
        // SAFETY: By the type invariants it is valid, with its admin tag set.
        let asked = match unsafe { bindings::nvme_set_queue_count(raw, &mut count) } {
            // The block layer keeps one tag for the Connect command, and needs another.
            0 if count < 1 || config.depth < 3 => ENOSPC.to_errno(),
            status => status,
        };
        ctrl.check(0, "asking for I/O queues", asked)?;
        let (options, count, mut layout) = (field!(self.opts), count as u32, [0; 3]);
        // SAFETY: By the type invariants the options are valid. The layout has an entry for each type.
        unsafe { bindings::nvmf_set_io_queues(options, count, layout.as_mut_ptr()) };
        let (all, sqsize) = (count + 1, (config.depth - 1) as u16);
        field!(self.queue_count = all);
        field!(self.sqsize = sqsize);
        if self.io_tags().is_none() {
            ctrl.layout.set(layout);
            let (set, operations) = (ctrl.io_tags.get(), const { &Ctrl::<T>::IO_OPERATIONS });
            let maps = 2 + u32::from(ctrl.wanted[2] > 0);
            // SAFETY: It has no such tag set yet, and the operations are static.
            let made =
                unsafe { bindings::nvme_alloc_io_tag_set(raw, set, operations, maps, PDU_SIZE) };
            ctrl.check(0, "making the block layer's queues", made)?;
        }
        let known;
        (known, config.tags) = self.io_tags().ok_or(EINVAL)?;
        let first_polled = 1 + layout[0] + layout[1];
        // SAFETY: The caller vouches for the slots, and the tag set has so many queues.
        unsafe { ctrl.connect_queues(1..1 + known.min(count), config, first_polled) }?;
        if ctrl.layout.get() == layout && known == count {
            return Ok(());
        }
        // Their number has changed. The block layer can follow that only when it has no request.
        self.drain_io();
        // SAFETY: By the type invariants it is valid, and its queues are being frozen.
        if unsafe { bindings::nvme_wait_freeze_timeout(raw) } > 0 {
            ctrl.layout.set(layout);
            // SAFETY: It has that tag set.
            unsafe { bindings::blk_mq_update_nr_hw_queues(ctrl.io_tags.get(), count as c_int) };
        }
        self.unfreeze();
        if ctrl.layout.get() != layout || self.io_tags().is_none_or(|it| it.0 != count) {
            return ctrl.check(0, "changing the number of queues", EBUSY.to_errno());
        }
        // SAFETY: These slots are still empty, and the tag set now has their queues.
        unsafe { ctrl.connect_queues(1 + known..all, config, first_polled) }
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
