// SPDX-License-Identifier: GPL-2.0

//! Keeps the destruction of an id from racing with the removal of its device during a route query.
//!
//! rdma_cm reports a removal, unlocks the id, and only then cancels the query. For that it reads
//! `id->device`, which `rdma_destroy_id` in another task may have cleared by then: an oops. So such
//! an id is destroyed either before rdma_cm hears of the removal, or after it has cancelled.
//!
//! C header: [`include/linux/sched.h`](srctree/include/linux/sched.h)

use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        global_lock,
        Arc, //
    },
    task::Task,
    time::{
        delay::fsleep,
        Delta, //
    },
};

use super::lingering::{
    self,
    Lingering, //
};
use crate::{
    device::{
        Client,
        Device,
        DeviceRef,
        Devices,
        Registration, //
    },
    sys::{
        bindings,
        gate::Gate, //
    },
};

/// Has a gate for each device. ib_core removes clients last in, first out, so the gate closes before
/// rdma_cm hears of a removal.
struct Gates;

impl Client for Gates {
    type Data = Gate;
    const NAME: &'static CStr = c"rdma_cm_rs_cm";

    fn add(&self, device: &DeviceRef) -> Result<Arc<Gate>> {
        Arc::pin_init(Gate::new(), GFP_KERNEL).inspect_err(|_| {
            pr_err!(
                "{}: no memory; closes wait for route queries\n",
                device.name()
            );
        })
    }

    fn remove(&self, device: &Device, gate: Arc<Gate>) {
        lingering::hold(device);
        gate.close();
    }
}

global_lock! {
    // SAFETY: `Removals::watch` initialises it before the first id is made.
    unsafe(uninit) static GATES: Mutex<Option<Devices<Gates>>> = None;
}

/// Keeps [`gate_of`] working. The fields drop in this order.
pub(crate) struct Removals {
    _registration: Registration<Gates>,
    _lingering: Lingering,
}

impl Removals {
    /// # Safety
    ///
    /// Call once, before the first id is made.
    pub(crate) unsafe fn watch() -> Result<Self> {
        // SAFETY: This runs once, and nothing has locked `GATES` yet.
        unsafe { GATES.init() };
        // SAFETY: This runs once, before the first id is made and any device is seen.
        let _lingering = unsafe { Lingering::start() };
        let _registration = Registration::new(Gates)?;
        *GATES.lock() = Some(_registration.devices());
        Ok(Self {
            _registration,
            _lingering,
        })
    }
}

impl Drop for Removals {
    fn drop(&mut self) {
        *GATES.lock() = None;
    }
}

/// Returns the gate whose guards keep the removal of `device` from reaching rdma_cm. Sleeps.
pub(super) fn gate_of(device: &Device) -> Option<Arc<Gate>> {
    GATES.lock().as_ref()?.get(device).ok()
}

/// Where the route query of an id stands.
#[derive(Default)]
pub(super) enum RouteQuery {
    #[default]
    None,
    Out,
    /// The removal of the device has been reported, and this task is to cancel the query.
    Cancelling(Remover),
}

/// The task that is removing an id's device.
///
/// Nothing tells when it has cancelled the query. But it does not sleep before that, and does sleep
/// after it, at the latest in order to wait for this id.
pub(super) struct Remover {
    task: ARef<Task>,
    sleeps: c_ulong,
}

fn sleeps(task: &Task) -> c_ulong {
    // SAFETY: The task is valid by the invariants of `Task`.
    unsafe { bindings::task_nvcsw(task.as_ptr()) }
}

impl Remover {
    /// Notes the current task, which must not sleep again before it returns to rdma_cm.
    pub(super) fn current() -> Self {
        let task: ARef<Task> = ARef::from(&**current!());
        let sleeps = sleeps(&task);
        Self { task, sleeps }
    }

    /// Waits until the task has cancelled the query. Sleeps.
    pub(super) fn wait(self) {
        while sleeps(&self.task) == self.sleeps {
            fsleep(Delta::from_millis(1));
        }
    }
}
