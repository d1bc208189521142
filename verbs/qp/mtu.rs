// SPDX-License-Identifier: GPL-2.0

//! The longest packet of a queue pair. A device completes a longer datagram as a success, and sends
//! nothing.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    inner::*, //
    *,
};

/// The least and the greatest `enum ib_mtu`.
const LEAST: u32 = 256;
const GREATEST: u32 = 4096;

/// Returns the port that `qp` was last moved to.
///
/// # Safety
///
/// `qp` is valid.
unsafe fn port_of(qp: *mut bindings::ib_qp) -> u32 {
    // SAFETY: The caller vouches for the queue pair.
    let port = unsafe { &raw mut (*qp).port };
    // SAFETY: The field is valid and aligned, and ib_core changes it with a single store.
    unsafe { kernel::sync::atomic::atomic_load(port, Relaxed) }
}

/// Returns the MTU of a RoCE port's netdev, if the driver has told ib_core which that is.
fn netdev_mtu(device: &Device, port: u32) -> Option<u32> {
    if device.transport(port) != Ok(Transport::Roce) {
        return None;
    }
    // SAFETY: The device is valid and has this port.
    Some(unsafe { bindings::ib_port_netdev_mtu(device.as_ptr(), port) }).filter(|&it| it > 0)
}

impl QpInner {
    /// Fails with `EMSGSIZE` if a datagram of `len` bytes is above the port's MTU. Any context.
    ///
    /// # Safety
    ///
    /// `raw` is its `ib_qp`, and is valid.
    pub(super) unsafe fn check_datagram(&self, raw: *mut bindings::ib_qp, len: u32) -> Result {
        // SAFETY: A valid queue pair keeps its device.
        let device = unsafe { Device::from_ptr(self.dma.device) };
        // SAFETY: The caller vouches for the queue pair.
        let netdev = || netdev_mtu(device, unsafe { port_of(raw) });
        let of_netdev = |mtu: u32| {
            let payload = mtu.saturating_sub(self.sends.domain.quirks.roce_headers);
            1 << payload.clamp(LEAST, GREATEST).ilog2()
        };
        (len <= LEAST || len <= netdev().map_or(read_once(&self.mtu), of_netdev))
            .then_some(())
            .ok_or(EMSGSIZE)
    }
}

impl Open<'_> {
    /// Returns the port that the queue pair was last moved to.
    pub(super) fn port(&self) -> u32 {
        // SAFETY: The queue pair is valid by the invariants of `Open`.
        unsafe { port_of(self.raw) }
    }

    /// Asks the device for the MTU where that matters, as the queue pair becomes ready. Sleeps.
    pub(super) fn learn_mtu(&self) {
        let (mtu, limit) = match self.qp.sends.caps.is_datagram {
            false => (self.query_path(), &self.qp.sends.longest_untrailed),
            true => (self.query_port(), &self.qp.mtu),
        };
        if let Some(mtu @ 1..=5) = mtu {
            limit.store(LEAST << (mtu - 1), Relaxed);
        }
    }

    fn query_path(&self) -> Option<bindings::ib_mtu> {
        if !self.qp.sends.caps.has_trailers {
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
        if netdev_mtu(self.device, port).is_some()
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
}
