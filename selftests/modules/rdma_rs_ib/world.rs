// SPDX-License-Identifier: GPL-2.0

//! What the client and the server share: their handles, the log, and their QPs.

use core::mem::take;

use kernel::{
    fmt, new_mutex,
    prelude::*,
    str::CString,
    sync::{
        Arc,
        Mutex, //
    },
};
use rdma_cm_rs::{
    ah_attr::{
        AhAttr,
        NETWORK_HEADER_LEN, //
    },
    cm::{
        self,
        AnswerError,
        CloseReason,
        ConnectRequest,
        Connection,
        Endpoint,
        Id,
        Listener,
        RejectReason,
        RouteResolved, //
    },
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
        QpType,
        SendRequest, //
    },
};

use crate::{
    address::Described,
    control::Reply,
    IbTest, //
};

/// The handles that keep ids open.
#[derive(Default)]
pub(crate) struct Kept {
    pub(crate) listeners: KVec<Listener>,
    pub(crate) request: Option<ConnectRequest>,
    pub(crate) route: Option<RouteResolved>,
    pub(crate) client: Option<(Connection, Qp<Traffic>)>,
    /// Every client and server since the last `close`, with its side.
    ids: KVec<(&'static str, Id)>,
}

#[pin_data]
pub(crate) struct World {
    #[pin]
    pub(crate) kept: Mutex<Kept>,
    #[pin]
    pub(crate) attrs: Mutex<[Option<AhAttr>; 2]>,
    #[pin]
    log: Mutex<KVec<CString>>,
}

impl World {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            kept <- new_mutex!(Kept::default()),
            attrs <- new_mutex!([None, None]),
            log <- new_mutex!(KVec::new()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(crate) fn note(&self, line: fmt::Arguments<'_>) {
        if let Ok(line) = CString::try_from_fmt(line) {
            let _ = self.log.lock().push(line, GFP_KERNEL);
        }
    }

    pub(crate) fn note_id(&self, side: &str, step: &str, id: &Id) {
        // `CString` formats twice, and the id may close in between.
        let mut line = Line(KVec::new());
        let _ = core::fmt::write(&mut line, fmt!("{side} {step} {}", Described(id)));
        self.note(fmt!("{}", text(&line.0)));
    }

    pub(crate) fn note_established(&self, side: &str, id: &Id, reply: &cm::Reply) {
        let data = reply.private_data();
        self.note(fmt!("{side} reply {} {}", data.len(), text(data)));
        self.note_id(side, "established", id);
    }

    pub(crate) fn note_end(&self, side: &str, reason: &CloseReason) {
        match reason {
            CloseReason::Local => {}
            CloseReason::Rejected(rejection) => {
                let (kind, data) = match rejection.consumer_data() {
                    Some(data) => ("consumer", data),
                    None => ("other", rejection.private_data()),
                };
                let (status, len) = (rejection.status(), data.len());
                self.note(fmt!("{side} rejected {status} {kind} {len} {}", text(data)));
            }
            CloseReason::Disconnected => self.note(fmt!("{side} disconnected")),
            CloseReason::Unreachable => self.note(fmt!("{side} unreachable")),
            CloseReason::DeviceRemoved => self.note(fmt!("{side} removed")),
            _ => self.note(fmt!("{side} failed -{:?}", Error::from(reason.clone()))),
        }
    }

    pub(crate) fn print_log(&self, reply: &mut Reply) {
        // A request that is held has no handler to report its end.
        let ended = |request: &mut ConnectRequest| request.is_closed();
        let request = self.kept.lock().request.take_if(ended);
        if let Some(reason) = request.and_then(|request| request.close_reason()) {
            self.note_end("server", &reason);
        }
        for line in self.log.lock().iter() {
            reply.line(fmt!("{}", &**line));
        }
    }

    pub(crate) fn remember(&self, side: &'static str, id: &Id) -> Result {
        Ok(self.kept.lock().ids.push((side, id.clone()), GFP_KERNEL)?)
    }

    pub(crate) fn newest(&self, side: &str) -> Result<Id> {
        let kept = self.kept.lock();
        let (_, id) = kept.ids.iter().rfind(|id| id.0 == side).ok_or(ENOENT)?;
        Ok(id.clone())
    }

    pub(crate) fn close(&self) -> Result {
        let listeners = take(&mut self.kept.lock().listeners);
        drop(listeners);
        let kept = take(&mut *self.kept.lock());
        kept.ids.iter().try_for_each(|(_, id)| {
            id.close();
            id.wait_closed()
        })
    }

    pub(crate) fn reset(&self) -> Result {
        self.close()?;
        *self.attrs.lock() = [None, None];
        self.log.lock().clear();
        Ok(())
    }
}

struct Line(KVec<u8>);

impl fmt::Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0
            .extend_from_slice(text.as_bytes(), GFP_KERNEL)
            .map_err(|_| fmt::Error)
    }
}

