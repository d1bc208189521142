// SPDX-License-Identifier: GPL-2.0

//! Finds the client for a callback, since ib_core passes none, and knows who is inside one.

use crate::device::Device;
use core::any::TypeId;
use kernel::{
    prelude::*,
    sync::{
        global_lock,
        Arc, //
    },
    task::Task,
};

pub(super) trait Callbacks: Send + Sync {
    fn add(&self, device: &Device) -> Result;
    fn remove(&self, device: &Device);
}

/// A device that a client has, or is being offered. It lasts so that removal allocates nothing.
struct Offer {
    client: TypeId,
    device: u32,
    /// The address of the task that is in a callback for it.
    caller: Option<usize>,
}

struct Registry {
    clients: KVec<(TypeId, Arc<dyn Callbacks>)>,
    offers: KVec<Offer>,
}

global_lock! {
    // SAFETY: `init` initialises it.
    unsafe(uninit) static REGISTRY: Mutex<Registry> = Registry {
        clients: KVec::new(),
        offers: KVec::new(),
    };
}

/// # Safety
///
/// Call once, before the first registration.
pub(crate) unsafe fn init() {
    // SAFETY: By the safety requirements.
    unsafe { REGISTRY.init() };
}

impl Registry {
    fn client(&self, id: TypeId) -> Option<Arc<dyn Callbacks>> {
        let (_, client) = self.clients.iter().find(|(other, _)| *other == id)?;
        Some(client.clone())
    }

    fn set_caller(&mut self, id: TypeId, device: &Device, caller: Option<usize>) {
        for offer in self.offers.iter_mut() {
            if offer.client == id && offer.device == device.index() {
                offer.caller = caller;
            }
        }
    }

    fn withdraw(&mut self, id: TypeId, device: &Device) {
        self.offers
            .retain(|offer| offer.client != id || offer.device != device.index());
    }
}

fn this_task() -> Option<usize> {
    Some(Task::current_raw().addr())
}

pub(super) fn in_callback() -> bool {
    let registry = REGISTRY.lock();
    registry.offers.iter().any(|it| it.caller == this_task())
}

pub(super) fn insert(id: TypeId, client: Arc<dyn Callbacks>) -> Result {
    let mut registry = REGISTRY.lock();
    if registry.client(id).is_some() {
        return Err(EEXIST);
    }
    Ok(registry.clients.push((id, client), GFP_KERNEL)?)
}

/// The caller holds a reference to the client, so no destructor of its runs under the lock.
pub(super) fn remove(id: TypeId) {
    let mut registry = REGISTRY.lock();
    registry.clients.retain(|(other, _)| *other != id);
    // Nothing frees a static at unload.
    if registry.clients.is_empty() {
        registry.clients = KVec::new();
        registry.offers = KVec::new();
    }
}

pub(super) fn add_device(id: TypeId, device: &Device) -> Result {
    let offer = Offer {
        client: id,
        device: device.index(),
        caller: this_task(),
    };
    let client = {
        let mut registry = REGISTRY.lock();
        let client = registry.client(id).ok_or(ENODEV)?;
        registry.offers.push(offer, GFP_KERNEL).inspect_err(|_| {
            pr_err!("{}: no memory to offer it to a client\n", device.name());
        })?;
        client
    };
    let result = client.add(device);
    match result {
        Ok(()) => REGISTRY.lock().set_caller(id, device, None),
        Err(_) => REGISTRY.lock().withdraw(id, device),
    }
    result
}

pub(super) fn remove_device(id: TypeId, device: &Device) {
    let client = {
        let mut registry = REGISTRY.lock();
        registry.set_caller(id, device, this_task());
        registry.client(id)
    };
    if let Some(client) = client {
        client.remove(device);
    }
    REGISTRY.lock().withdraw(id, device);
}
