// SPDX-License-Identifier: GPL-2.0

//! The entry points of `include/rdma_cm_rs.h`.
//!
//! The safety requirements of each are those of the kernel call that it stands for.

#![allow(clippy::missing_safety_doc)]

/// Fails the build unless each function has the signature that the header gives it.
macro_rules! check_signature {
    ($($name:ident),+ $(,)?) => {
        $(const _: () = {
            let _ = [$name, $crate::sys::bindings::$name];
        };)+
    };
}

mod ah_attr;
mod cm;
mod gid;
mod select;
pub(crate) mod stats;
