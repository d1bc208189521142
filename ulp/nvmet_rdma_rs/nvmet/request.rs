// SPDX-License-Identifier: GPL-2.0

//! Commands, which go to the core and come back with their completion.

use super::{
    bindings,
    preempt::{
        self,
        Preempts, //
    },
    registry,
    slot::{
        Entry,
        Slot,
        Slots, //
    },
    Queue,
    Registration,
    Transport, //
};
use core::{
    mem::ManuallyDrop,
    ops::{
        Deref,
        DerefMut, //
    },
    ptr,
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma_cm_rs::verbs::SgList;

/// Room for one command of a queue after another. It dereferences to the transport's part.
///
/// It keeps its queue's memory, and can be dropped in any context.
///
/// # Invariants
///
/// It owns the slot's context, and the core does not have the slot's request.
pub(crate) struct Command<T: Transport>(Arc<Slot<T>>);

impl<T: Transport> Command<T> {
    /// Sleeps. Fails with `ESHUTDOWN` once `queue` has ended.
    pub(crate) fn new(queue: &Arc<Queue<T>>, context: T::Context) -> Result<Self> {
        // INVARIANT: The slot is new.
        Slots::add(queue, context).map(Self)
    }

    /// Returns the completion of the last command, as it goes on the wire.
    pub(crate) fn completion(&self) -> [u8; 16] {
        // SAFETY: It is initialised, and by the type invariants the core is done with it.
        unsafe { (*self.0.cqe.get()).0 }
    }

    /// Returns whether [`Self::start`] may have to wait for the backend of the last command.
    pub(crate) fn may_wait(&self) -> bool {
        self.0.is_in_work()
    }

    /// Has the core parse the entry that `sqe` finds, as `nvmet_req_init` does. Sleeps.
    ///
    /// There is no result if the core has responded already. Nor is there, and the command is
    /// dropped, without an entry or if `queue` is closed or not its own.
    #[inline]
    pub(crate) fn start(
        self,
        queue: &Queue<T>,
        sqe: impl FnOnce(&T::Context) -> Option<&[u8; 64]>,
    ) -> Option<Request<T>> {
        if !ptr::eq(queue, &*self.0.queue) {
            return None;
        }
        // SAFETY: Only this function gives the core a request.
        unsafe { self.0.settle() };
        let _gate = queue.core.enter()?;
        let cmd = self.0.sqe.get();
        // SAFETY: No backend uses the last command any more: see the table in `slot.rs`.
        unsafe { cmd.write(Entry(*sqe(&self)?)) };
        let slot = Arc::as_ptr(&ManuallyDrop::new(self).0);
        // SAFETY: That reference is kept until `respond`, and the queue's while the gate is locked.
        let fields = unsafe { &*slot };
        let req = fields.req.get();
        // SAFETY: It is initialised, and no backend uses it any more either.
        let raw = unsafe { &mut *req };
        (raw.cmd, raw.cqe) = (cmd.cast(), fields.cqe.get().cast());
        raw.port = queue.core.port.0.raw;
        let operations = const { &Registration::<T>::OPERATIONS };
        // SAFETY: By the invariants of `Core` the queue and the port are valid, and by those of
        // `Slot` the request outlasts the queue. If this fails, it calls `respond`.
        let parsed = unsafe { bindings::nvmet_req_init(req, queue.core.sq.get(), operations) };
        // INVARIANT: The core has accepted it.
        parsed.then(|| Request(slot))
    }
}

impl<T: Transport> Deref for Command<T> {
    type Target = T::Context;

    fn deref(&self) -> &T::Context {
        // SAFETY: It is ours by the type invariants.
        unsafe { &*self.0.context.get() }
    }
}

impl<T: Transport> DerefMut for Command<T> {
    fn deref_mut(&mut self) -> &mut T::Context {
        // SAFETY: It is ours by the type invariants.
        unsafe { &mut *self.0.context.get() }
    }
}

impl<T: Transport> Drop for Command<T> {
    fn drop(&mut self) {
        // SAFETY: It is ours by the type invariants.
        let context = unsafe { &mut *self.0.context.get() };
        // SAFETY: The slot gets no other owner.
        unsafe { ManuallyDrop::drop(context) };
    }
}

/// Tells one namespace from another, also from a later one with its number or on another disk.
///
/// Those of a passthru controller differ only in their numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct NamespaceId {
    number: u32,
    uuid: [u64; 2],
    /// The address of its block device. A file has none, and fills all of a read that succeeds.
    disk: usize,
}

