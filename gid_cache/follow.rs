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
        count_alike,
        Row,
        Snapshot, //
    },
    GidAttr,
};
use crate::{
    compat::synchronize_rcu,
    device::{
        Device,
        DeviceRef, //
    },
    sys::{
        work::Job,
        Name, //
    },
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        global_lock,
        rcu,
        Arc, //
    },
    task::might_sleep,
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
    /// The ports of each.
    devices: KVec<KVVec<Port>>,
    snapshot: Snapshot,
    journal: Journal,
}

impl State {
    const EMPTY: Self = Self {
        devices: KVec::new(),
        snapshot: Snapshot::new(),
        journal: Journal {
            history: History::new(),
            listeners: KVec::new(),
        },
    };

    /// Scans each port for which `cause` gives one, of the devices that are `meant`.
    fn scan(&mut self, meant: impl Fn(&[Port]) -> bool, cause: impl Fn(&Port) -> Option<Cause>) {
        for ports in self.devices.iter().filter(|ports| meant(ports)) {
            // ib_core gives all the ports at once.
            let mut snapshot = None;
            for port in ports.iter() {
                let Some(cause) = cause(port) else { continue };
                let result = match next_addition(port, cause) {
                    Some(index) => self.journal.add(port, index, false).map(|()| true),
                    None => snapshot
                        .get_or_insert_with(|| self.snapshot.take(port.device()))
                        .and_then(|()| self.journal.merge(port, self.snapshot.of(port), cause)),
                };
                port.set_behind(result.is_err());
                // ib_core reloads a silent table by deleting and adding each entry, and the scan may
                // have fallen between the two.
                if result.is_err() || (result == Ok(true) && port.is_silent()) {
                    port.request_scan(RETRY);
                }
            }
        }
    }

    fn scan_silent(&mut self) {
        self.scan(|_| true, |port| port.is_silent().then_some(Cause::Doubt));
    }

    /// Returns every entry, by device, port and slot.
    fn entries(&mut self) -> Result<KVVec<ARef<GidAttr>>> {
        self.scan_silent();
        let ports = || self.devices.iter().flatten();
        let count = ports().map(|port| port.table.iter(&rcu::read_lock()).count());
        let mut entries = KVVec::with_capacity(count.sum(), GFP_KERNEL)?;
        for port in ports() {
            for entry in port.table.iter(&rcu::read_lock()) {
                entries.push_within_capacity(entry.into())?;
            }
        }
        Ok(entries)
    }
}

fn are_of(ports: &[Port], device: &Device) -> bool {
    ports.first().is_some_and(|port| port.device() == device)
}

/// Returns the first vacant slot that is not for a default GID, if an event has just filled it.
///
/// Nothing else is then compared. Each addition has an event of its own, under the table's mutex. So
/// if the event of a deletion finds one here, that of the addition follows and compares everything.
fn next_addition(port: &Port, cause: Cause) -> Option<u32> {
    if cause != Cause::Event {
        return None;
    }
    let index = port.table.first_vacant(port.default_slots())?;
    let key = port.core_get(index).ok()?.key();
    // A GID that is still in another slot has moved, and its deletion comes first.
    let is_new = port.table.find(&key, &rcu::read_lock()).is_none();
    is_new.then_some(index)
}

global_lock! {
    // SAFETY: `start` initialises it.
    unsafe(uninit) static STATE: Mutex<State> = State::EMPTY;
}

// SAFETY: `start` initialises it, and `stop` stops it.
static CATCH_UP: Job = unsafe { Job::new(catch_up) };

fn catch_up() {
    // Each request is taken before the snapshot that serves it.
    let wanted = |ports: &[Port]| ports.iter().filter(|it| it.take_scan_request()).count() > 0;
    STATE.lock().scan(wanted, |_| Some(Cause::Doubt));
}

impl Journal {
    fn tell(&self, added: bool, entry: &GidAttr) {
        for listener in self.listeners.iter() {
            listener.clone().changed(added, entry);
        }
    }

    fn removed(&mut self, port: &Port, entry: &GidAttr) {
        self.history.removed(port, entry);
        self.tell(false, entry);
    }

