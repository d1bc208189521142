// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed capacity.

use kernel::prelude::*;

/// The `len` items from `first` on, wrapping around, are `Some`.
pub(crate) struct Ring<T> {
    items: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Ring<T> {
    /// Makes a ring that keeps nothing.
    pub(crate) const fn new() -> Self {
        Self {
            items: KVVec::new(),
            first: 0,
            len: 0,
        }
    }

    pub(crate) fn with_capacity(capacity: usize) -> Result<Self> {
        let mut ring = Self::new();
        ring.items.reserve(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            ring.items.push_within_capacity(None)?;
        }
        Ok(ring)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len == self.items.len()
    }

    /// Appends `item`, in place of the oldest if the ring is full.
    pub(crate) fn push(&mut self, item: T) {
        if self.is_full() {
            self.pop();
        }
        let at = (self.first + self.len).checked_rem(self.items.len());
        if let Some(place) = at.and_then(|at| self.items.get_mut(at)) {
            *place = Some(item);
            self.len += 1;
        }
    }

    /// Returns the item that has `later` others after it.
    pub(crate) fn newest(&self, later: usize) -> Option<&T> {
        let position = self.len.checked_sub(1)?.checked_sub(later)?;
        let at = (self.first + position).checked_rem(self.items.len())?;
        self.items.get(at)?.as_ref()
    }

    /// Takes the oldest item.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.items.get_mut(self.first)?.take()?;
        self.first = (self.first + 1) % self.items.len();
        self.len -= 1;
        Some(item)
    }

    pub(crate) fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    /// Returns the items in no order.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut().flatten()
    }

    /// Returns the items, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        let (newer, older) = self.items.split_at_checked(self.first).unwrap_or_default();
        [older, newer].into_iter().flatten().flatten()
    }
}
