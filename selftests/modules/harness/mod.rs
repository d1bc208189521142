// SPDX-License-Identifier: GPL-2.0

//! What every test consumer in Rust is made of.
//!
//! A consumer's root includes this directory with `#[macro_use]` and `#[path]`, gives
//! [`TestModule`] as the type in its `module!`, and defines `Commands`, which has a `new` and
//! implements [`control::Handler`]. Its files start with `use crate::*`.
//!
//! This is shared source and not a crate, because the tests unload the code of their handlers.

// No consumer uses all of this.
#![allow(dead_code, unused_imports, unused_macros)]

/// Ends a case, with its place in the kernel's log, unless the condition holds.
macro_rules! check {
    ($condition:expr) => {
        if !$condition {
            return Err(failed(stringify!($condition), EBADMSG));
        }
    };
}

/// As `check!`, for a call that must fail with a certain error.
macro_rules! check_err {
    ($result:expr, $error:expr) => {
        check!($result.err().map(Error::from) == Some($error))
    };
}

mod actor;
pub(crate) mod control;
mod ids;
mod job;
mod log;
mod queues;
mod rig;
mod share;

pub(crate) use self::{
    actor::*,
    control::{
        Args,
        Reply, //
    },
    ids::*,
    job::*,
    log::*,
    queues::*,
    rig::*,
    share::*, //
};
pub(crate) use core::{
    net::*,
    ops::Range,
    str::FromStr, //
};
pub(crate) use kernel::{
    fmt,
    page::PAGE_SIZE,
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        new_mutex,
        rcu,
        Arc,
        Mutex, //
    },
    time::{
        delay::*,
        Delta,
        Instant,
        Monotonic, //
    }, //
};
pub(crate) use rdma_cm_rs::{
    ah_attr::*,
    cm::{
        self,
        Event,
        *, //
    },
    compat::*,
    device::*,
    gid_cache::{
        self,
        *, //
    },
    verbs::*, //
};

/// The module. It has a control file, and its `Commands` go after that.
pub(crate) struct TestModule(control::Control<crate::Commands>);

impl kernel::Module for TestModule {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let name = <Self as kernel::ModuleMetadata>::NAME;
        control::Control::new(name, crate::Commands::new()?).map(Self)
    }
}

/// Logs what went wrong at the caller's place, and returns `error`.
#[track_caller]
pub(crate) fn failed(what: impl fmt::Display, error: Error) -> Error {
    let place = core::panic::Location::caller();
    pr_err!("failed: {}:{}: {what}\n", place.file(), place.line());
    error
}
