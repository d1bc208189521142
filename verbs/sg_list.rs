// SPDX-License-Identifier: GPL-2.0

//! Scatter lists: the local memory of an RDMA read, an RDMA write or an exposure.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::{
    mapping::{
        is_linear,
        Whereabouts, //
    },
    DmaBuffer,
    Quirks, //
};
use crate::sys::bindings;
use core::{
    marker::PhantomData,
    mem,
    ops::Range, //
};
use kernel::{
    alloc::Flags,
    page::{
        Page,
        PAGE_SIZE, //
    },
    prelude::*, //
};

/// A scatter list, `struct scatterlist`, that borrows its entries and their bytes.
///
/// A request asks its buffer for one, and keeps the buffer for as long as the device has the list.
/// [`Pages::list`](super::Pages::list) and [`SgTable::list`] make them.
///
/// Any list works on any device. But an exposure, and on iWARP an RDMA read, goes through a copy if
/// the list has a gap: entries that are not adjacent and do not meet at page boundaries. One slice
/// has none, nor have [`Pages`](super::Pages), unless the device needs bounce buffers. Where DMA is
/// not coherent, slices that the device writes go through a copy too if they are not whole cache
/// lines.
///
/// # Invariants
///
/// `raw` starts `entries` initialised entries, none empty, of `len` bytes in all. The entries and
/// their bytes are this value's for `'a`. `starts` has the address of each that safe code chose.
pub struct SgList<'a> {
    raw: RawList,
    starts: &'a [usize],
    _bytes: PhantomData<&'a mut [u8]>,
}

/// A list that is valid until the value that it came from is used or dropped.
#[derive(Clone, Copy)]
pub(super) struct RawList {
    pub(super) first: *mut bindings::scatterlist,
    pub(super) entries: u32,
    pub(super) len: u32,
    /// The addresses and lengths of the slices that safe code chose, or-ed together.
    edges: u32,
}

impl RawList {
    /// Returns whether the CPU may use a cache line of it while the device writes that.
    pub(super) fn shares_lines(&self, quirks: &Quirks) -> bool {
        self.edges & (quirks.cache_line - 1) != 0
    }
}

impl SgList<'_> {
    /// Borrows a `struct scatterlist` that C has built, such as a block request's. Any context.
    ///
    /// # Safety
    ///
    /// `first` starts `entries` entries, none empty and none mapped, of `len` initialised bytes in
    /// all. Nothing else uses them or their bytes during the lifetime of the result. Neither lie in
    /// the value that this is borrowed from, and moving that value leaves both valid. The bytes are
    /// fit for DMA, as for `dma_map_sg`.
    pub unsafe fn from_raw(first: *mut c_void, entries: u32, len: u32) -> Self {
        let first = first.cast();
        Self {
            raw: RawList {
                first,
                entries,
                len,
                edges: 0,
            },
            starts: &[],
            _bytes: PhantomData,
        }
    }

    /// Returns its first `struct scatterlist`, for C to use while the list is borrowed.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.first.cast()
    }

    /// Returns the number of its entries.
    pub fn entries(&self) -> u32 {
        self.raw.entries
    }

    /// Returns the number of its bytes.
    pub fn byte_len(&self) -> usize {
        self.raw.len as usize
    }

    /// Gives it to a request that takes `most` entries and moves the value at `owner`. The result
    /// is not empty.
    #[inline]
    pub(super) fn detach(self, owner: Whereabouts, most: u32) -> Result<RawList> {
        if self.raw.entries == 0 {
            return Err(EINVAL);
        }
        if self.raw.entries > most || i32::try_from(self.raw.len).is_err() {
            return Err(EMSGSIZE);
        }
        for &start in self.starts {
            owner.check_outside(start)?;
        }
        Ok(self.raw)
    }
}

/// # Safety
///
/// `page` is valid, and has `len` bytes at `offset`.
#[inline(always)]
unsafe fn set(entry: &mut bindings::scatterlist, page: *mut bindings::page, offset: u32, len: u32) {
    // SAFETY: Zeros are a valid entry. Its `Default` is a call.
    *entry = unsafe { mem::zeroed() };
    // SAFETY: The entry is writable and no link of a chain, and the caller vouches for the rest.
    unsafe { bindings::sg_set_page(entry, page, len, offset) };
}

/// Room for the entries of a scatter list, as `struct sg_table`. It can be filled again and again.
///
/// With one of these beside them, a buffer's own vectors are read, written and exposed without a
/// copy. Everything works in any context that its flags allow.
pub struct SgTable {
    entries: KVec<bindings::scatterlist>,
    starts: KVec<usize>,
}

// SAFETY: The entries are only used through an `SgList`, which borrows their pages too.
unsafe impl Send for SgTable {}
// SAFETY: It has no methods that take `&self`.
unsafe impl Sync for SgTable {}

impl SgTable {
    /// Makes room for lists that touch up to `pages` pages.
    pub fn new(pages: usize, flags: Flags) -> Result<Self> {
        let mut entries = KVec::with_capacity(pages, flags)?;
        for _ in 0..pages {
            entries.push_within_capacity(Default::default())?;
        }
        let starts = KVec::with_capacity(pages, flags)?;
        Ok(Self { entries, starts })
    }

