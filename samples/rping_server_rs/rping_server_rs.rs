// SPDX-License-Identifier: GPL-2.0

//! A server for rdma-core's `rping -c`, on every RDMA device and address.
//!
//! In each round the client names a string, which is read, and then a place, to which it is written.

#![forbid(unsafe_code)]

use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::value_of,
    verbs::*, //
};

module! {
    type: PingServer,
    name: "rping_server_rs",
    description: "RDMA ping server",
    license: "GPL",
    params: {
        port: u16 {
            default: 7174,
            description: "Port to listen on",
        },
    },
}

const BACKLOG: u32 = 64;
const MESSAGE_LEN: usize = 16;
const MAX_SIZE: usize = 65_536;

/// Reads a message: an address, a key and a length, all big-endian.
fn parse(message: &[u8]) -> Option<RemoteBuffer> {
    let (address, rest) = message.split_first_chunk()?;
    let (key, len) = rest.split_first_chunk()?;
    Some(RemoteBuffer {
        address: u64::from_be_bytes(*address),
        key: u32::from_be_bytes(*key),
        len: u32::from_be_bytes(len.try_into().ok()?),
    })
}

/// What goes round the send queue: the string, and the message that tells the client to go ahead.
struct Round {
    string: Pages,
    /// How much of it has been read, and not yet written.
    len: Option<usize>,
    go_ahead: DmaBuffer,
}

impl SendBuffer for Round {
    fn bytes(&self) -> &[u8] {
        &self.go_ahead
    }

    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        self.go_ahead.send_segments(segments)
    }
}

impl Round {
    fn serve(mut self, qp: &Qp<Ping>, remote: RemoteBuffer) -> Result {
        let Some(len) = self.len.take() else {
            let len = remote.len as usize;
            self.len = Some(len);
            return Ok(qp.post_read(self, remote, |round| round.string.list(0..len))?);
        };
        let nul = self.string.chunks(0..len)?.flatten().position(|&b| b == 0);
        let len = nul.map_or(len, |at| at + 1);
        Ok(qp.post_write_and_send(self, remote, |round, message| {
            round.go_ahead.send_segments(message)?;
            round.string.list(0..len)
        })?)
    }
}

/// The client's next message can come before the completion of our last, so each waits for the other.
#[derive(Default)]
struct Waiting {
    round: Option<Round>,
    remote: Option<RemoteBuffer>,
}

/// One connection.
#[pin_data]
struct Ping {
    id: Id,
    #[pin]
    waiting: Mutex<Waiting>,
}

impl Ping {
    /// Runs `step` after a success, and closes the connection after any failure.
    fn then(&self, completion: &Completion, step: impl FnOnce() -> Result) {
        if !completion.is_ok() || step().is_err() {
            self.id.close();
        }
    }

    fn advance(&self, qp: &Qp<Self>, arrive: impl FnOnce(&mut Waiting)) -> Result {
        let waiting = &mut *self.waiting.lock();
        arrive(waiting);
        match (waiting.round.take(), waiting.remote.take()) {
            (Some(round), Some(remote)) => return round.serve(qp, remote),
            (round, remote) => *waiting = Waiting { round, remote },
        }
        Ok(())
    }
}

impl Handler for Ping {
    type SendBuffer = Round;
    type RecvBuffer = DmaBuffer;

    fn received(&self, qp: &Qp<Self>, buffer: DmaBuffer, completion: &Completion) {
        self.then(completion, || {
            let remote = buffer.get(..completion.byte_len()).and_then(parse);
            let remote = remote.ok_or(EINVAL)?;
            qp.post_recv(buffer)?;
            self.advance(qp, |waiting| waiting.remote = Some(remote))
        });
    }

    fn read_done(&self, qp: &Qp<Self>, round: Round, completion: &Completion) {
        self.then(completion, || Ok(qp.post_send(round)?));
    }

    fn sent(&self, qp: &Qp<Self>, round: Round, completion: &Completion) {
        self.then(completion, || {
            self.advance(qp, |waiting| waiting.round = Some(round))
        });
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
        let device = request.device()?;
        let message = || DmaBuffer::new(&device, KVec::from_elem(0, MESSAGE_LEN, GFP_KERNEL)?);
        let round = Some(Round {
            string: Pages::zeroed(MAX_SIZE, GFP_KERNEL)?,
            len: None,
            go_ahead: message()?,
        });
        let id = Id::clone(&request);
        let ping = pin_init!(Ping {
            id,
            waiting <- new_mutex!(Waiting { round, remote: None }),
        });

        let transfers = Transfers::new(1, MAX_SIZE.div_ceil(PAGE_SIZE) as u32);
        let pd = Pd::new::<PingServer>(&device)?;
        let cq = CqInit::new(2 + transfers.cq_entries(&device)?);
        let cq = Cq::new::<PingServer>(&device, cq)?;
        let init = QpInit::new(&pd, &cq).transfers(transfers);
        let qp = request.create_qp(&init, Arc::pin_init(ping, GFP_KERNEL)?)?;
        qp.post_recv(message()?)?;

        let params = ConnParams::new().depths_for(request.params(), &Limits::of(&device));
        request.accept(&params, ())?.detach();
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
    let endpoint = Endpoint::new::<PingServer>(QpType::Rc)?;
    endpoint.set_af_only(true)?;
    endpoint
        .bind((address, value_of(&module_parameters::port)).into())?
        .listen(BACKLOG, Acceptor)
}

struct PingServer {
    _ipv4: Listener,
    _ipv6: Option<Listener>,
}

impl kernel::Module for PingServer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let ipv6 = cfg!(CONFIG_IPV6).then(|| listen(Ipv6Addr::UNSPECIFIED.into()));
        Ok(Self {
            _ipv6: ipv6.transpose()?,
            _ipv4: listen(Ipv4Addr::UNSPECIFIED.into())?,
        })
    }
}
