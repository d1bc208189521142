// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use core::net::IpAddr;

use kernel::{
    error::to_result,
    prelude::*,
    time::Delta, //
};

use super::{
    connection::Connection,
    endpoint::Bound,
    event::{
        ConnectionHandler,
        ForConnection, //
    },
    id::Role,
    proto::{
        CloseReason,
        Reply, //
    },
};
use crate::sys::{
    bindings,
    sockaddr::SockAddr,
    wait::millis, //
};

/// How to take part in a multicast group: `enum ib_sa_mc_join_states`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MulticastMode {
    /// Send and receive: `FULLMEMBER_JOIN`.
    Full,
    /// Only send: `SENDONLY_FULLMEMBER_JOIN`.
    SendOnly,
}

impl Bound {
    /// Joins `group` and waits for the result: `rdma_join_multicast`. Sleeps.
    ///
    /// The id must be UD and bound to a device's address, or this is `EINVAL`. That must be an IP
    /// address (`EADDRNOTAVAIL`), and rdma_cm has no IPv6 groups on RoCE v2.
    ///
    /// [`Reply::datagram`] gives the group's address. To receive, attach a QP to its destination GID
    /// with [`Qp::attach_multicast`](crate::verbs::Qp::attach_multicast).
    ///
    /// An id joins one group, and closing it leaves the group, as `rdma_leave_multicast` does.
    pub fn join_multicast<H: ConnectionHandler>(
        self,
        group: IpAddr,
        mode: MulticastMode,
        handler: H,
        timeout: Delta,
    ) -> Result<(Connection, Reply), CloseReason> {
        let timeout = millis(timeout)?;
        if !group.is_multicast() {
            return Err(EINVAL.into());
        }
        let state = 1
            << match mode {
                MulticastMode::Full => bindings::ib_sa_mc_join_states_FULLMEMBER_JOIN,
                MulticastMode::SendOnly => bindings::ib_sa_mc_join_states_SENDONLY_FULLMEMBER_JOIN,
            };
        let mut group = SockAddr::new((group, 0).into());
        let inner = &self.0;
        let join = || {
            inner.install(ForConnection(handler), Role::Connection)?;
            let id = inner.lock()?;
            let context = core::ptr::null_mut();
            // SAFETY: The id is valid by the invariants of `CallGuard`, and the call copies the
            // address. A `Bound` has no QP, which would cause a warning.
            to_result(unsafe {
                bindings::rdma_join_multicast(id.as_ptr(), group.as_mut_ptr(), state, context)
            })
        };
        let start = || join().map_err(|error| inner.fail(error.into()));
        Connection::establish(self.0.clone(), timeout, start)
    }
}
