// SPDX-License-Identifier: GPL-2.0

//! What an operator is told: the summary of an id, the cause of its end, and the history of ends.
//!
//! It holds copies and never reaches an id's mailbox. Of `cm` it uses only `proto`.

mod cause;
mod history;
mod summary;

pub(crate) use self::{
    history::{
        ends,
        log_reject,
        History, //
    },
    summary::Summary, //
};

pub(super) use self::{
    cause::{
        Activity,
        Cause,
        Comment,
        Ending, //
    },
    history::{
        amend_end,
        log_end, //
    },
};
