// SPDX-License-Identifier: GPL-2.0

//! `rdma_echo_rs`, which is the tutorial's code, as released.

use core::net::IpAddr;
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
    verbs::*, //
};

use crate::{
    module_parameters,
    Released, //
};

const BACKLOG: u32 = 64;
const BUFFERS: u32 = 16;
const BUFFER_SIZE: usize = 4096;

struct Seat;

static SEATS_TAKEN: Atomic<u32> = Atomic::new(0);

impl Seat {
    fn take() -> Option<Self> {
        let (taken, seat) = (SEATS_TAKEN.fetch_add(1, Relaxed), Self);
        (taken < module_parameters::max_connections.value()).then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        SEATS_TAKEN.fetch_sub(1, Relaxed);
    }
}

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
        let pd = Pd::new::<Released>(&device)?;
        let cq = Cq::new::<Released>(&device, CqInit::new(2 * BUFFERS))?;
        let init = QpInit::new(&pd, &cq)
            .send_depth(BUFFERS)
            .recv_depth(BUFFERS);
        let qp = request.create_qp(&init, Arc::new(echo, GFP_KERNEL)?)?;
        for _ in 0..BUFFERS {
            qp.post_recv(KVec::zeroed(BUFFER_SIZE, GFP_KERNEL)?)?;
        }

        request.accept(&ConnParams::new(), ())?.detach();
        Ok(())
    }
}

impl ListenHandler for Acceptor {
    fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
        if let Err(error) = Self::answer(request) {
            pr_debug!("cannot answer a request: {error:?}\n");
        }
    }
}

pub(crate) fn listen(address: IpAddr) -> Result<Listener> {
    let endpoint = Endpoint::new::<Released>(QpType::Rc)?;
    endpoint.set_af_only(true)?;
    endpoint
        .bind((address, module_parameters::port.value()).into())?
        .listen(BACKLOG, Acceptor)
}
