// SPDX-License-Identifier: GPL-2.0

//! An id behind its public states: the mailbox and its state machine, rdma_cm's upcall, the two
//! work items, and [`Id`].
//!
//! Only this module locks the mailbox. Of `cm` it uses `proto` and `diag`, and none of the states.

mod census;
mod common;
mod dispatch;
mod guard;
mod inner;
mod lingering;
mod mailbox;
mod qp;
mod removal;
mod setup;
mod state;
mod teardown;
mod upcall;
pub(super) mod vacating;
mod wait;

pub use self::common::Id;

pub(crate) use self::{
    census::for_each_id,
    removal::Removals, //
};

pub(super) use self::{
    common::deref_to_id,
    inner::{
        Event,
        Handler,
        IdInner,
        OpenId, //
    },
    mailbox::{
        Backlog,
        Pending,
        Role, //
    },
    state::Stage,
    upcall::upcall, //
};

/// # Safety
///
/// Call once, before the first id is made.
pub(super) unsafe fn init() {
    // SAFETY: This runs once, before the first id is made.
    unsafe { inner::init() };
    // SAFETY: Likewise.
    unsafe { vacating::init() };
}
