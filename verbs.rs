// SPDX-License-Identifier: GPL-2.0

//! Enough verbs to send and receive, on RC and UD queue pairs.
//!
//! | C | Rust |
//! |---|---|
//! | `struct ib_device_attr` | [`Limits`] |
//! | `ib_alloc_pd`, `ib_alloc_cq`, `rdma_create_ah` | [`Pd::new`], [`Cq::new`], [`Ah::new`] |
//! | `ib_create_qp`, `ib_modify_qp` | [`Qp::new`], [`Qp::modify`] |
//! | `ib_dma_map_single` and `ib_post_send` | [`Qp::post_send`] |
//! | `ib_dma_map_single` and `ib_post_recv` | [`Qp::post_recv`] |
//! | `ib_cqe.done`, `struct ib_wc` | [`Handler`], [`Completion`] |
//! | `ib_drain_qp` and `ib_destroy_qp` | [`Qp::close`], [`Qp::wait_closed`] |
//! | `ib_dealloc_pd`, `ib_free_cq`, `rdma_destroy_ah` | `drop` |
//!
//! Posting moves a buffer into the queue pair. It comes back exactly once: in a [`PostError`], or
//! to the [`Handler`] with its completion, also when it is flushed.
//!
//! Handles can be dropped in any order and any context. An object keeps alive what it was made
//! from, and is freed on a workqueue. Until then it delays the removal of its device.
//!
//! Memory registration, RDMA reads and writes, scatter lists and shared receive queues are not
//! covered. C can do them through [`Pd::as_raw`] and [`Qp::with_raw`].
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! # Examples
//!
//! A datagram queue pair that logs what it receives. The [connection manager](crate::cm) makes
//! connected ones.
//!
//! ```
//! use kernel::{sync::Arc, ModuleMetadata};
//! use rdma_cm_rs::{device::Device, verbs::*};
//!
//! struct Sink;
//!
//! impl Handler for Sink {
//!     type SendBuffer = KVec<u8>;
//!     type RecvBuffer = KVec<u8>;
//!
//!     fn sent(&self, _qp: &Qp<Self>, _buffer: KVec<u8>, _completion: &Completion) {}
//!
//!     fn received(&self, qp: &Qp<Self>, buffer: KVec<u8>, completion: &Completion) {
//!         pr_info!("{:?}, {} bytes\n", completion.status(), completion.byte_len());
//!         if !completion.is_ok() || qp.post_recv(buffer).is_err() {
//!             qp.close();
//!         }
//!     }
//! }
//!
//! fn open<M: ModuleMetadata>(device: &Device) -> Result<Qp<Sink>> {
//!     let pd = Pd::new::<M>(device)?;
//!     let cq = Cq::new::<M>(device, CqInit::new(2))?;
//!     let qp = Qp::new(QpType::Ud, &QpInit::new(&pd, &cq), Arc::new(Sink, GFP_KERNEL)?)?;
//!     qp.modify(&QpAttr::new(QpState::Init).port(1).pkey_index(0).qkey(0x1234))?;
//!     qp.post_recv(KVec::zeroed(1024, GFP_KERNEL)?)?;
//!     qp.modify(&QpAttr::new(QpState::Rtr))?;
//!     Ok(qp)
//! }
//! ```

mod ah;
mod buffer;
mod completion;
mod cq;
mod create;
mod deferred;
mod drain;
mod limits;
mod loan;
mod mapping;
mod multicast;
mod pd;
mod poller;
mod post;
mod qp;
mod qp_attr;
mod qp_init;
mod qp_inner;
mod slots;
mod teardown;
mod upcall;

pub use ah::Ah;
pub use buffer::{
    PostError,
    RecvBuffer,
    SendBuffer,
    SendRequest, //
};
pub use completion::{
    Completion,
    QpEvent,
    Status, //
};
pub use cq::{
    Cq,
    CqInit,
    PollContext, //
};
pub use limits::{
    Capability,
    Limits, //
};
pub use pd::Pd;
pub use qp::{
    Handler,
    Qp, //
};
pub use qp_attr::{
    QpAttr,
    QpState, //
};
pub use qp_init::{
    QpInit,
    QpType, //
};

pub(crate) use self::{
    create::ForId,
    loan::Loan,
    multicast::init,
    qp_inner::Borrower, //
};
