// SPDX-License-Identifier: GPL-2.0

//! What a consumer needs of the kernel crate, and not every supported kernel's has.
//!
//! Where the kernel crate has an item, the one here is the same. Import them by name: Linux 7.3's
//! prelude has the errors too.
//!
//! C headers: [`include/linux/spinlock.h`](srctree/include/linux/spinlock.h) and
//! [`include/uapi/asm-generic/errno.h`](srctree/include/uapi/asm-generic/errno.h)
//!
//! # Examples
//!
//! State that a completion handler may lock, on any supported kernel:
//!
//! ```
//! use kernel::sync::Arc;
//! use rdma_cm_rs::compat::{new_spinlock_irq, SpinLockIrq, ENOBUFS};
//!
//! fn spend(credits: &SpinLockIrq<u32>) -> Result {
//!     let mut credits = credits.lock();
//!     *credits = credits.checked_sub(1).ok_or(ENOBUFS)?;
//!     Ok(())
//! }
//!
//! let credits = Arc::pin_init(new_spinlock_irq!(16), GFP_KERNEL)?;
//! spend(&credits)?;
//! # Ok::<(), Error>(())
//! ```

use super::bindings;
use core::borrow::Borrow;
use kernel::{
    dma::DataDirection,
    module_param::ModuleParamAccess, //
};

#[cfg(not(rdma_cm_rs_lacks_spinlock_irq))]
use kernel::sync::lock::spinlock;
#[cfg(rdma_cm_rs_lacks_spinlock_irq)]
mod spinlock;

pub(crate) use spinlock::SpinLockIrqBackend;
pub use spinlock::{
    new_spinlock_irq,
    SpinLockIrq,
    SpinLockIrqGuard, //
};

/// Whether a softirq can start on a CPU on which it is already running, and preempted.
pub(crate) const SOFTIRQS_OVERLAP: bool =
    cfg!(CONFIG_PREEMPT_RT) && !cfg!(CONFIG_PREEMPT_RT_NEEDS_BH_LOCK);

macro_rules! errors {
    ($($name:ident)*) => {
        #[cfg(not(rdma_cm_rs_lacks_errors))]
        pub use kernel::error::code::{$($name),*};
        $(
            #[cfg(rdma_cm_rs_lacks_errors)]
            #[doc = concat!("`-", stringify!($name), "`.")]
            pub const $name: kernel::error::Error = {
                // SAFETY: An `Error` has one field, of its own size, which holds a negative errno.
                unsafe { core::mem::transmute(-(bindings::$name as i32)) }
            };
        )*
    };
}

errors! {
    EADDRINUSE EADDRNOTAVAIL EALREADY EBADE EBADMSG ECONNABORTED ECONNREFUSED ECONNRESET
    EDEADLK EHOSTUNREACH EISCONN ELOOP ENETDOWN ENETUNREACH ENOBUFS ENODATA ENOMSG ENOTCONN
    EOPNOTSUPP EPROTOTYPE ESHUTDOWN ESTALE
}

/// Returns the value of a parameter of `module!`, whose `value()` is a reference on some kernels.
/// Any context.
#[inline]
pub fn value_of<T: Copy>(parameter: &ModuleParamAccess<T>) -> T {
    let value = parameter.value();
    *Borrow::<T>::borrow(&value)
}

/// `global_lock!` for a [`SpinLockIrq`].
macro_rules! global_irq_lock {
    ($(#[$meta:meta])* unsafe(uninit) static $name:ident: SpinLockIrq<$item:ty> = $value:expr;) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum $name {}

        impl kernel::sync::lock::GlobalLockBackend for $name {
            const NAME: &'static kernel::str::CStr = kernel::c_str!(stringify!($name));
            type Item = $item;
            type Backend = $crate::compat::SpinLockIrqBackend;

            fn get_lock_class() -> core::pin::Pin<&'static kernel::sync::LockClassKey> {
                kernel::static_lock_class!()
            }
        }

        $(#[$meta])*
        static $name: kernel::sync::GlobalLock<$name> = {
            let item: $item = $value;
            // SAFETY: The macro's user initialises it before use, and no other has this backend.
            unsafe { kernel::sync::GlobalLock::new(item) }
        };
    };
}
pub(crate) use global_irq_lock;

/// An integer in some kernels' bindings, and a wrapper of one in others.
pub(crate) type Direction = bindings::dma_data_direction;

const fn direction(direction: DataDirection) -> Direction {
    // SAFETY: Both hold the value of the C enum in 32 bits.
    unsafe { core::mem::transmute(direction as u32) }
}

pub(crate) const DMA_BIDIRECTIONAL: Direction = direction(DataDirection::Bidirectional);
pub(crate) const DMA_TO_DEVICE: Direction = direction(DataDirection::ToDevice);
pub(crate) const DMA_FROM_DEVICE: Direction = direction(DataDirection::FromDevice);

/// Converts one of a device's limits, which some kernels keep in an `int`.
pub(crate) fn limit(value: impl TryInto<u32>) -> u32 {
    value.try_into().unwrap_or(0)
}

/// Waits for a grace period. Sleeps.
pub(crate) fn synchronize_rcu() {
    // SAFETY: It has no preconditions.
    unsafe { bindings::synchronize_rcu() };
}

/// Waits for the RCU callbacks that are queued. Sleeps.
pub(crate) fn rcu_barrier() {
    // SAFETY: It has no preconditions.
    unsafe { bindings::rcu_barrier() };
}
