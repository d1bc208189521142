// SPDX-License-Identifier: GPL-2.0

//! A client for rdma-core's `rping -s`. It runs while it loads, and fails to load if a round does.
//!
//! ```text
//! modprobe rping_client_rs address=192.0.2.1 count=100 size=4096
//! ```
//!
//! In each round it exposes a string for the server to read, and a place to write it back to.

#![forbid(unsafe_code)]

use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        new_condvar,
        new_mutex,
        Arc,
        CondVar,
        CondVarTimeoutResult,
        Mutex, //
    },
    time::{
        msecs_to_jiffies,
        Delta, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::{
        value_of,
        EBADMSG, //
    },
    verbs::*,
};

module! {
    type: PingClient,
    name: "rping_client_rs",
    description: "RDMA ping client",
    license: "GPL",
    params: {
        port: u16 {
            default: 7174,
            description: "Port of the server",
        },
        count: u32 {
            default: 10,
            description: "Rounds to run",
        },
        size: usize {
            default: 64,
            description: "Bytes of each, from 23 to 65535 and at most the server's -S",
        },
    },
}

rdma_cm_rs::address_param!(ADDRESS = "address", "IP address of the server");

const TIMEOUT: Delta = Delta::from_secs(10);
const MESSAGE_LEN: usize = 16;

/// The one place of the pool, since there is one command at a time.
const TAG: u32 = 0;

/// What the handlers leave for the task that runs the rounds.
#[derive(Default)]
struct News {
    is_answered: bool,
    returned: Option<KBox<Request>>,
}

#[pin_data]
struct Inbox {
    #[pin]
    news: Mutex<News>,
    #[pin]
    changed: CondVar,
}

impl Inbox {
    /// Waits for the command to come back.
    fn wait(&self) -> Result<KBox<Request>> {
        let timeout = msecs_to_jiffies(TIMEOUT.as_millis() as u32);
        let mut news = self.news.lock();
        loop {
            if let Some(request) = news.returned.take() {
                return mem::take(&mut news.is_answered)
                    .then_some(request)
                    .ok_or(EIO);
            }
            match self.changed.wait_interruptible_timeout(&mut news, timeout) {
                CondVarTimeoutResult::Woken { .. } => {}
                CondVarTimeoutResult::Timeout => return Err(ETIMEDOUT),
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            }
        }
    }
}

impl ExposureHandler for Inbox {
    type Buffer = KBox<Request>;

    fn returned(&self, request: KBox<Request>) {
        self.news.lock().returned = Some(request);
        self.changed.notify_all();
    }
}

struct Answers {
    inbox: Arc<Inbox>,
    pool: MrPool<Inbox>,
}

impl Handler for Answers {
    type SendBuffer = ();
    type RecvBuffer = KBox<Request>;

    fn sent(&self, _qp: &Qp<Self>, (): (), _completion: &Completion) {}

    fn received(&self, qp: &Qp<Self>, buffer: KBox<Request>, completion: &Completion) {
        let record = || self.inbox.news.lock().is_answered = true;
        let is_posted = completion.is_ok() && qp.post_recv(buffer).is_ok();
        if !is_posted || self.pool.answer(qp, TAG, record).is_err() {
            qp.close();
        }
    }
}

struct Pinger {
    answers: Arc<Answers>,
    qp: Qp<Answers>,
    _connection: Connection,
}

impl Drop for Pinger {
    fn drop(&mut self) {
        // It fails only inside a handler.
        let _ = self.qp.disconnect();
    }
}

impl Pinger {
    fn connect(server: SocketAddr, size: usize) -> Result<Self> {
        let explain = |reason: CloseReason| {
            pr_err!("{server:?}: {reason}\n");
            Error::from(reason)
        };
        let route = Endpoint::new::<PingClient>(QpType::Rc)?.resolve_addr(None, server, TIMEOUT);
        let route = route.and_then(|address| address.resolve_route(TIMEOUT));
        let mut route = route.map_err(|error| explain(error.into()))?;

        let device = route.device()?;
        let inbox =
            pin_init!(Inbox { news <- new_mutex!(News::default()), changed <- new_condvar!() });
        let inbox: Arc<Inbox> = Arc::pin_init(inbox, GFP_KERNEL)?;
        let pd = Pd::new::<PingClient>(&device)?;
        let cq = Cq::new::<PingClient>(&device, CqInit::new(4))?;
        let pool = MrPool::new(&pd, 1, size.div_ceil(PAGE_SIZE) as u32, inbox.clone())?;
        let answers = Arc::new(Answers { inbox, pool }, GFP_KERNEL)?;
        // A command is a registration and a send, and its invalidation can follow at once.
        let init = QpInit::new(&pd, &cq).send_depth(3).regions(&answers.pool);
        let qp = route.create_qp(&init, answers.clone())?;
        qp.post_recv(Request::new(&device, MESSAGE_LEN, 0, ())?)?;

        let params = ConnParams::new().initiator_depth(1).responder_resources(1);
        let (_connection, _) = route.connect_wait(&params, (), TIMEOUT).map_err(explain)?;
        Ok(Self {
            answers,
            qp,
            _connection,
        })
    }

    /// Lets the server at the data of `request` until it says that it is done.
    fn offer(&self, request: KBox<Request>, access: Access) -> Result<KBox<Request>> {
        let Answers { inbox, pool } = &*self.answers;
        pool.post_command(&self.qp, TAG, request, |request, exposer, segments| {
            let Request { message, data, .. } = &mut **request;
            let remote = exposer.expose(data.list(0..data.len())?, access)?;
            message[..8].copy_from_slice(&remote.address.to_be_bytes());
            message[8..12].copy_from_slice(&remote.key.to_be_bytes());
            message[12..].copy_from_slice(&remote.len.to_be_bytes());
            message.send_segments(segments)
        })?;
        inbox.wait()
    }

    fn round(&self, number: u32, size: usize) -> Result {
        let request = || Request::new(&*self.qp.device()?, MESSAGE_LEN, size, ());
        let (mut source, sink) = (request()?, request()?);
        let letters = (b'A'..=b'z').cycle().skip(number as usize % 58);
        // The last byte stays a NUL.
        for (byte, letter) in source.data.chunks_mut(0..size - 1)?.flatten().zip(letters) {
            *byte = letter;
        }
        let source = self.offer(source, Access::Read)?;
        let sink = self.offer(sink, Access::Write)?;
        let same = source.data.chunks(0..size)?.eq(sink.data.chunks(0..size)?);
        same.then_some(()).ok_or(EBADMSG)
    }
}

struct PingClient;

impl kernel::Module for PingClient {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        use module_parameters::*;

        let (Some(address), 23..=65_535) = (ADDRESS.value(), value_of(&size)) else {
            pr_err!("give the server as address=IP, and a size from 23 to 65535\n");
            return Err(EINVAL);
        };
        let pinger = Pinger::connect((address, value_of(&port)).into(), value_of(&size))?;
        for number in 0..value_of(&count) {
            pinger
                .round(number, value_of(&size))
                .inspect_err(|&error| match error {
                    EBADMSG => pr_err!("round {number}: the server wrote other bytes back\n"),
                    EIO => pr_err!("round {number}: the connection ended without an answer\n"),
                    _ => pr_err!("round {number}: {error:?}\n"),
                })?;
        }
        pr_info!("{} rounds of {} bytes\n", value_of(&count), value_of(&size));
        Ok(Self)
    }
}
