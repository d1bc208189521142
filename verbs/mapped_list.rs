// SPDX-License-Identifier: GPL-2.0

//! Scatter lists while the device has them.
//!
//! A mapping can change a list: an IOMMU merges its entries, and a bounce buffer moves them within
//! their pages. So what a region or a work request can take is decided from the mapped list.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::{
    pd_state::PdState,
    sg_list::RawList,
    stand_in::{
        Duty,
        StandIn, //
    },
};
use crate::{
    compat::Direction,
    sys::bindings, //
};
use core::marker::PhantomData;
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::Arc, //
};

/// A list, or a copy of it, that is mapped. Dropping it, in any context, gives it back to the CPU.
///
/// # Invariants
///
/// `list` is mapped in `direction` on `device`, as `segments` segments of at least `len` bytes. It is
/// that of `stand_in` if there is one. The list and the device outlive this value.
pub(super) struct MappedList {
    device: *mut bindings::ib_device,
    list: RawList,
    segments: u32,
    len: u32,
    direction: Direction,
    stand_in: Option<StandIn>,
}

// SAFETY: Any task may unmap.
unsafe impl Send for MappedList {}

impl MappedList {
    /// Maps `list` itself. Any context.
    ///
    /// # Safety
    ///
    /// `list` is not empty. It and `device` are valid until the result drops, which is after the
    /// device's access.
    #[inline]
    pub(super) unsafe fn new(
        device: *mut bindings::ib_device,
        list: RawList,
        direction: Direction,
    ) -> Result<Self> {
        let entries = c_int::try_from(list.entries)?;
        // SAFETY: The caller vouches for the device and the list.
        let mapped = unsafe { bindings::ib_dma_map_sg(device, list.first, entries, direction) };
        if mapped <= 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: It was just mapped, and the caller vouches for the rest.
        Ok(Self {
            device,
            list,
            segments: mapped.unsigned_abs(),
            len: list.len,
            direction,
            stand_in: None,
        })
    }

    /// Maps a copy of `list`. Any context that `flags` allow.
    ///
    /// # Safety
    ///
    /// As for [`Self::new`], but that the access can last as `duty` says.
    pub(super) unsafe fn of_copy(
        device: *mut bindings::ib_device,
        list: RawList,
        direction: Direction,
        (domain, duty, flags): (&Arc<PdState>, Duty, Flags),
    ) -> Result<Self> {
        // SAFETY: The caller vouches for the list, and for when the result drops.
        let (mut stand_in, its) = unsafe { StandIn::new(domain, list, duty, flags) }?;
        // SAFETY: The stand-in, which keeps its list, drops after the unmapping.
        let mut this = unsafe { Self::new(device, its, direction) }.inspect_err(|_| {
            stand_in.cancel();
        })?;
        (this.len, this.stand_in) = (list.len, Some(stand_in));
        Ok(this)
    }

    /// Drops it without a change to the list, since the device never had it.
    pub(super) fn cancel(mut self) {
        self.stand_in.iter_mut().for_each(StandIn::cancel);
    }

    /// Returns whether it is a copy that a peer may go on reading.
    pub(super) fn is_read_late(&self) -> bool {
        self.stand_in.as_ref().is_some_and(StandIn::is_read_late)
    }

    /// Returns the number of its segments.
    pub(super) fn segments(&self) -> u32 {
        self.segments
    }

    /// Returns the DMA address and the length of each segment.
    #[inline(always)]
    pub(super) fn iter(&mut self) -> impl Iterator<Item = (u64, u32)> + '_ {
        let (mut segment, mut left) = (self.list.first, self.len);
        (0..self.segments).map(move |index| {
            if index > 0 {
                // SAFETY: By the type invariants the list has so many segments.
                segment = unsafe { bindings::sg_next(segment) };
            }
            // SAFETY: It is one of those, and the list is borrowed mutably.
            let segment = unsafe { &mut *segment };
            // The last page of a copy is mapped whole.
            let len = left.min(*length_of(segment));
            left -= len;
            (segment.dma_address, len)
        })
    }

    /// Returns the start of its bytes.
    #[inline]
    pub(super) fn cursor(&mut self) -> Cursor<'_> {
        // INVARIANT: By the type invariants these segments are mapped.
        Cursor {
            segment: self.list.first,
            segments: self.segments,
            skip: 0,
            left: self.len,
            _list: PhantomData,
        }
    }
}

impl Drop for MappedList {
    fn drop(&mut self) {
        let (first, entries) = (self.list.first, self.list.entries as c_int);
        // SAFETY: By the type invariants these entries are mapped in that direction.
        unsafe { bindings::ib_dma_unmap_sg(self.device, first, entries, self.direction) };
    }
}

