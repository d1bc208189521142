// SPDX-License-Identifier: GPL-2.0

//! Scatter lists while the device has them.
//!
//! A mapping can change a list: an IOMMU merges its entries, and a bounce buffer moves them within
//! their pages. So what a region or a work request can take is decided from the mapped list.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::{
    bounce::BounceBuffer, //
    *,
};

/// What gives a list back to the CPU.
#[derive(Clone, Copy)]
enum Ending {
    Nothing,
    /// Each entry is part of a mapping in both directions, which stays.
    Sync,
    Unmap(Direction),
}

/// A list, or a copy of it, that is mapped. Dropping it, in any context, gives it back to the CPU.
///
/// # Invariants
///
/// `first` starts `entries` entries, which are mapped on `device` as `ending` says, as `segments`
/// segments of at least `len` bytes. They are those of `bounce` if there is one. They and the device
/// outlive this value.
pub(crate) struct MappedList {
    device: *mut bindings::ib_device,
    first: *mut bindings::scatterlist,
    entries: u32,
    segments: u32,
    len: u32,
    ending: Ending,
    bounce: Option<KBox<BounceBuffer>>,
}

// SAFETY: Any task may unmap.
unsafe impl Send for MappedList {}

impl MappedList {
    /// Maps `list` itself, unless it stays mapped. Any context.
    ///
    /// # Safety
    ///
    /// `list` is not empty. It and `device` are valid until the result drops, which is after the
    /// device's access. The value that the list came from has not moved yet.
    #[inline(always)]
    pub(crate) unsafe fn new(
        device: *mut bindings::ib_device,
        list: &RawList,
        direction: Direction,
    ) -> Result<Self> {
        let (first, entries, len) = (list.first, list.entries, list.len);
        let (mut segments, mut ending) = (entries, Ending::Nothing);
        // SAFETY: The caller vouches for the list.
        if let Some((mapped, _, rest)) = unsafe { list.addresses(device) } {
            let (start, needs_sync) = (mapped.address, mapped.needs_sync);
            let addresses = Iterator::chain(iter::once(&start), rest);
            // SAFETY: The caller vouches for the list.
            for ((entry, len), &address) in unsafe { list.entries() }.zip(addresses) {
                // SAFETY: It is an entry of the list, which no other task has.
                let entry = unsafe { &mut *entry };
                (entry.dma_address, *length_of(entry)) = (address, len);
                if needs_sync {
                    // SAFETY: By the invariants of `RawList` this is part of a mapping on the device.
                    unsafe { bindings::ib_dma_sync_for_device(device, address, len as usize) };
                }
            }
            if needs_sync && direction != DMA_TO_DEVICE {
                ending = Ending::Sync;
            }
        } else {
            // SAFETY: The caller vouches for the device and the list.
            let mapped =
                unsafe { bindings::ib_dma_map_sg(device, first, entries as c_int, direction) };
            if mapped <= 0 {
                return Err(ENOMEM);
            }
            (segments, ending) = (mapped as u32, Ending::Unmap(direction));
        }
        // INVARIANT: It was just mapped, and the caller vouches for the rest.
        Ok(Self {
            device,
            first,
            entries,
            segments,
            len,
            ending,
            bounce: None,
        })
    }

    /// Maps a copy of `list`. Any context that the flags of `duty` allow.
    ///
    /// # Safety
    ///
    /// As for [`Self::new`], but that the access can last as `duty` says.
    #[cold]
    pub(crate) unsafe fn of_copy(
        device: *mut bindings::ib_device,
        list: &RawList,
        direction: Direction,
        quirks: &Quirks,
        duty: Duty<'_>,
    ) -> Result<Self> {
        let memory = KBox::new_uninit(duty.flags)?;
        // SAFETY: The caller vouches for the list, and for when the result drops.
        let (mut bounce, its) = unsafe { BounceBuffer::new(quirks, *list, duty) }?;
        // SAFETY: The bounce buffer, which keeps its list, drops after the unmapping.
        let mapped = unsafe { Self::new(device, &its, direction) };
        let mut this = mapped.inspect_err(|_| bounce.cancel())?;
        (this.len, this.bounce) = (list.len, Some(KBox::write(memory, bounce)));
        Ok(this)
    }

    /// Drops it without a change to the list, since the device never had it.
    pub(crate) fn cancel(mut self) {
        self.bounce.iter_mut().for_each(|it| it.cancel());
    }

    /// Returns whether it is a copy that a peer may go on reading.
    pub(crate) fn is_read_late(&self) -> bool {
        self.bounce.as_ref().is_some_and(|it| it.is_read_late())
    }

    /// Returns the number of its segments.
    #[inline]
    pub(crate) fn segments(&self) -> u32 {
        self.segments
    }

    /// Returns the DMA address and the length of each segment.
    #[inline(always)]
    pub(crate) fn iter(&mut self) -> impl Iterator<Item = (u64, u32)> + '_ {
        let (mut segment, mut left) = (self.first, self.len);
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
    pub(crate) fn cursor(&mut self) -> Cursor<'_> {
        // INVARIANT: By the type invariants these segments are mapped.
        Cursor {
            segment: self.first,
            segments: self.segments,
            skip: 0,
            left: self.len,
            _list: PhantomData,
        }
    }
}