    /// Removes the entries in `slots`, and tells whether there were any.
    #[inline(never)]
    fn clear(&mut self, port: &Port, slots: Range<u32>) -> bool {
        let guard = rcu::read_lock();
        let mut changed = false;
        for entry in port.table.range(slots, &guard) {
            // SAFETY: By the invariants of `State`.
            unsafe { port.table.remove(entry.index()) };
            self.removed(port, entry);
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
        let (mut position, guard) = (0, rcu::read_lock());
        loop {
            if cause == Cause::Event {
                let alike = count_alike(&rows[position..], port.table.slots(next), next);
                (position, next) = (position + alike, next + alike as u32);
            }
            let Some(row) = rows.get(position) else { break };
            let index = row.index();
            changed |= self.clear(port, next..index);
            next = index.saturating_add(1);
            let same =
                |entry| (cause == Cause::Event && row.resembles(entry)) || port.confirms(entry);
            if !port.table.get(index, &guard)?.is_some_and(same) {
                self.clear(port, index..next);
                first_new = first_new.min(position);
            }
            position += 1;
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
    let mut ports = KVVec::with_capacity(device.ports().count(), GFP_KERNEL)?;
    for number in device.ports() {
        // SAFETY: By the safety requirements.
        ports.push_within_capacity(unsafe { Port::new(device, number, &CATCH_UP) }?)?;
    }

    let mut state = STATE.lock();
    state.snapshot.reserve(device)?;
    state.devices.push(ports, GFP_KERNEL)?;
    for port in state.devices.last().into_iter().flatten() {
        // SAFETY: By the invariants of `State`. The vector never grows, and `remove_device` waits
        // before it frees that.
        unsafe { port.publish() };
    }
    Ok(())
}

/// Makes every entry of `device` stale, and forgets its ports. Waits for no holder.
pub(super) fn remove_device(device: &Device) {
    let mut state = STATE.lock();
    let at = state.devices.iter().position(|ports| are_of(ports, device));
    let Some(ports) = at.and_then(|at| state.devices.remove(at).ok()) else {
        return;
    };
    for port in ports.iter() {
        // SAFETY: By the invariants of `State`.
        unsafe { port.withdraw() };
        // A reader that has the port must not take an emptied table for ib_core's, so they stay in it.
        for entry in port.table.iter(&rcu::read_lock()) {
            entry.make_stale();
            state.journal.removed(port, entry);
        }
    }
    drop(state);
    synchronize_rcu();
}

/// Scans every port of `device`, even one that an earlier scan has caught up.
pub(super) fn scan_device(device: &Device) {
    let meant = |ports: &[Port]| are_of(ports, device);
    STATE.lock().scan(meant, |_| Some(Cause::Doubt));
}

/// Follows an event of `device`. `changed` is the port whose GIDs it says have changed.
pub(super) fn update(device: &Device, changed: Option<u32>) {
    let meant = |ports: &[Port]| are_of(ports, device);
    STATE.lock().scan(meant, |port| match port.is_exact() {
        true => (changed == Some(port.number())).then_some(Cause::Event),
        false => Some(Cause::Doubt),
    });
}

/// Returns every entry, and calls `then` before any further change is made.
fn with_entries(then: impl FnOnce(&mut State) -> Result) -> Result<KVVec<ARef<GidAttr>>> {
    let mut state = STATE.lock();
    let entries = state.entries()?;
    then(&mut state).map(|()| entries)
}

/// Returns every entry, and tells `listener` of each change from then on.
pub(super) fn listen(listener: Arc<dyn Listener>) -> Result<KVVec<ARef<GidAttr>>> {
    with_entries(|state| Ok(state.journal.listeners.push(listener, GFP_KERNEL)?))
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

/// Calls `visit` for every entry, with the name of its device, until that returns false.
///
/// Changes go on meanwhile, so an entry may be stale by its turn. Sleeps.
pub(crate) fn for_each_entry(mut visit: impl FnMut(&Name<64>, &GidAttr) -> bool) -> Result {
    let mut devices = KVec::new();
    let entries = with_entries(|state| {
        for device in state
            .devices
            .iter()
            .flat_map(|it| it.first())
            .map(Port::device)
        {
            devices.push((device.index(), device.name()), GFP_KERNEL)?;
        }
        Ok(())
    })?;
    let mut entries = entries.iter().peekable();
    for (index, name) in &devices {
        while let Some(entry) = entries.next_if(|it| it.device_index() == *index) {
            might_sleep();
            if !visit(name, entry) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Returns every device, once the cache has caught up with unannounced changes. Sleeps.
pub(crate) fn devices() -> Result<KVVec<DeviceRef>> {
    let mut state = STATE.lock();
    state.scan_silent();
    let mut all = KVVec::with_capacity(state.devices.len(), GFP_KERNEL)?;
    for port in state.devices.iter().filter_map(|ports| ports.first()) {
        if let Ok(device) = port.device().try_get() {
            all.push_within_capacity(device)?;
        }
    }
    Ok(all)
}

/// Calls `visit` for every change in the history, oldest first. Sleeps.
pub(crate) fn for_each_change(visit: impl FnMut(&Change)) {
    let mut state = STATE.lock();
    state.scan_silent();
    state.journal.history.iter().for_each(visit);
}
