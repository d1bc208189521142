// SPDX-License-Identifier: GPL-2.0

//! A safe face for the kernel's NVMe host core. All `unsafe` code of the module is in here.
//!
//! | C | Rust |
//! |---|---|
//! | `struct nvmf_transport_ops`, `struct blk_mq_ops` | [`Transport`], [`Registration`] |
//! | `struct nvme_ctrl` | [`Ctrl`], and [`Setup`] for the task that connects it |
//! | `struct request` | [`Request`] |
//!
//! The transport owns each request that it has taken, and nothing else completes one. So there is no
//! `nvme_cancel_tagset`: a timeout or a reset closes the queue, whose requests are then dropped.
//!
//! C header: [`drivers/nvme/host/fabrics.h`](srctree/drivers/nvme/host/fabrics.h)

#[path = "../bindings.rs"]
mod bindings;
mod blk;
mod ctrl;
mod recovery;
mod registration;
mod request;
mod setup;

/// The numbers of the NVMe specifications, and the core's limits.
pub(crate) mod spec {
    pub(crate) use super::bindings::{
        nvme_admin_opcode_nvme_admin_async_event as EVENT_OPCODE,
        NVME_AQ_BLK_MQ_DEPTH as EVENT_TAG, NVME_AQ_DEPTH, NVME_RDMA_MAX_QUEUE_SIZE,
    };
}

pub(crate) use self::{
    ctrl::Ctrl,
    registration::Registration,
    request::Request,
    setup::{
        Failure,
        QueueConfig,
        Setup, //
    },
};

use crate::wire::SQE_LEN;
use core::{
    cell::UnsafeCell,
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

/// Why a request is handed back, and so what becomes of it.
pub(crate) enum Obstacle {
    /// It is submitted again soon.
    Busy,
    /// It fails.
    Unfit,
    /// The queue is dead. It waits for the next, or takes another path.
    Down,
}

/// An RDMA transport. A value is one connected queue.
///
/// Its methods that take `&self` work in any context. Dropping it may sleep, and is to drop each
/// [`Request`] that it has.
pub(crate) trait Transport: Send + Sync + Sized + 'static {
    /// Connects the queues of a controller that has none. May sleep.
    fn associate(setup: &mut Setup<'_, Self>) -> Result<(), Failure>;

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
