// SPDX-License-Identifier: GPL-2.0

//! One memory region, and the work request that registers it.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;
use crate::sys::work::without_reclaim;

fn random() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::get_random_u64() }
}

/// What a peer may do with exposed memory, as `enum ib_access_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It may read: `IB_ACCESS_REMOTE_READ`.
    Read,
    /// It may write: `IB_ACCESS_REMOTE_WRITE`.
    Write,
    /// It may do both.
    ReadWrite,
}

impl Access {
    #[inline]
    pub(crate) fn to_raw(self) -> (c_int, Direction) {
        const READ: u32 = bindings::ib_access_flags_IB_ACCESS_REMOTE_READ;
        const WRITE: u32 = bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE
            | bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE;

        let (flags, direction) = match self {
            Self::Read => (READ, DMA_TO_DEVICE),
            Self::Write => (WRITE, DMA_FROM_DEVICE),
            Self::ReadWrite => (READ | WRITE, DMA_BIDIRECTIONAL),
        };
        (flags as c_int, direction)
    }
}

/// A `struct ib_mr`. Dropping it leaks it.
///
/// # Invariants
///
/// `raw` is a region of type `IB_MR_TYPE_MEM_REG` that this value owns, with room for `room` of the
/// device's pages. Its protection domain stays until [`Self::destroy`].
pub(crate) struct Mr {
    raw: *mut bindings::ib_mr,
    room: u32,
    /// What its addresses are made from: a random key, and a count.
    secret: bindings::siphash_key_t,
    nonce: u64,
}

// SAFETY: Any task may use and deregister a region.
unsafe impl Send for Mr {}

/// What registers a region, and what then names it.
pub(crate) struct Registration {
    pub(crate) wr: bindings::ib_reg_wr,
    pub(crate) remote: RemoteBuffer,
}

impl Mr {
    /// Makes one for `pages` of the kernel's pages, up to [`Limits::max_mr_pages`]. Sleeps.
    ///
    /// # Safety
    ///
    /// `pd` stays until the result is destroyed.
    ///
    /// [`Limits::max_mr_pages`]: crate::verbs::Limits::max_mr_pages
    pub(crate) unsafe fn new(pd: &Pd, pages: u32) -> Result<Self> {
        let kind = bindings::ib_mr_type_IB_MR_TYPE_MEM_REG;
        let room = Self::room_for(pages, &pd.state().quirks);
        // SAFETY: The protection domain is valid.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(pd.as_ptr(), kind, room) })?;
        // INVARIANT: It was just allocated, and the caller keeps the domain.
        Ok(Self {
            raw,
            room,
            nonce: 0,
            secret: bindings::siphash_key_t {
                key: [random(), random()],
            },
        })
    }

    /// Returns how many of the device's pages a region for `pages` has.
    pub(super) fn room_for(pages: u32, quirks: &Quirks) -> u32 {
        pages << (PAGE_SHIFT as u32 - quirks.region_page_shift)
    }

    /// Returns its latest key. All but the low byte stay the same.
    #[inline]
    pub(crate) fn key(&self) -> u32 {
        // SAFETY: The region is valid by the type invariants, and only `&mut self` changes its key.
        unsafe { (*self.raw).rkey }
    }

    /// Sets the low byte of its key, which counts from its next registration on: `ib_update_fast_reg_key`.
    #[inline]
    pub(crate) fn set_key(&mut self, byte: u8) {
        // SAFETY: The region is valid by the type invariants, and only `&mut self` changes its keys.
        for key in unsafe { [&mut (*self.raw).lkey, &mut (*self.raw).rkey] } {
            *key = *key & !0xff | u32::from(byte);
        }
    }

