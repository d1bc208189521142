// SPDX-License-Identifier: GPL-2.0

//! Block requests, while the transport has them.

use super::*;
use rdma_cm_rs::verbs::*;

/// A longer list takes its further entries from the kernel's pool.
const OWN_ENTRIES: usize = 4;

/// What follows each `struct request` in memory. The core needs its own part first.
#[repr(C)]
pub(super) struct Pdu {
    pub(super) core: bindings::nvme_request,
    pub(super) command: [u8; SQE_LEN],
    table: bindings::sg_table,
    list: [bindings::scatterlist; OWN_ENTRIES],
    entries: u32,
    len: u32,
    /// An address on the stack of the `queue_rq` that has last started it.
    call: usize,
}

static_assert!(size_of::<bindings::nvme_command>() == SQE_LEN);
static_assert!(mem::offset_of!(Pdu, command) % align_of::<bindings::nvme_command>() == 0);

#[inline(always)]
pub(super) fn pdu(raw: *mut bindings::request) -> *mut Pdu {
    raw.wrapping_add(1).cast()
}

/// Returns the list of a request of `len` bytes, if one untouched vector has them all. Most small ones
/// are so, and the block layer's walk would be a tenth of their cost.
///
/// # Safety
///
/// The caller has the request.
#[inline(always)]
unsafe fn only_entry(rq: *mut bindings::request, len: u32) -> Option<bindings::scatterlist> {
    // SAFETY: The caller vouches for it, and so for its bios.
    let bio = Some(unsafe { (*rq).bio }).filter(|it| !it.is_null())?;
    // SAFETY: It is valid.
    let (count, left, vector) =
        unsafe { ((*bio).bi_vcnt, (*bio).bi_iter.bi_size, (*bio).bi_io_vec) };
    // SAFETY: It has that one vector.
    let vector = (count == 1 && left == len).then(|| unsafe { &*vector })?;
    (vector.bv_len == len && (vector.bv_offset as usize) < kernel::page::PAGE_SIZE).then(|| {
        bindings::scatterlist {
            page_link: vector.bv_page.expose_provenance() | bindings::SG_END as usize,
            offset: vector.bv_offset,
            length: len,
            ..pin_init::zeroed()
        }
    })
}

/// A command and its pages. Dropping it aborts it, and the core then retries it or fails it.
///
/// Everything works in any context.
///
/// # Invariants
///
/// The request is started and is this value's to complete, which keeps its pages, its controller and
/// its [`Pdu`]. That has `len` bytes of data in `entries` entries of `table`, which is from
/// `sg_alloc_table_chained` if it has more than [`OWN_ENTRIES`].
pub(crate) struct Request(ptr::NonNull<bindings::request>);

// SAFETY: Any task may complete a request.
unsafe impl Send for Request {}

/// The pages of a request. A target gets only the access that the request's direction allows.
pub(crate) struct Data<'a> {
    list: SgList<'a>,
    is_write: bool,
}

impl<'a> Data<'a> {
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.list.byte_len() as u32
    }

    /// Returns whether it goes to the target, and has at most so many bytes and segments.
    #[inline(always)]
    pub(crate) fn is_write_within(&self, len: u32, segments: u32) -> bool {
        self.is_write && self.len() <= len && self.list.entries() <= segments
    }

    #[inline(always)]
    pub(crate) fn send(self, segments: &mut SendSegments<'a>) -> Result {
        segments.push_list(self.list)
    }

    #[inline(always)]
    pub(crate) fn expose(self, exposer: &mut Exposer<'a>) -> Result<RemoteBuffer> {
        let access = if self.is_write {
            Access::Read
        } else {
            Access::Write
        };
        exposer.expose(self.list, access)
    }
}

impl Request {
    /// Lists the request's pages and starts it, unless there is no memory for the list.
    ///
    /// # Safety
    ///
    /// The block layer has given `raw` to the caller's `queue_rq`, and its command is set up.
    #[inline(always)]
    pub(super) unsafe fn start(raw: ptr::NonNull<bindings::request>, call: usize) -> Option<Self> {
        let (rq, pdu) = (raw.as_ptr(), pdu(raw.as_ptr()));
        // SAFETY: The caller has the request.
        let (mut entries, mut len) =
            unsafe { (c_int::from((*rq).nr_phys_segments), (*rq).__data_len) };
        // SAFETY: The caller has the request.
        if unsafe { (*rq).rq_flags } & bindings::NVME_RQF_SPECIAL_PAYLOAD != 0 {
            let special = rq.wrapping_byte_add(bindings::NVME_RQ_SPECIAL_LEN as usize);
            // SAFETY: With that flag it has this field, for the ranges of a discard.
            len = unsafe { *special.cast::<u32>() };
            entries = 1;
        }
        // SAFETY: The caller has the request, and so these fields.
        let (table, list) = unsafe { (&mut (*pdu).table, &raw mut (*pdu).list) };
        (table.sgl, table.orig_nents) = (list.cast(), 0);
        // SAFETY: The caller has the request.
        if let Some(entry) = unsafe { only_entry(rq, len) }.filter(|_| entries == 1) {
            // SAFETY: There is room for it.
            unsafe { table.sgl.write(entry) };
        } else if entries > 0 {
            // SAFETY: The first chunk has so many entries, and stays in place.
            if unsafe {
                bindings::sg_alloc_table_chained(table, entries, list.cast(), OWN_ENTRIES as u32)
            } != 0
            {
                return None;
            }
            // SAFETY: The table has an entry for each segment.
            entries = unsafe { bindings::__blk_rq_map_sg(rq, table.sgl, &mut ptr::null_mut()) };
        }
        // SAFETY: The caller has the request, and so these fields.
        unsafe { ((*pdu).entries, (*pdu).len, (*pdu).call) = (entries as u32, len, call) };
        #[cfg(CONFIG_NVME_MULTIPATH)]
        // SAFETY: The caller has the request.
        if unsafe { (*rq).cmd_flags } & bindings::NVME_REQ_MPATH != 0 {
            // SAFETY: It has come through a multipath disk.
            unsafe { bindings::nvme_mpath_start_request(rq) };
        }
        // SAFETY: The caller has the request, which is idle.
        unsafe { bindings::blk_mq_start_request(rq) };
        // INVARIANT: It was just listed and started.
        Some(Self(raw))
    }

