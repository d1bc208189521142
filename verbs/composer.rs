// SPDX-License-Identifier: GPL-2.0

//! Builds the work requests of an RDMA read or write of a scatter list.
//!
//! ib_core's `rdma_rw_ctx` does the same, but refuses a read that it registers if the mapped list
//! has a gap or a long segment, registers with a page size that the device may lack, and tells an
//! iWARP peer the kernel's address of the target.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    mapped_list::MappedList,
    mr::Mr,
    pd_state::LoneRead,
    post::{
        local_invalidation,
        rdma,
        report_to, //
    },
    qp_inner::{
        Open,
        Side,
        Target, //
    },
    rw::Needs,
    sg_list::RawList,
    stand_in::Duty,
    Access,
    Pd,
    RemoteBuffer,
    Transfers, //
};
use crate::{
    compat::{
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE, //
    },
    sys::bindings,
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// What one read or write keeps while it is posted. It is used again and again.
pub(super) struct Transfer {
    /// Which of its queue pair's regions are its own.
    index: usize,
    list: Option<MappedList>,
    lone_read: Option<LoneRead>,
}

impl Transfer {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            list: None,
            lone_read: None,
        }
    }

    /// Gives the list back to the CPU, in the context of its completion.
    pub(super) fn clear(&mut self) {
        self.lone_read = None;
        self.list = None;
    }

    /// Does so without a change to the list, since the device never had it. Sleeps.
    pub(super) fn cancel(&mut self) {
        if let Some(list) = self.list.take() {
            list.cancel();
        }
        self.clear();
    }
}

/// A region that reads go into.
struct Sink {
    mr: Mr,
    /// The key that the device still has. An iWARP read invalidates its own.
    registered: Option<u32>,
}

enum Step {
    Invalidate(bindings::ib_send_wr),
    Register(bindings::ib_reg_wr),
    Move(bindings::ib_rdma_wr),
}

impl Step {
    fn as_ptr(&mut self) -> *mut bindings::ib_send_wr {
        match self {
            Self::Invalidate(it) => it,
            Self::Register(it) => ptr::from_mut(it).cast(),
            Self::Move(it) => ptr::from_mut(it).cast(),
        }
    }
}

/// The regions of all transfers of a queue pair, and the chain of the latest. A driver copies a
/// chain as it is posted, so one serves them all. No vector grows.
#[derive(Default)]
pub(super) struct Composer {
    steps: KVVec<Step>,
    sges: KVVec<bindings::ib_sge>,
    sinks: KVVec<Sink>,
    idle: Option<Mr>,
    /// Those of `sinks` that the chain leaves registered.
    registering: core::ops::Range<usize>,
}

// SAFETY: The steps point only into this value and to its regions, which any task may use.
unsafe impl Send for Composer {}

// The vectors only point to their contents.
impl Unpin for Composer {}

impl Composer {
    /// Makes what `transfers` need. Sleeps.
    ///
    /// # Safety
    ///
    /// `pd` stays until [`Self::destroy`] has succeeded, which follows a failure here too.
    pub(super) unsafe fn equip(&mut self, pd: &Pd, transfers: &Transfers, needs: &Needs) -> Result {
        let Transfers { count, pages } = *transfers;
        if count == 0 {
            return Ok(());
        }
        let regions = (count * needs.regions) as usize;
        self.steps = KVVec::with_capacity(needs.each as usize, GFP_KERNEL)?;
        self.sges = KVVec::with_capacity(pages as usize, GFP_KERNEL)?;
        self.sinks = KVVec::with_capacity(regions, GFP_KERNEL)?;
        for _ in 0..regions {
            // SAFETY: The caller keeps the domain.
            let mr = unsafe { Mr::new(pd, needs.region_pages) }?;
            let registered = None;
            self.sinks.push_within_capacity(Sink { mr, registered })?;
        }
        Ok(())
    }

    /// Makes a region that is never registered, and returns its key. Sleeps.
    ///
    /// # Safety
    ///
    /// As for [`Self::equip`].
    pub(super) unsafe fn add_idle_region(&mut self, pd: &Pd) -> Result<u32> {
        // SAFETY: The caller keeps the domain.
        Ok(self.idle.insert(unsafe { Mr::new(pd, 1) }?).key())
    }

