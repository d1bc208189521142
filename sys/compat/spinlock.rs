// SPDX-License-Identifier: GPL-2.0

//! A spinlock that turns interrupts off, for a kernel crate that has none.

use crate::sys::bindings;
use kernel::{
    prelude::*,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Guard,
        Lock, //
    },
};

/// A spinlock that may be taken in any context. Guards may be dropped in any order: interrupts
/// are restored with the last. On `PREEMPT_RT` it leaves them alone, as `spin_lock_irqsave` does.
pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// The guard of a [`SpinLockIrq`].
pub type SpinLockIrqGuard<'a, T> = Guard<'a, T, SpinLockIrqBackend>;

/// Makes the initialiser of a [`SpinLockIrq`], with a lock class of its own and an optional name.
#[doc(hidden)]
#[macro_export]
macro_rules! __new_spinlock_irq {
    ($item:expr $(, $name:literal)? $(,)?) => {
        $crate::compat::SpinLockIrq::new(
            $item,
            ::kernel::optional_name!($($name)?),
            ::kernel::static_lock_class!(),
        )
    };
}
#[doc(inline)]
pub use __new_spinlock_irq as new_spinlock_irq;

/// The [`Backend`] of [`SpinLockIrq`].
#[allow(unreachable_pub)]
pub struct SpinLockIrqBackend;

// SAFETY: `SpinLockBackend` gives the mutual exclusion, and `relock` is `lock`.
unsafe impl Backend for SpinLockIrqBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    #[inline]
    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: `unlock` ends it.
        unsafe { bindings::interrupts_off() };
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::lock(ptr) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: `unlock` ends it, or the call below.
        unsafe { bindings::interrupts_off() };
        // SAFETY: The requirements are the same.
        let locked = unsafe { SpinLockBackend::try_lock(ptr) };
        if locked.is_none() {
            // SAFETY: It ends the call above.
            unsafe { bindings::interrupts_restore() };
        }
        locked
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, state: &()) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::unlock(ptr, state) };
        // SAFETY: The caller held the lock, so this CPU has called `interrupts_off` for it.
        unsafe { bindings::interrupts_restore() };
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::assert_is_held(ptr) }
    }
}
