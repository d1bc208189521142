// SPDX-License-Identifier: GPL-2.0

//! Callbacks that are held up on purpose.

use crate::{
    role::{
        Cue,
        Role,
        Site, //
    },
    stage::{
        within,
        Handle,
        Slot,
        Stage, //
    }, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// How many seconds a callback waits for what the test is about to bring about.
const PATIENCE: i64 = 20;

struct Duel {
    handles: [Slot<Handle>; 2],
    cues: [Slot<Cue>; 2],
    ready: AtomicFlag,
    arrived: Atomic<u32>,
    dropped: Atomic<u32>,
    /// How many saw both drops return while they were still in their callbacks.
    unhindered: Atomic<u32>,
}

/// Waits until the other side has got here too.
fn meet(count: &Atomic<u32>) -> bool {
    count.add(1, Relaxed);
    within(PATIENCE, || count.load(Relaxed) == 2)
}

impl Duel {
    fn fight(&self, other: usize) {
        within(PATIENCE, || self.ready.load(Relaxed));
        self.cues.iter().filter_map(Slot::take).for_each(Cue::give);
        let met = meet(&self.arrived);
        drop(self.handles[other].take());
        if met && meet(&self.dropped) {
            self.unhindered.add(1, Relaxed);
        }
    }
}

/// Both handlers are gone.
impl Drop for Duel {
    fn drop(&mut self) {
        pr_info!("duel: unhindered={}.\n", self.unhindered.load(Relaxed));
    }
}

/// The first of the two to act cues the other. One of them must act when the device goes.
pub(crate) fn duel(host: IpAddr, roles: [Role; 2]) -> Result {
    let site = Site::new(host)?;
    let duel = Duel {
        handles: [Slot::new()?, Slot::new()?],
        cues: [Slot::new()?, Slot::new()?],
        ready: AtomicFlag::new(false),
        arrived: Atomic::new(0),
        dropped: Atomic::new(0),
        unhindered: Atomic::new(0),
    };
    let duel = Arc::new(duel, GFP_KERNEL)?;
    for (side, role) in roles.into_iter().enumerate() {
        let shared = duel.clone();
        let (handle, cue) = site.cast(role, move || shared.fight(1 - side))?;
        duel.handles[side].put(handle);
        duel.cues[side].put(cue);
    }
    duel.ready.store(true, Relaxed);
    Ok(())
}

pub(crate) fn stall(stage: &Arc<Stage>, host: IpAddr, role: Role) -> Result {
    let shared = stage.clone();
    let (handle, cue) = Site::new(host)?.cast(role, move || {
        shared.stalled.add(1, Relaxed);
        within(PATIENCE, || shared.resumed.load(Relaxed));
        shared.stalled.add(-1, Relaxed);
    })?;
    cue.give();
    stage.keep(handle)
}
