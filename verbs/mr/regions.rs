// SPDX-License-Identifier: GPL-2.0

//! What all handles of a pool share: its places, and what becomes of each.
//!
//! A place changes by one atomic step at a time. So posters and completions take no lock here, but
//! to look up a peer's key whose hint is another's, and to leave a place to the work item.

use super::{
    place::{
        Input,
        Phase,
        State, //
    }, //
    *,
};

/// The part of a pool that depends on the consumer's types.
pub(crate) trait Buffers: Send + Sync {
    /// Takes the buffer out of a place, calls [`RegionPool::vacate`], and hands the buffer over.
    ///
    /// # Safety
    ///
    /// `self` belongs to `regions`. The place is the caller's, and has a buffer that is not mapped.
    unsafe fn give_back(&self, regions: &Regions, place: &Place, is_whole: bool);
}

/// # Invariants
///
/// It is the one at `index` of its pool.
pub(crate) struct Place {
    pub(super) state: Packed<State>,
    /// The serial number of the queue pair that has it. It changes only with the state's count of uses.
    pub(super) qp: Atomic<u64>,
    pub(super) index: u32,
    pub(super) regions: KVec<Region>,
    pub(super) message: UnsafeCell<Option<DmaBuffer>>,
}

// SAFETY: By the invariants of `RegionPool` its message and the contents of its regions have one user at
// a time, and are `Send`.
unsafe impl Sync for Place {}

#[derive(Default)]
pub(super) struct RegionContents {
    pub(super) mr: Option<Mr>,
    pub(super) list: Option<MappedList>,
}

pub(super) struct Region {
    /// The latest key of the region, or of the one that it had.
    pub(super) key: Atomic<u32>,
    pub(super) contents: UnsafeCell<RegionContents>,
}

/// No vector grows: each has room for every place, or for every region.
#[derive(Default)]
pub(super) struct Lists {
    /// The places that the work item is to end, oldest first.
    pub(super) ending: KVVec<u32>,
    /// Empty. It takes the place of `ending` while the work item has that.
    pub(super) next_ending: KVVec<u32>,
    pub(super) vacant: KVVec<u32>,
    /// The fixed part of each region's key, in order, with the region's number as a hint has it.
    pub(super) stems: KVVec<(u32, u32)>,
}

impl Lists {
    pub(super) fn find_stem(&self, key: u32) -> Result<usize, usize> {
        self.stems.binary_search_by_key(&(key >> 8), |it| it.0)
    }
}

/// # Invariants
///
/// - `places` and `hints` are those of `_places`.
/// - `lent` counts the places from before they are taken until their buffer's handler has returned.
/// - `pd` and `buffers` are there until the pool is closing and none is lent.
/// - The contents of a place's regions are its poster's while it is preparing, and the work item's while
///   it is vacant. While it is ending they are those of whoever brought it there.
/// - A place's message is its poster's while it is preparing. Nothing else uses it until the pool has closed.
/// - A free place has all its regions. None is registered, and no posted request names one.
/// - A place that is lent has its buffer in `storage`, which keeps the lists of its regions.
#[pin_data]
pub(crate) struct RegionPool {
    places: *const [Place],
    /// For the lower bits of a key's fixed part, the region that has last had such a key. That is
    /// [`MAX_LISTS`] times the index of its place, and its index there. Their number is a power of two.
    hints: *const [Atomic<u32>],
    /// A handle can look at the places for as long as it lives, and can be dropped where they cannot be freed.
    _places: Deferred<(KVVec<Place>, KVVec<Atomic<u32>>)>,
    pub(crate) lists_each: u32,
    pub(super) pages: u32,
    pub(super) storage: Places,
    pub(super) buffers: UnsafeCell<Option<KBox<dyn Buffers>>>,
    pub(super) domain: Arc<PdState>,
    /// The address of the protection domain, to be compared.
    identity: *mut bindings::ib_pd,
    pub(super) lent: Atomic<u32>,
    /// Where the search for a free place begins.
    cursor: Atomic<u32>,
    #[pin]
    pub(super) lists: SpinLockIrq<Lists>,
    #[pin]
    pub(super) pd: Mutex<Option<Pd>>,
}

// SAFETY: Regions, lists and buffers are `Send`, and the pointers are to what the pool keeps.
unsafe impl Send for RegionPool {}
// SAFETY: By the type invariants each cell has one user at a time, or is only read.
unsafe impl Sync for RegionPool {}

pub(crate) type Regions = Managed<RegionPool>;

impl RegionPool {
    #[inline(always)]
    pub(super) fn places(&self) -> &[Place] {
        // SAFETY: By the type invariants the pool keeps them.
        unsafe { &*self.places }
    }

    #[inline(always)]
    pub(super) fn hint(&self, key: u32) -> Option<&Atomic<u32>> {
        // SAFETY: By the type invariants the pool keeps them.
        let hints = unsafe { &*self.hints };
        hints.get((key >> 8) as usize & hints.len().wrapping_sub(1))
    }

