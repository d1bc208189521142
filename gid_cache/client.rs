// SPDX-License-Identifier: GPL-2.0

//! The cache as a client of ib_core: its start and end, its devices and their events.

use super::{
    departure,
    follow,
    pin, //
};
use crate::{
    device::{
        Client,
        Device,
        DeviceRef,
        Registration, //
    },
    sys::bindings,
};
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// A device's event handler, registered from `add` to `remove`.
struct Handler(Opaque<bindings::ib_event_handler>);

// SAFETY: Any thread may unregister a handler.
unsafe impl Send for Handler {}
// SAFETY: Only ib_core touches it, under its own lock.
unsafe impl Sync for Handler {}

/// # Safety
///
/// Only ib_core calls this. It does so in process context, under `event_handler_rwsem`.
unsafe extern "C" fn on_event(_: *mut bindings::ib_event_handler, event: *mut bindings::ib_event) {
    // SAFETY: The event is valid for the call.
    let event = unsafe { &*event };
    // SAFETY: A device outlives its handlers.
    let device = unsafe { Device::from_ptr(event.device) };
    let changed = match event.event {
        // SAFETY: This kind of event names a port.
        bindings::ib_event_type_IB_EVENT_GID_CHANGE => Some(unsafe { event.element.port_num }),
        _ => None,
    };
    follow::update(device, changed);
}

struct Follower;

impl Follower {
    fn follow(device: &Device) -> Result<Arc<Handler>> {
        let handler = bindings::ib_event_handler {
            device: device.as_ptr(),
            handler: Some(on_event),
            ..Default::default()
        };
        let handler = Arc::new(Handler(Opaque::new(handler)), GFP_KERNEL)?;
        // SAFETY: Nothing fails from here on, so ib_core will call `remove`.
        unsafe { follow::add_device(device) }?;
        // SAFETY: The handler stays in its `Arc` until `remove` has unregistered it.
        unsafe { bindings::ib_register_event_handler(handler.0.get()) };
        // The first scan comes last, so that no change falls between it and the handler.
        follow::scan_device(device);
        Ok(handler)
    }
}

impl Client for Follower {
    type Data = Handler;
    const NAME: &'static CStr = c"rdma_cm_rs";
    const NEEDS_VERBS: bool = false;

    fn add(&self, device: &DeviceRef) -> Result<Arc<Handler>> {
        departure::forget(device);
        Self::follow(device).inspect_err(|error| {
            pr_err!("{}: cannot follow its GIDs: {:?}\n", device.name(), error);
        })
    }

    fn remove(&self, device: &Device, handler: Arc<Handler>) {
        // SAFETY: `follow` registered it. This waits for running calls.
        unsafe { bindings::ib_unregister_event_handler(handler.0.get()) };
        follow::remove_device(device);
        departure::watch(device);
    }
}

/// The running cache.
pub(crate) struct Cache(Option<Registration<Follower>>);

impl Cache {
    /// # Safety
    ///
    /// Call once, before anything else in this module, and drop the result once no consumer is left.
    pub(crate) unsafe fn start() -> Result<Self> {
        // SAFETY: By the safety requirements.
        unsafe { pin::start() };
        // SAFETY: By the safety requirements; `drop` stops it, and until `cache` exists it is idle.
        unsafe { departure::start() };
        // SAFETY: Likewise.
        unsafe { follow::start() }?;
        let mut cache = Self(None);
        cache.0 = Some(Registration::new(Follower)?);
        Ok(cache)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // From here on `remove` does not mean that a device is going.
        departure::stop();
        self.0 = None;
        // SAFETY: By the safety requirements of `start`.
        unsafe { pin::release_forgotten() };
        follow::stop();
    }
}
