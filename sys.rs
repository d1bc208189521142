// SPDX-License-Identifier: GPL-2.0

//! What the kernel crate lacks.

pub(crate) mod bindings;
pub(crate) mod counters;
pub(crate) mod debugfs;
pub mod net;
pub(crate) mod owner;
pub(crate) mod rcu;
pub(crate) mod trace;
pub(crate) mod work;

mod name;

pub use name::Name;
pub(crate) use work::explain;

use kernel::prelude::*;

/// Makes the name and key of a lock class, for a lock or work item that generic code initialises.
///
/// `new_mutex!` and its kin would leave the name in each consumer, while the key stays here. lockdep
/// warns of a key with two names, and would read the name after its module has gone.
macro_rules! lock_class {
    ($name:literal) => {{
        #[inline(never)]
        fn class() -> (&'static CStr, Pin<&'static kernel::sync::LockClassKey>) {
            ($name, kernel::static_lock_class!())
        }
        class()
    }};
}
pub(crate) use lock_class;

/// The workqueue and the module notifier. The fields drop in this order.
pub(crate) struct Services {
    _notifier: owner::Notifier,
    _queue: work::OwnQueue,
}

impl Services {
    /// # Safety
    ///
    /// Call once, before anything else in the crate, and drop the result after everything else.
    pub(crate) unsafe fn start() -> Result<Self> {
        // SAFETY: By the safety requirements.
        let queue = unsafe { work::OwnQueue::create() }?;
        Ok(Self {
            // SAFETY: By the safety requirements; the queue outlives the notifier.
            _notifier: unsafe { owner::Notifier::register() }?,
            _queue: queue,
        })
    }
}
