// SPDX-License-Identifier: GPL-2.0

//! Commands, which go to the core and come back with their completion.

use super::{
    bindings,
    queue,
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
};
use kernel::{
    container_of,
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
use rdma_cm_rs::verbs::SgList;

/// A `struct nvme_command` or a `struct nvme_completion`.
#[repr(align(8))]
struct Entry<const N: usize>([u8; N]);

kernel::static_assert!(size_of::<bindings::nvme_command>() == 64);
kernel::static_assert!(size_of::<bindings::nvme_completion>() == 16);

struct Inner<T: Transport> {
    req: Opaque<bindings::nvmet_req>,
    sqe: Opaque<Entry<64>>,
    cqe: Opaque<Entry<16>>,
    /// It is set from `nvmet_req_init` to the response.
    queue: Option<Arc<Queue<T>>>,
    context: T::Context,
}

// SAFETY: The core takes a request from any task, and the other fields are `Send`.
unsafe impl<T: Transport> Send for Inner<T> {}

/// Room for one command after another. It dereferences to the transport's part.
pub(crate) struct Command<T: Transport>(KBox<Inner<T>>);

impl<T: Transport> Command<T> {
    pub(crate) fn new(context: T::Context) -> Result<Self> {
        let inner = Inner {
            req: Opaque::zeroed(),
            sqe: Opaque::zeroed(),
            cqe: Opaque::zeroed(),
            queue: None,
            context,
        };
        Ok(Self(KBox::new(inner, GFP_KERNEL)?))
    }

    /// Returns the completion of the last command, as it goes on the wire.
    pub(crate) fn completion(&self) -> [u8; 16] {
        // SAFETY: It is initialised, and the core does not have this command.
        unsafe { (*self.0.cqe.get()).0 }
    }

    /// Has the core parse `sqe`, as `nvmet_req_init` does. Sleeps.
    ///
    /// Without a result the core has responded already. The command is the error if `queue` is closed.
    pub(crate) fn start(
        mut self,
        queue: &Arc<Queue<T>>,
        sqe: [u8; 64],
    ) -> Result<Option<Request<T>>, Self> {
        let gate = queue.core.gate.lock();
        if !*gate {
            return Err(self);
        }
        (self.0.sqe, self.0.queue) = (Opaque::new(Entry(sqe)), Some(queue.clone()));
        let inner = KBox::into_raw(self.0);
        // SAFETY: It came from a box just now.
        let fields = unsafe { &*inner };
        let req = fields.req.get();
        // SAFETY: The request is initialised, and nothing else uses it.
        let raw = unsafe { &mut *req };
        (raw.cmd, raw.cqe) = (fields.sqe.get().cast(), fields.cqe.get().cast());
        raw.port = queue.core.port.0.raw;
        let operations = const { &Registration::<T>::OPERATIONS };
        // SAFETY: By the invariants of `Core` the queue and the port are valid. The box stays until
        // `respond` takes it, which this calls if it fails.
        let parsed = unsafe { bindings::nvmet_req_init(req, queue.core.sq.get(), operations) };
        // INVARIANT: The core has accepted it.
        Ok(parsed.then(|| Request(inner)))
    }
}

impl<T: Transport> Deref for Command<T> {
    type Target = T::Context;

    fn deref(&self) -> &T::Context {
        &self.0.context
    }
}

impl<T: Transport> DerefMut for Command<T> {
    fn deref_mut(&mut self) -> &mut T::Context {
        &mut self.0.context
    }
}

/// A command that the core has accepted, and that its queue's end waits for.
///
/// However it is consumed or dropped, [`Transport::respond`] gets it once, perhaps at once.
///
/// # Invariants
///
/// It owns the box, whose request `nvmet_req_init` has accepted and nothing has completed.
pub(crate) struct Request<T: Transport>(*mut Inner<T>);

// SAFETY: It owns an `Inner`, which is `Send`.
unsafe impl<T: Transport> Send for Request<T> {}

impl<T: Transport> Request<T> {
    pub(crate) fn context(&mut self) -> &mut T::Context {
        // SAFETY: By the type invariants it is ours, and the core does not use this field.
        unsafe { &mut (*self.0).context }
    }

    fn req(&self) -> *mut bindings::nvmet_req {
        // SAFETY: The box is valid by the type invariants.
        unsafe { &(*self.0).req }.get()
    }

    /// Has the core carry it out on the memory that `data` lists, if any. Sleeps.
    pub(crate) fn execute(
        mut self,
        data: impl for<'a> FnOnce(&'a mut T::Context) -> Result<Option<SgList<'a>>>,
    ) {
        // SAFETY: The box is valid by the type invariants.
        let queue = unsafe { &(*self.0).queue }.clone();
        // SAFETY: By the type invariants nothing else uses the request.
        let req = unsafe { &mut *self.req() };
        match data(self.context()) {
            Ok(None) => {}
            Ok(Some(list)) => {
                (req.sg, req.sg_cnt) = (list.as_raw().cast(), list.entries() as c_int);
                req.transfer_len = list.byte_len();
            }
            Err(_) => return self.fail(bindings::NVME_SC_INTERNAL, None),
        }
        // Once the gate has closed, nothing would complete an Asynchronous Event Request.
        let gate = queue.as_ref().map(|queue| queue.core.gate.lock());
        if let (Some(true), Some(execute)) = (gate.as_deref(), req.execute) {
            // SAFETY: By the type invariants the core has accepted it. The list borrows from the
            // context, which stays in place and untouched until `respond`.
            unsafe { execute(ManuallyDrop::new(self).req()) };
        }
    }

    /// Completes it with `status`, which blames the byte `at` of the command. Any context.
    pub(crate) fn fail(self, status: u32, at: Option<u16>) {
        let req = ManuallyDrop::new(self).req();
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
    // SAFETY: The request is a field of an `Inner`.
    let inner = unsafe { container_of!(Opaque::cast_from(req), Inner<T>, req) };
    // SAFETY: `start` gave the box up, and the core does not use the request after this call.
    let mut command = Command(unsafe { KBox::from_raw(inner.cast_mut()) });
    if let Some(queue) = command.0.queue.take() {
        T::respond(&queue, command);
    }
}

/// # Safety
///
/// Only the core calls this, while it executes `req`, with room for an address at `text`.
pub(super) unsafe extern "C" fn discovery_address<T: Transport>(
    req: *mut bindings::nvmet_req,
    port: *mut bindings::nvmet_port,
    text: *mut c_char,
) {
    // SAFETY: The request is a field of an `Inner`.
    let inner = unsafe { container_of!(Opaque::cast_from(req), Inner<T>, req) };
    // SAFETY: That is valid, and this field does not change until the response.
    let queue = unsafe { &(*inner).queue };
    // SAFETY: The core passes a valid port, and holds `nvmet_config_sem`.
    let mut address = unsafe { (*port).disc_addr.traddr };
    if let Some(queue) = queue.as_ref().filter(|it| it.core.port.0.is_wildcard) {
        queue::print(queue.core.addresses.0, &mut address);
    }
    // SAFETY: The caller gives room for that many bytes.
    unsafe { text.copy_from_nonoverlapping(address.as_ptr(), address.len()) };
}
