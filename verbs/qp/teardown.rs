// SPDX-License-Identifier: GPL-2.0

//! The work item that ends a queue pair. `docs/design.md` has a diagram.
//!
//! *Emptying* gives every buffer back and drops the handler. *Releasing* destroys the `ib_qp` and
//! lets go of what it used, and waits for an id that has a claim on it. Only a device that
//! keeps a buffer, or a failed iWARP read, makes the destruction come first: nothing else ends the
//! access.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    handler::Callbacks,
    inner::*,
    state::*, //
    *,
};
use core::mem;

impl Tend for QueuePair {
    const PURPOSE: Purpose = Purpose::Teardown;

    fn tend(this: &Arc<QpInner>) {
        if this.is_closing() {
            let num = this.num.load(Relaxed);
            explain(fmt!("the requests and callbacks of QP {num}"), || {
                this.end()
            });
        }
    }
}

impl QpInner {
    /// Returns when the handler is dropped and, unless an id has a claim on it, the `ib_qp` destroyed.
    ///
    /// Sleeps. Fails with `EDEADLK` if that would wait for the current task.
    pub(super) fn close_and_wait(self: &Arc<Self>) -> Result {
        self.close();
        let busy = || !self.state.get().has_ended();
        let id_is = |what: fn(&dyn CmOwner) -> bool| {
            self.setup.lock().cm_owner.as_deref().is_some_and(what)
        };
        if busy() && self.in_callback() || id_is(|id| id.in_raw()) {
            return Err(EDEADLK);
        }
        self.closed_or_stuck.wait_for_completion();
        if busy() && id_is(|id| id.in_handler()) {
            return Err(EDEADLK);
        }
        self.closed.wait_for_completion();
        Ok(())
    }

    fn cqs(&self) -> Option<[Cq; 2]> {
        let setup = self.setup.lock();
        Some(
            setup
                .resources
                .as_ref()?
                .queues
                .each_ref()
                .map(|queue| queue.cq.clone()),
        )
    }

    /// As [`Self::close_and_wait`], but closes its id too, and waits for all that it has exposed.
    pub(super) fn disconnect(self: &Arc<Self>) -> Result {
        let cm_owner = self.setup.lock().cm_owner.clone();
        cm_owner.inspect(|id| id.as_arc_borrow().close());
        self.close();
        if self.is_lent() || self.regions.as_ref().is_some_and(|pool| pool.in_work()) {
            return Err(EDEADLK);
        }
        self.close_and_wait()?;
        self.regions
            .iter()
            .try_for_each(|pool| pool.take_back(self.serial))?;
        (!self.setup.lock().is_leaked).then_some(()).ok_or(EIO)
    }

    /// Only the work item calls this, once the queue pair is closing.
    fn end(self: &Arc<Self>) {
        let hook = self.take_hook();
        if let (false, Some(cqs)) = (self.state.get().has_ended(), self.cqs()) {
            self.empty(&cqs);
        }
        let mut cm_owner = None;
        if self.claimant().is_none() {
            self.release();
            cm_owner = self.setup.lock().cm_owner.take();
        }
        self.step(Input::End);
        self.closed_or_stuck.complete_all();
        self.closed.complete_all();
        drop(hook);
        if let Some(cm_owner) = cm_owner {
            cm_owner.qp_ended();
        }
    }

    /// Returns the id that may use the `ib_qp` now.
    fn claimant(&self) -> Option<Arc<dyn CmOwner>> {
        let setup = self.setup.lock();
        setup
            .cm_owner
            .clone()
            .filter(|_| self.state.get().is_claimed())
    }

    fn has_requests(&self) -> bool {
        Side::BOTH
            .map(|side| self.occupancy(side))
            .iter()
            .any(|queue| queue.posted + queue.held > 0)
    }

    fn empty(self: &Arc<Self>, cqs: &[Cq; 2]) {
        self.undrained.close();
        if let Ok(open) = self.enter_closing() {
            self.sends.wake();
            if open.is_busy() {
                self.setup.lock().needs_sweep = true;
                open.drain(cqs);
            }
        }
        self.dma.gate.close();
        if let Some(srq) = self.setup.lock().srq() {
            srq.stop_receiving();
        }
        if self.has_requests() {
            // Each completion that is handled after the sweep sees this.
            self.step(Input::Abandon);
            Self::sweep(cqs);
        }
        // A completion that has not seen the close rings no bell, but then it is about to end.
        let mut nap = 1;
        while self.sends.slots.is_completing() || self.recvs.slots.is_completing() {
            nap = if self.progress.wait(nap) {
                1
            } else {
                (2 * nap).min(1000)
            };
        }
        // SAFETY: The gate has closed, and no completion can end a request or is being handled. So by the
        // type invariants the cell is this work item's.
        let callbacks = unsafe { &mut *self.callbacks.get() }.take();
        if let (true, Some(callbacks)) = (self.has_requests(), &callbacks) {
            self.take_back(&**callbacks, cqs);
        }
        // No answer can come any more.
        self.regions
            .iter()
            .for_each(|pool| pool.revoke_all(Some(self.serial), mr::Input::RevokeCommand));
    }

