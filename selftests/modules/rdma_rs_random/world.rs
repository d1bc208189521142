// SPDX-License-Identifier: GPL-2.0

//! What the calls share: the dice, the pools and the counts.

use crate::{
    calls::CALLS,
    handlers::CALLBACKS,
    objects::MOVES,
    pool::Pools, //
};
use core::net::{
    IpAddr,
    Ipv4Addr, //
};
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

/// Where the script keeps its devices.
const HOSTS: [Ipv4Addr; 3] = [
    Ipv4Addr::new(192, 0, 2, 1),
    Ipv4Addr::new(198, 51, 100, 1),
    Ipv4Addr::new(203, 0, 113, 1),
];

pub(crate) struct Count {
    pub(crate) made: Atomic<u32>,
    succeeded: Atomic<u32>,
}

impl Count {
    fn new() -> Self {
        Self {
            made: Atomic::new(0),
            succeeded: Atomic::new(0),
        }
    }

    pub(crate) fn note(&self, succeeded: bool) {
        self.made.add(1, Relaxed);
        self.succeeded.add(succeeded.into(), Relaxed);
    }
}

/// Every handler holds it, so its drop shows that they are all gone.
pub(crate) struct World {
    dice: Atomic<u64>,
    pub(crate) pools: Pools,
    pub(crate) calls: [Count; CALLS.len()],
    pub(crate) callbacks: [Count; CALLBACKS.len()],
    pub(crate) moves: [Count; MOVES.len()],
    /// Buffers that came back with other bytes than they should have.
    pub(crate) garbled: Atomic<u32>,
    /// Buffers that were posted, less those that came back.
    pub(crate) buffers: Atomic<i32>,
    pub(crate) runners: Atomic<u32>,
    /// A callback is waiting for something to close. Two might wait for each other.
    pub(crate) waiting: AtomicFlag,
    /// A destructor is making a call. One inside another could overflow the stack.
    pub(crate) destructing: AtomicFlag,
    pub(crate) stopped: AtomicFlag,
    pub(crate) exited: AtomicFlag,
}

impl World {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let world = Self {
            dice: Atomic::new(0),
            pools: Pools::new()?,
            calls: core::array::from_fn(|_| Count::new()),
            callbacks: core::array::from_fn(|_| Count::new()),
            moves: core::array::from_fn(|_| Count::new()),
            garbled: Atomic::new(0),
            buffers: Atomic::new(0),
            runners: Atomic::new(0),
            waiting: AtomicFlag::new(false),
            destructing: AtomicFlag::new(false),
            stopped: AtomicFlag::new(false),
            exited: AtomicFlag::new(false),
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

    pub(crate) fn counts(&self) -> impl Iterator<Item = (&'static str, &Count)> {
        let calls = CALLS.iter().map(|call| call.name).zip(&self.calls);
        let moves = MOVES.iter().map(|(name, ..)| *name).zip(&self.moves);
        let callbacks = CALLBACKS.into_iter().zip(&self.callbacks);
        Iterator::chain(Iterator::chain(calls, moves), callbacks)
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for (name, count) in self.counts() {
            let (made, succeeded) = (count.made.load(Relaxed), count.succeeded.load(Relaxed));
            pr_info!("count {name} {made} {succeeded}\n");
        }
        let (out, garbled) = (self.buffers.load(Relaxed), self.garbled.load(Relaxed));
        pr_info!("ended with {out} buffers out and {garbled} garbled\n");
    }
}
