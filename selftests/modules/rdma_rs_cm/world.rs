// SPDX-License-Identifier: GPL-2.0

//! What the commands share: kept handles, a log of events, and the handlers that write it.

use core::{
    mem::take,
    net::Ipv6Addr, //
};

use kernel::{
    fmt,
    new_mutex,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use rdma_cm_rs::{
    cm::{
        self,
        AnswerError,
        ConnectRequest,
        ConnectResponse,
        Connection,
        ConnectionHandler,
        Endpoint,
        Event,
        Id,
        IdRef,
        Listener,
        RejectReason, //
    },
    compat::EBADE,
    gid_cache::Gid,
    net::Namespace,
    verbs::{
        self,
        Completion,
        Cq,
        CqInit,
        Pd,
        PollContext,
        Qp,
        QpInit,
        QpState,
        QpType, //
    },
};

use crate::{
    control::Reply,
    CmTest, //
};

pub(crate) const TIMEOUT: Delta = Delta::from_secs(60);

/// How many handlers have not been dropped.
pub(crate) static HANDLERS: Atomic<i32> = Atomic::new(0);

/// The private data that tests send: the alphabet, over and over.
pub(crate) static ALPHABET: [u8; 300] = {
    let mut bytes = [0; 300];
    let mut i = 0;
    while i < bytes.len() {
        bytes[i] = b'a' + (i % 26) as u8;
        i += 1;
    }
    bytes
};

#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) listeners: KVec<Listener>,
    pub(crate) requests: KVec<ConnectRequest>,
    pub(crate) connections: KVec<Connection>,
}

#[pin_data]
pub(crate) struct World {
    #[pin]
    pub(crate) kept: Mutex<Kept>,
    #[pin]
    log: Mutex<KVVec<CString>>,
}

impl World {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            kept <- new_mutex!(Kept::default()),
            log <- new_mutex!(KVVec::new()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn note(&self, line: fmt::Arguments<'_>) {
        if let Ok(line) = CString::try_from_fmt(line) {
            let _ = self.log.lock().push(line, GFP_KERNEL);
        }
    }

    pub(crate) fn print_log(&self, reply: &mut Reply) {
        for line in self.log.lock().iter() {
            reply.line(fmt!("{}", &**line));
        }
    }

    /// Counts the log's lines that start with `prefix`.
    pub(crate) fn count(&self, prefix: &str) -> usize {
        let log = self.log.lock();
        log.iter()
            .filter(|line| line.to_bytes().starts_with(prefix.as_bytes()))
            .count()
    }

    pub(crate) fn keep(&self, connection: Connection) -> Result {
        Ok(self.kept.lock().connections.push(connection, GFP_KERNEL)?)
    }

    pub(crate) fn connections(&self) -> KVec<Connection> {
        let mut copies = KVec::new();
        for connection in &self.kept.lock().connections {
            let _ = copies.push(connection.clone(), GFP_KERNEL);
        }
        copies
    }

    pub(crate) fn close_connections(&self) -> Result {
        let connections = take(&mut self.kept.lock().connections);
        connections.iter().for_each(|connection| connection.close());
        connections
            .iter()
            .try_for_each(|connection| connection.wait_closed())
    }

    /// Lets go of the connections without closing them.
    pub(crate) fn detach(&self) {
        let connections = take(&mut self.kept.lock().connections);
        connections.into_iter().for_each(Connection::detach);
    }

    pub(crate) fn reset(&self) -> Result {
        let listeners = take(&mut self.kept.lock().listeners);
        drop(listeners);
        self.kept.lock().requests.clear();
        self.close_connections()?;
        self.log.lock().clear();
        Ok(())
    }
}

/// Counts in [`HANDLERS`].
pub(crate) struct Counted(());

impl Counted {
    pub(crate) fn new() -> Self {
        HANDLERS.add(1, Relaxed);
        Self(())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        HANDLERS.add(-1, Relaxed);
    }
}

pub(crate) fn endpoint(kind: &str) -> Result<Endpoint> {
    let qp_type = if kind == "ud" { QpType::Ud } else { QpType::Rc };
    Endpoint::new_in::<CmTest>(qp_type, &Namespace::current())
}

/// Returns text without its padding.
pub(crate) fn text(mut data: &[u8]) -> &str {
    while let [rest @ .., 0] = data {
        data = rest;
    }
    core::str::from_utf8(data).unwrap_or("?")
}

pub(crate) fn ip(gid: Gid) -> Ipv6Addr {
    gid.to_bytes().into()
}

extern "C" {
    fn rdma_read_gids(id: *mut c_void, sgid: *mut [u8; 16], dgid: *mut [u8; 16]);
}

/// Prints `LOCAL PEER SGID DGID PATH ENTRY`. The GIDs must be ib_core's, however they are read.
pub(crate) fn describe(id: &Id) -> Result<CString> {
    let gids = id.gids().ok_or(ENODEV)?;
    let (mut sgid, mut dgid) = ([0; 16], [0; 16]);
    // SAFETY: The id is valid inside `with_raw`, and both outputs have 16 bytes.
    id.with_raw(|raw| unsafe { rdma_read_gids(raw, &mut sgid, &mut dgid) })?;
    // SAFETY: The id is valid inside `with_raw`, and its set-up is not in progress.
    let borrowed = id.with_raw(|raw| unsafe { IdRef::from_raw(raw) }.gids())?;
    if borrowed != Some(gids) || (sgid, dgid) != (gids.sgid.to_bytes(), gids.dgid.to_bytes()) {
        return Err(EBADE);
    }
    let path = match id.path() {
        None => "no-path",
        Some(path) if (path.sgid(), path.dgid()) == (gids.sgid, gids.dgid) => "path",
        Some(_) => "other-path",
    };
    let entry = match id.source_entry() {
        Ok(entry) if entry.gid() == gids.sgid => "entry",
        Ok(_) => "other-entry",
        Err(_) => "no-entry",
    };
    let (local, peer) = (
        id.local_addr().ok_or(ENODEV)?,
        id.peer_addr().ok_or(ENODEV)?,
    );
    let (sgid, dgid) = (ip(gids.sgid), ip(gids.dgid));
    CString::try_from_fmt(fmt!("{local:?} {peer:?} {sgid:?} {dgid:?} {path} {entry}"))
}

/// Logs what a QP receives. The message `close` closes the id from here.
pub(crate) struct Traffic {
    world: Arc<World>,
    id: Id,
    _counted: Counted,
}

impl verbs::Handler for Traffic {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        if !completion.is_ok() {
            return self.world.note(fmt!("flushed"));
        }
        let message = text(&buffer[..completion.byte_len()]);
        self.world.note(fmt!("received {message}"));
        if message == "close" {
            self.id.close();
            self.world
                .note(fmt!("completion-waits {:?}", self.id.wait_closed()));
        }
    }
}