/// Returns text without its padding.
pub(crate) fn text(mut data: &[u8]) -> &str {
    while let [rest @ .., 0] = data {
        data = rest;
    }
    core::str::from_utf8(data).unwrap_or("?")
}

pub(crate) fn bytes(parts: &[&[u8]]) -> Result<KVec<u8>> {
    let mut all = KVec::new();
    for part in parts {
        all.extend_from_slice(part, GFP_KERNEL)?;
    }
    Ok(all)
}

/// Returns the alphabet, over and over.
pub(crate) fn alphabet(len: usize) -> Result<KVec<u8>> {
    let mut all = KVec::from_elem(0, len, GFP_KERNEL)?;
    for (byte, letter) in all.iter_mut().zip((b'a'..=b'z').cycle()) {
        *byte = letter;
    }
    Ok(all)
}

/// Returns the numbers of `VERB:FIRST[:SECOND]`. The first is in `radix`.
pub(crate) fn numbers(order: &str, verb: &str, radix: u32) -> Option<(u16, u8)> {
    let rest = order.strip_prefix(verb)?.strip_prefix(':')?;
    let (first, second) = rest.split_once(':').unwrap_or((rest, "0"));
    let first = u16::from_str_radix(first, radix).ok()?;
    Some((first, second.parse().ok()?))
}

/// Rejects a request or a response with `len` bytes, or with "retry" if they are too many.
pub(crate) fn reject<T>(
    unanswered: T,
    (len, reason): (u16, u8),
    reject: impl Fn(T, &[u8], RejectReason) -> Result<(), AnswerError<T>>,
) -> Result {
    let reason = RejectReason(reason);
    match reject(unanswered, &alphabet(len.into())?, reason) {
        Err(AnswerError::Unsent(EINVAL, again)) => Ok(reject(again, b"retry", reason)?),
        result => Ok(result?),
    }
}

pub(crate) fn endpoint(world: &World, side: &str, datagram: bool) -> Result<Endpoint> {
    let qp_type = if datagram { QpType::Ud } else { QpType::Rc };
    let endpoint = Endpoint::new_in::<IbTest>(qp_type, &Namespace::current())?;
    world.note_id(side, "new", &endpoint);
    Ok(endpoint)
}

/// Logs what a QP receives. An RC server sends it back.
pub(crate) struct Traffic {
    world: Arc<World>,
    side: &'static str,
}

impl verbs::Handler for Traffic {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
        let datagram = qp.qp_type() == QpType::Ud;
        let range = if datagram { NETWORK_HEADER_LEN } else { 0 }..completion.byte_len();
        let Some(message) = buffer.get(range.clone()).filter(|_| completion.is_ok()) else {
            return;
        };
        let side = self.side;
        self.world.note(fmt!("{side} received {}", text(message)));
        if side == "server" && !datagram {
            // The client misses the echo if this fails.
            let _ = qp.post_send(SendRequest::new(buffer).range(range));
        }
    }
}

/// Has `make` create a QP on the device of `id`, and posts a receive.
pub(crate) fn make_qp(
    world: &Arc<World>,
    side: &'static str,
    id: Id,
    make: impl FnOnce(&QpInit<'_>, Arc<Traffic>) -> Result<Qp<Traffic>>,
) -> Result<(Pd, Qp<Traffic>)> {
    let device = id.device()?;
    let pd = Pd::new::<IbTest>(&device)?;
    let init = CqInit::new(2).poll_context(PollContext::Workqueue);
    let cq = Cq::new::<IbTest>(&device, init)?;
    let world = world.clone();
    let traffic = Arc::new(Traffic { world, side }, GFP_KERNEL)?;
    // As mthca does, these adapters refuse a queue pair for which inline bytes are asked.
    let qp = make(&QpInit::new(&pd, &cq).inline_size(16), traffic)?;
    qp.post_recv(KVec::from_elem(0, 128, GFP_KERNEL)?)?;
    Ok((pd, qp))
}
