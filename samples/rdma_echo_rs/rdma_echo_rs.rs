// SPDX-License-Identifier: GPL-2.0

//! An RC echo server on every RDMA device and address.

#![forbid(unsafe_code)]

use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::value_of,
    verbs::*, //
};

module! {
    type: EchoServer,
    name: "rdma_echo_rs",
    description: "RDMA echo server",
    license: "GPL",
    params: {
        port: u16 {
            default: 7471,
            description: "Port to listen on",
        },
        max_connections: u32 {
            default: 16,
            description: "Connections to serve at once",
        },
    },
}

const BACKLOG: u32 = 64;
const BUFFERS: u32 = 16;
const BUFFER_SIZE: usize = 4096;

/// One of the `max_connections` places.
struct Seat;

static SEATS_TAKEN: Atomic<u32> = Atomic::new(0);

impl Seat {
    fn take() -> Option<Self> {
        let (taken, seat) = (SEATS_TAKEN.fetch_add(1, Relaxed), Self);
        (taken < value_of(&module_parameters::max_connections)).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS_TAKEN.fetch_sub(1, Relaxed);
    }
}

/// One connection. Each buffer goes round: received into, sent back, posted again.
struct Echo {
    id: Id,
    _seat: Seat,
}

impl Handler for Echo {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn received(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        let reply = SendRequest::new(buffer).range(0..completion.byte_len());
        if !completion.is_ok() || qp.post_send(reply).is_err() {
            self.id.close();
        }
    }

    fn sent(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        if !completion.is_ok() || qp.post_recv(buffer).is_err() {
            self.id.close();
        }
    }

    fn event(&self, _qp: &Qp<Self>, event: QpEvent) {
        if event == QpEvent::CommunicationEstablished {
            self.id.notify_established();
        }
    }
}

struct Acceptor;

impl Acceptor {
    fn answer(mut request: ConnectRequest) -> Result {
        let Some(seat) = Seat::take() else {
            return Ok(request.reject(b"busy", RejectReason::CONSUMER_DEFINED)?);
        };
        let echo = Echo {
            id: Id::clone(&request),
            _seat: seat,
        };

        let device = request.device()?;
        let pd = Pd::new::<EchoServer>(&device)?;
        let cq = Cq::new::<EchoServer>(&device, CqInit::new(2 * BUFFERS))?;
        let init = QpInit::new(&pd, &cq)
            .send_depth(BUFFERS)
            .recv_depth(BUFFERS);
        let qp = request.create_qp(&init, Arc::new(echo, GFP_KERNEL)?)?;
        for _ in 0..BUFFERS {
            qp.post_recv(KVec::from_elem(0, BUFFER_SIZE, GFP_KERNEL)?)?;
        }

        // The connection now lasts until the peer, the device or this module goes away.
        request.accept(&ConnParams::new(), ())?.detach();
        Ok(())
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
        // A request that is dropped on the way is rejected.
        if let Err(error) = Self::answer(request) {
            pr_debug!("cannot answer a request: {error:?}\n");
        }
    }
}

fn listen(address: IpAddr) -> Result<Listener> {
    let endpoint = Endpoint::new::<EchoServer>(QpType::Rc)?;
    endpoint.set_af_only(true)?;
    endpoint
        .bind((address, value_of(&module_parameters::port)).into())?
        .listen(BACKLOG, Acceptor)
}

struct EchoServer {
    _ipv4: Listener,
    _ipv6: Option<Listener>,
}

impl kernel::Module for EchoServer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let ipv6 = cfg!(CONFIG_IPV6).then(|| listen(Ipv6Addr::UNSPECIFIED.into()));
        Ok(Self {
            _ipv6: ipv6.transpose()?,
            _ipv4: listen(Ipv4Addr::UNSPECIFIED.into())?,
        })
    }
}
