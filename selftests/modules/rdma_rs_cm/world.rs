// SPDX-License-Identifier: GPL-2.0

//! What the client and the server share: their handles, their orders and their queue pairs.

use crate::*;

/// A client's connection, or a membership.
pub(crate) type Kept = (Connection, Option<Qp<Actor>>);

#[pin_data]
pub(crate) struct World {
    pub(crate) journal: Journal,
    pub(crate) listeners: Bag<Listener>,
    /// Each with whether its listener echoes.
    pub(crate) requests: Bag<(ConnectRequest, bool)>,
    pub(crate) routes: Bag<RouteResolved>,
    pub(crate) clients: Bag<Kept>,
    /// Held from a connect that is to drop itself until its handle is among the clients.
    #[pin]
    pub(crate) connecting: Mutex<()>,
    /// The clients and servers with the option `echo`, each with its side.
    pub(crate) ids: Bag<(&'static str, Id)>,
    #[pin]
    pub(crate) attrs: Mutex<[Option<AhAttr>; 2]>,
}

fn close_each<'a>(mut ids: impl Iterator<Item = &'a Id> + Clone) -> Result {
    ids.clone().for_each(Id::close);
    ids.try_for_each(Id::wait_closed)
}

impl World {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            journal: Journal(Bag::new()?),
            listeners: Bag::new()?,
            requests: Bag::new()?,
            routes: Bag::new()?,
            clients: Bag::new()?,
            connecting <- new_mutex!(()),
            ids: Bag::new()?,
            attrs <- new_mutex!([None, None]),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Any other id is left to be freed when it closes, where the sanitizers watch.
    pub(crate) fn remember(&self, side: &'static str, id: &Id, echo: bool) -> Result {
        match echo {
            true => self.ids.put((side, id.clone())),
            false => Ok(()),
        }
    }

    /// Returns why each held request has ended. It has no handler to report that.
    pub(crate) fn ended_requests(&self) -> Result<KVec<CloseReason>> {
        let mut reasons = KVec::new();
        self.requests.with(|requests| {
            let mut ended = requests.iter().filter_map(|it| it.0.close_reason());
            ended.try_for_each(|reason| reasons.push(reason, GFP_KERNEL))
        })?;
        Ok(reasons)
    }

    pub(crate) fn print_log(&self, reply: &mut Reply) -> Result {
        let print = |line: &KVec<u8>| reply.line(fmt!("{}", text(line)));
        self.journal.0.with(|lines| lines.iter().for_each(print));
        for reason in &self.ended_requests()? {
            reply.line(fmt!("server {}", Ending(reason)));
        }
        Ok(())
    }

    pub(crate) fn close_clients(&self) -> Result {
        close_each(self.clients.take_all().iter().map(|it| &*it.0))
    }

    fn let_go(&self) -> Result {
        drop(self.listeners.take_all());
        drop((self.requests.take_all(), self.routes.take_all()));
        self.close_clients()
    }

    pub(crate) fn close_all(&self) -> Result {
        self.let_go()?;
        close_each(self.ids.take_all().iter().map(|it| &it.1))
    }

    /// A server's end of a connection is left to close by itself.
    pub(crate) fn reset(&self) -> Result {
        self.let_go()?;
        *self.attrs.lock() = [None, None];
        drop((self.ids.take_all(), self.journal.0.take_all()));
        Ok(())
    }
}

/// Returns the type that the next word names.
pub(crate) fn qp_type(args: &mut Args<'_>) -> Result<QpType> {
    match args.word()? {
        "rc" => Ok(QpType::Rc),
        "ud" => Ok(QpType::Ud),
        _ => Err(EINVAL),
    }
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
    let mut all = zeros(len)?;
    for (byte, letter) in all.iter_mut().zip((b'a'..=b'z').cycle()) {
        *byte = letter;
    }
    Ok(all)
}

/// Returns the parts of `VERB[:LENGTH[:EXTRA]]`.
pub(crate) fn split(order: &str) -> (&str, usize, &str) {
    let mut words = order.split(':');
    let mut word = || words.next().unwrap_or("");
    (word(), word().parse().unwrap_or(0), word())
}

/// Rejects a request or a response as `order` says, or with "retry" if that is refused.
pub(crate) fn reject<T>(
    unanswered: T,
    order: &str,
    reject: impl Fn(T, &[u8], RejectReason) -> Result<(), AnswerError<T>>,
) -> Result {
    let (_, len, reason) = split(order);
    let reason = reason
        .parse()
        .map_or(RejectReason::CONSUMER_DEFINED, RejectReason);
    match reject(unanswered, &alphabet(len)?, reason) {
        Err(AnswerError::Unsent(EINVAL, again)) => {
            Ok(reject(again, b"retry", RejectReason::CONSUMER_DEFINED)?)
        }
        result => Ok(result?),
    }
}

/// Gives `id` a queue pair that logs what it receives, and with `echo` sends that back.
///
/// The message `close` closes the id from the completion.
pub(crate) fn equip(
    world: &Arc<World>,
    side: &'static str,
    id: &mut impl Unequipped,
    own: Option<QpType>,
    echo: bool,
) -> Result<(Pd, Qp<Actor>)> {
    let (queues, world, its_id) = (Queues::of(id)?, world.clone(), Id::clone(id));
    let traffic = Actor::arc(move |call| {
        let (Call::Received(qp, buffer, completion), journal) = (call, &world.journal) else {
            return;
        };
        let datagram = qp.qp_type() == QpType::Ud;
        let range = if datagram { NETWORK_HEADER_LEN } else { 0 }..completion.byte_len();
        let Some(message) = buffer.get(range.clone()).filter(|_| completion.is_ok()) else {
            return journal.note(fmt!("{side} flushed"));
        };
        journal.note(fmt!("{side} received {}", text(message)));
        if message == b"close" {
            its_id.close();
            journal.note(fmt!("completion-waits {:?}", its_id.wait_closed()));
        } else if echo && !datagram {
            // The client misses the echo if this fails.
            let _ = qp.post_send(SendRequest::new(buffer).range(range));
        }
    })?;
    // As mthca does, the simulated InfiniBand adapters refuse to give inline bytes.
    let qp = id.equip(&queues.init().inline_size(16), traffic, own)?;
    Ok((queues.pd, qp))
}
