// SPDX-License-Identifier: GPL-2.0

//! The longest packet of a queue pair. A device completes a longer datagram as a success, and sends
//! nothing.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    qp_init::Shape,
    qp_inner::Open,
    QpType, //
};
use crate::{
    device::Transport,
    sys::{
        bindings,
        read_once, //
    },
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

/// The least and the greatest `enum ib_mtu`.
const LEAST: u32 = 256;
const GREATEST: u32 = 4096;

/// Returns what to take for the MTU until it is known.
pub(super) fn unknown(shape: &Shape) -> u32 {
    if shape.has_trailers {
        LEAST
    } else {
        u32::MAX
    }
}

impl Open<'_> {
    /// Returns the port that the queue pair was last moved to.
    pub(super) fn port(&self) -> u32 {
        // SAFETY: The queue pair is valid by the invariants of `Open`.
        let port = unsafe { &raw mut (*self.raw).port };
        // SAFETY: The field is valid and aligned, and ib_core changes it with a single store.
        unsafe { kernel::sync::atomic::atomic_load(port, Relaxed) }
    }

    /// Asks the device for the MTU where that matters, as the queue pair becomes ready. Sleeps.
    pub(super) fn learn_mtu(&self) {
        let mtu = match self.qp.qp_type {
            QpType::Rc => self.query_path(),
            QpType::Ud => self.query_port(),
        };
        if let Some(mtu @ 1..=5) = mtu {
            self.qp.mtu.store(LEAST << (mtu - 1), Relaxed);
        }
    }

    fn query_path(&self) -> Option<bindings::ib_mtu> {
        if !self.qp.shape.has_trailers {
            return None;
        }
        let (mut attr, mut init) = (bindings::ib_qp_attr::default(), Default::default());
        let mask = bindings::ib_qp_attr_mask_IB_QP_PATH_MTU as c_int;
        // SAFETY: The queue pair is valid by the invariants of `Open`, and both structures are writable.
        let status = unsafe { bindings::ib_query_qp(self.raw, &mut attr, mask, &mut init) };
        (status == 0).then_some(attr.path_mtu)
    }

    fn query_port(&self) -> Option<bindings::ib_mtu> {
        let (port, mut attr) = (self.port(), bindings::ib_port_attr::default());
        // Omni-Path has larger ones than it can report there, and refuses what exceeds them.
        let is_plain = |it: &bindings::ib_port_immutable| {
            it.core_cap_flags & bindings::RDMA_CORE_CAP_OPA_MAD == 0
        };
        if self.netdev_mtu().is_some()
            || !self.device.immutable(port).is_ok_and(is_plain)
            // SAFETY: The device is valid and has this port, and `attr` is writable.
            || unsafe { bindings::ib_query_port(self.device.as_ptr(), port, &mut attr) } != 0
        {
            return None;
        }
        Some(match attr.state {
            bindings::ib_port_state_IB_PORT_ACTIVE => attr.active_mtu,
            _ => attr.max_mtu,
        })
    }

    /// Fails with `EMSGSIZE` if a datagram of `len` bytes is above the port's MTU. Any context.
    #[inline]
    pub(super) fn check_mtu(&self, len: u32) -> Result {
        (len <= LEAST || len <= self.mtu())
            .then_some(())
            .ok_or(EMSGSIZE)
    }

    #[inline(never)]
    fn mtu(&self) -> u32 {
        self.netdev_mtu().map_or(read_once(&self.qp.mtu), |mtu| {
            let payload = mtu.saturating_sub(self.qp.domain.quirks.roce_headers);
            1 << payload.clamp(LEAST, GREATEST).ilog2()
        })
    }

    /// Returns that of a RoCE port's netdev, if the driver has told ib_core which that is.
    fn netdev_mtu(&self) -> Option<u32> {
        let port = self.port();
        if self.device.transport(port) != Ok(Transport::Roce) {
            return None;
        }
        // SAFETY: The device is valid and has this port.
        Some(unsafe { bindings::ib_port_netdev_mtu(self.device.as_ptr(), port) })
            .filter(|&it| it > 0)
    }
}
