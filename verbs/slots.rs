// SPDX-License-Identifier: GPL-2.0

//! Keeps buffers, and their DMA mappings, while the device has them.

use super::{
    mapping::Mapping,
    qp_inner::Occupancy,
    Ah,
    PostError, //
};
use crate::sys::lock_class;
use kernel::{
    prelude::*,
    sync::SpinLockIrq, //
};

/// A request with all that the device may use for it. The mapping goes before the buffer.
pub(super) struct Request<B> {
    pub(super) mapping: Mapping,
    pub(super) _ah: Option<Ah>,
    pub(super) buffer: B,
}

impl<B> Request<B> {
    pub(super) fn into_buffer(self) -> B {
        self.buffer
    }
}

struct Ring<B> {
    slots: KVVec<Option<Request<B>>>,
    next: u32,
    posted: u32,
}

// Requests are moved in and out, and never pinned.
impl<B> Unpin for Ring<B> {}

/// The requests of a send or receive queue, in the order of posting.
///
/// The lock is held across the driver's post, as not every driver serialises those. No code of the
/// consumer's runs under it.
#[pin_data]
pub(super) struct RequestSlots<B> {
    #[pin]
    ring: SpinLockIrq<Ring<B>>,
}

impl<B> RequestSlots<B> {
    pub(super) fn new(depth: u32) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
            for _ in 0..depth {
                slots.push(None, GFP_KERNEL)?;
            }
            let ring = Ring {
                slots,
                next: 0,
                posted: 0,
            };
            let (name, key) = lock_class!(c"RequestSlots::ring");
            Ok(try_pin_init!(Self {
                ring <- SpinLockIrq::new(ring, name, key),
            }))
        })
    }

    /// Has `post` hand a request to the device under the number of a slot, and then keeps it there.
    ///
    /// The buffer comes back if the queue is full or `post` fails.
    pub(super) fn post(
        &self,
        request: Request<B>,
        post: impl FnOnce(u32) -> Result,
    ) -> Result<(), PostError<B>> {
        let mut guard = self.ring.lock();
        let Ring {
            slots,
            next,
            posted,
        } = &mut *guard;
        let depth = slots.len();
        let error = match slots.get_mut(*next as usize) {
            // The completion waits for the lock, so it finds the slot filled.
            Some(slot @ None) => match post(*next) {
                Ok(()) => {
                    *slot = Some(request);
                    *posted += 1;
                    *next = if *next as usize + 1 == depth {
                        0
                    } else {
                        *next + 1
                    };
                    return Ok(());
                }
                Err(error) => error,
            },
            _ => ENOBUFS,
        };
        drop(guard);
        let buffer = request.into_buffer();
        Err(PostError { error, buffer })
    }

    /// Empties a slot.
    ///
    /// # Safety
    ///
    /// The device is done with the request in it, or else the result is never dropped.
    pub(super) unsafe fn take(&self, slot: u32) -> Option<Request<B>> {
        let mut ring = self.ring.lock();
        let request = ring.slots.get_mut(slot as usize)?.take()?;
        ring.posted -= 1;
        Some(request)
    }

    pub(super) fn occupancy(&self) -> Occupancy {
        let ring = self.ring.lock();
        Occupancy {
            depth: ring.slots.len() as u32,
            posted: ring.posted,
            next: ring.next,
        }
    }

    /// Forgets every request.
    pub(super) fn leak(&self) {
        for slot in 0..self.occupancy().depth {
            // SAFETY: The result is never dropped.
            core::mem::forget(unsafe { self.take(slot) });
        }
    }
}
