// SPDX-License-Identifier: GPL-2.0

//! A pointer published by RCU.

// The kernel crate's atomics are calls into C, and a lookup is little more than these loads.
// No C code touches the atomics here, so the two memory models never meet.
use core::{
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering, //
    },
};
use kernel::sync::rcu::Guard;

/// A nullable pointer that readers follow under the RCU read lock. It does not own its target.
///
/// # Invariants
///
/// A target is valid, and stays so for a grace period after it is replaced.
pub(crate) struct RcuPtr<T: Sync>(AtomicPtr<T>);

impl<T: Sync> RcuPtr<T> {
    pub(crate) const fn null() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// C: `rcu_dereference`.
    #[inline]
    pub(crate) fn get<'g>(&self, _guard: &'g Guard) -> Option<&'g T> {
        // SAFETY: By the type invariants, and no grace period that starts after this load can end
        // while the guard lives.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// C: `rcu_assign_pointer`.
    ///
    /// # Safety
    ///
    /// `target` stays valid for as long as a reader can load it from here, and a grace period more.
    pub(crate) unsafe fn set(&self, target: Option<&T>) {
        let target = target.map_or(ptr::null(), ptr::from_ref);
        self.0.store(target.cast_mut(), Ordering::Release);
    }

    #[inline]
    pub(crate) fn is_null(&self) -> bool {
        self.0.load(Ordering::Relaxed).is_null()
    }

    pub(crate) fn clear(&self) {
        self.0.store(ptr::null_mut(), Ordering::Release);
    }
}

/// A singly linked list that readers walk under the RCU read lock.
pub(crate) trait Chain {
    type Node: Sync;

    /// Returns the field that links `node` into this kind of list.
    fn next(node: &Self::Node) -> &RcuPtr<Self::Node>;

    /// Returns the first node of the list at `head` that `test` accepts.
    #[inline(always)]
    fn find<'g>(
        head: &RcuPtr<Self::Node>,
        guard: &'g Guard,
        mut test: impl FnMut(&Self::Node) -> bool,
    ) -> Option<&'g Self::Node> {
        let mut node = head.get(guard)?;
        while !test(node) {
            node = Self::next(node).get(guard)?;
        }
        Some(node)
    }

    /// Links `node` in front of the first node that `before` accepts, or else last.
    ///
    /// # Safety
    ///
    /// No other writer runs. `node` was never in a list of this kind, and stays valid until a grace
    /// period after its [`unlink`](Chain::unlink).
    unsafe fn link(
        head: &RcuPtr<Self::Node>,
        node: &Self::Node,
        before: impl Fn(&Self::Node) -> bool,
    ) {
        let guard = Guard::new();
        let mut link = head;
        while let Some(other) = link.get(&guard).filter(|other| !before(other)) {
            link = Self::next(other);
        }
        // SAFETY: The successor is linked, and `unlink` repairs this field when it leaves.
        unsafe { Self::next(node).set(link.get(&guard)) };
        // SAFETY: By the safety requirements.
        unsafe { link.set(Some(node)) };
    }

    /// Unlinks `node`. Readers that stand on it still reach the rest of the list.
    ///
    /// # Safety
    ///
    /// No other writer runs, and `node`'s link is never followed again, other than by readers that
    /// reached `node` through the list.
    unsafe fn unlink(head: &RcuPtr<Self::Node>, node: &Self::Node) {
        let guard = Guard::new();
        let mut link = head;
        while let Some(other) = link.get(&guard) {
            if ptr::eq(other, node) {
                // SAFETY: The successor is linked, and this function repairs the field when it
                // leaves.
                unsafe { link.set(Self::next(node).get(&guard)) };
                return;
            }
            link = Self::next(other);
        }
    }
}
