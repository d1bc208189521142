// SPDX-License-Identifier: GPL-2.0

//! What all handles of a pool of memory regions share: which region is lent, and when that ends.
//!
//! Nothing here is generic, so all of it can outlive a consumer.

use super::{
    mr::{
        Access,
        Contents,
        Mr,
        Registration, //
    },
    sg_list::RawList,
    stand_in::Spares,
    Pd, //
};
use crate::{
    compat::{
        new_spinlock_irq,
        SpinLockIrq,
        ESHUTDOWN, //
    },
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        explain,
        handle::{
            Close,
            Counted,
            Handle, //
        },
        unload::{
            Consumer,
            UnloadHook, //
        },
        work::{
            Purpose,
            Seat, //
        },
    },
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// The part of a pool that depends on the consumer's types: a place for each region's buffer.
pub(super) trait Buffers: Send + Sync {
    /// Empties a place, calls `vacated`, and hands the buffer to the handler.
    fn give_back(&self, index: u32, vacated: &mut dyn FnMut());

    /// Forgets the buffer in a place.
    fn leak(&self, index: u32);

    /// Drops the handler. Every place is empty.
    fn close(&self);
}

/// A region that has a buffer.
struct Lease {
    index: u32,
    mr: Mr,
    contents: Contents,
    /// The serial number of the queue pair that registers it.
    qp: u64,
    /// How many [`RegionRequest`]s name it.
    requests: u8,
    registered: bool,
    /// Whether the peer of that queue pair has invalidated its key.
    matched: bool,
    /// Whether the device has said, after registering it, that it is invalid.
    invalid: bool,
    /// Whether the consumer has given it up.
    abandoned: bool,
}

/// No vector grows: each has room for every region.
#[derive(Default)]
struct State {
    free: KVVec<(u32, Mr)>,
    /// By index.
    leases: KVVec<Option<Lease>>,
    /// The leases that the work item is to end.
    ending: KVVec<Lease>,
    /// The indices that need a new region.
    vacant: KVVec<u32>,
    /// The fixed part of each region's key, with its index, in order.
    stems: KVVec<(u32, u32)>,
    /// How many regions are on their way from `free` to the end of the handler's call.
    lent: u32,
    buffers: Option<Arc<dyn Buffers>>,
}

impl State {
    fn lease(&mut self, index: u32) -> Option<&mut Lease> {
        self.leases.get_mut(index as usize)?.as_mut()
    }

    fn take_lease(&mut self, index: u32) -> Option<Lease> {
        self.leases.get_mut(index as usize)?.take()
    }

    fn find_stem(&self, key: u32) -> Result<usize, usize> {
        self.stems.binary_search_by_key(&(key >> 8), |it| it.0)
    }

    fn add(&mut self, index: u32, mr: Mr) {
        let (Ok(at) | Err(at)) = self.find_stem(mr.key());
        let _ = self
            .stems
            .insert_within_capacity(at, (mr.key() >> 8, index));
        let _ = self.free.push_within_capacity((index, mr));
    }
}

struct Setup {
    pd: Pd,
    _hook: UnloadHook,
}

/// # Invariants
///
/// - `setup` is there until the pool is closing, no region is lent and all are destroyed.
/// - A region in `free` is not registered, and no posted request names it.
/// - The place of a lease's index keeps its buffer, and so its list, until its contents have dropped.
#[pin_data]
pub(super) struct Regions {
    #[pin]
    state: SpinLockIrq<State>,
    #[pin]
    setup: Mutex<Option<Setup>>,
    /// The address of its protection domain, to be compared.
    domain: usize,
    pub(super) pages: u32,
    /// Whether the CPU does the device's work. An invalidation then stops no copy that has begun.
    is_software: bool,
    spares: Option<Arc<Spares>>,
    handles: Atomic<usize>,
    closing: Atomic<bool>,
    #[pin]
    work: Work<Self>,
    seat: Seat,
}

/// A registration or a local invalidation. While one is posted, its region stays as it is.
pub(super) struct RegionRequest {
    regions: Arc<Regions>,
    index: u32,
    registers: bool,
}

impl RegionRequest {
    pub(super) fn index(&self) -> u32 {
        self.index
    }

    /// Says that the device is done with it. This can call the pool's handler.
    pub(super) fn finish(self, succeeded: bool) {
        let ended = self.regions.settle(self.index, true, |lease| {
            lease.requests -= 1;
            match self.registers {
                true => lease.registered = succeeded,
                false => lease.invalid |= succeeded && lease.registered,
            }
        });
        if let Some(lease) = ended {
            drop(lease.contents);
            self.regions.give_back(self.index, Some(lease.mr));
        }
    }

