// SPDX-License-Identifier: GPL-2.0

//! What a queue pair is made from.

use super::{
    regions::Regions,
    rw::Needs,
    srq_inner::SrqInner,
    Capability,
    Cq,
    ExposureHandler,
    Limits,
    MrPool,
    Pd,
    PollContext,
    Srq,
    SrqHandler,
    Transfers, //
};
use crate::sys::{
    bindings,
    handle::Handle, //
};
use core::{
    any::TypeId,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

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

/// What a queue pair can be asked to do. It never changes.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) send_depth: u32,
    pub(super) send_sges: u32,
    /// How many segments an RDMA read can have without a region: none on iWARP.
    pub(super) read_sges: u32,
    pub(super) inline_size: u32,
    pub(super) transfers: Transfers,
    pub(super) needs: Needs,
    pub(super) invalidates: bool,
    /// Whether every work request is signalled. A datagram queue has no marker that would end one
    /// that is not.
    pub(super) signals_all: bool,
    /// Whether its sends always come back in a context that may sleep.
    pub(super) ends_in_tasks: bool,
    /// Whether a long send or write needs a [trailer](super::trailer).
    pub(super) has_trailers: bool,
    pub(super) has_srq: bool,
    pub(super) has_one_cq: bool,
}

/// The resources of a new queue pair, as `struct ib_qp_init_attr`.
///
/// Creating the queue pair fails with `EINVAL` if a number is 0 or beyond the device's [`Limits`]
/// or if the objects or the port do not belong together, with `ENOSPC` if a completion queue has
/// fewer entries left than the depth, and with `ESHUTDOWN` once the exit function of the caller's
/// module has returned. The methods work in any context.
#[derive(Clone, Copy)]
#[must_use]
pub struct QpInit<'a> {
    pub(super) pd: &'a Pd,
    pub(super) send_cq: &'a Cq,
    pub(super) recv_cq: &'a Cq,
    pub(super) send_depth: u32,
    recv_depth: u32,
    send_sges: u32,
    pub(super) recv_sges: u32,
    inline_size: u32,
    pub(super) transfers: Transfers,
    pub(super) regions: Option<&'a Arc<Regions>>,
    pub(super) srq: Option<&'a Handle<SrqInner>>,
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
            inline_size: 0,
            transfers: Transfers::NONE,
            regions: None,
            srq: None,
            port: *pd.device().ports().start(),
        }
    }

    /// Gives receives a completion queue of their own, `recv_cq`.
    pub fn recv_cq(self, recv_cq: &'a Cq) -> Self {
        Self { recv_cq, ..self }
    }

    /// Sets how many sends, transfers, exposures and invalidations can be posted at once,
    /// `max_send_wr`.
    pub fn send_depth(self, send_depth: u32) -> Self {
        Self { send_depth, ..self }
    }

    /// Sets how many receives can be outstanding, `max_recv_wr`.
    pub fn recv_depth(self, recv_depth: u32) -> Self {
        Self { recv_depth, ..self }
    }

    /// Sets how many segments a send can have, `max_send_sge`. Only requests that C posts can have
    /// more than 8.
    pub fn send_sges(self, send_sges: u32) -> Self {
        Self { send_sges, ..self }
    }

    /// As [`Self::send_sges`], for a receive: `max_recv_sge`.
    pub fn recv_sges(self, recv_sges: u32) -> Self {
        Self { recv_sges, ..self }
    }

    /// Sets how many bytes an [inline](super::SendRequest::inline) send can have,
    /// `max_inline_data`. Only the driver knows its limit, and may refuse the creation beyond it.
    pub fn inline_size(self, inline_size: u32) -> Self {
        Self {
            inline_size,
            ..self
        }
    }

    /// Makes room on an RC queue pair for RDMA reads and writes of scatter lists, as `max_rdma_ctxs` does.
    ///
    /// They take [`Transfers::cq_entries`] of the send completion queue.
    pub fn transfers(self, transfers: Transfers) -> Self {
        Self { transfers, ..self }
    }

    /// Lets an RC queue pair expose memory through `pool`, which is of the same protection domain.
    ///
    /// A message that invalidates any key but that of such an exposure then fails its receive.
    pub fn regions<H: ExposureHandler>(self, pool: &'a MrPool<H>) -> Self {
        let regions = Some(&*pool.regions);
        Self { regions, ..self }
    }

    /// Takes receives from `srq`, in place of a queue of its own.
    ///
    /// It is of the same protection domain, and its buffer is the handler's `RecvBuffer`. The first
    /// queue pair that brings it to a completion queue takes its depth of the entries.
    pub fn srq<H: SrqHandler>(self, srq: &'a Srq<H>) -> Self {
        let srq = Some(&srq.inner);
        Self { srq, ..self }
    }

    /// Sets `port_num`, which some drivers need at creation. The default is the device's first
    /// port, and the connection manager uses that of its id.
    pub fn port(self, port: u32) -> Self {
        Self { port, ..self }
    }

    pub(super) fn own_recv_depth(&self) -> u32 {
        self.srq.map_or(self.recv_depth, |_| 0)
    }

    /// `receives` is the type of the queue that the handler's buffers need.
    pub(super) fn check(&self, qp_type: QpType, receives: TypeId) -> Result<Shape> {
        let (device, pd) = (self.pd.device(), self.pd.as_ptr());
        device.transport(self.port)?;
        let limits = Limits::of(device);
        let needs = self.transfers.needs(device)?;
        let fits = [
            (self.send_depth, limits.max_qp_wr - needs.requests),
            (self.recv_depth, limits.max_qp_wr),
            (self.send_sges, limits.max_send_sge),
            (self.recv_sges, limits.max_recv_sge),
        ]
        .iter()
        .all(|(value, max)| (1..=*max).contains(value));
        let local = |cq: &Cq| cq.device().as_ptr() == device.as_ptr();
        let valid = fits
            && local(self.send_cq)
            && local(self.recv_cq)
            && self.regions.is_none_or(|pool| pool.is_in(pd))
            && self.srq.is_none_or(|srq| srq.serves(pd, receives))
            && (qp_type == QpType::Rc || needs.requests == 0 && self.regions.is_none())
            && i32::try_from(self.inline_size).is_ok();
        if !valid {
            return Err(EINVAL);
        }
        Ok(Shape {
            send_depth: self.send_depth,
            send_sges: self.send_sges,
            read_sges: match qp_type == QpType::Rc && !device.is_iwarp() {
                true => self.send_sges.min(limits.max_read_sge),
                false => 0,
            },
            inline_size: self.inline_size,
            transfers: self.transfers,
            needs,
            invalidates: limits.has(Capability::MemoryManagement),
            signals_all: self.pd.state().quirks.outlasts_unsignalled_sends || qp_type == QpType::Ud,
            ends_in_tasks: matches!(
                self.send_cq.poll_context(),
                PollContext::Workqueue | PollContext::UnboundWorkqueue
            ),
            has_trailers: self.pd.state().quirks.completes_early && qp_type == QpType::Rc,
            has_srq: self.srq.is_some(),
            has_one_cq: self.send_cq.as_ptr() == self.recv_cq.as_ptr(),
        })
    }

    /// The result names the shared receive queue, which a membership must keep.
    pub(super) fn to_raw(self, qp_type: QpType, shape: &Shape) -> bindings::ib_qp_init_attr {
        let most = Limits::of(self.pd.device()).max_qp_wr;
        let needs = &shape.needs;
        let sends = self
            .send_depth
            .saturating_mul(1 + u32::from(shape.has_trailers));
        let with_marker = |depth: u32| depth.saturating_add(1).min(most);
        let (max_recv_wr, max_recv_sge) = match self.srq {
            None => (with_marker(self.recv_depth), self.recv_sges),
            Some(_) => (0, 0),
        };
        bindings::ib_qp_init_attr {
            port_num: self.port,
            send_cq: self.send_cq.as_ptr(),
            recv_cq: self.recv_cq.as_ptr(),
            srq: self.srq.map_or(ptr::null_mut(), |srq| srq.as_ptr()),
            cap: bindings::ib_qp_cap {
                max_send_wr: with_marker(sends.saturating_add(needs.requests)),
                max_recv_wr,
                max_send_sge: self.send_sges.max(needs.sges),
                max_recv_sge,
                max_inline_data: self.inline_size,
                max_rdma_ctxs: 0,
            },
            sq_sig_type: bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: qp_type.to_raw(),
            ..Default::default()
        }
    }
}
