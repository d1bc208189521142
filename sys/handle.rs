// SPDX-License-Identifier: GPL-2.0

//! Handles of which the last one closes their object.

use core::ops::Deref;
use kernel::sync::{
    atomic::{
        Atomic,
        Full,
        Relaxed, //
    },
    Arc,
    ArcBorrow, //
};

/// An object whose teardown can be started from anywhere.
pub(crate) trait Close: Send + Sync {
    /// Starts the teardown, unless it has begun. Never sleeps, and runs no consumer's code.
    fn close(self: ArcBorrow<'_, Self>);
}

/// An object that counts its [`Handle`]s.
pub(crate) trait Counted: Close {
    fn handles(&self) -> &Atomic<usize>;
}

/// Keeps an object open, where an [`Arc`] keeps only its memory. Any context.
#[repr(transparent)]
pub(crate) struct Handle<T: Counted>(Arc<T>);

impl<T: Counted> Handle<T> {
    pub(crate) fn new(object: Arc<T>) -> Self {
        object.handles().add(1, Relaxed);
        Self(object)
    }

    /// Leaves the object open without any handle, until something else closes it.
    pub(crate) fn keep_open(&self) {
        self.0.handles().add(1, Relaxed);
    }
}

impl<T: Counted> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<T: Counted> Deref for Handle<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

impl<T: Counted> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.0.handles().fetch_sub(1, Full) == 1 {
            self.0.as_arc_borrow().close();
        }
    }
}
