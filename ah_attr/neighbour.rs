// SPDX-License-Identifier: GPL-2.0

//! Finds the next hop towards a RoCE destination.

use crate::{
    compat::ESTALE,
    gid_cache::{
        Gid,
        GidType,
        PinnedGid, //
    },
    sys::{
        bindings,
        sockaddr::SockAddr, //
    },
};
use core::{
    net::IpAddr,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Completion, //
    },
    task::might_sleep, //
};
use pin_init::stack_pin_init;

const TIMEOUT_MS: c_ulong = 1000;

pub(super) struct NextHop {
    pub(super) mac: [u8; 6],
    /// The hop limit of the IP route, if one was used.
    pub(super) limit: Option<u8>,
}

/// Returns the next hop from `sgid` to `dgid`. Sleeps.
pub(super) fn resolve(sgid: &PinnedGid, dgid: &Gid) -> Result<NextHop> {
    might_sleep();
    if sgid.is_stale() {
        return Err(ESTALE);
    }
    match derived_mac(sgid.gid_type(), dgid) {
        Some(mac) => Ok(NextHop { mac, limit: None }),
        None => ask_ip_stack(sgid, dgid),
    }
}

/// Returns the MAC address of a multicast group.
pub(super) fn group_mac(dgid: &Gid) -> Option<[u8; 6]> {
    let b = dgid.to_bytes();
    let ip = dgid.to_ip();
    ip.is_multicast().then_some(match ip {
        IpAddr::V4(_) => [0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]],
        IpAddr::V6(_) => [0x33, 0x33, b[12], b[13], b[14], b[15]],
    })
}

/// Returns the MAC address of a destination that spells it out.
fn derived_mac(gid_type: GidType, dgid: &Gid) -> Option<[u8; 6]> {
    let b = dgid.to_bytes();
    // A port's default RoCE v1 GID is its MAC as a modified EUI-64, and needs no IP address.
    if gid_type == GidType::RoceV1 && b.starts_with(&[0xfe, 0x80, 0, 0, 0, 0, 0, 0]) {
        return Some([b[8] ^ 2, b[9], b[10], b[13], b[14], b[15]]);
    }
    group_mac(dgid)
}

#[pin_data]
struct Answer {
    status: Atomic<i32>,
    #[pin]
    arrived: Completion,
}

/// # Safety
///
/// `context` must point to an [`Answer`] that lives until it has been completed.
unsafe extern "C" fn answered(
    status: c_int,
    _source: *mut bindings::sockaddr,
    _addr: *mut bindings::rdma_dev_addr,
    context: *mut c_void,
) {
    // SAFETY: By the safety requirements.
    let answer = unsafe { &*context.cast::<Answer>() };
    answer.status.store(status, Relaxed);
    answer.arrived.complete_all();
}

fn ask_ip_stack(sgid: &PinnedGid, dgid: &Gid) -> Result<NextHop> {
    let [mut source, mut destination] =
        [sgid.gid(), *dgid].map(|gid| SockAddr::new((gid.to_ip(), 0).into()));
    let mut addr = bindings::rdma_dev_addr {
        // Must be set, but gives way to the namespace of the GID's netdev.
        net: crate::net::Namespace::initial().as_ptr(),
        sgid_attr: sgid.as_ptr(),
        ..Default::default()
    };
    stack_pin_init!(let answer = pin_init!(Answer {
        status: Atomic::new(0),
        arrived <- Completion::new(),
    }));

    // SAFETY: The socket addresses are copied during the call. `addr`, the GID that it points to
    // and `answer` are used until `answered` runs, which happens once if the call succeeds and
    // never otherwise, and which is awaited below.
    to_result(unsafe {
        bindings::rdma_resolve_ip(
            source.as_mut_ptr(),
            destination.as_mut_ptr(),
            &raw mut addr,
            TIMEOUT_MS,
            Some(answered),
            true,
            ptr::from_ref::<Answer>(&answer).cast_mut().cast(),
        )
    })?;
    answer.arrived.wait_for_completion();
    // SAFETY: The call only looks `addr` up. It waits until `answered` has left this module.
    unsafe { bindings::rdma_addr_cancel(&raw mut addr) };
    to_result(answer.status.load(Relaxed))?;

    let [a, b, c, d, e, f, ..] = addr.dst_dev_addr;
    Ok(NextHop {
        mac: [a, b, c, d, e, f],
        limit: u8::try_from(addr.hoplimit).ok(),
    })
}
