// SPDX-License-Identifier: GPL-2.0

//! The log of what happened to each id.

use crate::*;
use fmt::Write;

/// Returns text without its padding.
pub(crate) fn text(mut data: &[u8]) -> &str {
    while let [rest @ .., 0] = data {
        data = rest;
    }
    core::str::from_utf8(data).unwrap_or("?")
}

/// Unlike a `CString`, it formats only once. An id could close between two passes.
struct Line(KVec<u8>);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let added = self.0.extend_from_slice(text.as_bytes(), GFP_KERNEL);
        added.map_err(|_| fmt::Error)
    }
}

/// Shows why an id ended, in the words that C can give too.
pub(crate) struct Ending<'a>(pub(crate) &'a CloseReason);

impl fmt::Display for Ending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            CloseReason::Rejected(rejection) => {
                let (kind, data) = match rejection.consumer_data() {
                    Some(data) => ("consumer", data),
                    None => ("other", rejection.private_data()),
                };
                write!(
                    f,
                    "rejected {} {kind} {} {}",
                    rejection.status(),
                    data.len(),
                    text(data)
                )
            }
            CloseReason::Local => f.write_str("closed"),
            CloseReason::Disconnected => f.write_str("disconnected"),
            CloseReason::Unreachable => f.write_str("unreachable"),
            CloseReason::DeviceRemoved => f.write_str("removed"),
            reason => write!(f, "failed -{:?}", Error::from(reason.clone())),
        }
    }
}

pub(crate) struct Journal(pub(crate) Bag<KVec<u8>>);

impl Journal {
    pub(crate) fn note(&self, words: fmt::Arguments<'_>) {
        let mut line = Line(KVec::new());
        if line.write_fmt(words).is_ok() {
            let _ = self.0.put(line.0);
        }
    }

    pub(crate) fn note_id(&self, side: &str, step: &str, id: &Id) {
        self.note(fmt!("{side} {step} {}", address::Described(id)));
    }

    pub(crate) fn note_failure(&self, side: &str, result: Result<(), impl Into<CloseReason>>) {
        if let Err(reason) = result {
            self.note(fmt!("{side} {}", Ending(&reason.into())));
        }
    }

    /// Logs an event of an id. The lines that start with `SIDE-` are Rust's alone.
    pub(crate) fn note_call(&self, side: &str, call: &Call<'_>) {
        match call {
            Call::Established(id, reply) => {
                let data = reply.private_data();
                self.note(fmt!("{side} reply {} {}", data.len(), text(data)));
                self.note_id(side, "established", id);
                self.note(fmt!("{side}-established {}", text(data)));
            }
            Call::Closing(_, reason) => {
                self.note(fmt!("{side} {}", Ending(reason)));
                self.note(fmt!("{side}-closing {reason}"));
            }
            Call::Event(Event::Unreachable) => self.note(fmt!("{side}-unreachable")),
            Call::Event(Event::AddrChange) => self.note(fmt!("{side}-addr-change")),
            _ => (),
        }
    }

    /// Counts the lines that start with `prefix`.
    pub(crate) fn count(&self, prefix: &str) -> usize {
        let starts = |line: &&KVec<u8>| line.starts_with(prefix.as_bytes());
        self.0.with(|lines| lines.iter().filter(starts).count())
    }
}
