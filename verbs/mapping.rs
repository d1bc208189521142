// SPDX-License-Identifier: GPL-2.0

//! Maps memory for DMA.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::sys::bindings::{
    self,
    dma_data_direction as Direction, //
};
use kernel::prelude::*;

/// The most segments of one send or receive.
const MAX_SEGMENTS: usize = 8;

/// Returns whether `bytes`, which are not empty, are in the kernel's linear map.
pub(super) fn is_linear(bytes: *const [u8]) -> bool {
    let start = bytes.cast::<c_void>();
    // SAFETY: The helper only looks at the address.
    let linear = |at: *const c_void| unsafe { bindings::is_linear_addr(at) };
    linear(start) && linear(start.wrapping_byte_add(bytes.len().wrapping_sub(1)))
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

/// What gives a segment back to the CPU.
#[derive(Clone, Copy, Default)]
pub(super) enum Undo {
    #[default]
    Nothing,
    Unmap,
    /// It is part of a mapping in both directions, which stays.
    Sync,
}

#[derive(Clone, Copy, Default)]
struct Segment {
    address: u64,
    len: u32,
    undo: Undo,
}

/// The segments of one send or receive, while the device has them.
///
/// # Invariants
///
/// `device` outlives this value. Each of the first `count` segments is mapped on it as its `undo`
/// says, which for [`Undo::Unmap`] is in `direction`.
pub(super) struct Mappings {
    device: *mut bindings::ib_device,
    direction: Direction,
    count: usize,
    len: u32,
    segments: [Segment; MAX_SEGMENTS],
}

// SAFETY: Any task may unmap.
unsafe impl Send for Mappings {}

impl Mappings {
    /// # Safety
    ///
    /// `device` outlives the result.
    #[inline]
    pub(super) unsafe fn new(device: *mut bindings::ib_device, direction: Direction) -> Self {
        Self {
            device,
            direction,
            count: 0,
            len: 0,
            segments: Default::default(),
        }
    }

    /// Adds a segment of `len` bytes, which `locate` gives to the device.
    ///
    /// Fails with `E2BIG` if it already has `most`, and with `EMSGSIZE` from 2 GiB in all.
    ///
    /// # Safety
    ///
    /// `locate` returns the address of a mapping that meets the type invariants and outlives `self`.
    #[inline]
    pub(super) unsafe fn push(
        &mut self,
        len: usize,
        most: usize,
        locate: impl FnOnce(*mut bindings::ib_device, Direction) -> Result<(u64, Undo)>,
    ) -> Result {
        let place = self.segments.get_mut(self.count);
        let place = place.filter(|_| self.count < most).ok_or(E2BIG)?;
        let total = i32::try_from(len.saturating_add(self.len as usize)).map_err(|_| EMSGSIZE)?;
        let (address, undo) = locate(self.device, self.direction)?;
        let len = len as u32;
        *place = Segment { address, len, undo };
        self.count += 1;
        self.len = total as u32;
        Ok(())
    }

    /// Returns the number of bytes.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    fn used(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().take(self.count)
    }

    #[inline]
    pub(super) fn sges(&self, lkey: u32) -> Sges {
        let mut sges = Sges {
            list: Default::default(),
            count: self.count as c_int,
        };
        for (sge, segment) in sges.list.iter_mut().zip(self.used()) {
            *sge = bindings::ib_sge {
                addr: segment.address,
                length: segment.len,
                lkey,
            };
        }
        sges
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        for &Segment { address, len, undo } in self.used() {
            let (device, len) = (self.device, len as usize);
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
    }
}

/// The scatter-gather entries of a request. None is empty: to some devices that means 2 GiB.
pub(super) struct Sges {
    pub(super) list: [bindings::ib_sge; MAX_SEGMENTS],
    pub(super) count: c_int,
}

/// A scatter list while the device has it.
///
/// # Invariants
///
/// The `entries` at `first` are mapped in `direction` on `device`. All three outlive this value.
pub(super) struct ListMapping {
    device: *mut bindings::ib_device,
    first: *mut bindings::scatterlist,
    entries: c_int,
    direction: Direction,
}

// SAFETY: Any task may unmap.
unsafe impl Send for ListMapping {}

impl ListMapping {
    /// Takes over a mapping.
    ///
    /// # Safety
    ///
    /// The arguments meet the type invariants, and nothing else unmaps the list.
    pub(super) unsafe fn adopt(
        device: *mut bindings::ib_device,
        first: *mut bindings::scatterlist,
        entries: u32,
        direction: Direction,
    ) -> Self {
        Self {
            device,
            first,
            entries: entries as c_int,
            direction,
        }
    }
}

impl Drop for ListMapping {
    fn drop(&mut self) {
        // SAFETY: By the type invariants these entries are mapped in that direction.
        unsafe { bindings::ib_dma_unmap_sg(self.device, self.first, self.entries, self.direction) };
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
            start: core::ptr::from_ref(buffer).addr(),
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
