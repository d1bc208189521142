// SPDX-License-Identifier: GPL-2.0

//! What a send queue can be asked to do, and what RDMA reads and writes need of it.

use super::*;

/// A driver needs adjacent memory for a region's list of pages, so a long read takes several.
const MAX_REGION_PAGES: u32 = 256;

/// What a queue pair can be asked to do. It never changes.
#[derive(Clone, Copy)]
pub(crate) struct QpCaps {
    pub(crate) send_depth: u32,
    pub(crate) send_sges: u32,
    pub(crate) inline_size: u32,
    pub(crate) transfers: Transfers,
    pub(crate) rw: RwCaps,
    /// How much of the depth unsignalled requests may take.
    pub(crate) most_unsignalled: u32,
    /// Whether the links of a chain are signalled too.
    pub(crate) signals_all: bool,
    pub(crate) is_datagram: bool,
    pub(crate) is_iwarp: bool,
    /// Whether rdma_cm takes the queue pair through its states.
    pub(crate) is_managed: bool,
    pub(crate) invalidates: bool,
    /// Whether its sends always come back in a context that may sleep.
    pub(crate) ends_in_tasks: bool,
    /// Whether a long send or write needs a trailer: see `poster.rs`.
    pub(crate) has_trailers: bool,
    pub(crate) has_srq: bool,
    pub(crate) has_one_cq: bool,
}

/// How many RDMA reads and writes a queue pair holds at once, and how large.
///
/// One of them may take several work requests, for which [`QpInit::transfers`] finds room.
///
/// [`QpInit::transfers`]: crate::verbs::QpInit::transfers
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    pub(crate) count: u32,
    pub(crate) pages: u32,
    pub(crate) remotes: u32,
}

/// What [`Transfers`] take of a queue pair on one device.
#[derive(Clone, Copy, Default)]
pub(crate) struct RwCaps {
    /// The segments of one work request, and those of a read that needs neither a region nor a copy.
    pub(crate) sges: u32,
    pub(crate) direct_read_sges: u32,
    /// The regions of one transfer, and the pages of each.
    pub(crate) regions: u32,
    pub(crate) region_pages: u32,
    /// The work requests of one transfer.
    pub(crate) each: u32,
    /// The work requests of all.
    pub(crate) requests: u32,
}

impl Transfers {
    pub(crate) const NONE: Self = Self::new(0, 0);

    /// Describes `count` transfers whose lists have up to `pages` entries. Any context.
    ///
    /// Bytes that do not start a page can touch one page more than their length suggests.
    pub const fn new(count: u32, pages: u32) -> Self {
        Self {
            count,
            pages: if count == 0 { 0 } else { pages },
            remotes: 1,
        }
    }

    /// Lets each transfer name up to so many [`RemoteBuffer`](super::RemoteBuffer)s, and not only one.
    pub const fn remotes(self, remotes: u32) -> Self {
        Self { remotes, ..self }
    }

    /// Returns how many entries they take of the send completion queue, beside the send depth.
    ///
    /// Any context. Fails with `EINVAL` for no pages or more than a queue pair of `device` can
    /// hold, and with `EOPNOTSUPP` if it has no RDMA reads.
    pub fn cq_entries(&self, device: &Device) -> Result<u32> {
        Ok(self.caps(device)?.requests)
    }

    pub(crate) fn caps(&self, device: &Device) -> Result<RwCaps> {
        let limits = Limits::of(device);
        if self.count == 0 {
            return Ok(RwCaps::default());
        }
        if self.remotes == 0 || self.pages == 0 || self.pages > i32::MAX as u32 {
            return Err(EINVAL);
        }
        let is_iwarp = device.is_iwarp();
        let mut sges = self.pages.min(limits.max_send_sge);
        // iWARP reads into a memory region instead.
        if !is_iwarp {
            sges = sges.min(limits.max_read_sge);
        }
        let most = Quirks::of(device).most_read_segments;
        let region_pages = match most.is_some_and(|most| self.pages > most) {
            true => self.pages.min(limits.max_mr_pages).min(MAX_REGION_PAGES),
            false => 0,
        };
        if sges.min(limits.max_read_sge) == 0 || is_iwarp && region_pages == 0 {
            return Err(EOPNOTSUPP);
        }
        let parts = |size: u32| (self.pages - 1).checked_div(size).map_or(0, |it| it + 1);
        let regions = parts(region_pages);
        // Each is registered and read into. Only an iWARP read also invalidates it.
        let each = parts(sges).max(regions.saturating_mul(if is_iwarp { 2 } else { 3 }));
        // Each further remote buffer can split one request.
        let each = each.saturating_add(self.remotes - 1);
        let requests = each.checked_mul(self.count);
        Ok(RwCaps {
            sges,
            direct_read_sges: most.map_or(sges, |most| most.min(sges)),
            regions,
            region_pages,
            each,
            requests: requests
                .filter(|&all| all < limits.max_qp_wr.min(Load::MAX))
                .ok_or(EINVAL)?,
        })
    }
}
