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

/// What goes round the send queue. Its data is the string, and its message tells the client to go ahead.
/// Its context is how much of the string has been read, and not yet written.
type Round = KBox<Request<Option<usize>>>;

fn serve(qp: &Qp<Ping>, mut round: Round, remote: RemoteBuffer) -> Result {
    let Some(len) = round.context.take() else {
        let len = remote.len as usize;
        round.context = Some(len);
        return Ok(qp.post_read(round, remote, |round| round.data.list(0..len))?);
    };
    let nul = round.data.chunks(0..len)?.flatten().position(|&b| b == 0);
    let len = nul.map_or(len, |at| at + 1);
    Ok(qp.post_write_and_send(round, remote, |round, message| {
        let Request {
            message: go_ahead,
            data,
            ..
        } = &mut **round;
        go_ahead.send_segments(message)?;
        data.list(0..len)
    })?)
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
            (Some(round), Some(remote)) => return serve(qp, round, remote),
            (round, remote) => *waiting = Waiting { round, remote },
        }
        Ok(())
    }
}

impl Handler for Ping {
    type SendBuffer = Round;
    type RecvBuffer = KBox<Request>;

    fn received(&self, qp: &Qp<Self>, buffer: KBox<Request>, completion: &Completion) {
        self.then(completion, || {
            let remote = buffer.message.get(..completion.byte_len()).and_then(parse);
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
        let round = Some(Request::new(&device, MESSAGE_LEN, MAX_SIZE, None)?);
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
        qp.post_recv(Request::new(&device, MESSAGE_LEN, 0, ())?)?;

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
