// SPDX-License-Identifier: GPL-2.0

//! Describes the ids that exist.

use kernel::{
    prelude::*,
    task::might_sleep, //
};

use super::{
    inner::IdInner,
    state::Phase, //
};
use crate::cm::diag::{
    Activity,
    Summary, //
};

/// An id as it is now.
pub(crate) struct Standing {
    pub(crate) id: Summary,
    pub(crate) state: &'static str,
    pub(crate) qp_num: Option<u32>,
    /// The outstanding requests of its QP's send queue and own receive queue.
    pub(crate) requests: [Option<u32>; 2],
}

fn state_name(phase: Phase, activity: Activity) -> &'static str {
    match (phase, activity) {
        (Phase::Flushed | Phase::Closing, _) => "closing",
        (Phase::Destroying, _) => "destroying",
        (Phase::Draining, _) => "draining",
        (Phase::Releasing | Phase::Closed, _) => "releasing",
        (_, Activity::Idle | Activity::Binding) => "idle",
        (_, Activity::Listening) => "listening",
        (_, Activity::ResolvingAddress) => "resolving-address",
        (_, Activity::AddressResolved) => "address-resolved",
        (_, Activity::ResolvingRoute) => "resolving-route",
        (_, Activity::Routed | Activity::MakingQp) => "routed",
        (_, Activity::Requested) => "requested",
        (_, Activity::Connecting) => "connecting",
        (_, Activity::Accepting) => "accepting",
        (_, Activity::Established) => "established",
    }
}

/// Calls `visit` for every id, oldest first, until that returns false. Sleeps, but waits for no id.
pub(crate) fn for_each_id(mut visit: impl FnMut(&Standing) -> bool) -> Result {
    for inner in IdInner::all()? {
        might_sleep();
        let mailbox = inner.mailbox.lock();
        let state = state_name(mailbox.phase(), mailbox.activity(inner.is_passive));
        let (id, qp) = (*mailbox.summary(), mailbox.qp().cloned());
        drop(mailbox);
        let qp_ref = qp.as_ref().and_then(|it| it.qp_ref.as_ref());
        if !visit(&Standing {
            id,
            state,
            qp_num: qp.as_ref().map(|it| it.num),
            requests: qp_ref.map_or([None; 2], |it| it.outstanding()),
        }) {
            break;
        }
    }
    Ok(())
}
