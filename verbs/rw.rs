// SPDX-License-Identifier: GPL-2.0

//! What RDMA reads and writes of scatter lists need of a queue pair.

use super::{
    Limits,
    Quirks, //
};
use crate::{
    compat::EOPNOTSUPP,
    device::Device, //
};
use kernel::prelude::*;

/// A driver needs adjacent memory for a region's list of pages, so a long read takes several.
const MAX_REGION_PAGES: u32 = 256;

/// How many RDMA reads and writes of scatter lists a queue pair holds at once, and how large.
///
/// One of them may take several work requests, for which [`QpInit::transfers`] finds room.
///
/// [`QpInit::transfers`]: super::QpInit::transfers
#[derive(Clone, Copy, Debug)]
pub struct Transfers {
    pub(super) count: u32,
    pub(super) pages: u32,
}

/// What [`Transfers`] take of a queue pair on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub(super) sges: u32,
    /// The regions of one transfer, and the pages of each.
    pub(super) regions: u32,
    pub(super) region_pages: u32,
    /// The work requests of one transfer.
    pub(super) each: u32,
    /// The work requests of all.
    pub(super) requests: u32,
}

impl Transfers {
    pub(super) const NONE: Self = Self::new(0, 0);

    /// Describes `count` transfers whose lists have up to `pages` entries. Any context.
    ///
    /// Bytes that do not start a page can touch one page more than their length suggests.
    pub const fn new(count: u32, pages: u32) -> Self {
        Self { count, pages }
    }

    /// Returns how many entries they take of the send completion queue, beside the send depth.
    ///
    /// Any context. Fails with `EINVAL` for no pages or more than a queue pair of `device` can
    /// hold, and with `EOPNOTSUPP` if it has no RDMA reads.
    pub fn cq_entries(&self, device: &Device) -> Result<u32> {
        Ok(self.needs(device)?.requests)
    }

    pub(super) fn needs(&self, device: &Device) -> Result<Needs> {
        let limits = Limits::of(device);
        if self.count == 0 {
            return Ok(Needs::default());
        }
        if self.pages == 0 || self.pages > i32::MAX as u32 {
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
        let requests = each.checked_mul(self.count);
        Ok(Needs {
            sges,
            regions,
            region_pages,
            each,
            requests: requests
                .filter(|&all| all < limits.max_qp_wr)
                .ok_or(EINVAL)?,
        })
    }
}
