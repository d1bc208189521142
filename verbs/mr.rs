// SPDX-License-Identifier: GPL-2.0

//! One memory region for fast registration.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    mapped_list::{
        Cursor,
        MappedList,
        Span, //
    },
    pd_state::{
        random,
        PdState, //
    },
    sg_list::RawList,
    stand_in::Duty,
    Pd,
    Quirks,
    RemoteBuffer, //
};
use crate::{
    compat::{
        Direction,
        DMA_BIDIRECTIONAL,
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE, //
    },
    sys::bindings,
};
use core::ptr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::Arc, //
};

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
    pub(super) fn to_raw(self) -> (c_int, Direction) {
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
pub(super) struct Mr {
    raw: *mut bindings::ib_mr,
    room: u32,
    /// What its latest address was made from.
    nonce: u64,
}

// SAFETY: Any task may use and deregister a region.
unsafe impl Send for Mr {}

/// What registers a region, and what then names it.
pub(super) struct Registration {
    pub(super) wr: bindings::ib_reg_wr,
    pub(super) remote: RemoteBuffer,
}

impl Mr {
    /// Makes one for `pages` of the kernel's pages, up to [`Limits::max_mr_pages`]. Sleeps.
    ///
    /// # Safety
    ///
    /// `pd` stays until the result is destroyed.
    ///
    /// [`Limits::max_mr_pages`]: super::Limits::max_mr_pages
    pub(super) unsafe fn new(pd: &Pd, pages: u32) -> Result<Self> {
        let kind = bindings::ib_mr_type_IB_MR_TYPE_MEM_REG;
        let room = pages << (PAGE_SHIFT as u32 - pd.state().quirks.region_page_shift);
        // SAFETY: The protection domain is valid.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(pd.as_ptr(), kind, room) })?;
        // INVARIANT: It was just allocated, and the caller keeps the domain.
        Ok(Self {
            raw,
            room,
            nonce: random(),
        })
    }

    /// Returns its latest key. All but the low byte stay the same.
    pub(super) fn key(&self) -> u32 {
        // SAFETY: The region is valid by the type invariants, and only `&mut self` changes its key.
        unsafe { (*self.raw).rkey }
    }

    /// Sets the low byte of its key, which counts from its next registration on.
    pub(super) fn set_key(&mut self, byte: u8) {
        // SAFETY: The region is valid by the type invariants, and this only changes two fields.
        unsafe { bindings::ib_update_fast_reg_key(self.raw, byte) };
    }

    /// Passes as many bytes of `rest` as it can hold, unless that is none.
    pub(super) fn fit<'a>(&self, rest: &mut Cursor<'a>, quirks: &Quirks) -> Option<Span<'a>> {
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
        let page_size = 1 << quirks.region_page_shift;
        // This turns the driver's allocation into one that does not sleep, as vmalloc does.
        // SAFETY: It has no preconditions.
        let flags = (quirks.allocates_to_map).then(|| unsafe { bindings::noreclaim_begin() });
        let is_whole = span.with_segments(|first, count| {
            // SAFETY: The caller vouches for the region, and for the segments.
            let taken = unsafe {
                bindings::ib_map_mr_sg(self.raw, first, count, ptr::null_mut(), page_size)
            };
            taken == count
        });
        if let Some(flags) = flags {
            // SAFETY: These are the flags that were saved above.
            unsafe { bindings::noreclaim_end(flags) };
        }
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
    /// [`Self::fit`] with the quirks of its `domain`, and is mapped for its device.
    pub(super) unsafe fn load(
        &mut self,
        span: &Span<'_>,
        access: c_int,
        domain: &PdState,
    ) -> Result<Registration> {
        // SAFETY: The caller vouches for that.
        let start = unsafe { self.map(span, &domain.quirks) }?;
        // Only its offset in the page matters. The rest would tell the peer a kernel address, and
        // would come again. A random one makes a late access no better than a guess.
        self.nonce = self.nonce.wrapping_add(1);
        let random = domain.scramble(self.nonce) >> 1;
        let address = (random & !(PAGE_SIZE as u64 - 1)) | (start % PAGE_SIZE as u64);
        // SAFETY: The region is valid by the type invariants, and the device does not use it.
        unsafe { (*self.raw).iova = address };
        self.set_key((self.key() as u8).wrapping_add(1));

        let (key, len) = (self.key(), span.len);
        let mut wr = bindings::ib_reg_wr {
            mr: self.raw,
            key,
            access,
            ..Default::default()
        };
        wr.wr.opcode = bindings::ib_wr_opcode_IB_WR_REG_MR;
        let remote = RemoteBuffer { address, key, len };
        Ok(Registration { wr, remote })
    }

    /// Maps `list`, or a copy where the device needs that, and loads all of it. Any context.
    ///
    /// Fails with `EMSGSIZE` if it has more bytes than the region's pages.
    ///
    /// # Safety
    ///
    /// The region is of `domain` and is not registered, and no request for it is posted. `list` is not
    /// empty, and stays valid until its mapping drops. That is before the protection domain goes, and
    /// after an invalidation or, on a device without DMA, a deregistration and a grace period.
    pub(super) unsafe fn expose(
        &mut self,
        list: RawList,
        access: Access,
        domain: &Arc<PdState>,
    ) -> Result<(MappedList, Registration)> {
        let (quirks, (rights, direction)) = (&domain.quirks, access.to_raw());
        let (may_read, may_write) = (access != Access::Write, access != Access::Read);
        if u64::from(list.len) > u64::from(self.room) << quirks.region_page_shift {
            return Err(EMSGSIZE);
        }
        if may_write {
            domain.note_writable();
        }
        let duty = Duty {
            copies_in: may_read || !quirks.reads_unchecked,
            copies_out: may_write,
            is_read_late: quirks.reads_unchecked || may_read && quirks.outlasts_regions_in_reads,
            is_written_late: false,
        };
        // SAFETY: The region is valid by the type invariants.
        let device = unsafe { (*self.raw).device };
        let mut is_copy = duty.is_read_late || may_write && list.shares_lines(quirks);
        loop {
            let mut mapped = match is_copy {
                // SAFETY: The device outlives its region, and the caller vouches for the list.
                false => unsafe { MappedList::new(device, list, direction) },
                // SAFETY: Likewise, and `duty` has the one access that outlasts the mapping.
                true => unsafe {
                    MappedList::of_copy(device, list, direction, (domain, duty, GFP_ATOMIC))
                },
            }?;
            let span = self.fit(&mut mapped.cursor(), quirks);
            let loaded = span.filter(|it| it.len == list.len).map(|span| {
                // SAFETY: The caller vouches for the region, and the span is mapped for its device.
                unsafe { self.load(&span, rights, domain) }
            });
            if let Some(Ok(registration)) = loaded {
                return Ok((mapped, registration));
            }
            mapped.cancel();
            if loaded.is_some() || is_copy {
                return Err(ENOMEM);
            }
            is_copy = true;
        }
    }

    /// If `list` can be read late, makes an answer that has begun fail at its next page.
    ///
    /// The driver looks each page up by its address, and this takes the region's random one away.
    ///
    /// # Safety
    ///
    /// No request for it is posted, `list` is what it was loaded with, and [`Self::destroy`] follows.
    pub(super) unsafe fn cut_off(&mut self, list: &mut MappedList, quirks: &Quirks) {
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
    pub(super) unsafe fn destroy(self) -> Result {
        // SAFETY: By the type invariants it is ours, and the caller vouches that nothing names it.
        to_result(unsafe { bindings::ib_dereg_mr_user(self.raw, ptr::null_mut()) })
    }
}
