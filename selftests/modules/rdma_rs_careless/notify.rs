// SPDX-License-Identifier: GPL-2.0

//! A server that closes just after `notify_established`.

use crate::*;

/// Connects as a client that never confirms, as if its last message were lost.
fn connect_silently(queues: &Queues, mut route: RouteResolved) -> Result<Connection> {
    let qp = Qp::new(QpType::Rc, &queues.init(), Actor::arc(idle)?)?;
    route.use_qp(&qp)?;
    let responses = Bag::new()?;
    let silent = Actor::new(move |call| {
        if let Call::Response(response, _) = call {
            let _ = responses.put(response);
        }
    })?;
    Ok(route.connect(&ConnParams::new(), silent)?)
}

/// Returns the milliseconds that the slowest close took.
pub(crate) fn run(host: IpAddr, rounds: u32) -> Result<i64> {
    let (queues, door) = (Queues::at(host, 2 * rounds)?, Door::new(host)?);
    let mut slowest = 0;
    for round in 0..rounds {
        let client = match round % 4 {
            0 => queues.connect(door.route()?, Actor::new(idle)?)?,
            _ => connect_silently(&queues, door.route()?)?,
        };
        let accepted = queues.accept(door.requests.wait()?, Actor::new(idle)?)?;
        // Then the client has the response, or has confirmed it, in some rounds and not in others.
        fsleep(Delta::from_millis((round % 3).into()));

        accepted.notify_established();
        // The close has to fall between the notification and ib_cm's work for it.
        udelay(Delta::from_micros((round % 25 * 20).into()));
        let start = Instant::<Monotonic>::now();
        for end in [accepted, client] {
            end.close();
            end.wait_closed()?;
        }
        slowest = slowest.max(start.elapsed().as_millis());
    }
    Ok(slowest)
}
