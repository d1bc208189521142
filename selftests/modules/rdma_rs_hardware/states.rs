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

use crate::*;

/// rxe rounds a queue up to one less than a power of two, so this leaves it no spare slot.
const DEPTH: u32 = 7;

type Events = Arc<Bag<Option<ConnectResponse>>>;

/// Returns a handler that passes on a response, or `None` for establishment.
fn reporter() -> Result<(Events, Actor)> {
    let (events, theirs) = shared(Bag::new()?)?;
    // A failure shows as a timeout.
    let actor = Actor::new(move |call| match call {
        Call::Response(response, _) => _ = theirs.put(Some(response)),
        Call::Established(..) => _ = theirs.put(None),
        _ => (),
    })?;
    Ok((events, actor))
}

impl Scene {
    pub(crate) fn open(&mut self, ip: IpAddr, context: PollContext, state: &str) -> Result {
        let queues = Queues::new(&*bind(ip)?.device()?, context, DEPTH, 1)?;
        match state {
            "reset" => self.add_own_qp(QpType::Rc, &queues, Mode::Plain).map(drop),
            "init" => {
                let end = self.add_own_qp(QpType::Rc, &queues, Mode::Plain)?;
                initialise(&end.qp)?;
                end.recv(DEPTH)
            }
            "datagram" => {
                let end = self.add_own_qp(QpType::Ud, &queues, Mode::Plain)?;
                initialise(&end.qp)?;
                start_datagrams(&end.qp)?;
                end.recv(DEPTH)
            }
            "resolved" | "pending" | "rejected" | "accepted" | "idle" | "disconnecting"
            | "sending" | "busy" => self.connect(Door::new(ip)?, &queues, state),
            _ => Err(EINVAL),
        }
    }

    fn connect(&mut self, door: Door, queues: &Queues, state: &str) -> Result {
        let mode = match state {
            "busy" => Mode::Busy,
            _ => Mode::Plain,
        };
        let mut route = door.route()?;
        self.hold(Held::Listener(door.listener))?;
        let client = if state == "accepted" {
            // Only with a queue pair of its own is a client asked to confirm.
            let end = self.add_own_qp(QpType::Rc, queues, mode)?;
            route.use_qp(&end.qp)?;
            end.qp.modify(&route.qp_attr(QpState::Init)?)?;
            end
        } else {
            self.add_qp(mode, |ledger| route.create_qp(&queues.init(), ledger))?
        };
        client.recv(DEPTH)?;
        if state == "resolved" {
            return self.hold(Held::Route(route));
        }

        let (client_events, actor) = reporter()?;
        let connection = route.connect(&ConnParams::new(), actor)?;
        self.hold(match state {
            "disconnecting" => Held::ToDisconnect(connection),
            _ => Held::Connection(connection),
        })?;
        let mut request = door.requests.wait()?;
        if state == "rejected" {
            return Ok(request.reject(&[], RejectReason::CONSUMER_DEFINED)?);
        }

        let queues = Queues::new(&*request.device()?, queues.context, DEPTH, 1)?;
        let server = self.add_qp(mode, |ledger| request.create_qp(&queues.init(), ledger))?;
        if state != "sending" {
            server.recv(DEPTH)?;
        }
        if state == "pending" {
            return self.hold(Held::Request(request));
        }

        let (server_events, actor) = reporter()?;
        self.hold(Held::Connection(request.accept(&ConnParams::new(), actor)?))?;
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
