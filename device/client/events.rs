// SPDX-License-Identifier: GPL-2.0

//! Brings a device's asynchronous events to a client.
//!
//! ib_core calls all handlers of a device in turn, under a lock that registering one takes too. So
//! the events are queued, and a client that waits holds up no other.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::registry;
use crate::{
    device::DeviceRef,
    sys::{
        bindings, explain,
        work::{
            Purpose,
            WorkSlot, //
        },
    },
};
use core::any::TypeId;
use kernel::{
    container_of,
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        ArcBorrow,
        SpinLock, //
    },
    types::Opaque,
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// An asynchronous event of a device, as `enum ib_event_type`. A number is that of the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The device has failed, and all that was made on it.
    Fatal,
    /// The port has become active.
    PortActive(u32),
    /// The port has gone down.
    PortError(u32),
    /// The port has another LID.
    LidChange(u32),
    /// The port's P_Key table has changed.
    PkeyChange(u32),
    /// The port has another subnet manager.
    SmChange(u32),
    /// The subnet manager asks the port's clients to register again.
    ClientReregister(u32),
    /// The port's GID table has changed. A [`Subscription`] tells how.
    ///
    /// [`Subscription`]: crate::gid_cache::Subscription
    GidChange(u32),
    /// Any other value of `enum ib_event_type`.
    Other(u32),
}

impl DeviceEvent {
    /// How many kinds name a port, and how many others are allowed for.
    const OF_PORT: usize = 7;
    const OTHERS: usize = 16;

    fn from_raw(event: &bindings::ib_event) -> Self {
        let of_port = match event.event {
            bindings::ib_event_type_IB_EVENT_DEVICE_FATAL => return Self::Fatal,
            bindings::ib_event_type_IB_EVENT_PORT_ACTIVE => Self::PortActive,
            bindings::ib_event_type_IB_EVENT_PORT_ERR => Self::PortError,
            bindings::ib_event_type_IB_EVENT_LID_CHANGE => Self::LidChange,
            bindings::ib_event_type_IB_EVENT_PKEY_CHANGE => Self::PkeyChange,
            bindings::ib_event_type_IB_EVENT_SM_CHANGE => Self::SmChange,
            bindings::ib_event_type_IB_EVENT_CLIENT_REREGISTER => Self::ClientReregister,
            bindings::ib_event_type_IB_EVENT_GID_CHANGE => Self::GidChange,
            other => return Self::Other(other),
        };
        // SAFETY: These kinds of event name a port.
        of_port(unsafe { event.element.port_num })
    }
}

struct Backlog {
    /// Oldest first. None is there twice, so there is room for all.
    events: KVec<DeviceEvent>,
    is_open: bool,
}

#[pin_data]
struct Relay {
    #[pin]
    handler: Opaque<bindings::ib_event_handler>,
    #[pin]
    backlog: SpinLock<Backlog>,
    client: TypeId,
    device: DeviceRef,
    #[pin]
    work: Work<Self>,
    work_slot: WorkSlot,
}

// SAFETY: Any thread may unregister the handler, and the other fields are `Send`.
unsafe impl Send for Relay {}
// SAFETY: Only ib_core touches the handler, under its own lock, and the other fields are `Sync`.
unsafe impl Sync for Relay {}

impl_has_work! { impl HasWork<Self> for Relay { self.work } }

impl WorkItem for Relay {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let next = || {
            let mut backlog = this.backlog.lock();
            backlog.is_open.then(|| backlog.events.remove(0).ok())?
        };
        while let Some(event) = next() {
            // The client stays in the registry until its devices are removed, which waits for this.
            let _ = registry::call(this.client, |client| client.event(&this.device, event));
        }
    }
}

impl Relay {
    fn update(self: ArcBorrow<'_, Self>, change: impl FnOnce(&mut Backlog)) {
        let mut backlog = self.backlog.lock();
        change(&mut backlog);
        if backlog.is_open {
            // It fails only if a run is pending.
            let _ = self.work_slot.queue().enqueue(Arc::from(self));
        }
    }
}

/// # Safety
///
/// Only ib_core calls this, for the handler of a [`Relay`]. It does so in process context.
unsafe extern "C" fn event(
    handler: *mut bindings::ib_event_handler,
    event: *mut bindings::ib_event,
) {
    // SAFETY: The handler is a field of a relay.
    let relay = unsafe { container_of!(Opaque::cast_from(handler), Relay, handler) };
    // SAFETY: By the invariants of `Events` the relay is in an `Arc` while it is registered.
    let relay = unsafe { ArcBorrow::from_raw(relay) };
    // SAFETY: The event is valid for the call.
    let event = DeviceEvent::from_raw(unsafe { &*event });
    relay.update(|backlog| {
        backlog.events.retain(|waiting| *waiting != event);
        let _ = backlog.events.push_within_capacity(event);
    });
}

/// The events of one device for one client. Dropping it waits for the client's callback.
///
/// # Invariants
///
/// The handler of the relay is registered.
pub(super) struct Events(Arc<Relay>);

impl Events {
    /// Starts to collect them for the client of type `client`. Sleeps.
    #[inline(never)]
    pub(super) fn collect(client: TypeId, device: &DeviceRef) -> Result<Self> {
        let room = device.ports().count() * DeviceEvent::OF_PORT + DeviceEvent::OTHERS;
        let backlog = Backlog {
            events: KVec::with_capacity(room, GFP_KERNEL)?,
            is_open: false,
        };
        let relay = try_pin_init!(Relay {
            handler: Opaque::new(bindings::ib_event_handler {
                device: device.as_ptr(),
                handler: Some(event),
                ..Default::default()
            }),
            backlog <- new_spinlock!(backlog, "Client::events"),
            client,
            device: device.try_get_unlisted()?,
            work <- new_work!("Client::work"),
            work_slot: WorkSlot::take(Purpose::Handlers)?,
        });
        let relay: Arc<Relay> = Arc::pin_init(relay, GFP_KERNEL)?;
        // SAFETY: The handler is valid and pinned, and `drop` unregisters it.
        unsafe { bindings::ib_register_event_handler(relay.handler.get()) };
        // INVARIANT: It was just registered.
        Ok(Self(relay))
    }

    /// Has the client hear of those collected, and of all that follow.
    #[inline(never)]
    pub(super) fn open(&self) {
        self.0.as_arc_borrow().update(|it| it.is_open = true);
    }
}

impl Drop for Events {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariants. This waits for running calls.
        unsafe { bindings::ib_unregister_event_handler(self.0.handler.get()) };
        self.0.backlog.lock().is_open = false;
        // SAFETY: A reference is a valid pointer.
        let work = unsafe { Work::raw_get(&self.0.work) };
        explain(
            fmt!("a client to handle an event of {}", self.0.device.name()),
            || {
                // SAFETY: The work item is initialised, and outlives the call.
                unsafe { bindings::flush_work(work) }
            },
        );
    }
}
