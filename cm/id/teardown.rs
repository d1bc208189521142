// SPDX-License-Identifier: GPL-2.0

//! The work item that ends an id in rdma_cm. It runs no consumer's code, and waits for no handler.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Relaxed,
            Release, //
        },
        Arc, //
    },
    time::Msecs,
    workqueue::WorkItem,
};

use super::{
    guard::CallGuard,
    inner::{
        IdInner,
        Mailbox,
        TEARDOWN, //
    },
    lingering,
    removal::{
        self,
        RouteQuery, //
    },
    state::{
        Input,
        Phase,
        Stage, //
    },
};
use crate::{
    cm::proto::Wire,
    sys::{
        bindings,
        callback,
        explain,
        handle::Close,
        work::Purpose, //
    },
    verbs::CmOwner, //
};

/// How long an event that is already queued in ib_cm or iw_cm may take to arrive.
const EVENT_PATIENCE: Msecs = 5000;

/// How long the end of a handshake may trail the first data before it counts as lost.
const RTU_PATIENCE: Msecs = 100;

impl WorkItem<TEARDOWN> for IdInner {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let mailbox = this.mailbox.lock();
        let (phase, stage, wire) = (mailbox.phase(), mailbox.stage(), mailbox.wire());
        drop(mailbox);
        match (phase, stage) {
            (Phase::Open, Stage::Overtaken) => {
                this.notify(wire);
                this.step(Input::Notified);
            }
            (Phase::Flushed, _) => {
                this.await_cause(wire);
                this.step(Input::NoCause);
            }
            (Phase::Destroying, _) => {
                let what =
                    fmt!("rdma_cm to destroy an id (a handshake, or a message not yet sent)");
                Purpose::Teardown.run(|| explain(what, || this.destroy()));
                this.step(Input::Destroyed);
            }
            _ => {}
        }
    }
}

impl IdInner {
    /// Returns whether `done` came true in time. A worker gets no signal.
    fn within(&self, timeout: Msecs, done: impl Fn(&Mailbox) -> bool) -> bool {
        self.wait_until(Some(timeout), |mailbox| done(mailbox).then_some(()))
            .is_ok()
    }

    /// Calls `rdma_notify` if it is needed.
    ///
    /// ib_cm cancels the REP only in a work item, and not if a disconnect from either end has come
    /// first. Destroying the id then waits for 70 s of retries. So this gives the RTU time to make
    /// the call needless, and holds our own disconnect back until that work item has reported.
    fn notify(&self, wire: Option<Wire>) {
        let established = |mailbox: &Mailbox| mailbox.stage() == Stage::Established;
        let needless = |mailbox: &Mailbox| established(mailbox) || mailbox.phase() != Phase::Open;
        if wire != Some(Wire::IbCm) || self.within(RTU_PATIENCE, needless) {
            return;
        }
        let event = bindings::ib_event_type_IB_EVENT_COMM_EST;
        // Not `lock`, which could wait for this work item.
        let Some(id) = self.lock_any().ok().filter(|_| !self.is_closing()) else {
            return;
        };
        // It fails if the handshake has finished meanwhile, which is as good.
        // SAFETY: The id is valid by the invariants of `CallGuard`, and the call checks its state.
        if unsafe { bindings::rdma_notify(id.as_ptr(), event) } == 0 {
            drop(id);
            self.within(EVENT_PATIENCE, established);
        }
    }

    /// Lets the event arrive that has flushed the QP, if there is one.
    fn await_cause(&self, wire: Option<Wire>) {
        // On InfiniBand and RoCE, the flush and its report share one hold of the handler mutex.
        drop(self.lock_any().map(CallGuard::lock_handler));
        // On iWARP the driver flushes, and its event is on its way through iw_cm's workqueue,
        // unless the consumer put its own QP into the error state during the handshake.
        if wire == Some(Wire::Mpa) {
            self.within(EVENT_PATIENCE, |mailbox| mailbox.phase() != Phase::Flushed);
        }
    }

    /// Returns when no route query is out. That is soon if the device is going, and otherwise, if
    /// there was no memory for its gate, at the query's timeout.
    fn outlast_query(&self) {
        let ended = |mailbox: &mut Mailbox| (!mailbox.is_querying()).then(|| mailbox.end_query());
        if let Ok(RouteQuery::Cancelling(remover)) = self.wait_until(None, ended) {
            remover.wait();
        }
    }

    fn destroy(&self) {
        let Ok(id) = self.lock_any() else {
            return;
        };
        // It fails only if there is no connection, or no device to end it.
        let _ = id.disconnect();
        let id = id.lock_handler();
        id.forget_qp();
        let (raw, iwarp) = (id.as_ptr(), id.wire() == Some(Wire::Mpa));
        let querying = self.mailbox.lock().is_querying();
        let gate = id.device().filter(|_| querying).and_then(removal::gate_of);
        // INVARIANT: `calls` is locked.
        self.raw.store(core::ptr::null_mut(), Release);
        drop(id);

        let qp_ref = self.qp_ref();
        // SAFETY: rdma_cm has forgotten the QP, and gets no further call that names its number.
        let end_claim = || qp_ref.iter().for_each(|qp_ref| unsafe { qp_ref.end() });
        // ib_cm can wait for long, on a dead device for ever, and the buffers need not wait too.
        // iw_cm holds a reference to the QP, for which its destruction would wait anyway.
        if !iwarp {
            end_claim();
        }
        let removal_held_off = gate.as_ref().and_then(|gate| gate.enter().ok());
        if removal_held_off.is_none() {
            self.outlast_query();
        }
        // This rejects what is unanswered and leaves a multicast group. On iWARP it waits for a
        // handshake to end.
        // SAFETY: By the type invariants `raw` was valid, and is now ours alone. This is not its
        // handler.
        unsafe { bindings::rdma_destroy_id(raw) };
        if self.lingers.load(Relaxed) {
            lingering::closed();
        }
        if iwarp {
            end_claim();
        }
    }

    /// Returns the id as its QP sees it.
    #[inline(never)]
    pub(super) fn as_cm_owner(self: &Arc<Self>) -> Arc<dyn CmOwner> {
        self.clone()
    }
}

impl CmOwner for IdInner {
    fn recall(self: Arc<Self>) {
        // No call that would use the QP or its number starts on an id that is closing.
        self.as_arc_borrow().close();
        if let Ok(id) = self.lock_any() {
            id.lock_handler().forget_qp();
        }
    }

    fn in_handler(&self) -> bool {
        callback::in_work(&self.dispatch)
    }

    fn in_raw(&self) -> bool {
        self.is_lent()
    }

    fn qp_ended(self: Arc<Self>) {
        self.step(Input::QpEnded);
    }
}
