// SPDX-License-Identifier: GPL-2.0

//! Handles that can be dropped anywhere to values whose destructors sleep.

use crate::sys;
use core::{
    mem::ManuallyDrop,
    ops::Deref, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};

#[pin_data]
struct DropWork<T: Send + 'static> {
    value: T,
    #[pin]
    work: Work<Self>,
}

impl_has_work! {
    impl{T: Send + 'static} HasWork<Self> for DropWork<T> { self.work }
}

impl<T: Send + 'static> WorkItem for DropWork<T> {
    type Pointer = Pin<KBox<Self>>;

    fn run(this: Self::Pointer) {
        drop(this);
    }
}

struct Sender<T: Send + 'static>(ManuallyDrop<Pin<KBox<DropWork<T>>>>);

impl<T: Send + 'static> Drop for Sender<T> {
    fn drop(&mut self) {
        // SAFETY: The field is not used after its owner's drop.
        let work = unsafe { ManuallyDrop::take(&mut self.0) };
        sys::work::drops().enqueue(work);
    }
}

/// A shared `T` that is dropped on the module's workqueue.
pub(crate) struct Deferred<T: Send + 'static>(Arc<Sender<T>>);

impl<T: Send + 'static> Deferred<T> {
    /// Sleeps. On failure `value` is dropped at once.
    ///
    /// Callers must be neither generic nor inlined, so that the work function is this module's
    /// code and outlives any consumer.
    pub(crate) fn new(value: T) -> Result<Self> {
        let work = KBox::pin_init(
            pin_init!(DropWork {
                value,
                work <- new_work!("Deferred::work"),
            }),
            GFP_KERNEL,
        )?;
        Ok(Self(Arc::new(Sender(ManuallyDrop::new(work)), GFP_KERNEL)?))
    }
}

impl<T: Send + 'static> Clone for Deferred<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0 .0.value
    }
}
