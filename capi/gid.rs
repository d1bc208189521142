// SPDX-License-Identifier: GPL-2.0

//! The GID calls for C.
//!
//! C callers hold ib_core's own attributes. Our index finds the slot, and ib_core counts the
//! reference. Where a table is not exact, or not there, ib_core answers.

use super::stats::{
    count,
    count_fallback,
    Call, //
};
use crate::{
    device::Device,
    gid_cache::{
        exact_table,
        is_likely_first,
        CoreAttr,
        CoreRef,
        Gid,
        Key, //
    },
    sys::bindings::{
        self,
        ib_device,
        ib_gid,
        ib_gid_attr,
        ib_gid_type,
        ib_uverbs_gid_entry,
        net_device, //
    },
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::rcu, //
};

check_signature!(
    rdma_rs_get_gid_attr,
    rdma_rs_hold_gid_attr,
    rdma_rs_put_gid_attr,
    rdma_rs_find_gid,
    rdma_rs_find_gid_by_port,
    rdma_rs_query_gid,
    rdma_rs_query_gid_table,
    rdma_rs_read_gid_attr_ndev_rcu,
    rdma_rs_read_gid_l2_fields,
    rdma_rs_read_gid_hw_context,
    rdma_rs_is_zero_gid,
);

#[no_mangle]
unsafe extern "C" fn rdma_rs_get_gid_attr(
    device: *mut ib_device,
    port: u32,
    index: c_int,
) -> *const ib_gid_attr {
    count(Call::GetGidAttr);
    // SAFETY: By the safety requirements.
    unsafe { bindings::rdma_get_gid_attr(device, port, index) }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_hold_gid_attr(attr: *const ib_gid_attr) {
    count(Call::HoldGidAttr);
    // SAFETY: By the safety requirements.
    unsafe { bindings::rdma_hold_gid_attr(attr) }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_put_gid_attr(attr: *const ib_gid_attr) {
    count(Call::PutGidAttr);
    // SAFETY: By the safety requirements.
    unsafe { bindings::rdma_put_gid_attr(attr) }
}

/// Returns a reference to what `key` finds, or a miss, or `None` if ib_core must be asked.
///
/// # Safety
///
/// The caller may take references to the entries of `device`.
#[inline(always)]
unsafe fn find<'a>(device: &'a Device, port: u32, key: &Key) -> Option<Option<CoreRef<'a>>> {
    let guard = rcu::read_lock();
    let index = match exact_table(device, port, &guard).map(|it| it.find(key, &guard)) {
        Some(Some(entry)) => entry.index(),
        Some(None) => return Some(None),
        None => is_likely_first(device, port, &key.gid, &guard).then_some(0)?,
    };
    // SAFETY: By the safety requirements.
    let attr = unsafe { CoreRef::get(device, port, index) }.ok()?;
    // The slot may have changed since the last event.
    key.finds(&attr.key()).then_some(Some(attr))
}

/// # Safety
///
/// `gid` is valid.
#[inline(always)]
unsafe fn key(gid: *const ib_gid, gid_type: ib_gid_type, netdev: *mut net_device) -> Key {
    Key {
        // SAFETY: By the safety requirements. Callers pass GIDs that lie in packets.
        gid: unsafe { gid.cast::<Gid>().read_unaligned() },
        gid_type,
        netdev: netdev.addr(),
    }
}

#[inline(always)]
fn found(attr: Option<CoreRef<'_>>) -> *const ib_gid_attr {
    attr.map_or(err_ptr(ENOENT), CoreRef::into_raw)
}

