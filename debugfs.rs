// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs. Their columns, and the order of those, are stable.

use crate::{
    capi::stats::Stats,
    gid_cache::{
        self,
        Change,
        Origin, //
    },
    sys::debugfs::{
        has_room,
        Dir,
        Listing, //
    },
};
use core::net::IpAddr;
use kernel::{
    fmt,
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::rcu, //
};

/// The directory, removed on drop.
pub(crate) struct Files {
    _dir: Dir,
}

impl Files {
    pub(crate) fn create() -> Result<Self> {
        let dir = Dir::create(c"rdma_cm_rs")?;
        dir.add_listing::<Gids>(c"gids");
        dir.add_listing::<History>(c"history");
        dir.add_listing::<Pins>(c"pins");
        dir.add_switch::<Stats>(c"stats");
        Ok(Self { _dir: dir })
    }
}

struct Ip(Option<IpAddr>);

impl fmt::Display for Ip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(ip) => core::fmt::Display::fmt(ip, f),
            None => f.pad("-"),
        }
    }
}

struct Gids;

impl Listing for Gids {
    fn show(file: &SeqFile) -> Result {
        seq_print!(file, "DEV PORT INDEX GID TYPE NETDEV IP UP IFINDEX NETNS\n");
        gid_cache::for_each_entry(|device, entry| {
            let guard = &rcu::read_lock();
            let netdev = match entry.netdev_any_state(guard) {
                Err(EINVAL) => return true,
                netdev => netdev.ok(),
            };
            let now = Origin::of(netdev, guard);
            seq_print!(
                file,
                "{} {} {} {:#} {} {} {} ",
                device,
                entry.port(),
                entry.index(),
                entry.gid(),
                entry.gid_type(),
                now.name,
                Ip(entry.ip())
            );
            match netdev.map(|netdev| if netdev.is_up() { "up" } else { "down" }) {
                Some(state) => seq_print!(file, "{} {} {}\n", state, now.ifindex, now.namespace),
                None => seq_print!(file, "- - -\n"),
            }
            has_room(file)
        })
    }
}

struct History;

impl History {
    fn row(file: &SeqFile, change: &Change) {
        seq_print!(
            file,
            "{}.{:06} {} {} {} {} {:#} {} {} {} {}",
            change.time / 1_000_000_000,
            change.time % 1_000_000_000 / 1000,
            if change.added { "add" } else { "del" },
            change.device,
            change.port,
            change.index,
            change.gid,
            change.gid_type,
            change.origin.name,
            change.origin.ifindex,
            change.origin.namespace
        );
        let mut separator = " ";
        if let Some(old) = change.moved_from {
            seq_print!(file, " moved from slot {} to slot {}", old, change.index);
            separator = "; ";
        }
        for slot in change.passed_over() {
            seq_print!(
                file,
                "{separator}slot {slot} passed over, inferred still referenced"
            );
            separator = "; ";
        }
        seq_print!(file, "\n");
    }
}

impl Listing for History {
    fn show(file: &SeqFile) -> Result {
        seq_print!(
            file,
            "TIME EVENT DEV PORT INDEX GID TYPE NETDEV IFINDEX NETNS NOTE\n"
        );
        gid_cache::for_each_change(|change| Self::row(file, change));
        Ok(())
    }
}

struct Pins;

impl Listing for Pins {
    fn show(file: &SeqFile) -> Result {
        seq_print!(file, "DEV PORT INDEX GID STATE AGE HOLDER\n");
        for pin in gid_cache::holders()? {
            let age = pin.age.as_millis();
            seq_print!(
                file,
                "{} {} {} {:#} {} {}.{:03} {}:{}\n",
                pin.device,
                pin.port,
                pin.index,
                pin.gid,
                if pin.stale { "stale" } else { "live" },
                age / 1000,
                age % 1000,
                pin.file,
                pin.line
            );
        }
        seq_print!(
            file,
            "# This list cannot see holders in C, such as QPs and address handles.\n"
        );
        Ok(())
    }
}
