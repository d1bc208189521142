// SPDX-License-Identifier: GPL-2.0

//! Keeps the buffers of a receive queue, shared or not, while the device has them.

use super::{
    mapping::{
        Mappings,
        Whereabouts, //
    },
    slots::Slots,
    PostError,
    RecvBuffer,
    RecvSegments, //
};
use crate::{
    compat::{
        SpinLockIrq,
        DMA_FROM_DEVICE,
        ENOBUFS, //
    },
    device::Device,
    sys::{
        bindings,
        lock_class, //
    },
};
use core::mem;
use kernel::prelude::*;

struct Receive<B> {
    buffer: B,
    len: u32,
}

/// The lock is held across the driver's post, as not every driver serialises those. No code of the
/// consumer's runs under it.
#[pin_data]
pub(super) struct RecvQueue<B> {
    #[pin]
    slots: SpinLockIrq<Slots<Receive<B>, Option<Mappings>>>,
    segments: u32,
}

impl<B: RecvBuffer> RecvQueue<B> {
    pub(super) fn new(depth: u32, segments: u32) -> impl PinInit<Self, Error> {
        let (name, key) = lock_class!(c"RecvQueue::slots");
        try_pin_init!(Self {
            slots <- SpinLockIrq::new(Slots::new(depth)?, name, key),
            segments,
        })
    }

    /// Maps `buffer`, has `post` hand it to the device under the number of a slot, and keeps it
    /// there. It comes back if the queue is full or `post` fails.
    ///
    /// # Safety
    ///
    /// `device` stays until the queue is empty.
    #[inline(always)]
    pub(super) unsafe fn post(
        &self,
        device: &Device,
        lkey: u32,
        mut buffer: B,
        post: impl FnOnce(u32, &[bindings::ib_sge]) -> Result,
    ) -> Result<(), PostError<B>> {
        // SAFETY: The caller keeps the device.
        let mut mappings = unsafe { Mappings::new(device, lkey, DMA_FROM_DEVICE) };
        let owner = Whereabouts::of(&buffer);
        // SAFETY: Only `buffer` is lent to the segments. After a failure the mappings drop here, and
        // otherwise a slot keeps it untouched until what is kept of them has dropped.
        let mut segments = unsafe { RecvSegments::new(&mut mappings, owner, self.segments) };
        let listed = buffer.recv_segments(&mut segments);

        let mut slots = self.slots.lock();
        let posted = listed.and_then(|()| {
            let vacancy = slots.vacancy().ok_or(ENOBUFS)?;
            post(vacancy.index(), mappings.sges()).map(|()| vacancy)
        });
        let mut vacancy = match posted {
            Ok(vacancy) => vacancy,
            Err(error) => return PostError::of(error, buffer),
        };
        // The completion waits for the lock, so it finds the slot filled.
        mappings.keep(vacancy.extra());
        let len = mappings.len();
        vacancy.fill(Receive { buffer, len });
        Ok(())
    }

    /// Empties a slot, or else the oldest. Returns its buffer, and how many bytes that takes.
    ///
    /// # Safety
    ///
    /// The device is done with the request in it.
    #[inline(always)]
    pub(super) unsafe fn take(&self, slot: Option<u32>) -> Option<(B, u32)> {
        let mut _mappings = None;
        let mut slots = self.slots.lock();
        let slot = slot.or_else(|| slots.oldest())?;
        let (Receive { buffer, len }, kept) = slots.take(slot)?;
        if kept.is_some() {
            _mappings = kept.take();
        }
        Some((buffer, len))
    }

    /// Returns how many are posted and how many fit. It waits for a post that is under way.
    pub(super) fn fill(&self) -> (u32, u32) {
        let slots = self.slots.lock();
        (slots.used(), slots.depth())
    }

    /// Forgets every request.
    pub(super) fn leak(&self) {
        let mut slots = self.slots.lock();
        while let Some((receive, kept)) = slots.oldest().and_then(|slot| slots.take(slot)) {
            mem::forget((receive, kept.take()));
        }
    }
}
