// SPDX-License-Identifier: GPL-2.0

//! Numbered places for requests, which leave in any order and remember that of their posting.

use core::iter;
use kernel::prelude::*;

struct Slot<T> {
    value: Option<T>,
    older: u32,
    /// In an empty slot, the next empty one.
    newer: u32,
}

/// # Invariants
///
/// The last slot stays empty. It closes the ring of the used ones, and ends the list of free ones.
pub(super) struct Slots<T> {
    slots: KVVec<Slot<T>>,
    free: u32,
    used: u32,
}

// Values are moved in and out, and never pinned.
impl<T> Unpin for Slots<T> {}

impl<T> Slots<T> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(depth as usize + 1, GFP_KERNEL)?;
        for index in 0..=depth {
            slots.push_within_capacity(Slot {
                value: None,
                older: depth,
                newer: index.saturating_add(1).min(depth),
            })?;
        }
        Ok(Self {
            slots,
            free: 0,
            used: 0,
        })
    }

    pub(super) fn depth(&self) -> u32 {
        self.slots.len() as u32 - 1
    }

    pub(super) fn used(&self) -> u32 {
        self.used
    }

    /// Returns an empty slot, if there is one.
    pub(super) fn vacancy(&mut self) -> Option<Vacancy<'_, T>> {
        (self.free != self.depth()).then_some(Vacancy(self))
    }

    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.slots.get(index as usize)?.value.as_ref()
    }

    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.slots.get_mut(index as usize)?.value.as_mut()
    }

    pub(super) fn take(&mut self, index: u32) -> Option<T> {
        let slot = self.slots.get_mut(index as usize)?;
        let value = slot.value.take()?;
        let (older, newer) = (slot.older, slot.newer);
        slot.newer = self.free;
        self.slots[older as usize].newer = newer;
        self.slots[newer as usize].older = older;
        self.free = index;
        self.used -= 1;
        Some(value)
    }

    pub(super) fn take_oldest(&mut self) -> Option<T> {
        let (oldest, _) = self.iter().next()?;
        self.take(oldest)
    }

    /// Returns the used slots, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let mut at = self.depth();
        iter::from_fn(move || {
            at = self.slots[at as usize].newer;
            Some((at, self.get(at)?))
        })
    }
}

/// The slot that is filled next.
pub(super) struct Vacancy<'a, T>(&'a mut Slots<T>);

impl<T> Vacancy<'_, T> {
    pub(super) fn index(&self) -> u32 {
        self.0.free
    }

    pub(super) fn fill(self, value: T) {
        let (index, end) = (self.index(), self.0.depth());
        let slots = &mut self.0.slots;
        let older = core::mem::replace(&mut slots[end as usize].older, index);
        slots[older as usize].newer = index;
        self.0.free = slots[index as usize].newer;
        slots[index as usize] = Slot {
            value: Some(value),
            older,
            newer: end,
        };
        self.0.used += 1;
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_slots)]
mod tests {
    use super::*;

    #[test]
    fn random_use_matches_a_list() -> Result {
        let mut seed = 1u32;
        for depth in 0..6 {
            let mut slots = Slots::new(depth)?;
            let mut model = KVec::new();
            for value in 0..500 {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let index = (seed >> 8) % (depth + 2);
                if seed >> 31 == 0 {
                    let at = model.iter().position(|&(its, _)| its == index);
                    let expected = at.and_then(|at| model.remove(at).ok());
                    assert_eq!(slots.take(index), expected.map(|(_, value)| value));
                } else if let Some(vacancy) = slots.vacancy() {
                    model.push((vacancy.index(), value), GFP_KERNEL)?;
                    vacancy.fill(value);
                } else {
                    assert_eq!(model.len(), depth as usize);
                }
                assert_eq!(slots.used() as usize, model.len());
                let order = slots.iter().map(|(index, &value)| (index, value));
                assert!(order.eq(model.iter().copied()));
            }
        }
        Ok(())
    }
}