/// A place in a mapped list.
///
/// # Invariants
///
/// `segment` starts `segments` mapped segments of a list that is borrowed mutably for `'a`. `skip` is
/// less than the length of the first, if there is one.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    segment: *mut bindings::scatterlist,
    segments: u32,
    skip: u32,
    left: u32,
    _list: PhantomData<&'a mut MappedList>,
}

/// Returns the field that `sg_dma_len` names.
#[inline(always)]
fn length_of(segment: &mut bindings::scatterlist) -> &mut u32 {
    #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
    return &mut segment.dma_length;
    #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
    return &mut segment.length;
}

impl<'a> Cursor<'a> {
    /// Returns whether no byte is left.
    #[inline]
    pub(super) fn is_at_end(&self) -> bool {
        self.left == 0
    }

    /// Returns the DMA address and the length of the rest of its segment.
    #[inline(always)]
    fn peek(&self) -> Option<(u64, u32)> {
        if self.segments == 0 || self.left == 0 {
            return None;
        }
        // SAFETY: By the type invariants the segment is valid, and no other task has it.
        let segment = unsafe { &mut *self.segment };
        let (address, len) = (segment.dma_address, *length_of(segment));
        let rest = len.checked_sub(self.skip).filter(|&rest| rest > 0)?;
        Some((address + u64::from(self.skip), rest.min(self.left)))
    }

    /// Passes `len` bytes, which are at most those of [`Self::peek`].
    #[inline(always)]
    fn advance(&mut self, len: u32) {
        (self.skip, self.left) = (self.skip + len, self.left - len);
        // SAFETY: `peek` has found the segment, which is valid by the type invariants.
        if self.skip == *length_of(unsafe { &mut *self.segment }) {
            (self.skip, self.segments) = (0, self.segments - 1);
            if self.segments > 0 {
                // SAFETY: By the type invariants another follows.
                self.segment = unsafe { bindings::sg_next(self.segment) };
            }
        }
    }

    /// Passes as many bytes as one region of `pages` pages of `1 << shift` bytes can hold.
    #[inline]
    pub(super) fn take_span(&mut self, pages: u32, shift: u32) -> Option<Span<'a>> {
        let (mask, start) = ((1u64 << shift) - 1, *self);
        let (mut room, mut end, mut segments, mut last) = (u64::from(pages), None, 0, None);
        while let Some((address, len)) = self.peek().filter(|_| room > 0 && segments < pages) {
            match end {
                Some(end) if (end | address) & mask == 0 => {}
                // It goes on in a page that has been counted.
                Some(end) if end == address => room += 1,
                Some(_) => break,
                None => {}
            }
            let len = u64::from(len).min((room << shift) - (address & mask));
            room -= ((address & mask) + len + mask) >> shift;
            (end, segments) = (Some(address + len), segments + 1);
            last = Some((self.segment, self.skip + len as u32));
            self.advance(len as u32);
        }
        Some(Span {
            start,
            segments,
            last: last?,
            len: start.left - self.left,
        })
    }
}

/// Bytes of a mapped list that have no gap: their segments are adjacent, or meet at page boundaries.
///
/// # Invariants
///
/// They are `segments` segments from `start` on. `last` is the last of them, and where they end in it.
pub(super) struct Span<'a> {
    start: Cursor<'a>,
    segments: u32,
    last: (*mut bindings::scatterlist, u32),
    pub(super) len: u32,
}

impl Span<'_> {
    /// Calls `f` with segments that have these bytes and no others.
    ///
    /// `ib_map_mr_sg` could take an offset and stop when its region is full, but siw ignores the
    /// offset, and hns takes the stop for a failure.
    pub(super) fn with_segments<R>(
        &self,
        f: impl FnOnce(*mut bindings::scatterlist, c_int) -> R,
    ) -> R {
        let (Cursor { segment, skip, .. }, (last, end)) = (self.start, self.last);
        let change = |segment: *mut bindings::scatterlist, how: &dyn Fn(u64, u32) -> (u64, u32)| {
            // SAFETY: By the invariants of both types the segment is valid, and no other task has it.
            let segment = unsafe { &mut *segment };
            let old = (segment.dma_address, *length_of(segment));
            (segment.dma_address, *length_of(segment)) = how(old.0, old.1);
            old
        };
        let whole_last = change(last, &|address, _| (address, end));
        let whole_first = change(segment, &|address, len| {
            (address + u64::from(skip), len - skip)
        });
        let result = f(segment, self.segments as c_int);
        change(segment, &|_, _| whole_first);
        change(last, &|_, _| whole_last);
        result
    }
}
