// SPDX-License-Identifier: GPL-2.0

//! Tests of remote memory access, in safe Rust, with both ends of each connection in this module.
//!
//! `IP` is a local address, which picks the device. `KIND` says what that is: `rxe`, `siw`, or for
//! an adapter `dma`, `moving` or `merging`.
//!
//! | Command | Effect |
//! |---|---|
//! | `run KIND IP CASE` | Runs a case, and checks that every buffer has come back |
//! | `hold KIND IP busy`, `hold KIND IP idle` | Keeps connections open, busy with every kind of request or with none |
//! | `progress` | Prints how many rounds the slowest kind has made |
//! | `use` | Makes and uses one of each object, on the idle connection |
//! | `revoke` | Exposes a buffer there, drops the exposure and waits for the buffer |
//! | `release` | Drops what is held, and checks that every buffer comes back |
//! | `arena KIND IP`, `race SEED STEPS`, `finish` | Set up, run in this task, and check `race.rs` |
//! | `events`, `stall MILLISECONDS` | See `events.rs` |

#![forbid(unsafe_code)]

use control::{
    Args,
    Control,
    Reply, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use rdma_cm_rs::{
    device::Registration,
    verbs::*, //
};
use {
    job::*,
    rig::*, //
};

/// Ends a case with its line in the log.
macro_rules! check {
    ($condition:expr) => {
        if !$condition {
            pr_err!(
                "failed: {}:{}: {}\n",
                file!(),
                line!(),
                stringify!($condition)
            );
            return Err(rdma_cm_rs::compat::EBADMSG);
        }
    };
}

mod backlog;
mod bad_peer;
mod busy;
#[path = "../common/control.rs"]
mod control;
mod direct;
mod events;
mod exposures;
mod job;
mod keys;
mod lists;
mod messages;
mod race;
mod rig;
mod sharing;
mod transfers;

module! {
    type: Rma,
    name: "rdma_rs_rma",
    description: "Tests of rdma_cm_rs's remote memory access",
    license: "GPL",
}

/// Polls until `attempt` gives a value.
#[track_caller]
fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..20_000 {
        if let Some(value) = attempt() {
            return Ok(value);
        }
        fsleep(Delta::from_millis(1));
    }
    let place = core::panic::Location::caller();
    pr_err!(
        "failed: {}:{}: it did not happen\n",
        place.file(),
        place.line()
    );
    Err(ETIMEDOUT)
}

/// Returns the error of a refused request, whose buffer has thereby come back.
fn refusal<T>(result: Result<T, PostError<Job>>) -> Option<Error> {
    let PostError { error, buffer, .. } = result.err()?;
    drop(buffer.back());
    Some(error)
}

fn run(rig: &Rig, case: &str) -> Result {
    (match case {
        "mapped_once" => messages::mapped_once,
        "segments" => messages::segments,
        "inline" => messages::inline,
        "unsignalled" => messages::unsignalled,
        "bad_messages" => messages::refused,
        "write_to" => messages::write_to,
        "empty" => messages::empty,
        "long" => messages::long,
        "not_siw" => messages::not_siw,
        "filled" => lists::filled,
        "exposed" => lists::exposed,
        "long_read" => lists::long_read,
        "too_early" => lists::too_early,
        "wrapped" => keys::wrapped,
        "replaced" => keys::replaced,
        "atomic" => keys::atomic,
        "fenced" => keys::fenced,
        "write_only" => keys::write_only,
        "read_alone" => keys::read_alone,
        "read_in_company" => keys::read_in_company,
        "read_in_softirq" => keys::read_in_softirq,
        "company_comes" => keys::company_comes,
        "no_pool" => keys::no_pool,
        "oldest_first" => backlog::oldest_first,
        "sizes" => transfers::sizes,
        "tables" => transfers::tables,
        "room" => transfers::room,
        "depth_zero" => transfers::depth_zero,
        "bad_transfers" => transfers::refused,
        "broken_chain" => transfers::broken_chain,
        "after_write" => direct::after_write,
        "pair_room" => direct::room,
        "read_into" => direct::read_into,
        "broken_pair" => direct::broken_pair,
        "local" => exposures::local,
        "remote" => exposures::remote,
        "outlives" => exposures::outlives,
        "forgotten" => exposures::forgotten,
        "bad_exposures" => exposures::refused,
        "stale_key" => bad_peer::stale_key,
        "past_the_end" => bad_peer::past_the_end,
        "wrong_access" => bad_peer::wrong_access,
        "twice" => bad_peer::invalidates_twice,
        "foreign" => bad_peer::invalidates_foreign,
        "vanishes" => bad_peer::vanishes,
        "keeps_writing" => bad_peer::keeps_writing,
        "slow_reader" => bad_peer::reads_slowly,
        "cq_pool" => sharing::cq_pool,
        "srq" => sharing::srq,
        "srq_limit" => sharing::srq_limit,
        "bad_srq" => sharing::refused,
        _ => return Err(EINVAL),
    })(rig)
}

struct Commands {
    held: Pin<KBox<Mutex<Option<busy::Held>>>>,
    race: Pin<KBox<Mutex<Option<Arc<race::Race>>>>>,
    events: Arc<events::Diary>,
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        match args.word()? {
            "run" => {
                let rig = Rig::new(args.parse()?, args.parse()?)?;
                let result = run(&rig, args.word()?);
                result.and(rig.finish())?;
            }
            "hold" => {
                let rig = Rig::new(args.parse()?, args.parse()?)?;
                *self.held.lock() = Some(busy::Held::new(rig, args.word()? == "busy")?);
            }
            "progress" => {
                let rounds = self.held.lock().as_ref().ok_or(ENOENT)?.progress();
                reply.line(fmt!("{rounds}"));
            }
            "use" => self.held.lock().as_ref().ok_or(ENOENT)?.use_everything()?,
            "revoke" => self.held.lock().as_ref().ok_or(ENOENT)?.revoke()?,
            "release" => self
                .held
                .lock()
                .take()
                .map_or(Ok(()), busy::Held::release)?,
            "arena" => {
                *self.race.lock() = Some(race::Race::new(Rig::new(args.parse()?, args.parse()?)?)?)
            }
            "race" => {
                let race = self.race.lock().clone().ok_or(ENOENT)?;
                race.run(args.parse()?, args.parse()?)?;
            }
            "finish" => self.race.lock().take().ok_or(ENOENT)?.finish()?,
            "events" => self.events.print(reply),
            "stall" => self.events.stall(args.parse()?),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}

struct Rma {
    _control: Control<Commands>,
    _client: Registration<events::Watcher>,
}

impl kernel::Module for Rma {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let events = events::Diary::new()?;
        let _client = Registration::new(events::Watcher(events.clone()))?;
        let held = KBox::pin_init(new_mutex!(None), GFP_KERNEL)?;
        let race = KBox::pin_init(new_mutex!(None), GFP_KERNEL)?;
        Ok(Self {
            _control: Control::new(c"rdma_rs_rma", Commands { held, race, events })?,
            _client,
        })
    }
}
