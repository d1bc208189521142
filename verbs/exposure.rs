// SPDX-License-Identifier: GPL-2.0

//! Memory that a peer can reach. The [parent module](super) has the safety argument.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    mapping::Whereabouts,
    post::{
        local_invalidation,
        report_to, //
    },
    qp_inner::{
        Side,
        Target, //
    },
    regions::{
        Buffers,
        Ending,
        RegionRequest,
        Regions, //
    },
    send_queue::Proof,
    *, //
};
use crate::{
    compat::{
        SpinLockIrq,
        EOPNOTSUPP, //
    },
    sys::{
        bindings,
        handle::{
            Close,
            Handle, //
        },
        lock_class,
        unload::Consumer,
    },
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc,
    task::might_sleep, //
};

/// The consumer's side of an [`MrPool`].
pub trait ExposureHandler: Send + Sync + 'static {
    /// What owns exposed memory.
    type Buffer: Send + 'static;

    /// Takes back a buffer that no peer can reach any more.
    ///
    /// Its region is free again, unless that was deregistered and the device has no other. An
    /// exposure that then fails with `EBUSY` has the pool ask the device again.
    ///
    /// This runs either as [`Handler::sent`] of a queue pair of the pool does, or in a task that
    /// serves memory reclaim, and calls may overlap. It may expose and drop handles.
    fn returned(&self, buffer: Self::Buffer);
}

struct Contents<H: ExposureHandler> {
    handler: Arc<H>,
    buffers: KVVec<Option<H::Buffer>>,
}

// Buffers are moved in and out, and never pinned.
impl<H: ExposureHandler> Unpin for Contents<H> {}

/// Empty once the pool has closed. No code of the consumer's runs under the lock.
type Places<H> = SpinLockIrq<Option<Contents<H>>>;

/// Puts `buffer` in a place, and returns what was there.
fn swap<H: ExposureHandler>(
    places: &Places<H>,
    index: u32,
    buffer: Option<H::Buffer>,
) -> Option<H::Buffer> {
    let mut contents = places.lock();
    let place = (*contents).as_mut();
    match place.and_then(|it| it.buffers.get_mut(index as usize)) {
        Some(place) => mem::replace(place, buffer),
        None => buffer,
    }
}

impl<H: ExposureHandler> Buffers for Places<H> {
    fn give_back(&self, index: u32, vacated: &mut dyn FnMut()) {
        let handler = (*self.lock()).as_ref().map(|it| it.handler.clone());
        let buffer = swap(self, index, None);
        vacated();
        if let (Some(handler), Some(buffer)) = (handler, buffer) {
            handler.returned(buffer);
        }
    }

    fn leak(&self, index: u32) {
        mem::forget(swap(self, index, None));
    }

    fn close(&self) {
        let contents = self.lock().take();
        drop(contents);
    }
}

/// A counted handle to memory regions for fast registration, as from `ib_mr_pool_init`.
///
/// The pool is closed by [`MrPool::close`], when its last handle and its last [`Exposure`] have
/// dropped, or when the module of `H` unloads. Everything but [`MrPool::new`] works in any context.
///
/// # Invariants
///
/// `places` are the buffers of `regions`.
pub struct MrPool<H: ExposureHandler> {
    pub(super) regions: Handle<Regions>,
    places: Arc<Places<H>>,
}

