// SPDX-License-Identifier: GPL-2.0

//! Pages that a device uses in the place of a consumer's list.
//!
//! A copy stands in where the list does not fit a region once it is mapped, where it shares a cache
//! line, and where the device's access can outlast the request.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::*;

/// What a bounce buffer is for.
#[derive(Clone, Copy)]
pub(crate) struct Duty<'a> {
    /// It starts with the list's bytes. Otherwise it starts with zeros.
    pub(crate) copies_in: bool,
    /// The list gets its bytes at the end.
    pub(crate) copies_out: bool,
    /// The pool that it comes from and goes to, if a peer may read it for as long as the protection
    /// domain lasts. It is then not freed before that, and serves only as a bounce buffer again.
    pub(crate) read_late: Option<&'a Arc<BouncePool>>,
    /// A peer may write it until a grace period after its end.
    pub(crate) is_written_late: bool,
    /// How its pages are allocated.
    pub(crate) flags: Flags,
}

/// Whole pages, with their list.
#[repr(C)]
struct Sheets {
    rcu: Opaque<bindings::callback_head>,
    /// Each starts with its page. An unused one follows where the device reads past a page, and after
    /// the first of several that are read late, so that their region can be cut off.
    pages: KVec<KVec<u8>>,
    table: SgTable,
    /// Where they go when no peer writes them any more, unless they can be freed.
    home: Option<Arc<BouncePool>>,
}

// SAFETY: Only RCU uses `rcu`, and the rest is `Send`.
unsafe impl Send for Sheets {}

impl Sheets {
    fn new(count: usize, quirks: &Quirks, duty: &Duty<'_>) -> Result<KBox<Self>> {
        let flags = duty.flags | __GFP_NOWARN;
        let mut pages = KVec::with_capacity(count, flags)?;
        for index in 0..count {
            let is_padded = quirks.reads_unchecked || duty.read_late.is_some() && index == 0;
            let size = PAGE_SIZE << u32::from(is_padded && count > 1);
            // `kmalloc` aligns a power of two to its size.
            pages.push_within_capacity(KVec::from_elem(0, size, flags)?)?;
        }
        let this = Self {
            rcu: Opaque::uninit(),
            pages,
            table: SgTable::new(count, flags)?,
            home: None,
        };
        Ok(KBox::new(this, flags)?)
    }

    fn retire(mut this: KBox<Self>) {
        if let Some(pool) = this.home.take() {
            pool.put(this);
        }
    }

    /// # Safety
    ///
    /// `head` starts a `KBox<Sheets>` that was given up to this call.
    #[inline(never)]
    unsafe extern "C" fn after_grace_period(head: *mut bindings::callback_head) {
        // SAFETY: The caller vouches for that.
        Self::retire(unsafe { KBox::from_raw(head.cast()) });
    }
}

/// Returns the first `len` bytes of `pages`, a page at a time.
fn parts(pages: &mut [KVec<u8>], mut len: usize) -> impl Iterator<Item = &mut [u8]> {
    pages.iter_mut().map_while(move |page| {
        let part = len.min(PAGE_SIZE);
        len -= part;
        page.get_mut(..part).filter(|_| part > 0)
    })
}

/// The sheets of one protection domain that peers may still read, and that stand in for nothing.
#[pin_data]
pub(crate) struct BouncePool {
    #[pin]
    sheets: SpinLockIrq<KVec<KBox<Sheets>>>,
}

impl BouncePool {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self { sheets <- new_spinlock_irq!(KVec::new(), "BouncePool") });
        Arc::pin_init(this, GFP_KERNEL)
    }

    fn take(&self, count: usize) -> Option<KBox<Sheets>> {
        let mut spares = self.sheets.lock();
        let at = spares.iter().rposition(|it| it.pages.len() == count)?;
        spares.remove(at).ok()
    }

    fn put(&self, sheets: KBox<Sheets>) {
        let mut spares = self.sheets.lock();
        match spares.reserve(1, GFP_ATOMIC) {
            Ok(()) => drop(spares.push_within_capacity(sheets)),
            Err(_) => mem::forget(sheets),
        }
    }
}

