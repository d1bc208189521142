// SPDX-License-Identifier: GPL-2.0

//! Collects the segments of a send or a receive from its buffer.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    bounce::Bounce,
    mapping::{
        self,
        Mappings,
        Undo,
        Whereabouts, //
    },
    DmaBuffer, //
};
use crate::sys::bindings;
use core::{
    marker::PhantomData,
    ops::Range,
    ptr, //
};
use kernel::prelude::*;

/// # Invariants
///
/// What is borrowed for `'a` and lies outside `owner` stays borrowed until `mappings` drop.
struct Collector<'a> {
    mappings: &'a mut Mappings,
    owner: Whereabouts,
    most: u32,
    _borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl Collector<'_> {
    /// # Safety
    ///
    /// `bytes` last as long as the mappings, and are theirs alone if the device may write them.
    #[inline]
    unsafe fn map(&mut self, bytes: *mut [u8]) -> Result {
        let locate = |device, direction| {
            // SAFETY: The device outlives the mappings, and the caller vouches for the bytes.
            let address = unsafe { mapping::map(device, bytes, direction) }?;
            Ok((address, Undo::Unmap))
        };
        // SAFETY: `locate` maps in the direction that it is given, for `mappings` to unmap.
        unsafe { self.mappings.push(bytes.len(), self.most, locate) }
    }

    /// # Safety
    ///
    /// `range` is within `buffer`, which is borrowed for the collector's lifetime, mutably if the
    /// device may write it.
    #[inline(always)]
    unsafe fn sync(&mut self, buffer: &DmaBuffer, range: Range<usize>, undo: Undo) -> Result {
        let device = self.mappings.device();
        let address = buffer.address_on(device)? + range.start as u64;
        let undo = match buffer.needs_sync() {
            true => undo,
            false => Undo::Nothing,
        };
        // SAFETY: By the type invariants the buffer, and so its mapping, outlives `mappings`.
        unsafe {
            self.mappings
                .push(range.len(), self.most, |_, _| Ok((address, undo)))
        }?;
        if buffer.needs_sync() {
            // SAFETY: By the invariants of `DmaBuffer` this is part of its mapping.
            unsafe { bindings::ib_dma_sync_for_device(device, address, range.len()) };
        }
        Ok(())
    }
}

/// The segments of a send, as its `sg_list`. The peer gets them as one message.
///
/// An empty segment is left out. One too many is `E2BIG`: see [`QpInit::send_sges`]. The other
/// errors are those of [`SendBuffer`].
///
/// [`QpInit::send_sges`]: super::QpInit::send_sges
/// [`SendBuffer`]: super::SendBuffer
pub struct SendSegments<'a> {
    collector: Collector<'a>,
    /// The part of the message that is sent.
    window: Option<Range<usize>>,
    offered: usize,
    inline: bool,
}

impl<'a> SendSegments<'a> {
    /// # Safety
    ///
    /// Only bytes of the value at `owner` are borrowed for `'a`. Nothing uses or drops that value
    /// until `mappings`, which are to the device, and what is kept of them have dropped.
    #[inline]
    pub(super) unsafe fn new(
        mappings: &'a mut Mappings,
        owner: Whereabouts,
        most: u32,
        window: Option<Range<usize>>,
        inline: bool,
    ) -> Self {
        // INVARIANT: The caller vouches for the borrows.
        let collector = Collector {
            mappings,
            owner,
            most,
            _borrows: PhantomData,
        };
        Self {
            collector,
            window,
            offered: 0,
            inline,
        }
    }

    /// Returns which of the next `len` bytes are sent, unless none is.
    #[inline(always)]
    fn clip(&mut self, len: usize) -> Option<Range<usize>> {
        let before = self.offered;
        self.offered = before.saturating_add(len);
        let within = |at: usize| at.saturating_sub(before).min(len);
        let part = match &self.window {
            Some(window) => within(window.start)..within(window.end),
            None => 0..len,
        };
        (!part.is_empty()).then_some(part)
    }

