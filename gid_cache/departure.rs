// SPDX-License-Identifier: GPL-2.0

//! Explains in the log why a device's removal does not finish.

use super::pin;
use crate::{
    device::{
        self,
        Device,
        WeakDevice, //
    },
    sys::{
        wait::{
            FIRST_REPORT,
            NEXT_REPORT, //
        },
        work::Job,
    },
};
use kernel::{
    prelude::*,
    sync::global_lock,
    time::{
        Instant,
        Monotonic, //
    },
};

/// How many pins, and how many other holders, one report names.
const NAMED: usize = 8;

struct Departure {
    device: WeakDevice,
    since: Instant<Monotonic>,
    /// The wait, in milliseconds, at which the next report is due.
    due: i64,
}

global_lock! {
    // SAFETY: `start` initialises it.
    unsafe(uninit) static DEPARTURES: Mutex<Option<KVec<Departure>>> = Some(KVec::new());
}

// SAFETY: `start` initialises it, and `stop` stops it.
static REPORT: Job = unsafe { Job::new(report) };

/// # Safety
///
/// Call once, before the rest of this module, and call [`stop`] after any [`watch`].
pub(super) unsafe fn start() {
    // SAFETY: By the safety requirements.
    unsafe { DEPARTURES.init() };
    // SAFETY: By the safety requirements.
    unsafe { REPORT.init() };
}

/// Ends all watches, and ignores new ones.
pub(super) fn stop() {
    REPORT.stop();
    *DEPARTURES.lock() = None;
}

/// Reports on `device` for as long as references delay its removal.
pub(super) fn watch(device: &Device) {
    if let Some(departures) = &mut *DEPARTURES.lock() {
        let departure = Departure {
            device: WeakDevice::new(device),
            since: Instant::now(),
            due: FIRST_REPORT.into(),
        };
        // Without memory the removal still works, and debugfs still lists the pins.
        let _ = departures.push(departure, GFP_KERNEL);
        REPORT.schedule(FIRST_REPORT);
    }
}

/// Ends the watch on a device that is back, as after a move to another namespace.
pub(super) fn forget(device: &Device) {
    if let Some(departures) = &mut *DEPARTURES.lock() {
        departures.retain(|departure| *departure.device != *device);
    }
}

fn report() {
    let Some(departures) = &mut *DEPARTURES.lock() else {
        return;
    };
    departures.retain(|departure| departure.device.holders() != 0);
    for Departure { device, since, due } in departures.iter_mut() {
        let waited = since.elapsed().as_millis();
        if waited < *due {
            continue;
        }
        *due = waited + i64::from(NEXT_REPORT);
        let (name, seconds, count) = (device.name(), waited / 1000, device.holders());
        pr_warn!("{name}: removal has waited {seconds} s for {count} references\n");

        let pins = pin::holders().unwrap_or_default();
        for pin in pins
            .iter()
            .filter(|pin| pin.device_index == device.index())
            .take(NAMED)
        {
            pr_warn!(
                "{name}: port {} slot {} is pinned by {}\n",
                pin.port,
                pin.index,
                pin.source
            );
        }
        let holders = device::holders().unwrap_or_default();
        let holders = holders
            .iter()
            .filter(|it| it.device_index == device.index());
        for holder in holders.take(NAMED) {
            pr_warn!("{name}: {} held by {}\n", holder.count, holder.source);
        }
    }
    if !departures.is_empty() {
        REPORT.schedule(FIRST_REPORT);
    }
}
