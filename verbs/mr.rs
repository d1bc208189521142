// SPDX-License-Identifier: GPL-2.0

//! One memory region for fast registration.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    mapping::ListMapping,
    sg_list::RawList,
    stand_in::{
        Spares,
        StandIn, //
    },
    Pd,
    RemoteBuffer, //
};
use crate::{
    compat::{
        Direction,
        DMA_BIDIRECTIONAL,
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE, //
    },
    sys::bindings,
};
use core::ptr;
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

/// What a peer may do with exposed memory, as `enum ib_access_flags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It may read: `IB_ACCESS_REMOTE_READ`.
    Read,
    /// It may write: `IB_ACCESS_REMOTE_WRITE`.
    Write,
    /// It may do both.
    ReadWrite,
}

impl Access {
    fn to_raw(self) -> (c_int, Direction) {
        const READ: u32 = bindings::ib_access_flags_IB_ACCESS_REMOTE_READ;
        const WRITE: u32 = bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE
            | bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE;

        let (flags, direction) = match self {
            Self::Read => (READ, DMA_TO_DEVICE),
            Self::Write => (WRITE, DMA_FROM_DEVICE),
            Self::ReadWrite => (READ | WRITE, DMA_BIDIRECTIONAL),
        };
        (flags as c_int, direction)
    }
}

/// A `struct ib_mr`. Dropping it leaks it.
///
/// # Invariants
///
/// `raw` is a region of type `IB_MR_TYPE_MEM_REG` that this value owns. Its protection domain stays
/// until [`Self::destroy`].
pub(super) struct Mr {
    raw: *mut bindings::ib_mr,
}

// SAFETY: Any task may use and deregister a region.
unsafe impl Send for Mr {}

/// The memory of a region. Dropping it gives that to the CPU, and the fields drop in this order.
pub(super) struct Contents {
    _mapping: ListMapping,
    _stand_in: Option<StandIn>,
}

/// What registers a region, and what then names it.
pub(super) struct Registration {
    pub(super) wr: bindings::ib_reg_wr,
    pub(super) remote: RemoteBuffer,
}

impl Mr {
    /// Sleeps.
    ///
    /// # Safety
    ///
    /// `pd` stays until the result is destroyed.
    pub(super) unsafe fn new(pd: &Pd, pages: u32) -> Result<Self> {
        let kind = bindings::ib_mr_type_IB_MR_TYPE_MEM_REG;
        // SAFETY: The protection domain is valid.
        let raw = from_err_ptr(unsafe { bindings::ib_alloc_mr(pd.as_ptr(), kind, pages) })?;
        // INVARIANT: It was just allocated, and the caller keeps the domain.
        Ok(Self { raw })
    }

    /// Returns its latest key. All but the low byte stay the same.
    pub(super) fn key(&self) -> u32 {
        // SAFETY: The region is valid by the type invariants, and only `load` changes its key.
        unsafe { (*self.raw).rkey }
    }

    /// Maps `list` and gives the region its pages and a new key. Any context.
    ///
    /// With `spares`, a peer that may read gets a copy. Fails with `EINVAL` if what is registered
    /// has a gap or too many pages.
    ///
    /// # Safety
    ///
    /// The region is not registered, and no request for it is posted. `list` is not empty, and stays
    /// valid until the contents drop, which is after the access and before the protection domain goes.
    pub(super) unsafe fn load(
        &mut self,
        mut list: RawList,
        access: Access,
        spares: Option<&Arc<Spares>>,
    ) -> Result<(Contents, Registration)> {
        let mut _stand_in = None;
        if let Some(spares) = spares.filter(|_| access != Access::Write) {
            // SAFETY: The caller vouches for the list, and for when the contents drop.
            let (copy, its) = unsafe { StandIn::new(spares, list, access != Access::Read) }?;
            (_stand_in, list) = (Some(copy), its);
        }
        let (access, direction) = access.to_raw();
        // SAFETY: The region is valid by the type invariants.
        let device = unsafe { (*self.raw).device };
        let entries = c_int::try_from(list.entries)?;
        // SAFETY: The device outlives its region, and the caller vouches for the list.
        let mapped = unsafe { bindings::ib_dma_map_sg(device, list.first, entries, direction) };
        if mapped <= 0 {
            return Err(ENOMEM);
        }
        // SAFETY: The list was just mapped so, and the caller keeps it and the device.
        let _mapping = unsafe { ListMapping::adopt(device, list.first, list.entries, direction) };
        // SAFETY: The caller vouches that the device does not use the region, and the entries are
        // mapped for that device.
        let taken = unsafe {
            bindings::ib_map_mr_sg(
                self.raw,
                list.first,
                mapped,
                ptr::null_mut(),
                PAGE_SIZE as u32,
            )
        };
        // SAFETY: The region is valid by the type invariants.
        let (start, len) = unsafe { ((*self.raw).iova, (*self.raw).length) };
        if taken != mapped || len != u64::from(list.len) {
            return Err(EINVAL);
        }
        // Only its offset in the page matters. The rest would tell the peer a kernel address.
        let address = PAGE_SIZE as u64 + start % PAGE_SIZE as u64;
        // SAFETY: The region is valid by the type invariants, and the device does not use it.
        unsafe { (*self.raw).iova = address };
        // SAFETY: The region is valid by the type invariants, and the device does not use it.
        unsafe { bindings::ib_next_fast_reg_key(self.raw) };

        let (key, len) = (self.key(), list.len);
        let mut wr = bindings::ib_reg_wr {
            mr: self.raw,
            key,
            access,
            ..Default::default()
        };
        wr.wr.opcode = bindings::ib_wr_opcode_IB_WR_REG_MR;
        let remote = RemoteBuffer { address, key, len };
        Ok((
            Contents {
                _mapping,
                _stand_in,
            },
            Registration { wr, remote },
        ))
    }

    /// Deregisters it, and on success returns when no peer writes through it any more. Sleeps.
    ///
    /// # Safety
    ///
    /// No request for it is posted.
    pub(super) unsafe fn destroy(self) -> Result {
        // SAFETY: By the type invariants it is ours, and the caller vouches that nothing names it.
        to_result(unsafe { bindings::ib_dereg_mr_user(self.raw, ptr::null_mut()) })
    }
}
