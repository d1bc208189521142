// SPDX-License-Identifier: GPL-2.0

//! The functions of `c_half.h`.

use kernel::prelude::*;

extern "C" {
    pub(crate) fn vt_gid_refs(attr: *const c_void) -> c_uint;
    pub(crate) fn vt_c_calls(a: *const c_void, b: *const c_void) -> c_int;
    pub(crate) fn vt_c_onto_itself(a: *const c_void) -> c_int;
    pub(crate) fn vt_opa_attr(attr: *mut c_void, sgid: *const c_void);
    pub(crate) fn vt_same_as_core_path(
        id: *mut c_void,
        ours: *const c_void,
        sgid: *const c_void,
    ) -> c_int;
    pub(crate) fn vt_ib_id(sgid: *const c_void, hop_limit: u8) -> *mut c_void;
    pub(crate) fn vt_destroy_id(id: *mut c_void);
    pub(crate) fn vt_raise(qp: *mut c_void);
    pub(crate) fn vt_post_recv(qp: *mut c_void, flushes: *mut c_int) -> c_int;
    pub(crate) fn vt_rdma_read(reader: *mut c_void, target: *mut c_void) -> c_int;
    pub(crate) fn vt_forgive(object: *const c_void);
    pub(crate) fn vt_fail_nth(nth: c_uint) -> c_uint;
}