    /// No other request of its queue has it meanwhile.
    #[inline(always)]
    pub(crate) fn tag(&self) -> u32 {
        // SAFETY: By the type invariants the request is valid.
        unsafe { (*self.0.as_ptr()).tag as u32 }
    }

    /// Returns the length of its data.
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        // SAFETY: By the type invariants that is valid.
        unsafe { (*pdu(self.0.as_ptr())).len }
    }

    /// Returns its command, which lacks a descriptor and a lasting id, and its data.
    #[inline(always)]
    pub(crate) fn parts(&mut self) -> (&[u8; SQE_LEN], Option<Data<'_>>) {
        let (rq, pdu) = (self.0.as_ptr(), pdu(self.0.as_ptr()));
        // SAFETY: By the type invariants both are valid. The operations that write are the odd ones.
        let (is_write, first, entries, len) = unsafe {
            (
                (*rq).cmd_flags & 1 != 0,
                (*pdu).table.sgl,
                (*pdu).entries,
                (*pdu).len,
            )
        };
        // SAFETY: By the type invariants the entries and their pages stay until `self` is consumed, and
        // nothing else uses the entries. `Data` has a device write only the pages of a read.
        let list = || unsafe { SgList::from_raw(first.cast(), entries, len) };
        let data = (entries > 0).then(|| Data {
            list: list(),
            is_write,
        });
        // SAFETY: The core does not change the command while the request is ours.
        (unsafe { &(*pdu).command }, data)
    }

    /// Frees its list, and leaves the request to the caller.
    #[inline(always)]
    pub(super) fn into_raw(self) -> *mut bindings::request {
        let rq = mem::ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: By the type invariants it is valid and ours.
        let table = unsafe { &mut (*pdu(rq)).table };
        if table.orig_nents as usize > OWN_ENTRIES {
            // SAFETY: By the type invariants it is allocated, with such a first chunk.
            unsafe { bindings::sg_free_table_chained(table, OWN_ENTRIES as u32) };
        }
        rq
    }

    /// Returns whether `start` has made it from these. Its address alone could be that of a later request.
    pub(super) fn is(&self, raw: ptr::NonNull<bindings::request>, call: usize) -> bool {
        // SAFETY: By the type invariants that is valid.
        self.0 == raw && unsafe { (*pdu(raw.as_ptr())).call } == call
    }

    /// Completes it with those fields of its response.
    #[inline(always)]
    pub(crate) fn complete(self, status: u16, result: u64) {
        let rq = self.into_raw();
        // SAFETY: The request is ours until it is completed below.
        let core = unsafe { &mut (*pdu(rq)).core };
        core.status = status >> 1;
        // SAFETY: That union has eight bytes, as they came in the response.
        unsafe { (&raw mut core.result).cast::<u64>().write(result.to_le()) };
        // SAFETY: The request is ours.
        #[cfg(CONFIG_FAULT_INJECTION_DEBUG_FS)]
        unsafe {
            bindings::nvme_should_fail(rq)
        };
        // SAFETY: The request is ours, and is not used again.
        if !unsafe { bindings::blk_mq_complete_request_remote(rq) } {
            // SAFETY: The block layer has left that to this CPU.
            unsafe { bindings::nvme_complete_rq(rq) };
        }
    }
}

impl Drop for Request {
    #[cold]
    fn drop(&mut self) {
        let rq = Self(self.0).into_raw();
        // SAFETY: The request is ours until it is completed below.
        let core = unsafe { &mut (*pdu(rq)).core };
        core.status = bindings::NVME_SC_HOST_ABORTED_CMD as u16;
        // A cancelled command fails with `EINTR`, for which `nvme connect` would try again without end.
        // SAFETY: By the type invariants the controller is valid.
        if unsafe { ctrl::state(core.ctrl) } != bindings::nvme_ctrl_state_NVME_CTRL_CONNECTING {
            core.flags |= bindings::NVME_REQ_CANCELLED as u8;
        }
        // SAFETY: The request is ours, and is not used again.
        unsafe { bindings::blk_mq_complete_request(rq) };
    }
}
