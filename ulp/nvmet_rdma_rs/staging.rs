// SPDX-License-Identifier: GPL-2.0

//! Memory for the data of one command after another, where that is not in the capsule.
//!
//! It is zeroed only once. All that it can hold afterwards is the data of the same host's queue.

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma_cm_rs::{
    device::DeviceRef,
    verbs::*, //
};

/// Each part is kept for the next command that needs it.
#[derive(Default)]
pub(crate) struct Staging {
    len: usize,
    is_in_page: bool,
    page: Option<DmaBuffer>,
    pages: Option<Pages>,
}

impl Staging {
    /// Finds room for `len` bytes. If they fit a page, that is one which `device` has mapped. Sleeps.
    pub(crate) fn prepare(&mut self, len: u32, device: Option<&DeviceRef>) -> Result {
        self.len = len as usize;
        let device = device.filter(|_| self.len <= PAGE_SIZE);
        self.is_in_page = device.is_some();
        match device {
            Some(device) if self.page.is_none() => {
                self.page = Some(DmaBuffer::in_page(device, PAGE_SIZE, GFP_KERNEL)?);
            }
            None if self.pages.as_ref().is_none_or(|it| it.len() < self.len) => {
                self.pages = Some(Pages::zeroed(self.len, GFP_KERNEL)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns whether it may hold more than a page.
    pub(crate) fn is_large(&self) -> bool {
        self.pages.is_some()
    }

    /// Returns the mapped page, if the bytes start that.
    pub(crate) fn mapped(&self) -> Option<&DmaBuffer> {
        self.page.as_ref().filter(|_| self.is_in_page)
    }

    /// `table` has room for a page.
    pub(crate) fn list<'a>(&'a mut self, table: &'a mut SgTable) -> Result<SgList<'a>> {
        match (self.is_in_page, &mut self.page, &mut self.pages) {
            (true, Some(page), _) => table.list(page.get_mut(..self.len)),
            (false, _, Some(pages)) => pages.list(0..self.len),
            _ => Err(EINVAL),
        }
    }
}
