// SPDX-License-Identifier: GPL-2.0

//! The work item that ends a queue pair. `docs/design.md` has a diagram.
//!
//! *Emptying* gives every buffer back and drops the handler. *Releasing* destroys the `ib_qp` and
//! lets go of what it used, and waits for an id that has the queue pair on loan. Only a device that
//! keeps a buffer, or a failed iWARP read, makes the destruction come first: nothing else ends the
//! access.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    qp_inner::{
        Borrower,
        QpInner,
        Requests,
        Side, //
    },
    Cq, //
};
use crate::{
    compat::EDEADLK,
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        explain,
        handle::{
            Close,
            Counted, //
        },
    },
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc,
        ArcBorrow, //
    },
    workqueue::{
        impl_has_work,
        WorkItem, //
    },
};

impl_has_work! { impl HasWork<Self> for QpInner { self.work } }

impl Close for QpInner {
    fn close(self: ArcBorrow<'_, Self>) {
        if !self.closing.xchg(true, Full) {
            Arc::from(self).wake();
        }
    }
}

impl Counted for QpInner {
    fn handles(&self) -> &Atomic<usize> {
        &self.handles
    }
}

impl WorkItem for QpInner {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        if this.is_closing() {
            let num = this.num.load(Relaxed);
            explain(fmt!("the requests and callbacks of QP {num}"), || {
                callback::run(Source::Event, || this.end())
            });
        }
    }
}

impl QpInner {
    /// Has the work item look again. Any context.
    pub(super) fn wake(self: &Arc<Self>) {
        // It fails only if a run is pending.
        let _ = self.seat.queue().enqueue(self.clone());
    }

    /// Returns when the handler is dropped and, unless it is on loan, the `ib_qp` destroyed.
    ///
    /// Sleeps. Fails with `EDEADLK` if that would wait for the current task.
    pub(super) fn close_and_wait(self: &Arc<Self>) -> Result {
        self.as_arc_borrow().close();
        let busy = || !self.drained.load(Relaxed);
        let id_is = |what: fn(&dyn Borrower) -> bool| {
            self.setup.lock().borrower.as_deref().is_some_and(what)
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

    /// Only the work item calls this, once the queue pair is closing.
    fn end(self: &Arc<Self>) {
        let hook = self.setup.lock().hook.take();
        if let (Some(_), Some(cqs)) = (&hook, self.cqs()) {
            self.empty(&cqs);
        }
        let mut borrower = None;
        if !self.setup.lock().on_loan {
            self.release();
            borrower = self.setup.lock().borrower.take();
        }
        self.drained.store(true, Relaxed);
        self.closed_or_stuck.complete_all();
        self.closed.complete_all();
        drop(hook);
        if let Some(borrower) = borrower {
            borrower.qp_ended();
        }
    }

    fn empty(self: &Arc<Self>, cqs: &[Cq; 2]) {
        self.undrained.close();
        if let Ok(open) = self.enter_closing() {
            open.requests.wake();
            if open.is_busy() {
                self.setup.lock().needs_sweep = true;
                open.drain(cqs);
            }
        }
        self.gate.close();
        if let Some(srq) = self.setup.lock().srq() {
            srq.stop_receiving();
        }
        // SAFETY: The gate has closed, so by the type invariants the cell is this work item's.
        let Some(requests) = unsafe { &mut *self.requests.get() }.take() else {
            return;
        };
        let queues = Side::BOTH.map(|side| requests.occupancy(side));
        if queues.iter().any(|queue| queue.posted + queue.held > 0) {
            self.take_back(&*requests, cqs);
        }
    }

    /// Recovers the buffers that the device did not give up.
    fn take_back(self: &Arc<Self>, requests: &dyn Requests, cqs: &[Cq; 2]) {
        let setup = self.setup.lock();
        let borrower = setup.borrower.clone().filter(|_| setup.on_loan);
        drop(setup);
        if let Some(borrower) = borrower {
            borrower.recall();
            // iw_cm holds a reference to the queue pair, which on a dead device goes only with the id.
            if cqs[0].device().is_iwarp() {
                self.closed_or_stuck.complete_all();
            }
        }
        if self.destroy().is_err() {
            return requests.leak();
        }
        for side in Side::BOTH {
            // SAFETY: The requests came from this queue pair, which is destroyed.
            while cqs[side as usize].as_handler(|| unsafe { requests.flush_oldest(self, side) }) {}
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
        let composer = mem::take(&mut *self.composer.lock());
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
            cqs[0].sweep();
            if cqs[0].as_ptr() != cqs[1].as_ptr() {
                cqs[1].sweep();
            }
        }
        // SAFETY: The gate has closed, so by the type invariants the cell is this work item's. No
        // completion is left that points into it.
        unsafe { *self.cqes.get() = Default::default() };
        let resources = self.setup.lock().resources.take();
        drop(resources);
    }
}
