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

use control::{
    Args,
    Control,
    Reply, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use ledger::Mode;
use rdma_cm_rs::{
    device::Registration,
    verbs::*, //
};
use scene::{
    OwnQps,
    Scene, //
};

mod addresses;
#[path = "../common/control.rs"]
mod control;
mod ledger;
mod scene;
mod states;

module! {
    type: Hardware,
    name: "rdma_rs_hardware",
    description: "Tests of rdma_cm_rs on an adapter that misbehaves",
    license: "GPL",
}

/// Polls until `attempt` gives a value.
fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..30_000 {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        fsleep(Delta::from_millis(1));
    }
    Err(ETIMEDOUT)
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
    arrivals: Atomic<u32>,
}

impl Commands {
    /// Runs without the scene's lock, so that two can run at once.
    fn on_latest<'a>(&self, mut command: &'a str, args: &mut Args<'a>) -> Result {
        let (end, cq) = self.scene.lock().latest()?;
        let together = command == "together";
        if together {
            let earlier = self.arrivals.fetch_add(1, Relaxed);
            soon(|| (self.arrivals.load(Relaxed) > (earlier | 1)).then_some(()))?;
            command = args.word()?;
        }
        match command {
            "init" => end.init(),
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

struct Hardware {
    _control: Control<Commands>,
    _client: Registration<OwnQps>,
}

impl kernel::Module for Hardware {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let own = OwnQps::new()?;
        let scene = Scene::new(own.clone())?;
        let commands = Commands {
            scene: KBox::pin_init(new_mutex!(scene), GFP_KERNEL)?,
            arrivals: Atomic::new(0),
        };
        Ok(Self {
            _client: Registration::new(own)?,
            _control: Control::new(c"rdma_rs_hardware", commands)?,
        })
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        ledger::UNLOADING.store(true, Relaxed);
    }
}
