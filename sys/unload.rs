// SPDX-License-Identifier: GPL-2.0

//! Stops a consumer's callbacks when its module unloads, even if it forgot their handles.
//!
//! Whatever stores the address of a consumer's code also stores an [`UnloadHook`], and drops that
//! after the last such address. Generic code counts as the consumer's, since it is compiled there.
//! So an object that a handle can keep for longer is not generic, and is made by a function that is
//! neither generic nor inlined: its work functions and vtables are then this module's.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use super::{
    bindings,
    explain, //
    gate::{
        Gate,
        GateGuard, //
    },
    handle::Close,
};
use crate::compat::ESHUTDOWN;
use kernel::{
    error::to_result,
    list::{
        impl_list_arc_safe,
        impl_list_item,
        List,
        ListArc,
        ListLinks, //
    },
    prelude::*,
    sync::{
        global_lock,
        Arc,
        GlobalLockedBy, //
    },
    types::Opaque,
};
use pin_init::stack_pin_init;

/// A consumer's module, as an address in its text, which safe code cannot forge.
#[derive(Clone, Copy)]
pub(crate) struct Consumer(usize);

impl Consumer {
    /// Returns the module that instantiates this function for `T`.
    #[inline]
    pub(crate) fn of<T: ?Sized>() -> Self {
        // An inline function is emitted anew in each crate that names it.
        #[inline]
        #[allow(clippy::extra_unused_type_parameters)]
        fn marker<T: ?Sized>() {}

        Self(marker::<T> as fn() as usize)
    }
}

/// A module that is unloading.
///
/// # Invariants
///
/// `module` is not freed before `_guard` is dropped.
struct Going {
    module: *const bindings::module,
    _guard: GateGuard<'static>,
}

// SAFETY: Any thread may read the bounds of a module.
unsafe impl Send for Going {}

impl Going {
    fn is(&self, consumer: Consumer) -> bool {
        // SAFETY: `module` is valid by the type invariants.
        unsafe { bindings::within_module(consumer.0, self.module) }
    }
}

#[pin_data]
struct Record {
    consumer: Consumer,
    target: Arc<dyn Close>,
    going: GlobalLockedBy<Option<Going>, HOOKS>,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! { impl ListArcSafe<0> for Record { untracked; } }
impl_list_item! { impl ListItem<0> for Record { using ListLinks { self.links }; } }

/// # Invariants
///
/// The record of each hook is in `going` if its field of that name is set, and else in `live`.
struct Hooks {
    live: List<Record>,
    going: List<Record>,
}

global_lock! {
    // SAFETY: `Notifier::register` initialises it before the first hook is made.
    unsafe(uninit) static HOOKS: Mutex<Hooks> = Hooks { live: List::new(), going: List::new() };
}

/// Has its target closed when a consumer unloads, and holds the unloading up until it is dropped.
///
/// Dropping it sleeps.
pub(crate) struct UnloadHook(Arc<Record>);

impl UnloadHook {
    /// Fails with `ESHUTDOWN` if the exit function of `consumer` has returned. Sleeps.
    pub(crate) fn new(consumer: Consumer, target: Arc<dyn Close>) -> Result<Self> {
        let record = ListArc::pin_init(
            try_pin_init!(Record {
                consumer,
                target,
                going: GlobalLockedBy::new(None),
                links <- ListLinks::new(),
            }),
            GFP_KERNEL,
        )?;
        let mut hooks = HOOKS.lock();
        // After its exit function a module runs only in callbacks, each of which has a hook.
        let same = |going: &Going| going.is(consumer);
        let mut going = hooks.going.iter();
        if going.any(|it| it.going.as_ref(&hooks).as_ref().is_some_and(same)) {
            return Err(ESHUTDOWN);
        }
        let hook = Self(record.clone_arc());
        hooks.live.push_back(record);
        Ok(hook)
    }
}

impl Drop for UnloadHook {
    fn drop(&mut self) {
        let mut hooks = HOOKS.lock();
        let list = match self.0.going.as_mut(&mut hooks).take() {
            Some(_) => &mut hooks.going,
            None => &mut hooks.live,
        };
        // SAFETY: By the invariants of `Hooks` the record is in this list.
        unsafe { list.remove(&self.0) };
    }
}

/// Closes the targets of the hooks of `module`, and waits until those hooks are dropped.
///
/// # Safety
///
/// `module` is valid during the call.
unsafe fn close_targets(module: *const bindings::module) {
    stack_pin_init!(let gate = Gate::new());
    let mut hooks = HOOKS.lock();
    let mut all = core::mem::replace(&mut hooks.live, List::new());
    while let Some(record) = all.pop_front() {
        // SAFETY: The caller keeps `module` valid.
        if !unsafe { bindings::within_module(record.consumer.0, module) } {
            hooks.live.push_back(record);
            continue;
        }
        // SAFETY: The gate is pinned, and is closed below.
        let guard = gate.enter().map(|guard| unsafe { guard.extend() });
        // INVARIANT: This call outlasts the guard, and the open gate has given one.
        *record.going.as_mut(&mut hooks) = guard.ok().map(|_guard| Going { module, _guard });
        record.target.as_arc_borrow().close();
        hooks.going.push_back(record);
    }
    drop(hooks);
    explain(fmt!("the callbacks of a module that unloads"), || {
        gate.close()
    });
}

/// Runs after a module's exit function, or its failed init, and before its memory is freed.
///
/// # Safety
///
/// `module` points to a valid `struct module`.
unsafe extern "C" fn notify(
    _block: *mut bindings::notifier_block,
    state: c_ulong,
    module: *mut c_void,
) -> c_int {
    if state == bindings::module_state_MODULE_STATE_GOING as c_ulong {
        // SAFETY: A module is valid while its notifiers run.
        unsafe { close_targets(module.cast()) };
    }
    bindings::NOTIFY_DONE as c_int
}

/// The registered module notifier.
///
/// # Invariants
///
/// The block is registered.
pub(super) struct Notifier(Pin<KBox<Opaque<bindings::notifier_block>>>);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Notifier {}
// SAFETY: It has no methods that take `&self`.
unsafe impl Sync for Notifier {}

impl Notifier {
    /// # Safety
    ///
    /// Call once, before the first [`UnloadHook`].
    pub(super) unsafe fn register() -> Result<Self> {
        // SAFETY: This runs once, and nothing has locked `HOOKS` yet.
        unsafe { HOOKS.init() };
        let block = bindings::notifier_block {
            notifier_call: Some(notify),
            ..Default::default()
        };
        let block = KBox::pin(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block is pinned until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(block.get()) })?;
        // INVARIANT: It was just registered.
        Ok(Self(block))
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: The block is registered by the type invariants.
        unsafe { bindings::unregister_module_notifier(self.0.get()) };
    }
}
