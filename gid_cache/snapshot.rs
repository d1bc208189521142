// SPDX-License-Identifier: GPL-2.0

//! Reads a device's tables from ib_core without taking references to their entries.

use super::{
    port::Port,
    GidAttr, //
};
use crate::{
    device::Device,
    sys::bindings, //
};
use kernel::prelude::*;

/// One slot in use.
#[derive(Clone, Default)]
#[repr(transparent)]
pub(super) struct Row(bindings::ib_uverbs_gid_entry);

impl Row {
    pub(super) fn index(&self) -> u32 {
        self.0.gid_index
    }

    /// Tells whether the row looks like a RoCE `entry`. Netdevs of two namespaces may look alike.
    pub(super) fn resembles(&self, entry: &GidAttr) -> bool {
        self.0.gid == entry.gid().words()
            && self.0.gid_type == entry.key.gid_type
            && self.0.netdev_ifindex as i32 == entry.origin.ifindex
    }
}

/// A buffer that is large enough for every device that it was reserved for.
pub(super) struct Snapshot {
    rows: KVVec<Row>,
}

impl Snapshot {
    pub(super) const fn new() -> Self {
        Self { rows: KVVec::new() }
    }

    pub(super) fn reserve(&mut self, device: &Device) -> Result {
        if device.gid_slots() > self.rows.len() {
            self.rows = KVVec::from_elem(Row::default(), device.gid_slots(), GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Returns the rows of `port` in the order of their slots. C: `rdma_query_gid_table`.
    pub(super) fn take(&mut self, port: &Port) -> Result<&[Row]> {
        let (buffer, len) = (self.rows.as_mut_ptr().cast(), self.rows.len());
        // SAFETY: The device is set up, and the buffer has that many rows, which are transparent.
        let count = unsafe { bindings::rdma_query_gid_table(port.device().as_ptr(), buffer, len) };
        let rows = self.rows.get(..usize::try_from(count)?).ok_or(EINVAL)?;

        let start = rows.partition_point(|row| row.0.port_num < port.number());
        let end = rows.partition_point(|row| row.0.port_num <= port.number());
        rows.get(start..end).ok_or(EINVAL)
    }
}
