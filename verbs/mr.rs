// SPDX-License-Identifier: GPL-2.0

//! Memory that a peer can reach: the pool of regions, and exposures. This uses `mem` and `wr`.
//!
//! The [parent module](super) has the safety argument. `qp/exposing.rs` has the calls that take a
//! queue pair.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod lease;
mod place;
mod regions;
mod upkeep;

pub use self::lease::Exposer;

pub(crate) use self::{
    lease::Carrier,
    place::Input,
    regions::Regions, //
};

use self::{
    place::MAX_LISTS,
    regions::{
        Buffers,
        Place, //
    }, //
};
use crate::{
    compat::{
        new_spinlock_irq, //
        SpinLockIrq,
        EOPNOTSUPP,
        ESHUTDOWN,
    },
    sys::{
        bindings,
        handle::Handle,
        packed::{
            Packed,
            Word, //
        },
        read_once,
        unload::Consumer,
        wait::{
            explain,
            explain_steps, //
            Watch,
        },
        work::{
            without_reclaim,
            Purpose, //
        },
    },
    verbs::{
        deferred::Deferred,
        life::{
            Managed,
            Tend, //
        },
        mem::*,
        pd_state::PdState,
        wr::*, //
        Capability,
        Limits,
        Pd,
    }, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    mem::{
        self, //
        MaybeUninit,
    },
    ptr, //
};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        new_mutex, //
        Arc,
        Mutex,
    },
    task::might_sleep,
    time::{
        delay::fsleep, //
        Delta,
    },
    workqueue::new_work, //
};

/// The consumer's side of an [`MrPool`].
pub trait ExposureHandler: Send + Sync + 'static {
    /// What owns exposed memory, and the message of a command.
    type Buffer: Send + 'static;

    /// Takes back a buffer that no peer and no device can reach any more. This is the only way back,
    /// on every transport, for an exposure and for a command.
    ///
    /// Its place is free again, unless a region was deregistered and the device has no other. A call
    /// that then fails with `EBUSY` has the pool ask the device again.
    ///
    /// This runs as a completion of a queue pair of the pool does, inside [`MrPool::answer`], or in a
    /// task that serves memory reclaim. Calls may overlap. It may expose, post and drop handles.
    fn returned(&self, buffer: Self::Buffer);
}

struct Lender<H: ExposureHandler> {
    handler: Arc<H>,
    _storage: Storage<H::Buffer>,
}

impl<H: ExposureHandler> Buffers for Lender<H> {
    unsafe fn give_back(&self, regions: &Regions, place: &Place, is_whole: bool) {
        // SAFETY: The caller vouches that the place is in our storage, and has a buffer.
        let buffer = unsafe { regions.storage.at(place.index).cast::<H::Buffer>().read() };
        regions.vacate(place, is_whole);
        self.handler.returned(buffer);
    }
}

/// A counted handle to memory regions for fast registration, as from `ib_mr_pool_init`.
///
/// The pool has a number of *places*. Each holds one buffer at a time, which is an [`Exposure`]'s or a
/// command's, and has the regions for it.
///
/// It is closed by [`MrPool::close`], when its last handle and its last [`Exposure`] have dropped, or
/// when the module of `H` unloads. Everything but its creation works in any context.
///
/// # Invariants
///
/// The storage of `regions` is for an `H::Buffer`.
pub struct MrPool<H: ExposureHandler> {
    pub(crate) regions: Handle<Regions>,
    _handler: PhantomData<fn(H) -> H>,
}

impl<H: ExposureHandler> MrPool<H> {
    /// Allocates `count` places, each with a region for a list of up to `pages` entries.
    ///
    /// Give it to queue pairs with [`QpInit::regions`]. Sleeps. Fails with `EOPNOTSUPP` without
    /// [`Capability::MemoryManagement`] and on ocrdma, whose regions cannot have a secret address.
    /// Fails with `EINVAL` if a number is 0 or beyond the device's [`Limits`], and with `ESHUTDOWN`
    /// once the exit function of the caller's module has returned.
    ///
    /// [`QpInit::regions`]: super::QpInit::regions
    pub fn new(pd: &Pd, count: u32, pages: u32, handler: Arc<H>) -> Result<Self> {
        Self::create(pd, (count, 1, pages), 0, handler)
    }

