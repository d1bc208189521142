// SPDX-License-Identifier: GPL-2.0

//! A safe face for the kernel's NVMe target core. All `unsafe` code of the module is in here.
//!
//! | C | Rust |
//! |---|---|
//! | `struct nvmet_fabrics_ops`, `nvmet_register_transport` | [`Transport`], [`Registration`] |
//! | `struct nvmet_port` | [`Port`], [`PortConfig`] |
//! | `struct nvmet_sq` and `struct nvmet_cq` | [`Queue`] |
//! | `struct nvmet_req` | [`Command`], and [`Request`] while the core has it |
//!
//! C header: [`drivers/nvme/target/nvmet.h`](srctree/drivers/nvme/target/nvmet.h)

#[path = "../bindings.rs"]
mod bindings;
#[path = "../identity.rs"]
mod identity;
mod listing;
mod port;
mod preempt;
mod queue;
mod ratelimit;
mod registry;
mod request;
mod slot;
mod workqueues;

/// The numbers of the NVMe specifications, and the core's limits.
pub(crate) mod spec {
    pub(crate) use super::bindings::{
        nvme_admin_opcode_nvme_admin_identify as IDENTIFY_OPCODE,
        nvmf_fabrics_opcode_nvme_fabrics_command as FABRICS_OPCODE, NVMET_MIN_QUEUE_SIZE,
        NVMET_NR_QUEUES, NVME_AQ_DEPTH, NVME_CTRL_SGLS_SAOS, NVME_ID_CNS_CTRL, NVME_ID_CTRL_IOCCSZ,
        NVME_ID_CTRL_SGLS, NVME_RDMA_DEFAULT_QUEUE_SIZE, NVME_RDMA_MAX_QUEUE_SIZE,
        NVME_SC_INTERNAL, NVME_SC_INVALID_FIELD, NVME_SC_SGL_INVALID_DATA,
        NVME_SC_SGL_INVALID_OFFSET, NVME_SC_SGL_INVALID_TYPE, NVME_STATUS_DNR,
    };

    /// Those of the commands that change a reservation.
    pub(crate) const RESERVATION_OPCODES: [u32; 3] = [
        super::bindings::nvme_opcode_nvme_cmd_resv_register,
        super::bindings::nvme_opcode_nvme_cmd_resv_acquire,
        super::bindings::nvme_opcode_nvme_cmd_resv_release,
    ];
}

pub(crate) use {
    port::{
        Port,
        PortConfig,
        Topic, //
    },
    queue::{
        Queue,
        QueueConfig, //
    },
    request::{
        Command,
        NamespaceId,
        Request, //
    },
};

use crate::address::Address;
use core::ptr;
use identity::Identity;
use kernel::{
    error::to_result,
    fmt,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
};
use rdma_cm_rs::debugfs::Dir;
use workqueues::Workqueues;

/// An RDMA transport. A value is its part of one queue.
pub(crate) trait Transport: Send + Sync + Sized + 'static {
    /// What it keeps while the module is loaded.
    type Shared: Send + Sync + 'static;
    /// What it keeps while a port is enabled.
    type Port: Send + Sync + 'static;
    /// What it keeps with each command. It is dropped in any context.
    type Context: Send + 'static;

    /// The heads of what [`Self::list_port`] and [`Self::list`] print.
    const PORT_COLUMNS: &str;
    const QUEUE_COLUMNS: &str;

    /// Is called before the transport is registered.
    fn init() -> Result<Self::Shared>;

    /// Enables a port, and fills in the sizes that `config` lacks. May sleep.
    fn add_port(
        shared: &Self::Shared,
        port: Port,
        address: Address,
        config: &mut PortConfig,
    ) -> Result<Self::Port>;

    /// Is called every second while the port is enabled. May sleep.
    fn tend_port(port: &Self::Port);

    /// Is called every second for each queue of an enabled port. May sleep, but not wait for a
    /// command.
    fn tend(queue: &Arc<Queue<Self>>);

    /// Prints the port's rows in debugfs. May sleep.
    fn list_port(port: &Self::Port, file: &SeqFile);

    /// Prints its columns of the queue's row. May sleep, but not wait for a command.
    fn list(&self, file: &SeqFile);

    /// Takes back a command that has its completion. Any context.
    fn respond(queue: &Arc<Queue<Self>>, command: Command<Self>);

    /// Follows [`Queue::wake`]. May sleep.
    fn resume(queue: &Arc<Queue<Self>>);

    /// Starts to end the connection, as the queue is closed. Any context.
    ///
    /// There is no reason after [`Queue::close`].
    fn disconnect(queue: &Arc<Queue<Self>>, why: Option<fmt::Arguments<'_>>);

    /// Follows that. It drops every [`Command`] and [`Request`] that the transport has, and sees to
    /// it that those which come back later are dropped too. May sleep.
    fn release(&self);
}

