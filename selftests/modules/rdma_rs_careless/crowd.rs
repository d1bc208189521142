// SPDX-License-Identifier: GPL-2.0

//! Many connections whose handlers all misbehave when they close.
//!
//! Both ends of a pair count as connections. No handle of theirs is left with the module, so only
//! the device's removal or the module's unloading closes them.

use crate::*;

const ANY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// How many pairs may be in their handshake. More would overrun the receive queue of QP 1.
const WINDOW: u32 = 16;

#[derive(Default)]
struct Tally {
    made: Count,
    established: Count,
    closing: Count,
    /// How many handlers were closing when the listener's stopped waiting for them.
    together: Count,
    waited: Count,
    gave_up: Count,
}

/// The last handler is gone.
impl Drop for Tally {
    fn drop(&mut self) {
        let Self {
            closing,
            together,
            waited,
            gave_up,
            ..
        } = &*self;
        pr_info!(
            "crowd: closed={closing} together={together} waited={waited} gave_up={gave_up}.\n"
        );
    }
}

struct Crowd {
    size: u32,
    /// Members wait for the listener to close, which it does only once every one of them waits.
    waits: bool,
    /// Members drop a subscription, another connection, and now and then a listener.
    drops: bool,
    /// Members dial again, and again when that closes.
    reconnects: bool,
    tally: Tally,
    /// Present while the connections are being made.
    queues: Bag<Queues>,
    /// On the wildcard address, so that it outlasts the device. Its own handler drops it.
    listener: Bag<Listener>,
    venue: Id,
    address: SocketAddr,
}

/// Tries to come back, until a call fails.
fn call_again(crowd: &Arc<Crowd>) {
    let theirs = crowd.clone();
    let caller = Actor::new(move |call| {
        if let Call::Closing(..) = call {
            call_again(&theirs);
        }
    });
    let dialled = caller.and_then(|caller| revive::dial(crowd.address, caller));
    crowd.tally.gave_up.add(dialled.is_err());
}

fn member(crowd: &Arc<Crowd>, neighbour: Option<Connection>) -> Result<Actor> {
    let (crowd, listener) = (crowd.clone(), Bag::new()?);
    if crowd.drops && crowd.tally.made.up() % 8 == 0 {
        listener.put(bind(ANY)?.listen(1, Actor::new(idle)?)?)?;
    }
    let subscribe = || Subscription::new(Actor::new(idle)?);
    let subscription = crowd.drops.then(subscribe).transpose()?;
    Actor::new(move |call| {
        let _dropped_with_it = (&subscription, &neighbour);
        crowd
            .tally
            .established
            .add(matches!(call, Call::Established(..)));
        if let Call::Closing(..) = call {
            crowd.tally.closing.up();
            crowd.venue.close();
            crowd
                .tally
                .waited
                .add(crowd.waits && crowd.venue.wait_closed().is_ok());
            drop(listener.take());
            if crowd.reconnects {
                call_again(&crowd);
            }
        }
    })
}

fn admit(crowd: &Arc<Crowd>, request: ConnectRequest) -> Result {
    let connection = crowd.queues.newest()?.accept(request, member(crowd, None)?);
    connection.map(Connection::detach)
}

fn leave(crowd: &Crowd) {
    if crowd.waits {
        let _ = crowd.tally.closing.reaches(crowd.size);
        crowd.tally.together.set(crowd.tally.closing.get());
        // Long enough for the log to explain the wait.
        fsleep(Delta::from_millis(1500));
        pr_info!("the listener leaves\n");
    }
    drop(crowd.listener.take());
}

fn connect_all(crowd: &Arc<Crowd>) -> Result {
    let (queues, established) = (crowd.queues.newest()?, &crowd.tally.established);
    let mut last: Option<Connection> = None;
    for pair in 0..crowd.size / 2 {
        established.reaches(2 * pair.saturating_sub(WINDOW))?;
        let member = member(crowd, last.take_if(|_| crowd.drops))?;
        let connection = queues.connect(route(None, crowd.address)?, member)?;
        if let Some(unowned) = last.replace(connection) {
            unowned.detach();
        }
    }
    last.ok_or(EINVAL)?.detach();
    established.reaches(crowd.size)
}

/// Opens `size` connections, an even number.
pub(crate) fn gather(host: IpAddr, size: u32, habits: &Args<'_>) -> Result {
    let bound = bind(ANY)?;
    let (crowd, theirs) = shared(Crowd {
        size,
        waits: habits.has("wait"),
        drops: habits.has("drop"),
        reconnects: habits.has("reconnect"),
        tally: Tally::default(),
        queues: Bag::new()?,
        listener: Bag::new()?,
        venue: Id::clone(&bound),
        address: (host, bound.local_addr().ok_or(EINVAL)?.port()).into(),
    })?;
    let door = Actor::new(move |call| match call {
        // A failure shows as a connection that is not established.
        Call::Request(request, _) => _ = admit(&theirs, request),
        Call::Closing(..) => leave(&theirs),
        _ => (),
    })?;
    crowd.queues.put(Queues::at(host, size)?)?;
    crowd.listener.put(bound.listen(4 * WINDOW, door)?)?;
    let result = connect_all(&crowd);
    crowd.queues.take();
    result
}
