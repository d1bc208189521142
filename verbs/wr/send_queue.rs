// SPDX-License-Identifier: GPL-2.0

//! A send queue: its room, what each completion ends, and the call of the driver.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// What a send queue can still take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How many requests. Each send, transfer, exposure and invalidation is one, and a command is one
    /// for its message and one for each of its exposures.
    pub requests: u32,
    /// How many of those can be [`Transfers`].
    pub transfers: u32,
}

/// How full a queue is.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    pub(crate) depth: u32,
    /// The requests that a completion can end.
    pub(crate) posted: u32,
    /// Those that only the destruction ends.
    pub(crate) held: u32,
}

/// The queue pair, as its send queue sees it. The queue's lock is held in each call.
///
/// # Safety
///
/// What `admit` returns is valid until the lock is released, and the queue is not freed meanwhile.
pub(crate) unsafe trait QueueOwner {
    /// Returns the `ib_qp`, if that takes a request.
    fn admit(&self) -> Result<*mut bindings::ib_qp>;

    /// Fails unless a datagram of `len` bytes fits the port of `qp`.
    ///
    /// # Safety
    ///
    /// `qp` is what `admit` has returned.
    unsafe fn check_mtu(&self, qp: *mut bindings::ib_qp, len: u32) -> Result;

    /// Admits no further request.
    fn fail(&self);
}

/// Who hears of the end of a request.
#[derive(Clone, Copy, Default)]
pub(crate) enum Kind {
    #[default]
    Send,
    Read,
    Write,
    /// The pool of regions, for its place of this index. The slot has no buffer.
    Registration(u32),
    Invalidation(u32),
}

/// What shows that the device is done with a request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum RetireOn {
    /// Its own completion.
    #[default]
    Completion,
    /// Its own failure, or the completion of any later request. It waits in the FIFO.
    Successor,
    /// Its success. After a failure, the peer can write to its memory until the queue pair is destroyed.
    Success,
    /// The destruction of the queue pair.
    Destruction,
}

/// What the device may use for a request besides its buffer. It goes before the buffer.
#[derive(Default)]
pub(super) struct WrResources {
    pub(super) undo: Option<Undo>,
    pub(super) ah: Option<Ah>,
    pub(super) list: Option<TransferList>,
}

#[derive(Default)]
pub(crate) struct SendEntry {
    pub(super) kind: Kind,
    pub(super) retire_on: RetireOn,
    /// Whether any of `resources` is there.
    pub(super) has_resources: bool,
    /// Where the FIFO ended when it was posted, itself included.
    pub(super) until: u32,
    /// The status with which it has failed, while it waits for the destruction.
    pub(super) failure: Option<Status>,
    pub(super) resources: WrResources,
}

pub(crate) type SendSlot = Slot<SendEntry>;

/// What posters share.
#[derive(Default)]
pub(crate) struct Sending {
    /// Where the next unsignalled request goes in the FIFO, and where that was at the last signalled.
    pub(super) tail: u32,
    signalled_at: u32,
    /// How many requests wait for the destruction.
    pub(super) held: u32,
    _fifo: KVVec<*const SendSlot>,
    pub(super) composer: Composer,
}

/// # Invariants
///
/// Until [`Self::free`], `fifo` has `fifo_mask + 1` entries, and at least the depth. From `head` up
/// to `tail` they are the posted slots that retire on a successor, oldest first.
#[pin_data]
pub(crate) struct SendQueue {
    #[pin]
    pub(crate) slots: Slots<SendEntry, Sending>,
    pub(crate) caps: QpCaps,
    pub(crate) domain: Arc<PdState>,
    /// The address of the protection domain, to be compared.
    pub(super) pd: usize,
    /// Whether the driver takes inline sends of the size in `caps`.
    pub(crate) inlines: Atomic<bool>,
    /// The length of the longest request that needs no trailer.
    pub(crate) longest_untrailed: Atomic<u32>,
    pub(super) fifo: *mut *const SendSlot,
    pub(super) fifo_mask: u32,
    /// The completions' own, as is the status with which a link has failed, until its chain ends.
    pub(super) head: Cell<u32>,
    pub(super) link_failure: Cell<Option<Status>>,
    /// What the links of chains report to.
    link: Slot<()>,
    /// Whether a request was refused for want of room, since the last one left.
    wanted: Atomic<bool>,
    sleepers: Atomic<u32>,
    /// Only those who wait for room, and who wake them, take this lock.
    #[pin]
    bedroom: SpinLockIrq<()>,
    #[pin]
    changed: CondVar,
}

