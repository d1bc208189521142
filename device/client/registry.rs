// SPDX-License-Identifier: GPL-2.0

//! Registers clients with ib_core, and finds the client for a callback, since ib_core passes none.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::{
    compat::EDEADLK,
    device::{
        Device,
        DeviceEvent, //
    },
    sys::{
        bindings,
        callback::{
            self,
            Source, //
        },
        explain,
        handle::Close,
        unload::{
            Consumer,
            UnloadHook, //
        },
        work::{
            Purpose,
            WorkSlot, //
        },
    },
};
use core::any::TypeId;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        global_lock,
        new_mutex,
        Arc,
        ArcBorrow,
        Completion,
        Mutex, //
    },
    types::Opaque,
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// The part of a client that is the consumer's code.
pub(super) trait Callbacks: Send + Sync {
    fn add(&self, device: &Device) -> Result;
    fn remove(&self, device: &Device);
    fn event(&self, device: &Device, event: DeviceEvent) -> Result;
}

global_lock! {
    // SAFETY: `init` initialises it before the first registration.
    unsafe(uninit) static REGISTRY: Mutex<KVec<(Arc<Entry>, Arc<dyn Callbacks>)>> = KVec::new();
}

/// # Safety
///
/// Call once, before the first registration.
pub(crate) unsafe fn init() {
    // SAFETY: This runs once, and nothing has locked `REGISTRY` yet.
    unsafe { REGISTRY.init() };
}

/// Calls `f` with the client of type `id`.
pub(super) fn call(id: TypeId, f: impl FnOnce(&dyn Callbacks) -> Result) -> Result {
    let registry = REGISTRY.lock();
    let (_, client) = registry.iter().find(|it| it.0.id == id).ok_or(ENODEV)?;
    let client = client.clone();
    drop(registry);
    callback::run(Source::Client, || f(&*client))
}

/// The caller keeps a reference to `client`, so that no destructor of its runs under the lock.
fn insert(entry: &Arc<Entry>, client: &Arc<dyn Callbacks>) -> Result {
    let mut registry = REGISTRY.lock();
    if registry.iter().any(|it| it.0.id == entry.id) {
        return Err(EEXIST);
    }
    Ok(registry.push((entry.clone(), client.clone()), GFP_KERNEL)?)
}

/// Waits for a client of type `id` whose registration has been dropped, but has not yet ended.
fn await_vacancy(id: TypeId) {
    let registry = REGISTRY.lock();
    let old = registry
        .iter()
        .find(|it| it.0.id == id && it.0.deferred.load(Relaxed));
    let old = old.map(|it| it.0.clone());
    drop(registry);
    if let Some(old) = old {
        old.ended.wait_for_completion();
    }
}

fn remove(id: TypeId) -> Option<Arc<dyn Callbacks>> {
    let mut registry = REGISTRY.lock();
    let at = registry.iter().position(|it| it.0.id == id)?;
    let (_, client) = registry.remove(at).ok()?;
    // Nothing frees a static at unload.
    if registry.is_empty() {
        *registry = KVec::new();
    }
    Some(client)
}

/// A `struct ib_client`. It can outlive the module that registered it.
///
/// # Invariants
///
/// `raw` is registered, or being unregistered, exactly while its hook exists. The hook keeps this
/// object alive, and the name and the callbacks that `raw` points to.
#[pin_data]
pub(super) struct Entry {
    id: TypeId,
    #[pin]
    raw: Opaque<bindings::ib_client>,
    /// Locked throughout registering. Who takes the hook unregisters.
    #[pin]
    hook: Mutex<Option<UnloadHook>>,
    /// Whether it was dropped inside a callback.
    deferred: Atomic<bool>,
    #[pin]
    ended: Completion,
    #[pin]
    work: Work<Self>,
    work_slot: WorkSlot,
}

// SAFETY: Any thread may unregister `raw`, and the other fields are `Send`.
unsafe impl Send for Entry {}
// SAFETY: Only ib_core changes `raw`, under its own locks, and the other fields are `Sync`.
unsafe impl Sync for Entry {}

impl_has_work! { impl HasWork<Self> for Entry { self.work } }

impl WorkItem for Entry {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.unregister();
    }
}

impl Close for Entry {
    fn close(self: ArcBorrow<'_, Self>) {
        // It fails only if a run is pending.
        let _ = self.work_slot.queue().enqueue(Arc::from(self));
    }
}

impl Entry {
    /// Registers `raw`, whose callbacks reach `client` through [`call`]. Sleeps.
    ///
    /// # Safety
    ///
    /// `raw` is a valid client, whose name and callbacks last while `consumer` is loaded.
    #[inline(never)]
    pub(super) unsafe fn register(
        id: TypeId,
        raw: bindings::ib_client,
        client: Arc<dyn Callbacks>,
        consumer: Consumer,
    ) -> Result<Arc<Self>> {
        if callback::in_client() {
            return Err(EDEADLK);
        }
        await_vacancy(id);
        let work_slot = WorkSlot::take(Purpose::Handlers)?;
        let this: Arc<Self> = Arc::pin_init(
            pin_init!(Self {
                id,
                raw: Opaque::new(raw),
                hook <- new_mutex!(None, "Registration::hook"),
                deferred: Atomic::new(false),
                ended <- Completion::new(),
                work <- new_work!("Registration::work"),
                work_slot,
            }),
            GFP_KERNEL,
        )?;

        let mut slot = this.hook.lock();
        let hook = UnloadHook::new(consumer, this.clone())?;
        insert(&this, &client)?;
        // SAFETY: `raw` is valid and pinned, and the hook keeps it and what it points to.
        to_result(unsafe { bindings::ib_register_client(this.raw.get()) })
            .inspect_err(|_| drop(remove(id)))?;
        drop(client);
        // INVARIANT: `raw` is now registered.
        *slot = Some(hook);
        drop(slot);
        Ok(this)
    }

    /// Unregisters, unless another task has begun to. Sleeps.
    fn unregister(&self) {
        let Some(hook) = self.hook.lock().take() else {
            return;
        };
        // SAFETY: `raw` is initialised, and its name never changes.
        let name = unsafe { (*self.raw.get()).name };
        // SAFETY: By the type invariants the hook keeps the name, which is a C string.
        let name = unsafe { CStr::from_char_ptr(name) };
        explain(fmt!("client {name} to remove its devices"), || {
            // SAFETY: By the type invariants `raw` is registered, and this task has the hook.
            unsafe { bindings::ib_unregister_client(self.raw.get()) }
        });
        callback::run(Source::Event, || drop(remove(self.id)));
        drop(hook);
        self.ended.complete_all();
    }

    /// Unregisters, and returns when that is done, except inside a callback. Sleeps.
    pub(super) fn end(self: &Arc<Self>) {
        // Unregistering waits for the client's callbacks, and for locks held around any client's.
        if callback::in_any() {
            self.deferred.store(true, Relaxed);
            return self.as_arc_borrow().close();
        }
        self.unregister();
        self.ended.wait_for_completion();
    }
}
