// SPDX-License-Identifier: GPL-2.0

//! A UD echo server with one queue pair on each InfiniBand or RoCE port.
//!
//! It keeps nothing about its clients: each answer is addressed from the datagram that asked.

#![forbid(unsafe_code)]

use core::net::Ipv6Addr;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        NETWORK_HEADER_LEN, //
    },
    cm::*,
    compat::value_of,
    device::*,
    verbs::*,
};

module! {
    type: EchoServer,
    name: "rdma_ud_echo_rs",
    description: "RDMA datagram echo server",
    license: "GPL",
    params: {
        port: u16 {
            default: 7174,
            description: "Port to listen on",
        },
    },
}

/// `RDMA_UDP_QKEY`, the key of rdma_cm's UDP port space.
const QKEY: u32 = 0x0123_4567;
const BACKLOG: u32 = 64;
const BUFFERS: u32 = 64;
const BUFFER_SIZE: usize = NETWORK_HEADER_LEN + 4096;

struct Echo {
    pd: Pd,
    port: u32,
}

impl Echo {
    /// Returns the address handle and the queue pair of a datagram's sender. Sleeps.
    fn sender(&self, received: &[u8], completion: &Completion) -> Result<(Ah, u32)> {
        let attr = AhAttr::from_completion(self.pd.device(), self.port, completion, received)?;
        let qp_num = completion.source_qp().ok_or(EINVAL)?;
        Ok((Ah::new(&self.pd, &attr)?, qp_num))
    }
}

impl Handler for Echo {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn received(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        let unanswered = match self.sender(&buffer, completion) {
            Ok((ah, qp_num)) => {
                let reply = SendRequest::new(buffer)
                    .range(NETWORK_HEADER_LEN..completion.byte_len())
                    .to(&ah, qp_num, QKEY);
                qp.post_send(reply).err().map(|refused| refused.buffer)
            }
            Err(_) => Some(buffer),
        };
        if let Some(buffer) = unanswered {
            self.sent(qp, buffer, completion);
        }
    }

    fn sent(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        if completion.status() == Status::Flushed || qp.post_recv(buffer).is_err() {
            qp.close();
        }
    }
}

/// Gives each device its queue pairs.
struct Ports;

impl Ports {
    fn open(pd: &Pd, port: u32) -> Result<Qp<Echo>> {
        let cq = Cq::new::<EchoServer>(pd.device(), CqInit::new(2 * BUFFERS))?;
        let init = QpInit::new(pd, &cq).send_depth(BUFFERS).recv_depth(BUFFERS);
        let echo = Echo {
            pd: pd.clone(),
            port,
        };
        let qp = Qp::new(QpType::Ud, &init, Arc::new(echo, GFP_KERNEL)?)?;

        let attr = QpAttr::new(QpState::Init).port(port);
        qp.modify(&attr.pkey_index(0).qkey(QKEY))?;
        for _ in 0..BUFFERS {
            qp.post_recv(KVec::from_elem(0, BUFFER_SIZE, GFP_KERNEL)?)?;
        }
        qp.modify(&QpAttr::new(QpState::Rtr))?;
        qp.modify(&QpAttr::new(QpState::Rts).sq_psn(0))?;
        Ok(qp)
    }
}

impl Client for Ports {
    /// Dropping these when the device is removed lets go of everything.
    type Data = KVec<(u32, Qp<Echo>)>;
    const NAME: &'static CStr = c"rdma_ud_echo_rs";

    fn add(&self, device: &DeviceRef) -> Result<Arc<Self::Data>> {
        let mut qps = KVec::new();
        for port in device.ports() {
            if let Transport::InfiniBand | Transport::Roce = device.transport(port)? {
                let qp = Self::open(&Pd::new::<EchoServer>(device)?, port)?;
                qps.push((port, qp), GFP_KERNEL)?;
            }
        }
        Ok(Arc::new(qps, GFP_KERNEL)?)
    }
}

/// Tells clients the number of a port's queue pair.
struct Directory(Devices<Ports>);

impl Directory {
    fn answer(&self, mut request: ConnectRequest) -> Result {
        let qps = request.device_data(&self.0)?;
        let port = request.port().ok_or(ENODEV)?;
        let (_, qp) = qps.iter().find(|entry| entry.0 == port).ok_or(ENODEV)?;
        request.use_qp(qp)?;
        // There is no connection to keep.
        drop(request.accept(&ConnParams::new(), ())?);
        Ok(())
    }
}

impl ListenHandler for Directory {
    fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
        if let Err(error) = self.answer(request) {
            pr_debug!("cannot answer a request: {error:?}\n");
        }
    }
}

/// The fields drop in this order.
struct EchoServer {
    _listener: Listener,
    _ports: Registration<Ports>,
}

impl kernel::Module for EchoServer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let ports = Registration::new(Ports)?;
        let endpoint = Endpoint::new::<Self>(QpType::Ud)?;
        // Takes IPv4 too.
        endpoint.set_af_only(false)?;
        let bound =
            endpoint.bind((Ipv6Addr::UNSPECIFIED, value_of(&module_parameters::port)).into())?;
        Ok(Self {
            _listener: bound.listen(BACKLOG, Directory(ports.devices()))?,
            _ports: ports,
        })
    }
}
