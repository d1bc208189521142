// SPDX-License-Identifier: GPL-2.0

//! Maps memory for DMA.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::bounce::Bounce;
use crate::{
    compat::Direction,
    device::Device,
    sys::bindings, //
};
use core::{
    mem::{
        ManuallyDrop,
        MaybeUninit, //
    },
    ptr,
    slice, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The most segments of one send or receive.
const MAX_SEGMENTS: usize = 8;

/// Returns whether `bytes`, which are not empty, are in the kernel's linear map.
pub(super) fn is_linear(bytes: *const [u8]) -> bool {
    let start = bytes.cast::<c_void>();
    // SAFETY: The helper only looks at the address.
    let linear = |at: *const c_void| unsafe { bindings::is_linear_addr(at) };
    let last = start.wrapping_byte_add(bytes.len().wrapping_sub(1));
    linear(start) && (start.addr() / PAGE_SIZE == last.addr() / PAGE_SIZE || linear(last))
}

/// Returns the DMA address of `bytes`, as `ib_dma_map_single` does.
///
/// # Safety
///
/// `device` is valid, and `bytes` are not empty and are fit for `direction` until their unmapping.
pub(super) unsafe fn map(
    device: *mut bindings::ib_device,
    bytes: *mut [u8],
    direction: Direction,
) -> Result<u64> {
    if !is_linear(bytes) {
        return Err(EFAULT);
    }
    // SAFETY: The caller vouches for the device, and the bytes are in the linear map.
    let address =
        unsafe { bindings::ib_dma_map_single(device, bytes.cast(), bytes.len(), direction) };
    // SAFETY: The caller vouches for the device.
    match unsafe { bindings::ib_dma_mapping_error(device, address) } {
        0 => Ok(address),
        _ => Err(ENOMEM),
    }
}

/// Returns the size of a cache line if the DMA of `device` is not coherent, and otherwise 1.
///
/// # Safety
///
/// `device` is valid.
#[inline]
pub(super) unsafe fn cache_line(device: *mut bindings::ib_device) -> u32 {
    // SAFETY: The caller vouches for the device.
    unsafe { bindings::ib_dma_cache_line(device) }
}

/// What gives a segment back to the CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Undo {
    Nothing,
    Unmap,
    /// It is part of a mapping in both directions, which stays.
    Sync,
}

/// The segments of one request, while the device has them. None is empty: to some devices that
/// means 2 GiB.
///
/// It is dear to move, so it stays on the poster's stack unless it has something to undo.
///
/// # Invariants
///
/// `device` outlives this value. The first `count` of `list` are initialised. Each is mapped on the
/// device as its `undo` says, which for [`Undo::Unmap`] is in `direction`. Each of `bounces` is of
/// such a segment, and drops when that is undone.
pub(super) struct Mappings {
    device: *mut bindings::ib_device,
    direction: Direction,
    lkey: u32,
    count: u32,
    len: u32,
    undo: [Undo; MAX_SEGMENTS],
    list: [MaybeUninit<bindings::ib_sge>; MAX_SEGMENTS],
    bounces: ManuallyDrop<Option<KBox<Bounce>>>,
}

// SAFETY: Any task may unmap.
unsafe impl Send for Mappings {}

impl Mappings {
    const NO_UNDO: [Undo; MAX_SEGMENTS] = [Undo::Nothing; MAX_SEGMENTS];

    /// # Safety
    ///
    /// `device` outlives the result, and what [`Self::keep`] makes of it.
    #[inline]
    pub(super) unsafe fn new(device: &Device, lkey: u32, direction: Direction) -> Self {
        Self {
            device: device.as_ptr(),
            direction,
            lkey,
            count: 0,
            len: 0,
            undo: Self::NO_UNDO,
            list: [MaybeUninit::uninit(); MAX_SEGMENTS],
            bounces: ManuallyDrop::new(None),
        }
    }

    /// Keeps `bounce`, whose bytes are those of a segment with [`Undo::Unmap`], until that is undone.
    pub(super) fn hold(&mut self, mut bounce: KBox<Bounce>) {
        bounce.next = self.bounces.take();
        *self.bounces = Some(bounce);
    }

