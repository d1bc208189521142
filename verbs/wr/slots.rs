// SPDX-License-Identifier: GPL-2.0

//! The slots in which a work queue keeps its buffers while the device has them.
//!
//! Posters take slots under a lock, which they hold across the driver's post, as not every driver
//! serialises those. Completions come one at a time, and give slots back through a ring and one
//! counter. So a completion that succeeds takes no lock. One that fails takes it for a moment: a
//! driver can flush a request while it is still refusing it.
//!
//! A completion points to a slot, and never into the consumer's buffer. A late one thus finds a slot
//! that is empty, where the buffer could be freed.

use super::*;

/// What completions call: `ib_cqe.done`.
pub(crate) type Done = unsafe extern "C" fn(*mut bindings::ib_cq, *mut bindings::ib_wc);

/// What requests take of a queue: three counts in one word, so that one addition gives all back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Load(u64);

impl Load {
    const BITS: u32 = 21;
    const NONE: Self = Self(0);
    pub(super) const REQUEST: Self = Self::new(1, 0, 0);

    /// The most that a queue can have of each count. A count has one bit more.
    pub(crate) const MAX: u32 = (1 << (Self::BITS - 1)) - 1;

    #[inline(always)]
    pub(super) const fn new(requests: u32, transfers: u32, reads: u32) -> Self {
        Self(
            requests as u64 | (transfers as u64) << Self::BITS | (reads as u64) << (2 * Self::BITS),
        )
    }

    #[inline(always)]
    fn count(self, index: u32) -> u32 {
        (self.0 >> (index * Self::BITS)) as u32 & (2 * Self::MAX + 1)
    }

    /// Returns how much of the depth it is.
    #[inline(always)]
    pub(super) fn requests(self) -> u32 {
        self.count(0)
    }

    #[inline(always)]
    pub(super) fn transfers(self) -> u32 {
        self.count(1)
    }

    /// Returns how many of the peer's buffers are being read.
    #[inline(always)]
    pub(super) fn reads(self) -> u32 {
        self.count(2)
    }
}

/// Memory for one buffer of the consumer's type in each slot. It drops none of them.
pub(crate) struct Storage<B> {
    _buffers: KVVec<B>,
}

// SAFETY: It has no access to the buffers, which slots move from one task to another.
unsafe impl<B: Send> Sync for Storage<B> {}

/// Where a [`Storage`] is, for code that is not generic.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    first: *mut c_void,
    size: usize,
}

impl<B> Storage<B> {
    pub(crate) fn new(count: u32) -> Result<(Self, Places)> {
        let mut buffers = KVVec::<B>::with_capacity(count as usize, GFP_KERNEL)?;
        let (first, size) = (buffers.as_mut_ptr().cast(), size_of::<B>());
        Ok((Self { _buffers: buffers }, Places { first, size }))
    }
}

impl Places {
    #[inline(always)]
    pub(crate) fn at(self, index: u32) -> *mut c_void {
        self.first
            .wrapping_byte_add((index as usize).wrapping_mul(self.size))
    }
}

/// What a completion points to.
///
/// # Invariants
///
/// While `load` is none, the cells are the lock holder's. Otherwise the request is *posted*: `place`
/// has its buffer if it has one, and from the driver's post on the cells are the completions'.
#[repr(C)]
pub(crate) struct Slot<E> {
    cqe: bindings::ib_cqe,
    /// The object that has the queue.
    pub(crate) owner: *const c_void,
    pub(super) place: *mut c_void,
    load: Cell<Load>,
    serial: Cell<u32>,
    pub(super) entry: UnsafeCell<E>,
}

impl<E: Default> Slot<E> {
    /// Returns an empty one. Outside a queue it stays so, and serves requests that have no buffer.
    pub(crate) fn new(done: Done, owner: *const c_void) -> Self {
        Self {
            cqe: bindings::ib_cqe { done: Some(done) },
            owner,
            place: ptr::null_mut(),
            load: Cell::new(Load::NONE),
            serial: Cell::new(0),
            entry: UnsafeCell::default(),
        }
    }
}

