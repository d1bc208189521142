// SPDX-License-Identifier: GPL-2.0

//! Scatter lists: the local memory of an RDMA read, an RDMA write or an exposure.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::*;

/// A scatter list, `struct scatterlist`, that borrows its entries and their bytes.
///
/// A request asks its buffer for one, and keeps the buffer for as long as the device has the list.
/// [`Pages::list`], [`SgTable::list`] and [`SgList::from_raw`] make them.
///
/// Any list works on any device. But an exposure, and on iWARP an RDMA read, goes through a copy if
/// the list has a gap: entries that are not adjacent and do not meet at page boundaries. One slice
/// has none, nor have [`Pages`], unless the device needs bounce buffers. Where DMA is
/// not coherent, slices that the device writes go through a copy too if they are not whole cache
/// lines.
///
/// # Invariants
///
/// `raw` starts `entries` initialised entries, none empty, of `len` bytes in all. The entries are this
/// value's for `'a`, and no reference to their bytes exists meanwhile. `starts` has the address of each that safe code chose.
pub struct SgList<'a> {
    raw: RawList,
    starts: &'a [usize],
    _bytes: PhantomData<&'a mut [u8]>,
}

/// What is known of a list in pages that its owner has whole, so that nothing else uses their cache lines.
///
/// # Invariants
///
/// Unless it is on no device, `mapped` is where the first entry is, which has `first_len` bytes. Each
/// later one starts a page, and has its address in `rest`. Each but the last ends a page.
#[derive(Clone, Copy)]
pub(super) struct InPages {
    mapped: Mapped,
    first_len: u32,
    rest: *const u64,
}

/// A list that is valid until the value that it came from is used or dropped.
#[derive(Clone, Copy)]
pub(crate) struct RawList {
    pub(super) first: *mut bindings::scatterlist,
    pub(crate) entries: u32,
    pub(crate) len: u32,
    /// It can be null. It lies in that value, and so is valid only until that moves.
    in_pages: *const InPages,
}

impl RawList {
    /// Returns each entry with its length.
    ///
    /// # Safety
    ///
    /// The list is valid while the result is used.
    #[inline(always)]
    pub(super) unsafe fn entries(&self) -> impl Iterator<Item = (*mut bindings::scatterlist, u32)> {
        let mut entry = self.first;
        (0..self.entries).map(move |index| {
            if index > 0 {
                // SAFETY: The list is valid, and has so many entries.
                entry = unsafe { bindings::sg_next(entry) };
            }
            // SAFETY: It is one of those.
            (entry, unsafe { (*entry).length })
        })
    }

    /// Returns whether the CPU may use a cache line of it while the device writes that.
    ///
    /// # Safety
    ///
    /// The list is valid.
    #[inline(always)]
    pub(crate) unsafe fn shares_lines(&self, quirks: &Quirks) -> bool {
        // SAFETY: It is an entry of the list.
        let offset = |entry: *mut bindings::scatterlist| unsafe { (*entry).offset };
        let edges = |(entry, len)| offset(entry) | len;
        quirks.cache_line > 1
            && self.in_pages.is_null()
            // SAFETY: The caller vouches for the list.
            && unsafe { self.entries() }.any(|it| edges(it) & (quirks.cache_line - 1) != 0)
    }

    /// If it stays mapped on `device`, returns how, and the addresses of its entries after the first.
    ///
    /// # Safety
    ///
    /// The list is not empty. It is valid, and its value has not moved, while the result is used.
    #[inline(always)]
    pub(super) unsafe fn addresses(
        &self,
        device: *mut bindings::ib_device,
    ) -> Option<(&Mapped, u32, &[u64])> {
        // SAFETY: The caller vouches for the value that it lies in.
        let it = unsafe { self.in_pages.as_ref() }.filter(|it| it.mapped.device == device)?;
        // SAFETY: By the invariants of `InPages` there are that many.
        let rest =
            unsafe { slice::from_raw_parts(it.rest, (self.entries as usize).wrapping_sub(1)) };
        Some((&it.mapped, it.first_len, rest))
    }

    /// Returns it as the segments of one work request, if it is ready for the device as it is and has
    /// no more than `most`.
    ///
    /// # Safety
    ///
    /// As for [`Self::addresses`].
    #[inline(always)]
    pub(crate) unsafe fn as_sges<'a>(
        &self,
        dma: &Dma,
        most: u32,
        sges: &'a mut SgeArray,
    ) -> Option<&'a [bindings::ib_sge]> {
        // SAFETY: The caller vouches for the list.
        let (mapped, length, rest) = unsafe { self.addresses(dma.device) }?;
        if mapped.needs_sync || self.entries > most {
            return None;
        }
        let lkey = dma.lkey;
        sges[0].write(bindings::ib_sge {
            addr: mapped.address,
            length,
            lkey,
        });
        if self.entries > 1 {
            let mut left = self.len.wrapping_sub(length);
            for (sge, &addr) in sges.get_mut(1..self.entries as usize)?.iter_mut().zip(rest) {
                sge.write(bindings::ib_sge {
                    addr,
                    length: left.min(PAGE_SIZE as u32),
                    lkey,
                });
                left = left.wrapping_sub(PAGE_SIZE as u32);
            }
        }
        // SAFETY: That many were just written.
        Some(unsafe { slice::from_raw_parts(sges.as_ptr().cast(), self.entries as usize) })
    }
}

