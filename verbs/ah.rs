// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use super::{
    deferred::Deferred,
    Pd, //
};
use crate::{
    ah_attr::AhAttr,
    sys::bindings, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    task::might_sleep, //
};

/// # Invariants
///
/// `raw` is an address handle in `pd` that this value owns. Each posted send to it holds an [`Ah`].
struct Address {
    raw: *mut bindings::ib_ah,
    pd: Pd,
}

// SAFETY: An address handle can be destroyed by any task.
unsafe impl Send for Address {}
// SAFETY: Sends only read an address handle.
unsafe impl Sync for Address {}

impl Drop for Address {
    fn drop(&mut self) {
        let flags = bindings::rdma_destroy_ah_flags_RDMA_DESTROY_AH_SLEEPABLE;
        // SAFETY: By the type invariants it is ours and no send uses it.
        unsafe { bindings::rdma_destroy_ah(self.raw, flags) };
    }
}

/// A counted handle to the destination of datagrams, `struct ib_ah`.
///
/// ib_core keeps the source GID referenced for it. Everything but [`Ah::new`] works in any context.
#[derive(Clone)]
pub struct Ah(Deferred<Address>);

impl Ah {
    /// Creates an address handle, as `rdma_create_ah` does. `attr` is not needed afterwards.
    ///
    /// Sleeps. Fails with `EINVAL` if `attr` is for another device, with `ESTALE` if its source is
    /// gone, or with the driver's error.
    #[inline(never)]
    pub fn new(pd: &Pd, attr: &AhAttr) -> Result<Self> {
        might_sleep();
        let mut attr = attr.lend_to(pd.device())?;
        let flags = bindings::rdma_create_ah_flags_RDMA_CREATE_AH_SLEEPABLE;
        // SAFETY: The domain is valid, and the attributes are for its device and stay referenced.
        let raw = from_err_ptr(unsafe { bindings::rdma_create_ah(pd.as_ptr(), &mut attr, flags) })?;
        let pd = pd.clone();
        // INVARIANT: `raw` was just created in `pd`.
        Deferred::new(Address { raw, pd }).map(Self)
    }

    /// Returns the `struct ib_ah`, which is valid while `self` lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.cast()
    }

    /// Returns the `struct ib_ah` if it belongs to the protection domain at the address `pd`.
    pub(crate) fn within(&self, pd: usize) -> Option<*mut bindings::ib_ah> {
        (self.0.pd.as_ptr().addr() == pd).then_some(self.0.raw)
    }
}
