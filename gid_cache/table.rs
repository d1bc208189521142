// SPDX-License-Identifier: GPL-2.0

//! One port's slots and their two hash indexes. Readers need only the RCU read lock.

use super::{
    Gid,
    GidAttr,
    Key, //
};
use crate::sys::{
    bindings,
    rcu::{
        Chain,
        RcuPtr, //
    },
};
use core::{
    ops::Range,
    sync::atomic::{
        AtomicU32,
        AtomicUsize,
        Ordering, //
    },
};
use kernel::{
    prelude::*,
    sync::rcu::{
        self,
        Guard, //
    },
};

/// Hashed by GID and netdev, so that one GID on many netdevs makes no long chain.
struct ByKey;

impl Chain for ByKey {
    type Node = GidAttr;

    #[inline(always)]
    fn next(entry: &GidAttr) -> &RcuPtr<GidAttr> {
        &entry.next_by_key
    }
}

/// Hashed by GID alone.
struct ByGid;

impl Chain for ByGid {
    type Node = GidAttr;

    #[inline(always)]
    fn next(entry: &GidAttr) -> &RcuPtr<GidAttr> {
        &entry.next_by_gid
    }
}

struct Bucket {
    by_key: RcuPtr<GidAttr>,
    by_gid: RcuPtr<GidAttr>,
}

/// # Invariants
///
/// - An entry in a slot is also in one chain of each kind, and the table owns one count of it.
/// - Chains are sorted by slot, so the lowest match comes first.
/// - `buckets` has more than `mask` items.
pub(crate) struct Table {
    slots: KVVec<RcuPtr<GidAttr>>,
    buckets: KVVec<Bucket>,
    mask: usize,
    /// Keeps a tenant from choosing addresses that collide.
    seed: [u64; 2],
    /// No slot from here on was ever used.
    end: AtomicUsize,
    /// Where [`Table::first_vacant`] can start.
    filled_below: AtomicU32,
}

fn filled<T>(len: usize, make: impl Fn() -> T) -> Result<KVVec<T>> {
    let mut items = KVVec::with_capacity(len, GFP_KERNEL)?;
    for _ in 0..len {
        items.push_within_capacity(make())?;
    }
    Ok(items)
}

fn random() -> u64 {
    // SAFETY: It has no preconditions.
    unsafe { bindings::get_random_u64() }
}

impl Table {
    pub(super) fn new(len: usize) -> Result<Self> {
        let buckets = len.checked_next_power_of_two().ok_or(EINVAL)?;
        Ok(Self {
            slots: filled(len, RcuPtr::null)?,
            buckets: filled(buckets, || Bucket {
                by_key: RcuPtr::null(),
                by_gid: RcuPtr::null(),
            })?,
            mask: buckets - 1,
            seed: [random(), random()],
            end: AtomicUsize::new(0),
            filled_below: AtomicU32::new(0),
        })
    }

    #[inline(always)]
    fn bucket(&self, gid: &Gid, netdev: usize) -> &Bucket {
        const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

        let [low, high] = gid.words();
        let product =
            u128::from(low ^ self.seed[0] ^ netdev as u64) * u128::from(high ^ self.seed[1]);
        // Addresses differ in few bits. The second product spreads those whatever the seed is.
        let hash = ((product >> 64) as u64 ^ product as u64).wrapping_mul(SPREAD) >> 48;
        // SAFETY: By the type invariants.
        unsafe { self.buckets.get_unchecked(hash as usize & self.mask) }
    }

    pub(super) fn len(&self) -> u32 {
        self.slots.len() as u32
    }

