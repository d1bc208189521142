// SPDX-License-Identifier: GPL-2.0

//! Keeps the buffers of a receive queue, shared or not, while the device has them.

use super::{
    mapping::{
        Mappings,
        Sges,
        Whereabouts, //
    },
    slots::Slots,
    Completion,
    PostError,
    RecvBuffer,
    RecvSegments, //
};
use crate::{
    device::Device,
    sys::lock_class, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::SpinLockIrq, //
};

/// The mappings go before the buffer.
struct Receive<B> {
    mappings: Mappings,
    buffer: B,
}

impl<B> Receive<B> {
    fn into_buffer(self) -> B {
        self.buffer
    }
}

/// The lock is held across the driver's post, as not every driver serialises those. No code of the
/// consumer's runs under it.
#[pin_data]
pub(super) struct RecvQueue<B> {
    #[pin]
    slots: SpinLockIrq<Slots<Receive<B>>>,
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
    pub(super) unsafe fn post(
        &self,
        device: &Device,
        lkey: u32,
        mut buffer: B,
        post: impl FnOnce(u32, Sges) -> Result,
    ) -> Result<(), PostError<B>> {
        // SAFETY: Only `buffer` is lent to the segments, and a `Receive` keeps it untouched until
        // the mappings have dropped. The caller keeps the device.
        let mut segments =
            unsafe { RecvSegments::new(device, Whereabouts::of(&buffer), self.segments) };
        let listed = buffer.recv_segments(&mut segments);
        let mappings = segments.finish();
        let sges = mappings.sges(lkey);
        let receive = Receive { mappings, buffer };

        let mut slots = self.slots.lock();
        let posted = listed.and_then(|()| {
            let vacancy = slots.vacancy().ok_or(ENOBUFS)?;
            post(vacancy.index(), sges).map(|()| vacancy)
        });
        match posted {
            // The completion waits for the lock, so it finds the slot filled.
            Ok(vacancy) => vacancy.fill(receive),
            Err(error) => {
                drop(slots);
                let buffer = receive.into_buffer();
                return Err(PostError { error, buffer });
            }
        }
        Ok(())
    }

    /// Empties a slot, and limits `completion` to its buffer.
    ///
    /// # Safety
    ///
    /// The device is done with the request in it.
    pub(super) unsafe fn take(&self, slot: u32, completion: Completion) -> Option<(B, Completion)> {
        let receive = self.slots.lock().take(slot)?;
        let completion = completion.within(receive.mappings.len());
        Some((receive.into_buffer(), completion))
    }

    /// # Safety
    ///
    /// The device is done with every request.
    pub(super) unsafe fn take_oldest(&self) -> Option<B> {
        let receive = self.slots.lock().take_oldest()?;
        Some(receive.into_buffer())
    }

    /// Returns how many are posted and how many fit. It waits for a post that is under way.
    pub(super) fn fill(&self) -> (u32, u32) {
        let slots = self.slots.lock();
        (slots.used(), slots.depth())
    }

    /// Forgets every request.
    pub(super) fn leak(&self) {
        let mut slots = self.slots.lock();
        while let Some(receive) = slots.take_oldest() {
            mem::forget(receive);
        }
    }
}
