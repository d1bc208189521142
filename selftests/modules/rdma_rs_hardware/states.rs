// SPDX-License-Identifier: GPL-2.0

//! Takes ids and queue pairs to a state, and leaves them there with their receive queues full.
//!
//! | State | What is left |
//! |---|---|
//! | `reset` | An RC queue pair without an id, which can take no receives |
//! | `init`, `datagram` | An RC one in INIT, and a UD one in RTS |
//! | `resolved` | A client with a route and a queue pair |
//! | `pending` | A client that is connecting, and its unanswered request |
//! | `rejected` | A client whose request has been rejected |
//! | `accepted` | A server that has accepted, and a client that does not confirm it |
//! | `idle` | A connection |
//! | `disconnecting` | One for the `disconnect` command |
//! | `sending` | One with a full send queue, whose server posts no receives |
//! | `busy` | One whose client sends without end |

use crate::{
    ledger::*,
    scene::*,
    *, //
};
use core::net::IpAddr;
use rdma_cm_rs::cm::*;

/// rxe rounds a queue up to one less than a power of two, so this leaves it no spare slot.
const DEPTH: u32 = 7;

const TIMEOUT: Delta = Delta::from_secs(30);

/// Passes one value from a handler to the command.
struct Inbox<T>(Arc<Mutex<Option<T>>>);

impl<T: Unpin> Inbox<T> {
    fn pair() -> Result<(Self, Self)> {
        let inbox = Arc::pin_init(new_mutex!(None), GFP_KERNEL)?;
        Ok((Self(inbox.clone()), Self(inbox)))
    }

    fn put(&self, value: T) {
        *self.0.lock() = Some(value);
    }

    fn wait(&self) -> Result<T> {
        soon(|| self.0.lock().take())
    }
}

impl ListenHandler for Inbox<ConnectRequest> {
    fn request(&mut self, request: ConnectRequest, _private_data: &[u8]) {
        self.put(request);
    }
}

/// `None` stands for establishment.
impl ConnectionHandler for Inbox<Option<ConnectResponse>> {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        match event {
            Event::Response(response, _) => self.put(Some(response)),
            Event::Established(_) => self.put(None),
            _ => {}
        }
    }
}

impl Scene {
    pub(crate) fn open(&mut self, ip: IpAddr, context: PollContext, state: &str) -> Result {
        let bound = bind(ip)?;
        let rig = Rig::new(&bound, context, DEPTH)?;
        match state {
            "reset" => self.add_own_qp(QpType::Rc, &rig, Mode::Plain).map(drop),
            "init" => {
                let end = self.add_own_qp(QpType::Rc, &rig, Mode::Plain)?;
                end.init()?;
                end.recv(DEPTH)
            }
            "datagram" => {
                let end = self.add_own_qp(QpType::Ud, &rig, Mode::Plain)?;
                addresses::start_datagrams(&end.qp)?;
                end.recv(DEPTH)
            }
            "resolved" | "pending" | "rejected" | "accepted" | "idle" | "disconnecting"
            | "sending" | "busy" => self.connect(bound, &rig, context, state),
            _ => Err(EINVAL),
        }
    }

    fn connect(&mut self, bound: Bound, rig: &Rig, context: PollContext, state: &str) -> Result {
        let mode = match state {
            "busy" => Mode::Busy,
            _ => Mode::Plain,
        };
        let address = bound.local_addr().ok_or(ENODEV)?;
        let (requests, handler) = Inbox::<ConnectRequest>::pair()?;
        self.hold(Held::Listener(bound.listen(1, handler)?))?;

        let mut route = Endpoint::new::<Hardware>(QpType::Rc)?
            .resolve_addr(None, address, TIMEOUT)?
            .resolve_route(TIMEOUT)?;
        let client = if state == "accepted" {
            // Only with a queue pair of its own is a client asked to confirm.
            let end = self.add_own_qp(QpType::Rc, rig, mode)?;
            route.use_qp(&end.qp)?;
            end.qp.modify(&route.qp_attr(QpState::Init)?)?;
            end
        } else {
            self.add_qp(mode, |ledger| route.create_qp(&rig.init(), ledger))?
        };
        client.recv(DEPTH)?;
        if state == "resolved" {
            return self.hold(Held::Route(route));
        }

        let (client_events, handler) = Inbox::<Option<ConnectResponse>>::pair()?;
        let connection = route.connect(&ConnParams::new(), handler)?;
        self.hold(match state {
            "disconnecting" => Held::ToDisconnect(connection),
            _ => Held::Connection(connection),
        })?;
        let mut request = requests.wait()?;
        if state == "rejected" {
            return Ok(request.reject(&[], RejectReason::CONSUMER_DEFINED)?);
        }

        let rig = Rig::new(&request, context, DEPTH)?;
        let server = self.add_qp(mode, |ledger| request.create_qp(&rig.init(), ledger))?;
        if state != "sending" {
            server.recv(DEPTH)?;
        }
        if state == "pending" {
            return self.hold(Held::Request(request));
        }

        let (server_events, handler) = Inbox::<Option<ConnectResponse>>::pair()?;
        self.hold(Held::Connection(
            request.accept(&ConnParams::new(), handler)?,
        ))?;
        if let Some(response) = client_events.wait()? {
            return self.hold(Held::Response(response));
        }
        server_events.wait()?;
        match state {
            "sending" => client.send(DEPTH, false),
            "busy" => client.send(1, false),
            _ => Ok(()),
        }
    }
}