    /// Returns what is in a slot, or `EINVAL` if there is no such slot.
    #[inline(always)]
    pub(crate) fn get<'g>(&self, index: u32, guard: &'g Guard) -> Result<Option<&'g GidAttr>> {
        Ok(self.slots.get(index as usize).ok_or(EINVAL)?.get(guard))
    }

    /// Returns the lowest entry that `key` finds.
    #[inline(always)]
    pub(crate) fn find<'g>(&self, key: &Key, guard: &'g Guard) -> Option<&'g GidAttr> {
        let bucket = self.bucket(&key.gid, key.netdev);
        let test = |entry: &GidAttr| key.finds(&entry.key);
        if key.netdev == 0 {
            ByGid::find(&bucket.by_gid, guard, test)
        } else {
            ByKey::find(&bucket.by_key, guard, test)
        }
    }

    /// Returns the lowest entry of `gid` that `filter` accepts.
    pub(super) fn find_by_filter<'g>(
        &self,
        gid: &Gid,
        mut filter: impl FnMut(&GidAttr) -> bool,
        guard: &'g Guard,
    ) -> Option<&'g GidAttr> {
        let test = |entry: &GidAttr| entry.gid() == *gid && filter(entry);
        ByGid::find(&self.bucket(gid, 0).by_gid, guard, test)
    }

    /// Returns the entries in the order of their slots.
    pub(crate) fn iter<'g>(&'g self, guard: &'g Guard) -> impl Iterator<Item = &'g GidAttr> {
        self.range(0..u32::MAX, guard)
    }

    /// Returns the entries in `slots`, in order.
    pub(super) fn range<'g>(
        &'g self,
        slots: Range<u32>,
        guard: &'g Guard,
    ) -> impl Iterator<Item = &'g GidAttr> {
        let end = self.end.load(Ordering::Relaxed).min(slots.end as usize);
        let used = self
            .slots
            .get(slots.start as usize..end)
            .unwrap_or_default();
        used.iter().filter_map(|slot| slot.get(guard))
    }

    /// Returns the slots from `first` on.
    pub(super) fn slots(&self, first: u32) -> &[RcuPtr<GidAttr>] {
        self.slots.get(first as usize..).unwrap_or_default()
    }

    /// Returns the lowest empty slot from `first` on. Only the writer calls this, always with one `first`.
    pub(super) fn first_vacant(&self, first: u32) -> Option<u32> {
        let first = first.max(self.filled_below.load(Ordering::Relaxed));
        let vacant = first + self.slots(first).iter().position(RcuPtr::is_null)? as u32;
        self.filled_below.store(vacant, Ordering::Relaxed);
        Some(vacant)
    }

    /// Tells whether slot `index` exists and is empty.
    pub(super) fn is_vacant(&self, index: u32) -> bool {
        self.slots.get(index as usize).is_some_and(RcuPtr::is_null)
    }

    /// Publishes `entry`, or fails with `EINVAL` unless its slot is vacant.
    ///
    /// # Safety
    ///
    /// No other writer runs.
    pub(super) unsafe fn insert<'g>(
        &self,
        entry: KBox<GidAttr>,
        _guard: &'g Guard,
    ) -> Result<&'g GidAttr> {
        let index = entry.index() as usize;
        let slot = self
            .slots
            .get(index)
            .filter(|it| it.is_null())
            .ok_or(EINVAL)?;
        // The entry's first count becomes the table's, and lasts a grace period beyond `remove`.
        let entry = &*KBox::leak(entry);
        let before = |other: &GidAttr| other.index() > entry.index();
        let key = &entry.key;

        self.end.fetch_max(index + 1, Ordering::Relaxed);
        // SAFETY: See above.
        unsafe { slot.set(Some(entry)) };
        // SAFETY: See above. The entry is new, and no other writer runs.
        unsafe { ByKey::link(&self.bucket(&key.gid, key.netdev).by_key, entry, before) };
        // SAFETY: Likewise.
        unsafe { ByGid::link(&self.bucket(&key.gid, 0).by_gid, entry, before) };
        Ok(entry)
    }

    /// Empties a slot. Allocates nothing.
    ///
    /// # Safety
    ///
    /// No other writer runs.
    pub(super) unsafe fn remove(&self, index: u32) {
        let guard = rcu::read_lock();
        let Some(slot) = self.slots.get(index as usize) else {
            return;
        };
        let Some(entry) = slot.get(&guard) else {
            return;
        };
        let key = &entry.key;

        slot.clear();
        self.filled_below.fetch_min(index, Ordering::Relaxed);
        // SAFETY: No other writer runs, and only chain walks follow an entry's links.
        unsafe { ByKey::unlink(&self.bucket(&key.gid, key.netdev).by_key, entry) };
        // SAFETY: Likewise.
        unsafe { ByGid::unlink(&self.bucket(&key.gid, 0).by_gid, entry) };
        // SAFETY: By the type invariants the count was the table's, and the entry is unlinked.
        unsafe { entry.retire() };
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        for index in 0..*self.end.get_mut() {
            // SAFETY: The access is exclusive.
            unsafe { self.remove(index as u32) };
        }
    }
}
