// SPDX-License-Identifier: GPL-2.0

//! Tests of remote memory access, in safe Rust but for `foreign.rs`, with both ends of each connection in this module.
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

#![deny(unsafe_code)]

#[macro_use]
#[path = "../harness/mod.rs"]
mod harness;

mod backlog;
mod bad_peer;
mod busy;
mod commands;
mod ending;
mod events;
mod exposures;
#[allow(unsafe_code)]
mod foreign;
mod keys;
mod lists;
mod messages;
mod prepared;
mod race;
mod sharing;
mod transfers;

use harness::*;

module! {
    type: TestModule,
    name: "rdma_rs_rma",
    description: "Tests of rdma_cm_rs's remote memory access",
    license: "GPL",
}

fn run(rig: &Rig, case: &str) -> Result {
    (match case {
        "mapped_once" => messages::mapped_once,
        "segments" => messages::segments,
        "inline" => messages::inline,
        "unsignalled" => messages::unsignalled,
        "bad_messages" => messages::refused,
        "write_immediate" => messages::write_immediate,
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
        "several" => transfers::several,
        "requests" => prepared::requests,
        "pair" => prepared::write_and_send,
        "pair_room" => prepared::room,
        "any_context" => prepared::atomic,
        "broken_pair" => prepared::broken_pair,
        "foreign_pages" => foreign::pages,
        "unstarted" => ending::unstarted,
        "own_answer" => ending::own_answer,
        "answered" => commands::answered,
        "own_messages" => commands::own_messages,
        "old_key" => commands::old_key,
        "overtaken" => commands::overtaken,
        "bad_commands" => commands::refused,
        "unanswered" => commands::unanswered,
        "broken_command" => commands::broken,
        "disconnect" => ending::disconnect,
        "drained" => ending::drained,
        "handler_runs" => ending::handler_runs,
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
    held: Bag<Arc<busy::Held>>,
    race: Bag<Arc<race::Race>>,
    diary: Arc<events::Diary>,
    _client: Registration<events::Watcher>,
}

impl Commands {
    fn new() -> Result<Self> {
        let (events, stall) = (Bag::new()?, Count::new());
        let (diary, theirs) = shared(events::Diary { events, stall })?;
        Ok(Self {
            held: Bag::new()?,
            race: Bag::new()?,
            diary,
            _client: Registration::new(events::Watcher(theirs))?,
        })
    }
}

impl control::Handler for Commands {
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result {
        let new_rig = |args: &mut Args<'_>| Rig::new(args.parse()?, args.parse()?);
        match args.word()? {
            "run" => {
                let rig = new_rig(args)?;
                let result = run(&rig, args.word()?);
                result.and(rig.books.balance())?;
            }
            "hold" => {
                let held = busy::Held::new(new_rig(args)?, args.has("busy"))?;
                self.held.put(Arc::new(held, GFP_KERNEL)?)?;
            }
            "progress" => reply.line(fmt!("{}", self.held.newest()?.progress())),
            "use" => self.held.newest()?.use_everything()?,
            "revoke" => self.held.newest()?.revoke()?,
            "release" => self.held.take().map_or(Ok(()), busy::Held::release)?,
            "arena" => self.race.put(race::Race::new(new_rig(args)?)?)?,
            "race" => self.race.newest()?.run(args.parse()?, args.parse()?)?,
            "finish" => self.race.take().ok_or(ENOENT)?.finish()?,
            "events" => {
                for (device, event) in self.diary.events.take_all() {
                    reply.line(fmt!("{device} {event:?}"));
                }
            }
            "stall" => _ = self.diary.stall.set(args.parse()?),
            _ => return Err(EINVAL),
        }
        Ok(())
    }
}
