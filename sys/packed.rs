// SPDX-License-Identifier: GPL-2.0

//! A small state that changes as a whole, without a lock.

use super::read_once;
use core::{
    marker::PhantomData,
    mem::transmute_copy, //
};
use kernel::sync::atomic::{
    Acquire,
    Atomic,
    Full,
    Release, //
};

/// A type that fits an atomic word.
///
/// # Safety
///
/// It has eight bytes, none of which is padding.
pub(crate) unsafe trait Word: Copy {}

/// An `S` that any context may read and change.
///
/// # Invariants
///
/// The word has the bytes of an `S`.
pub(crate) struct Packed<S: Word>(Atomic<u64>, PhantomData<S>);

#[inline(always)]
fn pack<S: Word>(state: S) -> u64 {
    // SAFETY: A `Word` has eight initialised bytes.
    unsafe { transmute_copy(&state) }
}

impl<S: Word> Packed<S> {
    pub(crate) fn new(state: S) -> Self {
        Self(Atomic::new(pack(state)), PhantomData)
    }

    /// Returns the state, and orders nothing.
    #[inline(always)]
    pub(crate) fn get(&self) -> S {
        // SAFETY: By the type invariants these are the bytes of an `S`.
        unsafe { transmute_copy(&read_once(&self.0)) }
    }

    /// Sets the state, after all that the caller has done. Nobody else may be changing it.
    #[inline(always)]
    pub(crate) fn publish(&self, state: S) {
        self.0.store(pack(state), Release);
    }

    /// Applies `change` unless it gives nothing, and returns the new state.
    ///
    /// `change` sees all that came before the state that it is given, and a success is a full barrier.
    #[inline(always)]
    pub(crate) fn update(&self, change: impl Fn(S) -> Option<S>) -> Option<S> {
        loop {
            let old = self.0.load(Acquire);
            // SAFETY: By the type invariants these are the bytes of an `S`.
            let new = change(unsafe { transmute_copy(&old) })?;
            if self.0.cmpxchg(old, pack(new), Full).is_ok() {
                return Some(new);
            }
        }
    }
}
