// SPDX-License-Identifier: GPL-2.0

//! Verbs: sends and receives on RC and UD queue pairs, and remote memory access.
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
//!     qp.post_recv(KVec::from_elem(0, 1024, GFP_KERNEL)?)?;
//!     qp.modify(&QpAttr::new(QpState::Rtr))?;
//!     Ok(qp)
//! }
//! ```
//!
//! # In the place of C
//!
//! | C | Rust |
//! |---|---|
//! | `struct ib_device_attr` | [`Limits`] |
//! | `ib_alloc_pd`, `ib_alloc_cq`, `rdma_create_ah` | [`Pd::new`], [`Cq::new`], [`Ah::new`] |
//! | `ib_create_qp`, `ib_modify_qp` | [`Qp::new`], [`Qp::modify`] |
//! | `ib_dma_map_single` and `ib_post_send` | [`Qp::post_send`] |
//! | `ib_dma_map_single` and `ib_post_recv` | [`Qp::post_recv`] |
//! | A mapping that stays, and `ib_dma_sync_single_for_*` | [`Request`], [`DmaBuffer`], [`Pages::mapped`] |
//! | `sg_list` of a request | [`SendSegments`], [`RecvSegments`] |
//! | `struct scatterlist`, `sgl_alloc` | [`SgList`], [`SgTable`], [`Pages`] |
//! | `rdma_rw_ctx_*` | [`Qp::post_read`], [`Qp::post_write`], [`Qp::post_write_and_send`] |
//! | `ib_mr_pool_*`, `IB_WR_REG_MR` | [`MrPool`], [`MrPool::expose`] |
//! | A chain of `IB_WR_REG_MR` and `IB_WR_SEND`, and a count of its ends | [`MrPool::post_command`], [`MrPool::answer`] |
//! | `IB_WR_LOCAL_INV`, `IB_WR_SEND_WITH_INV` | [`Exposure::invalidate`], [`SendRequest::invalidate`] |
//! | `ib_cq_pool_get`, `ib_create_srq` | [`CqPool`], [`Srq`] |
//! | `ib_cqe.done`, `struct ib_wc` | [`Handler`], [`Completion`] |
//! | `ib_drain_qp` and `ib_destroy_qp` | [`Qp::close`], [`Qp::wait_closed`] |
//! | `rdma_disconnect`, those two, and cancelling each command | [`Qp::disconnect`] |
//! | `ib_dealloc_pd`, `ib_free_cq`, `rdma_destroy_ah` | `drop` |
//!
//! # Ownership
//!
//! Posting moves a buffer into the queue pair. It comes back exactly once: in a [`PostError`], or
//! to the [`Handler`] with its completion, also when it is flushed. A buffer that peers can reach
//! moves into an [`MrPool`] instead, and comes back to its [`ExposureHandler`].
//!
//! Handles can be dropped in any order and any context. An object keeps alive what it was made
//! from, and is freed on a workqueue. Until then it delays the removal of its device.
//!
//! Atomics, memory windows and T10 protection are not covered. C can do them through
//! [`Pd::as_raw`] and [`Qp::with_raw`].
//!
//! # Memory that a peer can reach
//!
//! No reference ever exists to bytes that a device or a peer may write. A request takes the value
//! that owns them, borrows them from it once, and does not use it again until the access is over:
//!
//! | The bytes are those of | The access ends with |
//! |---|---|
//! | A send, receive, read or write | Its completion, a later one if it is unsignalled, or the destruction of the queue pair |
//! | A read that fails on iWARP | The destruction of the queue pair, since the peer has a key to them |
//! | An [`Exposure`], or one of a command | A completed invalidation or the deregistration of its region |
//!
//! - A key is valid on every queue pair of its protection domain. So no queue pair's end ends an
//!   exposure, and a peer that is told of one can use it through any connection of that domain.
//! - A peer can name any key in a send that invalidates. The crate matches it against the exposures
//!   of that queue pair, and no other key releases anything. With [`QpInit::regions`], an unknown or
//!   repeated one fails the receive.
//! - A region covers the bytes of its list and no more, and safe code can list only bytes that it
//!   has initialised. At each use its key changes, and it gets a random address of 63 bits, less the
//!   offset in a page. So a late access is no better than a guess, and either ends the connection.
//! - On rxe and siw an invalidation only sets a flag, and a copy that has begun goes on. So on a
//!   device without DMA the region is deregistered before a buffer returns, and no write follows.
//! - Where even that is too little, the peer gets a copy. siw goes on answering a read that it has
//!   begun, so all that its peers may read is one. In a domain with several queue pairs, a write
//!   through one can outlast a read on another, so the target of such a read is one too. The pages
//!   of these copies hold nothing but such copies for as long as siw can reach them.
//! - Where DMA is not coherent, the device writes no cache line that the CPU can use meanwhile.
//! - If the device refuses to end an access, the buffer is leaked and the log says so.

mod ah;
mod cq;
mod deferred;
mod life;
mod limits;
mod mem;
mod mr;
mod pd;
mod pd_state;
mod qp;
mod quirks;
mod srq;
mod wr;

pub use self::{
    ah::Ah,
    cq::{
        Completion,
        Cq,
        CqInit,
        CqPool,
        PollContext,
        QpEvent,
        Status, //
    },
    limits::{
        Capability,
        Limits, //
    },
    mem::{
        DmaBuffer,
        Pages,
        RecvBuffer,
        RecvSegments,
        Request,
        SendBuffer,
        SendSegments,
        SgList,
        SgTable, //
    },
    mr::{
        Exposer,
        Exposure,
        ExposureHandler,
        MrPool, //
    },
    pd::Pd,
    qp::{
        Handler,
        Qp,
        QpAttr,
        QpInit,
        QpState,
        QpType, //
    },
    srq::{
        Srq,
        SrqEvent,
        SrqHandler, //
    },
    wr::{
        Access,
        PostError,
        RemoteBuffer,
        Room,
        SendRequest,
        Transfers, //
    }, //
};

pub(crate) use self::{
    qp::{
        init,
        CmOwner,
        CmQpRef,
        ForId, //
    },
    quirks::Quirks, //
};