impl<E> Slot<E> {
    /// # Safety
    ///
    /// The `wr_cqe` of `wc` is that of such a slot, which outlives the result.
    #[inline(always)]
    pub(crate) unsafe fn of<'a>(wc: &bindings::ib_wc) -> &'a Self {
        // SAFETY: Completions of kernel queues carry `wr_cqe`.
        let cqe = unsafe { wc.__bindgen_anon_1.wr_cqe };
        // SAFETY: A slot starts with its `ib_cqe`, and the caller vouches for it.
        unsafe { &*cqe.cast() }
    }

    #[inline(always)]
    pub(crate) fn cqe(&self) -> *mut bindings::ib_cqe {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// Each points to the address of a slot that nothing else uses.
    unsafe extern "C" fn compare(a: *const c_void, b: *const c_void) -> c_int {
        // SAFETY: The caller vouches for both.
        let [a, b] = [a, b].map(|it| unsafe { *it.cast::<&Self>() }.serial.get());
        a.cmp(&b) as c_int
    }

    #[inline(always)]
    pub(super) fn is_posted(&self) -> bool {
        self.load.get() != Load::NONE
    }
}

/// What the lock guards. It dereferences to what posters share.
pub(super) struct Posting<E, P> {
    /// The sum of the loads of all requests that were ever posted.
    posted: u64,
    /// Their number, which is also where the ring has the next free slot.
    taken: u32,
    /// Whether the driver has refused a request, which it may flush all the same.
    has_refused: bool,
    slots: KVVec<Slot<E>>,
    _ring: KVVec<*const Slot<E>>,
    own: P,
}

// The vectors only point to their contents.
impl<E, P> Unpin for Posting<E, P> {}

/// The slots of one queue, each with an `E`. Posters share a `P`.
///
/// # Invariants
///
/// Until [`Slots::free`], `ring` has `mask + 1` entries, and at least `depth`. From `taken` up to
/// `freed` they are the slots that are not posted. `posted - ended` is the load of the others.
#[pin_data]
pub(crate) struct Slots<E, P> {
    #[pin]
    posting: SpinLockIrq<Posting<E, P>>,
    ring: *mut *const Slot<E>,
    mask: u32,
    pub(super) depth: u32,
    /// What a load must not exceed, as that which it lacks of [`Load::MAX`].
    bias: u64,
    /// The completions' own.
    freed: Cell<u32>,
    /// The sum of the loads of all requests that have ended.
    ended: Atomic<u64>,
    is_completing: Atomic<bool>,
}

impl<E: Default, P> Slots<E, P> {
    /// Makes slots for a load of up to `most`, whose buffers are at `places`. Sleeps.
    pub(super) fn new(
        most: Load,
        places: Places,
        (done, owner): (Done, *const c_void),
        own: P,
        (name, key): (&'static CStr, Pin<&'static LockClassKey>),
    ) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let depth = most.requests();
            let size = if depth == 0 {
                0
            } else {
                depth.next_power_of_two()
            };
            let mut slots = KVVec::with_capacity(depth as usize, GFP_KERNEL)?;
            let mut _ring = KVVec::from_elem(ptr::null(), size as usize, GFP_KERNEL)?;
            for (index, free) in (0..depth).zip(&mut _ring) {
                let place = places.at(index);
                slots.push_within_capacity(Slot {
                    place,
                    ..Slot::new(done, owner)
                })?;
                *free = slots.as_ptr().wrapping_add(index as usize);
            }
            let ring = _ring.as_mut_ptr();
            let posting = Posting {
                posted: 0,
                taken: 0,
                has_refused: false,
                slots,
                _ring,
                own,
            };
            // INVARIANT: All slots are in the ring.
            Ok(try_pin_init!(Self {
                posting <- SpinLockIrq::new(posting, name, key),
                ring,
                mask: size.wrapping_sub(1),
                bias: Load::new(Load::MAX - depth, Load::MAX - most.transfers(), 0).0,
                freed: Cell::new(depth),
                depth,
                ended: Atomic::new(0),
                is_completing: Atomic::new(false),
            }))
        })
    }
}

