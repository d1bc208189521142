// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    deferred::Deferred,
    pd_state::PdState,
    Quirks, //
};
use crate::{
    compat::EOPNOTSUPP,
    device::{
        Device,
        DeviceRef, //
    },
    sys::bindings,
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    str::CString,
    sync::Arc,
    task::might_sleep,
    ModuleMetadata, //
};

/// What an object that is made directly on a device must keep alive.
pub(crate) struct Creator {
    pub(crate) device: DeviceRef,
    /// A copy of the consumer's name: ib_core keeps the pointer, perhaps past its unloading.
    pub(crate) name: CString,
}

impl Creator {
    #[track_caller]
    pub(crate) fn new(device: &Device, name: &CStr) -> Result<Self> {
        might_sleep();
        let device = device.try_get()?;
        // SAFETY: The device is valid.
        if !unsafe { bindings::is_kverbs_provider(device.as_ptr()) } {
            return Err(EOPNOTSUPP);
        }
        let name = CString::try_from(name)?;
        Ok(Self { device, name })
    }
}

/// # Invariants
///
/// `raw` is a protection domain of `owner.device` that this value owns. Each object made in it
/// holds a [`Pd`].
struct Domain {
    raw: *mut bindings::ib_pd,
    state: Arc<PdState>,
    owner: Creator,
}

// SAFETY: A protection domain can be freed by any task.
unsafe impl Send for Domain {}
// SAFETY: The verbs that take a protection domain may run concurrently.
unsafe impl Sync for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: By the type invariants it is ours and nothing is left in it.
        unsafe { bindings::ib_dealloc_pd(self.raw) };
    }
}

/// A counted handle to a protection domain, `struct ib_pd`.
///
/// Everything but [`Pd::new`] works in any context.
#[derive(Clone)]
pub struct Pd(Deferred<Domain>);

impl Pd {
    /// Allocates a protection domain without a global rkey, as `ib_alloc_pd` does.
    ///
    /// `rdma resource` shows it and its queue pairs under the name of the module `M`. Sleeps.
    /// Fails with `ENODEV` once the device is gone and with `EOPNOTSUPP` if it has no kernel verbs.
    #[track_caller]
    pub fn new<M: ModuleMetadata>(device: &Device) -> Result<Self> {
        Self::create(device, M::NAME)
    }

    #[inline(never)]
    #[track_caller]
    fn create(device: &Device, name: &CStr) -> Result<Self> {
        let owner = Creator::new(device, name)?;
        let state = PdState::new(Quirks::of(device))?;
        // SAFETY: The device is registered and has kernel verbs. The name outlives the domain.
        let raw = from_err_ptr(unsafe {
            bindings::__ib_alloc_pd(device.as_ptr(), 0, owner.name.as_char_ptr())
        })?;
        // INVARIANT: `raw` was just allocated.
        Deferred::new(Domain { raw, state, owner }).map(Self)
    }

    /// Returns the device, `pd->device`.
    pub fn device(&self) -> &DeviceRef {
        &self.0.owner.device
    }

    /// Returns the `struct ib_pd`. Whatever C makes in it must be destroyed before `self` drops.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.state.note_shared_with_c();
        self.as_ptr().cast()
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::ib_pd {
        self.0.raw
    }

    pub(crate) fn state(&self) -> &Arc<PdState> {
        &self.0.state
    }

    pub(crate) fn owner_name(&self) -> &CStr {
        &self.0.owner.name
    }
}
