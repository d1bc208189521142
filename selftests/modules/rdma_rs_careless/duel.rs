// SPDX-License-Identifier: GPL-2.0

//! Callbacks that are held up on purpose.

use crate::*;

struct Duel {
    handles: [Bag<Handle>; 2],
    cues: Bag<Cue>,
    ready: Count,
    arrived: Count,
    dropped: Count,
    /// How many saw both drops return while they were still in their callbacks.
    unhindered: Count,
}

/// Waits until the other side has got here too.
fn meet(count: &Count) -> bool {
    count.up();
    count.reaches(2).is_ok()
}

impl Duel {
    fn fight(&self, other: usize) {
        let _ = self.ready.reaches(1);
        self.cues.take_all().into_iter().for_each(Cue::give);
        let met = meet(&self.arrived);
        drop(self.handles[other].take());
        self.unhindered.add(met && meet(&self.dropped));
    }
}

/// Both handlers are gone.
impl Drop for Duel {
    fn drop(&mut self) {
        pr_info!("duel: unhindered={}.\n", self.unhindered);
    }
}

/// The first of the two to act cues the other. One of them must act when the device goes.
pub(crate) fn duel(host: IpAddr, roles: [Role; 2]) -> Result {
    let site = Site::new(host)?;
    let duel = Duel {
        handles: [Bag::new()?, Bag::new()?],
        cues: Bag::new()?,
        ready: Count::new(),
        arrived: Count::new(),
        dropped: Count::new(),
        unhindered: Count::new(),
    };
    let duel = Arc::new(duel, GFP_KERNEL)?;
    for (side, role) in roles.into_iter().enumerate() {
        let theirs = duel.clone();
        let (cue, handle) = site.cast(role, move || theirs.fight(1 - side))?;
        duel.handles[side].put(handle)?;
        duel.cues.put(cue)?;
    }
    duel.ready.up();
    Ok(())
}

pub(crate) fn stall(stage: &Arc<Stage>, host: IpAddr, role: Role) -> Result {
    let theirs = stage.clone();
    let (cue, handle) = Site::new(host)?.cast(role, move || {
        theirs.stalled.up();
        let _ = theirs.resumed.reaches(1);
        theirs.stalled.down();
    })?;
    cue.give();
    stage.keep(handle)
}
