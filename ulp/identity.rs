// SPDX-License-Identifier: GPL-2.0

//! The two names of a transport. The same object is linked under its own name, and under that of the
//! kernel's C module, which it then replaces.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use super::bindings;
use crate::C_MODULE;
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*,
    types::Opaque, //
};

/// Keeps [`C_MODULE`] from loading beside this module. Scripts ask for it by name, and so does the
/// host's core at each connect.
///
/// # Invariants
///
/// The block is registered.
pub(super) struct Identity(KBox<Opaque<bindings::notifier_block>>);

/// # Safety
///
/// `module` is valid for `'a`.
unsafe fn name_of<'a>(module: *const bindings::module) -> &'a CStr {
    // SAFETY: The caller vouches for the module, whose name is a C string that does not change.
    unsafe { CStr::from_char_ptr((&raw const (*module).name).cast()) }
}

impl Identity {
    /// Fails with `EBUSY` if another module has the name [`C_MODULE`].
    pub(super) fn claim(module: &'static ThisModule) -> Result<Self> {
        let block = bindings::notifier_block {
            notifier_call: Some(Self::notify),
            next: ptr::null_mut(),
            priority: c_int::MAX,
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: It stays in place until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(block.get()) })?;
        // INVARIANT: It was just registered.
        let (this, module) = (Self(block), module.as_ptr());
        // SAFETY: This module is valid while its code runs.
        let name = unsafe { name_of(module) };
        // SAFETY: A module is in `/sys/module` before its init runs, and that set is never freed.
        let rival =
            unsafe { bindings::kset_find_obj((*module).mkobj.kobj.kset, C_MODULE.as_char_ptr()) };
        // SAFETY: It is null, or that call took a reference.
        unsafe { bindings::kobject_put(rival) };
        if name != C_MODULE && !rival.is_null() {
            pr_err!("there is an RDMA transport already: unload {C_MODULE} first\n");
            return Err(EBUSY);
        }
        pr_info!("the RDMA transport in Rust is loaded as {name}\n");
        Ok(this)
    }

    /// # Safety
    ///
    /// `module` is valid.
    unsafe extern "C" fn notify(
        _: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: The caller vouches for it.
        let name = unsafe { name_of(module.cast()) };
        if state != bindings::module_state_MODULE_STATE_COMING as c_ulong || name != C_MODULE {
            return bindings::NOTIFY_DONE as c_int;
        }
        pr_info!("is the RDMA transport, so {C_MODULE} stays unloaded\n");
        // modprobe takes that error for a success, so a script that loads it goes on.
        (bindings::NOTIFY_STOP_MASK | (bindings::NOTIFY_OK + bindings::EEXIST)) as c_int
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariants.
        unsafe { bindings::unregister_module_notifier(self.0.get()) };
    }
}
