// SPDX-License-Identifier: GPL-2.0

//! debugfs files that may stay open while the module unloads.
//!
//! debugfs refuses reads and writes once a file is removed, but still calls `release` through the
//! file's operations. The files here have none that live in this module.

use super::bindings;
use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    faux,
    fmt,
    prelude::*,
    seq_file::SeqFile,
    str::CString, //
};

/// A read-only file of any length. C: the `show` function of `single_open`.
pub trait Listing {
    /// Prints the whole file. May sleep.
    fn show(file: &SeqFile) -> Result;
}

/// Tells whether more can be printed. If not, [`Listing::show`] starts again with a larger buffer.
///
/// C: `seq_has_overflowed`. Any context.
pub fn has_room(file: &SeqFile) -> bool {
    let raw = ptr::from_ref(file).cast::<bindings::seq_file>();
    // SAFETY: `SeqFile` is transparent, and by its invariants this thread may use the file.
    unsafe { (*raw).count < (*raw).size }
}

/// A short file that also takes a boolean.
pub(crate) trait Switch {
    /// Prints the whole file.
    fn show(f: &mut fmt::Formatter<'_>) -> fmt::Result;

    /// May sleep.
    fn set(on: bool);
}

/// A top-level directory, removed with its files on drop. That waits for their readers, so it
/// must not happen in [`Listing::show`], or under a lock which that takes.
///
/// # Invariants
///
/// `dentry` came from `debugfs_create_dir`. It may be an error pointer, which debugfs ignores. The code
/// of its files outlasts it.
pub struct Dir {
    dentry: *mut bindings::dentry,
    /// Owns the listings' bookkeeping, so it outlives them.
    device: faux::Registration,
}

// SAFETY: debugfs calls may come from any thread.
unsafe impl Send for Dir {}
// SAFETY: debugfs does its own locking.
unsafe impl Sync for Dir {}

impl Dir {
    /// Makes it, and a faux device of the same name. C: `debugfs_create_dir`. Sleeps.
    ///
    /// Without debugfs it succeeds, and shows nothing.
    ///
    /// # Safety
    ///
    /// The result is dropped before any module unloads that has added a listing to it.
    pub unsafe fn create(name: &CStr) -> Result<Self> {
        let device = faux::Registration::new(name, None)?;
        // SAFETY: The name is a C string.
        let dentry = unsafe { bindings::debugfs_add_dir(name.as_char_ptr()) };
        Ok(Self { dentry, device })
    }

    /// Adds a file. C: `debugfs_create_devm_seqfile`. Sleeps.
    pub fn add_listing<T: Listing>(&self, name: &CStr) {
        // This is a transparent wrapper of a `struct device`, or of a `struct faux_device`, which
        // has only that.
        let device = self.device.as_ref();
        let device = ptr::from_ref(device).cast_mut().cast();
        // SAFETY: By the type invariants. The device stays bound until the file is gone.
        unsafe {
            bindings::debugfs_add_listing(device, name.as_char_ptr(), self.dentry, Some(show::<T>))
        };
    }

    pub(crate) fn add_switch<T: Switch>(&self, name: &CStr) {
        let operations: &'static _ = &SwitchFile::<T>::OPERATIONS;
        // SAFETY: By the type invariants. The operations are static and use no data.
        unsafe { bindings::debugfs_add_file(name.as_char_ptr(), 0o644, self.dentry, operations) };
    }
}

impl Drop for Dir {
    fn drop(&mut self) {
        // SAFETY: By the type invariants.
        unsafe { bindings::debugfs_remove_dir(self.dentry) };
    }
}

/// # Safety
///
/// Only seq_file calls this.
unsafe extern "C" fn show<T: Listing>(file: *mut bindings::seq_file, _: *mut c_void) -> c_int {
    // SAFETY: seq_file holds the file's lock for the call.
    from_result(|| T::show(unsafe { SeqFile::from_raw(file) }).map(|()| 0))
}

struct SwitchFile<T>(PhantomData<T>);

impl<T: Switch> fmt::Display for SwitchFile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::show(f)
    }
}

impl<T: Switch> SwitchFile<T> {
    const OPERATIONS: bindings::debugfs_short_fops = bindings::debugfs_short_fops {
        read: Some(Self::read),
        write: Some(Self::write),
        llseek: Some(bindings::default_llseek),
    };

    /// # Safety
    ///
    /// Only debugfs calls this.
    unsafe extern "C" fn read(
        _file: *mut bindings::file,
        to: *mut c_char,
        count: usize,
        position: *mut bindings::loff_t,
    ) -> isize {
        from_result(|| {
            let text = CString::try_from_fmt(fmt!("{}", Self(PhantomData)))?;
            let text = text.to_bytes();
            let from = text.as_ptr().cast();
            // SAFETY: `to` is a user pointer, `position` is valid, and `from` has that length.
            Ok(unsafe {
                bindings::simple_read_from_buffer(to.cast(), count, position, from, text.len())
            })
        })
    }

    /// # Safety
    ///
    /// Only debugfs calls this.
    unsafe extern "C" fn write(
        _file: *mut bindings::file,
        from: *const c_char,
        count: usize,
        _position: *mut bindings::loff_t,
    ) -> isize {
        from_result(|| {
            let mut on = false;
            // SAFETY: `from` is a user pointer.
            to_result(unsafe { bindings::kstrtobool_from_user(from, count, &mut on) })?;
            T::set(on);
            Ok(isize::try_from(count)?)
        })
    }
}