    /// Leaves a lease whose invalidation was not posted to the work item.
    pub(super) fn withdraw(self) {
        self.regions
            .settle(self.index, false, |lease| lease.requests -= 1);
    }

    /// Undoes [`Regions::lend`], whose registration was not posted. `take` empties its place.
    pub(super) fn cancel<R>(self, take: impl FnOnce(u32) -> R) -> R {
        let lease = self.regions.state.lock().take_lease(self.index);
        self.regions.reclaim(lease, || take(self.index))
    }

    /// Says that the device will never be done with it.
    pub(super) fn leak(self) {
        let lease = self.regions.state.lock().take_lease(self.index);
        if lease.map(mem::forget).is_some() {
            self.regions.leak(self.index);
        }
    }
}

/// What becomes of an exposure that the consumer gives up.
pub(super) enum Ending<R> {
    /// It had been invalidated, and this came from its place.
    Over(R),
    /// This invalidation of this key is to be posted.
    Post(RegionRequest, u32),
    /// The handler gets the buffer, or has it.
    Later,
}

impl Regions {
    /// Makes `count` regions. `buffers` has as many places, and its code is in `consumer`. Sleeps.
    #[inline(never)]
    pub(super) fn create(
        pd: &Pd,
        count: u32,
        pages: u32,
        buffers: Arc<dyn Buffers>,
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        let room = count as usize;
        let mut state = State {
            free: KVVec::with_capacity(room, GFP_KERNEL)?,
            leases: KVVec::with_capacity(room, GFP_KERNEL)?,
            ending: KVVec::with_capacity(room, GFP_KERNEL)?,
            vacant: KVVec::with_capacity(room, GFP_KERNEL)?,
            stems: KVVec::with_capacity(room, GFP_KERNEL)?,
            lent: 0,
            buffers: Some(buffers),
        };
        for index in 0..count {
            state.leases.push_within_capacity(None)?;
            state.vacant.push_within_capacity(index)?;
        }
        let this: Arc<Self> = Arc::pin_init(
            try_pin_init!(Self {
                state <- new_spinlock_irq!(state, "MrPool::state"),
                setup <- new_mutex!(None, "MrPool::setup"),
                domain: pd.as_ptr().addr(),
                pages,
                // SAFETY: The device is valid.
                is_software: unsafe { bindings::ib_uses_virt_dma(pd.device().as_ptr()) },
                spares: pd.spares(),
                handles: Atomic::new(0),
                closing: Atomic::new(false),
                work <- new_work!("MrPool::work"),
                seat: Seat::take(Purpose::Teardown)?,
            }),
            GFP_KERNEL,
        )?;

        // Once the hook exists the pool can be closed. The work item then waits for this lock.
        let mut setup = this.setup.lock();
        *setup = Some(Setup {
            _hook: UnloadHook::new(consumer, this.clone())?,
            pd: pd.clone(),
        });
        let handle = Handle::new(this.clone());
        this.replenish(pd).map(|()| handle)
    }

    pub(super) fn is_in(&self, pd: *mut bindings::ib_pd) -> bool {
        self.domain == pd.addr() && !self.is_closing()
    }

    fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    fn wake(self: &Arc<Self>) {
        // It fails only if a run is pending.
        let _ = self.seat.queue().enqueue(self.clone());
    }

    /// Loads `list` into a free region, for a queue pair to register. Any context.
    ///
    /// # Safety
    ///
    /// `list` is not empty. Before the request is finished or cancelled, the caller puts the list's
    /// buffer, untouched, in the place of its index.
    pub(super) unsafe fn lend(
        self: &Arc<Self>,
        list: RawList,
        access: Access,
        qp: u64,
    ) -> Result<(RegionRequest, Registration)> {
        let mut state = self.state.lock();
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        let Some((index, mut mr)) = state.free.pop() else {
            if !state.vacant.is_empty() {
                self.wake();
            }
            return Err(EBUSY);
        };
        state.lent += 1;
        drop(state);

        // SAFETY: By the type invariants a free region is idle, and the protection domain stays
        // while it is lent. The caller has the list kept as those invariants need.
        let (contents, registration) = match unsafe { mr.load(list, access, self.spares.as_ref()) }
        {
            Ok(loaded) => loaded,
            Err(error) => {
                let _ = self.state.lock().free.push_within_capacity((index, mr));
                self.end_loan();
                return Err(error);
            }
        };
        let lease = Lease {
            index,
            mr,
            contents,
            qp,
            requests: 1,
            registered: false,
            matched: false,
            invalid: false,
            abandoned: false,
        };
        self.state.lock().leases[index as usize] = Some(lease);
        let request = RegionRequest {
            regions: self.clone(),
            index,
            registers: true,
        };
        Ok((request, registration))
    }

