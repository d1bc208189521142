// SPDX-License-Identifier: GPL-2.0
// error: E0382

//! A request is answered once.

use rdma_cm_rs::cm::{
    ConnParams,
    ConnectRequest,
    RejectReason, //
};

/// Rejects a request, and then accepts it.
pub fn answer(request: ConnectRequest) {
    let _ = request.reject(b"busy", RejectReason::CONSUMER_DEFINED);
    let _ = request.accept(&ConnParams::new(), ());
}
