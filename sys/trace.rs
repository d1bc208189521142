// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `sys/trace.h`. Any context.

use super::bindings;
use kernel::prelude::*;

/// What the GID tracepoints record.
pub(crate) struct GidEvent<'a> {
    pub(crate) device: &'a CStr,
    pub(crate) port: u32,
    pub(crate) index: u16,
    pub(crate) gid: [u8; 16],
    pub(crate) gid_type: u32,
    pub(crate) netdev: &'a CStr,
    pub(crate) namespace: u32,
}

pub(crate) fn gid_changed(added: bool, event: &GidEvent<'_>) {
    let trace = if added {
        bindings::trace_gid_added
    } else {
        bindings::trace_gid_removed
    };
    // SAFETY: The names are C strings and the GID has 16 bytes; all are only read.
    unsafe {
        trace(
            event.device.as_char_ptr(),
            event.port,
            event.index,
            event.gid.as_ptr(),
            event.gid_type,
            event.netdev.as_char_ptr(),
            event.namespace,
        )
    };
}

pub(crate) fn reject_sent(device: Option<&CStr>, port: u32, reason: u8, len: u8, result: c_int) {
    let device = device.unwrap_or(c"-").as_char_ptr();
    // SAFETY: The name is a C string.
    unsafe { bindings::trace_reject_sent(device, port, reason, len, result) };
}

/// What the tracepoints for the end of an id record.
pub(crate) struct IdEvent<'a> {
    pub(crate) number: u64,
    pub(crate) owner: &'a CStr,
    pub(crate) device: &'a CStr,
    pub(crate) port: u32,
    pub(crate) local: &'a CStr,
    pub(crate) peer: &'a CStr,
    pub(crate) qp_num: u32,
    pub(crate) cause: &'a CStr,
}

/// Tells whether any of those is on, and so needs its text.
pub(crate) fn id_ends_are_wanted() -> bool {
    // SAFETY: It has no preconditions.
    unsafe { bindings::trace_id_ends_enabled() }
}

macro_rules! id_tracepoints {
    ($($name:ident => $helper:ident),*) => {$(
        pub(crate) fn $name(it: &IdEvent<'_>) {
            let texts = [it.owner, it.device, it.local, it.peer, it.cause];
            let [owner, device, local, peer, cause] = texts.map(CStr::as_char_ptr);
            // SAFETY: The texts are C strings, and are only read.
            unsafe {
                bindings::$helper(it.number, owner, device, it.port, local, peer, it.qp_num, cause)
            };
        }
    )*};
}

id_tracepoints! {
    id_failed => trace_id_failed,
    id_rejected => trace_id_rejected,
    id_closed => trace_id_closed
}
