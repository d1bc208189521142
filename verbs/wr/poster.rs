// SPDX-License-Identifier: GPL-2.0

//! Moves a request into a send queue, and calls the driver.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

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
