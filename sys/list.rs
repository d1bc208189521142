// SPDX-License-Identifier: GPL-2.0

//! Copies out of a list that is behind a global lock.

use kernel::{
    list::{
        List,
        ListItem, //
    },
    prelude::*,
    sync::{
        lock::GlobalLockBackend,
        ArcBorrow,
        GlobalGuard,
        GlobalLock, //
    },
};

/// Returns what `copy` makes of each item, in order. Sleeps, but allocates nothing under the lock.
///
/// Items that are appended meanwhile may be left out.
pub(crate) fn copy_each<B: GlobalLockBackend<Item = List<T>>, T: ListItem, R>(
    list: &'static GlobalLock<B>,
    copy: impl Fn(ArcBorrow<'_, T>, &GlobalGuard<B>) -> R,
) -> Result<KVVec<R>> {
    let count = list.lock().iter().count();
    let mut copies = KVVec::with_capacity(count, GFP_KERNEL)?;
    let guard = list.lock();
    for item in guard.iter().take(count) {
        copies.push_within_capacity(copy(item, &guard))?;
    }
    Ok(copies)
}
