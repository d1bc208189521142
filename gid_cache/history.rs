// SPDX-License-Identifier: GPL-2.0

//! The log of additions and removals, with the reasons why a GID got its slot.

use super::{
    entry::Origin,
    port::Port,
    Gid,
    GidAttr,
    GidType, //
};
use crate::sys::{
    ring::Ring,
    trace,
    Name, //
};
use core::{
    iter,
    mem, //
};
use kernel::{
    prelude::*,
    time::{
        ClockSource,
        Monotonic, //
    },
};

const CAPACITY: usize = 1024;
const BUCKETS: usize = 256;

/// An addition or a removal.
pub(crate) struct Change {
    /// Nanoseconds since boot.
    pub(crate) time: i64,
    pub(crate) added: bool,
    pub(crate) device: Name<64>,
    pub(crate) port: u32,
    pub(crate) index: u16,
    pub(crate) gid: Gid,
    pub(crate) gid_type: GidType,
    pub(crate) origin: Origin,
    /// The other slot that the same GID last had.
    pub(crate) moved_from: Option<u16>,
    /// The first few empty slots below the one that ib_core chose. Zero is none.
    passed_over: [u16; 4],
    /// The number of the change before it in its bucket.
    earlier: u64,
}

impl Change {
    fn new(added: bool, port: &Port, entry: &GidAttr) -> Self {
        Self {
            time: Monotonic::ktime_get(),
            added,
            device: port.device().name(),
            port: entry.port(),
            // ib_core keeps it in 16 bits too.
            index: entry.index() as u16,
            gid: entry.gid(),
            gid_type: entry.gid_type(),
            origin: entry.origin,
            moved_from: None,
            passed_over: [0; 4],
            earlier: 0,
        }
    }

    /// Changes that concern the same have the same bucket.
    fn bucket(&self) -> usize {
        let name = self.origin.name.as_cstr().to_bytes().iter().copied();
        let bytes = Iterator::chain(self.gid.to_bytes().into_iter(), name);
        bytes.fold(0usize, |sum, byte| {
            sum.wrapping_mul(31).wrapping_add(byte.into())
        }) % BUCKETS
    }

    /// A netdev that is deleted and made again keeps its name, but not its index.
    fn concerns_the_same(&self, other: &Self) -> bool {
        self.gid == other.gid
            && (self.gid_type, self.port) == (other.gid_type, other.port)
            && self.origin.namespace == other.origin.namespace
            && self.origin.name == other.origin.name
            && self.device == other.device
    }

    /// Returns empty slots that ib_core would have chosen first, were they not still referenced.
    pub(crate) fn passed_over(&self) -> impl Iterator<Item = u16> {
        self.passed_over.into_iter().filter(|&slot| slot != 0)
    }
}

/// Changes are numbered from 1.
pub(super) struct History {
    changes: Ring<Change>,
    count: u64,
    /// The number of the last change in each bucket.
    latest: KVec<u64>,
}

impl History {
    /// Makes a history that keeps nothing.
    pub(super) const fn new() -> Self {
        Self {
            changes: Ring::new(),
            count: 0,
            latest: KVec::new(),
        }
    }

    pub(super) fn allocate() -> Result<Self> {
        Ok(Self {
            changes: Ring::with_capacity(CAPACITY)?,
            count: 0,
            latest: KVec::from_elem(0, BUCKETS, GFP_KERNEL)?,
        })
    }

    /// Returns the last change that concerns the same as `change`.
    fn last_like(&self, change: &Change) -> Option<&Change> {
        let get = |number: u64| self.changes.newest((self.count - number) as usize);
        iter::successors(
            get(*self.latest.get(change.bucket())?),
            |it| get(it.earlier),
        )
        .find(|old| old.concerns_the_same(change))
    }

    /// Logs an addition. If ib_core `passed_over` slots to make it, they are still vacant.
    pub(super) fn added(&mut self, port: &Port, entry: &GidAttr, passed_over: bool) {
        let mut change = Change::new(true, port, entry);
        let last = self.last_like(&change);
        let old = last.filter(|old| !old.added && old.index != change.index);
        change.moved_from = old.map(|old| old.index);

        if passed_over {
            // The GID's own old slot comes first, as it explains the move.
            let below = port.default_slots()..entry.index();
            let own = change.moved_from.map(u32::from);
            let others = below.clone().filter(|&slot| Some(slot) != own);
            let slots =
                Iterator::chain(own.filter(|slot| below.contains(slot)).into_iter(), others);
            let vacant = slots.filter(|&slot| port.table.is_vacant(slot));
            for (place, slot) in change.passed_over.iter_mut().zip(vacant) {
                *place = slot as u16;
            }
        }
        self.log(change);
    }

    pub(super) fn removed(&mut self, port: &Port, entry: &GidAttr) {
        self.log(Change::new(false, port, entry));
    }

    fn log(&mut self, mut change: Change) {
        trace::gid_changed(
            change.added,
            &trace::GidEvent {
                device: change.device.as_cstr(),
                port: change.port,
                index: change.index,
                gid: change.gid.to_bytes(),
                gid_type: change.gid_type.to_raw(),
                netdev: change.origin.name.as_cstr(),
                namespace: change.origin.namespace,
            },
        );
        self.count += 1;
        if let Some(latest) = self.latest.get_mut(change.bucket()) {
            change.earlier = mem::replace(latest, self.count);
        }
        self.changes.push(change);
    }

    /// Returns the changes, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }
}
