// SPDX-License-Identifier: GPL-2.0

//! Listeners that were dropped inside a callback, where the drop does not wait for the port.
//!
//! The callback may go on to bind that port. So the wait moves to a bind of that callback which
//! finds its port in use.

use kernel::{
    prelude::*,
    sync::{
        global_lock,
        Arc, //
    },
};

use super::{
    inner::IdInner,
    state::Phase, //
};
use crate::sys::callback;

struct Vacating {
    listener: Arc<IdInner>,
    /// The work item or else the task that dropped it.
    dropper: usize,
}

global_lock! {
    // SAFETY: `init` initialises it before the first id is made.
    unsafe(uninit) static VACATING: Mutex<KVec<Vacating>> = KVec::new();
}

/// # Safety
///
/// Call once, before the first id is made.
pub(super) unsafe fn init() {
    // SAFETY: This runs once, and nothing has locked `VACATING` yet.
    unsafe { VACATING.init() };
}

/// Notes that the current callback has dropped `listener`. Sleeps.
pub(in crate::cm) fn add(listener: &Arc<IdInner>) {
    let mut vacating = VACATING.lock();
    if listener.mailbox.lock().phase() != Phase::Closed {
        let (listener, dropper) = (listener.clone(), callback::context());
        // Without memory a bind merely finds the port in use.
        let _ = vacating.push(Vacating { listener, dropper }, GFP_KERNEL);
    }
}

/// Forgets an id that has closed. Sleeps.
pub(super) fn remove(id: &Arc<IdInner>) {
    let mut vacating = VACATING.lock();
    vacating.retain(|it| !Arc::ptr_eq(&it.listener, id));
    // Nothing frees a static at unload.
    if vacating.is_empty() {
        *vacating = KVec::new();
    }
}

/// Returns, once, a listener that the current callback has dropped. Sleeps.
pub(in crate::cm) fn take() -> Option<Arc<IdInner>> {
    let mut vacating = VACATING.lock();
    let dropper = callback::context();
    let at = vacating.iter().position(|it| it.dropper == dropper)?;
    Some(vacating.remove(at).ok()?.listener)
}
