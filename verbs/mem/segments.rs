// SPDX-License-Identifier: GPL-2.0

//! Collects the segments of a send or a receive from its buffer.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    line_copy::LineCopy, //
    *,
};

/// Keeps `'a` from shrinking, so that nothing with a shorter life can be added.
type Invariant<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// The segments of a send, as its `sg_list`. The peer gets them as one message.
///
/// An empty segment is left out. One too many is `E2BIG`: see [`QpInit::send_sges`]. The other
/// errors are those of [`SendBuffer`].
///
/// [`QpInit::send_sges`]: crate::verbs::QpInit::send_sges
pub struct SendSegments<'a> {
    pub(crate) mappings: Mappings<'a>,
    /// The part of the message that is sent.
    window: Option<Range<usize>>,
    offered: usize,
    /// Whether the driver copies the bytes, if the consumer has asked for that.
    inline: Option<bool>,
    _borrows: Invariant<'a>,
}

impl<'a> SendSegments<'a> {
    /// # Safety
    ///
    /// As for [`Mappings::new`].
    #[inline(always)]
    pub(crate) unsafe fn new(
        dma: &'a Dma,
        sges: &'a mut SgeArray,
        owner: OwnerRange,
        most: u32,
        window: Option<Range<usize>>,
        inline: Option<bool>,
    ) -> Self {
        Self {
            // SAFETY: The caller vouches for that.
            mappings: unsafe { Mappings::new(dma, DMA_TO_DEVICE, sges, owner, most) },
            window,
            offered: 0,
            inline,
            _borrows: PhantomData,
        }
    }

    /// Returns which of the next `len` bytes are sent, unless none is.
    #[inline(always)]
    fn clip(&mut self, len: usize) -> Option<Range<usize>> {
        let before = self.offered;
        self.offered = before.wrapping_add(len);
        let within = |at: usize| at.saturating_sub(before).min(len);
        let part = match &self.window {
            Some(window) => within(window.start)..within(window.end),
            None => 0..len,
        };
        (!part.is_empty()).then_some(part)
    }

    /// Returns which of `bytes` are sent, unless none is or the driver copies them.
    #[inline(always)]
    fn for_dma(&mut self, bytes: &'a [u8]) -> Result<Option<Range<usize>>> {
        let part = self.clip(bytes.len());
        let Some(part) = part.clone().filter(|_| self.is_inline()) else {
            return Ok(part);
        };
        let address = bytes.as_ptr().expose_provenance().wrapping_add(part.start);
        self.mappings
            .push(part.len(), || Ok(address as u64))
            .map(|_| None)
    }

    /// Adds `bytes`, which start at `mapped`.
    #[inline(always)]
    fn add_mapped(&mut self, bytes: &'a [u8], mapped: Mapped) -> Result {
        let Some(part) = self.for_dma(bytes)? else {
            return Ok(());
        };
        // SAFETY: They are borrowed for `'a`, and the device only reads.
        unsafe {
            self.mappings
                .push_mapped(mapped.at(part.start), part.len(), false)
        }
    }

    /// Adds `bytes`, which are mapped for this one send.
    #[inline(always)]
    pub fn push(&mut self, bytes: &'a [u8]) -> Result {
        if !bytes.is_empty() {
            self.mappings.owner.check_outside(bytes.as_ptr().addr())?;
        }
        let Some(bytes) = self.for_dma(bytes)?.and_then(|part| bytes.get(part)) else {
            return Ok(());
        };
        let bytes = ptr::from_ref(bytes).cast_mut();
        // SAFETY: The mappings hold the device. The bytes are borrowed for `'a` and lie outside the
        // owner, and the device only reads.
        let map = |device, direction| unsafe { map(device, bytes, direction) };
        // SAFETY: That closure maps as it is told.
        unsafe { self.mappings.push_once(bytes.len(), map) }
    }

    /// Adds `range` of a buffer that is mapped already.
    ///
    /// Fails with `EINVAL` if the range is not within it, or if it is another device's.
    #[inline(always)]
    pub fn push_mapped(&mut self, buffer: &'a DmaBuffer, range: Range<usize>) -> Result {
        let mapped = buffer.mapped().at(range.start);
        self.add_mapped(buffer.get(range).ok_or(EINVAL)?, mapped)
    }

