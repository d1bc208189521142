// SPDX-License-Identifier: GPL-2.0

//! Lookups. Each has an inline path for an exact table, and a cold one for all else.

use super::{
    port::Port,
    table::Table,
    CoreAttr,
    CoreRef,
    Gid,
    GidAttr,
    GidType,
    Key, //
};
use crate::{
    compat::{
        ENODATA,
        ESTALE, //
    },
    device::Device,
    sys::{
        bindings,
        net::NetDevice, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu::{
            self,
            Guard, //
        },
    },
    task::might_sleep,
};

/// Returns a port's table, if that alone answers every question.
#[inline(always)]
pub(crate) fn exact_table<'g>(device: &Device, port: u32, guard: &'g Guard) -> Option<&'g Table> {
    Port::exact(device, port, guard).map(|port| &port.table)
}

/// Tells whether the first slot of a port is likely to have `gid`.
#[inline(always)]
pub(crate) fn is_likely_first(device: &Device, port: u32, gid: &Gid, guard: &Guard) -> bool {
    Port::first(device, port, guard).is_some_and(|it| it.gid().words()[1] == gid.words()[1])
}

/// Fails with `bad_port` if the device has no such port.
fn known_port<'g>(
    device: &Device,
    port: u32,
    bad_port: Error,
    guard: &'g Guard,
) -> Result<&'g Port> {
    if !device.ports().contains(&port) {
        return Err(bad_port);
    }
    Port::of(device, port, guard).ok_or(ENODEV)
}

#[cold]
fn checked_slot<'g>(
    device: &Device,
    port: u32,
    index: u32,
    guard: &'g Guard,
) -> Result<Option<&'g GidAttr>> {
    let port = known_port(device, port, EINVAL, guard)?;
    let behind = port.is_behind();
    let entry = port.table.get(index, guard)?;
    if port.is_silent() {
        port.compare(entry, port.core_get(index))?;
    } else if behind && entry.is_none() {
        return Err(EAGAIN);
    }
    Ok(entry)
}

/// Needs no more than the first slot, if `key` finds that and ib_core still has it.
#[inline(never)]
fn inexact_find<'g>(
    device: &Device,
    port: u32,
    key: &Key,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    if let Some(entry) = Port::first(device, port, guard).filter(|it| key.finds(&it.key)) {
        // SAFETY: By the invariants of `Port`, one of which was found under the guard.
        if unsafe { CoreRef::get(device, port, 0) }.is_ok_and(|attr| entry.key == attr.key()) {
            return Ok(entry);
        }
    }
    checked_find(device, port, key, guard)
}

#[cold]
#[inline(never)]
fn checked_find<'g>(
    device: &Device,
    port: u32,
    key: &Key,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    let port = known_port(device, port, ENOENT, guard)?;
    let behind = port.is_behind();
    let entry = port.table.find(key, guard);
    if port.is_silent() {
        port.compare(entry, port.core_find(key))?;
    } else if behind && (entry.is_none() || key.netdev == 0) {
        return Err(EAGAIN);
    }
    entry.ok_or(ENOENT)
}

/// Returns a port's table, if all of it is right.
fn whole_table<'g>(device: &Device, port: u32, guard: &'g Guard) -> Result<&'g Table> {
    let port = known_port(device, port, EINVAL, guard)?;
    if port.is_silent() {
        for index in 0..port.table.len() {
            port.compare(port.table.get(index, guard)?, port.core_get(index))?;
        }
    } else if port.is_behind() {
        return Err(EAGAIN);
    }
    Ok(&port.table)
}

/// Fails with `empty` for an empty slot.
#[inline(always)]
fn slot<'g>(
    device: &Device,
    port: u32,
    index: u32,
    empty: Error,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    match exact_table(device, port, guard) {
        Some(table) => table.get(index, guard)?.ok_or(empty),
        None => checked_slot(device, port, index, guard)?.ok_or(empty),
    }
}

