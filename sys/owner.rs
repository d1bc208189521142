// SPDX-License-Identifier: GPL-2.0

//! Stops a consumer's callbacks when its module unloads, even if it forgot their handles.
//!
//! The owner of a callback is found from the address of its code, which safe code cannot forge.

use super::{
    bindings,
    work, //
};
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
        Arc, //
    },
    types::Opaque,
};

/// Something that runs a consumer's code.
pub(crate) trait Revoke: Send + Sync {
    /// Starts the teardown without waiting, if that can be done in any context.
    fn begin(&self) {}

    /// Tears it down, perhaps while its owner does too. May sleep.
    ///
    /// On return none of the consumer's code runs or will run, other than in items that are already
    /// on [`work::queue`]. That covers callbacks, destructors and code generic in its types.
    fn revoke(&self);
}

#[pin_data]
struct Record {
    /// An address in the owner's text.
    code: usize,
    target: Arc<dyn Revoke>,
    #[pin]
    links: ListLinks,
}

impl_list_arc_safe! { impl ListArcSafe<0> for Record { untracked; } }
impl_list_item! { impl ListItem<0> for Record { using ListLinks { self.links }; } }

global_lock! {
    // SAFETY: `Notifier::register` initialises it.
    unsafe(uninit) static TIES: SpinLockIrq<List<Record>> = List::new();
}

global_lock! {
    /// The `code` of each tie that a loaded module ever made. Other modules need not wait for us.
    // SAFETY: `Notifier::register` initialises it.
    unsafe(uninit) static OWNERS: Mutex<KVec<usize>> = KVec::new();
}

/// While this lives, the unloading of a consumer's module revokes the target.
///
/// Drop it, in any context, as the last step of the target's teardown. What follows that drop must
/// run on [`work::queue`], in the consumer's own call, or without any of the consumer's code.
pub(crate) struct Tie(Arc<Record>);

impl Tie {
    /// Ties `target` to the module that instantiates this function for its type `T`. Sleeps.
    #[inline]
    pub(crate) fn new<T: ?Sized>(target: Arc<dyn Revoke>) -> Result<Self> {
        // An inline function is emitted anew in each crate that names it.
        #[inline]
        #[allow(clippy::extra_unused_type_parameters)]
        fn marker<T: ?Sized>() {}

        Self::at(marker::<T> as fn() as usize, target)
    }

    fn at(code: usize, target: Arc<dyn Revoke>) -> Result<Self> {
        let mut owners = OWNERS.lock();
        if !owners.contains(&code) {
            owners.push(code, GFP_KERNEL)?;
        }
        drop(owners);
        let record = ListArc::pin_init(
            try_pin_init!(Record {
                code,
                target,
                links <- ListLinks::new(),
            }),
            GFP_KERNEL,
        )?;
        let tie = Self(record.clone_arc());
        TIES.lock().push_back(record);
        Ok(tie)
    }
}

impl Drop for Tie {
    fn drop(&mut self) {
        // SAFETY: A record is in this list or in none.
        unsafe { TIES.lock().remove(&self.0) };
    }
}

/// Takes a tie off the list whose code is `within` a module.
fn take_tie(within: impl Fn(usize) -> bool) -> Option<ListArc<Record>> {
    let mut ties = TIES.lock();
    // The newest goes first, as it may be built on older ones.
    let mut cursor = ties.cursor_back();
    while let Some(record) = cursor.peek_prev() {
        if within(record.code) {
            return Some(record.remove());
        }
        cursor.move_prev();
    }
    None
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
        let module = module.cast::<bindings::module>();
        // SAFETY: By the safety requirements.
        let within = |code: usize| unsafe { bindings::within_module(code, module) };
        if OWNERS.lock().iter().any(|&code| within(code)) {
            drain(within);
            OWNERS.lock().retain(|&mut code| !within(code));
        }
    }
    bindings::NOTIFY_DONE as c_int
}

fn drain(within: impl Fn(usize) -> bool + Copy) {
    // One callback may be waiting for another target's end.
    for record in TIES.lock().iter().filter(|record| within(record.code)) {
        record.target.begin();
    }
    // A callback may make new ties until it is stopped, and so may queued work.
    let mut next = take_tie(within);
    loop {
        while let Some(record) = next {
            record.target.revoke();
            drop(record);
            next = take_tie(within);
        }
        work::explain(fmt!("the work of a module that unloads"), work::flush_queue);
        next = take_tie(within);
        if next.is_none() {
            return;
        }
    }
}

/// The registered module notifier.
pub(super) struct Notifier(Pin<KBox<Opaque<bindings::notifier_block>>>);

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Notifier {}
// SAFETY: It has no methods that take `&self`.
unsafe impl Sync for Notifier {}

impl Notifier {
    /// # Safety
    ///
    /// Call once, before the first [`Tie`].
    pub(super) unsafe fn register() -> Result<Self> {
        // SAFETY: By the safety requirements.
        unsafe { TIES.init() };
        // SAFETY: By the safety requirements.
        unsafe { OWNERS.init() };
        let block = bindings::notifier_block {
            notifier_call: Some(notify),
            ..Default::default()
        };
        let block = KBox::pin(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: The block is pinned until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(block.get()) })?;
        Ok(Self(block))
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // SAFETY: `register` registered it.
        unsafe { bindings::unregister_module_notifier(self.0.get()) };
        *OWNERS.lock() = KVec::new();
    }
}
