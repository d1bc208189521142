// SPDX-License-Identifier: GPL-2.0

//! The work item of a pool: it deregisters the regions that must go, and makes others.

use super::{
    place::*,
    regions::*, //
    *,
};

impl Regions {
    /// Makes the regions that a place lacks.
    ///
    /// The work item must not wait for reclaim, which could wait for a buffer of this pool. It may use the
    /// reserves instead, since it only replaces what it has freed.
    ///
    /// # Safety
    ///
    /// The place is the caller's, and `pd` is the pool's.
    unsafe fn refill(&self, place: &Place, pd: &Pd) -> Result {
        for (at, region) in place.regions.iter().enumerate() {
            // SAFETY: The caller vouches for the place.
            let contents = unsafe { &mut *region.contents.get() };
            if contents.mr.is_some() {
                continue;
            }
            // SAFETY: By the type invariants the pool keeps the domain until all are destroyed.
            let made = without_reclaim(self.in_work(), || unsafe { Mr::new(pd, self.pages) });
            let mr = contents.mr.insert(made?);
            // Its keys go on from the last, as a driver may hand out the one that it has just freed.
            mr.set_key(region.key.load(Relaxed) as u8);
            let mut lists = self.lists.lock();
            let (Ok(rank) | Err(rank)) = lists.find_stem(mr.key());
            let _ = lists
                .stems
                .insert_within_capacity(rank, (mr.key() >> 8, place.number_of(at)));
        }
        Ok(())
    }

    /// Frees each vacant place. The caller is the work item, or is setting the pool up.
    pub(super) fn replenish(&self, pd: &Pd, progress: impl Fn()) -> Result {
        loop {
            let Some(place) = self
                .lists
                .lock()
                .vacant
                .pop()
                .and_then(|index| self.place(index))
            else {
                return Ok(());
            };
            // SAFETY: By the type invariants a vacant place is the caller's.
            let refilled = unsafe { self.refill(place, pd) };
            self.vacate(place, refilled.is_ok());
            progress();
            refilled?;
        }
    }

    /// Deregisters the regions of a place that have a bit in `which`.
    ///
    /// # Safety
    ///
    /// The place is the caller's, and no request for it is posted.
    unsafe fn deregister(&self, place: &Place, which: u8, pd: &Pd) -> Result {
        let chosen = place
            .regions
            .iter()
            .enumerate()
            .filter(|it| which >> it.0 & 1 != 0);
        let deregister = |(_, region): (_, &Region)| {
            // SAFETY: The caller vouches for the place.
            let contents = unsafe { &mut *region.contents.get() };
            let Some(mut mr) = contents.mr.take() else {
                return Ok(());
            };
            if let Some(list) = &mut contents.list {
                // SAFETY: No request names the region, this is its list, and it is destroyed below.
                unsafe { mr.cut_off(list, &self.domain.quirks) };
            }
            let mut lists = self.lists.lock();
            if let Ok(at) = lists.find_stem(mr.key()) {
                let _ = lists.stems.remove(at);
            }
            drop(lists);
            // SAFETY: The caller vouches that no request names it.
            unsafe { mr.destroy() }
        };
        chosen
            .map(deregister)
            .fold(Ok(()), Result::and)
            .inspect_err(|error| {
                let owner = pd.owner_name();
                pr_err!(
                    "cannot deregister an MR of {owner}: {error:?}. It and its buffer are leaked\n"
                );
            })
    }

    /// Keeps for ever the buffer of a place that a request names, which the device will never end.
    pub(crate) fn lose(self: &Arc<Self>, index: u32) {
        if self
            .place(index)
            .and_then(|place| place.apply(None, Input::Lose))
            .is_some()
        {
            self.leak();
        }
    }

    /// Keeps for ever the protection domain of a place that is lost, and the lists that it has mapped.
    fn leak(self: &Arc<Self>) {
        mem::forget((self.pd.lock().clone(), self.clone()));
        self.end_loan();
    }

