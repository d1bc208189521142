// SPDX-License-Identifier: GPL-2.0

//! The files `ports` and `queues` in debugfs.

use super::{
    bindings,
    queue::Core,
    registry,
    Transport, //
};
use crate::text::Escaped;
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::{
        global_lock,
        Arc, //
    },
};
use rdma_cm_rs::debugfs::{
    has_room,
    Dir,
    Listing, //
};

type Nqn = [u8; bindings::NVMF_NQN_SIZE as usize];

/// What a queue's Connect command has made it. It is a copy, and outlasts the controller.
pub(super) struct Membership {
    controller: u16,
    host: Nqn,
    subsystem: Nqn,
}

impl Membership {
    /// # Safety
    ///
    /// `controller` is valid.
    pub(super) unsafe fn of(controller: *mut bindings::nvmet_ctrl) -> Self {
        /// # Safety
        ///
        /// `base` is valid, and has such a field at `offset`, which no longer changes.
        unsafe fn field<T>(base: *const u8, offset: u32) -> T {
            // SAFETY: The caller vouches for it.
            unsafe { base.wrapping_add(offset as usize).cast::<T>().read() }
        }

        let controller = controller.cast_const().cast();
        // SAFETY: The caller vouches for the controller, which has got this field when it was made.
        let subsystem = unsafe { field(controller, bindings::NVMET_CTRL_SUBSYS) };
        // SAFETY: The controller keeps its subsystem, whose type never changes.
        let name = match unsafe { field(subsystem, bindings::NVMET_SUBSYS_TYPE) } {
            bindings::nvme_subsys_type_NVME_NQN_NVME => {
                // SAFETY: Nor does the name of a subsystem of this type.
                let name = unsafe { field(subsystem, bindings::NVMET_SUBSYS_NQN) };
                // SAFETY: That is a C string, which lasts as long as the subsystem.
                unsafe { CStr::from_char_ptr(name) }.to_bytes()
            }
            // configfs can free the other name of this one at any time.
            _ => &bindings::NVME_DISC_SUBSYS_NAME[..],
        };
        Self {
            // SAFETY: The caller vouches for the controller, which has got this field when it was made.
            controller: unsafe { field(controller, bindings::NVMET_CTRL_CNTLID) },
            // SAFETY: The caller vouches for the controller, which has got this longer array when it was made.
            host: unsafe { field(controller, bindings::NVMET_CTRL_HOSTNQN) },
            subsystem: core::array::from_fn(|at| name.get(at).copied().unwrap_or(0)),
        }
    }
}

/// An enabled port of any transport.
pub(super) trait ListedPort: Send + Sync {
    fn list(&self, file: &SeqFile);
}

global_lock! {
    // SAFETY: `create` initialises it before the transport is registered.
    pub(super) unsafe(uninit) static PORTS: Mutex<KVec<Arc<dyn ListedPort>>> = KVec::new();
}

/// # Safety
///
/// Call once, after [`registry::init`] and before there is a port. Drop the result before the module unloads.
pub(super) unsafe fn create<T: Transport>() -> Result<Dir> {
    // SAFETY: The caller vouches that this runs once, and that nothing uses the lock yet.
    unsafe { PORTS.init() };
    // SAFETY: The caller drops it in time.
    let dir = unsafe { Dir::create(c"nvmet_rdma_rs") }?;
    dir.add_listing::<Ports<T>>(c"ports");
    dir.add_listing::<Queues<T>>(c"queues");
    Ok(dir)
}

struct Ports<T>(PhantomData<T>);

impl<T: Transport> Listing for Ports<T> {
    fn show(file: &SeqFile) -> Result {
        seq_print!(file, "{}\n", T::PORT_COLUMNS);
        PORTS.lock().iter().for_each(|port| port.list(file));
        Ok(())
    }
}

struct Queues<T>(PhantomData<T>);

impl<T: Transport> Listing for Queues<T> {
    fn show(file: &SeqFile) -> Result {
        let columns = T::QUEUE_COLUMNS;
        seq_print!(
            file,
            "PORT HOST STATE QID DEPTH {columns} CNTLID HOSTNQN SUBSYSNQN\n"
        );
        registry::visit(|queue| {
            let Core {
                port,
                config,
                membership,
                ..
            } = queue.core();
            let membership = membership.as_ref();
            let state = match membership {
                _ if !queue.core().is_open() => "ending",
                Some(_) => "live",
                None => "connecting",
            };
            seq_print!(
                file,
                "{} {:?} {state} {} {} ",
                port.id(),
                config.host,
                config.id,
                config.depth
            );
            queue.list(file);
            match membership {
                Some(it) => {
                    let (host, subsystem) = (Escaped(&it.host), Escaped(&it.subsystem));
                    seq_print!(file, " {} {host} {subsystem}\n", it.controller);
                }
                None => seq_print!(file, " - - -\n"),
            }
            has_room(file)
        });
        Ok(())
    }
}
