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
    reason::CloseReason,
    state::Phase,
};
use crate::sys::wait::wait_until;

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
    pub(super) fn wait_for_step<T>(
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
}
