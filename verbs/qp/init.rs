// SPDX-License-Identifier: GPL-2.0

//! What a queue pair is made from.

use super::*;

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
    pub(super) fn of(caps: &QpCaps) -> Self {
        if caps.is_datagram {
            Self::Ud
        } else {
            Self::Rc
        }
    }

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
    /// `max_send_wr`. A command counts as one send and as each of its exposures.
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

    /// Sets how many bytes an [inline](SendRequest::inline) send can have,
    /// `max_inline_data`. Only the driver knows its limit, and may refuse the creation beyond it.
    pub fn inline_size(self, inline_size: u32) -> Self {
        Self {
            inline_size,
            ..self
        }
    }

    /// Makes room on an RC queue pair for RDMA reads and writes, as `max_rdma_ctxs` does.
    ///
    /// They take [`Transfers::cq_entries`] of the send completion queue.
    pub fn transfers(self, transfers: Transfers) -> Self {
        Self { transfers, ..self }
    }

    /// Lets an RC queue pair expose memory and post commands through `pool`, which is of the same protection domain.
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

    pub(crate) fn own_recv_depth(&self) -> u32 {
        self.srq.map_or(self.recv_depth, |_| 0)
    }

    /// `receives` is the type of the buffers that the handler receives into.
    pub(super) fn check(
        &self,
        qp_type: QpType,
        is_managed: bool,
        receives: TypeId,
    ) -> Result<QpCaps> {
        let (device, pd) = (self.pd.device(), self.pd.as_ptr());
        device.transport(self.port)?;
        let limits = Limits::of(device);
        let (rw, deepest) = (
            self.transfers.caps(device)?,
            limits.max_qp_wr.min(Load::MAX),
        );
        let fits = [
            (self.send_depth, deepest - rw.requests),
            (self.recv_depth, deepest),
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
            && (qp_type == QpType::Rc || rw.requests == 0 && self.regions.is_none())
            && i32::try_from(self.inline_size).is_ok();
        if !valid {
            return Err(EINVAL);
        }
        let (quirks, is_datagram) = (&self.pd.state().quirks, qp_type == QpType::Ud);
        // A datagram queue has no marker that would end a request which is not signalled.
        let signals_all = quirks.outlasts_unsignalled_sends || is_datagram;
        // Unsignalled requests must leave room for the longest one, which could be the next.
        let longest = self.regions.map_or(1, |pool| 1 + pool.lists_each);
        Ok(QpCaps {
            send_depth: self.send_depth,
            send_sges: self.send_sges,
            inline_size: self.inline_size,
            transfers: self.transfers,
            rw,
            most_unsignalled: match signals_all {
                true => 0,
                false => (self.send_depth / 2).min(self.send_depth.saturating_sub(longest)),
            },
            is_datagram,
            is_iwarp: device.is_iwarp(),
            is_managed,
            invalidates: limits.has(Capability::MemoryManagement),
            signals_all,
            ends_in_tasks: matches!(
                self.send_cq.poll_context(),
                PollContext::Workqueue | PollContext::UnboundWorkqueue
            ),
            has_trailers: quirks.completes_early && !is_datagram,
            has_srq: self.srq.is_some(),
            has_one_cq: self.send_cq.as_ptr() == self.recv_cq.as_ptr(),
        })
    }

    /// The result names the shared receive queue, which a membership must keep.
    pub(super) fn to_raw(self, caps: &QpCaps) -> bindings::ib_qp_init_attr {
        let most = Limits::of(self.pd.device()).max_qp_wr;
        let sends = self
            .send_depth
            .saturating_mul(1 + u32::from(caps.has_trailers));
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
                max_send_wr: with_marker(sends.saturating_add(caps.rw.requests)),
                max_recv_wr,
                max_send_sge: self.send_sges.max(caps.rw.sges),
                max_recv_sge,
                max_inline_data: self.inline_size,
                max_rdma_ctxs: 0,
            },
            sq_sig_type: bindings::ib_sig_type_IB_SIGNAL_REQ_WR,
            qp_type: QpType::of(caps).to_raw(),
            ..Default::default()
        }
    }
}