    /// Frees a place that has no buffer, or has the work item make the regions that it lacks.
    #[inline(always)]
    pub(super) fn vacate(&self, place: &Place, is_whole: bool) {
        place.state.publish(place.state.get().emptied(if is_whole {
            Phase::Free
        } else {
            Phase::Vacant
        }));
        if !is_whole {
            let _ = self.lists.lock().vacant.push_within_capacity(place.index);
        }
    }

    #[inline(always)]
    pub(crate) fn place(&self, index: u32) -> Option<&Place> {
        self.places().get(index as usize)
    }
}

impl Place {
    /// Returns the number in the pool of its region `at`.
    #[inline(always)]
    pub(super) fn number_of(&self, at: usize) -> u32 {
        self.index.wrapping_mul(MAX_LISTS as u32) | at as u32
    }

    /// Applies `input`, unless `qp` is given and another has the place.
    #[inline(always)]
    pub(super) fn apply(&self, qp: Option<u64>, input: Input) -> Option<State> {
        self.state.update(
            #[inline(always)]
            |state| match qp {
                Some(qp) if qp != read_once(&self.qp) => None,
                _ => state.next(input),
            },
        )
    }
}

impl Regions {
    /// Makes `count` places, for the storage of `buffers`, whose code is in `consumer`. Sleeps.
    #[inline(never)]
    pub(super) fn create(
        pd: &Pd,
        (count, lists_each, pages): (u32, u32, u32),
        message_len: usize,
        (buffers, storage): (KBox<dyn Buffers>, Places),
        consumer: Consumer,
    ) -> Result<Handle<Self>> {
        let (room, all) = (count as usize, (count * lists_each) as usize);
        let mut places = KVVec::with_capacity(room, GFP_KERNEL)?;
        let mut lists = Lists {
            ending: KVVec::with_capacity(room, GFP_KERNEL)?,
            next_ending: KVVec::with_capacity(room, GFP_KERNEL)?,
            vacant: KVVec::with_capacity(room, GFP_KERNEL)?,
            stems: KVVec::with_capacity(all, GFP_KERNEL)?,
        };
        for index in 0..count {
            let mut regions = KVec::with_capacity(lists_each as usize, GFP_KERNEL)?;
            for _ in 0..lists_each {
                regions.push_within_capacity(Region {
                    key: Atomic::new(0),
                    contents: UnsafeCell::default(),
                })?;
            }
            let message =
                || DmaBuffer::new(pd.device(), KVec::from_elem(0, message_len, GFP_KERNEL)?);
            places.push_within_capacity(Place {
                message: UnsafeCell::new((message_len > 0).then(message).transpose()?),
                state: Packed::new(State::NEW),
                qp: Atomic::new(0),
                index,
                regions,
            })?;
            lists.vacant.push_within_capacity(index)?;
        }
        let size = (4 * all).next_power_of_two();
        let mut hints = KVVec::with_capacity(size, GFP_KERNEL)?;
        for _ in 0..size {
            hints.push_within_capacity(Atomic::new(0))?;
        }
        let _places = Deferred::new((places, hints))?;
        // INVARIANT: Every place is vacant.
        let this = Self::new(new_work!("MrPool::work"), |_| {
            try_pin_init!(RegionPool {
                places: ptr::from_ref(&*_places.0),
                hints: ptr::from_ref(&*_places.1),
                _places,
                lists_each,
                pages,
                storage,
                buffers: UnsafeCell::new(Some(buffers)),
                domain: pd.state().clone(),
                identity: pd.as_ptr(),
                lent: Atomic::new(0),
                cursor: Atomic::new(0),
                lists <- new_spinlock_irq!(lists, "MrPool::lists"),
                pd <- new_mutex!(Some(pd.clone()), "MrPool::pd"),
            })
        })?;
        this.start(consumer, || {
            // After a failure, its drop closes the pool.
            let handle = Handle::new(this.clone());
            this.replenish(pd, || ()).map(|()| handle)
        })
    }

    pub(crate) fn is_in(&self, pd: *mut bindings::ib_pd) -> bool {
        self.identity == pd && !self.is_closing()
    }

    /// Takes the place `tag`, or any, for the queue pair `qp`. Fails with `EBUSY`, or with `EINVAL` if
    /// there is no such place.
    #[inline(always)]
    pub(super) fn take(self: &Arc<Self>, tag: Option<u32>, qp: u64) -> Result<&Place> {
        self.lent.fetch_add(1, Full);
        let first = self.place(tag.unwrap_or_else(|| read_once(&self.cursor)));
        let place = match first.filter(|_| !self.is_closing()) {
            Some(place) if place.apply(None, Input::Take).is_some() => place,
            _ => self.search(tag)?,
        };
        place.qp.store(qp, Relaxed);
        Ok(place)
    }