    /// Returns whether `key` is one that the peer of `qp` may invalidate, and only once.
    ///
    /// `in_order` says that its completion came through the queue of the registrations. Otherwise it
    /// could be that of the same key's last use. Any context.
    pub(super) fn invalidated_by_peer(&self, key: u32, qp: u64, in_order: bool) -> bool {
        let mut state = self.state.lock();
        let index = state.find_stem(key).ok().and_then(|at| state.stems.get(at));
        let lease = index.map(|it| it.1).and_then(|index| state.lease(index));
        lease
            .filter(|it| it.mr.key() == key && it.qp == qp && !it.matched)
            .map(|lease| {
                lease.matched = true;
                lease.invalid |= in_order && lease.registered;
            })
            .is_some()
    }

    /// Applies `change` to a lease, and takes it out if it is then over.
    ///
    /// It is returned if `here` and if the device is done with it. The work item gets any other.
    fn settle(
        self: &Arc<Self>,
        index: u32,
        here: bool,
        change: impl FnOnce(&mut Lease),
    ) -> Option<Lease> {
        let mut state = self.state.lock();
        let lease = state.lease(index)?;
        change(lease);
        if lease.requests > 0 || !(lease.abandoned || self.is_closing()) {
            return None;
        }
        let lease = state.take_lease(index)?;
        if here && lease.invalid && !self.is_software {
            return Some(lease);
        }
        // There is room, and a lease that is dropped here would unmap what the peer still reaches.
        mem::forget(state.ending.push_within_capacity(lease));
        self.wake();
        None
    }

    /// Has the work item end a lease. Any context.
    pub(super) fn revoke(self: &Arc<Self>, index: u32) {
        self.settle(index, false, |lease| lease.abandoned = true);
    }

    /// Gives up a lease, which the queue pair `qp` can invalidate. `take` empties its place.
    pub(super) fn end<R>(
        self: &Arc<Self>,
        index: u32,
        qp: Option<u64>,
        take: impl FnOnce(u32) -> R,
    ) -> Ending<R> {
        let mut key = None;
        let over = self.settle(index, true, |lease| {
            lease.abandoned = true;
            // On any other queue pair it could overtake the registration.
            if !lease.invalid && !self.is_software && qp == Some(lease.qp) {
                lease.requests += 1;
                key = Some(lease.mr.key());
            }
        });
        match (over, key) {
            (over @ Some(_), _) => Ending::Over(self.reclaim(over, || take(index))),
            (None, Some(key)) => {
                let request = RegionRequest {
                    regions: self.clone(),
                    index,
                    registers: false,
                };
                Ending::Post(request, key)
            }
            (None, None) => Ending::Later,
        }
    }

    /// Ends a lease whose region is not registered, and has `take` empty its place.
    fn reclaim<R>(self: &Arc<Self>, lease: Option<Lease>, take: impl FnOnce() -> R) -> R {
        // This drops the contents.
        let free = lease.map(|lease| (lease.index, lease.mr));
        let taken = take();
        if let Some(free) = free {
            let _ = self.state.lock().free.push_within_capacity(free);
            self.end_loan();
        }
        taken
    }

    /// Hands the unmapped buffer of `index` to the handler, which may use its region again.
    fn give_back(self: &Arc<Self>, index: u32, mut mr: Option<Mr>) {
        let buffers = self.state.lock().buffers.clone();
        if let Some(buffers) = buffers {
            buffers.give_back(index, &mut || {
                let mut state = self.state.lock();
                match mr.take() {
                    Some(mr) if state.find_stem(mr.key()).is_err() => state.add(index, mr),
                    Some(mr) => drop(state.free.push_within_capacity((index, mr))),
                    None => drop(state.vacant.push_within_capacity(index)),
                }
            });
        }
        self.end_loan();
    }

    /// Keeps for ever a buffer that the device may still use, and so its protection domain.
    fn leak(self: &Arc<Self>, index: u32) {
        let buffers = self.state.lock().buffers.clone();
        buffers.inspect(|buffers| buffers.leak(index));
        mem::forget(self.setup.lock().as_ref().map(|setup| setup.pd.clone()));
        self.end_loan();
    }

