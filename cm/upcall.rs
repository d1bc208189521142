// SPDX-License-Identifier: GPL-2.0

//! The handler that rdma_cm calls for every id. It copies events into the mailbox.

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};

use super::{
    data::PrivateData,
    id::Owner,
    shared::{
        Shared,
        Stage, //
    },
    CloseReason,
    ConnectRequest,
    DatagramPeer,
    IdRef,
    PeerParams,
    RejectReason,
    Rejection,
    Reply, //
};
use crate::{
    ah_attr::AhAttr,
    sys::bindings::{
        self,
        rdma_cm_event_type_RDMA_CM_EVENT_ADDR_CHANGE as ADDR_CHANGE,
        rdma_cm_event_type_RDMA_CM_EVENT_ADDR_ERROR as ADDR_ERROR,
        rdma_cm_event_type_RDMA_CM_EVENT_ADDR_RESOLVED as ADDR_RESOLVED,
        rdma_cm_event_type_RDMA_CM_EVENT_CONNECT_ERROR as CONNECT_ERROR,
        rdma_cm_event_type_RDMA_CM_EVENT_CONNECT_REQUEST as CONNECT_REQUEST,
        rdma_cm_event_type_RDMA_CM_EVENT_CONNECT_RESPONSE as CONNECT_RESPONSE,
        rdma_cm_event_type_RDMA_CM_EVENT_DEVICE_REMOVAL as DEVICE_REMOVAL,
        rdma_cm_event_type_RDMA_CM_EVENT_DISCONNECTED as DISCONNECTED,
        rdma_cm_event_type_RDMA_CM_EVENT_ESTABLISHED as ESTABLISHED,
        rdma_cm_event_type_RDMA_CM_EVENT_MULTICAST_ERROR as MULTICAST_ERROR,
        rdma_cm_event_type_RDMA_CM_EVENT_MULTICAST_JOIN as MULTICAST_JOIN,
        rdma_cm_event_type_RDMA_CM_EVENT_REJECTED as REJECTED,
        rdma_cm_event_type_RDMA_CM_EVENT_ROUTE_ERROR as ROUTE_ERROR,
        rdma_cm_event_type_RDMA_CM_EVENT_ROUTE_RESOLVED as ROUTE_RESOLVED,
        rdma_cm_event_type_RDMA_CM_EVENT_UNREACHABLE as UNREACHABLE, //
    },
};

/// An event in delivery.
///
/// # Invariants
///
/// rdma_cm is delivering `event` to `id`, and holds the id's handler mutex.
struct Upcall<'a> {
    id: &'a IdRef,
    event: &'a bindings::rdma_cm_event,
}

/// # Safety
///
/// Only rdma_cm calls this, for an id that a [`Shared`] adopted or a request to such an id.
pub(super) unsafe extern "C" fn upcall(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The id is valid during its handler.
    let context = unsafe { (*id).context };
    // SAFETY: The context is the id's `Shared`, or for a request the listener's. Either lives until
    // its id is destroyed, which waits for this call.
    let shared = Arc::from(unsafe { ArcBorrow::<Shared>::from_raw(context.cast()) });
    // INVARIANT: That is how rdma_cm calls a handler.
    let upcall = Upcall {
        // SAFETY: This is the id's handler, and it reads neither the GIDs nor the path record.
        id: unsafe { IdRef::from_raw(id.cast()) },
        // SAFETY: The event is valid during the call.
        event: unsafe { &*event },
    };

    if upcall.event.event != CONNECT_REQUEST {
        if let Err(reason) = upcall.record(&shared) {
            shared.fail(reason);
        }
    } else if upcall.admit(&shared).is_err() {
        // If this fails too, destroying the id rejects it.
        // SAFETY: The id is a request that nothing else has seen.
        let _ = unsafe { upcall.id.reject(&[], RejectReason::NO_RESOURCES) };
        // rdma_cm destroys the id and sends it no other event.
        return ECONNREFUSED.to_errno();
    }
    0
}