/// A request that is about to be posted. The queue is locked, and has room for it.
pub(super) struct Poster<'a> {
    queue: &'a SendQueue,
    pub(super) locked: Locked<'a, SendEntry, Sending>,
    pub(super) qp: *mut bindings::ib_qp,
    load: Load,
}

/// What [`Poster::ring`] posts.
pub(super) struct Outline<'a, B> {
    pub(super) chain: Chain,
    /// How many bytes the last request of the chain sends or writes, at most.
    pub(super) last_len: u32,
    pub(super) kind: Kind,
    /// A request that may not be unsignalled gets a completion all the same.
    pub(super) retire_on: RetireOn,
    pub(super) buffer: *const B,
    pub(super) mappings: Option<&'a Mappings<'a>>,
    pub(super) ah: Option<&'a Ah>,
    pub(super) list: Option<&'a TransferList>,
}

/// The list of a read or a write, as the device can be given it.
pub(super) struct TransferList {
    pub(super) mapped: MappedList,
    pub(super) lone_read: Option<LoneRead>,
    pub(super) is_registered: bool,
}

impl SendQueue {
    /// The last arguments are those of [`Slots::new`]. Links report to `link_done`.
    pub(crate) fn new(
        caps: QpCaps,
        pd: &Pd,
        places: Places,
        (done, owner): (Done, *const c_void),
        link_done: Done,
    ) -> impl PinInit<Self, Error> + use<'_> {
        pin_init::pin_init_scope(move || {
            let size = caps.send_depth.next_power_of_two();
            let mut _fifo = KVVec::from_elem(ptr::null(), size as usize, GFP_KERNEL)?;
            let fifo = _fifo.as_mut_ptr();
            let (sending, class) = (
                Sending {
                    _fifo,
                    ..Default::default()
                },
                lock_class!(c"SendQueue::slots"),
            );
            // INVARIANT: The FIFO is empty.
            Ok(try_pin_init!(Self {
                slots <- Slots::new(Load::new(caps.send_depth, caps.transfers.count, 0), places, (done, owner), sending, class),
                caps,
                domain: pd.state().clone(),
                pd: pd.as_ptr().addr(),
                inlines: Atomic::new(false),
                // That is the least MTU.
                longest_untrailed: Atomic::new(if caps.has_trailers { 256 } else { u32::MAX }),
                fifo,
                fifo_mask: size - 1,
                head: Cell::new(0),
                link_failure: Cell::new(None),
                link: Slot::new(link_done, owner),
                wanted: Atomic::new(false),
                sleepers: Atomic::new(0),
                bedroom <- new_spinlock_irq!((), "SendQueue::bedroom"),
                changed <- new_condvar!("SendQueue::changed"),
            }))
        })
    }

    /// Gives it `composer`, and returns the one that it had.
    pub(crate) fn replace_composer(&self, composer: Composer) -> Composer {
        mem::replace(&mut self.slots.lock().composer, composer)
    }

    /// As [`Slots::free`].
    ///
    /// # Safety
    ///
    /// As for that.
    pub(crate) unsafe fn free(&self) {
        let _fifo = mem::take(&mut self.slots.lock()._fifo);
        // SAFETY: The caller vouches for that.
        unsafe { self.slots.free() };
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> Link {
        Link {
            cqe: self.link.cqe(),
            flags: if self.caps.signals_all { SIGNALLED } else { 0 },
        }
    }

    /// Locks the queue for a request of `load`. Fails with `ENOBUFS`, or as `owner` does.
    #[inline(always)]
    pub(super) fn begin(&self, owner: &impl QueueOwner, load: Load) -> Result<Poster<'_>> {
        let locked = self.slots.lock();
        let poster = Poster {
            queue: self,
            qp: owner.admit()?,
            locked,
            load,
        };
        poster.demand(
            #[inline(always)]
            || self.slots.has_room(&poster.locked, load),
        )?;
        Ok(poster)
    }

    /// Posts an empty request for the drain, which reports to `marker`.
    ///
    /// # Safety
    ///
    /// `qp` is the valid RC queue pair of this queue, and `marker` outlives its completions.
    pub(crate) unsafe fn post_marker(&self, qp: *mut bindings::ib_qp, marker: &Slot<()>) -> c_int {
        let mut write = empty_write();
        (write.wr.__bindgen_anon_1.wr_cqe, write.wr.send_flags) = (marker.cqe(), SIGNALLED);
        // SAFETY: The caller vouches for both, and the request names no memory.
        unsafe { post_send(qp, (&raw const write).cast()) }.0
    }

    pub(crate) fn room(&self) -> Room {
        let posted = self.slots.load(&self.slots.lock());
        let requests = self.slots.depth - posted.requests();
        Room {
            requests,
            transfers: requests.min(self.caps.transfers.count - posted.transfers()),
        }
    }

    /// Waits until `ready` gives a result. Sleeps.
    pub(crate) fn wait(&self, timeout: Msecs, ready: impl Fn(Room) -> Option<Result>) -> Result {
        self.sleepers.fetch_add(1, Full);
        let result = wait_until(
            &self.changed,
            &mut self.bedroom.lock(),
            Some(timeout),
            |()| ready(self.room()),
        );
        self.sleepers.fetch_sub(1, Full);
        result?
    }

    /// Has those who wait look again. It follows a full barrier.
    #[inline(always)]
    pub(crate) fn wake(&self) {
        #[cold]
        fn wake(queue: &SendQueue) {
            let _none_is_looking = queue.bedroom.lock();
            queue.changed.notify_all();
        }

        if read_once(&self.sleepers) > 0 {
            wake(self);
        }
    }

    /// Returns whether a request was refused for want of room since the last call. It follows a release.
    #[inline(always)]
    pub(crate) fn take_wanted(&self) -> bool {
        read_once(&self.wanted) && self.wanted.xchg(false, Full)
    }

    /// Also waits for a post that is under way.
    pub(crate) fn occupancy(&self) -> Occupancy {
        let locked = self.slots.lock();
        Occupancy {
            depth: self.slots.depth,
            posted: self.slots.load(&locked).requests() - locked.held,
            held: locked.held,
        }
    }
}

