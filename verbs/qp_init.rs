// SPDX-License-Identifier: GPL-2.0

//! What a queue pair is made from.

use super::{
    Cq,
    Limits,
    Pd, //
};
use crate::sys::bindings;
use kernel::prelude::*;

/// The service of a queue pair, as `enum ib_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QpType {
    /// Reliable connected.
    Rc,
    /// Unreliable datagram. iWARP has none.
    Ud,
}

impl QpType {
    pub(crate) fn to_raw(self) -> u32 {
        match self {
            Self::Rc => bindings::ib_qp_type_IB_QPT_RC,
            Self::Ud => bindings::ib_qp_type_IB_QPT_UD,
        }
    }
}

/// The resources of a new queue pair, as `struct ib_qp_init_attr`.
///
/// Creating the queue pair fails with `EINVAL` if a number is 0 or beyond the device's [`Limits`]
/// or if the objects or the port are of different devices, with `ENOSPC` if a completion queue has
/// fewer entries left than the depth, and with `ESHUTDOWN` once the exit function of the caller's
/// module has returned. The methods work in any context.
#[derive(Clone, Copy)]
#[must_use]
pub struct QpInit<'a> {
    pub(super) pd: &'a Pd,
    pub(super) send_cq: &'a Cq,
    pub(super) recv_cq: &'a Cq,
    pub(super) send_depth: u32,
    pub(super) recv_depth: u32,
    send_sges: u32,
    recv_sges: u32,
    port: u32,
}

impl<'a> QpInit<'a> {
    /// Describes a queue pair in `pd` that holds one send and one receive and reports to `cq`.
    pub fn new(pd: &'a Pd, cq: &'a Cq) -> Self {
        Self {
            pd,
            send_cq: cq,
            recv_cq: cq,
            send_depth: 1,
            recv_depth: 1,
            send_sges: 1,
            recv_sges: 1,
            port: *pd.device().ports().start(),
        }
    }

    /// Gives receives a completion queue of their own, `recv_cq`.
    pub fn recv_cq(self, recv_cq: &'a Cq) -> Self {
        Self { recv_cq, ..self }
    }

    /// Sets how many sends can be outstanding, `max_send_wr`.
    pub fn send_depth(self, send_depth: u32) -> Self {
        Self { send_depth, ..self }
    }

    /// Sets how many receives can be outstanding, `max_recv_wr`.
    pub fn recv_depth(self, recv_depth: u32) -> Self {
        Self { recv_depth, ..self }
    }

    /// Sets `max_send_sge`, for requests that C posts. A [`SendBuffer`] takes one.
    ///
    /// [`SendBuffer`]: super::SendBuffer
    pub fn send_sges(self, send_sges: u32) -> Self {
        Self { send_sges, ..self }
    }

    /// Sets `max_recv_sge`, for requests that C posts. A [`RecvBuffer`] takes one.
    ///
    /// [`RecvBuffer`]: super::RecvBuffer
    pub fn recv_sges(self, recv_sges: u32) -> Self {
        Self { recv_sges, ..self }
    }

    /// Sets `port_num`, which some drivers need at creation. The default is the device's first
    /// port, and the connection manager uses that of its id.
    pub fn port(self, port: u32) -> Self {
        Self { port, ..self }
    }

    pub(super) fn check(&self) -> Result {
        let device = self.pd.device();
        device.transport(self.port)?;
        let limits = Limits::of(device);
        let fits = [
            (self.send_depth, limits.max_qp_wr),
            (self.recv_depth, limits.max_qp_wr),
            (self.send_sges, limits.max_send_sge),
            (self.recv_sges, limits.max_recv_sge),
        ]
        .iter()
        .all(|(value, max)| (1..=*max).contains(value));
        let local = |cq: &Cq| cq.device().as_ptr() == device.as_ptr();
        if fits && local(self.send_cq) && local(self.recv_cq) {
            Ok(())
        } else {
            Err(EINVAL)
        }
    }

    pub(super) fn to_raw(self, qp_type: QpType) -> bindings::ib_qp_init_attr {
        let most = Limits::of(self.pd.device()).max_qp_wr;
        let with_marker = |depth: u32| depth.saturating_add(1).min(most);
        bindings::ib_qp_init_attr {
            port_num: self.port,
            send_cq: self.send_cq.as_ptr(),
            recv_cq: self.recv_cq.as_ptr(),
            cap: bindings::ib_qp_cap {
                max_send_wr: with_marker(self.send_depth),
                max_recv_wr: with_marker(self.recv_depth),
                max_send_sge: self.send_sges,
                max_recv_sge: self.recv_sges,
                ..Default::default()
            },
            sq_sig_type: bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: qp_type.to_raw(),
            ..Default::default()
        }
    }
}
