// SPDX-License-Identifier: GPL-2.0

//! Waits for an id to change.

use kernel::{
    prelude::*,
    sync::{
        Arc,
        CondVarTimeoutResult, //
    },
    task::MAX_SCHEDULE_TIMEOUT,
    time::{
        msecs_to_jiffies,
        Delta,
        Msecs, //
    },
};

use super::{
    inner::{
        IdInner,
        Mailbox, //
    },
    reason::CloseReason,
    state::Phase,
};

impl IdInner {
    /// Waits until `ready` gives a value. Fails with `ETIMEDOUT` or `EINTR`.
    pub(super) fn wait_until<T>(
        &self,
        timeout: Option<Msecs>,
        ready: impl Fn(&mut Mailbox) -> Option<T>,
    ) -> Result<T> {
        let mut left = timeout.map_or(MAX_SCHEDULE_TIMEOUT.unsigned_abs(), msecs_to_jiffies);
        let mut mailbox = self.mailbox.lock();
        loop {
            if let Some(value) = ready(&mut mailbox) {
                return Ok(value);
            }
            if left == 0 {
                return Err(ETIMEDOUT);
            }
            left = match self.changed.wait_interruptible_timeout(&mut mailbox, left) {
                CondVarTimeoutResult::Woken { jiffies } => jiffies,
                CondVarTimeoutResult::Timeout => 0,
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            };
        }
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

/// Converts a timeout, which must be positive and below 24 days.
pub(super) fn millis(timeout: Delta) -> Result<Msecs> {
    match i32::try_from(timeout.as_millis_ceil()) {
        Ok(millis @ 1..) => Ok(millis.unsigned_abs()),
        _ => Err(EINVAL),
    }
}
