// SPDX-License-Identifier: GPL-2.0

//! The list of all queues, by which the core's calls about a controller find them.

use super::{
    bindings,
    queue::Core,
    Port, //
};
use core::{
    fmt::Write,
    net::IpAddr,
    ptr, //
};
use kernel::{
    fmt,
    prelude::*,
    seq_file::SeqFile,
    str::Formatter,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        global_lock,
        Arc,
        ArcBorrow, //
    },
};
use rdma_cm_rs::compat::ENOTCONN;

/// How many seconds a queue may be without a controller.
const CONNECT_TIMEOUT: i64 = 30;

/// A queue of any transport.
pub(super) trait Listed: Send + Sync {
    fn core(&self) -> &Core;
    fn tend(self: ArcBorrow<'_, Self>);
    fn close(self: ArcBorrow<'_, Self>, why: fmt::Arguments<'_>);
    fn list(&self, file: &SeqFile);
}

global_lock! {
    // SAFETY: `init` initialises it before the transport is registered.
    unsafe(uninit) static QUEUES: Mutex<KVec<Arc<dyn Listed>>> = KVec::new();
}

/// Fails with `EEXIST` the second time.
pub(super) fn init() -> Result {
    static DONE: Atomic<bool> = Atomic::new(false);

    if DONE.xchg(true, Relaxed) {
        return Err(EEXIST);
    }
    // SAFETY: This runs once, and there is no port yet.
    unsafe { QUEUES.init() };
    Ok(())
}

/// Lists `queue` as a user of its port if `init` succeeds. Fails with `ENODEV` if the port is gone.
pub(super) fn add(queue: Arc<dyn Listed>, init: impl FnOnce() -> Result) -> Result {
    let mut queues = QUEUES.lock();
    if !queue.core().port.0.enabled.load(Relaxed) {
        return Err(ENODEV);
    }
    queues.reserve(1, GFP_KERNEL)?;
    init()?;
    queue.core().port.0.add_user();
    // There is room.
    let _ = queues.push_within_capacity(queue);
    Ok(())
}

/// Undoes [`add`], once for each queue.
pub(super) fn remove(core: &Core) {
    let mut queues = QUEUES.lock();
    queues.retain(|other| !ptr::eq(other.core(), core));
    // Nothing frees a static at unload.
    if queues.is_empty() {
        *queues = KVec::new();
    }
    core.port.0.remove_user();
}

pub(super) fn close_all(is_meant: impl Fn(&Core) -> bool, why: fmt::Arguments<'_>) {
    for queue in QUEUES.lock().iter().filter(|it| is_meant(it.core())) {
        queue.as_arc_borrow().close(why);
    }
}

/// Calls `f` under the lock with each queue, oldest first, until it returns `false`. Sleeps.
pub(super) fn visit(f: impl Fn(&dyn Listed) -> bool) {
    QUEUES.lock().iter().all(|it| f(&**it));
}

/// Tends the queues of `port`, and closes those whose hosts have had time enough to send a Connect
/// command.
///
/// A host may leave an I/O queue for later while it has a controller, whose keep-alive timer shows
/// that it is still there.
pub(super) fn tend_all(port: &Port) {
    let queues = QUEUES.lock();
    let open = || {
        let is_its = |core: &Core| core.port.is(port) && core.is_open();
        queues.iter().filter(move |it| is_its(it.core()))
    };
    for queue in open() {
        let (core, host) = (queue.core(), queue.core().config.host);
        let vouches = |other: &Core| other.config.host == host && !other.controller().is_null();
        if core.controller().is_null()
            && core.since.elapsed().as_millis() > CONNECT_TIMEOUT * 1000
            && (core.config.is_admin() || !open().any(|it| vouches(it.core())))
        {
            queue
                .as_arc_borrow()
                .close(fmt!("no Connect command within {CONNECT_TIMEOUT} seconds"));
        } else {
            queue.as_arc_borrow().tend();
        }
    }
}

/// Calls `f` under the lock, unless a queue is meant. Returns whether it did. Sleeps.
pub(super) fn unless_any(is_meant: impl Fn(&Core) -> bool, f: impl FnOnce()) -> bool {
    let queues = QUEUES.lock();
    let is_clear = !queues.iter().any(|it| is_meant(it.core()));
    is_clear.then(f).is_some()
}

/// Returns what `read` gives for the oldest queue that is meant. Sleeps.
fn find<R>(is_meant: impl Fn(&Core) -> bool, read: impl FnOnce(&Core) -> R) -> Option<R> {
    let queues = QUEUES.lock();
    let mut cores = queues.iter().map(|it| it.core());
    cores.find(|core| is_meant(core)).map(read)
}

/// # Safety
///
/// Only the core calls this, where it may sleep.
pub(super) unsafe extern "C" fn delete_controller(controller: *mut bindings::nvmet_ctrl) {
    close_all(
        |queue| queue.controller() == controller,
        fmt!("the core has deleted its controller"),
    );
}

/// # Safety
///
/// Only the core calls this, while it executes a command of `controller`.
pub(super) unsafe extern "C" fn mdts(controller: *const bindings::nvmet_ctrl) -> u8 {
    let is_its = |queue: &Core| ptr::eq(queue.controller(), controller);
    find(is_its, |queue| queue.config.mdts).unwrap_or(1)
}

/// # Safety
///
/// Only the core calls this, while it executes the Connect command that makes the controller. No
/// queue has that yet.
pub(super) unsafe extern "C" fn max_queue_size(_controller: *const bindings::nvmet_ctrl) -> u16 {
    let depth = find(Core::is_connecting_here, |queue| queue.config.max_depth);
    depth.unwrap_or(bindings::NVMET_MIN_QUEUE_SIZE) as u16
}

/// Writes `address` and then zeros to `text`, and returns its length.
pub(super) fn print(address: IpAddr, text: &mut [u8]) -> usize {
    text.fill(0);
    let mut formatter = Formatter::new(text);
    // Every address fits the core's buffers.
    let _ = write!(formatter, "{address:?}");
    formatter.bytes_written()
}

/// # Safety
///
/// Only the core calls this, where it may sleep, with room for `len` bytes at `text`.
pub(super) unsafe extern "C" fn host_address(
    controller: *mut bindings::nvmet_ctrl,
    text: *mut c_char,
    len: usize,
) -> isize {
    let is_its = |queue: &Core| queue.controller() == controller;
    let Some(host) = find(is_its, |queue| queue.config.host) else {
        return ENOTCONN.to_errno() as isize;
    };
    let mut printed = [0; bindings::NVMF_TRADDR_SIZE as usize];
    let count = print(host, &mut printed).min(len);
    // SAFETY: The caller gives room for that many.
    unsafe { text.copy_from_nonoverlapping(printed.as_ptr(), count) };
    count as isize
}
