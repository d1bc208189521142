// SPDX-License-Identifier: GPL-2.0

//! Buffers that are mapped once and posted many times.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// Bytes that stay mapped for one device, as with `ib_dma_map_single`.
///
/// It can be sent and received into, whole or as a segment, and a post then at most syncs it. Like
/// a [`DeviceRef`] it delays the removal of its device. Everything works in any context.
///
/// # Invariants
///
/// `bytes` are initialised, not empty and `memory`'s. They are `mapped` on `_device`,
/// and are the CPU's except while a request that owns this value has them.
pub struct DmaBuffer {
    bytes: *mut [u8],
    mapped: Mapped,
    memory: Memory,
    _device: DeviceRef,
}

// SAFETY: It owns its bytes, and any task may unmap them.
unsafe impl Send for DmaBuffer {}
// SAFETY: A shared reference only reads them.
unsafe impl Sync for DmaBuffer {}

enum Memory {
    // It is only kept.
    Vector(#[allow(dead_code)] KVec<u8>),
    Page(Page),
}

impl DmaBuffer {
    /// Maps `bytes`. They are not copied, unless DMA is not coherent and they have spare capacity.
    ///
    /// Fails with `EINVAL` if there are none, with `ENODEV` once the device is gone, and with
    /// `ENOMEM` if they cannot be mapped.
    #[track_caller]
    pub fn new(device: &Device, mut bytes: KVec<u8>) -> Result<Self> {
        // The kernel judges from the length whether an allocation may share a cache line.
        if bytes.capacity() > bytes.len()
            // SAFETY: The device is valid.
            && unsafe { bindings::ib_dma_cache_line(device.as_ptr()) } > 1
        {
            let mut exact = KVec::with_capacity(bytes.len(), GFP_ATOMIC)?;
            exact.extend_from_slice(&bytes, GFP_ATOMIC)?;
            bytes = exact;
        }
        let pointer = ptr::slice_from_raw_parts_mut(bytes.as_mut_ptr(), bytes.len());
        // SAFETY: These are the vector's bytes.
        unsafe { Self::map(device, pointer, Memory::Vector(bytes)) }
    }

    /// Maps `len` zeros at the start of a page of their own, or fails with `EINVAL` if that is too
    /// short. Otherwise as [`Self::new`].
    ///
    /// Use it for data that goes on to a file system, which may count references to the page.
    #[track_caller]
    pub fn in_page(device: &Device, len: usize, flags: Flags) -> Result<Self> {
        if len > PAGE_SIZE {
            return Err(EINVAL);
        }
        let page = pages::zeroed_page(flags)?;
        let pointer = ptr::slice_from_raw_parts_mut(pages::bytes_of(&page).cast(), len);
        // SAFETY: These are within the page, which is zeroed.
        unsafe { Self::map(device, pointer, Memory::Page(page)) }
    }

    /// # Safety
    ///
    /// `bytes` are initialised, and `memory`'s.
    #[track_caller]
    unsafe fn map(device: &Device, bytes: *mut [u8], memory: Memory) -> Result<Self> {
        if bytes.is_empty() {
            return Err(EINVAL);
        }
        let _device = device.try_get()?;
        // SAFETY: The device is valid, and the result keeps the bytes until it unmaps them.
        let mapped = unsafe { Mapped::new(device.as_ptr(), bytes) }?;
        // INVARIANT: They were mapped, and given back to the CPU.
        Ok(Self {
            bytes,
            mapped,
            memory,
            _device,
        })
    }

    /// Returns the page that the bytes start, if they have one of their own.
    #[inline]
    pub(super) fn page(&self) -> Option<*mut bindings::page> {
        match &self.memory {
            Memory::Page(page) => Some(page.as_ptr()),
            Memory::Vector(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn mapped(&self) -> Mapped {
        self.mapped
    }
}

impl Deref for DmaBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the type invariants they are initialised, and the CPU's.
        unsafe { &*self.bytes }
    }
}

impl DerefMut for DmaBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the type invariants they are initialised, the CPU's and this value's alone.
        unsafe { &mut *self.bytes }
    }
}

impl Drop for DmaBuffer {
    fn drop(&mut self) {
        let (device, len) = (self.mapped.device, self.bytes.len());
        // SAFETY: By the type invariants this is a mapping of that length and direction.
        unsafe {
            bindings::ib_dma_unmap_single(device, self.mapped.address, len, DMA_BIDIRECTIONAL)
        };
    }
}
