// SPDX-License-Identifier: GPL-2.0

//! The ownership rules of `struct rdma_ah_attr`, for C.
//!
//! An attribute is *valid* if it can be read and written, and its `grh.sgid_attr` is null or a
//! reference that it owns. Arguments may overlap, so they stay raw pointers.

use super::stats::{
    self,
    Call, //
};
use crate::sys::bindings::{
    self,
    ib_gid,
    ib_gid_attr,
    rdma_ah_attr, //
};
use core::ptr;

/// A reference to a source GID on its way between attributes.
///
/// # Invariants
///
/// The pointer is null or a reference that this value owns.
struct Source(*const ib_gid_attr);

impl Source {
    /// Takes the reference out of `attr`.
    ///
    /// # Safety
    ///
    /// `attr` must be valid.
    unsafe fn take(attr: *mut rdma_ah_attr) -> Self {
        // SAFETY: By the safety requirements.
        let slot = unsafe { &mut (*attr).grh.sgid_attr };
        // INVARIANT: The attribute owned it, and no longer does.
        Self(core::mem::replace(slot, ptr::null()))
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: By the type invariants.
            unsafe { bindings::rdma_put_gid_attr(self.0) };
        }
    }
}

/// Overwrites `dest` with a copy of `src` that owns a reference of its own.
///
/// # Safety
///
/// `src` must be valid, and `dest` writable and another attribute.
#[inline(always)]
unsafe fn duplicate(dest: *mut rdma_ah_attr, src: *const rdma_ah_attr) {
    // SAFETY: By the safety requirements.
    unsafe { dest.copy_from_nonoverlapping(src, 1) };
    // SAFETY: By the safety requirements.
    let source = unsafe { (*src).grh.sgid_attr };
    if !source.is_null() {
        // SAFETY: `src` keeps it referenced.
        unsafe { bindings::rdma_hold_gid_attr(source) };
    }
}

/// # Safety
///
/// `src` must be valid and `dest` writable.
#[no_mangle]
unsafe extern "C" fn rdma_rs_copy_ah_attr(dest: *mut rdma_ah_attr, src: *const rdma_ah_attr) {
    stats::count(Call::CopyAhAttr);
    // One attribute cannot own two references.
    if !ptr::eq(dest, src) {
        // SAFETY: By the safety requirements.
        unsafe { duplicate(dest, src) };
    }
}

/// # Safety
///
/// Both must be valid.
#[no_mangle]
unsafe extern "C" fn rdma_rs_replace_ah_attr(old: *mut rdma_ah_attr, new: *const rdma_ah_attr) {
    stats::count(Call::ReplaceAhAttr);
    if !ptr::eq(old, new) {
        // SAFETY: By the safety requirements.
        let _released = unsafe { Source::take(old) };
        // SAFETY: By the safety requirements.
        unsafe { duplicate(old, new) };
    }
}

/// # Safety
///
/// Both must be valid.
#[no_mangle]
unsafe extern "C" fn rdma_rs_move_ah_attr(dest: *mut rdma_ah_attr, src: *mut rdma_ah_attr) {
    stats::count(Call::MoveAhAttr);
    if !ptr::eq(dest, src) {
        // SAFETY: By the safety requirements.
        let _released = unsafe { Source::take(dest) };
        // SAFETY: By the safety requirements, and they are two attributes.
        unsafe { dest.copy_from_nonoverlapping(src, 1) };
        // SAFETY: By the safety requirements. The reference is now that of `dest`.
        unsafe { (*src).grh.sgid_attr = ptr::null() };
    }
}

/// # Safety
///
/// `attr` must be valid.
#[no_mangle]
unsafe extern "C" fn rdma_rs_destroy_ah_attr(attr: *mut rdma_ah_attr) {
    stats::count(Call::DestroyAhAttr);
    // SAFETY: By the safety requirements.
    drop(unsafe { Source::take(attr) });
}

/// # Safety
///
/// `attr` must be writable and hold no reference, `dgid` must be null or readable, and `sgid_attr`
/// must be a reference that the caller gives up.
#[no_mangle]
unsafe extern "C" fn rdma_rs_move_grh_sgid_attr(
    attr: *mut rdma_ah_attr,
    dgid: *mut ib_gid,
    flow_label: u32,
    hop_limit: u8,
    traffic_class: u8,
    sgid_attr: *const ib_gid_attr,
) {
    stats::count(Call::MoveGrhSgidAttr);
    if !dgid.is_null() {
        // SAFETY: By the safety requirements. The two may be the same place.
        unsafe { (*attr).grh.dgid = dgid.read_unaligned() };
    }
    // SAFETY: By the safety requirements.
    let attr = unsafe { &mut *attr };
    attr.ah_flags = bindings::ib_ah_flags_IB_AH_GRH as u8;
    attr.grh.sgid_attr = sgid_attr;
    // A slot above 255 is cut short, and every verb then refuses the mismatch.
    // SAFETY: By the safety requirements.
    attr.grh.sgid_index = unsafe { (*sgid_attr).index } as u8;
    attr.grh.flow_label = flow_label;
    attr.grh.hop_limit = hop_limit;
    attr.grh.traffic_class = traffic_class;
}

check_signature!(
    rdma_rs_copy_ah_attr,
    rdma_rs_replace_ah_attr,
    rdma_rs_move_ah_attr,
    rdma_rs_destroy_ah_attr,
    rdma_rs_move_grh_sgid_attr
);
