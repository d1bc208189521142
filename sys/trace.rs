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
