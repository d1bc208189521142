// SPDX-License-Identifier: GPL-2.0

//! The habits of drivers, each with its reason and its source under `drivers/infiniband/`.
//!
//! This is the only file that reads a driver's id. Other code asks for a habit.

use crate::{
    device::Device,
    sys::bindings::{
        self,
        rdma_driver_id_RDMA_DRIVER_BNXT_RE as BNXT_RE,
        rdma_driver_id_RDMA_DRIVER_CXGB4 as CXGB4,
        rdma_driver_id_RDMA_DRIVER_ERDMA as ERDMA,
        rdma_driver_id_RDMA_DRIVER_HNS as HNS,
        rdma_driver_id_RDMA_DRIVER_IONIC as IONIC,
        rdma_driver_id_RDMA_DRIVER_IRDMA as IRDMA,
        rdma_driver_id_RDMA_DRIVER_MLX5 as MLX5,
        rdma_driver_id_RDMA_DRIVER_OCRDMA as OCRDMA,
        rdma_driver_id_RDMA_DRIVER_QEDR as QEDR,
        rdma_driver_id_RDMA_DRIVER_RXE as RXE,
        rdma_driver_id_RDMA_DRIVER_SIW as SIW, //
    },
};
use kernel::page::{
    PAGE_SHIFT,
    PAGE_SIZE, //
};

/// Whether siw may lack the mends that it has in Linux 7.3.8.
const SIW_IS_OLD: bool = !cfg!(rdma_cm_rs_since_7_3_8);

/// What sets one device apart. It never changes, so each protection domain works it out once.
#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    // Posting.
    /// It heeds `IB_SEND_INLINE`. Others take the bytes' address for one of DMA (`hw/mlx4/qp.c`),
    /// or refuse a queue pair that asks for inline bytes (`hw/mthca/mthca_qp.c`).
    pub(crate) sends_inline: bool,
    /// It takes an inline send that invalidates, and then cannot send it (`sw/siw/siw_qp_tx.c`).
    pub(crate) fails_inline_invalidations: bool,
    /// It refuses an immediate, but keeps the request and later completes it (`sw/siw/siw_verbs.c`).
    pub(crate) keeps_refused_immediates: bool,
    /// It lends TCP the pages of an unsignalled request, beyond any completion
    /// (`sw/siw/siw_qp_tx.c`).
    pub(crate) outlasts_unsignalled_sends: bool,
    /// It can complete a request of several packets while it is sending that again, and so reads a
    /// buffer that has come back (`check_psn` of `sw/rxe/rxe_comp.c`).
    pub(crate) completes_early: bool,
    /// It answers no read while a fence waits, so two ends that fence can wait for each other
    /// (`sw/siw/siw_qp.c`).
    pub(crate) stalls_at_fences: bool,
    /// It can make one request of a write and a send, without the send's fence (`hw/cxgb4/qp.c`).
    pub(crate) drops_fences_after_writes: bool,
    /// What a RoCE port takes off its netdev's MTU to find its own (`iboe_get_mtu`, and
    /// `sw/rxe/rxe_param.h`).
    pub(crate) roce_headers: u32,

    // Ending a queue pair.
    /// The SQD and SQE states, and an orderly close, can strand sends, which no later change of
    /// state gives back. The error state flushes them (`sw/siw/siw_qp.c`).
    pub(crate) strands_sends: bool,
    /// It has no `IB_EVENT_QP_LAST_WQE_REACHED`, and stops receiving as it enters the error state
    /// (`sw/siw/siw_qp.c`).
    pub(crate) lacks_last_receive_event: bool,

    // Memory.
    /// The size of a cache line if its DMA is not coherent, and otherwise 1. The CPU's use of a line
    /// can undo what the device has written to it, and the other way round.
    pub(crate) cache_line: u32,
    /// The size of a region's pages, as a power of two. irdma takes any size that it does not list
    /// for 4 KiB (`hw/irdma/ctrl.c`).
    pub(crate) region_page_shift: u32,
    /// A read into more segments than this goes through regions. iWARP needs that, and it is faster
    /// on a device with `max_sgl_rd` (`core/rw.c`).
    pub(crate) most_read_segments: Option<u32>,
    /// `ib_map_mr_sg` allocates up to a page with `GFP_KERNEL` (`hw/hns/hns_roce_mr.c`).
    pub(crate) allocates_to_map: bool,
    /// It warns of `IB_WR_LOCAL_INV`, and refuses it (`hw/hns/hns_roce_hw_v2.c`).
    pub(crate) lacks_local_invalidation: bool,
    /// It finds a region's bytes from the difference of its address and its first page, so the
    /// address cannot be chosen (`hw/ocrdma/ocrdma_verbs.c`).
    pub(crate) ties_address_to_pages: bool,
    /// The CPU does its work. An invalidation only sets a flag, and stops no copy that has begun
    /// (`sw/rxe/rxe_mr.c`, `sw/siw/siw_mem.c`).
    pub(crate) is_software: bool,
    /// Not even a deregistration waits for a peer's write. The check of the region and the copy are
    /// one RCU read-side section (`sw/siw/siw_qp_rx.c`).
    pub(crate) writes_under_rcu: bool,
    /// It checks a region as it begins to answer a read, and looks its pages up until TCP has
    /// sent them, which a peer can put off for good (`sw/siw/siw_qp_tx.c`).
    pub(crate) outlasts_regions_in_reads: bool,
    /// It lets a peer read any region. For a few bytes that cross a page, it reads on into the page
    /// that follows in memory (`siw_qp_sq_proc_tx` and `siw_try_1seg` of Linux 7.2).
    pub(crate) reads_unchecked: bool,

    // Connecting.
    /// It adds the four bytes of MPA v2 to the length of private data in a `u8`. Where the sum
    /// wraps, the peer gets a broken message (`sw/siw/siw_cm.c`).
    pub(crate) wraps_private_data: bool,
    /// It sends its reply before it reads the socket for the queue pair, and misses what arrives in
    /// between (`siw_accept`).
    pub(crate) replies_before_it_listens: bool,
    /// It reports read depths as rdma_cm expects only in a request (`siw_cm_upcall`).
    pub(crate) swaps_reply_depths: bool,
    /// It may not report the read depths of a reply, as iw_cm does not require that
    /// (`hw/irdma/cm.c`).
    pub(crate) omits_reply_depths: bool,
    /// A listener's TCP peer that has sent no request yet keeps a pointer to the device, and no
    /// reference, for five seconds (`__siw_cep_dealloc`).
    pub(crate) is_outlived_by_peers: bool,
}

