// SPDX-License-Identifier: GPL-2.0

//! A client that notes the events of every device.
//!
//! `events` prints and forgets them. `stall MILLISECONDS` makes the next call last that long.

use crate::*;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};
use rdma_cm_rs::{
    device::{
        Client,
        Device,
        DeviceEvent,
        DeviceRef, //
    },
    Name, //
};

#[pin_data]
pub(crate) struct Diary {
    #[pin]
    events: Mutex<KVec<(Name<64>, DeviceEvent)>>,
    stall: Atomic<u32>,
}

impl Diary {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self { events <- new_mutex!(KVec::new()), stall: Atomic::new(0) });
        Arc::pin_init(this, GFP_KERNEL)
    }

    pub(crate) fn stall(&self, milliseconds: u32) {
        self.stall.store(milliseconds, Relaxed);
    }

    pub(crate) fn print(&self, reply: &mut Reply) {
        for (device, event) in self.events.lock().drain_all() {
            reply.line(fmt!("{device} {event:?}"));
        }
    }
}

pub(crate) struct Watcher(pub(crate) Arc<Diary>);

impl Client for Watcher {
    /// Whether a call of `event` is under way.
    type Data = Atomic<bool>;
    const NAME: &'static CStr = c"rdma_rs_rma";
    const WANTS_EVENTS: bool = true;

    fn add(&self, _device: &DeviceRef) -> Result<Arc<Self::Data>> {
        Ok(Arc::new(Atomic::new(false), GFP_KERNEL)?)
    }

    fn event(&self, device: &Device, busy: &Self::Data, event: DeviceEvent) {
        busy.store(true, Relaxed);
        let stall = self.0.stall.xchg(0, Relaxed);
        let _ = self
            .0
            .events
            .lock()
            .push((device.name(), event), GFP_KERNEL);
        fsleep(Delta::from_millis(stall.into()));
        busy.store(false, Relaxed);
    }

    fn remove(&self, device: &Device, busy: Arc<Self::Data>) {
        pr_info!("{} goes, busy: {}\n", device.name(), busy.load(Relaxed));
    }
}