impl Poster<'_> {
    /// Returns whether no read through `key` is posted.
    #[inline(always)]
    pub(super) fn is_idle(&self, key: u32) -> bool {
        let reads = self.queue.slots.load(&self.locked).reads();
        reads == 0 || !self.locked.composer.is_reading(key, reads)
    }

    /// Fails with `ENOBUFS` unless `is_met`, which completions can bring about. The handler then hears of room.
    #[inline(always)]
    pub(super) fn demand(&self, is_met: impl Fn() -> bool) -> Result {
        if is_met() {
            return Ok(());
        }
        // A completion either sees the flag, or has made its room by the second look.
        self.queue.wanted.xchg(true, Full);
        is_met().then_some(()).ok_or(ENOBUFS)
    }

    /// Moves a request into a slot, and hands it to the driver.
    ///
    /// If that takes a part of the chain, or may have, this succeeds and has `owner` fail.
    ///
    /// # Safety
    ///
    /// The chain is not empty, and is valid for the queue pair. All that it names is kept by the buffer,
    /// by the rest of `request`, or as its kind says. The slots are for a `B`, or that has no
    /// size. After a success, the caller forgets the originals of all those.
    #[inline(always)]
    pub(super) unsafe fn ring<B>(
        &mut self,
        owner: &impl QueueOwner,
        request: Outline<'_, B>,
    ) -> Result {
        let (queue, chain, mut retire_on) = (self.queue, request.chain, request.retire_on);
        // SAFETY: `begin` has found room, and by the contract of `QueueOwner` the slots are there.
        let slot = unsafe { queue.slots.take(&mut self.locked, self.load) };
        if retire_on == RetireOn::Successor {
            let caps = &queue.caps;
            let most = match self.load.transfers() {
                0 => caps.most_unsignalled,
                _ => caps.most_unsignalled.min(caps.transfers.count / 2),
            };
            match self.locked.tail.wrapping_sub(self.locked.signalled_at) < most {
                true => queue.enqueue(&mut self.locked, slot),
                false => retire_on = RetireOn::Completion,
            }
        }
        let is_signalled = retire_on != RetireOn::Successor;
        if is_signalled {
            self.locked.signalled_at = self.locked.tail;
        }
        // SAFETY: By the invariants of `Slot` it is ours until the driver's post.
        let entry = unsafe { &mut *slot.entry.get() };
        (entry.kind, entry.retire_on, entry.until) = (request.kind, retire_on, self.locked.tail);
        let resources = &mut entry.resources;
        let has_undo = matches!(request.mappings, Some(it) if it.keep_in(&mut resources.undo));
        if let Some(ah) = request.ah {
            // SAFETY: Only one of the two is dropped.
            mem::forget(resources.ah.replace(unsafe { ptr::read(ah) }));
        }
        if let Some(list) = request.list {
            // SAFETY: Only one of the two is dropped.
            mem::forget(resources.list.replace(unsafe { ptr::read(list) }));
        }
        entry.has_resources = has_undo || request.ah.is_some() || request.list.is_some();
        // SAFETY: The caller vouches for the type, and forgets the original.
        unsafe { ptr::copy_nonoverlapping(request.buffer, slot.place.cast(), 1) };

        let report = Link {
            cqe: slot.cqe(),
            flags: if is_signalled { SIGNALLED } else { 0 },
        };
        let is_trailed = request.last_len > read_once(&queue.longest_untrailed);
        let (status, refused) = match is_trailed {
            // SAFETY: The caller vouches for the chain, and the slot keeps what it names.
            false => unsafe { SendQueue::post(self.qp, chain, report) },
            // SAFETY: The caller vouches for the chain, and the slot keeps what it names.
            true => unsafe { queue.post_with_trailer(&self.locked, self.qp, chain, report) },
        };
        if status != 0 {
            // SAFETY: The slot was just taken, and this is what the driver has said of its chain.
            if !unsafe { queue.refused(&mut self.locked, slot, refused, chain.first) } {
                return Err(Error::from_errno(status));
            }
            owner.fail();
        }
        Ok(())
    }
}

