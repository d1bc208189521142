// SPDX-License-Identifier: GPL-2.0

//! Clients of ib_core.

mod registry;

pub(crate) use registry::init;

use super::{
    Device,
    DeviceRef, //
};
use crate::sys::{
    bindings,
    explain,
    lock_class,
    owner::{
        Revoke,
        Tie, //
    },
    work, //
};
use core::any::TypeId;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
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
        Mutex,
        SpinLockIrq,
        UniqueArc, //
    },
    task::might_sleep,
    types::Opaque,
    workqueue::{
        impl_has_work,
        Work,
        WorkItem, //
    },
};
use registry::Callbacks;

/// A consumer that is told of every RDMA device. C: `struct ib_client`.
///
/// Both callbacks may sleep, and calls for different devices may overlap.
///
/// # Examples
///
/// ```
/// use kernel::{prelude::*, sync::Arc};
/// use rdma_cm_rs::device::{Client, DeviceRef, Registration};
///
/// struct Greeter;
///
/// impl Client for Greeter {
///     type Data = ();
///     const NAME: &'static CStr = c"greeter";
///
///     fn add(&self, device: &DeviceRef) -> Result<Arc<()>> {
///         pr_info!("hello, {}\n", device.name());
///         Ok(Arc::new((), GFP_KERNEL)?)
///     }
/// }
///
/// let _registration = Registration::new(Greeter)?;
/// # Ok::<(), Error>(())
/// ```
pub trait Client: Send + Sync + 'static {
    /// What the client keeps for each device.
    type Data: Send + Sync + 'static;

    /// The client's name.
    const NAME: &'static CStr;

    /// Whether to pass over devices that offer no verbs to the kernel. C: `!no_kverbs_req`.
    const NEEDS_VERBS: bool = true;

    /// A device has appeared, or was there at registration. After an error the client hears no more
    /// of it.
    fn add(&self, device: &DeviceRef) -> Result<Arc<Self::Data>>;

    /// The device is going, or the client is being unregistered. The device's removal then waits
    /// until every [`DeviceRef`] and everything made from one has been dropped.
    fn remove(&self, device: &Device, data: Arc<Self::Data>) {
        let _ = (device, data);
    }
}

#[pin_data]
struct Attached<D: 'static> {
    device: DeviceRef,
    data: Arc<D>,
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

/// # Invariants
///
/// While `tie` is `Some`, `raw` is registered or being registered.
#[pin_data]
struct Inner<T: Client> {
    client: T,
    devices: Devices<T>,
    #[pin]
    raw: Opaque<bindings::ib_client>,
    /// Also keeps `self` alive, since a tie owns its target.
    #[pin]
    tie: Mutex<Option<Tie>>,
    /// Unregisters, where the dropper itself cannot.
    #[pin]
    work: Work<Self>,
}

// SAFETY: Any thread may unregister `raw`, and the other fields are `Send`.
unsafe impl<T: Client> Send for Inner<T> {}
// SAFETY: Only ib_core touches `raw`, under its own locks, and the other fields are `Sync`.
unsafe impl<T: Client> Sync for Inner<T> {}

impl_has_work! { impl{T: Client} HasWork<Self> for Inner<T> { self.work } }

impl<T: Client> WorkItem for Inner<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.revoke();
    }
}

impl<T: Client> Revoke for Inner<T> {
    fn revoke(&self) {
        let mut tie = self.tie.lock();
        if tie.is_some() {
            explain(fmt!("client {} to remove its devices", T::NAME), || {
                // SAFETY: By the type invariants; registering ends before the lock is free.
                unsafe { bindings::ib_unregister_client(self.raw.get()) }
            });
            registry::remove(TypeId::of::<T>());
            *tie = None;
        }
    }
}

impl<T: Client> Callbacks for Inner<T> {
    fn add(&self, device: &Device) -> Result {
        let device = device.try_get()?;
        // Nothing may fail once the client has added the device.
        let attached = UniqueArc::new_uninit(GFP_KERNEL)?;
        let data = self.client.add(&device)?;
        let Ok(attached) = attached.pin_init_with(pin_init!(Attached {
            device,
            data,
            links <- ListLinks::new(),
        }));
        self.devices.0.lock().push_back(attached.into());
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
}

/// # Safety
///
/// Only ib_core calls this.
unsafe extern "C" fn add<T: Client>(device: *mut bindings::ib_device) -> c_int {
    // SAFETY: ib_core holds a reference for the call.
    let device = unsafe { Device::from_ptr(device) };
    from_result(|| registry::add_device(TypeId::of::<T>(), device).map(|()| 0))
}

/// # Safety
///
/// Only ib_core calls this.
unsafe extern "C" fn remove<T: Client>(device: *mut bindings::ib_device, _data: *mut c_void) {
    // SAFETY: ib_core holds a reference for the call.
    registry::remove_device(TypeId::of::<T>(), unsafe { Device::from_ptr(device) });
}

/// A registered [`Client`]. C: `ib_register_client`.
///
/// Dropping it calls [`Client::remove`] for each device, and sleeps until that is done. Inside a
/// callback of any `Client` the drop returns at once, and the rest follows shortly.
#[must_use = "dropping it unregisters the client"]
pub struct Registration<T: Client>(Arc<Inner<T>>);

impl<T: Client> Registration<T> {
    /// Registers `client`, and calls [`Client::add`] for each present device. Sleeps.
    ///
    /// Fails with `EEXIST` while another `T` is registered, and with `EDEADLK` inside a callback of
    /// any `Client`.
    pub fn new(client: T) -> Result<Self> {
        might_sleep();
        if registry::in_callback() {
            return Err(EDEADLK);
        }
        let mut raw = bindings::ib_client {
            name: T::NAME.as_char_ptr(),
            add: Some(add::<T>),
            remove: Some(remove::<T>),
            ..Default::default()
        };
        raw.set_no_kverbs_req((!T::NEEDS_VERBS).into());
        let (name, key) = lock_class!(c"Registration::devices");
        let devices = Arc::pin_init(SpinLockIrq::new(List::new(), name, key), GFP_KERNEL)?;
        let (tie_name, tie_key) = lock_class!(c"Registration::tie");
        let (work_name, work_key) = lock_class!(c"Registration::work");
        let inner = Arc::pin_init(
            pin_init!(Inner {
                client,
                devices: Devices(devices),
                raw: Opaque::new(raw),
                tie <- Mutex::new(None, tie_name, tie_key),
                work <- Work::new(work_name, work_key),
            }),
            GFP_KERNEL,
        )?;

        let mut slot = inner.tie.lock();
        let tie = Tie::new::<T>(inner.clone())?;
        registry::insert(TypeId::of::<T>(), inner.clone())?;
        // SAFETY: `raw` is pinned, and the tie keeps it alive until `revoke` has unregistered it.
        // The tie also sees to it that this happens before the callbacks' module is freed.
        to_result(unsafe { bindings::ib_register_client(inner.raw.get()) })
            .inspect_err(|_| registry::remove(TypeId::of::<T>()))?;
        *slot = Some(tie);
        drop(slot);
        Ok(Self(inner))
    }

    /// Returns a handle on the client's per-device data, which may outlive the registration.
    pub fn devices(&self) -> Devices<T> {
        self.0.devices.clone()
    }
}

impl<T: Client> Drop for Registration<T> {
    fn drop(&mut self) {
        might_sleep();
        // Unregistering takes locks that ib_core holds around callbacks, and waits for those.
        if registry::in_callback() {
            let _ = work::queue().enqueue(self.0.clone());
        } else {
            self.0.revoke();
        }
    }
}
