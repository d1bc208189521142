// SPDX-License-Identifier: GPL-2.0

//! The connection manager's entry points.

use super::stats::{
    self,
    Call, //
};
use crate::{
    cm::{
        self,
        End,
        IdRef,
        RejectReason, //
    },
    device::Transport,
    sys::bindings::{
        ib_gid,
        rdma_cm_event,
        rdma_cm_id, //
    },
};
use kernel::{
    error::from_result,
    prelude::*, //
};

/// # Safety
///
/// As for `rdma_reject`: the caller owns `id`, and `data` is null or has `len` bytes.
#[no_mangle]
unsafe extern "C" fn rdma_rs_reject(
    id: *mut rdma_cm_id,
    data: *const c_void,
    len: u8,
    reason: u8,
) -> c_int {
    stats::count(Call::Reject);
    // SAFETY: By the safety requirements.
    let id = unsafe { IdRef::from_raw(id.cast()) };
    let data = if data.is_null() {
        &[]
    } else {
        // SAFETY: By the safety requirements.
        unsafe { core::slice::from_raw_parts(data.cast(), len.into()) }
    };
    // SAFETY: `rdma_reject` asks the same of its caller.
    let sent = unsafe { id.reject(data, RejectReason(reason)) };
    // An id that could be rejected is not resolving its address.
    let logged = sent.map(|()| cm::log_reject(id, None, RejectReason(reason), data.len()));
    from_result(|| logged.map(|()| 0))
}
check_signature!(rdma_rs_reject);

/// # Safety
///
/// As for `rdma_read_gids`: the caller owns `id`, and each output is null or writable.
#[no_mangle]
unsafe extern "C" fn rdma_rs_read_gids(id: *mut rdma_cm_id, sgid: *mut ib_gid, dgid: *mut ib_gid) {
    // SAFETY: By the safety requirements.
    let id = unsafe { IdRef::from_raw(id.cast()) };
    let read = |transport| {
        for (end, out) in [(End::Local, sgid), (End::Peer, dgid)] {
            if out.is_null() {
                continue;
            }
            if let Some(gid) = id.gid(transport, end) {
                // SAFETY: By the safety requirements. RDS passes byte arrays, maybe unaligned.
                unsafe { out.write_unaligned(gid.to_raw()) };
            }
        }
    };
    // The first arm spares asking again for each end.
    match id.transport() {
        Some(Transport::Roce) => read(Transport::Roce),
        Some(other) => read(other),
        None => {}
    }
    // Counting last spares saving the arguments across it.
    stats::count(Call::ReadGids);
}
check_signature!(rdma_rs_read_gids);

/// # Safety
///
/// As for `rdma_reject_msg`: the caller owns `id`.
#[no_mangle]
unsafe extern "C" fn rdma_rs_reject_msg(id: *mut rdma_cm_id, reason: c_int) -> *const c_char {
    stats::count(Call::RejectMsg);
    // SAFETY: By the safety requirements.
    let id = unsafe { IdRef::from_raw(id.cast()) };
    id.reject_name(reason).as_char_ptr()
}
check_signature!(rdma_rs_reject_msg);

/// # Safety
///
/// As for `rdma_consumer_reject_data`: the caller owns `id`, `event` is valid, and `len` writable.
#[no_mangle]
unsafe extern "C" fn rdma_rs_consumer_reject_data(
    id: *mut rdma_cm_id,
    event: *mut rdma_cm_event,
    len: *mut u8,
) -> *const c_void {
    // SAFETY: By the safety requirements.
    let id = unsafe { IdRef::from_raw(id.cast()) };
    // SAFETY: By the safety requirements.
    let found = id.consumer_reject_data(unsafe { &*event });
    let (data, length) = found.unwrap_or((core::ptr::null(), 0));
    // SAFETY: By the safety requirements.
    unsafe { len.write(length) };
    stats::count_and_return(Call::ConsumerRejectData, data)
}
check_signature!(rdma_rs_consumer_reject_data);