/// Calls `make` with a PD and a CQ on the device of `id`.
pub(crate) fn with_init<R>(id: &Id, make: impl FnOnce(&QpInit<'_>) -> Result<R>) -> Result<R> {
    let device = id.device()?;
    let pd = Pd::new::<CmTest>(&device)?;
    let cq = Cq::new::<CmTest>(
        &device,
        CqInit::new(16).poll_context(PollContext::Workqueue),
    )?;
    make(&QpInit::new(&pd, &cq).send_depth(2).recv_depth(2))
}

/// Calls `make` with all that a QP for `id` needs.
pub(crate) fn with_qp_parts<R>(
    world: &Arc<World>,
    id: Id,
    make: impl FnOnce(&QpInit<'_>, Arc<Traffic>) -> Result<R>,
) -> Result<R> {
    let traffic = Traffic {
        world: world.clone(),
        id: id.clone(),
        _counted: Counted::new(),
    };
    with_init(&id, |init| make(init, Arc::new(traffic, GFP_KERNEL)?))
}

/// Makes a QP of the caller's own for `id`, and takes it through `states`.
pub(crate) fn own_qp(
    world: &Arc<World>,
    id: &Id,
    qp_type: QpType,
    states: &[QpState],
) -> Result<Qp<Traffic>> {
    let qp = with_qp_parts(world, id.clone(), |init, traffic| {
        Qp::new(qp_type, init, traffic)
    })?;
    states
        .iter()
        .try_for_each(|&state| qp.modify(&id.qp_attr(state)?))?;
    Ok(qp)
}

/// Logs the events of a connection as `SIDE-EVENT`, and acts on them as `then` says.
pub(crate) struct Watcher {
    world: Arc<World>,
    side: &'static str,
    then: CString,
    qp: Option<Qp<Traffic>>,
    _counted: Counted,
}

impl Watcher {
    pub(crate) fn new(
        world: &Arc<World>,
        side: &'static str,
        then: &str,
        qp: Option<Qp<Traffic>>,
    ) -> Result<Self> {
        Ok(Self {
            world: world.clone(),
            side,
            then: CString::try_from_fmt(fmt!("{then}"))?,
            qp,
            _counted: Counted::new(),
        })
    }

    fn respond(&self, response: ConnectResponse) -> Result {
        let reason = RejectReason::CONSUMER_DEFINED;
        match self.then.to_bytes() {
            b"ignore" => Ok(()),
            b"refuse" => match response.reject(&ALPHABET[..149], reason) {
                Err(AnswerError::Unsent(EINVAL, response)) => Ok(response.reject(b"no", reason)?),
                _ => Err(EBADE),
            },
            _ => {
                let qp = self.qp.as_ref().ok_or(EINVAL)?;
                qp.modify(&response.qp_attr(QpState::Rtr)?)?;
                qp.modify(&response.qp_attr(QpState::Rts)?)?;
                response.accept()
            }
        }
    }

    fn established(&self, id: &Id, reply: &cm::Reply) {
        let (world, side) = (&self.world, self.side);
        world.note(fmt!("{side}-established {}", text(reply.private_data())));
        if self.then.to_bytes() == b"drop-self" {
            // The command stores the handle while it holds this lock.
            world.kept.lock().connections.clear();
            world.note(fmt!(
                "{side}-waits {} {:?}",
                id.is_closed(),
                id.wait_closed()
            ));
        }
    }
}

impl ConnectionHandler for Watcher {
    fn event(&mut self, id: &Id, event: Event<'_>) {
        let (world, side) = (&self.world, self.side);
        match event {
            Event::Response(response, reply) => {
                let result = self.respond(response);
                world.note(fmt!(
                    "{side}-response {} {result:?}",
                    text(reply.private_data())
                ));
            }
            Event::Established(reply) => self.established(id, reply),
            Event::Unreachable => world.note(fmt!("{side}-unreachable")),
            Event::AddrChange => world.note(fmt!("{side}-addr-change")),
            Event::Closing(reason) => world.note(fmt!("{side}-closing {reason}")),
            _ => world.note(fmt!("{side}-unknown")),
        }
    }
}
