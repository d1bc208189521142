// SPDX-License-Identifier: GPL-2.0

//! RDMA for in-kernel consumers: GID cache, address attributes, verbs and connection manager.
//!
//! | To | Use | In place of |
//! |---|---|---|
//! | Hear of devices | [`device::Client`] | `struct ib_client` |
//! | Look up, choose and follow GIDs | [`gid_cache`] | `<rdma/ib_cache.h>` |
//! | Describe a destination | [`ah_attr`] | `struct rdma_ah_attr` |
//! | Send, receive, read and write | [`verbs`] | `<rdma/ib_verbs.h>`, `<rdma/rw.h>` |
//! | Listen, connect and reject | [`cm`] | `<rdma/rdma_cm.h>` |
//! | Show a table to the operator | [`debugfs`] | `DEFINE_SHOW_ATTRIBUTE` |
//! | Build on every supported kernel | [`compat`] | |
//!
//! Safe code cannot corrupt memory through this crate, even if it forgets a handle or keeps one
//! past its device's removal. `docs/locking.md` names the faults of the kernel's own that stand outside
//! that. Each call names the contexts that it allows; "any" includes hard
//! interrupts, but not NMIs or code under a raw spinlock.

pub mod ah_attr;
pub mod cm;
pub mod debugfs;
pub mod device;
pub mod gid_cache;
pub mod verbs;

mod capi;
mod query;
mod sys;

pub use sys::{
    compat,
    net,
    AddressParam,
    FlagParam,
    Name,
    NumberParam, //
};

use kernel::prelude::*;

module! {
    type: RdmaCmRs,
    name: "rdma_cm_rs",
    description: "RDMA GID cache, address attributes and connection manager in Rust",
    license: "GPL",
}

/// The fields drop in this order: each part is built on those below it.
struct RdmaCmRs {
    _query: sys::misc::Node,
    _debugfs: debugfs::Files,
    _removals: cm::Removals,
    _cache: gid_cache::Cache,
    _sys: sys::Services,
    _history: cm::History,
    _ledger: device::Ledger,
}

impl kernel::Module for RdmaCmRs {
    fn init(module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This runs once, and the result is dropped last.
        let ledger = unsafe { device::Ledger::open() };
        // SAFETY: This runs once, before any consumer can load.
        let history = unsafe { cm::History::start() }?;
        // SAFETY: This runs once, and the two above use no service.
        let sys = unsafe { sys::Services::start() }?;
        // SAFETY: This runs once, before any client is registered.
        unsafe { device::init() };
        // SAFETY: This runs once, before any consumer can load.
        unsafe { verbs::init() };
        // SAFETY: This runs once, before any consumer can load.
        unsafe { cm::init() };
        // SAFETY: This runs once, after those above and before any lookup.
        let cache = unsafe { gid_cache::Cache::start() }?;
        // SAFETY: This runs once, before any consumer can load.
        let removals = unsafe { cm::Removals::watch() }?;

        Ok(Self {
            _debugfs: debugfs::Files::create()?,
            // SAFETY: Nothing can fail after this, so it lasts until the module unloads.
            _query: unsafe { query::register(module) }?,
            _removals: removals,
            _cache: cache,
            _sys: sys,
            _history: history,
            _ledger: ledger,
        })
    }
}
