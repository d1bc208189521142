// SPDX-License-Identifier: GPL-2.0

//! A receive queue, shared or not.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

#[derive(Default)]
pub(crate) struct RecvEntry {
    /// How many bytes the buffer takes.
    len: u32,
    undo: Option<Undo>,
}

pub(crate) type RecvSlot = Slot<RecvEntry>;

#[pin_data]
pub(crate) struct RecvQueue {
    #[pin]
    pub(crate) slots: Slots<RecvEntry, ()>,
    segments: u32,
    is_shared: bool,
    /// Lets the completions of a shared queue, which can come through several CQs, take turns.
    #[pin]
    turn: SpinLockIrq<()>,
}

impl RecvQueue {
    /// The arguments are those of [`Slots::new`].
    pub(crate) fn new(
        (depth, segments): (u32, u32),
        is_shared: bool,
        places: Places,
        completions: (Done, *const c_void),
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            slots <- Slots::new(Load::new(depth, 0, 0), places, completions, (), lock_class!(c"RecvQueue::slots")),
            segments,
            is_shared,
            turn <- new_spinlock_irq!((), "RecvQueue::turn"),
        })
    }

    /// Lists `buffer`, and posts it to the queue that `admit` gives under the lock.
    ///
    /// # Safety
    ///
    /// The slots are for a `B`. What `admit` gives is the queue of `dma` and of this value, and it and
    /// the slots stay for as long as the lock is then held. `post` hands it a request.
    #[inline(always)]
    pub(crate) unsafe fn post<B: RecvBuffer, Q>(
        &self,
        dma: &Dma,
        buffer: B,
        admit: impl FnOnce() -> Result<Q>,
        post: impl FnOnce(Q, &bindings::ib_recv_wr) -> c_int,
    ) -> Result<(), PostError<B>> {
        lend(
            buffer,
            #[inline(always)]
            |buffer| {
                let mut sges = NO_SGES;
                // SAFETY: Only the buffer is lent to the segments. After a failure they end here, and
                // otherwise a slot keeps it untouched until they are undone.
                let mut segments = unsafe {
                    RecvSegments::new(dma, &mut sges, OwnerRange::of(buffer), self.segments)
                };
                // SAFETY: `lend` gives the buffer to this closure.
                let posted = unsafe { &mut *buffer }
                    .recv_segments(&mut segments)
                    .and_then(
                        #[inline(always)]
                        |()| {
                            let (mappings, mut locked) = (&segments.mappings, self.slots.lock());
                            let queue = admit()?;
                            if !self.slots.has_room(&locked, Load::REQUEST) {
                                return Err(ENOBUFS);
                            }
                            // SAFETY: There is room, and the caller vouches for the slots.
                            let slot = unsafe { self.slots.take(&mut locked, Load::REQUEST) };
                            // SAFETY: By the invariants of `Slot` it is ours until the driver's post.
                            let entry = unsafe { &mut *slot.entry.get() };
                            entry.len = mappings.len();
                            mappings.keep_in(&mut entry.undo);
                            // SAFETY: The place is for a `B`. After a success `lend` forgets the original.
                            unsafe { ptr::copy_nonoverlapping(buffer, slot.place.cast(), 1) };
                            match post(queue, &receive(mappings.sges(), slot.cqe())) {
                                0 => Ok(()),
                                // SAFETY: The slot was just taken, and the driver has refused its request.
                                status => Err(unsafe { Self::refused(&mut locked, slot, status) }),
                            }
                        },
                    );
                segments.mappings.end(posted.is_ok());
                posted
            },
        )
    }

    /// # Safety
    ///
    /// `slot` is the last that `locked` has taken, and the device does not have its request.
    #[cold]
    unsafe fn refused(
        locked: &mut Posting<RecvEntry, ()>,
        slot: &RecvSlot,
        status: c_int,
    ) -> Error {
        // SAFETY: Only a failure can complete it, and that waits for the lock.
        unsafe { (*slot.entry.get()).undo = None };
        // SAFETY: The caller vouches for that.
        unsafe { locked.put_back(slot) };
        Error::from_errno(status)
    }

    /// Returns whether a completion of `slot` ends a request. That of one which the driver has refused
    /// ends none, or a later one: it is a flush, after which no request is carried out.
    #[inline(always)]
    pub(crate) fn is_ended_by(&self, slot: &RecvSlot, wc: &bindings::ib_wc) -> bool {
        match wc.status {
            bindings::ib_wc_status_IB_WC_SUCCESS => slot.is_posted(),
            _ => self.is_posted_for_certain(slot),
        }
    }

    #[cold]
    fn is_posted_for_certain(&self, slot: &RecvSlot) -> bool {
        let _no_post = self.slots.lock();
        slot.is_posted()
    }

    /// Empties `slot`. Returns its buffer, and how many bytes that takes.
    ///
    /// # Safety
    ///
    /// The slots are for a `B`. This one is posted here, and the device is done with its request. Unless
    /// the queue is shared, no other call of this is under way.
    #[inline(always)]
    pub(crate) unsafe fn take<B>(&self, slot: &RecvSlot) -> (B, u32) {
        // SAFETY: By the invariants of `Slot` it is the caller's.
        let RecvEntry { len, undo } = unsafe { &mut *slot.entry.get() };
        if let Some(it) = undo {
            // SAFETY: The device is done, and by the invariants of `Dma` stays while a request is posted.
            unsafe { it.run() };
            *undo = None;
        }
        // SAFETY: By the invariants of `Slot` the place has the buffer.
        let taken = (unsafe { slot.place.cast::<B>().read() }, *len);
        match self.is_shared {
            // SAFETY: All has been moved out, and the caller keeps other calls away.
            false => unsafe { self.slots.release(slot) },
            // SAFETY: All has been moved out.
            true => unsafe { self.release_in_turn(slot) },
        }
        taken
    }

    /// # Safety
    ///
    /// As for [`Slots::release`], but that other calls can be under way.
    #[inline(never)]
    unsafe fn release_in_turn(&self, slot: &RecvSlot) {
        let _turn = self.turn.lock();
        // SAFETY: The caller vouches for the slot, and the lock keeps other calls away.
        unsafe { self.slots.release(slot) };
    }

    /// Also waits for a post that is under way.
    pub(crate) fn occupancy(&self) -> Occupancy {
        Occupancy {
            depth: self.slots.depth,
            posted: self.slots.load(&self.slots.lock()).requests(),
            held: 0,
        }
    }
}
