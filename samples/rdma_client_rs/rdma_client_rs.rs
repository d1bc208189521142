// SPDX-License-Identifier: GPL-2.0

//! An RC client: it connects while it loads, sends 16 bytes and logs the answer.
//!
//! Rust modules have no string parameters, so the address is a number. For 192.0.2.1:
//!
//! ```text
//! modprobe rdma_client_rs address=0xc0000201 port=7471
//! ```

#![forbid(unsafe_code)]

use core::net::{
    Ipv4Addr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    str::BStr,
    sync::Arc,
    time::Delta, //
};
use rdma_cm_rs::{
    cm::*,
    compat::value_of,
    verbs::*, //
};

module! {
    type: Greeter,
    name: "rdma_client_rs",
    description: "RDMA client",
    license: "GPL",
    params: {
        address: u32 {
            default: 0,
            description: "IPv4 address of the server, such as 0xc0000201",
        },
        port: u16 {
            default: 7471,
            description: "Port of the server",
        },
    },
}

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

fn greet(server: SocketAddr) -> Result<Connection, CloseReason> {
    let mut route = Endpoint::new::<Greeter>(QpType::Rc)?
        .resolve_addr(None, server, TIMEOUT)?
        .resolve_route(TIMEOUT)?;

    let device = route.device()?;
    let pd = Pd::new::<Greeter>(&device)?;
    let cq = Cq::new::<Greeter>(&device, CqInit::new(2))?;
    let exchange = Arc::new(Exchange(Id::clone(&route)), GFP_KERNEL).map_err(Error::from)?;
    let qp = route.create_qp(&QpInit::new(&pd, &cq), exchange)?;
    // The answer needs a buffer before the server can send it.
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

struct Greeter {
    /// Lasts until the server, the device or this module goes away. Closing on the answer could come
    /// before that is acknowledged, and leave the server waiting.
    _connection: Connection,
}

impl kernel::Module for Greeter {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let ip = Ipv4Addr::from(value_of(&module_parameters::address));
        let port = value_of(&module_parameters::port);
        if ip.is_unspecified() {
            pr_err!("give the server as address=0x...\n");
            return Err(EINVAL);
        }
        let connection = greet((ip, port).into())
            .inspect_err(|reason| pr_err!("{ip:?} port {port}: {reason}\n"))?;
        Ok(Self {
            _connection: connection,
        })
    }
}
