// SPDX-License-Identifier: GPL-2.0

//! The measured Rust calls, through the public API. `bench.h` declares them.

// Handles are opaque pointers to C.
#![allow(improper_ctypes_definitions)]

use core::ptr::{
    self,
    NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        rcu, //
    },
};
use rdma_cm_rs::{
    device::Device,
    gid_cache::{
        self,
        Gid,
        GidAttr,
        GidType, //
    },
    net::NetDevice,
};

/// The start of `struct question`.
#[repr(C)]
struct Question<'a> {
    gid: Gid,
    device: &'a Device,
    netdev: Option<&'a NetDevice>,
    port: u32,
    index: u32,
    gid_type: u32,
    entry: Option<&'a GidAttr>,
}

impl Question<'_> {
    #[inline(always)]
    fn find<'g>(&self, guard: &'g rcu::Guard) -> Result<&'g GidAttr> {
        // By number, so that no conversion is measured.
        let gid_type = GidType::Other(self.gid_type);
        gid_cache::find_by_port(
            self.device,
            self.port,
            &self.gid,
            gid_type,
            self.netdev,
            guard,
        )
    }

    #[inline(always)]
    fn get(&self) -> Result<ARef<GidAttr>> {
        gid_cache::get(self.device, self.port, self.index, &rcu::read_lock()).map(ARef::from)
    }
}

#[no_mangle]
extern "C" fn bench_rs_find_borrowed(q: &Question<'_>) -> bool {
    q.find(&rcu::read_lock()).map_or(u32::MAX, GidAttr::index) == q.index
}

#[no_mangle]
extern "C" fn bench_rs_find_counted(q: &Question<'_>) -> bool {
    let entry = q.find(&rcu::read_lock()).map(ARef::from);
    entry.map_or(u32::MAX, |entry| entry.index()) == q.index
}

#[no_mangle]
extern "C" fn bench_rs_get(q: &Question<'_>) -> bool {
    q.get().is_ok_and(|entry| entry.index() == q.index)
}

#[no_mangle]
extern "C" fn bench_rs_query(q: &Question<'_>) -> bool {
    gid_cache::query(q.device, q.port, q.index)
        .is_ok_and(|gid| gid.to_bytes()[8..] == q.gid.to_bytes()[8..])
}

#[no_mangle]
extern "C" fn bench_rs_netdev(q: &Question<'_>) -> bool {
    let Some(entry) = q.entry else { return false };
    let guard = rcu::read_lock();
    entry.netdev(&guard).ok().map(ptr::from_ref) == q.netdev.map(ptr::from_ref)
}

#[no_mangle]
extern "C" fn bench_rs_hold(q: &Question<'_>) -> Option<NonNull<GidAttr>> {
    q.get().ok().map(ARef::into_raw)
}

/// # Safety
///
/// `entry` is from [`bench_rs_hold`], and is not used again.
#[no_mangle]
unsafe extern "C" fn bench_rs_put(entry: Option<NonNull<GidAttr>>) {
    // SAFETY: By the safety requirements.
    drop(entry.map(|entry| unsafe { ARef::from_raw(entry) }));
}