    /// As [`Self::new`], and each place also has a buffer of `message_len` bytes that stays mapped.
    ///
    /// That is [`Exposer::message`]. It suits a consumer whose commands are not its own to keep mapped,
    /// as block requests are not.
    pub fn with_messages(
        pd: &Pd,
        count: u32,
        pages: u32,
        message_len: usize,
        handler: Arc<H>,
    ) -> Result<Self> {
        Self::create(pd, (count, 1, pages), message_len, handler)
    }

    /// As [`Self::new`], for commands that expose up to `lists` lists each. There can be eight.
    pub fn with_lists(
        pd: &Pd,
        count: u32,
        lists: u32,
        pages: u32,
        handler: Arc<H>,
    ) -> Result<Self> {
        Self::create(pd, (count, lists, pages), 0, handler)
    }

    fn create(
        pd: &Pd,
        sizes: (u32, u32, u32),
        message_len: usize,
        handler: Arc<H>,
    ) -> Result<Self> {
        might_sleep();
        let (count, lists, pages) = sizes;
        let limits = Limits::of(pd.device());
        if !limits.has(Capability::MemoryManagement) || pd.state().quirks.ties_address_to_pages {
            return Err(EOPNOTSUPP);
        }
        let fits = (1..=MAX_LISTS as u32).contains(&lists)
            && count
                .checked_mul(lists)
                .is_some_and(|all| (1..=limits.max_mr).contains(&all))
            && (1..=limits.max_mr_pages).contains(&pages);
        if !fits {
            return Err(EINVAL);
        }
        let (_storage, places) = Storage::new(count)?;
        let lender = KBox::new(Lender { handler, _storage }, GFP_KERNEL)?;
        // INVARIANT: The regions are made with that storage.
        Ok(Self {
            regions: Regions::create(
                pd,
                sizes,
                message_len,
                (lender, places),
                Consumer::of::<H>(),
            )?,
            _handler: PhantomData,
        })
    }

    /// Ends every exposure and command, and then drops the handler. Never sleeps, and may be called
    /// again.
    ///
    /// One that has a request posted ends after that request.
    pub fn close(&self) {
        self.regions.close();
    }
}

impl<H: ExposureHandler> Clone for MrPool<H> {
    fn clone(&self) -> Self {
        // INVARIANT: It is the same pool.
        Self {
            regions: self.regions.clone(),
            _handler: PhantomData,
        }
    }
}

/// A buffer that peers can reach: those of every queue pair in the protection domain.
///
/// The pool has the buffer meanwhile, also after the queue pair has closed. [`Self::invalidate`] ends
/// that. So does dropping this, more slowly, by `ib_dereg_mr`. A forgotten exposure lasts until
/// [`Qp::disconnect`](super::Qp::disconnect), or until the pool is closed. In each case
/// [`ExposureHandler::returned`] gets the buffer. Everything works in any context.
#[must_use = "dropping it ends the exposure"]
pub struct Exposure<H: ExposureHandler> {
    pub(crate) pool: MrPool<H>,
    /// Its place, until it is given up. That can be another's by then, but not of the same queue pair.
    pub(crate) index: Option<u32>,
    /// The serial number of that queue pair.
    pub(crate) qp: u64,
    pub(crate) remote: RemoteBuffer,
}

impl<H: ExposureHandler> Exposure<H> {
    /// Returns what the peer needs to know.
    ///
    /// The key differs from the last 255 of its region. The address is random but for its offset in
    /// a page, so a peer reaches the bytes only if it is told: neither by a guess, nor by a late access
    /// to an exposure that has ended.
    pub fn remote(&self) -> RemoteBuffer {
        self.remote
    }
}

impl<H: ExposureHandler> Drop for Exposure<H> {
    fn drop(&mut self) {
        if let Some(place) = self.index.and_then(|index| self.pool.regions.place(index)) {
            self.pool
                .regions
                .revoke(place, Some(self.qp), Input::Revoke);
        }
    }
}
