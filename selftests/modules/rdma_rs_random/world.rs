// SPDX-License-Identifier: GPL-2.0

//! What the calls share: the dice, the pools and the counts.

use crate::{
    objects::MOVES,
    pool::Pools,
    *, //
};
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// Where the script keeps its devices.
const HOSTS: [Ipv4Addr; 3] = [
    Ipv4Addr::new(192, 0, 2, 1),
    Ipv4Addr::new(198, 51, 100, 1),
    Ipv4Addr::new(203, 0, 113, 1),
];

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) made: Count,
    succeeded: Count,
}

impl Tally {
    pub(crate) fn note(&self, succeeded: bool) {
        self.made.up();
        self.succeeded.add(succeeded);
    }
}

/// Every handler holds it, so its drop shows that they are all gone.
pub(crate) struct World {
    dice: Atomic<u64>,
    pub(crate) pools: Pools,
    pub(crate) calls: [Tally; CALLS.len()],
    pub(crate) callbacks: [Tally; CALLBACKS.len()],
    pub(crate) moves: [Tally; MOVES.len()],
    /// Buffers that came back with other bytes than they should have.
    pub(crate) garbled: Count,
    /// Buffers that were posted, less those that came back.
    pub(crate) buffers: Count,
    pub(crate) runners: Count,
    /// A callback is waiting for something to close. Two might wait for each other.
    pub(crate) waiting: Count,
    /// A destructor is making a call. One inside another could overflow the stack.
    pub(crate) destructing: Count,
    pub(crate) stopped: Count,
    pub(crate) exited: Count,
}

impl World {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let world = Self {
            dice: Atomic::new(0),
            pools: Pools::new()?,
            calls: core::array::from_fn(|_| Tally::default()),
            callbacks: Default::default(),
            moves: Default::default(),
            garbled: Count::new(),
            buffers: Count::new(),
            runners: Count::new(),
            waiting: Count::new(),
            destructing: Count::new(),
            stopped: Count::new(),
            exited: Count::new(),
        };
        Ok(Arc::new(world, GFP_KERNEL)?)
    }

    pub(crate) fn seed(&self, seed: u32) {
        self.dice.store(u64::from(seed) << 32, Relaxed);
    }

    /// Returns a random number below `limit`, or 0. It is a hash of a counter. Any context.
    pub(crate) fn below(&self, limit: usize) -> usize {
        let mut bits = self.dice.fetch_add(1, Relaxed);
        for _ in 0..3 {
            bits = (bits ^ (bits >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        (((bits >> 32) * limit as u64) >> 32) as usize
    }

    pub(crate) fn one_in(&self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn host(&self) -> IpAddr {
        self.pick(&HOSTS).into()
    }

    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, &Tally)> {
        let calls = CALLS.iter().map(|call| call.name).zip(&self.calls);
        let moves = MOVES.iter().map(|(name, ..)| *name).zip(&self.moves);
        let callbacks = CALLBACKS.into_iter().zip(&self.callbacks);
        Iterator::chain(Iterator::chain(calls, moves), callbacks)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for (name, count) in self.counts() {
            pr_info!("count {name} {} {}\n", count.made, count.succeeded);
        }
        let (out, garbled) = (&self.buffers, &self.garbled);
        pr_info!("ended with {out} buffers out and {garbled} garbled\n");
    }
}
