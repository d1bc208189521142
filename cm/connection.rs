// SPDX-License-Identifier: GPL-2.0

//! The connection that both sides end up with.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    prelude::*,
    time::Msecs, //
};

use super::{
    id::{
        deref_to_id,
        OpenId, //
    },
    proto::{
        CloseReason,
        Reply, //
    },
};

/// An id that has connected, accepted or joined a group.
///
/// It can be cloned and dropped in any context, its own handler included. The id closes when the
/// last clone goes, or earlier for any [`CloseReason`].
#[derive(Clone)]
#[must_use = "dropping the last handle closes the connection"]
pub struct Connection(pub(super) OpenId);
deref_to_id!(Connection, 0);

impl Connection {
    /// Ends an RC connection in step with the peer: `rdma_disconnect`. Sleeps.
    ///
    /// The id closes with [`CloseReason::Disconnected`] when the peer has answered or timed out;
    /// [`Id::close`](super::Id::close) does not wait for that. Before establishment, and for UD,
    /// this is `ENOTCONN`.
    pub fn disconnect(&self) -> Result {
        self.0.lock()?.disconnect()
    }

    /// Gives up this handle and leaves the connection open. Any context.
    ///
    /// It then lasts until [`Id::close`](super::Id::close), the peer, the device or the unloading of
    /// the consumer's module ends it. A server needs no list of its connections.
    pub fn detach(self) {
        self.0.keep_open();
    }

    /// Calls `start`, and waits for the reply that it leads to.
    pub(super) fn establish(
        id: OpenId,
        timeout: Msecs,
        start: impl FnOnce() -> Result<(), CloseReason>,
    ) -> Result<(Self, Reply), CloseReason> {
        let reply = id.wait_for_reply(timeout, start)?;
        Ok((Self(id), reply))
    }
}
