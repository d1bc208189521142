// SPDX-License-Identifier: GPL-2.0

//! Tables in debugfs that a program may keep open while their module unloads.
//!
//! The kernel crate's files call into their module when they are closed, and do not keep it loaded.
//! This module's own tables are made the same way. Their columns, and the order of those, are stable.

pub use crate::sys::debugfs::{
    has_room,
    Dir,
    Listing, //
};

use crate::{
    capi::stats::Stats,
    cm::{
        self,
        Summary, //
    },
    device,
    gid_cache::{
        self,
        Change,
        Origin, //
    },
    sys::text::{
        Age,
        Core,
        Or,
        Time, //
    },
};
use kernel::{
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
        // SAFETY: All its files are this module's, which drops it as it unloads.
        let dir = unsafe { Dir::create(c"rdma_cm_rs") }?;
        dir.add_listing::<Gids>(c"gids");
        dir.add_listing::<History>(c"history");
        dir.add_listing::<Pins>(c"pins");
        dir.add_listing::<References>(c"references");
        dir.add_listing::<Connections>(c"connections");
        dir.add_listing::<ConnectionHistory>(c"connection_history");
        dir.add_switch::<Stats>(c"stats");
        Ok(Self { _dir: dir })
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
                Or(entry.ip().map(Core))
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
            "{} {} {} {} {} {:#} {} {} {} {}",
            Time(change.time),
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
            seq_print!(
                file,
                "{} {} {} {:#} {} {} {}\n",
                pin.device,
                pin.port,
                pin.index,
                pin.gid,
                if pin.stale { "stale" } else { "live" },
                Age(pin.age),
                pin.source
            );
        }
        seq_print!(
            file,
            "# This list cannot see holders in C, such as QPs and address handles.\n"
        );
        Ok(())
    }
}

struct References;

impl Listing for References {
    fn show(file: &SeqFile) -> Result {
        seq_print!(file, "DEV COUNT AGE HOLDER\n");
        for it in device::holders()? {
            seq_print!(
                file,
                "{} {} {} {}\n",
                it.device,
                it.count,
                Age(it.age),
                it.source
            );
        }
        Ok(())
    }
}

/// Prints the columns from `DEV` to `QPN`.
fn print_ends(file: &SeqFile, id: &Summary, qp_num: Option<u32>) {
    seq_print!(
        file,
        "{} {} {} {} ",
        Or(id.device),
        Or(id.port),
        Or(id.local),
        Or(id.peer)
    );
    seq_print!(file, "{:#} {:#} {}", Or(id.sgid), Or(id.dgid), Or(qp_num));
}

struct Connections;

impl Listing for Connections {
    fn show(file: &SeqFile) -> Result {
        seq_print!(
            file,
            "ID OWNER STATE DEV PORT LOCAL PEER SGID DGID QPN AGE SENDS RECVS\n"
        );
        cm::for_each_id(|it| {
            seq_print!(file, "{} {} {} ", it.id.number, Or(it.id.owner), it.state);
            print_ends(file, &it.id, it.qp_num);
            let [sends, receives] = it.requests.map(Or);
            seq_print!(file, " {} {sends} {receives}\n", Age(it.id.since.elapsed()));
            has_room(file)
        })
    }
}

struct ConnectionHistory;

impl Listing for ConnectionHistory {
    fn show(file: &SeqFile) -> Result {
        seq_print!(
            file,
            "TIME EVENT ID OWNER DEV PORT LOCAL PEER SGID DGID QPN CAUSE\n"
        );
        for it in cm::ends()? {
            let (time, event) = (Time(it.time), it.cause.outcome().name());
            seq_print!(file, "{time} {event} {} {} ", it.id.number, Or(it.id.owner));
            print_ends(file, &it.id, it.qp_num);
            seq_print!(file, " {}\n", it.cause);
        }
        Ok(())
    }
}