    /// Adds `bytes`, which are mapped for this one send.
    #[inline(always)]
    pub fn push(&mut self, bytes: &'a [u8]) -> Result {
        let Some(bytes) = self.clip(bytes.len()).and_then(|part| bytes.get(part)) else {
            return Ok(());
        };
        let collector = &mut self.collector;
        collector.owner.check_outside(bytes.as_ptr().addr())?;
        if !self.inline {
            // SAFETY: They are borrowed for `'a` and lie outside the owner. The device only reads.
            return unsafe { collector.map(ptr::from_ref(bytes).cast_mut()) };
        }
        let address = bytes.as_ptr().expose_provenance();
        let locate = |_, _| Ok((address as u64, Undo::Nothing));
        // SAFETY: The driver copies inline bytes from their own address, and nothing is undone.
        unsafe { collector.mappings.push(bytes.len(), collector.most, locate) }
    }

    /// Adds `range` of a buffer that is mapped already.
    ///
    /// Fails with `EINVAL` if the range is not within it, or if it is another device's.
    #[inline(always)]
    pub fn push_mapped(&mut self, buffer: &'a DmaBuffer, range: Range<usize>) -> Result {
        let bytes = buffer.get(range.clone()).ok_or(EINVAL)?;
        if self.inline {
            return self.push(bytes);
        }
        let Some(part) = self.clip(bytes.len()) else {
            return Ok(());
        };
        let part = range.start + part.start..range.start + part.end;
        // SAFETY: That is within the buffer, which is borrowed for `'a`. The device only reads, so
        // the CPU's bytes need no sync afterwards, and others may be reading them.
        unsafe { self.collector.sync(buffer, part, Undo::Nothing) }
    }

    /// Fails with `EINVAL` unless the window was within the message.
    #[inline]
    pub(super) fn finish(self) -> Result {
        match self.window {
            Some(Range { start, end }) if start > end || end > self.offered => Err(EINVAL),
            _ => Ok(()),
        }
    }
}

/// The segments of a receive, or of [`Qp::post_read_into`], as its `sg_list`. They are filled in order.
///
/// The rules of [`SendSegments`] apply, for a receive with [`QpInit::recv_sges`].
///
/// [`Qp::post_read_into`]: super::Qp::post_read_into
/// [`QpInit::recv_sges`]: super::QpInit::recv_sges
pub struct RecvSegments<'a>(Collector<'a>);

impl<'a> RecvSegments<'a> {
    /// # Safety
    ///
    /// As for [`SendSegments::new`], with `mappings` from the device.
    #[inline]
    pub(super) unsafe fn new(mappings: &'a mut Mappings, owner: Whereabouts, most: u32) -> Self {
        // INVARIANT: The caller vouches for the borrows.
        Self(Collector {
            mappings,
            owner,
            most,
            _borrows: PhantomData,
        })
    }

    /// Adds `bytes`, which are mapped for this one receive.
    ///
    /// Where DMA is not coherent and they are not whole cache lines, the device gets a copy, from an
    /// atomic allocation.
    #[inline]
    pub fn push(&mut self, bytes: &'a mut [u8]) -> Result {
        if bytes.is_empty() {
            return Ok(());
        }
        self.0.owner.check_outside(bytes.as_ptr().addr())?;
        let bytes = ptr::from_mut(bytes);
        // SAFETY: The device outlives the mappings. The bytes are borrowed mutably for `'a` and lie
        // outside the owner, and a bounce drops here or after its unmapping.
        let mut bounce = unsafe { Bounce::around(self.0.mappings.device(), bytes) }?;
        // SAFETY: They are those bytes, or the mappings get their bounce below.
        unsafe {
            self.0
                .map(bounce.as_deref_mut().map_or(bytes, Bounce::bytes))
        }?;
        if let Some(bounce) = bounce {
            self.0.mappings.hold(bounce);
        }
        Ok(())
    }

    /// Adds a buffer that is mapped already, or fails with `EINVAL` if it is another device's.
    #[inline(always)]
    pub fn push_mapped(&mut self, buffer: &'a mut DmaBuffer) -> Result {
        // SAFETY: That is the whole buffer, which is borrowed mutably for `'a`.
        unsafe { self.0.sync(buffer, 0..buffer.len(), Undo::Sync) }
    }
}