/// The `T::Shared` of the one [`Registration`].
static SHARED: Atomic<*const c_void> = Atomic::new(ptr::null());

/// The module of a transport, for `module!` to name. That makes the only one, and drops it only at
/// unloading, which the core prevents while a port is enabled.
///
/// # Invariants
///
/// `operations` are registered, and [`SHARED`] points to `_shared`.
pub(crate) struct Registration<T: Transport> {
    operations: KBox<bindings::nvmet_fabrics_ops>,
    _files: Dir,
    /// Dropping it waits for the end of every queue.
    _workqueues: Workqueues,
    _shared: KBox<T::Shared>,
    _identity: Identity,
}

// SAFETY: Any task may unregister the operations and the notifier, and the rest is `Send`.
unsafe impl<T: Transport> Send for Registration<T> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<T: Transport> Sync for Registration<T> {}

impl<T: Transport> Registration<T> {
    /// Without `NVMF_METADATA_SUPPORTED` the core would refuse every port that has
    /// `param_pi_enable`. With it, [`PortConfig::wants_protection`] leaves that to the transport.
    const OPERATIONS: bindings::nvmet_fabrics_ops = bindings::nvmet_fabrics_ops {
        type_: bindings::NVMF_TRTYPE_RDMA,
        msdbd: 1,
        flags: bindings::NVMF_KEYED_SGLS | bindings::NVMF_METADATA_SUPPORTED,
        add_port: Some(port::add::<T>),
        remove_port: Some(port::remove::<T>),
        queue_response: Some(request::respond::<T>),
        disc_traddr: Some(request::discovery_address::<T>),
        delete_ctrl: Some(registry::delete_controller),
        host_traddr: Some(registry::host_address),
        get_mdts: Some(registry::mdts),
        get_max_queue_size: Some(registry::max_queue_size),
        // SAFETY: All other fields are pointers that may be null.
        ..unsafe { core::mem::zeroed() }
    };
}

impl<T: Transport> kernel::Module for Registration<T> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let _identity = Identity::claim(module)?;
        registry::init()?;
        // SAFETY: That call succeeds only once. The result is dropped as the module unloads.
        let _files = unsafe { listing::create::<T>() }?;
        // SAFETY: That call succeeds only once.
        let _workqueues = unsafe { Workqueues::create() }?;
        let _shared = KBox::new(T::init()?, GFP_KERNEL)?;
        SHARED.store(ptr::from_ref(&*_shared).cast(), Relaxed);
        let operations = bindings::nvmet_fabrics_ops {
            owner: module.as_ptr(),
            ..Self::OPERATIONS
        };
        let operations = KBox::new(operations, GFP_KERNEL)?;
        // SAFETY: They are valid, and stay in place until `drop` has unregistered them.
        to_result(unsafe { bindings::nvmet_register_transport(&*operations) }).map_err(|_| {
            pr_err!("the NVMe target has an RDMA transport already\n");
            EBUSY
        })?;
        // INVARIANT: They were just registered, and the pointer was stored above.
        Ok(Self {
            operations,
            _files,
            _workqueues,
            _shared,
            _identity,
        })
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: They are registered by the type invariants.
        unsafe { bindings::nvmet_unregister_transport(&*self.operations) };
        // Each port that was removed waits there for its queues.
        workqueues::flush_core();
    }
}
