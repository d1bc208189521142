// SPDX-License-Identifier: GPL-2.0

//! Many connections whose handlers all misbehave when they close.
//!
//! Both ends of a pair count as connections. No handle of theirs is left with the module, so only
//! the device's removal or the module's unloading closes them.

use crate::{
    control::Args,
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
    Ipv4Addr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use rdma_cm_rs::{
    cm::*,
    compat::ECONNREFUSED,
    gid_cache::Subscription,
    verbs::QpType, //
};

const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// How many pairs may be in their handshake. More would overrun the receive queue of QP 1.
const WINDOW: u32 = 16;

#[derive(Default)]
struct Habits {
    /// Wait for the listener to close, which it does only once every handler waits.
    wait: bool,
    /// Drop a subscription, another connection, and now and then a listener.
    drop: bool,
    /// Dial again, and again when that closes.
    reconnect: bool,
}

struct Tally {
    made: Atomic<u32>,
    established: Atomic<u32>,
    closing: Atomic<u32>,
    /// How many handlers were closing when the listener's stopped waiting for them.
    together: Atomic<u32>,
    waited: Atomic<u32>,
    gave_up: Atomic<u32>,
}

struct Crowd {
    size: u32,
    habits: Habits,
    tally: Tally,
    /// Present while the connections are being made.
    queues: Slot<Queues>,
    /// On the wildcard address, so that it outlasts the device. Its own handler drops it.
    listener: Slot<Listener>,
}

/// The last handler is gone.
impl Drop for Crowd {
    fn drop(&mut self) {
        let tally = &self.tally;
        pr_info!(
            "crowd: closed={} together={} waited={} gave_up={}.\n",
            tally.closing.load(Relaxed),
            tally.together.load(Relaxed),
            tally.waited.load(Relaxed),
            tally.gave_up.load(Relaxed)
        );
    }
}

/// Where the crowd's listener is.
#[derive(Clone)]
struct Venue {
    id: Id,
    address: SocketAddr,
}

struct Member {
    crowd: Arc<Crowd>,
    venue: Venue,
    listener: Option<Listener>,
    _subscription: Option<Subscription>,
    _neighbour: Option<Connection>,
}

impl Member {
    fn new(crowd: &Arc<Crowd>, venue: &Venue, neighbour: Option<Connection>) -> Result<Self> {
        let drops = crowd.habits.drop;
        let listens = drops && crowd.tally.made.fetch_add(1, Relaxed) % 8 == 0;
        let listen = || links::bind(QpType::Rc, ANY)?.listen(1, Idle);
        Ok(Self {
            crowd: crowd.clone(),
            venue: venue.clone(),
            listener: listens.then(listen).transpose()?,
            _subscription: drops.then(|| Subscription::new(Idle)).transpose()?,
            _neighbour: neighbour,
        })
    }

    fn closing(&mut self) {
        let (habits, tally) = (&self.crowd.habits, &self.crowd.tally);
        tally.closing.add(1, Relaxed);
        self.venue.id.close();
        if habits.wait && self.venue.id.wait_closed().is_ok() {
            tally.waited.add(1, Relaxed);
        }
        self.listener = None;
        if habits.reconnect {
            Caller(self.crowd.clone(), self.venue.address).call();
        }
    }
}

impl ConnectionHandler for Member {
    fn event(&mut self, _: &Id, event: Event<'_>) {
        match event {
            Event::Established(_) => self.crowd.tally.established.add(1, Relaxed),
            Event::Closing(_) => self.closing(),
            _ => (),
        }
    }
}

/// A member that tries to come back, until a call fails.
struct Caller(Arc<Crowd>, SocketAddr);

impl Caller {
    fn call(&self) {
        if links::dial(self.1, Self(self.0.clone(), self.1)).is_err() {
            self.0.tally.gave_up.add(1, Relaxed);
        }
    }
}

impl ConnectionHandler for Caller {
    fn event(&mut self, _: &Id, event: Event<'_>) {
        if let Event::Closing(_) = event {
            self.call();
        }
    }
}

struct Door(Arc<Crowd>, Venue);

impl Door {
    fn admit(&self, request: ConnectRequest) -> Result {
        let queues = self.0.queues.get().ok_or(ECONNREFUSED)?;
        let member = Member::new(&self.0, &self.1, None)?;
        queues.accept(request, member).map(Connection::detach)
    }
}

impl ListenHandler for Door {
    fn request(&mut self, request: ConnectRequest, _: &[u8]) {
        // A failure shows as a connection that is not established.
        let _ = self.admit(request);
    }

    fn event(&mut self, _: &Id, event: Event<'_>) {
        let (Event::Closing(_), crowd) = (event, &self.0) else {
            return;
        };
        if crowd.habits.wait {
            let closing = || crowd.tally.closing.load(Relaxed);
            within(60, || closing() == crowd.size);
            crowd.tally.together.store(closing(), Relaxed);
            // Long enough for the log to explain the wait.
            fsleep(Delta::from_millis(1500));
            pr_info!("the listener leaves\n");
        }
        drop(crowd.listener.take());
    }
}

fn connect_all(crowd: &Arc<Crowd>, venue: &Venue, queues: &Queues) -> Result {
    let reached = |count| {
        within(20, || crowd.tally.established.load(Relaxed) >= count)
            .then_some(())
            .ok_or(ETIMEDOUT)
    };
    let mut last: Option<Connection> = None;
    for pair in 0..crowd.size / 2 {
        reached(2 * pair.saturating_sub(WINDOW))?;
        let neighbour = last.take_if(|_| crowd.habits.drop);
        let member = Member::new(crowd, venue, neighbour)?;
        let connection = queues.connect(links::route(venue.address)?, member)?;
        if let Some(unowned) = last.replace(connection) {
            unowned.detach();
        }
    }
    last.ok_or(EINVAL)?.detach();
    reached(crowd.size)
}

/// Opens `size` connections, an even number, with the habits that `words` name.
pub(crate) fn gather(host: IpAddr, size: u32, words: &mut Args<'_>) -> Result {
    let mut habits = Habits::default();
    for word in words {
        match word {
            "wait" => habits.wait = true,
            "drop" => habits.drop = true,
            "reconnect" => habits.reconnect = true,
            _ => return Err(EINVAL),
        }
    }
    let crowd = Crowd {
        size,
        habits,
        tally: Tally {
            made: Atomic::new(0),
            established: Atomic::new(0),
            closing: Atomic::new(0),
            together: Atomic::new(0),
            waited: Atomic::new(0),
            gave_up: Atomic::new(0),
        },
        queues: Slot::new()?,
        listener: Slot::new()?,
    };
    let crowd = Arc::new(crowd, GFP_KERNEL)?;
    let queues = Queues::at(host, size)?;

    let bound = links::bind(QpType::Rc, ANY)?;
    let venue = Venue {
        id: Id::clone(&bound),
        address: (host, bound.local_addr().ok_or(EINVAL)?.port()).into(),
    };
    let door = Door(crowd.clone(), venue.clone());
    crowd.listener.put(bound.listen(4 * WINDOW, door)?);

    crowd.queues.put(queues.clone());
    let result = connect_all(&crowd, &venue, &queues);
    crowd.queues.take();
    result
}
