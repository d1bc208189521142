// SPDX-License-Identifier: GPL-2.0

//! Decides why an id closed.
//!
//! The first reason counts, with one exception. What ends a connection often flushes its QP before
//! it is reported, and a completion handler may close the id on that flush. Such a close is only an
//! effect, and leaves the reason open for its cause.

use kernel::{
    sync::Arc,
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    },
};

use super::{
    qp::QueuePair,
    shared::{
        Locked,
        Mailbox,
        Shared, //
    },
    CloseReason, //
};
use crate::verbs::Loan;

/// How long iw_cm may take to report what flushed a QP. The event is queued already, unless the
/// consumer put its own QP into the error state during the handshake.
const IWARP_PATIENCE: Delta = Delta::from_secs(5);

impl Mailbox {
    /// Returns whether the id, given that it is closing, may yet learn a cause.
    pub(super) fn awaits_cause(&self) -> bool {
        let qp = self.qp.as_ref().and_then(QueuePair::loan);
        self.reason.is_none() && qp.is_some_and(Loan::has_failed)
    }

    /// Returns why the id is closing, given that it is. The answer is final.
    pub(super) fn settle(&mut self) -> CloseReason {
        self.reason.get_or_insert(CloseReason::Local).clone()
    }
}

impl Shared {
    /// Starts teardown for `reason`, unless it has another already. Returns the one that counts.
    pub(super) fn fail(self: &Arc<Self>, reason: CloseReason) -> CloseReason {
        let mut mailbox = self.mailbox.lock();
        if !self.is_closing() || mailbox.awaits_cause() {
            mailbox.reason = Some(reason);
        }
        self.close();
        mailbox.settle()
    }

    /// Returns why the id is closing, given that it is, once any cause has arrived. Sleeps.
    ///
    /// The caller holds none of the id's locks.
    pub(super) fn reason(&self) -> CloseReason {
        let mut mailbox = self.mailbox.lock();
        if mailbox.awaits_cause() {
            drop(mailbox);
            // On InfiniBand and RoCE, the flush and its report share one hold of the handler mutex.
            drop(self.lock_any().map(Locked::fence));
            mailbox = self.mailbox.lock();
        }
        // On iWARP the driver flushes, and its event is on its way through iw_cm's workqueue.
        let start = Instant::<Monotonic>::now();
        while mailbox.iwarp_started && mailbox.awaits_cause() && start.elapsed() < IWARP_PATIENCE {
            // A signal must not decide the reason, and any signal ends a timed wait of `CondVar`.
            drop(mailbox);
            fsleep(Delta::from_millis(1));
            mailbox = self.mailbox.lock();
        }
        mailbox.settle()
    }
}
