// SPDX-License-Identifier: GPL-2.0

//! What a command shares with its callbacks, and how it waits for them.

use super::*;
use kernel::sync::atomic::{
    Atomic,
    Full,
    Relaxed, //
};

/// The timeout of a call that should succeed.
pub(crate) const PATIENCE: Delta = Delta::from_secs(60);

/// Polls until `condition` holds. It counts its naps, so time in which it cannot run is not counted.
#[track_caller]
pub(crate) fn until(mut condition: impl FnMut() -> bool) -> Result {
    for _ in 0..20_000 {
        if condition() {
            return Ok(());
        }
        fsleep(Delta::from_millis(1));
    }
    Err(failed("it did not happen", ETIMEDOUT))
}

/// Polls until `attempt` gives a value.
#[track_caller]
pub(crate) fn soon<T>(mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let mut value = None;
    until(|| {
        value = attempt();
        value.is_some()
    })?;
    value.ok_or(ETIMEDOUT)
}

/// A count, or a flag, for any context. A change orders all accesses around it.
pub(crate) struct Count(Atomic<u32>);

impl Default for Count {
    fn default() -> Self {
        Self::new()
    }
}

impl Count {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Returns the old value, as do the next two.
    pub(crate) fn add(&self, count: impl Into<u32>) -> u32 {
        self.0.fetch_add(count.into(), Full)
    }

    pub(crate) fn down(&self) -> u32 {
        self.0.fetch_sub(1, Full)
    }

    pub(crate) fn set(&self, value: u32) -> u32 {
        self.0.xchg(value, Full)
    }

    pub(crate) fn up(&self) -> u32 {
        self.add(true)
    }

    /// Waits for `goal`, for as long as the count keeps changing.
    #[track_caller]
    pub(crate) fn reaches(&self, goal: u32) -> Result {
        loop {
            let last = self.get();
            if last >= goal {
                return Ok(());
            }
            until(|| self.get() != last)?;
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.get() as i32)
    }
}

/// Returns two handles of a new value: one for the command, and one for its callback.
pub(crate) fn shared<T>(value: T) -> Result<(Arc<T>, Arc<T>)> {
    let value = Arc::new(value, GFP_KERNEL)?;
    Ok((value.clone(), value))
}

/// Anything whose drop is its only use.
pub(crate) type Handle = KBox<dyn Send>;

pub(crate) fn handle(value: impl Send + 'static) -> Result<Handle> {
    Ok(KBox::new(value, GFP_KERNEL)?)
}

/// A place for values, oldest first. None is dropped under its lock, so its drop may use the bag.
pub(crate) struct Bag<T>(Pin<KBox<Mutex<KVec<T>>>>);

impl<T: Unpin> Bag<T> {
    pub(crate) fn new() -> Result<Self> {
        KBox::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    pub(crate) fn put(&self, value: T) -> Result {
        let mut values = self.0.lock();
        values.reserve(1, GFP_KERNEL)?;
        Ok(values.push(value, GFP_KERNEL)?)
    }

    /// Takes the newest value.
    pub(crate) fn take(&self) -> Option<T> {
        self.0.lock().pop()
    }

    /// Waits for a value, and takes it.
    #[track_caller]
    pub(crate) fn wait(&self) -> Result<T> {
        soon(|| self.take())
    }

    pub(crate) fn take_all(&self) -> KVec<T> {
        core::mem::take(&mut *self.0.lock())
    }

    /// Calls `look` under the lock. It may use no other bag: to lockdep they are all one.
    pub(crate) fn with<R>(&self, look: impl FnOnce(&mut KVec<T>) -> R) -> R {
        look(&mut self.0.lock())
    }

    /// Clones the newest value.
    pub(crate) fn newest(&self) -> Result<T>
    where
        T: Clone,
    {
        self.with(|values| values.last().cloned().ok_or(ENOENT))
    }
}