/// Returns the entry in a slot. C: `rdma_get_gid_attr`. Any context.
///
/// Fails with `ENODATA` for an empty slot, and with `EINVAL` for a bad port or index.
#[inline(always)]
pub fn get<'g>(device: &Device, port: u32, index: u32, guard: &'g Guard) -> Result<&'g GidAttr> {
    slot(device, port, index, ENODATA, guard)
}

/// Returns the GID in a slot. C: `rdma_query_gid`. Any context.
///
/// Fails with `ENOENT` for an empty slot, and with `EINVAL` for a bad port or index.
#[inline(always)]
pub fn query(device: &Device, port: u32, index: u32) -> Result<Gid> {
    let guard = rcu::read_lock();
    Ok(slot(device, port, index, ENOENT, &guard)?.gid())
}

/// Finds an entry on a port. C: `rdma_find_gid_by_port`. Any context.
///
/// Without a `netdev` any will do, and the lowest slot wins. Fails with `ENOENT` for a miss or a
/// bad port.
#[inline(always)]
pub fn find_by_port<'g>(
    device: &Device,
    port: u32,
    gid: &Gid,
    gid_type: GidType,
    netdev: Option<&NetDevice>,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    match exact_table(device, port, guard) {
        Some(table) => table
            .find(&Key::new(gid, gid_type, netdev), guard)
            .ok_or(ENOENT),
        None => inexact_find(device, port, &Key::new(gid, gid_type, netdev), guard),
    }
}

/// As [`find_by_port`], on the lowest port that has a match. C: `rdma_find_gid`. Any context.
pub fn find<'g>(
    device: &Device,
    gid: &Gid,
    gid_type: GidType,
    netdev: Option<&NetDevice>,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    device
        .ports()
        .map(|port| find_by_port(device, port, gid, gid_type, netdev, guard))
        .find(|result| result.err() != Some(ENOENT))
        .unwrap_or(Err(ENOENT))
}

/// Finds the lowest entry of `gid` that `filter` accepts. Any context.
///
/// C: `rdma_find_gid_by_filter`. Fails with `ENOENT` for a miss, and with `EINVAL` for a bad port.
pub fn find_by_filter<'g>(
    device: &Device,
    port: u32,
    gid: &Gid,
    filter: impl FnMut(&GidAttr) -> bool,
    guard: &'g Guard,
) -> Result<&'g GidAttr> {
    let table = whole_table(device, port, guard)?;
    table.find_by_filter(gid, filter, guard).ok_or(ENOENT)
}

/// Returns a port's entries in the order of their slots, or `EINVAL` for a bad port. Any context.
///
/// An entry that comes or goes meanwhile may or may not be among them.
pub fn entries<'g>(
    device: &Device,
    port: u32,
    guard: &'g Guard,
) -> Result<impl Iterator<Item = &'g GidAttr> + use<'g>> {
    Ok(whole_table(device, port, guard)?.iter(guard))
}

/// Returns the [`entries`] of all ports. C: `rdma_query_gid_table`. Sleeps.
pub fn query_table(device: &Device) -> Result<KVVec<ARef<GidAttr>>> {
    might_sleep();
    let mut all = KVVec::with_capacity(device.gid_slots(), GFP_KERNEL)?;
    let guard = rcu::read_lock();
    for port in device.ports() {
        for entry in entries(device, port, &guard)? {
            all.push_within_capacity(entry.into())?;
        }
    }
    Ok(all)
}

/// Returns our copy of `attr`, or fails with `ESTALE` if that has left the table.
///
/// # Safety
///
/// `attr` is null, which gives `ENODATA`, or the caller holds a reference to it.
pub(crate) unsafe fn entry_of(
    attr: *const bindings::ib_gid_attr,
    guard: &Guard,
) -> Result<&GidAttr> {
    if attr.is_null() {
        return Err(ENODATA);
    }
    // SAFETY: By the safety requirements.
    let attr = unsafe { CoreAttr::from_ptr(attr) };
    let entry = slot(attr.device(), attr.port(), attr.index(), ESTALE, guard)?;
    entry.mirrors(attr).then_some(entry).ok_or(ESTALE)
}
