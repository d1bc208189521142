// SPDX-License-Identifier: GPL-2.0

//! Reads a device's tables from ib_core without taking references to their entries.

use super::{
    port::Port,
    GidAttr, //
};
use crate::{
    device::Device,
    sys::{
        bindings,
        rcu::RcuPtr, //
    },
};
use kernel::{
    prelude::*,
    sync::rcu, //
};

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
        let [low, high] = entry.gid().words();
        self.0.gid[1] == high
            && self.0.gid[0] == low
            && self.0.gid_type == entry.key.gid_type
            && self.0.netdev_ifindex as i32 == entry.origin.ifindex
    }
}

/// Returns how many of the first `rows` resemble the `slots` from `first` on, with no gap in either.
#[inline(never)]
pub(super) fn count_alike(rows: &[Row], slots: &[RcuPtr<GidAttr>], first: u32) -> usize {
    // Slots only grow from row to row, so the rows before the first gap are found by halving.
    let (mut low, mut high) = (0, rows.len().min(slots.len()));
    while low < high {
        let middle = (low + high) / 2;
        match rows.get(middle).map(|row| row.index() as usize) == Some(first as usize + middle) {
            true => low = middle + 1,
            false => high = middle,
        }
    }
    let guard = rcu::read_lock();
    let mut pairs = rows.get(..low).unwrap_or_default().iter().zip(slots);
    let unlike =
        pairs.position(|(row, slot)| !slot.get(&guard).is_some_and(|it| row.resembles(it)));
    unlike.unwrap_or(low)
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
