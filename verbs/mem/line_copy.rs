// SPDX-License-Identifier: GPL-2.0

//! Keeps a device whose DMA is not coherent off the cache lines that a segment shares with other data.

use super::{
    mapping::is_linear, //
    *,
};

/// Whole cache lines that a device writes in the place of a segment. Dropping it copies them back.
///
/// # Invariants
///
/// `original` is this value's to write while it lives, and `lines` are as long. The device is done
/// with them when it drops.
pub(super) struct LineCopy {
    original: *mut [u8],
    lines: KVec<u8>,
    /// Another of the same request.
    pub(super) next: Option<KBox<LineCopy>>,
}

impl LineCopy {
    /// Returns one for `bytes` if they are not whole cache lines of `device`. Any context.
    ///
    /// # Safety
    ///
    /// `device` is valid, and `bytes` are initialised. The caller upholds the type invariants.
    pub(super) unsafe fn around(
        device: *mut bindings::ib_device,
        bytes: *mut [u8],
    ) -> Result<Option<KBox<Self>>> {
        // SAFETY: The caller vouches for the device.
        let line = unsafe { bindings::ib_dma_cache_line(device) } as usize;
        // Bytes that are unfit for DMA are refused on every device alike.
        if (bytes.addr() | bytes.len()) & (line - 1) == 0 || !is_linear(bytes) {
            return Ok(None);
        }
        // `kmalloc` aligns to the largest power of two that divides the size.
        let size = (bytes.len() + line - 1) & !(line - 1);
        let mut lines = KVec::with_capacity(size, GFP_ATOMIC | __GFP_NOWARN)?;
        // SAFETY: The caller vouches for the bytes.
        lines.extend_from_slice(unsafe { &*bytes }, GFP_ATOMIC)?;
        // INVARIANT: They are as long, and the caller vouches for the rest.
        let this = Self {
            original: bytes,
            lines,
            next: None,
        };
        Ok(Some(KBox::new(this, GFP_ATOMIC | __GFP_NOWARN)?))
    }

    /// Returns the bytes for the device, which stay in place for as long as it lives.
    pub(super) fn bytes(&mut self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.lines.as_mut_ptr(), self.lines.len())
    }
}

impl Drop for LineCopy {
    fn drop(&mut self) {
        let (to, len) = (self.original.cast::<u8>(), self.original.len());
        // SAFETY: By the type invariants both have that many bytes, which are the CPU's.
        unsafe { to.copy_from_nonoverlapping(self.lines.as_ptr(), len) };
    }
}
