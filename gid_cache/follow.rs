// SPDX-License-Identifier: GPL-2.0

//! The one writer: brings the tables in line with ib_core's, and reports each change.
//!
//! [`STATE`] is taken inside ib_core's event dispatch, so under its table mutex and RTNL. Nothing
//! that waits for any of these may run under it.

use super::{
    history::{
        Change,
        History, //
    },
    port::Port,
    snapshot::{
        Row,
        Snapshot, //
    },
    GidAttr,
};
use crate::{
    device::Device,
    sys::work::Job, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        global_lock,
        rcu::{
            self,
            Guard, //
        },
        Arc,
    },
    time::Msecs,
};

/// How long to wait for memory before the next try.
pub(super) const RETRY: Msecs = 100;

/// Hears of every change, under [`STATE`] and in atomic context.
pub(super) trait Listener: Send + Sync {
    fn changed(self: Arc<Self>, added: bool, entry: &GidAttr);
}

struct Journal {
    history: History,
    listeners: KVec<Arc<dyn Listener>>,
}

/// Why a port is scanned.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// ib_core has just made a change, and no earlier one was missed.
    Event,
    /// Anything may have happened.
    Doubt,
}

/// # Invariants
///
/// The only one is in [`STATE`], and so is the only `Journal`: who has either exclusively is the
/// only writer of all tables and of the port map.
struct State {
    ports: KVec<KBox<Port>>,
    snapshot: Snapshot,
    journal: Journal,
}

impl State {
    const EMPTY: Self = Self {
        ports: KVec::new(),
        snapshot: Snapshot::new(),
        journal: Journal {
            history: History::new(),
            listeners: KVec::new(),
        },
    };

    /// Scans each port for which `cause` gives one.
    fn scan(&mut self, cause: impl Fn(&Port) -> Option<Cause>) {
        for port in self.ports.iter() {
            let Some(cause) = cause(port) else { continue };
            let rows = self.snapshot.take(port);
            let result = rows.and_then(|rows| self.journal.merge(port, rows, cause));
            port.set_behind(result.is_err());
            // ib_core reloads a silent table by deleting and adding each entry, and the scan may
            // have fallen between the two.
            if result.is_err() || (result == Ok(true) && port.is_silent()) {
                port.request_scan(RETRY);
            }
        }
    }

    fn scan_silent(&mut self) {
        self.scan(|port| port.is_silent().then_some(Cause::Doubt));
    }

    fn for_each_entry(&self, mut visit: impl FnMut(&Device, &GidAttr, &Guard)) {
        for port in self.ports.iter() {
            let guard = rcu::read_lock();
            for entry in port.table.iter(&guard) {
                visit(port.device(), entry, &guard);
            }
        }
    }
}

global_lock! {
    // SAFETY: `start` initialises it.
    unsafe(uninit) static STATE: Mutex<State> = State::EMPTY;
}

// SAFETY: `start` initialises it, and `stop` stops it.
static CATCH_UP: Job = unsafe { Job::new(catch_up) };

fn catch_up() {
    let wanted = |port: &Port| port.take_scan_request().then_some(Cause::Doubt);
    STATE.lock().scan(wanted);
}

impl Journal {
    fn tell(&self, added: bool, entry: &GidAttr) {
        for listener in self.listeners.iter() {
            listener.clone().changed(added, entry);
        }
    }

    /// Removes the entries in `slots`, and tells whether there were any.
    #[inline(never)]
    fn clear(&mut self, port: &Port, slots: Range<u32>) -> bool {
        let guard = rcu::read_lock();
        let mut changed = false;
        for entry in port.table.range(slots, &guard) {
            // SAFETY: By the invariants of `State`.
            unsafe { port.table.remove(entry.index()) };
            self.history.removed(port, entry);
            self.tell(false, entry);
            changed = true;
        }
        changed
    }

    /// Copies a slot of ib_core's into a vacant one of ours.
    fn add(&mut self, port: &Port, index: u32, passed_over: bool) -> Result {
        // Allocate first: a reference that is held while sleeping can move other GIDs.
        let memory = KBox::new_uninit(GFP_KERNEL)?;
        let guard = rcu::read_lock();
        let attr = port.core_get(index).ok();
        // SAFETY: The entry goes into this port's table.
        let Some(entry) = attr.and_then(|attr| unsafe { GidAttr::copy_of(&attr, port) }) else {
            // It is gone again, which brings an event or another scan.
            return Ok(());
        };
        // SAFETY: By the invariants of `State`.
        let entry = unsafe { port.table.insert(KBox::write(memory, entry), &guard) }?;
        self.history.added(port, entry, passed_over);
        self.tell(true, entry);
        Ok(())
    }

    /// Makes the table equal to `rows`, and tells whether it differed. Only additions can fail.
    fn merge(&mut self, port: &Port, rows: &[Row], cause: Cause) -> Result<bool> {
        let (mut next, mut changed, mut first_new) = (0, false, rows.len());
        let guard = rcu::read_lock();
        for (position, row) in rows.iter().enumerate() {
            let index = row.index();
            if index != next {
                changed |= self.clear(port, next..index);
            }
            next = index.saturating_add(1);
            let same =
                |entry| (cause == Cause::Event && row.resembles(entry)) || port.confirms(entry);
            if !port.table.get(index, &guard)?.is_some_and(same) {
                self.clear(port, index..next);
                first_new = first_new.min(position);
            }
        }
        drop(guard);
        changed |= self.clear(port, next..u32::MAX);

        for (position, row) in rows.iter().enumerate().skip(first_new) {
            if port.table.is_vacant(row.index()) {
                // Right after an event, a gap below is a slot that ib_core passed over.
                let gap = position != row.index() as usize;
                self.add(port, row.index(), gap && cause == Cause::Event)?;
                changed = true;
            }
        }
        // An event that seems to change nothing may have swapped an entry for its look-alike.
        if cause == Cause::Event && !changed {
            return self.merge(port, rows, Cause::Doubt);
        }
        Ok(changed)
    }
}

