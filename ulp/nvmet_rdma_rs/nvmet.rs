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

mod port;
mod queue;
mod request;

/// The core's declarations, on top of the kernel crate's.
#[allow(
    clippy::all,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
mod bindings {
    pub use kernel::bindings::*;

    include!(env!("NVMET_BINDINGS"));
}

/// The numbers of the NVMe specifications, and the core's limits.
pub(crate) mod spec {
    pub(crate) use super::bindings::{
        nvmf_fabrics_opcode_nvme_fabrics_command as FABRICS_OPCODE, NVMET_MIN_QUEUE_SIZE,
        NVMET_NR_QUEUES, NVME_AQ_DEPTH, NVME_KEY_SGL_FMT_DATA_DESC, NVME_RDMA_DEFAULT_QUEUE_SIZE,
        NVME_RDMA_MAX_QUEUE_SIZE, NVME_SC_INTERNAL, NVME_SC_INVALID_FIELD,
        NVME_SC_SGL_INVALID_DATA, NVME_SC_SGL_INVALID_OFFSET, NVME_SC_SGL_INVALID_TYPE,
        NVME_SGL_FMT_ADDRESS, NVME_SGL_FMT_DATA_DESC, NVME_SGL_FMT_INVALIDATE, NVME_SGL_FMT_OFFSET,
        NVME_STATUS_DNR,
    };
}

pub(crate) use {
    port::{
        Port,
        PortConfig, //
    },
    queue::Queue,
    request::{
        Command,
        Request, //
    },
};

use core::marker::PhantomData;
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// An RDMA transport. A value is its part of one queue.
pub(crate) trait Transport: Send + Sync + Sized + 'static {
    /// What it keeps while a port is enabled.
    type Port: Send + Sync + 'static;
    /// What it keeps with each command.
    type Context: Send + 'static;

    /// The longest transfer is 4 KiB times two to this power.
    const MDTS: u8;

    /// Is called before the transport is registered.
    fn check_parameters() -> Result;

    /// Enables a port, and fills in the sizes that `config` lacks. May sleep.
    fn add_port(port: Port, config: &mut PortConfig) -> Result<Self::Port>;

    /// Is called every second while the port is enabled. May sleep.
    fn tend_port(port: &Self::Port);

    /// Is called every second for each queue of an enabled port. May sleep.
    fn tend(queue: &Arc<Queue<Self>>);

    /// Takes back a command that has its completion. Any context.
    fn respond(queue: &Arc<Queue<Self>>, command: Command<Self>);

    /// Follows [`Queue::wake`]. May sleep.
    fn resume(queue: &Arc<Queue<Self>>);

    /// Follows [`Queue::close`], and sees to it that every [`Request`] is executed or dropped.
    fn disconnect(&self);
}

/// # Safety
///
/// Only the core calls this.
unsafe extern "C" fn get_mdts<T: Transport>(_ctrl: *const bindings::nvmet_ctrl) -> u8 {
    T::MDTS
}

/// # Safety
///
/// Only the core calls this.
unsafe extern "C" fn get_max_queue_size(_ctrl: *const bindings::nvmet_ctrl) -> u16 {
    bindings::NVME_RDMA_MAX_QUEUE_SIZE as u16
}

/// The module of a transport. The core keeps it loaded while a port is enabled, so it has none when
/// it is dropped.
///
/// # Invariants
///
/// The operations are registered.
pub(crate) struct Registration<T>(KBox<bindings::nvmet_fabrics_ops>, PhantomData<T>);

// SAFETY: Any task may unregister the operations.
unsafe impl<T> Send for Registration<T> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<T> Sync for Registration<T> {}

impl<T: Transport> Registration<T> {
    /// Without `NVMF_METADATA_SUPPORTED`, the core refuses a port with `param_pi_enable`.
    const OPERATIONS: bindings::nvmet_fabrics_ops = bindings::nvmet_fabrics_ops {
        type_: bindings::NVMF_TRTYPE_RDMA,
        msdbd: 1,
        flags: bindings::NVMF_KEYED_SGLS,
        add_port: Some(port::add::<T>),
        remove_port: Some(port::remove::<T>),
        queue_response: Some(request::respond::<T>),
        disc_traddr: Some(request::discovery_address::<T>),
        delete_ctrl: Some(queue::delete_controller),
        host_traddr: Some(queue::host_address),
        get_mdts: Some(get_mdts::<T>),
        get_max_queue_size: Some(get_max_queue_size),
        // SAFETY: All other fields are pointers that may be null.
        ..unsafe { core::mem::zeroed() }
    };
}

impl<T: Transport> kernel::Module for Registration<T> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        T::check_parameters()?;
        queue::init()?;
        let operations = bindings::nvmet_fabrics_ops {
            owner: module.as_ptr(),
            ..Self::OPERATIONS
        };
        let operations = KBox::new(operations, GFP_KERNEL)?;
        // SAFETY: They are valid, and stay in place until `drop` has unregistered them.
        to_result(unsafe { bindings::nvmet_register_transport(&*operations) }).map_err(|_| {
            pr_err!("the NVMe target has an RDMA transport already: unload nvmet-rdma first\n");
            EBUSY
        })?;
        // INVARIANT: They were just registered.
        Ok(Self(operations, PhantomData))
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: They are registered by the type invariants.
        unsafe { bindings::nvmet_unregister_transport(&*self.0) };
        queue::flush();
    }
}
