// SPDX-License-Identifier: GPL-2.0

//! What the steps of set-up note in an id.

use kernel::{
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    time::Msecs,
};

use super::{
    guard::HandlerGuard,
    inner::IdInner,
    lingering,
    state::{
        Input,
        Stage, //
    },
};
use crate::{
    cm::proto::{
        Reply,
        Wire, //
    },
    sys::sockaddr::SockAddr, //
};

impl IdInner {
    /// Notes the addresses that a call was given, in case it fails.
    pub(in crate::cm) fn aim(&self, local: Option<&SockAddr>, peer: Option<&SockAddr>) {
        self.mailbox.lock().summary_mut().aim(local, peer);
    }

    /// Notes that set-up has reached `stage`. Returns whether that came in time.
    pub(in crate::cm) fn note_stage(self: &Arc<Self>, stage: Stage) -> bool {
        self.step(Input::Reached(stage))
    }

    /// Has a resolved address start route resolution with `timeout`.
    pub(in crate::cm) fn set_route_timeout(&self, timeout: Msecs) {
        self.mailbox.lock().set_route_timeout(timeout);
    }

    /// Notes that a route query is out. The caller holds rdma_cm's handler mutex.
    pub(in crate::cm) fn begin_query(&self) {
        self.mailbox.lock().begin_query();
    }

    /// Notes that the id, which `id` has locked, is about to listen. Sleeps.
    pub(in crate::cm) fn note_listening(&self, id: &HandlerGuard<'_>) {
        self.lingers.store(lingering::opened(id.device()), Relaxed);
    }

    /// Notes that a connect or an accept is about to start on `wire`.
    pub(in crate::cm) fn begin_handshake(self: &Arc<Self>, wire: Option<Wire>) {
        self.update(|mailbox| mailbox.begin_handshake(wire));
    }

    /// Gives an accepted request's slot back to its listener.
    pub(in crate::cm) fn leave_backlog(&self) {
        self.mailbox.lock().leave_backlog();
    }

    /// Reports the establishment. Returns whether that came in time.
    pub(in crate::cm) fn post_established(self: &Arc<Self>, reply: Reply) -> bool {
        self.update(|mailbox| mailbox.post_established(reply))
    }
}
