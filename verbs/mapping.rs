// SPDX-License-Identifier: GPL-2.0

//! Maps a buffer's bytes for DMA.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::sys::bindings;
use kernel::prelude::*;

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

// SAFETY: Any task may unmap.
unsafe impl Send for Mapping {}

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
            // SAFETY: The caller vouches for the device, and the bytes are in the linear map.
            address = unsafe { bindings::ib_dma_map_single(device, start, bytes.len(), direction) };
            // SAFETY: The caller vouches for the device.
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
            // SAFETY: By the type invariants this is a mapping of that length and direction.
            unsafe {
                bindings::ib_dma_unmap_single(self.device, self.address, len, self.direction)
            };
        }
    }
}

/// Fails with `EFAULT` if `bytes` lie in `buffer` itself, which moves after they are mapped.
pub(super) fn check_indirect<B>(buffer: &B, bytes: *mut [u8]) -> Result {
    let offset = bytes
        .addr()
        .wrapping_sub(core::ptr::from_ref(buffer).addr());
    if !bytes.is_empty() && offset < size_of::<B>() {
        return Err(EFAULT);
    }
    Ok(())
}
