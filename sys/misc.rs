// SPDX-License-Identifier: GPL-2.0

//! A misc device with a mode of our choice, whose open files keep this module loaded.
//!
//! The kernel crate cannot give it a mode, and that of Linux 7.2 gives it no owner.
//!
//! C header: [`include/linux/miscdevice.h`](srctree/include/linux/miscdevice.h)

use kernel::{
    bindings,
    error::to_result,
    fs::{
        Kiocb,
        LocalFile, //
    },
    miscdevice::{
        MiscDevice,
        MiscDeviceOptions, //
    },
    prelude::*,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

/// A node in `/dev`, removed on drop.
///
/// # Invariants
///
/// `device` is registered, with `_operations`.
pub(crate) struct Node {
    device: Pin<KBox<Opaque<bindings::miscdevice>>>,
    _operations: Pin<KBox<Opaque<bindings::file_operations>>>,
}

// SAFETY: Any thread may call `misc_deregister`.
unsafe impl Send for Node {}
// SAFETY: It has no methods.
unsafe impl Sync for Node {}

impl Node {
    /// # Safety
    ///
    /// The result is dropped only when `owner` unloads, and so with no file open.
    pub(crate) unsafe fn register<T: MiscDevice>(
        name: &'static CStr,
        mode: u16,
        owner: &'static ThisModule,
    ) -> Result<Self> {
        let mut raw = MiscDeviceOptions { name }.into_raw::<T>();
        // SAFETY: `into_raw` points it at a constant table.
        let mut operations = unsafe { raw.fops.read() };
        operations.owner = owner.as_ptr();
        let operations = KBox::pin(Opaque::new(operations), GFP_KERNEL)?;
        (raw.fops, raw.mode) = (operations.get(), mode);
        let device = KBox::pin(Opaque::new(raw), GFP_KERNEL)?;
        // SAFETY: It is pinned, and `drop` unregisters it before it is freed. By the safety
        // requirements the operations outlive each file. They take the device for a
        // `MiscDeviceRegistration<T>`, which is a transparent wrapper of just this.
        to_result(unsafe { bindings::misc_register(device.get()) })?;
        Ok(Self {
            device,
            _operations: operations,
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { bindings::misc_deregister(self.device.get()) };
    }
}

/// Returns the file that is being read or written. C: `kiocb->ki_filp`.
pub(crate) fn file_of<'a, T: ForeignOwnable>(kiocb: &'a Kiocb<'_, T>) -> &'a LocalFile {
    // SAFETY: By the invariants of `Kiocb`, the pointer is valid.
    let file = unsafe { (*kiocb.as_raw()).ki_filp };
    // SAFETY: A request keeps its file open. If that is by `fdget_pos`, this thread called it.
    unsafe { LocalFile::from_raw_file(file) }
}
