// SPDX-License-Identifier: GPL-2.0

//! Numbered places for requests, which leave in any order and remember that of their posting.

use core::{
    iter,
    mem, //
};
use kernel::prelude::*;

struct Slot<T, X> {
    /// It stays in place, and drops before the value.
    extra: X,
    value: Option<T>,
    older: u32,
    /// In an empty slot, the next empty one.
    newer: u32,
}

/// # Invariants
///
/// The last slot stays empty. It closes the ring of the used ones, and ends the list of free ones.
pub(super) struct Slots<T, X> {
    slots: KVVec<Slot<T, X>>,
    free: u32,
    used: u32,
}

// Values are moved in and out, and never pinned.
impl<T, X> Unpin for Slots<T, X> {}

impl<T, X: Default> Slots<T, X> {
    pub(super) fn new(depth: u32) -> Result<Self> {
        let mut slots = KVVec::with_capacity(depth as usize + 1, GFP_KERNEL)?;
        for index in 0..=depth {
            slots.push_within_capacity(Slot {
                extra: X::default(),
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
    pub(super) fn vacancy(&mut self) -> Option<Vacancy<'_, T, X>> {
        (self.free != self.depth()).then_some(Vacancy(self))
    }

    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.slots.get(index as usize)?.value.as_ref()
    }

    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.slots.get_mut(index as usize)?.value.as_mut()
    }

    #[inline(always)]
    pub(super) fn take(&mut self, index: u32) -> Option<(T, &mut X)> {
        let slot = self.slots.get_mut(index as usize)?;
        slot.value.as_ref()?;
        let (older, newer) = (slot.older, slot.newer);
        slot.newer = self.free;
        self.slots[older as usize].newer = newer;
        self.slots[newer as usize].older = older;
        self.free = index;
        self.used -= 1;
        let slot = &mut self.slots[index as usize];
        Some((slot.value.take()?, &mut slot.extra))
    }

    pub(super) fn oldest(&self) -> Option<u32> {
        self.iter().next().map(|(index, _)| index)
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
pub(super) struct Vacancy<'a, T, X>(&'a mut Slots<T, X>);

impl<T, X: Default> Vacancy<'_, T, X> {
    pub(super) fn index(&self) -> u32 {
        self.0.free
    }

    pub(super) fn extra(&mut self) -> &mut X {
        &mut self.0.slots[self.0.free as usize].extra
    }

    #[inline(always)]
    pub(super) fn fill(self, value: T) {
        let (index, end) = (self.index(), self.0.depth());
        let slots = &mut self.0.slots;
        let older = mem::replace(&mut slots[end as usize].older, index);
        slots[older as usize].newer = index;
        let slot = &mut slots[index as usize];
        self.0.free = mem::replace(&mut slot.newer, end);
        slot.older = older;
        // It was empty.
        mem::forget(slot.value.replace(value));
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
            let mut slots = Slots::<_, ()>::new(depth)?;
            let mut model = KVec::new();
            for value in 0..500 {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let index = (seed >> 8) % (depth + 2);
                if seed >> 31 == 0 {
                    let at = model.iter().position(|&(its, _)| its == index);
                    let expected = at.and_then(|at| model.remove(at).ok());
                    assert_eq!(slots.take(index).map(|it| it.0), expected.map(|it| it.1));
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
