// SPDX-License-Identifier: GPL-2.0

//! Memory for a command's data, where that is not in the capsule.
//!
//! A backend need not fill what it is given, so memory is zeroed before each command that sends it
//! to the host. Only a read is spared that, where the memory has served nothing but reads of the
//! same namespace on the same queue.

use crate::nvmet::NamespaceId;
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

struct Tagged {
    buffer: Pages,
    /// Where all its bytes that are not zero have been read from, if that is one namespace.
    reads: Option<NamespaceId>,
}

impl Tagged {
    /// `buffer` is zeroed.
    fn new(buffer: Pages, purpose: Purpose) -> Self {
        let reads = purpose.reads();
        Self { buffer, reads }
    }

    /// Gives it to `purpose`, and zeroes it if that needs it.
    #[inline(always)]
    fn retag(&mut self, purpose: Purpose) -> Result {
        if self.reads.is_some() && self.reads == purpose.reads() {
            return Ok(());
        }
        self.reads = purpose.reads();
        if let Purpose::ToHost(_) = purpose {
            self.buffer
                .chunks_mut(0..self.buffer.len())?
                .for_each(|it| it.fill(0));
        }
        Ok(())
    }
}

/// How many bytes a pool may keep idle, beyond as many as are in use.
const SLACK: usize = SZ_1M;

#[derive(Default)]
struct Stock {
    /// Oldest first.
    idle: KVec<Tagged>,
    idle_len: usize,
    used_len: usize,
}

impl Stock {
    fn remove(&mut self, at: usize) -> Option<Tagged> {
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
    fn take(&self, len: usize, purpose: Purpose) -> Result<Tagged> {
        let len = len.next_multiple_of(PAGE_SIZE);
        let fits = |it: &Tagged| (len..=len + len / 2).contains(&it.buffer.len());
        let suits = |it: &Tagged| fits(it) && it.reads == purpose.reads();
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
        stock.used_len += pages.buffer.len();
        drop(stock);
        pages.retag(purpose).map(|()| pages)
    }

    #[inline(never)]
    fn put(&self, pages: Tagged) {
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
    /// It is kept, and mapped, for the next command that has up to a page of data.
    page: Option<Tagged>,
    /// All other data is in pages of the pool.
    pages: Option<Tagged>,
}

impl Staging {
    /// Finds room for `len` bytes. Sleeps.
    #[inline(always)]
    pub(crate) fn prepare(
        &mut self,
        pool: &Pool,
        device: &Device,
        len: usize,
        purpose: Purpose,
    ) -> Result {
        match &mut self.page {
            _ if len > PAGE_SIZE => self.pages = Some(pool.take(len, purpose)?),
            Some(page) => page.retag(purpose)?,
            none => {
                *none = Some(Tagged::new(
                    Pages::mapped(device, PAGE_SIZE, GFP_KERNEL)?,
                    purpose,
                ))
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

    /// Returns the memory that was prepared.
    #[inline(always)]
    pub(crate) fn data(&mut self) -> Result<&mut Pages> {
        Ok(&mut self
            .pages
            .as_mut()
            .or(self.page.as_mut())
            .ok_or(EINVAL)?
            .buffer)
    }
}
