// SPDX-License-Identifier: GPL-2.0

//! Who takes the completions out of a completion queue. It is one task at a time, to keep their order.

use super::*;

#[pin_data]
pub(crate) struct Poller {
    /// The work item of a queue that has one, or else the task that polls.
    #[pin]
    caller: Caller,
    /// Serialises drains and sweeps.
    #[pin]
    turn: Mutex<()>,
    /// Makes other pollers stand back, so that a busy one cannot starve a drain.
    wanted: Atomic<bool>,
}

impl Poller {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            caller <- Caller::new(Source::Event),
            turn <- new_mutex!((), "Cq::turn"),
            wanted: Atomic::new(false),
        })
    }

    /// Leaves the polling to `work`, or to nobody if that is null.
    pub(crate) fn set_work(&self, work: *mut bindings::work_struct) {
        self.caller.set_work(work);
    }

    pub(crate) fn is_current(&self) -> bool {
        self.caller.is_current()
    }

    /// Calls `poll`, unless another poll is under way. Any context.
    #[inline(always)]
    pub(crate) fn try_poll<R>(&self, poll: impl FnOnce() -> R) -> Option<R> {
        (!read_once(&self.wanted) && self.caller.try_claim()).then(|| {
            let result = poll();
            self.caller.release();
            result
        })
    }

    /// Calls `f` while no other call of this runs and, if `polls`, none of [`Self::try_poll`].
    pub(crate) fn alone(&self, polls: bool, f: impl FnOnce()) {
        let _turn = self.turn.lock();
        if !polls {
            return f();
        }
        self.wanted.store(true, Relaxed);
        // A poll can run in any context, so it holds no lock to sleep on.
        while !self.caller.try_claim() {
            fsleep(Delta::from_millis(1));
        }
        f();
        self.caller.release();
        self.wanted.store(false, Relaxed);
    }
}