    /// Goes on for [`Self::take`], whose loan it ends at a failure.
    #[inline(never)]
    fn search(self: &Arc<Self>, tag: Option<u32>) -> Result<&Place> {
        let (earlier, later) = self
            .places()
            .split_at_checked(read_once(&self.cursor) as usize)
            .unwrap_or_default();
        let mut order = Iterator::chain(later.iter(), earlier)
            .take_while(|_| tag.is_none() && !self.is_closing());
        if let Some(place) = order.find(|place| place.apply(None, Input::Take).is_some()) {
            self.cursor.store(place.index, Relaxed);
            return Ok(place);
        }
        self.end_loan();
        if self.is_closing() {
            return Err(ESHUTDOWN);
        }
        if tag.is_some_and(|tag| self.place(tag).is_none()) {
            return Err(EINVAL);
        }
        if !self.lists.lock().vacant.is_empty() {
            self.wake();
        }
        Err(EBUSY)
    }

    #[inline(always)]
    pub(super) fn end_loan(self: &Arc<Self>) {
        if self.lent.fetch_sub(1, Full) == 1 && self.is_closing() {
            self.wake();
        }
    }

    /// Applies `input`, which ends a hold. If that ends the place and the device is done with it, the
    /// handler gets the buffer now, for as long as `here` gives a guard. Otherwise the work item has it.
    #[inline(always)]
    pub(crate) fn settle<G>(
        self: &Arc<Self>,
        place: &Place,
        input: Input,
        here: impl FnOnce() -> Option<G>,
    ) {
        match place.apply(None, input) {
            Some(state) if state.phase() == Phase::Ending => {
                match (state.live() == 0).then(here).flatten() {
                    // SAFETY: This call has brought the place to its end, and no region is registered.
                    Some(_guard) => unsafe { self.give_back(place, true) },
                    None => self.defer(place),
                }
            }
            // The work item may have looked at it while it was being prepared.
            Some(_) if self.is_closing() => self.revoke(place, None, Input::Revoke),
            _ => {}
        }
    }

    /// Applies `input`, which revokes. The work item gives the buffer back. Any context.
    #[inline(never)]
    pub(crate) fn revoke(self: &Arc<Self>, place: &Place, qp: Option<u64>, input: Input) {
        if place
            .apply(qp, input)
            .is_some_and(|it| it.phase() == Phase::Ending)
        {
            self.defer(place);
        }
    }

    /// Does so for every place.
    pub(crate) fn revoke_all(self: &Arc<Self>, qp: Option<u64>, input: Input) {
        self.places()
            .iter()
            .for_each(|place| self.revoke(place, qp, input));
    }

    #[inline(never)]
    fn defer(self: &Arc<Self>, place: &Place) {
        // There is room for every place.
        let _ = self.lists.lock().ending.push_within_capacity(place.index);
        self.wake();
    }

    /// Unmaps the lists of a place, and hands its buffer to the handler.
    ///
    /// # Safety
    ///
    /// The place is ending and is the caller's, and no peer reaches its lists. `is_whole` says whether it
    /// has all its regions.
    #[inline(always)]
    pub(super) unsafe fn give_back(self: &Arc<Self>, place: &Place, is_whole: bool) {
        for region in &place.regions {
            // SAFETY: By the type invariants the contents are the caller's.
            unsafe { (*region.contents.get()).list = None };
        }
        // SAFETY: By the type invariants it is only read while a place is lent.
        if let Some(buffers) = unsafe { &*self.buffers.get() } {
            // SAFETY: They are this pool's, and the place has a buffer, which was just unmapped.
            unsafe { buffers.give_back(self, place, is_whole) };
        }
        self.end_loan();
    }

    /// Finds the place of `key`, if the peer of `qp` may invalidate that, and only once. The place is
    /// then held until it is settled with [`Input::Release`].
    ///
    /// `in_order` says that its completion came through the queue of the registrations. Otherwise it
    /// could be that of the same key's last use. Any context.
    #[inline(always)]
    pub(crate) fn invalidated_by_peer(&self, key: u32, qp: u64, in_order: bool) -> Option<&Place> {
        let hinted = self.invalidate(read_once(self.hint(key)?), key, qp, in_order);
        hinted.or_else(|| self.search_and_invalidate(key, qp, in_order))
    }

    #[cold]
    fn search_and_invalidate(&self, key: u32, qp: u64, in_order: bool) -> Option<&Place> {
        let lists = self.lists.lock();
        let &(_, number) = lists.stems.get(lists.find_stem(key).ok()?)?;
        drop(lists);
        self.invalidate(number, key, qp, in_order)
    }

    /// Does so if the region of that number has the key.
    #[inline(always)]
    fn invalidate(&self, number: u32, key: u32, qp: u64, in_order: bool) -> Option<&Place> {
        let (place, at) = (
            self.place(number / MAX_LISTS as u32)?,
            number as usize % MAX_LISTS,
        );
        let (region, bit) = (place.regions.get(at)?, 1 << at);
        let input = Input::PeerInvalidated {
            bit,
            trusted: in_order && !self.domain.quirks.is_software,
        };
        let is_its = || read_once(&place.qp) == qp && read_once(&region.key) == key;
        place
            .state
            .update(
                #[inline(always)]
                |state| state.next(input).filter(|_| is_its()),
            )
            .map(|_| place)
    }
}
