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
    #[inline]
    pub(super) fn resembles(&self, entry: &GidAttr) -> bool {
        self.0.gid == entry.gid().words()
            && self.0.gid_type == entry.key.gid_type
            && self.0.netdev_ifindex as i32 == entry.origin.ifindex
    }
}

/// Returns how many of the first `rows` resemble the `slots` from `first` on, with no gap in either.
#[inline(never)]
pub(super) fn count_alike<'g>(
    rows: &[Row],
    slots: impl Iterator<Item = Option<&'g GidAttr>>,
    first: u32,
) -> usize {
    let alike = |((row, slot), index): &((&Row, Option<&GidAttr>), u32)| {
        row.index() == *index && slot.is_some_and(|entry| row.resembles(entry))
    };
    rows.iter()
        .zip(slots)
        .zip(first..)
        .take_while(alike)
        .count()
}

/// A buffer that is large enough for every device that it was reserved for.
pub(super) struct Snapshot {
    rows: KVVec<Row>,
    count: usize,
}

impl Snapshot {
    pub(super) const fn new() -> Self {
        Self {
            rows: KVVec::new(),
            count: 0,
        }
    }

    pub(super) fn reserve(&mut self, device: &Device) -> Result {
        if device.gid_slots() > self.rows.len() {
            self.rows = KVVec::from_elem(Row::default(), device.gid_slots(), GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Reads the tables of `device`. C: `rdma_query_gid_table`.
    pub(super) fn take(&mut self, device: &Device) -> Result {
        let (buffer, len) = (self.rows.as_mut_ptr().cast(), self.rows.len());
        // SAFETY: The device is set up, and the buffer has that many rows, which are transparent.
        let count = unsafe { bindings::rdma_query_gid_table(device.as_ptr(), buffer, len) };
        self.count = count.try_into()?;
        Ok(())
    }

    /// Returns the rows of a port of that device, in the order of their slots.
    pub(super) fn of(&self, port: &Port) -> &[Row] {
        let rows = self.rows.get(..self.count).unwrap_or_default();
        let start = rows.partition_point(|row| row.0.port_num < port.number());
        let end = rows.partition_point(|row| row.0.port_num <= port.number());
        rows.get(start..end).unwrap_or_default()
    }
}
