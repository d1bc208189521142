// SPDX-License-Identifier: GPL-2.0

//! Waits for an id to change.

use kernel::{
    prelude::*,
    sync::Arc,
    time::Msecs, //
};

use super::{
    inner::{
        IdInner,
        Mailbox, //
    },
    state::{
        Phase,
        Stage, //
    },
};
use crate::{
    cm::proto::{
        CloseReason,
        Reply, //
    },
    sys::wait::wait_until, //
};

impl IdInner {
    /// Waits until `ready` gives a value. Fails with `ETIMEDOUT` or `EINTR`.
    pub(super) fn wait_until<T>(
        &self,
        timeout: Option<Msecs>,
        ready: impl Fn(&mut Mailbox) -> Option<T>,
    ) -> Result<T> {
        wait_until(&self.changed, &mut self.mailbox.lock(), timeout, ready)
    }

    /// As [`Self::wait_until`], for a step of set-up. Closes the id on a timeout or a signal.
    fn wait_for_step<T>(
        self: &Arc<Self>,
        timeout: Option<Msecs>,
        ready: impl Fn(&mut Mailbox) -> Option<T>,
    ) -> Result<T, CloseReason> {
        let ended = |mailbox: &mut Mailbox| {
            let value = ready(mailbox);
            (value.is_some() || mailbox.phase() != Phase::Open).then_some(value)
        };
        match self.wait_until(timeout, ended) {
            Ok(Some(value)) => Ok(value),
            // A signal must not decide the reason of an id that is closing anyway.
            Err(error) if !self.is_closing() => Err(self.fail(error.into())),
            _ => {
                let reason = self.reason();
                // What is awaited can arrive just ahead of the cause.
                ready(&mut self.mailbox.lock()).ok_or(reason)
            }
        }
    }

    /// Waits for `stage` without a timeout of its own: rdma_cm ends every query with an event.
    pub(in crate::cm) fn wait_for_stage(self: &Arc<Self>, stage: Stage) -> Result {
        let reached = |mailbox: &mut Mailbox| (mailbox.stage() >= stage).then_some(());
        Ok(self.wait_for_step(None, reached)?)
    }

    /// Calls `start`, and waits for the reply that it leads to. The handler does not get that.
    pub(in crate::cm) fn wait_for_reply(
        self: &Arc<Self>,
        timeout: Msecs,
        start: impl FnOnce() -> Result<(), CloseReason>,
    ) -> Result<Reply, CloseReason> {
        self.mailbox.lock().set_awaited(true);
        let reply =
            start().and_then(|()| self.wait_for_step(Some(timeout), Mailbox::take_established));
        self.mailbox.lock().set_awaited(false);
        reply
    }
}