    /// Deregisters the regions. On success no peer reaches the target of a read any more. Sleeps.
    ///
    /// # Safety
    ///
    /// The queue pair is destroyed.
    pub(super) unsafe fn destroy(self) -> Result {
        let regions = Iterator::chain(self.sinks.into_iter().map(|it| it.mr), self.idle);
        // SAFETY: No request is posted to a queue pair that is destroyed.
        let destroy = |mr: Mr| unsafe { mr.destroy() };
        regions.map(destroy).fold(Ok(()), Result::and)
    }

    /// Maps `list` into `transfer`, and builds the chain that reads into it or writes from it. Sleeps.
    ///
    /// # Safety
    ///
    /// This value and `transfer` are those of `open`, and `transfer` is clear. `list` is not empty. It
    /// is valid until `transfer` is cleared, which is before the queue pair is released, and after
    /// the proof if the chain is posted.
    pub(super) unsafe fn compose(
        &mut self,
        open: &Open<'_>,
        transfer: &mut Transfer,
        is_read: bool,
        list: RawList,
        remote: &RemoteBuffer,
    ) -> Result {
        let (device, domain) = (open.device.as_ptr(), &open.qp.domain);
        let quirks = &domain.quirks;
        if !is_read {
            // SAFETY: The queue pair keeps its device, and the caller vouches for the list.
            let list = unsafe { MappedList::new(device, list, DMA_TO_DEVICE) }?;
            let opcode = bindings::ib_wr_opcode_IB_WR_RDMA_WRITE;
            return self.scatter(open, opcode, transfer.list.insert(list), remote);
        }

        if quirks.writes_under_rcu && open.qp.shape.ends_in_tasks {
            transfer.lone_read = LoneRead::begin(domain);
        }
        let duty = Duty {
            copies_in: false,
            copies_out: true,
            is_read_late: quirks.reads_unchecked,
            is_written_late: quirks.writes_under_rcu && transfer.lone_read.is_none(),
        };
        if !(duty.is_read_late || duty.is_written_late || list.shares_lines(quirks)) {
            // SAFETY: As for a write.
            transfer.list = Some(unsafe { MappedList::new(device, list, DMA_FROM_DEVICE) }?);
            // SAFETY: The caller vouches for the transfer, whose list was just mapped.
            match unsafe { self.read(open, transfer, remote) } {
                Err(EMSGSIZE) => transfer.list = None,
                outcome => return outcome,
            }
        }
        if (list.len as usize).div_ceil(PAGE_SIZE) > self.sges.capacity() {
            return Err(EMSGSIZE);
        }
        let copy = (domain, duty, GFP_KERNEL);
        // SAFETY: As for a write, and `duty` has the accesses that outlast the proof.
        transfer.list = Some(unsafe { MappedList::of_copy(device, list, DMA_FROM_DEVICE, copy) }?);
        // SAFETY: As above.
        unsafe { self.read(open, transfer, remote) }
    }

    /// Fails with `EMSGSIZE` if the list needs regions, and more than a transfer has.
    ///
    /// # Safety
    ///
    /// This value and `transfer` are those of `open`. The transfer is not posted, and has a list that
    /// is mapped from its device.
    unsafe fn read(
        &mut self,
        open: &Open<'_>,
        transfer: &mut Transfer,
        remote: &RemoteBuffer,
    ) -> Result {
        let list = transfer.list.as_mut().ok_or(EINVAL)?;
        let most = open.qp.domain.quirks.most_read_segments;
        if most.is_some_and(|most| list.segments() > most) {
            // SAFETY: The caller vouches for that.
            match unsafe { self.register(open, transfer.index, list, remote) } {
                Err(EMSGSIZE) if !open.device.is_iwarp() => {}
                outcome => return outcome,
            }
        }
        self.scatter(open, bindings::ib_wr_opcode_IB_WR_RDMA_READ, list, remote)
    }

    fn begin(&mut self) {
        self.steps.clear();
        self.sges.clear();
        self.registering = 0..0;
    }

