// SPDX-License-Identifier: GPL-2.0

//! Things that try to outlive their module. Each logs the error that stopped it.

use crate::{
    links::{
        self,
        Idle,
        Queues, //
    },
    role::{
        Role,
        Site, //
    },
    stage::{
        within,
        Stage, //
    }, //
};
use core::net::{
    IpAddr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Full,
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
    device::Registration,
    verbs::QpType, //
};

const PAUSE: Delta = Delta::from_millis(100);

struct Phoenix {
    stage: Arc<Stage>,
    site: Site,
    role: Role,
    /// Set for good by a failure, which drops an unused handler that must not try in its turn.
    rising: AtomicFlag,
}

fn rise(phoenix: &Arc<Phoenix>) -> Result {
    let shared = phoenix.clone();
    let (handle, _) = phoenix.site.cast(phoenix.role, move || again(&shared))?;
    phoenix.stage.keep(handle)
}

fn again(phoenix: &Arc<Phoenix>) {
    fsleep(PAUSE);
    if !phoenix.rising.xchg(true, Full) {
        match rise(phoenix) {
            Ok(()) => phoenix.rising.store(false, Relaxed),
            Err(error) => pr_info!("{:?} gave up: {error:?}\n", phoenix.role.kind),
        }
    }
}

pub(crate) fn revive(stage: &Arc<Stage>, host: IpAddr, role: Role) -> Result {
    let phoenix = Phoenix {
        stage: stage.clone(),
        site: Site::new(host)?,
        role,
        rising: AtomicFlag::new(false),
    };
    rise(&Arc::new(phoenix, GFP_KERNEL)?)
}

#[derive(Clone)]
struct Redialler {
    server: SocketAddr,
    established: Arc<AtomicFlag>,
}

impl ConnectionHandler for Redialler {
    fn event(&mut self, _: &Id, event: Event<'_>) {
        match event {
            Event::Established(_) => self.established.store(true, Relaxed),
            Event::Closing(_) => {
                fsleep(PAUSE);
                if let Err(error) = links::dial(self.server, self.clone()) {
                    pr_info!("Redialler gave up: {error:?}\n");
                    // A client outlasts its revocation, so it has no destructor to try this in.
                    if let Err(error) = Registration::new(Idle) {
                        pr_info!("Client gave up: {error:?}\n");
                    }
                }
            }
            _ => (),
        }
    }
}

struct Server(Queues);

impl ListenHandler for Server {
    fn request(&mut self, request: ConnectRequest, _: &[u8]) {
        // A failure shows as a connection that is not established.
        let _ = self.0.accept(request, ()).map(Connection::detach);
    }
}

pub(crate) fn redial(stage: &Stage, host: IpAddr) -> Result {
    let listener = links::bind(QpType::Rc, host)?.listen(1, Server(Queues::at(host, 1)?))?;
    let client = Redialler {
        server: listener.local_addr().ok_or(EINVAL)?,
        established: Arc::new(AtomicFlag::new(false), GFP_KERNEL)?,
    };
    stage.keep(listener)?;
    links::dial(client.server, client.clone())?;
    let established = within(20, || client.established.load(Relaxed));
    established.then_some(()).ok_or(ETIMEDOUT)
}