impl<E, P> Slots<E, P> {
    /// No code of the consumer's runs under this lock.
    #[inline(always)]
    pub(super) fn lock(&self) -> Locked<'_, E, P> {
        self.posting.lock()
    }

    /// Empties `slot`, and lets posters have it. This is a full barrier.
    ///
    /// # Safety
    ///
    /// It is posted in this queue, and all that it kept has been moved out. No other call of this is
    /// under way.
    #[inline(always)]
    pub(super) unsafe fn release(&self, slot: &Slot<E>) {
        let (load, at) = (slot.load.replace(Load::NONE), self.freed.get());
        self.freed.set(at.wrapping_add(1));
        // SAFETY: By the type invariants the entry is within the ring, and no poster reads it yet.
        unsafe { self.ring.add((at & self.mask) as usize).write(slot) };
        self.ended.fetch_add(load.0, Full);
    }

    /// Notes that a completion is being handled. Whoever sees its slot empty, or has the lock after
    /// it, sees this too.
    #[inline(always)]
    pub(crate) fn begin_completion(&self) {
        // SAFETY: The pointer is valid. In the kernel's memory model this is `WRITE_ONCE`.
        unsafe { self.is_completing.as_ptr().write_volatile(true) };
    }

    /// Ends that. The queue can be freed from then on.
    #[inline(always)]
    pub(crate) fn end_completion(&self) {
        self.is_completing.store(false, Release);
    }

    pub(crate) fn is_completing(&self) -> bool {
        self.is_completing.load(Acquire)
    }

    /// Returns whether the device may have a request, or may flush one that the driver has refused.
    /// It waits for a post that is under way.
    pub(crate) fn is_busy(&self) -> bool {
        let locked = self.lock();
        self.load(&locked) != Load::NONE || locked.has_refused
    }

    /// Calls `end` with each slot that is posted, oldest first.
    ///
    /// # Safety
    ///
    /// No post and no completion is under way or follows. `end` releases no other slot.
    pub(crate) unsafe fn flush(&self, mut end: impl FnMut(&Slot<E>)) {
        let locked = self.lock();
        let (slots, taken) = (ptr::from_ref(&*locked.slots), locked.taken);
        drop(locked);
        let mut count = 0;
        // SAFETY: Nothing else uses the slots, which stay until `free`.
        for slot in unsafe { &*slots }.iter().filter(|it| it.is_posted()) {
            slot.serial.set(slot.serial.get().wrapping_sub(taken));
            // SAFETY: By the type invariants the ring has room for all, and nothing else uses it.
            unsafe { self.ring.add(count).write(slot) };
            count += 1;
        }
        let size = size_of::<*const Slot<E>>();
        // SAFETY: That many were just written, and each points to a slot.
        unsafe {
            bindings::sort(
                self.ring.cast(),
                count,
                size,
                Some(Slot::<E>::compare),
                None,
            )
        };
        // Each release then writes the entry that its slot is in.
        self.freed.set(0);
        for at in 0..count {
            // SAFETY: It is one of the entries above.
            let slot = unsafe { self.ring.add(at).read() };
            // SAFETY: That is one of the slots.
            end(unsafe { &*slot });
        }
    }

    /// Frees the slots, so that the rest can be dropped in any context. Sleeps.
    ///
    /// # Safety
    ///
    /// No post and no completion is under way or follows.
    pub(crate) unsafe fn free(&self) {
        let mut posting = self.posting.lock();
        let _memory = (mem::take(&mut posting.slots), mem::take(&mut posting._ring));
        drop(posting);
    }

    /// Returns the load of the requests that are posted.
    #[inline(always)]
    pub(super) fn load(&self, posting: &Posting<E, P>) -> Load {
        Load(posting.posted.wrapping_sub(self.ended.load(Acquire)))
    }

    /// Returns whether `load` fits beside that.
    #[inline(always)]
    pub(super) fn has_room(&self, posting: &Posting<E, P>, load: Load) -> bool {
        const TOO_MANY: Load = Load::new(Load::MAX + 1, Load::MAX + 1, 0);

        self.load(posting)
            .0
            .wrapping_add(load.0)
            .wrapping_add(self.bias)
            & TOO_MANY.0
            == 0
    }

    /// Returns a slot that is posted from now on, with `load`, for the caller to fill.
    ///
    /// # Safety
    ///
    /// `posting` is their own, and they are not freed. `load` has a request at least, and [`Self::has_room`] has shown room for it.
    #[inline(always)]
    pub(super) unsafe fn take(&self, posting: &mut Posting<E, P>, load: Load) -> &Slot<E> {
        let taken = posting.taken;
        // SAFETY: There is room, so by the type invariants the ring has an entry there.
        let slot = unsafe { self.ring.add((taken & self.mask) as usize).read() };
        // SAFETY: By those invariants it is a slot that is not posted.
        let slot = unsafe { &*slot };
        posting.taken = taken.wrapping_add(1);
        posting.posted = posting.posted.wrapping_add(load.0);
        slot.load.set(load);
        slot.serial.set(taken);
        slot
    }
}