    fn end_loan(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.lent -= 1;
        if state.lent == 0 && self.is_closing() {
            self.wake();
        }
    }

    /// `pd` is that of `setup`. It starts no I/O, which could wait for a buffer of this pool.
    fn allocate(&self, pd: &Pd) -> Result<Mr> {
        // SAFETY: It has no preconditions.
        let flags = unsafe { bindings::noio_begin() };
        // SAFETY: By the type invariants `setup` keeps the domain until all are destroyed.
        let mr = unsafe { Mr::new(pd, self.pages) };
        // SAFETY: These are the flags that were saved above.
        unsafe { bindings::noio_end(flags) };
        mr
    }

    /// Gives each vacant index a region. The caller is the work item, or has locked `setup`.
    fn replenish(&self, pd: &Pd) -> Result {
        loop {
            let Some(index) = self.state.lock().vacant.pop() else {
                return Ok(());
            };
            let made = self.allocate(pd);
            let mut state = self.state.lock();
            match made {
                Ok(mr) => state.add(index, mr),
                Err(error) => {
                    let _ = state.vacant.push_within_capacity(index);
                    return Err(error);
                }
            }
        }
    }

    /// # Safety
    ///
    /// No request for `mr` is posted.
    unsafe fn destroy(&self, mr: Mr, pd: &Pd) -> Result {
        let mut state = self.state.lock();
        if let Ok(at) = state.find_stem(mr.key()) {
            let _ = state.stems.remove(at);
        }
        drop(state);
        // SAFETY: The caller vouches for that.
        unsafe { mr.destroy() }.inspect_err(|error| {
            let owner = pd.owner_name();
            pr_err!(
                "cannot deregister an MR of {owner}: {error:?}. It and its buffer are leaked\n"
            );
            mem::forget(pd.clone());
        })
    }

    /// Ends the peer's access for certain, and gives the buffer back. Sleeps.
    fn terminate(self: &Arc<Self>, lease: Lease, pd: &Pd) {
        if lease.invalid && !self.is_software {
            drop(lease.contents);
            return self.give_back(lease.index, Some(lease.mr));
        }
        // SAFETY: A lease ends only when no request names it.
        if unsafe { self.destroy(lease.mr, pd) }.is_err() {
            mem::forget(lease.contents);
            return self.leak(lease.index);
        }
        // rxe has waited for its users. siw checks the region and copies under one read lock.
        if pd.device().is_siw() {
            // SAFETY: It has no preconditions.
            unsafe { bindings::rcu_wait_expedited() };
        }
        drop(lease.contents);
        let successor = (!self.is_closing()).then(|| self.allocate(pd));
        self.give_back(lease.index, successor.and_then(Result::ok));
    }

    fn tend(self: &Arc<Self>, pd: &Pd) {
        let closing = self.is_closing();
        if closing {
            let count = self.state.lock().leases.len() as u32;
            (0..count).for_each(|index| self.revoke(index));
        }
        let next = || self.state.lock().ending.pop();
        while let Some(lease) = next() {
            self.terminate(lease, pd);
        }
        if !closing {
            // An exposure that finds no region has this tried again.
            let _ = self.replenish(pd);
            return;
        }

        let mut state = self.state.lock();
        if state.lent > 0 {
            return;
        }
        let State { free, buffers, .. } = &mut mem::take(&mut *state);
        drop(state);
        while let Some((_, mr)) = free.pop() {
            // SAFETY: By the type invariants no request names a free region. A failure is logged.
            let _ = unsafe { self.destroy(mr, pd) };
        }
        buffers.take().inspect(|buffers| buffers.close());
        let setup = self.setup.lock().take();
        drop(setup);
    }
}

impl_has_work! { impl HasWork<Self> for Regions { self.work } }

impl WorkItem for Regions {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let Some(pd) = this.setup.lock().as_ref().map(|setup| setup.pd.clone()) else {
            return;
        };
        let owner = pd.owner_name();
        explain(fmt!("the memory regions and callbacks of {owner}"), || {
            callback::run(Source::Event, || this.tend(&pd))
        });
    }
}

impl Close for Regions {
    fn close(self: ArcBorrow<'_, Self>) {
        if !self.closing.xchg(true, Full) {
            Arc::from(self).wake();
        }
    }
}

impl Counted for Regions {
    fn handles(&self) -> &Atomic<usize> {
        &self.handles
    }
}
