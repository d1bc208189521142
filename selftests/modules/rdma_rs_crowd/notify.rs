// SPDX-License-Identifier: GPL-2.0

//! A server that closes just after `notify_established`.

use crate::{
    links::{
        self,
        Idle,
        Queues, //
    },
    stage::{
        within,
        Slot, //
    }, //
};
use core::net::{
    IpAddr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        delay::udelay,
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    verbs::*, //
};

type Inbox = Arc<Slot<Id>>;

/// Accepts, and passes the connection's id on.
struct Server(Queues, Inbox);

impl ListenHandler for Server {
    fn request(&mut self, request: ConnectRequest, _: &[u8]) {
        // A failure shows as a timeout.
        if let Ok(connection) = self.0.accept(request, ()) {
            self.1.put(Id::clone(&connection));
            connection.detach();
        }
    }
}

/// A client that never confirms, as if its last message were lost.
struct Silent(Option<ConnectResponse>);

impl ConnectionHandler for Silent {
    fn event(&mut self, _: &Id, event: Event<'_>) {
        if let Event::Response(response, _) = event {
            self.0 = Some(response);
        }
    }
}

fn connect(queues: &Queues, server: SocketAddr, confirm: bool) -> Result<Connection> {
    let mut route = links::route(server)?;
    if confirm {
        return queues.connect(route, ());
    }
    let qp = Qp::new(QpType::Rc, &queues.init(), Arc::new(Idle, GFP_KERNEL)?)?;
    route.use_qp(&qp)?;
    Ok(route.connect(&ConnParams::new(), Silent(None))?)
}

/// Returns the milliseconds that the slowest close took.
pub(crate) fn run(host: IpAddr, rounds: u32) -> Result<i64> {
    let queues = Queues::at(host, 2 * rounds)?;
    let inbox = Arc::new(Slot::new()?, GFP_KERNEL)?;
    let server = Server(queues.clone(), inbox.clone());
    let listener = links::bind(QpType::Rc, host)?.listen(4, server)?;
    let address = listener.local_addr().ok_or(EINVAL)?;

    let mut slowest = 0;
    for round in 0..rounds {
        let client = connect(&queues, address, round % 4 == 0)?;
        within(20, || inbox.get().is_some());
        let accepted = inbox.take().ok_or(ETIMEDOUT)?;

        accepted.notify_established();
        // The close has to fall between the notification and ib_cm's work for it.
        udelay(Delta::from_micros((round % 25 * 20).into()));
        let start = Instant::<Monotonic>::now();
        accepted.close();
        accepted.wait_closed()?;
        client.close();
        client.wait_closed()?;
        slowest = slowest.max(start.elapsed().as_millis());
    }
    Ok(slowest)
}