impl SendQueue {
    #[inline(always)]
    fn enqueue(&self, sending: &mut Sending, slot: &SendSlot) {
        let tail = sending.tail;
        // SAFETY: By the type invariants the FIFO has room for every slot, and completions
        // read only up to what a posted request names.
        unsafe { self.fifo.add((tail & self.fifo_mask) as usize).write(slot) };
        sending.tail = tail.wrapping_add(1);
    }

    /// # Safety
    ///
    /// `chain` is not empty, and is fit for [`post_send`] to `qp`.
    #[inline(always)]
    unsafe fn post(
        qp: *mut bindings::ib_qp,
        chain: Chain,
        report: Link,
    ) -> (c_int, *const bindings::ib_send_wr) {
        // SAFETY: By the invariants of `Chain` it is writable.
        let last = unsafe { &mut *chain.last };
        last.__bindgen_anon_1.wr_cqe = report.cqe;
        last.send_flags |= report.flags;
        // SAFETY: The caller vouches for that.
        unsafe { post_send(qp, chain.first) }
    }

    /// Keeps a buffer from a device that can complete a request of several packets while it is sending
    /// that again. Another request follows it: a *trailer*, which cannot complete until the device has
    /// left the first, and which takes its completion over.
    ///
    /// An unsignalled request needs one too, since a registration after it can be done already.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`].
    #[inline(never)]
    unsafe fn post_with_trailer(
        &self,
        sending: &Sending,
        qp: *mut bindings::ib_qp,
        mut chain: Chain,
        report: Link,
    ) -> (c_int, *const bindings::ib_send_wr) {
        let mut trailer = empty_write();
        // The connection manager has each end allow writes, and other peers may not. An invalidation
        // needs no peer, but waits for all requests before it, and so holds those after it up.
        if let Some(key) = sending.composer.idle_key() {
            trailer.wr = local_invalidation(key);
        }
        // SAFETY: It is a request of its own, which outlasts this copy of the chain.
        unsafe { chain.push((&raw mut trailer).cast(), self.link()) };
        // SAFETY: The caller vouches for the rest. A trailer names no memory, and no region but one that
        // is never registered.
        unsafe { Self::post(qp, chain, report) }
    }

    /// Returns whether the driver may have taken a part of the chain at `first`. Then `slot` waits for
    /// the end, and otherwise it is empty again.
    ///
    /// # Safety
    ///
    /// It is the last slot taken, and the driver has failed its chain with `refused` as `bad_wr`.
    #[cold]
    #[inline(never)]
    unsafe fn refused(
        &self,
        posting: &mut Posting<SendEntry, Sending>,
        slot: &SendSlot,
        refused: *const bindings::ib_send_wr,
        first: *const bindings::ib_send_wr,
    ) -> bool {
        posting.note_refusal();
        // It may have counted as the last signalled one, so the next has to be.
        posting.signalled_at = posting.tail.wrapping_sub(Load::MAX);
        // siw names no request if it has queued them all, and then cannot start.
        if refused.is_null() {
            return true;
        }
        // SAFETY: The device lacks the last request. So only a failure can complete it, and that waits for the lock.
        let (entry, is_partial) = (unsafe { &mut *slot.entry.get() }, refused != first);
        match (is_partial, entry.retire_on) {
            (false, retire_on) => {
                let queued = u32::from(retire_on == RetireOn::Successor);
                posting.tail = posting.tail.wrapping_sub(queued);
                // The poster still has the originals.
                mem::forget(mem::take(&mut entry.resources));
                // SAFETY: The caller vouches for that.
                unsafe { posting.put_back(slot) };
            }
            (true, RetireOn::Success) => {
                entry.retire_on = RetireOn::Destruction;
                posting.held += 1;
            }
            (true, RetireOn::Completion) => {
                self.enqueue(posting, slot);
                (entry.retire_on, entry.until) = (RetireOn::Successor, posting.tail);
            }
            (true, _) => {}
        }
        is_partial
    }
}
