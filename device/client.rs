// SPDX-License-Identifier: GPL-2.0

//! Clients of ib_core.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

mod events;
mod registry;

pub use events::DeviceEvent;
pub(crate) use registry::init;

use super::{
    Device,
    DeviceRef, //
};
use crate::{
    compat::SpinLockIrq,
    sys::{
        bindings,
        explain,
        lock_class,
        unload::Consumer, //
    },
};
use core::any::TypeId;
use events::Events;
use kernel::{
    error::from_result,
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sync::{
        Arc,
        UniqueArc, //
    },
    task::might_sleep,
};
use registry::{
    Callbacks,
    Entry, //
};

/// A consumer that is told of every RDMA device. C: `struct ib_client`.
///
/// The callbacks may sleep, and calls for different devices may overlap.
pub trait Client: Send + Sync + 'static {
    /// What the client keeps for each device.
    type Data: Send + Sync + 'static;

    /// The client's name.
    const NAME: &'static CStr;

    /// Whether to pass over devices that offer no verbs to the kernel. C: `!no_kverbs_req`.
    const NEEDS_VERBS: bool = true;

    /// Whether [`Self::event`] is to be called.
    const WANTS_EVENTS: bool = false;

    /// A device has appeared, or was there at registration. After an error the client hears no more
    /// of it.
    fn add(&self, device: &DeviceRef) -> Result<Arc<Self::Data>>;

    /// The device is going, or the client is being unregistered. The device's removal then waits
    /// until every [`DeviceRef`] and everything made from one has been dropped.
    fn remove(&self, device: &Device, data: Arc<Self::Data>) {
        let _ = (device, data);
    }

    /// Something has happened to the device, if [`Self::WANTS_EVENTS`]. C: `struct ib_event_handler`.
    ///
    /// Calls for one device come in order, after [`Self::add`] and before [`Self::remove`], and
    /// include what happened during `add`. An event that repeats before it is handled comes once,
    /// in its later place.
    fn event(&self, device: &Device, data: &Self::Data, event: DeviceEvent) {
        let _ = (device, data, event);
    }
}

#[pin_data]
struct Attached<D: 'static> {
    device: DeviceRef,
    data: Arc<D>,
    events: Option<Events>,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! { impl{D: 'static} ListArcSafe<0> for Attached<D> { untracked; } }
impl_list_item! {
    impl{D: 'static} ListItem<0> for Attached<D> { using ListLinks { self.links }; }
}

/// The devices that a client has added, with their data.
pub struct Devices<T: Client>(Arc<SpinLockIrq<List<Attached<T::Data>>>>);

impl<T: Client> Devices<T> {
    /// Returns the client's data for `device`. C: `ib_get_client_data`. Any context.
    ///
    /// Fails with `ENODEV` until [`Client::add`] has returned, and from just before
    /// [`Client::remove`] is called.
    pub fn get(&self, device: &Device) -> Result<Arc<T::Data>> {
        let list = self.0.lock();
        let attached = list.iter().find(|attached| *attached.device == *device);
        Ok(attached.ok_or(ENODEV)?.data.clone())
    }

    fn take(&self, device: &Device) -> Option<ListArc<Attached<T::Data>>> {
        let mut list = self.0.lock();
        let mut cursor = list.cursor_front();
        while let Some(attached) = cursor.peek_next() {
            if *attached.device == *device {
                return Some(attached.remove());
            }
            cursor.move_next();
        }
        None
    }
}

impl<T: Client> Clone for Devices<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Inner<T: Client> {
    client: T,
    devices: Devices<T>,
}

impl<T: Client> Callbacks for Inner<T> {
    fn add(&self, device: &Device) -> Result {
        let device = device.try_get_unlisted()?;
        // Nothing may fail once the client has added the device.
        let prepare = || -> Result<_> {
            let events = T::WANTS_EVENTS.then(|| Events::collect(TypeId::of::<T>(), &device));
            Ok((UniqueArc::new_uninit(GFP_KERNEL)?, events.transpose()?))
        };
        let (attached, events) = prepare().inspect_err(|_| {
            pr_err!("{}: no memory to offer it to a client\n", device.name());
        })?;
        let data = self.client.add(&device)?;
        let Ok(attached) = attached.pin_init_with(pin_init!(Attached {
            device,
            data,
            events,
            links <- ListLinks::new(),
        }));
        let attached = ListArc::from(attached);
        let added = attached.clone_arc();
        self.devices.0.lock().push_back(attached);
        added.events.as_ref().inspect(|events| events.open());
        Ok(())
    }

    fn remove(&self, device: &Device) {
        if let Some(data) = self.devices.take(device).map(|it| it.data.clone()) {
            explain(
                fmt!("client {} to remove {}", T::NAME, device.name()),
                || self.client.remove(device, data),
            );
        }
    }

    fn event(&self, device: &Device, event: DeviceEvent) -> Result {
        self.client
            .event(device, &*self.devices.get(device)?, event);
        Ok(())
    }
}

/// # Safety
///
/// Only ib_core calls this.
unsafe extern "C" fn add<T: Client>(device: *mut bindings::ib_device) -> c_int {
    // SAFETY: ib_core holds a reference for the call.
    let device = unsafe { Device::from_ptr(device) };
    from_result(|| registry::call(TypeId::of::<T>(), |client| client.add(device)).map(|()| 0))
}

/// # Safety
///
/// Only ib_core calls this.
unsafe extern "C" fn remove<T: Client>(device: *mut bindings::ib_device, _data: *mut c_void) {
    // SAFETY: ib_core holds a reference for the call.
    let device = unsafe { Device::from_ptr(device) };
    // The client stays in the registry until ib_core has made its last call.
    let _ = registry::call(TypeId::of::<T>(), |client| {
        client.remove(device);
        Ok(())
    });
}

/// A registered [`Client`]. C: `ib_register_client`.
///
/// Dropping it calls [`Client::remove`] for each device, and sleeps until that is done and the
/// client is dropped. Inside any callback of this crate the drop returns at once, and the rest
/// follows shortly. Another `T` is registered only after the last call of `remove`.
#[must_use = "dropping it unregisters the client"]
pub struct Registration<T: Client> {
    entry: Arc<Entry>,
    devices: Devices<T>,
}

impl<T: Client> Registration<T> {
    /// Registers `client`, and calls [`Client::add`] for each present device. Sleeps.
    ///
    /// Fails with `EEXIST` while another `T` is registered, with `EDEADLK` inside a callback of any
    /// `Client`, and with `ESHUTDOWN` once the exit function of the caller's module has returned.
    pub fn new(client: T) -> Result<Self> {
        might_sleep();
        let mut raw = bindings::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(add::<T>),
            remove: Some(remove::<T>),
            ..Default::default()
        };
        raw.set_no_kverbs_req((!T::NEEDS_VERBS).into());
        let (name, key) = lock_class!(c"Registration::devices");
        let devices = Devices(Arc::pin_init(
            SpinLockIrq::new(List::new(), name, key),
            GFP_KERNEL,
        )?);
        let inner = Inner {
            client,
            devices: devices.clone(),
        };
        let inner = Arc::new(inner, GFP_KERNEL)?;
        // SAFETY: The name and the callbacks are in the module that instantiates this function, or
        // in one that it depends on.
        let entry = unsafe { Entry::register(TypeId::of::<T>(), raw, inner, Consumer::of::<T>()) }?;
        Ok(Self { entry, devices })
    }

    /// Returns a handle on the client's per-device data, which may outlive the registration.
    pub fn devices(&self) -> Devices<T> {
        self.devices.clone()
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        might_sleep();
        self.entry.end();
    }
}
