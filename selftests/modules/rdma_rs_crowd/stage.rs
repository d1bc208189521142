// SPDX-License-Identifier: GPL-2.0

//! What the commands and the callbacks share.

use core::mem;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag, //
        },
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// Anything whose drop is its only use.
pub(crate) type Handle = KBox<dyn Send>;

/// Waits for `condition`, and tells whether it came true within `seconds`.
pub(crate) fn within(seconds: i64, condition: impl Fn() -> bool) -> bool {
    let start = Instant::<Monotonic>::now();
    while !condition() {
        if start.elapsed() > Delta::from_secs(seconds) {
            return false;
        }
        fsleep(Delta::from_millis(2));
    }
    true
}

/// A shared place for one value. No value is dropped under its lock.
pub(crate) struct Slot<T>(Pin<KBox<Mutex<Option<T>>>>);

impl<T: Unpin> Slot<T> {
    pub(crate) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(None), GFP_KERNEL).map(Self)
    }

    pub(crate) fn put(&self, value: T) {
        let old = self.0.lock().replace(value);
        drop(old);
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.0.lock().take()
    }
}

impl<T: Clone> Slot<T> {
    pub(crate) fn get(&self) -> Option<T> {
        self.0.lock().clone()
    }
}

#[pin_data]
pub(crate) struct Stage {
    /// The handles that the module's exit function drops.
    #[pin]
    bag: Mutex<KVec<Handle>>,
    pub(crate) stalled: Atomic<i32>,
    pub(crate) resumed: AtomicFlag,
}

impl Stage {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                bag <- new_mutex!(KVec::new()),
                stalled: Atomic::new(0),
                resumed: AtomicFlag::new(false),
            }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn keep(&self, handle: impl Send + 'static) -> Result {
        let handle: Handle = KBox::new(handle, GFP_KERNEL)?;
        let mut bag = self.bag.lock();
        bag.reserve(1, GFP_KERNEL)?;
        Ok(bag.push(handle, GFP_KERNEL)?)
    }

    pub(crate) fn release(&self) {
        let handles = mem::take(&mut *self.bag.lock());
        drop(handles);
    }
}
