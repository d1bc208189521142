// SPDX-License-Identifier: GPL-2.0

//! Words for the log and for debugfs.

use kernel::fmt::{
    self,
    Write, //
};
use rdma_cm_rs::verbs::QpEvent;

/// Returns the words for an event that ends its queue pair.
pub(crate) fn failure_of(event: QpEvent) -> Option<&'static str> {
    match event {
        QpEvent::Fatal => Some("the adapter reports a fatal error of the queue pair"),
        QpEvent::RequestError => Some("the adapter reports an invalid request of the peer's"),
        QpEvent::AccessError => Some("the adapter reports a forbidden access of the peer's"),
        _ => None,
    }
}

/// Prints what a peer or an operator has written, up to its first NUL, as one column.
///
/// Each space, backslash and byte that is not printable ASCII is `\xNN`, and no bytes are `-`.
pub(crate) struct Escaped<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split(|&it| it == 0).next().unwrap_or_default() {
            b"" => f.write_str("-"),
            b"-" => f.write_str("\\x2d"),
            text => text.iter().try_for_each(|&byte| match byte {
                b'!'..=b'~' if byte != b'\\' => f.write_char(byte.into()),
                _ => write!(f, "\\x{byte:02x}"),
            }),
        }
    }
}
