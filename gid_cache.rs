// SPDX-License-Identifier: GPL-2.0

//! The GID cache: a copy of ib_core's tables that is read without locks.
//!
//! C header: [`include/rdma/ib_cache.h`](srctree/include/rdma/ib_cache.h)
//!
//! # Examples
//!
//! ```
//! use kernel::sync::{aref::ARef, rcu};
//! use rdma_cm_rs::{device::Device, gid_cache::{self, Gid, GidAttr, GidType}};
//!
//! fn lookup(device: &Device) -> Result<ARef<GidAttr>> {
//!     let gid: Gid = "192.0.2.1".parse()?;
//!     let guard = rcu::read_lock();
//!     let entry = gid_cache::find_by_port(device, 1, &gid, GidType::RoceV2, None, &guard)?;
//!     pr_info!("slot {} on {}\n", entry.index(), entry.netdev(&guard)?.name());
//!     Ok(entry.into())
//! }
//! ```
//!
//! # In the place of C
//!
//! | C | Rust |
//! |---|---|
//! | `rdma_get_gid_attr` | [`get`] |
//! | `rdma_find_gid_by_port`, `rdma_find_gid` | [`find_by_port`], [`find`] |
//! | `rdma_find_gid_by_filter` | [`find_by_filter`] |
//! | `rdma_query_gid`, `rdma_query_gid_table` | [`query`], [`query_table`], [`entries`] |
//! | `rdma_hold_gid_attr`, `rdma_put_gid_attr` | making and dropping an `ARef` or a pin |
//! | `rdma_read_gid_attr_ndev_rcu` | [`GidAttr::netdev`] |
//! | `rdma_read_gid_l2_fields` | [`GidAttr::l2_fields`] |
//! | `rdma_read_gid_hw_context` | [`PinnedGid::hw_context`] |
//! | `IB_EVENT_GID_CHANGE` | [`Subscription`] |
//! | none | [`Selector`] |
//!
//! # Three ways to hold an entry
//!
//! - A `&GidAttr` costs nothing, and lasts as long as the RCU guard that it was found under.
//! - An `ARef<GidAttr>` lasts as long as you like, and delays nothing.
//! - A [`PinnedGid`] holds ib_core's own entry, as the verbs need. It keeps the slot from being
//!   reused, and the device's removal from finishing.
//!
//! # Errors
//!
//! Lookups fail as ib_core's do, and in two more ways:
//!
//! - `ENODEV`: the cache has not yet added the device, or has removed it.
//! - `EAGAIN`: the cache is catching up, after a failed allocation or an unannounced change to an
//!   InfiniBand or iWARP table. Try again shortly.

mod client;
mod constraints;
mod core_attr;
mod departure;
mod entry;
mod follow;
mod gid;
mod history;
mod lookup;
mod outcome;
mod pin;
mod port;
mod ranking;
mod select;
mod snapshot;
mod subscription;
mod survey;
mod table;

#[cfg(rdma_cm_rs_kunit)]
mod tests;

pub use self::{
    entry::{
        GidAttr,
        L2Fields, //
    },
    gid::{
        Gid,
        GidType, //
    },
    lookup::{
        entries,
        find,
        find_by_filter,
        find_by_port,
        get,
        query,
        query_table, //
    },
    outcome::{
        Basis,
        SelectError, //
    },
    pin::PinnedGid,
    ranking::Family,
    select::{
        Selection,
        Selector, //
    },
    subscription::{
        Event,
        Subscriber,
        Subscription, //
    },
};

pub(crate) use self::{
    client::Cache,
    constraints::{
        carries,
        Constraints, //
    },
    core_attr::{
        CoreAttr,
        CoreRef, //
    },
    entry::Origin,
    follow::{
        devices,
        for_each_change,
        for_each_entry, //
    },
    gid::Key,
    history::Change,
    lookup::{
        entry_of,
        exact_table,
        is_likely_first, //
    },
    pin::holders,
    ranking::{
        is_link_local,
        Flaw, //
    },
    survey::{
        Finding,
        Outcome,
        Standing,
        Survey, //
    },
};