    /// Adds each entry of `list` as a segment, which is mapped for this one send.
    ///
    /// The CPU does not look at the bytes, so this is the way to send pages that C or user space
    /// owns. Fails with `EINVAL` for an [inline](crate::verbs::SendRequest::inline) send.
    #[inline(always)]
    pub fn push_list(&mut self, list: SgList<'a>) -> Result {
        if self.inline.is_some() {
            return Err(EINVAL);
        }
        if list.entries() == 0 {
            return Ok(());
        }
        let list = list.detach(self.mappings.owner, u32::MAX)?;
        // SAFETY: The list is borrowed for `'a`.
        for (entry, len) in unsafe { list.entries() } {
            let Some(part) = self.clip(len as usize) else {
                continue;
            };
            let (skip, len) = (part.start as u32, part.len());
            let map = |device, _| {
                // SAFETY: The mappings hold the device, and that part is within the entry.
                let address = unsafe { bindings::ib_dma_map_sg_entry(device, entry, skip, len) };
                // SAFETY: The mappings hold the device.
                unsafe { checked(device, address) }
            };
            // SAFETY: That closure maps to the device, which is the direction of a send.
            unsafe { self.mappings.push_once(len, map) }?;
        }
        Ok(())
    }

    pub(super) fn push_pages(&mut self, pages: &'a Pages) -> Result {
        let mut chunks = pages.chunks(0..pages.len())?.enumerate();
        chunks.try_for_each(|(index, chunk)| match pages.mapping_of(index) {
            Some(mapped) => self.add_mapped(chunk, mapped),
            None => self.push(chunk),
        })
    }

    #[inline(always)]
    pub(crate) fn is_inline(&self) -> bool {
        self.inline == Some(true)
    }

    /// Fails with `EINVAL` unless the window was within the message.
    #[inline(always)]
    pub(crate) fn check_window(&self) -> Result {
        match self.window {
            Some(Range { start, end }) if start > end || end > self.offered => Err(EINVAL),
            _ => Ok(()),
        }
    }
}

/// The segments of a receive, as its `sg_list`. They are filled in order.
///
/// The rules of [`SendSegments`] apply, with [`QpInit::recv_sges`](crate::verbs::QpInit::recv_sges).
pub struct RecvSegments<'a> {
    pub(crate) mappings: Mappings<'a>,
    _borrows: Invariant<'a>,
}

impl<'a> RecvSegments<'a> {
    /// # Safety
    ///
    /// As for [`Mappings::new`].
    #[inline(always)]
    pub(crate) unsafe fn new(
        dma: &'a Dma,
        sges: &'a mut SgeArray,
        owner: OwnerRange,
        most: u32,
    ) -> Self {
        Self {
            // SAFETY: The caller vouches for that.
            mappings: unsafe { Mappings::new(dma, DMA_FROM_DEVICE, sges, owner, most) },
            _borrows: PhantomData,
        }
    }

    /// Adds `bytes`, which are mapped for this one receive.
    ///
    /// Where DMA is not coherent and they are not whole cache lines, the device gets a copy, from an
    /// atomic allocation.
    #[inline(always)]
    pub fn push(&mut self, bytes: &'a mut [u8]) -> Result {
        if bytes.is_empty() {
            return Ok(());
        }
        self.mappings.owner.check_outside(bytes.as_ptr().addr())?;
        let (device, bytes) = (self.mappings.hold_device()?, ptr::from_mut(bytes));
        // SAFETY: The mappings hold the device. The bytes are borrowed mutably for `'a` and lie
        // outside the owner, and a copy drops here or after its unmapping.
        let mut copy = unsafe { LineCopy::around(device, bytes) }?;
        let bytes = copy.as_deref_mut().map_or(bytes, LineCopy::bytes);
        // SAFETY: They are those bytes, or the mappings get their copy below.
        let map = |device, direction| unsafe { map(device, bytes, direction) };
        // SAFETY: That closure maps as it is told.
        unsafe { self.mappings.push_once(bytes.len(), map) }?;
        if let Some(copy) = copy {
            self.mappings.keep_copy(copy);
        }
        Ok(())
    }

    /// Adds a buffer that is mapped already, or fails with `EINVAL` if it is another device's.
    #[inline(always)]
    pub fn push_mapped(&mut self, buffer: &'a mut DmaBuffer) -> Result {
        // SAFETY: That is the whole buffer, which is borrowed mutably for `'a`.
        unsafe {
            self.mappings
                .push_mapped(buffer.mapped(), buffer.len(), true)
        }
    }

    #[inline(always)]
    pub(super) fn push_pages(&mut self, pages: &'a mut Pages) -> Result {
        if !pages.is_mapped() {
            for chunk in pages.chunks_mut(0..pages.len())? {
                self.push(chunk)?;
            }
            return Ok(());
        }
        let (mut index, mut left) = (0, pages.len());
        while let Some(mapped) = pages.mapping_of(index) {
            // SAFETY: Those bytes start that page, and all pages are borrowed mutably for `'a`.
            unsafe { self.mappings.push_mapped(mapped, left.min(PAGE_SIZE), true) }?;
            (index, left) = (index + 1, left.wrapping_sub(PAGE_SIZE));
        }
        Ok(())
    }
}
