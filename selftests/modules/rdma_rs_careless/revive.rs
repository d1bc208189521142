// SPDX-License-Identifier: GPL-2.0

//! Things that try to outlive their module. Each logs the error that stopped it.

use crate::*;

const PAUSE: Delta = Delta::from_millis(100);

struct Phoenix {
    stage: Arc<Stage>,
    site: Site,
    role: Role,
    /// Set for good by a failure, which drops an unused handler that must not try in its turn.
    rising: Count,
}

fn rise(phoenix: &Arc<Phoenix>) -> Result {
    let theirs = phoenix.clone();
    let (_, handle) = phoenix.site.cast(phoenix.role, move || again(&theirs))?;
    phoenix.stage.keep(handle)
}

fn again(phoenix: &Arc<Phoenix>) {
    fsleep(PAUSE);
    if phoenix.rising.set(1) == 0 {
        match rise(phoenix) {
            Ok(()) => _ = phoenix.rising.set(0),
            Err(error) => pr_info!("{} gave up: {error:?}\n", phoenix.role.kind),
        }
    }
}

pub(crate) fn revive(stage: &Arc<Stage>, host: IpAddr, role: Role) -> Result {
    let phoenix = Phoenix {
        stage: stage.clone(),
        site: Site::new(host)?,
        role,
        rising: Count::new(),
    };
    rise(&Arc::new(phoenix, GFP_KERNEL)?)
}

/// Starts to connect, with queues of its own, and leaves the connection to itself.
pub(crate) fn dial(to: SocketAddr, actor: Actor) -> Result {
    let route = route(None, to)?;
    Queues::of(&route)?
        .connect(route, actor)
        .map(Connection::detach)
}

fn keep_dialling(to: SocketAddr, established: Arc<Count>) -> Result {
    let redialler = Actor::new(move |call| match call {
        Call::Established(..) => _ = established.up(),
        Call::Closing(..) => {
            fsleep(PAUSE);
            if let Err(error) = keep_dialling(to, established.clone()) {
                pr_info!("redialler gave up: {error:?}\n");
                // A client outlasts its revocation, so it has no destructor to try this in.
                if let Err(error) = Actor::new(idle).and_then(Registration::new) {
                    pr_info!("client gave up: {error:?}\n");
                }
            }
        }
        _ => (),
    })?;
    dial(to, redialler)
}

pub(crate) fn redial(stage: &Arc<Stage>, host: IpAddr) -> Result {
    let listener = connections::listen(stage, (host, 0).into(), 1, "accept")?;
    let (established, theirs) = shared(Count::new())?;
    keep_dialling(listener.local_addr().ok_or(EINVAL)?, theirs)?;
    stage.keep(listener)?;
    established.reaches(1)
}