/// # Safety
///
/// Call once, before the rest of this module, and call [`stop`] after the rest.
pub(super) unsafe fn start() -> Result {
    // SAFETY: By the safety requirements.
    unsafe { STATE.init() };
    // SAFETY: By the safety requirements.
    unsafe { CATCH_UP.init() };
    STATE.lock().journal.history = History::allocate()?;
    Ok(())
}

/// Frees what is left once every device is removed.
pub(super) fn stop() {
    CATCH_UP.stop();
    *STATE.lock() = State::EMPTY;
}

/// Publishes the ports of `device`, as empty and behind.
///
/// # Safety
///
/// After success, [`remove_device`] returns before the device finishes unregistering.
pub(super) unsafe fn add_device(device: &Device) -> Result {
    let mut ports = KVec::new();
    for number in device.ports() {
        // SAFETY: By the safety requirements.
        let port = unsafe { Port::new(device, number, &CATCH_UP) }?;
        ports.push(KBox::new(port, GFP_KERNEL)?, GFP_KERNEL)?;
    }

    let mut state = STATE.lock();
    state.snapshot.reserve(device)?;
    state.ports.reserve(ports.len(), GFP_KERNEL)?;
    let first = state.ports.len();
    for port in ports {
        // The room is reserved.
        let _ = state.ports.push_within_capacity(port);
    }
    for port in state.ports.iter().skip(first) {
        // SAFETY: By the invariants of `State`. `remove_device` waits before it frees the box.
        unsafe { port.publish() };
    }
    Ok(())
}

/// Makes every entry of `device` stale, and forgets its ports. Waits for no holder.
pub(super) fn remove_device(device: &Device) {
    for port in STATE
        .lock()
        .ports
        .iter()
        .filter(|port| port.device() == device)
    {
        // SAFETY: By the invariants of `State`.
        unsafe { port.withdraw() };
    }
    // A reader that already has a port must not take its emptied table for ib_core's.
    rcu::synchronize_rcu();
    loop {
        let mut state = STATE.lock();
        let at = state.ports.iter().position(|port| port.device() == device);
        let Some(port) = at.and_then(|at| state.ports.remove(at).ok()) else {
            return;
        };
        state.journal.clear(&port, 0..u32::MAX);
        drop(state);
        // Entries led to the port too.
        rcu::synchronize_rcu();
    }
}

/// Scans every port of `device`, even one that an earlier scan has caught up.
pub(super) fn scan_device(device: &Device) {
    let doubt = |port: &Port| (port.device() == device).then_some(Cause::Doubt);
    STATE.lock().scan(doubt);
}

/// Follows an event of `device`. `changed` is the port whose GIDs it says have changed.
pub(super) fn update(device: &Device, changed: Option<u32>) {
    STATE.lock().scan(|port| {
        if port.device() != device {
            None
        } else if !port.is_exact() {
            Some(Cause::Doubt)
        } else {
            (changed == Some(port.number())).then_some(Cause::Event)
        }
    });
}

/// Returns every entry, and calls `then` before any further change is made.
fn with_entries(then: impl FnOnce(&mut Journal) -> Result) -> Result<KVVec<ARef<GidAttr>>> {
    let mut state = STATE.lock();
    state.scan_silent();
    let mut count = 0;
    state.for_each_entry(|_, _, _| count += 1);
    let mut entries = KVVec::with_capacity(count, GFP_KERNEL)?;
    state.for_each_entry(|_, entry, _| {
        // The room is reserved.
        let _ = entries.push_within_capacity(entry.into());
    });
    then(&mut state.journal)?;
    Ok(entries)
}

/// Returns every entry, and tells `listener` of each change from then on.
pub(super) fn listen(listener: Arc<dyn Listener>) -> Result<KVVec<ARef<GidAttr>>> {
    with_entries(|journal| Ok(journal.listeners.push(listener, GFP_KERNEL)?))
}

/// Returns every entry, and calls `reset` before any further change is made.
pub(super) fn relisten(reset: impl FnOnce()) -> Result<KVVec<ARef<GidAttr>>> {
    with_entries(|_| {
        reset();
        Ok(())
    })
}

pub(super) fn unlisten(listener: &dyn Listener) {
    let listeners = &mut STATE.lock().journal.listeners;
    listeners.retain(|other| !core::ptr::addr_eq(&**other, listener));
}

/// Calls `visit` for every entry of every device. Sleeps.
pub(crate) fn for_each_entry(visit: impl FnMut(&Device, &GidAttr, &Guard)) {
    let mut state = STATE.lock();
    state.scan_silent();
    state.for_each_entry(visit);
}

/// Calls `visit` for every change in the history, oldest first. Sleeps.
pub(crate) fn for_each_change(visit: impl FnMut(&Change)) {
    let mut state = STATE.lock();
    state.scan_silent();
    state.journal.history.iter().for_each(visit);
}