/// A copy of a list. Dropping it, in any context, copies back what the device may have written.
///
/// # Invariants
///
/// `original` is valid while this value lives. `sheets` are there until it drops, and the device's
/// access to them has ended by then, but for what its [`Duty`] said.
pub(super) struct BounceBuffer {
    sheets: Option<KBox<Sheets>>,
    original: RawList,
    copies_out: bool,
    is_written_late: bool,
}

// SAFETY: Any task may copy to the list, which is this value's alone.
unsafe impl Send for BounceBuffer {}

impl BounceBuffer {
    /// Returns it, and a list of it that lasts as long. Any context that the flags allow.
    ///
    /// For a device with DMA that list has whole pages, which no mapping moves within a page.
    ///
    /// # Safety
    ///
    /// The caller upholds the type invariants, and `original` is not empty.
    pub(super) unsafe fn new(
        quirks: &Quirks,
        original: RawList,
        duty: Duty<'_>,
    ) -> Result<(Self, RawList)> {
        let mut len = original.len as usize;
        let (mut count, mut spare) = (len.div_ceil(PAGE_SIZE), None);
        if let Some(pool) = duty.read_late {
            // So that few sizes pile up.
            count = count.next_power_of_two();
            spare = pool.take(count);
        }
        if let Some(spare) = spare.as_mut().filter(|_| !duty.copies_in) {
            parts(&mut spare.pages, len).for_each(|part| part.fill(0));
        }
        let new = || Sheets::new(count, quirks, &duty);
        let mut sheets = spare.map_or_else(new, Ok)?;
        sheets.home = duty.read_late.cloned();
        let mut this = Self {
            sheets: Some(sheets),
            original,
            copies_out: false,
            is_written_late: duty.is_written_late,
        };
        if duty.copies_in {
            this.copy(true);
        }

        if !quirks.is_software {
            len = len.next_multiple_of(PAGE_SIZE);
        }
        let owner = OwnerRange::of(&this);
        let Sheets { pages, table, .. } = this.sheets.as_deref_mut().ok_or(EINVAL)?;
        let list = table.list(parts(pages, len))?.detach(owner, u32::MAX)?;
        this.copies_out = duty.copies_out;
        Ok((this, list))
    }

    pub(super) fn is_read_late(&self) -> bool {
        self.sheets.as_ref().is_some_and(|it| it.home.is_some())
    }

    /// Leaves the list as it is, since the device never had the copy.
    pub(super) fn cancel(&mut self) {
        self.copies_out = false;
    }

    fn copy(&mut self, from_original: bool) {
        let Some(sheets) = &mut self.sheets else {
            return;
        };
        let (mut entry, mut entries) = (self.original.first, self.original.entries);
        let (len, mut skip) = (self.original.len as usize, 0);
        for (done, page) in (0..len).step_by(PAGE_SIZE).zip(&mut sheets.pages) {
            // `sg_copy_buffer` would walk the whole list for each page.
            // SAFETY: By the type invariants the list is valid, and `entry` starts its last `entries`.
            while let Some(rest) = usize::checked_sub(skip, unsafe { (*entry).length } as usize) {
                // SAFETY: Bytes are left, so another entry follows.
                entry = unsafe { bindings::sg_next(entry) };
                (entries, skip) = (entries - 1, rest);
            }
            // No reference is made to bytes that a peer may be writing.
            let (bytes, count) = (page.as_mut_ptr().cast(), (len - done).min(PAGE_SIZE));
            let start = skip as bindings::off_t;
            // SAFETY: Those entries are valid, and the page has that many bytes.
            unsafe { bindings::sg_copy_buffer(entry, entries, bytes, count, start, from_original) };
            skip += count;
        }
    }
}

impl Drop for BounceBuffer {
    fn drop(&mut self) {
        if self.copies_out {
            self.copy(false);
        }
        match self.sheets.take() {
            Some(sheets) if self.is_written_late => {
                let head = KBox::into_raw(sheets).cast();
                // SAFETY: The sheets start with their `rcu`, and are given up to the callback. The
                // module ends with `rcu_barrier`.
                unsafe { bindings::call_rcu(head, Some(Sheets::after_grace_period)) };
            }
            Some(sheets) => Sheets::retire(sheets),
            None => {}
        }
    }
}
