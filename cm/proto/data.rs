// SPDX-License-Identifier: GPL-2.0

//! Private data that outlives its event.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::sys::bindings;

struct Buffer {
    len: usize,
    bytes: [u8; u8::MAX as usize],
}

/// A copy of an event's private data. Cloning does not allocate.
#[derive(Clone, Default)]
pub(in crate::cm) struct PrivateData(Option<Arc<Buffer>>);

impl PrivateData {
    /// Copies the private data of `event`.
    ///
    /// # Safety
    ///
    /// `event` is being delivered by rdma_cm and is not a multicast event, in which the pointer is
    /// a context.
    pub(in crate::cm) unsafe fn of(event: &bindings::rdma_cm_event) -> Result<Self> {
        let (data, len) = location(event);
        if len == 0 {
            return Ok(Self(None));
        }
        let mut buffer = Buffer {
            len: len.into(),
            bytes: [0; u8::MAX as usize],
        };
        // SAFETY: The caller vouches for `len` bytes at `data`, and `bytes` holds any `u8` length.
        unsafe {
            core::ptr::copy_nonoverlapping(data.cast(), buffer.bytes.as_mut_ptr(), buffer.len)
        };
        Ok(Self(Some(Arc::new(buffer, GFP_KERNEL)?)))
    }

    pub(in crate::cm) fn as_slice(&self) -> &[u8] {
        self.0
            .as_ref()
            .and_then(|buffer| buffer.bytes.get(..buffer.len))
            .unwrap_or_default()
    }
}

/// Returns where the private data of `event` is, and its length, which is 0 for a null pointer.
pub(super) fn location(event: &bindings::rdma_cm_event) -> (*const c_void, u8) {
    // SAFETY: Any bytes are a valid `conn`, and `ud` starts with the same two fields.
    let conn = unsafe { &event.param.conn };
    if conn.private_data.is_null() {
        (conn.private_data, 0)
    } else {
        (conn.private_data, conn.private_data_len)
    }
}
