// SPDX-License-Identifier: GPL-2.0

//! What the completions of a send queue end.
//!
//! Each function here is for the one context that handles the queue's completions at a time. Its
//! closure `end` is given each slot that the device is done with, and calls [`SendQueue::take`].

use super::*;

impl SendQueue {
    /// Ends the unsignalled requests up to `until`.
    ///
    /// # Safety
    ///
    /// The caller is that context, and the device is done with them.
    #[inline(never)]
    unsafe fn end_unsignalled(&self, until: u32, mut end: impl FnMut(&SendSlot)) {
        while until.wrapping_sub(self.head.get()) as i32 > 0 {
            let head = self.head.replace(self.head.get().wrapping_add(1));
            // SAFETY: By the type invariants the FIFO has an entry there.
            let slot = unsafe { self.fifo.add((head & self.fifo_mask) as usize).read() };
            // SAFETY: By the type invariants that is a posted slot.
            end(unsafe { &*slot });
        }
    }

    /// Ends the request in `slot`, and the unsignalled ones before it. Returns whether it ended any.
    ///
    /// # Safety
    ///
    /// The caller is that context, and has a success of `slot`, which is of this queue.
    #[inline(always)]
    pub(crate) unsafe fn succeeded(&self, slot: &SendSlot, end: impl Fn(&SendSlot) + Copy) -> bool {
        if !slot.is_posted() {
            return false;
        }
        // SAFETY: By the invariants of `Slot` it is the caller's.
        let entry = unsafe { &*slot.entry.get() };
        let (retire_on, until) = (entry.retire_on, entry.until);
        if until != self.head.get() {
            // SAFETY: A queue's requests end in order, but for reads, which are signalled.
            unsafe { self.end_unsignalled(until, end) };
        }
        if matches!(retire_on, RetireOn::Completion | RetireOn::Success) {
            end(slot);
        }
        true
    }

    /// As [`Self::succeeded`], for a failure, or without a slot for the drain's marker.
    ///
    /// The completion of a request that the driver has refused ends none, or a later one. It is a
    /// flush, after which no request is carried out.
    ///
    /// # Safety
    ///
    /// The caller is that context, and has this completion of `slot`, which is of this queue.
    #[cold]
    pub(crate) unsafe fn failed(
        &self,
        owner: &impl QueueOwner,
        slot: Option<&SendSlot>,
        mut completion: Completion,
        mut end: impl FnMut(&SendSlot, &Completion),
    ) {
        // The end of a chain is flushed when an earlier link fails.
        if let Some(cause) = self
            .link_failure
            .take()
            .filter(|_| completion.status() == Status::Flushed)
        {
            completion = Completion::of(cause);
        }
        let mut locked = self.slots.lock();
        let (mut until, mut own) = (locked.tail, None);
        if let Some(slot) = slot {
            if !slot.is_posted() {
                return;
            }
            // SAFETY: It is posted and no post is under way, so by its invariants it is the caller's.
            let entry = unsafe { &mut *slot.entry.get() };
            until = entry.until;
            match entry.retire_on {
                RetireOn::Completion => own = Some(slot),
                RetireOn::Success => {
                    (entry.retire_on, entry.failure) =
                        (RetireOn::Destruction, Some(completion.status()));
                    locked.held += 1;
                    owner.fail();
                }
                RetireOn::Successor | RetireOn::Destruction => {}
            }
        }
        drop(locked);
        let mut end = |it: &SendSlot| match slot.is_some_and(|slot| ptr::eq(slot, it)) {
            true => end(it, &completion),
            false => end(it, &Completion::FLUSHED),
        };
        // SAFETY: After a failure the device carries out no request that came before.
        unsafe { self.end_unsignalled(until, &mut end) };
        own.into_iter().for_each(end);
    }

    /// Notes why a link has failed, for the end of its chain.
    ///
    /// # Safety
    ///
    /// The caller is that context.
    pub(crate) unsafe fn link_failed(&self, status: Status) {
        if status != Status::Flushed {
            self.link_failure.set(Some(status));
        }
    }

    /// Ends every request, oldest first.
    ///
    /// # Safety
    ///
    /// As for [`Slots::flush`]. `end` takes no slot unless the queue pair and the regions of its reads
    /// are destroyed.
    pub(crate) unsafe fn flush(&self, mut end: impl FnMut(&SendSlot, &Completion)) {
        self.slots.lock().held = 0;
        let end = |slot: &SendSlot| {
            // SAFETY: Nothing else uses the slot.
            let status = unsafe { (*slot.entry.get()).failure };
            end(slot, &Completion::of(status.unwrap_or(Status::Flushed)));
        };
        // SAFETY: The caller vouches for that.
        unsafe { self.slots.flush(end) };
    }

    /// Returns who is to hear of the request in `slot`.
    ///
    /// # Safety
    ///
    /// The slot has been given to `end`, and not been taken.
    #[inline(always)]
    pub(crate) unsafe fn kind(slot: &SendSlot) -> Kind {
        // SAFETY: By the invariants of `Slot` it is the caller's.
        unsafe { (*slot.entry.get()).kind }
    }

    /// Empties `slot`, and returns its buffer.
    ///
    /// # Safety
    ///
    /// As for [`Self::kind`]. It was posted with a `B`.
    #[inline(always)]
    pub(crate) unsafe fn take<B>(&self, slot: &SendSlot) -> B {
        // SAFETY: By the invariants of `Slot` it is the caller's.
        let entry = unsafe { &mut *slot.entry.get() };
        if entry.has_resources {
            // SAFETY: The device is done, and by the invariants of `Dma` stays while a request is posted.
            unsafe { entry.resources.end() };
        }
        // SAFETY: By the invariants of `Slot` the place has the buffer.
        let buffer = unsafe { slot.place.cast::<B>().read() };
        // SAFETY: All has been moved out, and the caller is the one context that does this.
        unsafe { self.slots.release(slot) };
        self.wake();
        buffer
    }
}

impl WrResources {
    /// # Safety
    ///
    /// The device is valid, and done with the request.
    #[inline(never)]
    unsafe fn end(&mut self) {
        if let Some(undo) = &mut self.undo {
            // SAFETY: The caller vouches for the device, and the poster has ended the segments as posted.
            unsafe { undo.run() };
            self.undo = None;
        }
        self.list
            .as_mut()
            .and_then(|it| it.lone_read.take())
            .into_iter()
            .for_each(LoneRead::end);
        (self.list, self.ah) = (None, None);
    }
}