/// The lock of a queue.
pub(super) type Locked<'a, E, P> = SpinLockIrqGuard<'a, Posting<E, P>>;

impl<E, P> Posting<E, P> {
    /// Undoes [`Slots::take`], since the driver has refused the request.
    ///
    /// # Safety
    ///
    /// `slot` is the last that was taken, under this hold of the lock.
    pub(super) unsafe fn put_back(&mut self, slot: &Slot<E>) {
        self.posted = self.posted.wrapping_sub(slot.load.replace(Load::NONE).0);
        self.taken = self.taken.wrapping_sub(1);
        self.note_refusal();
    }

    pub(super) fn note_refusal(&mut self) {
        self.has_refused = true;
    }
}

impl<E, P> Deref for Posting<E, P> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        &self.own
    }
}

impl<E, P> DerefMut for Posting<E, P> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut P {
        &mut self.own
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_slots)]
mod tests {
    use super::*;

    unsafe extern "C" fn done(_: *mut bindings::ib_cq, _: *mut bindings::ib_wc) {}

    #[test]
    fn random_use_matches_a_list() -> Result {
        let mut seed = 1u32;
        for depth in 0..7 {
            let ((_storage, places), class) =
                (Storage::<u8>::new(depth)?, crate::sys::lock_class!(c"test"));
            let slots = Slots::<(), ()>::new(
                Load::new(depth, 5, 0),
                places,
                (done, ptr::null()),
                (),
                class,
            );
            let (slots, mut model) = (
                KBox::pin_init(slots, GFP_KERNEL)?,
                KVec::<(&Slot<()>, u32)>::new(),
            );
            // The counts carry into each other as they wrap.
            slots.ended.store(u64::MAX - 9, Release);
            slots.lock().posted = u64::MAX - 9;
            for _ in 0..500 {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let number = (seed >> 8) % 8;
                if seed >> 30 == 0 {
                    if let Ok((slot, _)) = model.remove(number as usize) {
                        // SAFETY: It is posted, and keeps nothing.
                        unsafe { slots.release(slot) };
                    }
                } else if slots.has_room(&slots.lock(), Load::new(1, 1, number)) {
                    // SAFETY: There is room.
                    let slot = unsafe { slots.take(&mut slots.lock(), Load::new(1, 1, number)) };
                    assert!(model.iter().all(|it| !ptr::eq(it.0, slot)));
                    model.push((slot, number), GFP_KERNEL)?;
                }
                let fits = slots.has_room(&slots.lock(), Load::new(1, 1, 0));
                assert_eq!(fits, model.len() < depth.min(5) as usize);
                let (count, reads) = (model.len() as u32, model.iter().map(|it| it.1).sum());
                assert!(slots.load(&slots.lock()) == Load::new(count, count, reads));
            }
            let mut is_in_order = true;
            let end = |slot: &Slot<()>| {
                is_in_order &= model.remove(0).is_ok_and(|it| ptr::eq(it.0, slot));
                // SAFETY: It is posted, and keeps nothing.
                unsafe { slots.release(slot) };
            };
            // SAFETY: Nothing else uses the slots, and that closure releases each.
            unsafe { slots.flush(end) };
            assert!(is_in_order && model.is_empty() && !slots.is_busy());
        }
        Ok(())
    }
}
