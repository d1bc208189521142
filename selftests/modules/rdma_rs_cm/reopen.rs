// SPDX-License-Identifier: GPL-2.0

//! A callback that drops a listener and a registration, which end slowly, and makes both again.

use crate::*;

fn slow() -> Result<Actor> {
    Actor::new(|call| {
        if let Call::Closing(..) | Call::Remove(_) = call {
            fsleep(Delta::from_millis(100));
        }
    })
}

/// `reopen ADDRESS PEER`: prints how listening and registering again went, once PEER had a route.
pub(crate) fn reopen(args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (address, peer): (SocketAddr, _) = (args.parse()?, args.parse()?);
    let listen = move || endpoint(QpType::Rc)?.bind(address)?.listen(1, slow()?);
    let register = || Registration::new(slow()?);
    let (listener, registration) = (listen()?, register()?);
    let (outcome, theirs) = shared(Bag::new()?)?;
    endpoint(QpType::Rc)?.resolve_then(None, peer, PATIENCE, move |_route| {
        drop(listener);
        let listener = listen();
        drop(registration);
        let _ = theirs.put((listener, register()));
    })?;
    let (listener, registration) = outcome.wait()?;
    reply.line(fmt!(
        "{:?} {:?}",
        listener.map(drop),
        registration.map(drop)
    ));
    Ok(())
}
