// SPDX-License-Identifier: GPL-2.0

//! Keeps the memory of a removed device for as long as a listener's TCP peers can point to it.
//!
//! siw waits five seconds for a peer's request, also after the listener has closed, and then writes
//! to the device. Nothing tells whether there is such a peer. The removal itself is not delayed.

use crate::{
    device::{
        Device,
        WeakDevice, //
    },
    sys::work::Job,
    verbs::Quirks, //
};
use kernel::{
    prelude::*,
    sync::global_lock,
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic,
        Msecs, //
    },
};

/// siw's five seconds, a timer's slack of an eighth, and time for its work item to run.
const HOLD: i64 = 6500;
const INTERVAL: Msecs = 500;

type Moment = Option<Instant<Monotonic>>;

fn is_long_ago(moment: Moment) -> bool {
    moment.is_some_and(|it| it.elapsed().as_millis() >= HOLD)
}

struct Held {
    device: WeakDevice,
    /// When its removal was seen to be over, which has closed every listener on it.
    removed: Moment,
}

struct State {
    /// How many listeners are open that may be on such a device.
    listeners: usize,
    last_closed: Moment,
    held: KVec<Held>,
}

impl State {
    fn is_quiet(&self) -> bool {
        self.listeners == 0 && (self.last_closed.is_none() || is_long_ago(self.last_closed))
    }

    /// Lets go of the devices that no peer points to, and returns whether any is left.
    fn prune(&mut self) -> bool {
        let is_quiet = self.is_quiet();
        self.held.retain(|held| {
            if held.device.holders() == 0 {
                held.removed.get_or_insert_with(Instant::now);
            }
            !is_quiet && !is_long_ago(held.removed)
        });
        !self.held.is_empty()
    }
}

global_lock! {
    // SAFETY: `Lingering::start` initialises it before the first id is made.
    unsafe(uninit) static LINGERING: Mutex<State> = State {
        listeners: 0,
        last_closed: None,
        held: KVec::new(),
    };
}

// SAFETY: `Lingering::start` initialises it, and its drop stops it.
static PRUNE: Job = unsafe { Job::new(prune) };

fn prune() {
    if LINGERING.lock().prune() {
        PRUNE.schedule(INTERVAL);
    }
}

/// Dropping it waits until no device need be held. No listener is open by then.
pub(super) struct Lingering(());

impl Lingering {
    /// # Safety
    ///
    /// Call once, before the rest of this module.
    pub(super) unsafe fn start() -> Self {
        // SAFETY: This runs once, and nothing has locked it yet.
        unsafe { LINGERING.init() };
        // SAFETY: This runs once.
        unsafe { PRUNE.init() };
        Self(())
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        PRUNE.stop();
        while LINGERING.lock().prune() {
            fsleep(Delta::from_millis(50));
        }
        // Nothing frees a static at unload.
        LINGERING.lock().held = KVec::new();
    }
}

/// Notes a listener on `device`, or on all. Returns whether [`closed`] must follow. Sleeps.
pub(super) fn opened(device: Option<&Device>) -> bool {
    let counts = device.is_none_or(|it| Quirks::of(it).is_outlived_by_peers);
    LINGERING.lock().listeners += usize::from(counts);
    counts
}

/// Notes that rdma_cm has destroyed such a listener. Sleeps.
pub(super) fn closed() {
    let mut state = LINGERING.lock();
    state.listeners -= 1;
    state.last_closed = Some(Instant::now());
}

/// Holds `device` if that may be needed. Its removal has begun, or this module is unloading. Sleeps.
pub(super) fn hold(device: &Device) {
    let mut state = LINGERING.lock();
    if !Quirks::of(device).is_outlived_by_peers || state.is_quiet() {
        return;
    }
    let (device, removed) = (WeakDevice::new(device), None);
    match state.held.reserve(1, GFP_KERNEL) {
        Ok(()) => drop(state.held.push_within_capacity(Held { device, removed })),
        // A leak is the lesser harm.
        Err(_) => core::mem::forget(device),
    }
    PRUNE.schedule(INTERVAL);
}
