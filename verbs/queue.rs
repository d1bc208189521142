// SPDX-License-Identifier: GPL-2.0

//! Keeps buffers, and their DMA mappings, while the device has them.

use super::{
    lifecycle::Ticket,
    Ah,
    PostError, //
};
use crate::sys::{
    bindings,
    lock_class, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::SpinLockIrq, //
};

/// Bytes that are mapped for a device.
///
/// # Invariants
///
/// Unless `len` is 0, `address` is a mapping of `len` bytes in `direction` on `device`, which
/// outlives this value.
pub(super) struct Mapping {
    device: *mut bindings::ib_device,
    direction: bindings::dma_data_direction,
    pub(super) address: u64,
    pub(super) len: u32,
}

impl Mapping {
    /// # Safety
    ///
    /// `device` and `bytes` must outlive the mapping, and `bytes` must be fit for `direction`.
    pub(super) unsafe fn new(
        device: *mut bindings::ib_device,
        bytes: *mut [u8],
        direction: bindings::dma_data_direction,
    ) -> Result<Self> {
        let len = i32::try_from(bytes.len()).map_err(|_| EMSGSIZE)? as u32;
        let mut address = 0;
        if let Some(last) = bytes.len().checked_sub(1) {
            let start = bytes.cast::<c_void>();
            // SAFETY: The helper only looks at the address.
            let linear = |at: *mut c_void| unsafe { bindings::is_linear_addr(at) };
            if !linear(start) || !linear(start.wrapping_byte_add(last)) {
                return Err(EFAULT);
            }
            // SAFETY: The device is valid and the bytes are in the linear map.
            address = unsafe { bindings::ib_dma_map_single(device, start, bytes.len(), direction) };
            // SAFETY: The device is valid.
            if unsafe { bindings::ib_dma_mapping_error(device, address) } != 0 {
                return Err(ENOMEM);
            }
        }
        // INVARIANT: The bytes were just mapped, if there are any.
        Ok(Self {
            device,
            direction,
            address,
            len,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len != 0 {
            let len = self.len as usize;
            // SAFETY: By the type invariants.
            unsafe {
                bindings::ib_dma_unmap_single(self.device, self.address, len, self.direction)
            };
        }
    }
}

/// A request that is being posted or is with the device.
pub(super) struct Request<B> {
    pub(super) ticket: Ticket,
    pub(super) mapping: Option<Mapping>,
    pub(super) ah: Option<Ah>,
    pub(super) buffer: B,
}

/// The requests of a send or receive queue.
///
/// # Invariants
///
/// A slot whose index is in `free` is empty. Any other belongs to the one who took its index: the
/// caller of [`WorkQueue::insert`], and after a successful post the request's completion. `free`
/// has room for every index.
#[pin_data]
pub(super) struct WorkQueue<B> {
    slots: KVVec<UnsafeCell<Option<Request<B>>>>,
    #[pin]
    free: SpinLockIrq<KVVec<u32>>,
}

// SAFETY: Buffers are `Send`, and no other part of a request is tied to a task.
unsafe impl<B: Send> Send for WorkQueue<B> {}
// SAFETY: By the type invariants a slot has one user at a time, so buffers are only ever moved.
unsafe impl<B: Send> Sync for WorkQueue<B> {}

impl<B> WorkQueue<B> {
    pub(super) fn new(depth: u32) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
            let mut free = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
            for index in (0..depth).rev() {
                slots.push(UnsafeCell::new(None), GFP_KERNEL)?;
                free.push(index, GFP_KERNEL)?;
            }
            let (name, key) = lock_class!(c"WorkQueue::free");
            // INVARIANT: Every slot is empty and free.
            Ok(try_pin_init!(Self {
                slots,
                free <- SpinLockIrq::new(free, name, key),
            }))
        })
    }

    /// Puts `buffer` where it will stay until it completes, and lets `post` hand it to the device.
    ///
    /// The buffer comes back if the queue is full or `post` fails.
    ///
    /// # Safety
    ///
    /// `post` may use the request until it hands it to the device, and must succeed exactly if it
    /// does.
    pub(super) unsafe fn insert(
        &self,
        mut ticket: Ticket,
        buffer: B,
        post: impl FnOnce(*mut Request<B>) -> Result,
    ) -> Result<(), PostError<B>> {
        let index = self.free.lock().pop();
        let Some((index, slot)) = index.and_then(|i| Some((i, self.slots.get(i as usize)?))) else {
            let error = ENOBUFS;
            return Err(PostError { error, buffer });
        };
        ticket.index = index;
        // SAFETY: We took the index of the slot.
        let request = unsafe { &mut *slot.get() }.insert(Request {
            ticket,
            mapping: None,
            ah: None,
            buffer,
        });
        let Err(error) = post(ptr::from_mut(request)) else {
            return Ok(());
        };
        // SAFETY: The device did not get the request, so the slot is still ours.
        match unsafe { self.remove(index) } {
            Some(buffer) => Err(PostError { error, buffer }),
            // Cannot be: the slot was filled above.
            None => Ok(()),
        }
    }

    /// Unmaps and returns the buffer in a slot, and frees the slot.
    ///
    /// # Safety
    ///
    /// The caller must own the slot, and the device must be done with its request.
    pub(super) unsafe fn remove(&self, index: u32) -> Option<B> {
        let slot = self.slots.get(index as usize)?;
        // SAFETY: The caller owns the slot.
        let request = unsafe { &mut *slot.get() }.take()?;
        // INVARIANT: The slot is empty. There is room, since its index was not in `free`.
        let _ = self.free.lock().push_within_capacity(index);
        Some(request.buffer)
    }
}

/// Fails with `EFAULT` if `bytes` lie in `buffer` itself. A slot is no place for DMA: it shares
/// cache lines with its neighbours, and a deep queue is not in the linear map.
pub(super) fn check_indirect<B>(buffer: *const B, bytes: *mut [u8]) -> Result {
    if !bytes.is_empty() && bytes.addr().wrapping_sub(buffer.addr()) < size_of::<B>() {
        return Err(EFAULT);
    }
    Ok(())
}
