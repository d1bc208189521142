// SPDX-License-Identifier: GPL-2.0

//! The control file of a test module in Rust: debugfs `MODULE/control`, which `ctl` in `lib.sh`
//! talks to.
//!
//! A write is one command. Reading then gives the writing task its reply, and a last line that is
//! `ok` or the error's name.

// No module uses all of this.
#![allow(dead_code)]

use core::str::{
    FromStr,
    SplitAsciiWhitespace, //
};
use kernel::{
    debugfs,
    fmt::{
        self,
        Write, //
    },
    fs::file::Offset,
    new_mutex,
    prelude::*,
    sync::Mutex,
    task::Pid,
    uaccess::{
        UserSliceReader,
        UserSliceWriter, //
    },
};

/// What runs a module's commands.
pub(crate) trait Handler: Send + Sync + 'static {
    /// Runs one command. It may sleep, and others may run meanwhile.
    fn command(&self, args: &mut Args<'_>, reply: &mut Reply) -> Result;
}

/// The words of a command.
pub(crate) struct Args<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Args<'a> {
    pub(crate) fn new(line: &'a str) -> Self {
        Self(line.split_ascii_whitespace())
    }

    /// Takes the next word, or fails with `EINVAL`.
    pub(crate) fn word(&mut self) -> Result<&'a str> {
        self.next().ok_or(EINVAL)
    }

    /// Takes and parses the next word, or fails with `EINVAL`.
    pub(crate) fn parse<T: FromStr>(&mut self) -> Result<T> {
        self.word()?.parse().map_err(|_| EINVAL)
    }

    /// Returns the value of `NAME=VALUE` among the words that are left, or an empty one for `NAME`.
    pub(crate) fn option(&self, name: &str) -> Option<&'a str> {
        self.0.clone().find_map(|word| {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            (key == name).then_some(value)
        })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.option(name).is_some()
    }

    /// Parses the value of an option, if it is there.
    pub(crate) fn value<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let value = self.option(name).map(str::parse).transpose();
        value.map_err(|_| EINVAL)
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.0.next()
    }
}

/// A command's output. Writing never sleeps, so it works under an RCU guard.
pub(crate) struct Reply {
    text: KVVec<u8>,
    overflowed: bool,
}

impl Reply {
    const SIZE: usize = 128 * 1024;

    /// Adds a line, as in `reply.line(fmt!("{gid}"))`. Too long a reply ends in `E2BIG`.
    pub(crate) fn line(&mut self, line: fmt::Arguments<'_>) {
        let _ = writeln!(self, "{line}");
    }

    fn finish(mut self, mut result: Result) -> Result<KVVec<u8>> {
        if self.overflowed {
            result = Err(E2BIG);
        }
        self.text.reserve(32, GFP_KERNEL)?;
        if self.text.last().is_some_and(|&last| last != b'\n') {
            self.write_str("\n")?;
        }
        match result {
            Ok(()) => self.write_str("ok")?,
            Err(error) => write!(self, "{error:?}")?,
        }
        Ok(self.text)
    }
}

impl Write for Reply {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.len() > self.text.capacity() - self.text.len() {
            self.overflowed = true;
            return Err(fmt::Error);
        }
        self.text
            .extend_from_slice(text.as_bytes(), GFP_NOWAIT)
            .map_err(|_| fmt::Error)
    }
}

#[pin_data]
struct State<T> {
    handler: T,
    /// Replies that their tasks have not read to the end.
    #[pin]
    replies: Mutex<KVec<(Pid, KVVec<u8>)>>,
}

impl<T: Handler> debugfs::BinaryReader for State<T> {
    fn read_from_slice(&self, reader: &mut UserSliceReader, _: &mut Offset) -> Result<usize> {
        let mut line = KVec::new();
        reader.clone_reader().read_all(&mut line, GFP_KERNEL)?;
        let mut args = Args::new(core::str::from_utf8(&line)?);

        let mut reply = Reply {
            text: KVVec::with_capacity(Reply::SIZE, GFP_KERNEL)?,
            overflowed: false,
        };
        let result = self.handler.command(&mut args, &mut reply);
        let text = reply.finish(result)?;

        let pid = current!().pid();
        let mut replies = self.replies.lock();
        replies.retain(|(task, _)| *task != pid);
        replies.push((pid, text), GFP_KERNEL)?;
        Ok(line.len())
    }
}

impl<T> debugfs::BinaryWriter for State<T> {
    fn write_to_slice(&self, writer: &mut UserSliceWriter, offset: &mut Offset) -> Result<usize> {
        let pid = current!().pid();
        let mut replies = self.replies.lock();
        let Some((_, text)) = replies.iter().find(|(task, _)| *task == pid) else {
            return Ok(0);
        };
        let written = writer.write_slice_file(text, offset)?;
        if written == 0 {
            replies.retain(|(task, _)| *task != pid);
        }
        Ok(written)
    }
}

/// The control file. Dropping it waits for running commands, and then drops the handler.
pub(crate) struct Control<T>(Pin<KBox<debugfs::File<State<T>>>>);

impl<T: Handler> Control<T> {
    /// Creates the file in the directory `module`.
    pub(crate) fn new(module: &CStr, handler: T) -> Result<Self> {
        let dir = debugfs::Dir::new(module);
        let state = try_pin_init!(State::<T> {
            handler,
            replies <- new_mutex!(KVec::new()),
        });
        let file = dir.read_write_binary_file(c"control", state);
        Ok(Self(KBox::pin_init(file, GFP_KERNEL)?))
    }
}
