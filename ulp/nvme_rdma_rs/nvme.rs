// SPDX-License-Identifier: GPL-2.0

//! A safe face for the kernel's NVMe host core. All `unsafe` code of the module is in here.
//!
//! | C | Rust |
//! |---|---|
//! | `struct nvmf_transport_ops`, `struct blk_mq_ops` | [`Transport`], [`Registration`] |
//! | `struct nvme_ctrl` | [`Ctrl`] |
//! | `struct request` | [`Request`] |
//!
//! The transport owns each request that it has taken, and nothing else completes one. So there is no
//! `nvme_cancel_tagset`: a timeout or a reset closes the queue, whose requests are then dropped.
//!
//! C header: [`drivers/nvme/host/fabrics.h`](srctree/drivers/nvme/host/fabrics.h)

mod batch;
#[path = "../bindings.rs"]
mod bindings;
mod blk;
mod ctrl;
#[path = "../identity.rs"]
mod identity;
mod listing;
mod recovery;
mod registration;
mod request;
mod setup;

/// The numbers of the NVMe specifications, and the core's limits.
pub(crate) mod spec {
    pub(crate) use super::bindings::{
        nvme_admin_opcode_nvme_admin_async_event as EVENT_OPCODE,
        NVME_AQ_BLK_MQ_DEPTH as EVENT_TAG, NVME_RDMA_MAX_QUEUE_SIZE,
    };
}

pub(crate) use self::{
    ctrl::Ctrl,
    listing::{
        Counter,
        Counts, //
    },
    registration::Registration,
    request::Request, //
};

use self::{
    batch::Failure,
    setup::Setup, //
};
use crate::SQE_LEN;
use core::{
    cell::*,
    mem,
    ptr, //
};
use kernel::{
    error::to_result,
    fmt,
    prelude::*,
    sync::{
        atomic::*,
        rcu,
        Arc, //
    },
    types::Opaque,
};
use rdma_cm_rs::device::DeviceRef;

/// The queue that a transport is to connect.
#[derive(Clone, Copy)]
pub(crate) struct QueueConfig {
    pub(crate) id: u16,
    pub(crate) controller_id: u16,
    /// The number of its entries.
    pub(crate) depth: u32,
    /// Each tag is below this. It is fixed at the first connect, and so can exceed a later depth.
    pub(crate) tags: u32,
    /// The most data in a command's capsule.
    pub(crate) capsule_len: u32,
    pub(crate) is_polled: bool,
}

impl QueueConfig {
    const ADMIN: Self = Self {
        id: 0,
        controller_id: 0,
        depth: bindings::NVME_AQ_DEPTH,
        tags: bindings::NVME_AQ_DEPTH,
        capsule_len: 0,
        is_polled: false,
    };
}

/// The most that a device allows: the entries of an I/O queue, and the pages that a transfer touches.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) depth: u32,
    pub(crate) pages: u32,
}

/// Returns how many I/O queues there are for so many ordinary, write and poll queues in the options.
fn queues_for(wanted: [u32; 3], cpus: u32) -> u32 {
    wanted.iter().map(|it| cpus.min(*it)).sum()
}

/// Why a request is handed back, and so what becomes of it.
pub(crate) enum Obstacle {
    /// It is submitted again soon.
    Busy,
    /// It takes another path, or fails.
    Unfit,
    /// The queue is dead. It waits for the next, or takes another path.
    Down,
}

/// An RDMA transport. A value is one connected queue.
///
/// Its methods that take `&self` run in any context, under the RCU read lock, and must not sleep.
/// Dropping it may sleep, and is to drop each [`Request`] that it has.
pub(crate) trait Transport: Send + Sync + Sized + 'static {
    /// Is called before the transport is registered.
    fn init();

    /// Makes a connection, or tells [`Ctrl::recover`] why not. It may sleep, and runs for several at once.
    fn connect(ctrl: &Arc<Ctrl<Self>>, config: QueueConfig) -> Result<Self>;

    fn device(&self) -> &DeviceRef;

    fn capacity(&self) -> Capacity;

    fn config(&self) -> &QueueConfig;

    /// Returns what it has done since it was connected.
    fn counts(&self) -> Counts;

    /// Sends a command, or hands that same request back.
    fn submit(&self, request: Request) -> Result<(), (Request, Obstacle)>;

    /// Asks for an asynchronous event, which goes to [`Ctrl::report_event`].
    fn request_event(&self);

    /// Handles the responses of a poll queue, and returns whether there were any.
    fn poll(&self) -> bool;

    /// Hears that the queue has failed, and calls [`Ctrl::recover`].
    fn fail(&self, why: fmt::Arguments<'_>);

    /// Starts to end the connection, and with it each request.
    fn close(&self);
}
