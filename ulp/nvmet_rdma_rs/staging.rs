// SPDX-License-Identifier: GPL-2.0

//! Memory for a command's data, where that is not in the capsule.
//!
//! A backend need not fill what it is given, so memory is zeroed before each command that sends it
//! to the host. Only a read is spared that, where the memory has served nothing but reads of the
//! same namespace on the same queue.

use crate::nvmet::NamespaceId;
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sizes::SZ_1M,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    device::Device,
    verbs::*, //
};

/// What memory is about to be used for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The host's data will fill it.
    FromHost,
    /// It goes to the host, after a read of a namespace or after any other command.
    ToHost(Option<NamespaceId>),
}

impl Purpose {
    fn reads(self) -> Option<NamespaceId> {
        match self {
            Self::FromHost => None,
            Self::ToHost(reads) => reads,
        }
    }
}

struct Tagged<B> {
    buffer: B,
    /// Where all its bytes that are not zero have been read from, if that is one namespace.
    reads: Option<NamespaceId>,
}

impl<B> Tagged<B> {
    /// `buffer` is zeroed.
    fn new(buffer: B, purpose: Purpose) -> Self {
        let reads = purpose.reads();
        Self { buffer, reads }
    }

    /// Gives it to `purpose`, and returns whether it has to be zeroed for that.
    #[inline]
    fn retag(&mut self, purpose: Purpose) -> bool {
        if self.reads.is_some() && self.reads == purpose.reads() {
            return false;
        }
        self.reads = purpose.reads();
        matches!(purpose, Purpose::ToHost(_))
    }
}

/// How many bytes a pool may keep idle, beyond as many as are in use.
const SLACK: usize = SZ_1M;

#[derive(Default)]
struct Stock {
    /// Oldest first.
    idle: KVec<Tagged<Pages>>,
    idle_len: usize,
    used_len: usize,
}

impl Stock {
    fn remove(&mut self, at: usize) -> Option<Tagged<Pages>> {
        let pages = self.idle.remove(at).ok()?;
        self.idle_len -= pages.buffer.len();
        Some(pages)
    }

    fn shrink_to(&mut self, idle_len: usize) {
        while self.idle_len > idle_len && self.remove(0).is_some() {}
    }
}

/// The pages that a queue's commands take turns with. Its methods sleep.
///
/// It grows only while all its pages are in use, and keeps no more idle than [`SLACK`] allows.
#[pin_data]
pub(crate) struct Pool {
    #[pin]
    stock: Mutex<Stock>,
}

// Pages are moved in and out, and never pinned.
impl Unpin for Stock {}

impl Pool {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            stock <- new_mutex!(Stock::default()),
        })
    }

    #[inline(never)]
    fn take(&self, len: usize, purpose: Purpose) -> Result<Tagged<Pages>> {
        let len = len.next_multiple_of(PAGE_SIZE);
        let fits = |it: &Tagged<Pages>| (len..=len + len / 2).contains(&it.buffer.len());
        let suits = |it: &Tagged<Pages>| fits(it) && it.reads == purpose.reads();
        let mut stock = self.stock.lock();
        let best = stock.idle.iter().rposition(suits);
        let best = best.or_else(|| stock.idle.iter().rposition(fits));
        let Some(mut pages) = best.and_then(|at| stock.remove(at)) else {
            let others = stock.idle_len.saturating_sub(len);
            stock.shrink_to(others);
            drop(stock);
            let buffer = Pages::zeroed(len, GFP_KERNEL)?;
            self.stock.lock().used_len += len;
            return Ok(Tagged::new(buffer, purpose));
        };
        let len = pages.buffer.len();
        stock.used_len += len;
        drop(stock);
        if pages.retag(purpose) {
            pages.buffer.chunks_mut(0..len)?.for_each(|it| it.fill(0));
        }
        Ok(pages)
    }

    #[inline(never)]
    fn put(&self, pages: Tagged<Pages>) {
        let (mut stock, len) = (self.stock.lock(), pages.buffer.len());
        stock.used_len -= len;
        if stock.idle.push(pages, GFP_KERNEL).is_ok() {
            stock.idle_len += len;
        }
        let most = stock.used_len + SLACK;
        stock.shrink_to(most);
    }

    /// Frees what is idle.
    pub(crate) fn trim(&self) {
        let mut stock = self.stock.lock();
        (stock.idle, stock.idle_len) = (KVec::new(), 0);
    }
}

/// The memory of one command after another.
#[derive(Default)]
pub(crate) struct Staging {
    /// It is kept, and mapped, for the next command that sends the host up to a page.
    page: Option<Tagged<DmaBuffer>>,
    /// All other data is in pages of the pool.
    pages: Option<Tagged<Pages>>,
}

impl Staging {
    /// Finds room for `len` bytes. `device` is given if it can send a page with a response. Sleeps.
    #[inline]
    pub(crate) fn prepare(
        &mut self,
        pool: &Pool,
        len: usize,
        purpose: Purpose,
        device: Option<&Device>,
    ) -> Result {
        let is_small = len <= PAGE_SIZE && matches!(purpose, Purpose::ToHost(_));
        match (device.filter(|_| is_small), &mut self.page) {
            (None, _) => self.pages = Some(pool.take(len, purpose)?),
            (Some(_), Some(page)) => {
                if page.retag(purpose) {
                    page.buffer.fill(0);
                }
            }
            (Some(device), page) => {
                let buffer = DmaBuffer::in_page(device, PAGE_SIZE, GFP_KERNEL)?;
                *page = Some(Tagged::new(buffer, purpose));
            }
        }
        Ok(())
    }

    /// Gives the pool its pages back. Sleeps.
    #[inline]
    pub(crate) fn finish(&mut self, pool: &Pool) {
        if let Some(pages) = self.pages.take() {
            pool.put(pages);
        }
    }

    /// Returns whether it has pages of the pool.
    pub(crate) fn is_pooled(&self) -> bool {
        self.pages.is_some()
    }

    /// Returns the mapped page, if the bytes start that.
    pub(crate) fn mapped(&self) -> Option<&DmaBuffer> {
        let page = self.page.as_ref().filter(|_| !self.is_pooled());
        page.map(|it| &it.buffer)
    }

    /// Returns the first `len` bytes, a page at a time.
    pub(crate) fn chunks(&mut self, len: usize) -> impl Iterator<Item = &mut [u8]> {
        let page = self.page.as_mut().filter(|_| self.pages.is_none());
        let page = page.and_then(|it| it.buffer.get_mut(..len));
        let pages = self.pages.as_mut().map(|it| it.buffer.chunks_mut(0..len));
        Iterator::chain(page.into_iter(), pages.into_iter().flatten().flatten())
    }

    /// `table` has room for a page.
    #[inline(always)]
    pub(crate) fn list<'a>(
        &'a mut self,
        table: &'a mut SgTable,
        range: Range<usize>,
    ) -> Result<SgList<'a>> {
        match (&mut self.pages, &mut self.page) {
            (Some(pages), _) => pages.buffer.list(range),
            (None, Some(page)) => table.list_buffer(&mut page.buffer, range),
            (None, None) => Err(EINVAL),
        }
    }
}