/// A command that the core has accepted, and that its queue's end waits for.
///
/// However it is consumed or dropped, [`Transport::respond`] gets it once, perhaps at once.
///
/// # Invariants
///
/// It owns a reference to the slot, and its context. `nvmet_req_init` has accepted the request, and
/// nothing has executed or completed it.
pub(crate) struct Request<T: Transport>(*const Slot<T>);

// SAFETY: A `Slot` is `Send` and `Sync`, and the context is `Send`.
unsafe impl<T: Transport> Send for Request<T> {}

impl<T: Transport> Request<T> {
    fn slot(&self) -> &Slot<T> {
        // SAFETY: It is valid by the type invariants.
        unsafe { &*self.0 }
    }

    fn sqe(&self) -> &[u8; 64] {
        // SAFETY: It is initialised, and by the type invariants no backend has it yet.
        unsafe { &(*self.slot().sqe.get()).0 }
    }

    pub(crate) fn context(&mut self) -> &mut T::Context {
        // SAFETY: It is ours by the type invariants.
        unsafe { &mut *self.slot().context.get() }
    }

    /// Returns the namespace, if this is a Read command.
    #[inline]
    pub(crate) fn reads(&self) -> Option<NamespaceId> {
        let &[opcode, _, _, _, a, b, c, d, ..] = self.sqe();
        // SAFETY: By the type invariants no backend has the request yet.
        let req = unsafe { &*self.slot().req.get() };
        // SAFETY: The request keeps its queue. The core accepts this opcode only once the queue is
        // connected, and its id is then fixed.
        let is_admin = || unsafe { (*req.sq).qid } == 0;
        if u32::from(opcode) != bindings::nvme_opcode_nvme_cmd_read || is_admin() {
            return None;
        }
        let mut id = NamespaceId {
            number: u32::from_le_bytes([a, b, c, d]),
            uuid: [0; 2],
            disk: 0,
        };
        if !req.ns.is_null() {
            let field = |offset: u32| req.ns.wrapping_byte_add(offset as usize);
            // SAFETY: The request keeps its namespace enabled, and so this field as it is.
            id.uuid = unsafe {
                field(bindings::NVMET_NS_UUID)
                    .cast::<[u64; 2]>()
                    .read_unaligned()
            };
            // SAFETY: The request keeps its namespace enabled, and so this pointer as it is.
            id.disk = unsafe { field(bindings::NVMET_NS_BDEV).cast::<usize>().read() };
        }
        Some(id)
    }

    /// Returns how many entries a list of `len` bytes must have for [`Self::execute`].
    #[inline]
    pub(crate) fn least_entries(&self, len: usize) -> u32 {
        Slot::<T>::least_entries(self.sqe()[0], len)
    }