impl<H: ExposureHandler> MrPool<H> {
    /// Allocates `count` regions for lists of up to `pages` entries, as `ib_alloc_mr` does.
    ///
    /// Give it to queue pairs with [`QpInit::regions`]. Sleeps. Fails with `EOPNOTSUPP` without
    /// [`Capability::MemoryManagement`] and on ocrdma, whose regions cannot have a secret address.
    /// Fails with `EINVAL` if a number is 0 or beyond the device's [`Limits`], and with `ESHUTDOWN`
    /// once the exit function of the caller's module has returned.
    pub fn new(pd: &Pd, count: u32, pages: u32, handler: Arc<H>) -> Result<Self> {
        might_sleep();
        let limits = Limits::of(pd.device());
        if !limits.has(Capability::MemoryManagement) || pd.state().quirks.ties_address_to_pages {
            return Err(EOPNOTSUPP);
        }
        if !(1..=limits.max_mr).contains(&count) || !(1..=limits.max_mr_pages).contains(&pages) {
            return Err(EINVAL);
        }
        let mut buffers = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            buffers.push_within_capacity(None)?;
        }
        let (name, key) = lock_class!(c"MrPool::places");
        let places = SpinLockIrq::new(Some(Contents { handler, buffers }), name, key);
        let places: Arc<Places<H>> = Arc::pin_init(places, GFP_KERNEL)?;
        // INVARIANT: The regions are made with these places.
        Ok(Self {
            regions: Regions::create(pd, count, pages, places.clone(), Consumer::of::<H>())?,
            places,
        })
    }

    /// Takes `buffer` and lets peers reach a list of it, as `ib_map_mr_sg` and `IB_WR_REG_MR` do.
    ///
    /// `list` picks the memory, as in `|job| job.pages.list(0..len)`. The registration is a request
    /// on `qp`, so a send that follows it there can carry [`Exposure::remote`]. Should it fail, so
    /// does that send.
    ///
    /// Peers get a copy, from an atomic allocation, where [`SgList`] says so, and on siw if they may
    /// read. The siw of Linux 7.2 lets them read anything. So there, memory that they may only write
    /// is replaced by a copy that starts as zeros, also where they write nothing.
    ///
    /// Fails with:
    ///
    /// - `EBUSY` while no region is free, and `ENOBUFS` while the send queue is full,
    /// - `EMSGSIZE` if the list has more entries or bytes than a region,
    /// - `EINVAL` if `qp` was not made with this pool or is not ready to send, or if the list is empty,
    /// - `EFAULT` if it lies in `buffer` itself,
    /// - `ESHUTDOWN` once the pool or the queue pair is closed,
    /// - or the error of `list` or of the driver.
    pub fn expose<Q: Handler>(
        &self,
        qp: &Qp<Q>,
        mut buffer: H::Buffer,
        access: Access,
        list: impl for<'a> FnOnce(&'a mut H::Buffer) -> Result<SgList<'a>>,
    ) -> Result<Exposure<H>, PostError<H::Buffer>> {
        let owner = Whereabouts::of(&buffer);
        let lent = (|| {
            let serial = self.serial_of(qp).ok_or(EINVAL)?;
            let list = list(&mut buffer)?.detach(owner, self.regions.pages)?;
            // SAFETY: A detached list is not empty, and its buffer goes to its place below.
            unsafe { self.regions.lend(list, access, serial) }
        })();
        let (request, mut registration) = match lent {
            Ok(lent) => lent,
            Err(error) => return PostError::of(error, buffer),
        };
        let index = request.index();
        // The place is there, and empty, while its region is lent.
        mem::forget(swap(&self.places, index, Some(buffer)));

        // SAFETY: It is an `ib_reg_wr` for a region of the queue pair's protection domain, which the
        // request keeps as it is.
        let posted = unsafe { post(qp, request, (&raw mut registration.wr).cast()) };
        if let Err((error, request)) = posted {
            if let Some(buffer) = request.cancel(|index| swap(&self.places, index, None)) {
                return PostError::of(error, buffer);
            }
        }
        Ok(Exposure {
            pool: self.clone(),
            index: Some(index),
            remote: registration.remote,
        })
    }

    /// Returns the serial number of `qp` if that was made with this pool.
    fn serial_of<Q: Handler>(&self, qp: &Qp<Q>) -> Option<u64> {
        let regions = qp.inner.regions.as_ref()?;
        Arc::ptr_eq(regions, &self.regions).then_some(qp.inner.serial)
    }

    /// Ends every exposure, and then drops the handler. Never sleeps, and may be called again.
    ///
    /// An exposure whose registration or invalidation is posted ends after that request.
    pub fn close(&self) {
        self.regions.as_arc_borrow().close();
    }
}

impl<H: ExposureHandler> Clone for MrPool<H> {
    fn clone(&self) -> Self {
        // INVARIANT: It is the same pool.
        Self {
            regions: self.regions.clone(),
            places: self.places.clone(),
        }
    }
}

/// # Safety
///
/// `wr` is a writable work request for `qp` that names nothing but the region of `request`.
unsafe fn post<Q: Handler>(
    qp: &Qp<Q>,
    request: RegionRequest,
    wr: *mut bindings::ib_send_wr,
) -> Result<(), (Error, RegionRequest)> {
    let (open, queues) = match qp.enter() {
        Ok(entered) => entered,
        Err(error) => return Err((error, request)),
    };
    queues.sends.post(request, 1, |place| {
        open.check_ready(Side::Send)?;
        let cqe = open.cqe(Side::Send, Target::Slot(place.slot))?;
        // SAFETY: The caller vouches that it is writable.
        report_to(unsafe { &mut *wr }, cqe, true);
        // SAFETY: The caller vouches for the request, and the slot keeps its region.
        unsafe { open.post_chain(wr) }?;
        Ok(Proof::Completion)
    })
}

/// A buffer that peers can reach: those of every queue pair in the protection domain.
///
/// The pool has the buffer meanwhile, whatever becomes of the queue pair. [`Self::invalidate`] ends
/// that. So does dropping this, more slowly, by `ib_dereg_mr`: the handler then gets the buffer. A
/// forgotten exposure lasts until the pool is closed. Everything works in any context.
#[must_use = "dropping it ends the exposure"]
pub struct Exposure<H: ExposureHandler> {
    pool: MrPool<H>,
    /// Of its region, until it is given up.
    index: Option<u32>,
    remote: RemoteBuffer,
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

    /// Ends the exposure, as `IB_WR_LOCAL_INV` on `qp` does.
    ///
    /// The buffer is returned here if the peer's [`SendRequest::invalidate`] has done that already.
    /// Otherwise [`ExposureHandler::returned`] gets it, and never inside this call. Be ready for
    /// both: the first needs a device that does DMA, and one completion queue for both sides.
    ///
    /// If `qp` is not the one that exposed it, is full or fails, or if the device has no local
    /// invalidation that ends an access, this works as a drop does.
    #[must_use = "this can be the buffer"]
    pub fn invalidate<Q: Handler>(mut self, qp: &Qp<Q>) -> Option<H::Buffer> {
        let pool = &self.pool;
        let take = |index| swap(&pool.places, index, None);
        let (request, key) = match pool
            .regions
            .end(self.index.take()?, pool.serial_of(qp), take)
        {
            Ending::Over(buffer) => return buffer,
            Ending::Post(request, key) => (request, key),
            Ending::Later => return None,
        };
        let mut wr = local_invalidation(key);
        // SAFETY: It names only the key of that region.
        if let Err((_, request)) = unsafe { post(qp, request, &mut wr) } {
            request.withdraw();
        }
        None
    }
}

impl<H: ExposureHandler> Drop for Exposure<H> {
    fn drop(&mut self) {
        if let Some(index) = self.index {
            self.pool.regions.revoke(index);
        }
    }
}