    /// Lists `slices` in order, with one entry for each page that each touches.
    ///
    /// The bytes must come from `kmalloc`, `vmalloc` or the page allocator, or this fails with
    /// `EFAULT`. More pages than the table has room for, or 4 GiB, are `EMSGSIZE`.
    pub fn list<'a>(
        &'a mut self,
        slices: impl IntoIterator<Item = &'a mut [u8]>,
    ) -> Result<SgList<'a>> {
        self.starts.clear();
        let (mut len, mut edges) = (0u32, 0);
        for mut rest in slices {
            while !rest.is_empty() {
                let room = PAGE_SIZE - rest.as_ptr().addr() % PAGE_SIZE;
                let part;
                (part, rest) = rest.split_at_mut(room.min(rest.len()));
                len = len.checked_add(part.len() as u32).ok_or(EMSGSIZE)?;
                edges |= (part.as_ptr().addr() | part.len()) as u32;
                self.push(part)?;
            }
        }
        // SAFETY: `push` has set that many entries, to bytes that are borrowed for `'a`.
        let mut list = unsafe { self.finish(self.starts.len(), len) };
        list.raw.edges = edges;
        Ok(list)
    }

    /// Lists `range` of `buffer` as [`Self::list`] does, or fails with `EINVAL` if that is not within
    /// it. This is quicker for one that is [in a page](DmaBuffer::in_page), which need not be looked up.
    #[inline(always)]
    pub fn list_buffer<'a>(
        &'a mut self,
        buffer: &'a mut DmaBuffer,
        range: Range<usize>,
    ) -> Result<SgList<'a>> {
        let len = buffer.get(range.clone()).ok_or(EINVAL)?.len() as u32;
        let Some(page) = buffer.page().filter(|_| len > 0) else {
            return self.list(buffer.get_mut(range));
        };
        self.starts.clear();
        let entry = self.entries.first_mut().ok_or(EMSGSIZE)?;
        // SAFETY: The buffer's bytes start the page, so that has the checked range.
        unsafe { set(entry, page, range.start as u32, len) };
        // SAFETY: It was just set, to bytes that are not empty and are borrowed for `'a`.
        Ok(unsafe { self.finish(1, len) })
    }

    /// Lists `range` of `pages`, or fails with `EMSGSIZE` as [`Self::list`] does.
    ///
    /// # Safety
    ///
    /// The pages are initialised, and have that range.
    pub(super) unsafe fn list_pages<'a>(
        &'a mut self,
        pages: &'a mut [Page],
        range: Range<usize>,
    ) -> Result<SgList<'a>> {
        self.starts.clear();
        let len = u32::try_from(range.len()).map_err(|_| EMSGSIZE)?;
        let touched = match len {
            0 => &[],
            _ => {
                let touched = range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE);
                pages.get(touched).ok_or(EINVAL)?
            }
        };
        let count = touched.len();
        let entries = self.entries.get_mut(..count).ok_or(EMSGSIZE)?;
        let (mut offset, mut left) = ((range.start % PAGE_SIZE) as u32, len);
        for (entry, page) in entries.iter_mut().zip(touched) {
            let part = (PAGE_SIZE as u32 - offset).min(left);
            // SAFETY: The bytes are within the page.
            unsafe { set(entry, page.as_ptr(), offset, part) };
            (offset, left) = (0, left - part);
        }
        // SAFETY: That many were set above, to pages that are borrowed for `'a`.
        Ok(unsafe { self.finish(count, len) })
    }

    /// # Safety
    ///
    /// So many `entries` are set, and meet the invariants of [`SgList`] with `len` and `starts`.
    #[inline]
    unsafe fn finish(&mut self, entries: usize, len: u32) -> SgList<'_> {
        if let Some(last) = self.entries.get_mut(entries.wrapping_sub(1)) {
            // SAFETY: The caller has set it.
            unsafe { bindings::sg_mark_end(last) };
        }
        // INVARIANT: The caller vouches for them.
        SgList {
            raw: RawList {
                first: self.entries.as_mut_ptr(),
                entries: entries as u32,
                len,
                edges: 0,
            },
            starts: &self.starts,
            _bytes: PhantomData,
        }
    }

    /// `part` is not empty, and lies within one page.
    fn push(&mut self, part: &mut [u8]) -> Result {
        let entry = self.entries.get_mut(self.starts.len()).ok_or(EMSGSIZE)?;
        let start = part.as_mut_ptr().cast::<c_void>();
        // SAFETY: It only looks at the address.
        let page = if unsafe { bindings::is_vmalloc_addr(start) } {
            // SAFETY: The address is vmalloc's, and mapped since it is borrowed.
            unsafe { bindings::vmalloc_to_page(start) }
        } else if is_linear(part) {
            // SAFETY: The address is in the linear map.
            unsafe { bindings::linear_to_page(start) }
        } else {
            return Err(EFAULT);
        };
        let address = start.expose_provenance();
        let (offset, len) = ((address % PAGE_SIZE) as u32, part.len() as u32);
        // SAFETY: The bytes are within the page.
        unsafe { set(entry, page, offset, len) };
        Ok(self.starts.push_within_capacity(address)?)
    }
}
