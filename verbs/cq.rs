// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    deferred::Deferred,
    pd::Owner,
    Limits, //
};
use crate::{
    device::{
        Device,
        DeviceRef, //
    },
    sys::bindings, //
};
use core::ptr;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    ModuleMetadata, //
};

/// Where a completion queue calls its handlers, as `enum ib_poll_context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PollContext {
    /// In a softirq. Handlers must not sleep.
    Softirq,
    /// On a workqueue, on the CPU that took the interrupt. Handlers may sleep.
    Workqueue,
    /// On an unbound workqueue. Handlers may sleep.
    UnboundWorkqueue,
    /// In [`Cq::poll`], and in the task that drains one of its queue pairs.
    Direct,
}

/// The arguments of `ib_alloc_cq`. Its methods work in any context.
#[derive(Clone, Copy)]
#[must_use]
pub struct CqInit {
    entries: u32,
    vector: u32,
    poll_context: PollContext,
}

impl CqInit {
    /// Describes a queue of `entries` on vector 0 that is polled from a workqueue.
    ///
    /// Each queue pair takes as many entries as it is deep, so the queue cannot overflow.
    pub fn new(entries: u32) -> Self {
        Self {
            entries,
            vector: 0,
            poll_context: PollContext::Workqueue,
        }
    }

    /// Sets `comp_vector`, which must be below [`Limits::completion_vectors`].
    pub fn vector(self, vector: u32) -> Self {
        Self { vector, ..self }
    }

    /// Sets `poll_ctx`.
    pub fn poll_context(self, poll_context: PollContext) -> Self {
        Self {
            poll_context,
            ..self
        }
    }
}

/// # Invariants
///
/// `raw` is a completion queue of `owner.device` that this value owns. Each queue pair that uses
/// it holds a [`Reservation`].
struct Queue {
    raw: *mut bindings::ib_cq,
    poll_context: PollContext,
    unreserved: Atomic<u32>,
    owner: Owner,
}

// SAFETY: A completion queue can be freed by any task.
unsafe impl Send for Queue {}
// SAFETY: Drivers serialise polling, and the rest is immutable or atomic.
unsafe impl Sync for Queue {}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: By the type invariants it is ours and no queue pair uses it.
        unsafe { bindings::ib_free_cq(self.raw) };
    }
}

/// A counted handle to a completion queue, `struct ib_cq`.
///
/// Queue pairs with different handlers may share one. Everything but [`Cq::new`] works in any
/// context.
#[derive(Clone)]
pub struct Cq(Deferred<Queue>);

impl Cq {
    /// Allocates a completion queue, as `ib_alloc_cq` does.
    ///
    /// `rdma resource` shows it under the name of the module `M`. Sleeps. Fails with `EINVAL` for
    /// no entries or beyond the device's [`Limits`], and otherwise as [`Pd::new`] does.
    ///
    /// [`Pd::new`]: super::Pd::new
    pub fn new<M: ModuleMetadata>(device: &Device, init: CqInit) -> Result<Self> {
        Self::create(device, M::NAME, init)
    }

    #[inline(never)]
    fn create(device: &Device, name: &CStr, init: CqInit) -> Result<Self> {
        let owner = Owner::new(device, name)?;
        let limits = Limits::of(device);
        if !(1..=limits.max_cqe).contains(&init.entries) || init.vector >= limits.completion_vectors
        {
            return Err(EINVAL);
        }
        let context = match init.poll_context {
            PollContext::Softirq => bindings::ib_poll_context_IB_POLL_SOFTIRQ,
            PollContext::Workqueue => bindings::ib_poll_context_IB_POLL_WORKQUEUE,
            PollContext::UnboundWorkqueue => bindings::ib_poll_context_IB_POLL_UNBOUND_WORKQUEUE,
            PollContext::Direct => bindings::ib_poll_context_IB_POLL_DIRECT,
        };
        let (entries, vector) = (init.entries.try_into()?, init.vector.try_into()?);
        let (device, name) = (device.as_ptr(), owner.name.as_char_ptr());
        // SAFETY: The device is registered and has kernel verbs. The name outlives the queue.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_alloc_cq(device, ptr::null_mut(), entries, vector, context, name)
        })?;
        // INVARIANT: `raw` was just allocated.
        Deferred::new(Queue {
            raw,
            poll_context: init.poll_context,
            unreserved: Atomic::new(init.entries),
            owner,
        })
        .map(Self)
    }

    /// Calls the handlers of up to `budget` completions and returns how many there were, as
    /// `ib_process_cq_direct` does.
    ///
    /// Fails with `EINVAL` unless the queue is [`PollContext::Direct`].
    pub fn poll(&self, budget: u16) -> Result<usize> {
        if self.0.poll_context != PollContext::Direct {
            return Err(EINVAL);
        }
        if budget == 0 {
            return Ok(0);
        }
        // SAFETY: The queue is valid and is polled directly.
        Ok(unsafe { bindings::ib_process_cq_direct(self.0.raw, budget.into()) }.try_into()?)
    }

    /// Returns the device, `cq->device`.
    pub fn device(&self) -> &DeviceRef {
        &self.0.owner.device
    }

    /// Returns the `struct ib_cq`, which is valid while `self` lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.as_ptr().cast()
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::ib_cq {
        self.0.raw
    }

    /// Returns the address of the work item that calls the handlers, if one does.
    pub(super) fn work_address(&self) -> usize {
        // SAFETY: The queue is valid.
        unsafe { bindings::ib_cq_work(self.0.raw) }.addr()
    }

    /// Sets `entries` aside for one work queue, or fails with `ENOSPC`.
    pub(super) fn reserve(&self, entries: u32) -> Result<Reservation> {
        let unreserved = &self.0.unreserved;
        let mut old = unreserved.load(Relaxed);
        while let Err(now) =
            unreserved.cmpxchg(old, old.checked_sub(entries).ok_or(ENOSPC)?, Relaxed)
        {
            old = now;
        }
        Ok(Reservation {
            cq: self.clone(),
            entries,
        })
    }
}

/// Room in a completion queue. An overflow would lose completions, and their buffers with them.
pub(super) struct Reservation {
    pub(super) cq: Cq,
    entries: u32,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.cq.0.unreserved.add(self.entries, Relaxed);
    }
}
