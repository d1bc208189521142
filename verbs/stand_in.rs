// SPDX-License-Identifier: GPL-2.0

//! Pages that siw's peers read in the place of a consumer's.
//!
//! siw checks a region when it begins to answer a read, and reads its pages until TCP has sent them,
//! which a peer can put off for good. No deregistration stops that or waits for it. So a peer gets a
//! copy, in pages that serve only such copies until their protection domain is freed.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use super::{
    mapping::Whereabouts,
    sg_list::RawList,
    Pages, //
};
use crate::{
    compat::{
        new_spinlock_irq,
        SpinLockIrq, //
    },
    sys::bindings,
};
use core::mem;
use kernel::{
    alloc::flags::__GFP_NOWARN,
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// The pages of one protection domain that stand in for nothing now.
#[pin_data]
pub(super) struct Spares {
    #[pin]
    pages: SpinLockIrq<KVec<Pages>>,
}

impl Spares {
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self { pages <- new_spinlock_irq!(KVec::new(), "Pd::spares") });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Sizes are powers of two, so that few kinds pile up.
    fn take(&self, len: usize) -> Result<Pages> {
        let len = len
            .max(PAGE_SIZE)
            .checked_next_power_of_two()
            .ok_or(ENOMEM)?;
        let mut spares = self.pages.lock();
        let at = spares.iter().rposition(|pages| pages.len() == len);
        let spare = at.and_then(|at| spares.remove(at).ok());
        drop(spares);
        spare.map_or_else(|| Pages::zeroed(len, GFP_ATOMIC | __GFP_NOWARN), Ok)
    }

    fn put(&self, pages: Pages) {
        let mut spares = self.pages.lock();
        match spares.reserve(1, GFP_ATOMIC) {
            Ok(()) => drop(spares.push_within_capacity(pages)),
            Err(_) => mem::forget(pages),
        }
    }
}

/// A copy of a list. Dropping it, in any context, copies back what a peer may have written.
///
/// # Invariants
///
/// `original` is valid while this value lives. No peer writes `pages` when it is dropped.
pub(super) struct StandIn {
    pages: Option<Pages>,
    original: RawList,
    is_writable: bool,
    spares: Arc<Spares>,
}

// SAFETY: Any task may copy to the list, which is this value's alone.
unsafe impl Send for StandIn {}

impl StandIn {
    /// Copies `original`, and returns a list of the copy that lasts as long as that. Any context.
    ///
    /// # Safety
    ///
    /// The caller upholds the type invariants, and `original` is not empty.
    pub(super) unsafe fn new(
        spares: &Arc<Spares>,
        original: RawList,
        is_writable: bool,
    ) -> Result<(Self, RawList)> {
        let len = original.len as usize;
        let mut this = Self {
            pages: Some(spares.take(len)?),
            original,
            is_writable,
            spares: spares.clone(),
        };
        this.copy(true);
        let pages = this.pages.as_mut().ok_or(EINVAL)?;
        let owner = Whereabouts::of(pages);
        let list = pages.list(0..len)?.detach(owner, u32::MAX)?;
        Ok((this, list))
    }

    fn copy(&mut self, from_original: bool) {
        let RawList {
            first,
            entries,
            len,
        } = self.original;
        let chunks = self
            .pages
            .iter_mut()
            .flat_map(|it| it.chunks_mut(0..len as usize));
        for (skip, chunk) in (0..).step_by(PAGE_SIZE).zip(chunks.flatten()) {
            let (bytes, count) = (chunk.as_mut_ptr().cast(), chunk.len());
            // SAFETY: The list is valid by the type invariants, and the chunk has that many bytes.
            unsafe { bindings::sg_copy_buffer(first, entries, bytes, count, skip, from_original) };
        }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if self.is_writable {
            self.copy(false);
        }
        if let Some(pages) = self.pages.take() {
            self.spares.put(pages);
        }
    }
}
