// SPDX-License-Identifier: GPL-2.0

//! A client that notes the events of every device.
//!
//! `events` prints and forgets them. `stall MILLISECONDS` makes the next call last that long.

use crate::*;

pub(crate) struct Diary {
    pub(crate) events: Bag<(rdma_cm_rs::Name<64>, DeviceEvent)>,
    pub(crate) stall: Count,
}

pub(crate) struct Watcher(pub(crate) Arc<Diary>);

impl Client for Watcher {
    /// How many calls of `event` are under way.
    type Data = Count;
    const NAME: &'static CStr = c"rdma_rs_rma";
    const WANTS_EVENTS: bool = true;

    fn add(&self, _device: &DeviceRef) -> Result<Arc<Count>> {
        Ok(Arc::new(Count::new(), GFP_KERNEL)?)
    }

    fn event(&self, device: &Device, busy: &Count, event: DeviceEvent) {
        busy.up();
        let stall = self.0.stall.set(0);
        let _ = self.0.events.put((device.name(), event));
        fsleep(Delta::from_millis(stall.into()));
        busy.down();
    }

    fn remove(&self, device: &Device, busy: Arc<Count>) {
        pr_info!("{} goes, busy: {}\n", device.name(), busy.get() > 0);
    }
}
