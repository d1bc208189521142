// SPDX-License-Identifier: GPL-2.0

//! A callback that drops a listener and a registration, which end slowly, and makes both again.

use core::net::SocketAddr;

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Completion,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
};
use rdma_cm_rs::{
    cm::{
        ConnectRequest,
        Event,
        Id,
        ListenHandler,
        Listener, //
    },
    device::{
        Client,
        Device,
        DeviceRef,
        Registration, //
    },
};

use crate::{
    control::{
        Args,
        Reply, //
    },
    world::{
        endpoint,
        TIMEOUT, //
    },
};

const LINGER: Delta = Delta::from_millis(100);

struct Slow;

impl ListenHandler for Slow {
    fn request(&mut self, _request: ConnectRequest, _private_data: &[u8]) {}

    fn event(&mut self, _id: &Id, _event: Event<'_>) {
        fsleep(LINGER);
    }
}

impl Client for Slow {
    type Data = ();
    const NAME: &'static CStr = c"slow";

    fn add(&self, _device: &DeviceRef) -> Result<Arc<()>> {
        Ok(Arc::new((), GFP_KERNEL)?)
    }

    fn remove(&self, _device: &Device, _data: Arc<()>) {
        fsleep(LINGER);
    }
}

fn listen(addr: SocketAddr) -> Result<Listener> {
    endpoint("rc")?.bind(addr)?.listen(1, Slow)
}

#[pin_data]
struct Outcome {
    #[pin]
    again: Mutex<(Result<Listener>, Result<Registration<Slow>>)>,
    #[pin]
    known: Completion,
}

/// `reopen ADDRESS PEER`: prints how listening and registering again went, once PEER had a route.
pub(crate) fn reopen(args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (addr, peer): (SocketAddr, _) = (args.parse()?, args.parse()?);
    let (listener, registration) = (listen(addr)?, Registration::new(Slow)?);
    let outcome: Arc<Outcome> = Arc::pin_init(
        pin_init!(Outcome {
            again <- new_mutex!((Err(EAGAIN), Err(EAGAIN))),
            known <- Completion::new(),
        }),
        GFP_KERNEL,
    )?;
    let theirs = outcome.clone();
    endpoint("rc")?.resolve_then(None, peer, TIMEOUT, move |_route| {
        drop(listener);
        let listener = listen(addr);
        drop(registration);
        let registration = Registration::new(Slow);
        *theirs.again.lock() = (listener, registration);
        theirs.known.complete_all();
    })?;
    outcome.known.wait_for_completion();
    let (listener, registration) =
        core::mem::replace(&mut *outcome.again.lock(), (Err(EAGAIN), Err(EAGAIN)));
    reply.line(fmt!(
        "{:?} {:?}",
        listener.map(drop),
        registration.map(drop)
    ));
    Ok(())
}
