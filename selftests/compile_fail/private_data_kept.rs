// SPDX-License-Identifier: GPL-2.0
// error: lifetime may not live long enough

//! Private data lasts only as long as its event.

use rdma_cm_rs::cm::{
    ConnectRequest,
    ListenHandler, //
};

/// A handler that remembers what the last peer said.
pub struct Hoarder(pub &'static [u8]);

impl ListenHandler for Hoarder {
    fn request(&mut self, _request: ConnectRequest, private_data: &[u8]) {
        self.0 = private_data;
    }
}