    /// Adds a segment of `len` bytes, which `locate` gives to the device.
    ///
    /// Fails with `E2BIG` if it already has `most`, and with `EMSGSIZE` from 2 GiB in all.
    ///
    /// # Safety
    ///
    /// `locate` returns the address of a mapping that meets the type invariants and outlives `self`.
    #[inline(always)]
    pub(super) unsafe fn push(
        &mut self,
        len: usize,
        most: u32,
        locate: impl FnOnce(*mut bindings::ib_device, Direction) -> Result<(u64, Undo)>,
    ) -> Result {
        let at = self.count as usize;
        if at >= MAX_SEGMENTS || self.count >= most {
            return Err(E2BIG);
        }
        let total = i32::try_from(len.saturating_add(self.len as usize)).map_err(|_| EMSGSIZE)?;
        let (addr, undo) = locate(self.device, self.direction)?;
        let (length, lkey) = (len as u32, self.lkey);
        self.list[at].write(bindings::ib_sge { addr, length, lkey });
        self.undo[at] = undo;
        self.count += 1;
        self.len = total as u32;
        Ok(())
    }

    #[inline]
    pub(super) fn device(&self) -> *mut bindings::ib_device {
        self.device
    }

    /// Returns the number of bytes.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub(super) fn sges(&self) -> &[bindings::ib_sge] {
        // SAFETY: By the type invariants that many are initialised.
        unsafe { slice::from_raw_parts(self.list.as_ptr().cast(), self.count as usize) }
    }

    /// Returns how many segments have the first `len` bytes, or `EINVAL` unless one ends there.
    #[inline]
    pub(super) fn count_up_to(&self, len: u32) -> Result<usize> {
        let mut end = 0;
        let last = self.sges().iter().position(|sge| {
            end += sge.length;
            end == len
        });
        Ok(last.ok_or(EINVAL)? + 1)
    }

    #[inline(always)]
    fn needs_undo(&self) -> bool {
        u64::from_ne_bytes(self.undo.map(|undo| undo as u8)) != 0
    }

    /// Leaves in `place` what there is to undo, if anything.
    #[inline(always)]
    pub(super) fn keep(&mut self, place: &mut Option<Self>) {
        if self.needs_undo() {
            // INVARIANT: Only the copy undoes them.
            let bounces = ManuallyDrop::new(self.bounces.take());
            *place = Some(Self { bounces, ..*self });
            self.undo = Self::NO_UNDO;
        }
    }

    #[inline(never)]
    fn undo(&mut self) {
        for (sge, undo) in self.sges().iter().zip(self.undo) {
            let (device, address, len) = (self.device, sge.addr, sge.length as usize);
            match undo {
                Undo::Nothing => {}
                // SAFETY: By the type invariants this is a mapping of that length and direction.
                Undo::Unmap => unsafe {
                    bindings::ib_dma_unmap_single(device, address, len, self.direction)
                },
                // SAFETY: By the type invariants this is part of a mapping in both directions.
                Undo::Sync => unsafe { bindings::ib_dma_sync_for_cpu(device, address, len) },
            }
        }
        *self.bounces = None;
    }
}

impl Drop for Mappings {
    #[inline]
    fn drop(&mut self) {
        if self.needs_undo() {
            self.undo();
        }
    }
}

/// Where a buffer lies until it is posted. It then moves, so no byte of it may be for the device.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts {
    start: usize,
    size: usize,
}

impl Whereabouts {
    pub(super) fn of<B>(buffer: &B) -> Self {
        Self {
            start: ptr::from_ref(buffer).addr(),
            size: size_of::<B>(),
        }
    }

    /// Fails with `EFAULT` if `address` is in the buffer itself.
    #[inline]
    pub(super) fn check_outside(self, address: usize) -> Result {
        if address.wrapping_sub(self.start) < self.size {
            return Err(EFAULT);
        }
        Ok(())
    }
}