    /// Has the core carry it out on the memory that `data` lists, if any, unless `queue` is closed
    /// or not its own. Sleeps, for as long as a backend takes to accept it.
    pub(crate) fn execute(
        mut self,
        queue: &Queue<T>,
        data: impl for<'a> FnOnce(&'a mut T::Context) -> Result<Option<SgList<'a>>>,
    ) {
        // SAFETY: By the type invariants nothing else uses the request.
        let req = unsafe { &mut *self.slot().req.get() };
        match data(self.context()) {
            Ok(None) => {}
            Ok(Some(list)) => {
                (req.sg, req.sg_cnt) = (list.as_raw().cast(), list.entries() as c_int);
                req.transfer_len = list.byte_len();
            }
            Err(_) => return self.fail(bindings::NVME_SC_INTERNAL, None),
        }
        // There is no list for metadata. configfs can turn it on again while a port is being enabled.
        if req.metadata_len != 0 || (req.sg_cnt as u32) < self.least_entries(req.transfer_len) {
            return self.fail(bindings::NVME_SC_INTERNAL, None);
        }
        let is_own = ptr::eq(queue, &*self.slot().queue);
        // A closed queue's host is fenced, and nothing would complete an Asynchronous Event Request.
        let (true, Some(execute), Some(gate)) = (is_own, req.execute, queue.core.enter()) else {
            return;
        };
        let is_connected = !queue.core.controller().is_null();
        if let Some((status, at)) = preempt::doomed_connect(self.sqe(), is_connected) {
            // SAFETY: By the type invariants nothing else uses the completion.
            let cqe = unsafe { &mut (*self.slot().cqe.get()).0 };
            // The result of a Connect command names the field too.
            cqe[..2].copy_from_slice(&at.to_le_bytes());
            return self.fail(status | bindings::NVME_STATUS_DNR, Some(at));
        }
        if Preempts::is_one(self.sqe()) {
            queue.core.preempts.begin();
            self.slot().is_preempt.set(true);
        }
        let req = ManuallyDrop::new(self).slot().req.get();
        // SAFETY: By the type invariants the core has accepted it. The list borrows from the context,
        // which stays in place and untouched until `respond`. The gate keeps the request for a
        // backend that completes it before this returns.
        let run = || unsafe { execute(req) };
        match is_connected {
            true => run(),
            false => queue.core.connect(&gate, run),
        }
    }

    /// Completes it with `status`, which blames the byte `at` of the command. Any context.
    pub(crate) fn fail(self, status: u32, at: Option<u16>) {
        let req = ManuallyDrop::new(self).slot().req.get();
        if let Some(at) = at {
            // SAFETY: By the type invariants nothing else uses the request.
            unsafe { (*req).error_loc = at };
        }
        // SAFETY: By the type invariants the core has accepted it, and it is not used again.
        unsafe { bindings::nvmet_req_complete(req, status as u16) };
    }
}

impl<T: Transport> Drop for Request<T> {
    fn drop(&mut self) {
        // INVARIANT: This value is not used again.
        Self(self.0).fail(bindings::NVME_SC_DATA_XFER_ERROR, None);
    }
}

/// # Safety
///
/// Only the core calls this, once for each request of [`Command::start`].
pub(super) unsafe extern "C" fn respond<T: Transport>(req: *mut bindings::nvmet_req) {
    // SAFETY: It is a slot's request.
    let pointer = unsafe { Slot::<T>::of(req) };
    // SAFETY: By its invariants the queue keeps it, also if the command is dropped. The queue's
    // teardown waits for this call: the caller has the request's reference to it, or its gate.
    let slot = unsafe { &*pointer };
    slot.note_completion();
    if slot.is_preempt.take() {
        slot.queue.core.preempts.end();
    }
    // SAFETY: `start` left this reference.
    // INVARIANT: The core has given the request back, and no backend uses the data afterwards.
    T::respond(&slot.queue, Command(unsafe { Arc::from_raw(pointer) }));
}

/// # Safety
///
/// Only the core calls this, while it executes `req`, with room for an address at `text`.
pub(super) unsafe extern "C" fn discovery_address<T: Transport>(
    req: *mut bindings::nvmet_req,
    port: *mut bindings::nvmet_port,
    text: *mut c_char,
) {
    // SAFETY: It is a slot's request.
    let slot = unsafe { Slot::<T>::of(req) };
    // SAFETY: That is valid while the core has the request.
    let core = &unsafe { &*slot }.queue.core;
    // SAFETY: The core passes a valid port, and holds `nvmet_config_sem`.
    let mut address = unsafe { (*port).disc_addr.traddr };
    if core.port.is_wildcard() {
        registry::print(core.config.target, &mut address);
    }
    // SAFETY: The caller gives room for that many bytes.
    unsafe { text.copy_from_nonoverlapping(address.as_ptr(), address.len()) };
}