impl Upcall<'_> {
    /// Notes the event for the work item, or returns why it ends the id.
    fn record(&self, shared: &Arc<Shared>) -> Result<(), CloseReason> {
        let status = self.event.status;
        let mut mailbox = shared.mailbox.lock();
        match self.event.event {
            UNREACHABLE if status > 0 => return Err(self.rejection()?),
            UNREACHABLE if mailbox.stage < Stage::Established => {
                return Err(CloseReason::Unreachable)
            }
            REJECTED => return Err(self.rejection()?),
            DISCONNECTED => return Err(CloseReason::Disconnected),
            DEVICE_REMOVAL => return Err(CloseReason::DeviceRemoved),
            ADDR_ERROR | ROUTE_ERROR | CONNECT_ERROR | MULTICAST_ERROR => {
                // A multicast error can come with status 0.
                return Err(to_result(status).err().unwrap_or(EIO).into());
            }
            // The events above can be the cause of a close. Of the others, only the establishment
            // that leads up to such a cause does not come too late.
            event if shared.is_closing() && !(event == ESTABLISHED && mailbox.awaits_cause()) => {
                return Ok(())
            }
            ADDR_RESOLVED => {
                mailbox.stage = Stage::AddrResolved;
                if let Some(timeout) = mailbox.route_timeout {
                    drop(mailbox);
                    // SAFETY: The id is valid, and a handler may make this call.
                    to_result(unsafe {
                        bindings::rdma_resolve_route(self.id.as_ptr(), timeout as c_ulong)
                    })?;
                }
            }
            ROUTE_RESOLVED => mailbox.stage = Stage::Routed,
            CONNECT_RESPONSE => mailbox.response = Some(self.reply()?),
            ESTABLISHED | MULTICAST_JOIN => {
                mailbox.established = Some(self.reply()?);
                mailbox.stage = Stage::Established;
            }
            ADDR_CHANGE => mailbox.addr_change = true,
            UNREACHABLE => mailbox.unreachable = true,
            _ => return Ok(()),
        }
        shared.wake();
        Ok(())
    }

    fn private_data(&self) -> Result<PrivateData> {
        if matches!(self.event.event, MULTICAST_JOIN | MULTICAST_ERROR) {
            return Ok(PrivateData::default());
        }
        // SAFETY: By the invariants the event is in delivery, and it is not a multicast event.
        unsafe { PrivateData::of(self.event) }
    }

    fn rejection(&self) -> Result<CloseReason> {
        let wire = self.id.wire().ok_or(ECONNREFUSED)?;
        let rejection = Rejection::new(wire, self.event.status, self.private_data()?);
        Ok(CloseReason::Rejected(rejection))
    }

    fn reply(&self) -> Result<Reply> {
        let mut reply = Reply {
            data: self.private_data()?,
            params: PeerParams::of(self.id, self.event),
            datagram: None,
        };
        if self.id.is_datagram() {
            // SAFETY: The events of a UD id use `ud`.
            let ud = unsafe { &self.event.param.ud };
            reply.datagram = Some(DatagramPeer {
                // SAFETY: rdma_cm holds the attribute's source GID until the handler returns.
                ah_attr: unsafe { AhAttr::hold(&ud.ah_attr) }?,
                qp_num: ud.qp_num,
                qkey: ud.qkey,
            });
        }
        Ok(reply)
    }

    /// Queues a request for the listener's handler. After an error the id is still rdma_cm's.
    fn admit(&self, listener: &Arc<Shared>) -> Result {
        {
            let mut mailbox = listener.mailbox.lock();
            mailbox.room = mailbox.room.checked_sub(1).ok_or(ENOBUFS)?;
        }
        let entry = self
            .request(listener)
            .inspect_err(|_| listener.mailbox.lock().room += 1)?;
        // The queue can be full of requests whose peers have left. The new one is then dropped,
        // which rejects it.
        let _ = listener.mailbox.lock().requests.push_within_capacity(entry);
        listener.wake();
        Ok(())
    }

    fn request(&self, listener: &Arc<Shared>) -> Result<(ConnectRequest, PrivateData)> {
        let data = self.private_data()?;
        let shared = Shared::new(listener.tie_to_creator)?;
        {
            let mut mailbox = shared.mailbox.lock();
            mailbox.stage = Stage::Routed;
            mailbox.listener = Some(listener.clone());
        }
        // SAFETY: The id inherited `upcall`, and its handler mutex holds events off. After a
        // failure `upcall` has rdma_cm destroy it.
        unsafe { shared.adopt(self.id.as_ptr()) }?;
        let request = ConnectRequest {
            owner: Owner::new(shared),
            params: PeerParams::of(self.id, self.event),
        };
        Ok((request, data))
    }
}
