// SPDX-License-Identifier: GPL-2.0

//! `rdma_ud_echo_rs`, as released.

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
    device::*,
    verbs::*, //
};

use crate::{
    module_parameters,
    Released, //
};

const QKEY: u32 = 0x0123_4567;
const BACKLOG: u32 = 64;
const BUFFERS: u32 = 64;
const BUFFER_SIZE: usize = NETWORK_HEADER_LEN + 4096;

struct Echo {
    pd: Pd,
    port: u32,
}

impl Echo {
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

struct Ports;

impl Ports {
    fn open(pd: &Pd, port: u32) -> Result<Qp<Echo>> {
        let cq = Cq::new::<Released>(pd.device(), CqInit::new(2 * BUFFERS))?;
        let init = QpInit::new(pd, &cq).send_depth(BUFFERS).recv_depth(BUFFERS);
        let echo = Echo {
            pd: pd.clone(),
            port,
        };
        let qp = Qp::new(QpType::Ud, &init, Arc::new(echo, GFP_KERNEL)?)?;

        let attr = QpAttr::new(QpState::Init).port(port);
        qp.modify(&attr.pkey_index(0).qkey(QKEY))?;
        for _ in 0..BUFFERS {
            qp.post_recv(KVec::zeroed(BUFFER_SIZE, GFP_KERNEL)?)?;
        }
        qp.modify(&QpAttr::new(QpState::Rtr))?;
        qp.modify(&QpAttr::new(QpState::Rts).sq_psn(0))?;
        Ok(qp)
    }
}

impl Client for Ports {
    type Data = KVec<(u32, Qp<Echo>)>;
    const NAME: &'static CStr = c"rdma_rs_released_ud";

    fn add(&self, device: &DeviceRef) -> Result<Arc<Self::Data>> {
        let mut qps = KVec::new();
        for port in device.ports() {
            if let Transport::InfiniBand | Transport::Roce = device.transport(port)? {
                let qp = Self::open(&Pd::new::<Released>(device)?, port)?;
                qps.push((port, qp), GFP_KERNEL)?;
            }
        }
        Ok(Arc::new(qps, GFP_KERNEL)?)
    }
}

struct Directory(Devices<Ports>);

impl Directory {
    fn answer(&self, mut request: ConnectRequest) -> Result {
        let qps = request.device_data(&self.0)?;
        let port = request.port().ok_or(ENODEV)?;
        let (_, qp) = qps.iter().find(|entry| entry.0 == port).ok_or(ENODEV)?;
        request.use_qp(qp)?;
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

pub(crate) struct Server {
    _listener: Listener,
    _ports: Registration<Ports>,
}

impl Server {
    pub(crate) fn new() -> Result<Self> {
        let ports = Registration::new(Ports)?;
        let endpoint = Endpoint::new::<Released>(QpType::Ud)?;
        endpoint.set_af_only(false)?;
        let bound =
            endpoint.bind((Ipv6Addr::UNSPECIFIED, module_parameters::port.value()).into())?;
        Ok(Self {
            _listener: bound.listen(BACKLOG, Directory(ports.devices()))?,
            _ports: ports,
        })
    }
}
