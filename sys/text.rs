// SPDX-License-Identifier: GPL-2.0

//! Adapters that print a column of what an operator reads.

use kernel::{
    fmt,
    time::Delta, //
};

/// Prints a value that has only the `Display` of `core`.
#[derive(Clone, Copy)]
pub(crate) struct Core<T>(pub(crate) T);

impl<T: core::fmt::Display> fmt::Display for Core<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&self.0, f)
    }
}

/// Prints a value, or `-`.
pub(crate) struct Or<T>(pub(crate) Option<T>);

impl<T: fmt::Display> fmt::Display for Or<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(f),
            None => f.pad("-"),
        }
    }
}

/// Prints seconds, with three decimals.
pub(crate) struct Age(pub(crate) Delta);

impl fmt::Display for Age {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        write!(f, "{}.{:03}", millis / 1000, millis % 1000)
    }
}

/// Prints nanoseconds since boot as seconds, with six decimals.
pub(crate) struct Time(pub(crate) i64);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{:06}",
            self.0 / 1_000_000_000,
            self.0 % 1_000_000_000 / 1000
        )
    }
}
