// SPDX-License-Identifier: GPL-2.0

//! `rdma_client_rs`, as released.

use core::net::SocketAddr;
use kernel::{
    prelude::*,
    str::BStr,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::*,
    verbs::*, //
};

use crate::Released;

const GREETING: &[u8; 16] = b"hello from Rust!";
const TIMEOUT: Delta = Delta::from_secs(10);

struct Exchange(Id);

impl Handler for Exchange {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, completion: &Completion) {
        if !completion.is_ok() {
            self.0.close();
        }
    }

    fn received(&self, _qp: &Qp<Self>, mut buffer: KVec<u8>, completion: &Completion) {
        if completion.is_ok() {
            buffer.truncate(completion.byte_len());
            let text = BStr::from_bytes(&buffer);
            pr_info!("received {} bytes: {text}\n", text.len());
        } else {
            pr_info!("no answer: {:?}\n", completion.status());
            self.0.close();
        }
    }
}

pub(crate) fn greet(server: SocketAddr) -> Result<Connection, CloseReason> {
    let mut route = Endpoint::new::<Released>(QpType::Rc)?
        .resolve_addr(None, server, TIMEOUT)?
        .resolve_route(TIMEOUT)?;

    let device = route.device()?;
    let pd = Pd::new::<Released>(&device)?;
    let cq = Cq::new::<Released>(&device, CqInit::new(2))?;
    let exchange = Arc::new(Exchange(Id::clone(&route)), GFP_KERNEL).map_err(Error::from)?;
    let qp = route.create_qp(&QpInit::new(&pd, &cq), exchange)?;
    qp.post_recv(message(&[0; 256])?).map_err(Error::from)?;

    let (connection, _reply) = route.connect_wait(&ConnParams::new(), (), TIMEOUT)?;
    qp.post_send(message(GREETING)?).map_err(Error::from)?;
    Ok(connection)
}

fn message(bytes: &[u8]) -> Result<KVec<u8>> {
    let mut buffer = KVec::new();
    buffer.extend_from_slice(bytes, GFP_KERNEL)?;
    Ok(buffer)
}