impl SgList<'_> {
    /// Lists pages that C or user space owns, such as a block request's. Any context.
    ///
    /// The list can be read into, written, exposed, and sent with [`SendSegments::push_list`]. No
    /// reference to its bytes is ever made, so they need not be initialised, and others may read and
    /// write them at any time. A peer that may read them sees whatever they hold.
    ///
    /// Call it inside the closure or the method that lists a buffer's memory.
    ///
    /// # Safety
    ///
    /// `first` starts `entries` entries of a `struct scatterlist`, which can be chained. None is empty,
    /// and they have `len` bytes in all. The following holds for the lifetime of the result and, if it is
    /// posted, until its buffer has come back. A buffer that a broken device keeps never does.
    ///
    /// - The entries stay in place, and so do not lie in that buffer itself. They are writable, and
    ///   nothing else maps, changes or lists them.
    /// - Their pages stay allocated, and are ordinary memory that is fit for `dma_map_sg`. They may be
    ///   written, if the request has the device do that.
    /// - No Rust reference to their bytes exists, unless it is a shared one and the device only reads.
    #[inline]
    pub unsafe fn from_raw(first: *mut c_void, entries: u32, len: u32) -> Self {
        let raw = RawList {
            first: first.cast(),
            entries,
            len,
            in_pages: ptr::null(),
        };
        // INVARIANT: The caller vouches for them.
        Self {
            raw,
            starts: &[],
            _bytes: PhantomData,
        }
    }

    /// Returns its first `struct scatterlist`, for C to use while the list is borrowed. C must leave
    /// the pages, offsets and lengths as they are.
    #[inline]
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.first.cast()
    }

    /// Returns the number of its entries.
    #[inline]
    pub fn entries(&self) -> u32 {
        self.raw.entries
    }

    /// Returns the number of its bytes.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.raw.len as usize
    }

    /// Gives it to a request that takes `most` entries and moves the value at `owner`. The result
    /// is not empty.
    #[inline(always)]
    pub(crate) fn detach(self, owner: OwnerRange, most: u32) -> Result<RawList> {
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
    /// Of the last list that was in such pages.
    in_pages: InPages,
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
        let in_pages = InPages {
            mapped: Mapped::NONE,
            first_len: 0,
            rest: ptr::null(),
        };
        Ok(Self {
            entries,
            starts,
            in_pages,
        })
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
        let mut len = 0u32;
        for mut rest in slices {
            while !rest.is_empty() {
                let room = PAGE_SIZE - rest.as_ptr().addr() % PAGE_SIZE;
                let part;
                (part, rest) = rest.split_at_mut(room.min(rest.len()));
                len = len.checked_add(part.len() as u32).ok_or(EMSGSIZE)?;
                self.push(part)?;
            }
        }
        let entries = self.end_at(self.starts.len());
        // SAFETY: `push` has set that many entries, to bytes that are borrowed for `'a`.
        let list = unsafe { SgList::from_raw(self.entries.as_mut_ptr().cast(), entries, len) };
        Ok(SgList {
            starts: &self.starts,
            ..list
        })
    }

    /// Lists `range` of `buffer` as [`Self::list`] does, or fails with `EINVAL` if that is not within
    /// it. This is quicker for one that is [in a page](DmaBuffer::in_page), which is neither looked up
    /// nor mapped again.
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
        let entry = self.entries.first_mut().ok_or(EMSGSIZE)?;
        // SAFETY: The buffer's bytes start the page, so that has the checked range.
        unsafe { set(entry, page, range.start as u32, len) };
        let (entries, mapped) = (self.end_at(1), buffer.mapped().at(range.start));
        self.in_pages = InPages {
            mapped,
            first_len: len,
            rest: ptr::dangling(),
        };
        // SAFETY: It was just set, to bytes of that mapping that are not empty. The whole buffer is
        // borrowed for `'a`.
        Ok(unsafe { self.listed(entries, len) })
    }

    /// Sets its entries to `range` of `pages`, and returns how many that takes. `mapped` and `rest` are as
    /// the invariants of [`InPages`] say. Fails as [`Self::list`] does, and then changes nothing.
    pub(super) fn set_pages(
        &mut self,
        pages: &[Page],
        range: Range<usize>,
        mapped: Mapped,
        rest: *const u64,
    ) -> Result<u32> {
        let len = u32::try_from(range.len()).map_err(|_| EMSGSIZE)?;
        let touched = match len {
            0 => &[],
            _ => {
                let touched = range.start / PAGE_SIZE..range.end.div_ceil(PAGE_SIZE);
                pages.get(touched).ok_or(EINVAL)?
            }
        };
        let entries = self.entries.get_mut(..touched.len()).ok_or(EMSGSIZE)?;
        let (mut offset, mut left) = ((range.start % PAGE_SIZE) as u32, len);
        self.in_pages = InPages {
            mapped,
            first_len: (PAGE_SIZE as u32 - offset).min(len),
            rest,
        };
        for (entry, page) in entries.iter_mut().zip(touched) {
            let part = (PAGE_SIZE as u32 - offset).min(left);
            // SAFETY: The bytes are within the page.
            unsafe { set(entry, page.as_ptr(), offset, part) };
            (offset, left) = (0, left - part);
        }
        Ok(self.end_at(touched.len()))
    }

    /// Marks the last of so many entries, which have just been set.
    #[inline(always)]
    fn end_at(&mut self, entries: usize) -> u32 {
        if let Some(last) = self.entries.get_mut(entries.wrapping_sub(1)) {
            // SAFETY: The entry is writable.
            unsafe { bindings::sg_mark_end(last) };
        }
        entries as u32
    }

    /// # Safety
    ///
    /// It was last set to so many `entries` of `len` bytes, in pages that are borrowed whole with `self`.
    #[inline(always)]
    pub(super) unsafe fn listed(&mut self, entries: u32, len: u32) -> SgList<'_> {
        // SAFETY: The caller vouches for the entries, which the table keeps in place.
        let mut list = unsafe { SgList::from_raw(self.entries.as_mut_ptr().cast(), entries, len) };
        list.raw.in_pages = &self.in_pages;
        list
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
