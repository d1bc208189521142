// SPDX-License-Identifier: GPL-2.0

//! A listener and its clients. Each end has a protection domain, a completion queue, a queue pair
//! and one receive.

use crate::Consumer;
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
    time::{
        delay::fsleep,
        Delta, //
    },
};
use rdma_cm_rs::{
    cm::*,
    device::Device,
    verbs::*, //
};

const TIMEOUT: Delta = Delta::from_secs(10);

static ENDS: Atomic<u32> = Atomic::new(0);

struct End;

impl Drop for End {
    fn drop(&mut self) {
        ENDS.fetch_sub(1, Relaxed);
    }
}

impl Handler for End {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}

    fn received(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}
}

fn equip(device: &Device, create: impl FnOnce(&QpInit<'_>, Arc<End>) -> Result<Qp<End>>) -> Result {
    let pd = Pd::new::<Consumer>(device)?;
    let cq = Cq::new::<Consumer>(device, CqInit::new(2))?;
    ENDS.add(1, Relaxed);
    let qp = create(&QpInit::new(&pd, &cq), Arc::new(End, GFP_KERNEL)?)?;
    Ok(qp.post_recv(KVec::from_elem(0, 64, GFP_KERNEL)?)?)
}

struct Acceptor;

impl ListenHandler for Acceptor {
    fn request(&mut self, mut request: ConnectRequest, _private_data: &[u8]) {
        let device = request.device();
        let equipped = device.and_then(|it| equip(&it, |init, end| request.create_qp(init, end)));
        // Any failure rejects the client.
        if equipped.is_ok() {
            drop(
                request
                    .accept(&ConnParams::new(), ())
                    .map(Connection::detach),
            );
        }
    }
}

pub(crate) struct Connections {
    clients: KVVec<Connection>,
    listener: Listener,
}

pub(crate) fn open(ip: IpAddr, count: usize) -> Result<Connections> {
    let endpoint = || Endpoint::new::<Consumer>(QpType::Rc);
    let listener = endpoint()?.bind((ip, 0).into())?.listen(128, Acceptor)?;
    let server = listener.local_addr().ok_or(ENODEV)?;
    let mut clients = KVVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        let mut route = endpoint()?
            .resolve_addr(None, server, TIMEOUT)?
            .resolve_route(TIMEOUT)?;
        equip(&*route.device()?, |init, end| route.create_qp(init, end))?;
        let (connection, _) = route.connect_wait(&ConnParams::new(), (), TIMEOUT)?;
        clients.push_within_capacity(connection)?;
    }
    Ok(Connections { clients, listener })
}

impl Connections {
    pub(crate) fn close(self) {
        drop((self.clients, self.listener));
        while ENDS.load(Relaxed) > 0 {
            fsleep(Delta::from_millis(1));
        }
    }
}
