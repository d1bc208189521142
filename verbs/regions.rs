// SPDX-License-Identifier: GPL-2.0

//! What all handles of a pool of memory regions share: which region is lent, and when that ends.
//!
//! Nothing here is generic, so all of it can outlive a consumer.

mod upkeep;

use super::{
    mapped_list::MappedList,
    mr::{
        Access,
        Mr,
        Registration, //
    },
    pd_state::PdState,
    sg_list::RawList,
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
        new_work,
        Work, //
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
    contents: MappedList,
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

/// A lease that no request names any more.
struct Ended {
    index: u32,
    /// Its region, until that is deregistered.
    mr: Option<Mr>,
    key: u32,
    /// Its memory, unless that had to be leaked.
    contents: Option<MappedList>,
    /// Whether the peer's access is over without a deregistration.
    is_over: bool,
}

/// No vector grows: each has room for every region.
#[derive(Default)]
struct State {
    free: KVVec<(u32, Mr)>,
    /// By index.
    leases: KVVec<Option<Lease>>,
    /// The leases that the work item is to end, oldest first.
    ending: KVVec<Ended>,
    /// Empty. It takes the place of `ending` while the work item has that.
    next_ending: KVVec<Ended>,
    /// The indices that need a new region, each with the last key of its old one.
    vacant: KVVec<(u32, u32)>,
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
    pd: usize,
    domain: Arc<PdState>,
    pub(super) pages: u32,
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
            self.regions.give_back(self.index, Ok(lease.mr));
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
        let free = lease.map(|lease| {
            lease.contents.cancel();
            (lease.index, lease.mr)
        });
        self.regions.reclaim(free, || take(self.index))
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
            next_ending: KVVec::with_capacity(room, GFP_KERNEL)?,
            vacant: KVVec::with_capacity(room, GFP_KERNEL)?,
            stems: KVVec::with_capacity(room, GFP_KERNEL)?,
            lent: 0,
            buffers: Some(buffers),
        };
        for index in 0..count {
            state.leases.push_within_capacity(None)?;
            state.vacant.push_within_capacity((index, 0))?;
        }
        let this: Arc<Self> = Arc::pin_init(
            try_pin_init!(Self {
                state <- new_spinlock_irq!(state, "MrPool::state"),
                setup <- new_mutex!(None, "MrPool::setup"),
                domain: pd.state().clone(),
                pd: pd.as_ptr().addr(),
                pages,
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
        this.replenish(pd, || ()).map(|()| handle)
    }

    pub(super) fn is_in(&self, pd: *mut bindings::ib_pd) -> bool {
        self.pd == pd.addr() && !self.is_closing()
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
        let (contents, registration) = match unsafe { mr.expose(list, access, &self.domain) } {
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
        let is_over = lease.invalid && !self.domain.quirks.is_software;
        if here && is_over {
            return Some(lease);
        }
        let ended = Ended {
            index,
            key: lease.mr.key(),
            mr: Some(lease.mr),
            contents: Some(lease.contents),
            is_over,
        };
        // There is room, and a lease that is dropped here would unmap what the peer still reaches.
        mem::forget(state.ending.push_within_capacity(ended));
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
        let (mut key, quirks) = (None, &self.domain.quirks);
        let invalidates = !quirks.is_software && !quirks.lacks_local_invalidation;
        let over = self.settle(index, true, |lease| {
            lease.abandoned = true;
            // On any other queue pair it could overtake the registration.
            if !lease.invalid && invalidates && qp == Some(lease.qp) {
                lease.requests += 1;
                key = Some(lease.mr.key());
            }
        });
        match (over, key) {
            (Some(lease), _) => {
                drop(lease.contents);
                Ending::Over(self.reclaim(Some((index, lease.mr)), || take(index)))
            }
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

    /// Has `take` empty the place of an unmapped buffer, and frees its region, which is not registered.
    fn reclaim<R>(self: &Arc<Self>, free: Option<(u32, Mr)>, take: impl FnOnce() -> R) -> R {
        let taken = take();
        if let Some(free) = free {
            let _ = self.state.lock().free.push_within_capacity(free);
            self.end_loan();
        }
        taken
    }

    /// Hands the unmapped buffer of `index` to the handler, which may use its region again.
    ///
    /// If it has none, `mr` is the last key of the one that it had.
    fn give_back(self: &Arc<Self>, index: u32, mr: Result<Mr, u32>) {
        let (buffers, mut mr) = (self.state.lock().buffers.clone(), Some(mr));
        if let Some(buffers) = buffers {
            buffers.give_back(index, &mut || {
                let mut state = self.state.lock();
                match mr.take() {
                    Some(Ok(mr)) if state.find_stem(mr.key()).is_err() => state.add(index, mr),
                    Some(Ok(mr)) => drop(state.free.push_within_capacity((index, mr))),
                    Some(Err(key)) => drop(state.vacant.push_within_capacity((index, key))),
                    None => {}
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
