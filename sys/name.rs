// SPDX-License-Identifier: GPL-2.0

//! Copies of names that the kernel may rewrite at any time.

use kernel::{
    fmt,
    prelude::*, //
};

/// A copy of a device's name, of fewer than `N` bytes.
///
/// The kernel renames devices in place, so a copy taken during a rename may mix the two names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name<const N: usize>([u8; N]);

impl<const N: usize> Name<N> {
    /// Copies as much of `bytes` as fits, up to the first NUL.
    pub(crate) fn new(bytes: impl IntoIterator<Item = u8>) -> Self {
        let mut name = [0; N];
        let bytes = bytes.into_iter().take_while(|&byte| byte != 0);
        for (to, byte) in name.iter_mut().take(N - 1).zip(bytes) {
            *to = byte;
        }
        Self(name)
    }

    /// Keeps as much of `text` as fits.
    pub(crate) fn format(text: fmt::Arguments<'_>) -> Self {
        let mut name = [0; N];
        // It fails only when the text is cut.
        let _ = fmt::Write::write_fmt(&mut kernel::str::Formatter::new(&mut name[..N - 1]), text);
        Self(name)
    }

    /// # Safety
    ///
    /// `source` is valid for reads, though it may be written meanwhile.
    pub(crate) unsafe fn read(source: *const [c_char; N]) -> Self {
        // SAFETY: By the safety requirements.
        Self::new(unsafe { source.read_volatile() })
    }

    /// Returns the name as a C string.
    pub fn as_cstr(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

impl<const N: usize> fmt::Display for Name<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_cstr().to_str() {
            Ok(name) => f.pad(name),
            Err(_) => fmt::Display::fmt(self.as_cstr(), f),
        }
    }
}
