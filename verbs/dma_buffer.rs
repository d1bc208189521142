// SPDX-License-Identifier: GPL-2.0

//! Buffers that are mapped once and posted many times.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::mapping;
use crate::{
    device::{
        Device,
        DeviceRef, //
    },
    sys::bindings, //
};
use core::ops::{
    Deref,
    DerefMut, //
};
use kernel::prelude::*;

const BOTH: bindings::dma_data_direction = bindings::dma_data_direction::DMA_BIDIRECTIONAL;

/// Bytes that stay mapped for one device, as with `ib_dma_map_single`.
///
/// It can be sent and received into, whole or as a segment, and a post then only syncs it. Like a
/// [`DeviceRef`] it delays the removal of its device. Everything works in any context.
///
/// # Invariants
///
/// `bytes` are not empty, and are mapped at `address` on `device` in both directions. They are the
/// CPU's, except while a request that owns this value has them.
pub struct DmaBuffer {
    bytes: KVec<u8>,
    address: u64,
    device: DeviceRef,
}

impl DmaBuffer {
    /// Maps `bytes` without a copy.
    ///
    /// Fails with `EINVAL` if there are none, with `ENODEV` once the device is gone, and with
    /// `ENOMEM` if they cannot be mapped.
    pub fn new(device: &Device, mut bytes: KVec<u8>) -> Result<Self> {
        if bytes.is_empty() {
            return Err(EINVAL);
        }
        let device = device.try_get()?;
        // SAFETY: The device is valid, and the result keeps the bytes until it unmaps them.
        let address = unsafe { mapping::map(device.as_ptr(), &raw mut *bytes, BOTH) }?;
        // SAFETY: They were just mapped in both directions.
        unsafe { bindings::ib_dma_sync_for_cpu(device.as_ptr(), address, bytes.len()) };
        // INVARIANT: They were mapped, and given back to the CPU.
        Ok(Self {
            bytes,
            address,
            device,
        })
    }

    /// Returns the DMA address, or `EINVAL` unless it is one of `device`.
    #[inline]
    pub(super) fn address_on(&self, device: *mut bindings::ib_device) -> Result<u64> {
        (self.device.as_ptr() == device)
            .then_some(self.address)
            .ok_or(EINVAL)
    }
}

impl Deref for DmaBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for DmaBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for DmaBuffer {
    fn drop(&mut self) {
        let (device, len) = (self.device.as_ptr(), self.bytes.len());
        // SAFETY: By the type invariants this is a mapping of that length and direction.
        unsafe { bindings::ib_dma_unmap_single(device, self.address, len, BOTH) };
    }
}