    /// Builds requests that name the segments of `list`.
    fn scatter(
        &mut self,
        open: &Open<'_>,
        opcode: bindings::ib_wr_opcode,
        list: &mut MappedList,
        remote: &RemoteBuffer,
    ) -> Result {
        self.begin();
        let (lkey, mut remote) = (open.lkey(), *remote);
        for (addr, length) in list.iter() {
            let sge = bindings::ib_sge { addr, length, lkey };
            self.sges.push_within_capacity(sge)?;
        }
        for sges in self.sges.chunks(open.qp.shape.needs.sges.max(1) as usize) {
            self.steps
                .push_within_capacity(Step::Move(rdma(opcode, sges, &remote)))?;
            let len: u32 = sges.iter().map(|sge| sge.length).sum();
            remote.address = remote.address.wrapping_add(len.into());
        }
        Ok(())
    }

    /// Builds reads of `list` through the regions of the transfer `index`, or fails with `EMSGSIZE`.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    unsafe fn register(
        &mut self,
        open: &Open<'_>,
        index: usize,
        list: &mut MappedList,
        remote: &RemoteBuffer,
    ) -> Result {
        self.begin();
        let (quirks, is_iwarp) = (&open.qp.domain.quirks, open.device.is_iwarp());
        let (count, mut remote) = (open.qp.shape.needs.regions as usize, *remote);
        let (mut rest, mut used) = (list.cursor(), 0);
        // The answer to an iWARP read is a write of the peer's.
        let (opcode, access) = match is_iwarp {
            true => (
                bindings::ib_wr_opcode_IB_WR_RDMA_READ_WITH_INV,
                Access::Write.to_raw().0,
            ),
            false => (
                bindings::ib_wr_opcode_IB_WR_RDMA_READ,
                bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE as c_int,
            ),
        };
        for sink in self.sinks.iter_mut().skip(index * count).take(count) {
            let Some(span) = sink.mr.fit(&mut rest, quirks) else {
                break;
            };
            // SAFETY: The last read of this transfer is over, and the caller vouches for the list.
            let registration = unsafe { sink.mr.load(&span, access, &open.qp.domain) }?;
            let RemoteBuffer { address, key, len } = registration.remote;
            self.sges.push_within_capacity(bindings::ib_sge {
                addr: address,
                length: len,
                lkey: key,
            })?;
            let mut read = rdma(opcode, &[], &remote);
            // No reference is made to the entries, which stay in place.
            (read.wr.num_sge, read.wr.sg_list) = (1, self.sges.as_mut_ptr().wrapping_add(used));
            read.wr.ex.invalidate_rkey = key;
            if let Some(old) = sink.registered {
                self.steps
                    .push_within_capacity(Step::Invalidate(local_invalidation(old)))?;
            }
            self.steps
                .push_within_capacity(Step::Register(registration.wr))?;
            self.steps.push_within_capacity(Step::Move(read))?;
            (remote.address, used) = (remote.address.wrapping_add(len.into()), used + 1);
        }
        if !is_iwarp {
            self.registering = index * count..index * count + used;
        }
        rest.is_at_end().then_some(()).ok_or(EMSGSIZE)
    }

    /// Links the chain up, and returns its start. It ends with `send`, or if that is null with a
    /// request that reports to `cqe`.
    pub(super) fn chain(
        &mut self,
        open: &Open<'_>,
        cqe: *mut bindings::ib_cqe,
        send: *mut bindings::ib_send_wr,
    ) -> Result<*mut bindings::ib_send_wr> {
        let (link, mut next) = (open.cqe(Side::Send, Target::Link)?, send);
        for step in self.steps.iter_mut().rev() {
            let first = step.as_ptr();
            // SAFETY: Each step starts with its `ib_send_wr`, and is borrowed mutably.
            let wr = unsafe { &mut *first };
            match next.is_null() {
                true => report_to(wr, cqe, true),
                false => report_to(wr, link, open.qp.shape.signals_all),
            }
            wr.next = mem::replace(&mut next, first);
        }
        Ok(next)
    }

    /// Notes that the device has taken the chain.
    pub(super) fn note_posted(&mut self) {
        for sink in self
            .sinks
            .get_mut(self.registering.clone())
            .into_iter()
            .flatten()
        {
            sink.registered = Some(sink.mr.key());
        }
    }
}