/// As [`Error::to_ptr`], without its call into C.
#[inline(always)]
fn err_ptr<T>(error: Error) -> *const T {
    core::ptr::without_provenance(error.to_errno() as usize)
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_find_gid_by_port(
    device: *mut ib_device,
    gid: *const ib_gid,
    gid_type: ib_gid_type,
    port: u32,
    netdev: *mut net_device,
) -> *const ib_gid_attr {
    count(Call::FindGidByPort);
    // SAFETY: By the safety requirements.
    let ours = unsafe { Device::from_ptr(device) };
    // SAFETY: By the safety requirements.
    let key = unsafe { key(gid, gid_type, netdev) };
    // SAFETY: By the safety requirements.
    if let Some(attr) = unsafe { find(ours, port, &key) } {
        return found(attr);
    }
    count_fallback(Call::FindGidByPort);
    // SAFETY: By the safety requirements.
    unsafe { bindings::rdma_find_gid_by_port(device, gid, gid_type, port, netdev) }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_find_gid(
    device: *mut ib_device,
    gid: *const ib_gid,
    gid_type: ib_gid_type,
    netdev: *mut net_device,
) -> *const ib_gid_attr {
    count(Call::FindGid);
    // SAFETY: By the safety requirements.
    let ours = unsafe { Device::from_ptr(device) };
    // SAFETY: By the safety requirements.
    let key = unsafe { key(gid, gid_type, netdev) };
    for port in ours.ports() {
        // SAFETY: By the safety requirements.
        match unsafe { find(ours, port, &key) } {
            Some(None) => {}
            Some(attr) => return found(attr),
            None => {
                count_fallback(Call::FindGid);
                // SAFETY: By the safety requirements.
                return unsafe { bindings::rdma_find_gid(device, gid, gid_type, netdev) };
            }
        }
    }
    found(None)
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_query_gid(
    device: *mut ib_device,
    port: u32,
    index: c_int,
    gid: *mut ib_gid,
) -> c_int {
    count(Call::QueryGid);
    let guard = rcu::read_lock();
    // SAFETY: By the safety requirements.
    let Some(table) = exact_table(unsafe { Device::from_ptr(device) }, port, &guard) else {
        count_fallback(Call::QueryGid);
        // SAFETY: By the safety requirements.
        return unsafe { bindings::rdma_query_gid(device, port, index, gid) };
    };
    from_result(|| {
        // A negative index becomes one that no table has.
        let entry = table.get(index as u32, &guard)?.ok_or(ENOENT)?;
        // SAFETY: By the safety requirements.
        unsafe { gid.cast::<Gid>().write_unaligned(entry.gid()) };
        Ok(0)
    })
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_query_gid_table(
    device: *mut ib_device,
    rows: *mut ib_uverbs_gid_entry,
    max: usize,
) -> isize {
    count(Call::QueryGidTable);
    // SAFETY: By the safety requirements.
    let ours = unsafe { Device::from_ptr(device) };
    let guard = rcu::read_lock();
    let mut used = 0;
    for port in ours.ports() {
        let Some(table) = exact_table(ours, port, &guard) else {
            count_fallback(Call::QueryGidTable);
            // SAFETY: By the safety requirements.
            return unsafe { bindings::rdma_query_gid_table(device, rows, max) };
        };
        for entry in table.iter(&guard) {
            // Every entry of an exact table has a netdev, until it is removed.
            let Ok(netdev) = entry.netdev_any_state(&guard) else {
                continue;
            };
            if used == max {
                return EINVAL.to_errno() as isize;
            }
            let row = ib_uverbs_gid_entry {
                gid: entry.gid().words(),
                gid_index: entry.index(),
                port_num: port,
                gid_type: entry.gid_type().to_raw(),
                netdev_ifindex: netdev.ifindex() as u32,
            };
            // SAFETY: By the safety requirements there are `max` rows.
            unsafe { rows.wrapping_add(used).write(row) };
            used += 1;
        }
    }
    used as isize
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_read_gid_attr_ndev_rcu(attr: *const ib_gid_attr) -> *mut net_device {
    count(Call::ReadGidAttrNdevRcu);
    // SAFETY: By the safety requirements.
    let ours = unsafe { CoreAttr::from_ptr(attr) };
    match ours.netdev(&rcu::read_lock()) {
        // The caller's own RCU lock keeps it.
        Some(netdev) if netdev.is_up() => netdev.as_ptr(),
        Some(_) => err_ptr::<net_device>(ENODEV).cast_mut(),
        None => {
            // Only ib_core can tell a deleted entry from one that never had a netdev.
            count_fallback(Call::ReadGidAttrNdevRcu);
            // SAFETY: By the safety requirements.
            unsafe { bindings::rdma_read_gid_attr_ndev_rcu(attr) }
        }
    }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_read_gid_l2_fields(
    attr: *const ib_gid_attr,
    vlan_id: *mut u16,
    mac: *mut u8,
) -> c_int {
    count(Call::ReadGidL2Fields);
    // SAFETY: By the safety requirements.
    let attr = unsafe { CoreAttr::from_ptr(attr) };
    let guard = rcu::read_lock();
    let Some(netdev) = attr.netdev(&guard) else {
        return ENODEV.to_errno();
    };
    if !mac.is_null() {
        // SAFETY: By the safety requirements it has room for an Ethernet address.
        unsafe { mac.cast::<[u8; 6]>().write(netdev.mac()) };
    }
    if !vlan_id.is_null() {
        // SAFETY: By the safety requirements.
        unsafe { vlan_id.write(netdev.vlan_id(&guard).unwrap_or(0xffff)) };
    }
    0
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_read_gid_hw_context(attr: *const ib_gid_attr) -> *mut c_void {
    count(Call::ReadGidHwContext);
    // SAFETY: By the safety requirements.
    unsafe { bindings::rdma_read_gid_hw_context(attr) }
}

#[no_mangle]
unsafe extern "C" fn rdma_rs_is_zero_gid(gid: *const ib_gid) -> bool {
    count(Call::IsZeroGid);
    // SAFETY: By the safety requirements.
    unsafe { gid.cast::<Gid>().read_unaligned() }.is_zero()
}
