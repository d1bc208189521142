// SPDX-License-Identifier: GPL-2.0

//! What the two ends tell each other during set-up.

use kernel::prelude::*;

use super::{
    data::PrivateData,
    id_ref::IdRef,
    wire::SetupMessage, //
};
use crate::{
    ah_attr::AhAttr,
    sys::bindings,
    verbs::{
        Limits,
        Quirks, //
    },
};

/// Retry counts have three bits.
const MAX_RETRIES: u8 = 7;

/// The parameters of a connect or an accept: `struct rdma_conn_param`.
///
/// The call that takes them fails with `EINVAL` if one is out of range. The builder works in any
/// context.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ConnParams<'a> {
    private_data: &'a [u8],
    initiator_depth: u8,
    responder_resources: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    flow_control: bool,
    qkey: u32,
}

impl<'a> ConnParams<'a> {
    /// Starts with no private data, no RDMA reads, the most retries and flow control.
    pub const fn new() -> Self {
        Self {
            private_data: &[],
            initiator_depth: 0,
            responder_resources: 0,
            retry_count: MAX_RETRIES,
            rnr_retry_count: MAX_RETRIES,
            flow_control: true,
            qkey: 0,
        }
    }

    /// Sets the bytes for the peer's consumer. The [module](crate::cm) lists how many fit.
    pub const fn private_data(mut self, data: &'a [u8]) -> Self {
        self.private_data = data;
        self
    }

    /// Sets how many RDMA reads and atomics this end may have outstanding, up to
    /// [`Limits::max_initiator_depth`].
    pub const fn initiator_depth(mut self, depth: u8) -> Self {
        self.initiator_depth = depth;
        self
    }

    /// Sets how many RDMA reads and atomics the peer may have outstanding, up to
    /// [`Limits::max_responder_resources`].
    pub const fn responder_resources(mut self, resources: u8) -> Self {
        self.responder_resources = resources;
        self
    }

    /// Sets both depths to those that `peer` asked for, as far as `limits` allow.
    ///
    /// This is for an accept, with [`ConnectRequest::params`](crate::cm::ConnectRequest::params).
    pub fn depths_for(self, peer: &PeerParams, limits: &Limits) -> Self {
        let cap = |wanted: u8, most: u32| wanted.min(most.try_into().unwrap_or(u8::MAX));
        Self {
            initiator_depth: cap(peer.initiator_depth, limits.max_initiator_depth),
            responder_resources: cap(peer.responder_resources, limits.max_responder_resources),
            ..self
        }
    }

    /// Sets how often both ends resend after a timeout, up to 7. An accept ignores it.
    pub const fn retry_count(mut self, count: u8) -> Self {
        self.retry_count = count;
        self
    }

    /// Sets how often the peer resends when no receive is posted here. 7 means for ever.
    pub const fn rnr_retry_count(mut self, count: u8) -> Self {
        self.rnr_retry_count = count;
        self
    }

    /// Sets whether end-to-end flow control is offered.
    pub const fn flow_control(mut self, enabled: bool) -> Self {
        self.flow_control = enabled;
        self
    }

    /// Sets the Q_Key that a UD accept announces. 0 means `RDMA_UDP_QKEY`.
    ///
    /// `create_qp` and [`Id::qp_attr`](crate::cm::Id::qp_attr) fix it at that default, and the
    /// accept then fails with any other.
    pub const fn qkey(mut self, qkey: u32) -> Self {
        self.qkey = qkey;
        self
    }

    /// Checks the parameters against `id`. The result points to the private data.
    pub(in crate::cm) fn lower(
        &self,
        id: &IdRef,
        message: SetupMessage,
        qp_num: u32,
    ) -> Result<bindings::rdma_conn_param> {
        let limits = Limits::of(id.device().ok_or(ENODEV)?);
        if u32::from(self.initiator_depth) > limits.max_initiator_depth
            || u32::from(self.responder_resources) > limits.max_responder_resources
            || self.retry_count.max(self.rnr_retry_count) > MAX_RETRIES
        {
            return Err(EINVAL);
        }
        Ok(bindings::rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: id.check(message, self.private_data)?,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            flow_control: self.flow_control.into(),
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry_count,
            srq: 0,
            qp_num,
            qkey: self.qkey,
        })
    }
}

impl Default for ConnParams<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// What an RC peer asked for: `rdma_cm_event.param.conn`.
///
/// The two depths are turned to this end's point of view, so an accept can repeat them with
/// [`ConnParams::depths_for`]. iWARP carries only those two, and UD nothing: the rest is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerParams {
    /// How many RDMA reads and atomics the peer takes from this end at once.
    pub initiator_depth: u8,
    /// How many RDMA reads and atomics the peer wants to have outstanding.
    pub responder_resources: u8,
    /// How often to resend after a timeout. Only a request has it.
    pub retry_count: u8,
    /// How often to resend when the peer has no receive posted.
    pub rnr_retry_count: u8,
    /// Whether the peer offers end-to-end flow control.
    pub flow_control: bool,
    /// Whether the peer receives through a shared receive queue.
    pub srq: bool,
    /// The number of the peer's QP.
    pub qp_num: u32,
}

impl PeerParams {
    pub(in crate::cm) fn of(id: &IdRef, event: &bindings::rdma_cm_event) -> Self {
        if id.is_datagram() {
            return Self::default();
        }
        // SAFETY: Any bytes are a valid `conn`.
        let conn = unsafe { &event.param.conn };
        let mut depths = [conn.initiator_depth, conn.responder_resources];
        if event.event != bindings::rdma_cm_event_type_RDMA_CM_EVENT_CONNECT_REQUEST
            && id
                .device()
                .is_some_and(|it| Quirks::of(it).swaps_reply_depths)
        {
            depths.reverse();
        }
        let [initiator_depth, responder_resources] = depths;
        Self {
            initiator_depth,
            responder_resources,
            retry_count: conn.retry_count,
            rnr_retry_count: conn.rnr_retry_count,
            flow_control: conn.flow_control != 0,
            srq: conn.srq != 0,
            qp_num: conn.qp_num,
        }
    }
}

/// Where to send datagrams for a UD service or a multicast group: `struct rdma_ud_param`.
#[non_exhaustive]
pub struct DatagramPeer {
    /// The address. It pins its source GID, and so delays the removal of the device.
    pub ah_attr: AhAttr,
    /// The remote QP number.
    pub qp_num: u32,
    /// The remote Q_Key.
    pub qkey: u32,
}

/// The peer's answer to a connect or a join. It is empty on the side that accepted.
///
/// All its methods work in any context.
pub struct Reply {
    pub(in crate::cm) data: PrivateData,
    pub(in crate::cm) params: PeerParams,
    pub(in crate::cm) datagram: Option<DatagramPeer>,
}

impl Reply {
    /// Returns the private data of the accept. InfiniBand and RoCE pad it with zeros.
    pub fn private_data(&self) -> &[u8] {
        self.data.as_slice()
    }

    /// Returns the parameters of an RC accept.
    pub fn params(&self) -> &PeerParams {
        &self.params
    }

    /// Returns the destination that a UD connect or a join found.
    pub fn datagram(&self) -> Option<&DatagramPeer> {
        self.datagram.as_ref()
    }

    /// As [`Self::datagram`], by value.
    pub fn into_datagram(self) -> Option<DatagramPeer> {
        self.datagram
    }
}
