// SPDX-License-Identifier: GPL-2.0

//! What the kernel crate lacks.

pub(crate) mod address;
pub(crate) mod bindings;
pub(crate) mod callback;
pub mod compat;
pub(crate) mod counters;
pub(crate) mod debugfs;
pub(crate) mod gate;
pub(crate) mod handle;
pub(crate) mod list;
pub(crate) mod misc;
pub mod net;
pub(crate) mod packed;
pub(crate) mod rcu;
pub(crate) mod ring;
pub(crate) mod route;
pub(crate) mod sched;
pub(crate) mod sockaddr;
pub(crate) mod source;
pub(crate) mod text;
pub(crate) mod trace;
pub(crate) mod unload;
pub(crate) mod wait;
pub(crate) mod work;

mod name;
mod param;

pub use name::Name;
pub use param::{
    AddressParam,
    FlagParam,
    NumberParam, //
};
pub(crate) use wait::explain;

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        AtomicType, //
    },
};

/// A relaxed load for the data path, as `READ_ONCE`. `Atomic::load` is a call into C.
#[inline(always)]
pub(crate) fn read_once<T: AtomicType>(atomic: &Atomic<T>) -> T {
    // SAFETY: The pointer is valid and aligned. In the kernel's memory model a volatile read of
    // such a type is atomic.
    unsafe { atomic.as_ptr().read_volatile() }
}

/// Makes the name and key of a lock class, for a lock that generic code initialises.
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

/// The workqueues and the module notifier. The fields drop in this order.
pub(crate) struct Services {
    _notifier: unload::Notifier,
    _queues: work::Workqueues,
}

impl Services {
    /// # Safety
    ///
    /// Call once, before any use of `sys`, and drop the result after the last.
    pub(crate) unsafe fn start() -> Result<Self> {
        // SAFETY: This runs once, and no callback has run yet.
        unsafe { callback::init() };
        // SAFETY: This runs once, and the result outlives every user of the queues.
        let queues = unsafe { work::Workqueues::create() }?;
        Ok(Self {
            // SAFETY: This runs once, and no hook exists yet.
            _notifier: unsafe { unload::Notifier::register() }?,
            _queues: queues,
        })
    }
}
