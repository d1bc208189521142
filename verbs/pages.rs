// SPDX-License-Identifier: GPL-2.0

//! Buffers of single pages.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::{
    SgList,
    SgTable, //
};
use crate::sys::bindings;
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    alloc::{
        flags::__GFP_ZERO,
        Flags, //
    },
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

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

/// A buffer of pages that need not be adjacent, with its scatter list, as from `sgl_alloc`.
///
/// A range that is not within it is `EINVAL`. Everything works in any context that its flags allow.
///
/// # Invariants
///
/// `pages` are initialised, in the linear map, and have at least `len` bytes.
pub struct Pages {
    pages: KVec<Page>,
    table: SgTable,
    len: usize,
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
        Ok(Self { pages, table, len })
    }

    /// Returns the number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether it has no byte.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn check(&self, range: &Range<usize>) -> Result {
        if range.start > range.end || range.end > self.len {
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Returns the bytes of `range`, a page at a time.
    pub fn chunks(&self, range: Range<usize>) -> Result<impl Iterator<Item = &[u8]>> {
        self.check(&range)?;
        // SAFETY: By the type invariants the bytes are initialised, and they are borrowed with `self`.
        Ok(parts(&self.pages, range).map(|part| unsafe { &*part }))
    }

    /// As [`Self::chunks`], to be changed.
    pub fn chunks_mut(&mut self, range: Range<usize>) -> Result<impl Iterator<Item = &mut [u8]>> {
        self.check(&range)?;
        // SAFETY: By the type invariants the bytes are initialised. They are borrowed mutably with
        // `self`, and each page comes once.
        Ok(parts(&self.pages, range).map(|part| unsafe { &mut *part }))
    }

    /// Returns `range` as a scatter list.
    pub fn list(&mut self, range: Range<usize>) -> Result<SgList<'_>> {
        self.check(&range)?;
        // SAFETY: By the type invariants the pages are initialised, and have the checked range.
        unsafe { self.table.list_pages(&mut self.pages, range) }
    }
}