    /// Ends the peers' access to `batch` for certain, and gives its buffers back in order. Sleeps.
    fn terminate(self: &Arc<Self>, batch: &mut KVVec<u32>, pd: &Pd, watch: &Watch) {
        let mut was_live = false;
        batch.retain(|&mut index| {
            let Some(place @ Place { state, .. }) = self.place(index) else {
                return false;
            };
            was_live |= state.get().live() != 0;
            // SAFETY: The place was left to this work item, and ends only when no request names it.
            let is_over = unsafe { self.deregister(place, state.get().live(), pd) }.is_ok();
            if !is_over {
                state.publish(state.get().emptied(Phase::Lost));
                self.leak();
            }
            watch.progress();
            is_over
        });
        if was_live && self.domain.quirks.writes_under_rcu {
            // SAFETY: It has no preconditions.
            unsafe { bindings::rcu_wait_expedited() };
        }
        for place in batch.drain_all().filter_map(|index| self.place(index)) {
            watch.progress();
            // SAFETY: The place is still this work item's.
            let is_whole = !self.is_closing() && unsafe { self.refill(place, pd) }.is_ok();
            // SAFETY: Each region that was registered is gone, and so are the accesses that had begun.
            unsafe { self.give_back(place, is_whole) };
        }
    }

    /// Does what there is to do now. What comes meanwhile has the work item run again.
    fn look_after(self: &Arc<Self>, pd: &Pd, watch: &Watch) {
        let closing = self.is_closing();
        if closing {
            self.revoke_all(None, Input::Revoke);
        }
        let mut lists = self.lists.lock();
        let empty = mem::take(&mut lists.next_ending);
        let mut batch = mem::replace(&mut lists.ending, empty);
        drop(lists);
        self.terminate(&mut batch, pd, watch);
        self.lists.lock().next_ending = batch;
        if !closing {
            // A call that finds no place has this tried again.
            let _ = self.replenish(pd, || watch.progress());
            return;
        }
        if self.lent.load(Acquire) > 0 {
            return;
        }
        for place in self
            .places()
            .iter()
            .filter(|it| it.state.get().phase() != Phase::Lost)
        {
            // SAFETY: None is lent or can be taken, and no request names one that is not lost.
            if unsafe { self.deregister(place, u8::MAX, pd) }.is_err() {
                mem::forget(pd.clone());
            }
            // SAFETY: For the same reasons nothing uses it.
            drop(unsafe { &mut *place.message.get() }.take());
            watch.progress();
        }
        let _lists = mem::take(&mut *self.lists.lock());
        // SAFETY: By the type invariants nothing reads it any more.
        drop(unsafe { &mut *self.buffers.get() }.take());
        let _pd = self.pd.lock().take();
        drop(self.take_hook());
    }

    /// Ends all that the queue pair `qp` has exposed, and returns when the handler has had it. Sleeps.
    ///
    /// That queue pair has ended, so no request names a place. Fails with `EIO` if one of them is lost.
    pub(crate) fn take_back(self: &Arc<Self>, qp: u64) -> Result {
        let is_its = |place: &Place| {
            place.state.update(Some).is_some_and(State::is_lent) && read_once(&place.qp) == qp
        };
        self.revoke_all(Some(qp), Input::Revoke);
        explain(fmt!("the exposures of a QP to end"), || loop {
            let is_over = !self.places().iter().any(is_its);
            self.flush();
            if is_over {
                return;
            }
            // Another task can be in the middle of giving one up.
            fsleep(Delta::from_micros(100));
        });
        let is_lost = |it: &Place| it.state.get().phase() == Phase::Lost && read_once(&it.qp) == qp;
        (!self.places().iter().any(is_lost))
            .then_some(())
            .ok_or(EIO)
    }
}

impl Tend for RegionPool {
    const PURPOSE: Purpose = Purpose::Teardown;

    fn tend(this: &Arc<Regions>) {
        let Some(pd) = this.pd.lock().clone() else {
            return;
        };
        let owner = pd.owner_name();
        explain_steps(
            fmt!("the memory regions and callbacks of {owner}"),
            |watch| this.look_after(&pd, watch),
        );
    }
}