impl Quirks {
    /// Any context.
    pub(crate) fn of(device: &Device) -> Self {
        // SAFETY: The device is valid, and its driver's id never changes.
        let driver = unsafe { (*device.as_ptr()).ops.driver_id };
        // SAFETY: The device is valid, and its attributes do not change once it is registered.
        let max_sgl_rd = unsafe { (*device.as_ptr()).attrs.max_sgl_rd };
        // SAFETY: The device is valid.
        let is_software = unsafe { bindings::ib_uses_virt_dma(device.as_ptr()) };
        let (siw, iwarp) = (driver == SIW, device.is_iwarp());
        Self {
            sends_inline: matches!(
                driver,
                BNXT_RE | CXGB4 | ERDMA | HNS | IONIC | IRDMA | MLX5 | QEDR | RXE | SIW
            ),
            fails_inline_invalidations: siw,
            keeps_refused_immediates: siw,
            outlasts_unsignalled_sends: siw,
            completes_early: driver == RXE && is_software,
            stalls_at_fences: siw,
            drops_fences_after_writes: driver == CXGB4,
            roce_headers: if driver == RXE { 80 } else { 96 },

            strands_sends: siw,
            lacks_last_receive_event: siw,

            // SAFETY: The device is valid.
            cache_line: unsafe { bindings::ib_dma_cache_line(device.as_ptr()) },
            region_page_shift: region_page_shift(device),
            most_read_segments: match iwarp {
                true => Some(0),
                false => (max_sgl_rd > 0).then_some(max_sgl_rd),
            },
            allocates_to_map: driver == HNS,
            lacks_local_invalidation: driver == HNS,
            ties_address_to_pages: driver == OCRDMA,
            is_software,
            writes_under_rcu: siw,
            outlasts_regions_in_reads: siw,
            reads_unchecked: siw && SIW_IS_OLD,

            wraps_private_data: siw,
            replies_before_it_listens: siw,
            swaps_reply_depths: siw,
            omits_reply_depths: iwarp && !siw,
            is_outlived_by_peers: siw,
        }
    }
}

/// Chooses the largest size in `page_size_cap` that is no larger than the kernel's pages.
pub(crate) fn region_page_shift(device: &Device) -> u32 {
    // SAFETY: The device is valid, and its attributes do not change once it is registered.
    let sizes = unsafe { (*device.as_ptr()).attrs.page_size_cap };
    let fitting = sizes & (2 * PAGE_SIZE as u64 - 1);
    fitting.checked_ilog2().unwrap_or(PAGE_SHIFT as u32)
}