impl Drop for MappedList {
    #[inline(always)]
    fn drop(&mut self) {
        let (device, first, entries) = (self.device, self.first, self.entries as c_int);
        match self.ending {
            Ending::Nothing => {}
            Ending::Sync => self.iter().for_each(|(address, len)| {
                // SAFETY: By the type invariants this is part of a mapping in both directions.
                unsafe { bindings::ib_dma_sync_for_cpu(device, address, len as usize) }
            }),
            // SAFETY: By the type invariants these entries are mapped in that direction.
            Ending::Unmap(way) => unsafe { bindings::ib_dma_unmap_sg(device, first, entries, way) },
        }
    }
}

/// A place in a mapped list.
///
/// # Invariants
///
/// `segment` starts `segments` mapped segments of a list that is borrowed mutably for `'a`. `skip` is
/// less than the length of the first, if there is one and a byte is left.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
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
    pub(crate) fn is_at_end(&self) -> bool {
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
        Some((address.wrapping_add(self.skip.into()), rest.min(self.left)))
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
    #[inline(always)]
    pub(crate) fn take_span(&mut self, pages: u32, shift: u32) -> Option<Span<'a>> {
        let (start, (address, len)) = (*self, self.peek()?);
        let end = (address & !(u64::MAX.wrapping_shl(shift))).wrapping_add(len.into());
        if len == self.left && end <= u64::from(pages).wrapping_shl(shift) {
            self.left = 0;
            return Some(Span {
                start,
                segments: 1,
                last: (start.segment, start.skip.wrapping_add(len)),
                len,
            });
        }
        if let Some(span) = start.whole(address, pages, shift) {
            self.left = 0;
            return Some(span);
        }
        let (rest, span) = start.walk(pages, shift)?;
        *self = rest;
        Some(span)
    }

    /// Returns all that is left, which starts at `address`, if that fits and its segments meet at page
    /// boundaries. This is the usual case, and takes a third of the time of [`Self::walk`].
    #[inline(never)]
    fn whole(self, address: u64, pages: u32, shift: u32) -> Option<Span<'a>> {
        let (mask, mut segment) = (!u64::MAX.wrapping_shl(shift), self.segment);
        let end = (address & mask).wrapping_add(self.left.into());
        if self.skip != 0 || self.segments > pages || end > u64::from(pages).wrapping_shl(shift) {
            return None;
        }
        let (mut edges, mut total, mut last) = (0, 0u64, 0);
        for index in 0..self.segments {
            if index > 0 {
                // SAFETY: By the type invariants it is valid.
                edges |= unsafe { (*segment).dma_address }.wrapping_add(last.into());
                // SAFETY: By the type invariants another follows.
                segment = unsafe { bindings::sg_next(segment) };
                // SAFETY: That one is valid too.
                edges |= unsafe { (*segment).dma_address };
            }
            // SAFETY: By the type invariants it is valid, and no other task has it.
            last = *length_of(unsafe { &mut *segment });
            total = total.wrapping_add(last.into());
        }
        // INVARIANT: They have no gap, and all their bytes are the list's.
        (edges & mask == 0 && total == self.left.into()).then_some(Span {
            start: self,
            segments: self.segments,
            last: (segment, last),
            len: self.left,
        })
    }

    /// Does as [`Self::take_span`] for any segments, and also returns the place after them.
    #[inline(never)]
    fn walk(mut self, pages: u32, shift: u32) -> Option<(Self, Span<'a>)> {
        let (mask, start) = ((1u64 << shift) - 1, self);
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
            // An IOMMU can hand out the very last page.
            (end, segments) = (Some(address.wrapping_add(len)), segments + 1);
            last = Some((self.segment, self.skip + len as u32));
            self.advance(len as u32);
        }
        let (last, len) = (last?, start.left - self.left);
        Some((
            self,
            Span {
                start,
                segments,
                last,
                len,
            },
        ))
    }
}

/// Bytes of a mapped list that have no gap: their segments are adjacent, or meet at page boundaries.
///
/// # Invariants
///
/// They are `segments` segments from `start` on. `last` is the last of them, and where they end in it.
pub(crate) struct Span<'a> {
    start: Cursor<'a>,
    segments: u32,
    last: (*mut bindings::scatterlist, u32),
    pub(crate) len: u32,
}

impl Span<'_> {
    /// Calls `f` with segments that have these bytes and no others.
    ///
    /// `ib_map_mr_sg` could take an offset and stop when its region is full, but siw ignores the
    /// offset, and hns takes the stop for a failure.
    #[inline(always)]
    pub(crate) fn with_segments<R>(
        &self,
        f: impl FnOnce(*mut bindings::scatterlist, c_int) -> R,
    ) -> R {
        let (Cursor { segment, skip, .. }, (last, end)) = (self.start, self.last);
        // SAFETY: By the invariants of both types the segment is valid, and no other task has it.
        if skip == 0 && end == *length_of(unsafe { &mut *last }) {
            return f(segment, self.segments as c_int);
        }
        let change = |segment: *mut bindings::scatterlist, how: &dyn Fn(u64, u32) -> (u64, u32)| {
            // SAFETY: By the invariants of both types the segment is valid, and no other task has it.
            let segment = unsafe { &mut *segment };
            let old = (segment.dma_address, *length_of(segment));
            (segment.dma_address, *length_of(segment)) = how(old.0, old.1);
            old
        };
        let whole_last = change(last, &|address, _| (address, end));
        let whole_first = change(segment, &|address, len| {
            (address.wrapping_add(skip.into()), len - skip)
        });
        let result = f(segment, self.segments as c_int);
        change(segment, &|_, _| whole_first);
        change(last, &|_, _| whole_last);
        result
    }
}