    /// Recovers the buffers that the device did not give up. The queue pair is abandoned.
    fn take_back(self: &Arc<Self>, callbacks: &dyn Callbacks, [send_cq, recv_cq]: &[Cq; 2]) {
        if let Some(cm_owner) = self.claimant() {
            cm_owner.recall();
            // iw_cm holds a reference to the queue pair, which on a dead device goes only with the id.
            if self.sends.caps.is_iwarp {
                self.closed_or_stuck.complete_all();
            }
        }
        let is_destroyed = self.destroy().is_ok();
        let end_send = |slot: &SendSlot, completion: &Completion| {
            // SAFETY: The send queue has given the slot to this closure.
            let kind = unsafe { SendQueue::kind(slot) };
            // SAFETY: The callbacks are this queue pair's, and its destruction has ended the request.
            let end = || unsafe { self.end_send(callbacks, slot, completion) };
            match (kind, &self.regions) {
                _ if is_destroyed => send_cq.as_handler(end),
                (Kind::Registration(index) | Kind::Invalidation(index), Some(pool)) => {
                    pool.lose(index)
                }
                _ => {}
            }
        };
        // SAFETY: No post is admitted and no completion is taken. A slot is ended only after the destruction.
        unsafe { self.sends.flush(end_send) };
        let end_receive = |slot: &RecvSlot| {
            // SAFETY: The callbacks are this queue pair's, and its destruction has ended the request.
            recv_cq.as_handler(|| unsafe {
                callbacks.received(
                    self,
                    &self.recvs,
                    slot,
                    &mut Completion::of(Status::Flushed),
                )
            })
        };
        if is_destroyed {
            // SAFETY: No post is admitted, and no completion is taken.
            unsafe { self.recvs.slots.flush(end_receive) };
        }
    }

    fn sweep([send_cq, recv_cq]: &[Cq; 2]) {
        send_cq.sweep();
        if send_cq.as_ptr() != recv_cq.as_ptr() {
            recv_cq.sweep();
        }
    }

    /// Destroys the `ib_qp` if there is one, and the regions of its reads. The gate has closed, and
    /// rdma_cm is done with it.
    fn destroy(self: &Arc<Self>) -> Result {
        let mut setup = self.setup.lock();
        // INVARIANT: The gate has closed, and `setup` is locked.
        let raw = self.raw.xchg(ptr::null_mut(), Relaxed);
        let groups = mem::take(&mut setup.groups);
        // An iWARP driver may wait for the id's teardown, which takes this lock.
        drop(setup);
        let composer = self.sends.replace_composer(Composer::default());
        let mut status = 0;
        if !raw.is_null() {
            // SAFETY: By the type invariants `raw` was a valid queue pair, which is now ours alone.
            unsafe { groups.detach_all(raw) };
            // SAFETY: It is still ours alone, and is not used again.
            status = unsafe { bindings::ib_destroy_qp_user(raw, ptr::null_mut()) };
        }
        // SAFETY: The queue pair is destroyed, or was never made.
        let result = to_result(status).and_then(|()| unsafe { composer.destroy() });
        result.inspect_err(|&error| self.leak(error))
    }

    /// Keeps for ever all that a device with a live `ib_qp` may use, this module's code included.
    fn leak(self: &Arc<Self>, error: Error) {
        self.setup.lock().is_leaked = true;
        let mut resources = self.setup.lock().resources.take();
        // A shared receive queue then finds that it cannot be destroyed either.
        drop(resources.as_mut().and_then(|it| it.srq.take()));
        let owner = resources.as_ref().map_or(c"", |it| it.pd.owner_name());
        let num = self.num.load(Relaxed);
        pr_err!("cannot destroy QP {num} of {owner}: {error:?}. It and its buffers are leaked\n");
        mem::forget((resources, self.clone()));
        // SAFETY: It has no preconditions.
        unsafe { bindings::pin_this_module() };
    }

    fn release(self: &Arc<Self>) {
        let (Ok(()), Some(cqs)) = (self.destroy(), self.cqs()) else {
            return;
        };
        // Not every driver takes a destroyed queue pair's completions out of their queue.
        if self.setup.lock().needs_sweep {
            Self::sweep(&cqs);
        }
        // SAFETY: No post is admitted, and no completion is left.
        unsafe { self.sends.free() };
        // SAFETY: No post is admitted, and no completion is left.
        unsafe { self.recvs.slots.free() };
        let resources = self.setup.lock().resources.take();
        drop(resources);
    }
}
