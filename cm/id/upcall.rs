// SPDX-License-Identifier: GPL-2.0

//! The handler that rdma_cm calls for every id. It copies events into the mailbox.
//!
//! C header: [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        Arc,
        ArcBorrow, //
    },
};

use super::{
    inner::{
        IdInner,
        Mailbox, //
    },
    mailbox::Pending,
    state::Stage, //
};
use crate::{
    ah_attr::AhAttr,
    cm::{
        diag::log_reject,
        proto::{
            has_ip_header,
            CloseReason,
            DatagramPeer,
            IdRef,
            PeerParams,
            PrivateData,
            RejectReason,
            Rejection,
            Reply, //
        },
    },
    compat::ECONNREFUSED,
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
    verbs::Quirks, //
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
/// Only rdma_cm calls this, for an id that an [`IdInner`] adopted or a request to such an id.
pub(in crate::cm) unsafe extern "C" fn upcall(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The id is valid during its handler.
    let context = unsafe { (*id).context };
    // SAFETY: The context is the id's `IdInner`, or for a request the listener's. By its
    // invariants either lives until its id is destroyed, which waits for this call.
    let inner = Arc::from(unsafe { ArcBorrow::<IdInner>::from_raw(context.cast()) });
    // INVARIANT: That is how rdma_cm calls a handler.
    let upcall = Upcall {
        // SAFETY: This is the id's handler. It reads no path record, and the GIDs only at events
        // that follow the resolution of the address.
        id: unsafe { IdRef::from_raw(id.cast()) },
        // SAFETY: The event is valid during the call.
        event: unsafe { &*event },
    };

    if upcall.event.event != CONNECT_REQUEST {
        if matches!(upcall.event.event, ROUTE_RESOLVED | ROUTE_ERROR) {
            inner.mailbox.lock().end_query();
        }
        if matches!(upcall.event.event, ADDR_RESOLVED | ESTABLISHED) {
            inner.observe(upcall.id);
        }
        if let Err(reason) = upcall.record(&inner) {
            inner.fail(reason);
        }
        if upcall.event.event == DEVICE_REMOVAL {
            let mut mailbox = inner.mailbox.lock();
            inner.changed.notify_all();
            // Nothing that can sleep may follow this.
            mailbox.note_removal();
        }
    } else if let Err(reason) = upcall.admit(&inner) {
        // If this fails too, destroying the id rejects it.
        // SAFETY: The id is a request that nothing else has seen.
        let _ = unsafe { upcall.id.reject(&[], reason) };
        let owner = inner.mailbox.lock().summary().owner;
        log_reject(upcall.id, owner, reason, 0);
        if reason == RejectReason::NO_RESOURCES {
            upcall.overflow(&inner);
        }
        // rdma_cm destroys the id and sends it no other event.
        return ECONNREFUSED.to_errno();
    }
    0
}

impl Upcall<'_> {
    /// Notes the event for the work item, or returns why it ends the id.
    fn record(&self, inner: &Arc<IdInner>) -> Result<(), CloseReason> {
        let status = self.event.status;
        match self.event.event {
            UNREACHABLE if status > 0 => return Err(self.rejection()?),
            REJECTED => return Err(self.rejection()?),
            DISCONNECTED => return Err(CloseReason::Disconnected),
            DEVICE_REMOVAL => return Err(CloseReason::DeviceRemoved),
            ADDR_ERROR | ROUTE_ERROR | CONNECT_ERROR | MULTICAST_ERROR => {
                // A multicast error can come with status 0.
                return Err(to_result(status).err().unwrap_or(EIO).into());
            }
            ADDR_RESOLVED => return Ok(self.resolve_route(inner)?),
            ROUTE_RESOLVED => inner.note_stage(Stage::Routed),
            CONNECT_RESPONSE => {
                let reply = self.reply(inner)?;
                inner.update(|mailbox| mailbox.post_response(reply))
            }
            ESTABLISHED | MULTICAST_JOIN => {
                inner.note_connected();
                let reply = self.reply(inner)?;
                inner.post_established(reply)
            }
            ADDR_CHANGE => inner.update(Mailbox::post_addr_change),
            UNREACHABLE => inner.update(Mailbox::post_unreachable),
            _ => false,
        };
        Ok(())
    }

    /// Goes on from a resolved address, if the consumer has asked for that.
    fn resolve_route(&self, inner: &Arc<IdInner>) -> Result {
        let open = inner.note_stage(Stage::AddrResolved);
        let Some(timeout) = inner.mailbox.lock().route_timeout().filter(|_| open) else {
            return Ok(());
        };
        // SAFETY: By the type invariants this is the id's handler, which may make this call.
        to_result(unsafe { bindings::rdma_resolve_route(self.id.as_ptr(), timeout as c_ulong) })?;
        inner.begin_query();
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

    fn reply(&self, inner: &IdInner) -> Result<Reply> {
        let mut reply = Reply {
            data: self.private_data()?,
            params: PeerParams::of(self.id, self.event),
            datagram: None,
        };
        let has_depths = |device| !Quirks::of(device).omits_reply_depths;
        if !inner.is_passive && self.id.device().is_some_and(has_depths) {
            inner.note_peer_depth(&reply.params);
        }
        if self.id.is_datagram() {
            // SAFETY: The events of a UD id use `ud`.
            let ud = unsafe { &self.event.param.ud };
            // SAFETY: rdma_cm holds the attribute's source GID until the handler returns.
            let mut ah_attr = unsafe { AhAttr::hold(&ud.ah_attr) }?;
            ah_attr.derive_group_mac();
            reply.datagram = Some(DatagramPeer {
                ah_attr,
                qp_num: ud.qp_num,
                qkey: ud.qkey,
            });
        }
        Ok(reply)
    }

    /// Counts a request that the listener has no room for.
    fn overflow(&self, listener: &Arc<IdInner>) {
        let peer = self.id.peer_addr();
        listener.update(|mailbox| mailbox.post_overflow(peer));
    }

    /// Queues a request for the listener's handler. After an error the id is still rdma_cm's.
    fn admit(&self, listener: &Arc<IdInner>) -> Result<(), RejectReason> {
        const FULL: RejectReason = RejectReason::NO_RESOURCES;

        let slot = listener.mailbox.lock().take_slot().ok_or(FULL)?;
        let data = self.private_data().map_err(|_| FULL)?;
        // rdma_cm gives an `AF_IB` listener the IP requests to its port too.
        if self.id.local_ib_addr().is_some() && has_ip_header(data.as_slice()) {
            return Err(RejectReason::INVALID_SERVICE_ID);
        }
        let params = PeerParams::of(self.id, self.event);
        let creator = (listener.creator, listener.mailbox.lock().summary().owner);
        // SAFETY: The id inherited our upcall and the listener's name, and by the type invariants
        // its handler mutex holds events off. After a failure `upcall` has rdma_cm destroy it.
        let id = unsafe { IdInner::adopt(self.id.as_ptr(), creator, Some(slot)) };
        let id = id.map_err(|_| FULL)?;
        id.observe(self.id);
        // One that the mailbox does not take is dropped, which rejects it.
        let mut pending = Some(Pending { id, params, data });
        listener.update(|mailbox| mailbox.post_request(&mut pending));
        if pending.is_some() {
            self.overflow(listener);
        }
        Ok(())
    }
}
