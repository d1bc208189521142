// SPDX-License-Identifier: GPL-2.0

//! A consumer in safe Rust that accounts for every buffer, for an adapter that misbehaves.
//!
//! `IP` is a local address, which picks the device. `CONTEXT` is `softirq`, `workqueue`, `unbound`
//! or `direct`.
//!
//! | Command | Effect |
//! |---|---|
//! | `new` | Drops everything, and counts from zero |
//! | `open IP CONTEXT STATE` | Adds ids and queue pairs that stay in a state of `states.rs` |
//! | `disconnect` | Disconnects what was opened as `disconnecting` |
//! | `close` | Closes everything, and does not wait |
//! | `report` | Prints the counts |
//! | `qp IP CONTEXT MODE` | Adds a deep queue pair in RESET, with a mode of `ledger.rs` |
//! | `init`, `error`, `recv N`, `send N [immediate]`, `poll` | Act on the latest queue pair |
//! | `together recv N`, `together poll` | Likewise, once a second task has asked for it too |
//! | `reply IP`, `keep IP`, `use` | See `addresses.rs` |

#![forbid(unsafe_code)]

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod addresses;
mod ledger;
mod scene;
mod states;

use harness::*;
use ledger::*;
use scene::*;

module! {
    type: TestModule,
    name: "rdma_rs_hardware",
    description: "Tests of rdma_cm_rs on an adapter that misbehaves",
    license: "GPL",
}

fn poll_context(args: &mut Args<'_>) -> Result<PollContext> {
    match args.word()? {
        "softirq" => Ok(PollContext::Softirq),
        "workqueue" => Ok(PollContext::Workqueue),
        "unbound" => Ok(PollContext::UnboundWorkqueue),
        "direct" => Ok(PollContext::Direct),
        _ => Err(EINVAL),
    }
}

struct Commands {
    scene: Pin<KBox<Mutex<Scene>>>,
    arrivals: Count,
    _client: Registration<Actor>,
}

impl Commands {
    fn new() -> Result<Self> {
        let (own, theirs) = shared(Bag::new()?)?;
        let client = Actor::new(move |call| {
            if let Call::Remove(device) = call {
                close_on(&theirs, device);
            }
        })?;
        Ok(Self {
            scene: KBox::pin_init(new_mutex!(Scene::new(own)?), GFP_KERNEL)?,
            arrivals: Count::new(),
            _client: Registration::new(client)?,
        })
    }

    /// Runs without the scene's lock, so that two can run at once.
    fn on_latest<'a>(&self, mut command: &'a str, args: &mut Args<'a>) -> Result {
        let (end, cq) = self.scene.lock().latest()?;
        let together = command == "together";
        if together {
            let earlier = self.arrivals.up();
            self.arrivals.reaches((earlier | 1) + 1)?;
            command = args.word()?;
        }
        match command {
            "init" => initialise(&end.qp),
            "error" => end.qp.modify(&QpAttr::new(QpState::Error)),
            "recv" => end.recv(args.parse()?),
            "send" => end.send(args.parse()?, args.next() == Some("immediate")),
            "poll" => {
                let cq = cq.ok_or(ENOENT)?;
                soon(|| {
                    let polled = cq.poll(u16::MAX).map(drop);
                    (!together || end.is_settled()).then_some(polled)
                })?
            }
            _ => Err(EINVAL),
        }
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let command = args.word()?;
        let mut scene = self.scene.lock();
        match command {
            "new" => scene.renew()?,
            "open" => scene.open(args.parse()?, poll_context(args)?, args.word()?)?,
            "disconnect" => scene.disconnect()?,
            "close" => scene.close(),
            "report" => scene.report(reply),
            "qp" => scene.deep_qp(args.parse()?, poll_context(args)?, args.parse::<Mode>()?)?,
            "reply" => addresses::reply(args.parse()?)?,
            "keep" => scene.address = Some(addresses::Kept::new(args.parse()?)?),
            "use" => scene.address.take().ok_or(ENOENT)?.use_stale(reply)?,
            _ => {
                drop(scene);
                self.on_latest(command, args)?;
            }
        }
        Ok(())
    }
}

impl Drop for Commands {
    fn drop(&mut self) {
        UNLOADING.up();
    }
}
