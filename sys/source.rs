// SPDX-License-Identifier: GPL-2.0

//! Places in a consumer's source.

use super::Name;
use core::panic::Location;
use kernel::{
    fmt,
    prelude::*, //
};

const FILE_LEN: usize = 64;

/// A copy of a [`Location`], whose module may unload. It prints as `FILE:LINE`.
#[derive(Clone, Copy)]
pub(crate) struct SourceLine {
    /// The end of the path.
    file: Name<FILE_LEN>,
    line: u32,
}

impl SourceLine {
    pub(crate) fn of(location: &Location<'_>) -> Self {
        let path = location.file().bytes();
        let cut = path.len().saturating_sub(FILE_LEN - 1);
        Self {
            file: Name::new(path.skip(cut)),
            line: location.line(),
        }
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!("{}:{}", self.file, self.line))
    }
}