    /// Passes as many bytes of `rest` as it can hold, unless that is none.
    #[inline(always)]
    pub(crate) fn fit<'a>(&self, rest: &mut Cursor<'a>, quirks: &Quirks) -> Option<Span<'a>> {
        rest.take_span(self.room, quirks.region_page_shift)
    }

    /// Gives it the pages of `span`, and returns the DMA address of the first byte. Any context.
    ///
    /// # Safety
    ///
    /// No request for the region is posted, and the device reaches nothing else through it meanwhile.
    /// `span` fits it, and is mapped for its device, which has `quirks`.
    #[inline(always)]
    unsafe fn map(&mut self, span: &Span<'_>, quirks: &Quirks) -> Result<u64> {
        let page_size = 1u32.wrapping_shl(quirks.region_page_shift);
        let is_whole = span.with_segments(
            #[inline(always)]
            |first, count| {
                // SAFETY: The caller vouches for the region, and for the segments.
                let map = || unsafe {
                    bindings::ib_map_mr_sg(self.raw, first, count, ptr::null_mut(), page_size)
                };
                // This turns the driver's allocation into one that does not sleep, as vmalloc does.
                without_reclaim(quirks.allocates_to_map, map) == count
            },
        );
        // SAFETY: The region is valid by the type invariants.
        let (start, len) = unsafe { ((*self.raw).iova, (*self.raw).length) };
        (is_whole && len == u64::from(span.len))
            .then_some(start)
            .ok_or(ENOMEM)
    }

    /// Gives it the pages of `span`, a new key and a new address. Any context.
    ///
    /// # Safety
    ///
    /// The device does not use the region, and no request for it is posted. `span` is from
    /// [`Self::fit`] with the `quirks` of its device, and is mapped for that.
    #[inline(always)]
    pub(crate) unsafe fn load(
        &mut self,
        span: &Span<'_>,
        access: c_int,
        quirks: &Quirks,
    ) -> Result<Registration> {
        // SAFETY: The caller vouches for that.
        let start = unsafe { self.map(span, quirks) }?;
        // Only its offset in the page matters. The rest would tell the peer a kernel address, and
        // would come again. A random one makes a late access no better than a guess.
        self.nonce = self.nonce.wrapping_add(1);
        // SAFETY: The key is valid. This costs less than a random number, and no peer can foresee it.
        let random = unsafe { bindings::siphash_1u64(self.nonce, &self.secret) } >> 1;
        let address = (random & !(PAGE_SIZE as u64 - 1)) | (start % PAGE_SIZE as u64);
        // SAFETY: The region is valid by the type invariants, and the device does not use it.
        unsafe { (*self.raw).iova = address };
        self.set_key((self.key() as u8).wrapping_add(1));

        let (key, len) = (self.key(), span.len);
        let wr = bindings::ib_reg_wr {
            wr: request(bindings::ib_wr_opcode_IB_WR_REG_MR, &[]),
            mr: self.raw,
            key,
            access,
        };
        let remote = RemoteBuffer { address, key, len };
        Ok(Registration { wr, remote })
    }

    /// Maps `list` into the empty `mapped`, or a copy where the device needs that, and loads all of it.
    /// Any context that `flags` allow.
    ///
    /// Fails with `EMSGSIZE` if it has more bytes than the region's pages.
    ///
    /// # Safety
    ///
    /// The region is of `domain` and is not registered, and no request for it is posted. `list` is fit
    /// for [`MappedList::new`], and its mapping drops before the protection domain goes. That is after an
    /// invalidation or, on a device without DMA, a deregistration and a grace period.
    #[inline(always)]
    pub(crate) unsafe fn expose(
        &mut self,
        list: RawList,
        mapped: &mut Option<MappedList>,
        access: Access,
        (domain, flags): (&PdState, Flags),
    ) -> Result<Registration> {
        let (quirks, (rights, direction)) = (&domain.quirks, access.to_raw());
        if access != Access::Read {
            domain.note_writable();
        }
        // SAFETY: The caller vouches for the list.
        let shares_lines = access != Access::Read && unsafe { list.shares_lines(quirks) };
        let mut span = None;
        if !shares_lines && Self::late_reads(access, domain).is_none() {
            // SAFETY: The region is valid by the type invariants.
            let device = unsafe { (*self.raw).device };
            // SAFETY: The device outlives its region, and the caller vouches for the list.
            let own = unsafe { MappedList::new(device, &list, direction) }?;
            // What it had was nothing, so there is nothing to drop.
            mem::forget(mapped.replace(own));
            span = mapped.as_mut().and_then(
                #[inline(always)]
                |it| self.fit_whole(it, quirks),
            );
        }
        let span = match span {
            Some(span) => span,
            // SAFETY: The caller vouches for both.
            None => unsafe { self.map_copy(list, mapped, access, (domain, flags)) }?,
        };
        // SAFETY: The caller vouches for the region, and the span is mapped for its device.
        let loaded = unsafe { self.load(&span, rights, quirks) };
        if loaded.is_err() {
            mapped.take().into_iter().for_each(MappedList::cancel);
        }
        loaded
    }

    /// Returns the pool for copies, if a peer with `access` can read after the exposure's end.
    #[inline(always)]
    fn late_reads(access: Access, domain: &PdState) -> Option<&Arc<BouncePool>> {
        domain
            .bounce_pool
            .as_ref()
            .filter(|_| domain.quirks.reads_unchecked || access != Access::Write)
    }

    /// Returns all of `list` as one span, if the region holds that.
    #[inline(always)]
    fn fit_whole<'a>(&self, list: &'a mut MappedList, quirks: &Quirks) -> Option<Span<'a>> {
        let mut rest = list.cursor();
        self.fit(&mut rest, quirks).filter(|_| rest.is_at_end())
    }

    /// Replaces `mapped` with a copy of `list`, and returns that as one span. After a failure it is empty.
    ///
    /// # Safety
    ///
    /// As for [`Self::expose`].
    #[cold]
    unsafe fn map_copy<'a>(
        &self,
        list: RawList,
        mapped: &'a mut Option<MappedList>,
        access: Access,
        (domain, flags): (&PdState, Flags),
    ) -> Result<Span<'a>> {
        let quirks = &domain.quirks;
        mapped.take().into_iter().for_each(MappedList::cancel);
        if u64::from(list.len) > u64::from(self.room) << quirks.region_page_shift {
            return Err(EMSGSIZE);
        }
        let duty = Duty {
            copies_in: access != Access::Write || !quirks.reads_unchecked,
            copies_out: access != Access::Read,
            read_late: Self::late_reads(access, domain),
            is_written_late: false,
            flags,
        };
        // SAFETY: The region is valid by the type invariants.
        let device = unsafe { (*self.raw).device };
        let direction = access.to_raw().1;
        // SAFETY: The device outlives its region, the caller vouches for the list, and `duty` has the one
        // access that outlasts the mapping.
        let mut copy = unsafe { MappedList::of_copy(device, &list, direction, quirks, duty) }?;
        if self.fit_whole(&mut copy, quirks).is_none() {
            copy.cancel();
            return Err(ENOMEM);
        }
        self.fit_whole(mapped.insert(copy), quirks).ok_or(ENOMEM)
    }

    /// If `list` can be read late, makes an answer that has begun fail at its next page.
    ///
    /// The driver looks each page up by its address, and this takes the region's random one away.
    ///
    /// # Safety
    ///
    /// No request for it is posted, `list` is what it was loaded with, and [`Self::destroy`] follows.
    pub(crate) unsafe fn cut_off(&mut self, list: &mut MappedList, quirks: &Quirks) {
        if !list.is_read_late() {
            return;
        }
        if let Some(first_page) = list.cursor().take_span(1, quirks.region_page_shift) {
            // SAFETY: It is mapped for the region's device. No page of such a copy is adjacent to its
            // first, so that entry of the region stays as it is, and an access that races with the
            // call finds either its own page or none.
            let _ = unsafe { self.map(&first_page, quirks) };
        }
    }

    /// Deregisters it, and on success returns when no peer writes through it any more. Sleeps.
    ///
    /// # Safety
    ///
    /// No request for it is posted.
    pub(crate) unsafe fn destroy(self) -> Result {
        // SAFETY: By the type invariants it is ours, and the caller vouches that nothing names it.
        to_result(unsafe { bindings::ib_dereg_mr_user(self.raw, ptr::null_mut()) })
    }
}
