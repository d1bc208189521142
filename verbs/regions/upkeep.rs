// SPDX-License-Identifier: GPL-2.0

//! The work item of a pool: it deregisters the regions that must go, and makes others.

use super::{
    Ended,
    Regions,
    State, //
};
use crate::{
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        wait::{
            explain_steps,
            Watch, //
        },
    },
    verbs::{
        mr::Mr,
        Pd, //
    },
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc,
    workqueue::{
        impl_has_work,
        WorkItem, //
    },
};

impl Regions {
    /// `pd` is that of `setup`. It starts no I/O, which could wait for a buffer of this pool.
    ///
    /// The region's keys go on from `key`, as a driver may hand out the one that it has just freed.
    fn allocate(&self, pd: &Pd, key: u32) -> Result<Mr> {
        // SAFETY: It has no preconditions.
        let flags = unsafe { bindings::noio_begin() };
        // SAFETY: By the type invariants `setup` keeps the domain until all are destroyed.
        let mr = unsafe { Mr::new(pd, self.pages) };
        // SAFETY: These are the flags that were saved above.
        unsafe { bindings::noio_end(flags) };
        let mut mr = mr?;
        mr.set_key(key as u8);
        Ok(mr)
    }

    /// Gives each vacant index a region. The caller is the work item, or has locked `setup`.
    pub(super) fn replenish(&self, pd: &Pd, progress: impl Fn()) -> Result {
        loop {
            let Some((index, key)) = self.state.lock().vacant.pop() else {
                return Ok(());
            };
            let made = self.allocate(pd, key);
            progress();
            let mut state = self.state.lock();
            match made {
                Ok(mr) => state.add(index, mr),
                Err(error) => {
                    let _ = state.vacant.push_within_capacity((index, key));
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

    /// Ends the peers' access to `batch` for certain, and gives its buffers back in order. Sleeps.
    fn terminate(self: &Arc<Self>, batch: &mut KVVec<Ended>, pd: &Pd, watch: &Watch) {
        let quirks = &self.domain.quirks;
        for ended in batch.iter_mut().filter(|it| !it.is_over) {
            if let (Some(mr), Some(list)) = (&mut ended.mr, &mut ended.contents) {
                // SAFETY: A lease ends only when no request names it, and this is its list.
                unsafe { mr.cut_off(list, quirks) };
            }
            // SAFETY: A lease ends only when no request names it.
            let destroy = |mr| unsafe { self.destroy(mr, pd) };
            if ended.mr.take().map(destroy).is_some_and(|it| it.is_err()) {
                mem::forget(ended.contents.take());
            }
            watch.progress();
        }
        if quirks.writes_under_rcu && !batch.is_empty() {
            // SAFETY: It has no preconditions.
            unsafe { bindings::rcu_wait_expedited() };
        }
        for Ended {
            index,
            mr,
            key,
            contents,
            ..
        } in batch.drain_all()
        {
            watch.progress();
            let Some(contents) = contents else {
                self.leak(index);
                continue;
            };
            drop(contents);
            let successor = || (!self.is_closing()).then(|| self.allocate(pd, key).ok())?;
            self.give_back(index, mr.or_else(successor).ok_or(key));
        }
    }

    /// Does what there is to do now. What comes meanwhile has the work item run again.
    fn tend(self: &Arc<Self>, pd: &Pd, watch: &Watch) {
        let closing = self.is_closing();
        if closing {
            let count = self.state.lock().leases.len() as u32;
            (0..count).for_each(|index| self.revoke(index));
        }
        let mut state = self.state.lock();
        let empty = mem::take(&mut state.next_ending);
        let mut batch = mem::replace(&mut state.ending, empty);
        drop(state);
        self.terminate(&mut batch, pd, watch);
        self.state.lock().next_ending = batch;
        if !closing {
            // An exposure that finds no region has this tried again.
            let _ = self.replenish(pd, || watch.progress());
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
            watch.progress();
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
        explain_steps(
            fmt!("the memory regions and callbacks of {owner}"),
            |watch| callback::run(Source::Event, || this.tend(&pd, watch)),
        );
    }
}
