// SPDX-License-Identifier: GPL-2.0

//! A client for rdma-core's `rping -s`. It runs while it loads, and fails to load if a round does.
//!
//! ```text
//! modprobe rping_client_rs address=192.0.2.1 count=100 size=4096
//! ```
//!
//! In each round it exposes a string for the server to read, and a place to write it back to.

#![forbid(unsafe_code)]

use core::net::SocketAddr;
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

/// What the handlers leave for the task that runs the rounds.
#[derive(Default)]
struct News {
    sent: Option<DmaBuffer>,
    received: Option<DmaBuffer>,
    returned: Option<Pages>,
    failure: Option<Status>,
}

#[pin_data]
struct Inbox {
    #[pin]
    news: Mutex<News>,
    #[pin]
    changed: CondVar,
}

impl Inbox {
    fn leave(&self, status: Status, add: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        match status {
            Status::Success => add(&mut news),
            _ => _ = news.failure.get_or_insert(status),
        }
        self.changed.notify_all();
    }

    fn wait<T>(&self, take: impl Fn(&mut News) -> Option<T>) -> Result<T> {
        let timeout = msecs_to_jiffies(TIMEOUT.as_millis() as u32);
        let mut news = self.news.lock();
        loop {
            if let Some(value) = take(&mut news) {
                return Ok(value);
            }
            if let Some(status) = news.failure {
                pr_err!("a request failed: {status}\n");
                return Err(EIO);
            }
            match self.changed.wait_interruptible_timeout(&mut news, timeout) {
                CondVarTimeoutResult::Woken { .. } => {}
                CondVarTimeoutResult::Timeout => return Err(ETIMEDOUT),
                CondVarTimeoutResult::Signal { .. } => return Err(EINTR),
            }
        }
    }
}

impl Handler for Inbox {
    type SendBuffer = DmaBuffer;
    type RecvBuffer = DmaBuffer;

    fn sent(&self, _qp: &Qp<Self>, buffer: DmaBuffer, completion: &Completion) {
        self.leave(completion.status(), |news| news.sent = Some(buffer));
    }

    fn received(&self, _qp: &Qp<Self>, buffer: DmaBuffer, completion: &Completion) {
        self.leave(completion.status(), |news| news.received = Some(buffer));
    }
}

impl ExposureHandler for Inbox {
    type Buffer = Pages;

    fn returned(&self, buffer: Pages) {
        self.leave(Status::Success, |news| news.returned = Some(buffer));
    }
}

struct Pinger {
    inbox: Arc<Inbox>,
    qp: Qp<Inbox>,
    pool: MrPool<Inbox>,
    _connection: Connection,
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
        let message = || DmaBuffer::new(&device, KVec::from_elem(0, MESSAGE_LEN, GFP_KERNEL)?);
        let news = News {
            sent: Some(message()?),
            ..News::default()
        };
        let inbox = pin_init!(Inbox { news <- new_mutex!(news), changed <- new_condvar!() });
        let inbox: Arc<Inbox> = Arc::pin_init(inbox, GFP_KERNEL)?;
        let pd = Pd::new::<PingClient>(&device)?;
        let cq = Cq::new::<PingClient>(&device, CqInit::new(3))?;
        let pool = MrPool::new(&pd, 1, size.div_ceil(PAGE_SIZE) as u32, inbox.clone())?;
        // A registration and a send are posted together.
        let init = QpInit::new(&pd, &cq).send_depth(2).regions(&pool);
        let qp = route.create_qp(&init, inbox.clone())?;
        qp.post_recv(message()?)?;

        let params = ConnParams::new().initiator_depth(1).responder_resources(1);
        let (_connection, _) = route.connect_wait(&params, (), TIMEOUT).map_err(explain)?;
        Ok(Self {
            inbox,
            qp,
            pool,
            _connection,
        })
    }

    /// Lets the server at `pages` until it says that it is done.
    fn offer(&self, pages: Pages, access: Access) -> Result<Pages> {
        let (inbox, qp) = (&self.inbox, &self.qp);
        let mut message = inbox.wait(|news| news.sent.take())?;
        let exposure = self
            .pool
            .expose(qp, pages, access, |it| it.list(0..it.len()))?;
        let remote = exposure.remote();
        message[..8].copy_from_slice(&remote.address.to_be_bytes());
        message[8..12].copy_from_slice(&remote.key.to_be_bytes());
        message[12..].copy_from_slice(&remote.len.to_be_bytes());
        qp.post_send(message)?;

        qp.post_recv(inbox.wait(|news| news.received.take())?)?;
        match exposure.invalidate(qp) {
            Some(pages) => Ok(pages),
            None => inbox.wait(|news| news.returned.take()),
        }
    }

    fn round(&self, number: u32, size: usize) -> Result {
        let mut source = Pages::zeroed(size, GFP_KERNEL)?;
        let letters = (b'A'..=b'z').cycle().skip(number as usize % 58);
        // The last byte stays a NUL.
        for (byte, letter) in source.chunks_mut(0..size - 1)?.flatten().zip(letters) {
            *byte = letter;
        }
        let source = self.offer(source, Access::Read)?;
        let sink = self.offer(Pages::zeroed(size, GFP_KERNEL)?, Access::Write)?;
        let same = source.chunks(0..size)?.eq(sink.chunks(0..size)?);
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
                    _ => pr_err!("round {number}: {error:?}\n"),
                })?;
        }
        pr_info!("{} rounds of {} bytes\n", value_of(&count), value_of(&size));
        Ok(Self)
    }
}
