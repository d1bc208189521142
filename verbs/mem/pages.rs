// SPDX-License-Identifier: GPL-2.0

//! Buffers of single pages.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::*;

/// Allocates a page of zeros that is in the linear map, or fails with `EINVAL`.
pub(super) fn zeroed_page(flags: Flags) -> Result<Page> {
    let page = Page::alloc_page(flags | __GFP_ZERO)?;
    // SAFETY: The page is valid.
    let is_high = unsafe { bindings::is_high_page(page.as_ptr()) };
    (!is_high).then_some(page).ok_or(EINVAL)
}

/// Returns the bytes of `page`, which is not in high memory.
pub(super) fn bytes_of(page: &Page) -> *mut [u8] {
    // SAFETY: The page is valid.
    let start = unsafe { bindings::address_of_page(page.as_ptr()) };
    ptr::slice_from_raw_parts_mut(start.cast(), PAGE_SIZE)
}

/// Returns the part of each page that lies in `range`.
fn parts(pages: &[Page], range: Range<usize>) -> impl Iterator<Item = *mut [u8]> + '_ {
    let touched = pages.iter().enumerate().take(range.end.div_ceil(PAGE_SIZE));
    touched
        .skip(range.start / PAGE_SIZE)
        .map(move |(index, page)| {
            let within = |at: usize| at.saturating_sub(index * PAGE_SIZE).min(PAGE_SIZE);
            let (start, end) = (within(range.start), within(range.end));
            let start_ptr = bytes_of(page).cast::<u8>().wrapping_add(start);
            ptr::slice_from_raw_parts_mut(start_ptr, end.saturating_sub(start))
        })
}

/// Pages that stay mapped.
///
/// # Invariants
///
/// Each of `addresses` is that of a whole page, which is mapped on `device` in both directions.
struct Mapping {
    device: DeviceRef,
    addresses: KVec<u64>,
    needs_sync: bool,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let device = self.device.as_ptr();
        for &address in &self.addresses {
            // SAFETY: By the type invariants this is a mapping of that length and direction.
            unsafe { bindings::ib_dma_unmap_single(device, address, PAGE_SIZE, DMA_BIDIRECTIONAL) };
        }
    }
}

/// A buffer of pages that need not be adjacent, with its scatter list, as from `sgl_alloc`.
///
/// A range that is not within it is `EINVAL`. Everything works in any context that its flags allow.
pub struct Pages(KBox<Parts>);

/// # Invariants
///
/// - `pages` are initialised, in the linear map, and have at least `len` bytes.
/// - A `mapping` has the address of each, and drops before them.
/// - `listed` has less than 4 GiB, and `table` was last set to it, in `entries` entries.
struct Parts {
    mapping: Option<Mapping>,
    pages: KVec<Page>,
    table: SgTable,
    len: usize,
    listed: Range<usize>,
    entries: u32,
}

impl Pages {
    /// Allocates `len` bytes of zeros. A page from high memory is `EINVAL`.
    pub fn zeroed(len: usize, flags: Flags) -> Result<Self> {
        let count = len.div_ceil(PAGE_SIZE);
        let table = SgTable::new(count, flags)?;
        let mut pages = KVec::with_capacity(count, flags)?;
        for _ in 0..count {
            pages.push_within_capacity(zeroed_page(flags)?)?;
        }
        // INVARIANT: They are zeroed, and none is in high memory.
        let parts = Parts {
            mapping: None,
            pages,
            table,
            len,
            listed: 0..0,
            entries: 0,
        };
        Ok(Self(KBox::new(parts, flags)?))
    }

    /// As [`Self::zeroed`], but they stay mapped for `device`, so that no request has to map them.
    ///
    /// Like a [`DmaBuffer`] they delay the removal of that device, and no other can send them or
    /// receive into them. Fails also as [`DmaBuffer::new`] does.
    #[track_caller]
    pub fn mapped(device: &Device, len: usize, flags: Flags) -> Result<Self> {
        let mut this = Self::zeroed(len, flags)?;
        let mut mapping = Mapping {
            device: device.try_get()?,
            addresses: KVec::with_capacity(this.0.pages.len(), flags)?,
            needs_sync: false,
        };
        for page in &this.0.pages {
            // SAFETY: The device is valid, and the page outlasts the mapping.
            let mapped = unsafe { Mapped::new(device.as_ptr(), bytes_of(page)) }?;
            mapping.needs_sync |= mapped.needs_sync;
            mapping.addresses.push_within_capacity(mapped.address)?;
        }
        this.0.mapping = Some(mapping);
        Ok(this)
    }

    #[inline(always)]
    pub(super) fn is_mapped(&self) -> bool {
        self.0.mapping.is_some()
    }

    /// Returns where the page `index` is mapped, if it stays so.
    #[inline(always)]
    pub(super) fn mapping_of(&self, index: usize) -> Option<Mapped> {
        let mapping = self.0.mapping.as_ref()?;
        Some(Mapped {
            device: mapping.device.as_ptr(),
            address: *mapping.addresses.get(index)?,
            needs_sync: mapping.needs_sync,
        })
    }

    /// Returns the number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Returns whether it has no byte.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    fn check(&self, range: &Range<usize>) -> Result {
        if range.start > range.end || range.end > self.0.len {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Returns the bytes of `range`, a page at a time.
    pub fn chunks(&self, range: Range<usize>) -> Result<impl Iterator<Item = &[u8]>> {
        self.check(&range)?;
        // SAFETY: By the invariants of `Parts` the bytes are initialised, and they are borrowed with `self`.
        Ok(parts(&self.0.pages, range).map(|part| unsafe { &*part }))
    }

    /// As [`Self::chunks`], to be changed.
    pub fn chunks_mut(&mut self, range: Range<usize>) -> Result<impl Iterator<Item = &mut [u8]>> {
        self.check(&range)?;
        // SAFETY: By the invariants of `Parts` the bytes are initialised. They are borrowed mutably with
        // `self`, and each page comes once.
        Ok(parts(&self.0.pages, range).map(|part| unsafe { &mut *part }))
    }

    /// Returns `range` as a scatter list. Asking for the same range as the last time costs nothing.
    #[inline(always)]
    pub fn list(&mut self, range: Range<usize>) -> Result<SgList<'_>> {
        if range != self.0.listed {
            self.relist(range.clone())?;
        }
        let Parts { table, entries, .. } = &mut *self.0;
        // SAFETY: By the invariants of `Parts` the table has that range, and the pages are borrowed with `self`.
        Ok(unsafe { table.listed(*entries, range.end.wrapping_sub(range.start) as u32) })
    }

    #[inline(never)]
    fn relist(&mut self, range: Range<usize>) -> Result {
        self.check(&range)?;
        let (first, offset) = (range.start / PAGE_SIZE, range.start % PAGE_SIZE);
        let mapped = self
            .mapping_of(first)
            .map_or(Mapped::NONE, |it| it.at(offset));
        let addresses = self
            .0
            .mapping
            .as_ref()
            .map_or(ptr::null(), |it| it.addresses.as_ptr());
        // INVARIANT: A failure leaves the table as it was.
        let parts = &mut *self.0;
        parts.entries = parts.table.set_pages(
            &parts.pages,
            range.clone(),
            mapped,
            addresses.wrapping_add(first + 1),
        )?;
        self.0.listed = range;
        Ok(())
    }
}
