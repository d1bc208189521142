// SPDX-License-Identifier: GPL-2.0

//! Writes the chain of an RDMA read or write that does not fit one work request.
//!
//! ib_core's `rdma_rw_ctx` does the same, but allocates for each transfer. It also refuses a read that
//! it registers if the mapped list has a gap or a long segment, registers with a page size that the
//! device may lack, and tells an iWARP peer the kernel's address of the target.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// A region that reads go into.
struct Sink {
    mr: Mr,
    /// The key that the device still has. An iWARP read invalidates its own.
    registered: Option<u32>,
}

/// Room for any work request of a transfer.
#[repr(C)]
union Step {
    invalidate: bindings::ib_send_wr,
    register: bindings::ib_reg_wr,
    transfer: bindings::ib_rdma_wr,
}

/// What the transfers of a queue pair share, under the lock of its send queue. A driver copies a chain
/// as it is posted, so the room for one serves them all. No vector grows.
#[derive(Default)]
pub(crate) struct Composer {
    steps: KVVec<Step>,
    sges: KVVec<bindings::ib_sge>,
    /// Reads end in order, so they take turns with the regions. `next_sink` is the next one's first.
    sinks: KVVec<Sink>,
    next_sink: usize,
    /// The peer's keys of the latest reads, as a ring of a power of two.
    keys: KVVec<u32>,
    next_key: usize,
    /// A region that is never registered, for trailers.
    idle: Option<Mr>,
}

/// A chain that is being written.
struct Draft<'a> {
    steps: slice::IterMut<'a, MaybeUninit<Step>>,
    sges: slice::IterMut<'a, MaybeUninit<bindings::ib_sge>>,
    chain: Chain,
    link: Link,
    /// What is left of the peer's buffer that is being filled or read, and those after it.
    remote: RemoteBuffer,
    remotes: slice::Iter<'a, RemoteBuffer>,
    /// How many more segments the last request takes.
    room: u32,
}

impl Draft<'_> {
    #[inline(always)]
    fn add(&mut self, step: Step) -> Result {
        let wr = self.steps.next().ok_or(EMSGSIZE)?.write(step);
        // SAFETY: A step starts with its request, and stays in place while the composer is borrowed.
        unsafe { self.chain.push(ptr::from_mut(wr).cast(), self.link) };
        self.room = 0;
        Ok(())
    }

    /// Adds the bytes of `sge`, to requests of up to `most` segments.
    #[inline(always)]
    fn transfer(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        mut sge: bindings::ib_sge,
        most: u32,
    ) -> Result {
        while sge.length > 0 {
            while self.remote.len == 0 {
                (self.remote, self.room) = (*self.remotes.next().ok_or(EMSGSIZE)?, 0);
            }
            let length = sge.length.min(self.remote.len);
            let part = self.sges.next().ok_or(EMSGSIZE)?;
            if self.room == 0 {
                let mut transfer = rdma(opcode, &[], &self.remote);
                transfer.wr.sg_list = part.as_mut_ptr();
                self.add(Step { transfer })?;
                self.room = most;
            }
            // SAFETY: It is an entry of the last request's list, which follows on the earlier ones.
            unsafe { part.as_mut_ptr().write(bindings::ib_sge { length, ..sge }) };
            // SAFETY: By the invariants of `Chain` it is writable.
            unsafe { (*self.chain.last).num_sge += 1 };
            self.room -= 1;
            self.remote.address = self.remote.address.wrapping_add(length.into());
            self.remote.len -= length;
            (sge.addr, sge.length) = (sge.addr.wrapping_add(length.into()), sge.length - length);
        }
        Ok(())
    }
}

impl Composer {
    /// Makes what a queue with `caps` needs. Sleeps.
    ///
    /// # Safety
    ///
    /// `pd` stays until [`Self::destroy`] has succeeded, which follows a failure here too.
    pub(crate) unsafe fn equip(&mut self, pd: &Pd, caps: &QpCaps) -> Result {
        if caps.has_trailers && !caps.is_managed {
            // SAFETY: The caller keeps the domain.
            self.idle = Some(unsafe { Mr::new(pd, 1) }?);
        }
        let (
            Transfers {
                count: count @ 1..,
                pages,
                remotes,
            },
            rw,
        ) = (caps.transfers, caps.rw)
        else {
            return Ok(());
        };
        let regions = (count * rw.regions) as usize;
        self.steps = KVVec::with_capacity(rw.each as usize, GFP_KERNEL)?;
        self.sges = KVVec::with_capacity((pages + remotes) as usize, GFP_KERNEL)?;
        self.keys = KVVec::from_elem(
            0,
            (count * remotes).next_power_of_two() as usize,
            GFP_KERNEL,
        )?;
        self.sinks = KVVec::with_capacity(regions, GFP_KERNEL)?;
        for _ in 0..regions {
            // SAFETY: The caller keeps the domain.
            let mr = unsafe { Mr::new(pd, rw.region_pages) }?;
            self.sinks.push_within_capacity(Sink {
                mr,
                registered: None,
            })?;
        }
        Ok(())
    }

    /// Deregisters the regions. On success no peer reaches the target of a read any more. Sleeps.
    ///
    /// # Safety
    ///
    /// The queue pair is destroyed.
    pub(crate) unsafe fn destroy(self) -> Result {
        let regions = Iterator::chain(self.sinks.into_iter().map(|it| it.mr), self.idle);
        // SAFETY: No request is posted to a queue pair that is destroyed.
        let destroy = |mr: Mr| unsafe { mr.destroy() };
        regions.map(destroy).fold(Ok(()), Result::and)
    }

    pub(super) fn idle_key(&self) -> Option<u32> {
        self.idle.as_ref().map(Mr::key)
    }

    /// Notes that a read of `remotes` has been posted.
    #[inline(always)]
    pub(super) fn note_read(&mut self, remotes: &[RemoteBuffer]) {
        let mask = self.keys.len().wrapping_sub(1);
        for remote in remotes {
            self.keys
                .get_mut(self.next_key & mask)
                .into_iter()
                .for_each(|it| *it = remote.key);
            self.next_key = self.next_key.wrapping_add(1);
        }
    }

    /// Returns whether `key` is among those of the last `count` buffers that were read.
    pub(super) fn is_reading(&self, key: u32, count: u32) -> bool {
        let mask = self.keys.len().wrapping_sub(1);
        (0..count as usize)
            .any(|back| self.keys.get(self.next_key.wrapping_sub(back + 1) & mask) == Some(&key))
    }

    #[inline(always)]
    fn draft<'a>(
        steps: &'a mut KVVec<Step>,
        sges: &'a mut KVVec<bindings::ib_sge>,
        link: Link,
        remotes: &'a [RemoteBuffer],
    ) -> Draft<'a> {
        Draft {
            steps: steps.spare_capacity_mut().iter_mut(),
            sges: sges.spare_capacity_mut().iter_mut(),
            chain: Chain::EMPTY,
            link,
            remote: RemoteBuffer {
                address: 0,
                key: 0,
                len: 0,
            },
            remotes: remotes.iter(),
            room: 0,
        }
    }

    /// Returns requests that name the segments of `list`. They last until the composer is used again.
    pub(super) fn scatter(
        &mut self,
        queue: &SendQueue,
        lkey: u32,
        opcode: bindings::ib_wr_opcode,
        list: &mut MappedList,
        remotes: &[RemoteBuffer],
    ) -> Result<Chain> {
        let mut draft = Self::draft(&mut self.steps, &mut self.sges, queue.link(), remotes);
        for (addr, length) in list.iter() {
            draft.transfer(
                opcode,
                bindings::ib_sge { addr, length, lkey },
                queue.caps.rw.sges.max(1),
            )?;
        }
        Ok(draft.chain)
    }

    /// Returns whether the regions of one read hold `list`.
    pub(super) fn fits(rw: &RwCaps, quirks: &Quirks, list: &mut MappedList) -> bool {
        let (mut rest, room) = (list.cursor(), Mr::room_for(rw.region_pages, quirks));
        (0..rw.regions)
            .any(|_| rest.take_span(room, quirks.region_page_shift).is_some() && rest.is_at_end())
    }

    /// As [`Self::scatter`], for a read through regions. Also returns which those are.
    ///
    /// # Safety
    ///
    /// This is the composer of `queue`, which has room for a transfer. `list` is mapped from its device.
    pub(super) unsafe fn register(
        &mut self,
        queue: &SendQueue,
        list: &mut MappedList,
        remotes: &[RemoteBuffer],
    ) -> Result<(Chain, Range<usize>)> {
        let (quirks, caps) = (&queue.domain.quirks, &queue.caps);
        let mut draft = Self::draft(&mut self.steps, &mut self.sges, queue.link(), remotes);
        let (mut rest, mut used) = (list.cursor(), self.next_sink..self.next_sink);
        // The answer to an iWARP read is a write of the peer's.
        let access = match caps.is_iwarp {
            true => Access::Write.to_raw().0,
            false => bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE as c_int,
        };
        for sink in self
            .sinks
            .iter_mut()
            .skip(used.start)
            .take(caps.rw.regions as usize)
        {
            let Some(span) = sink.mr.fit(&mut rest, quirks) else {
                break;
            };
            // SAFETY: There is room for a transfer, so the read whose turn it last was with this region
            // is over. The caller vouches for the list.
            let Registration { wr, remote } = unsafe { sink.mr.load(&span, access, quirks) }?;
            if let Some(old) = sink.registered {
                draft.add(Step {
                    invalidate: local_invalidation(old),
                })?;
            }
            draft.add(Step { register: wr })?;
            let sge = bindings::ib_sge {
                addr: remote.address,
                length: remote.len,
                lkey: remote.key,
            };
            draft.transfer(bindings::ib_wr_opcode_IB_WR_RDMA_READ, sge, 1)?;
            if caps.is_iwarp {
                // SAFETY: By the invariants of `Chain` it is writable.
                let last = unsafe { &mut *draft.chain.last };
                (last.opcode, last.ex.invalidate_rkey) =
                    (bindings::ib_wr_opcode_IB_WR_RDMA_READ_WITH_INV, remote.key);
            }
            used.end += 1;
        }
        rest.is_at_end()
            .then_some((draft.chain, used))
            .ok_or(EMSGSIZE)
    }

    /// Notes that the device has taken the chain of [`Self::register`].
    pub(super) fn note_registered(&mut self, caps: &QpCaps, used: Range<usize>) {
        let next = used.start + caps.rw.regions as usize;
        self.next_sink = if next < self.sinks.len() { next } else { 0 };
        for sink in self.sinks.get_mut(used).into_iter().flatten() {
            sink.registered = (!caps.is_iwarp).then(|| sink.mr.key());
        }
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_composer)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_can_end_with_the_last_dma_address() -> Result {
        let (mut steps, mut sges) = ([const { MaybeUninit::uninit() }; 2], NO_SGES);
        let remote = RemoteBuffer {
            address: u64::MAX - 7,
            key: 0,
            len: 8,
        };
        let (remotes, cqe) = ([remote], ptr::null_mut());
        let mut draft = Draft {
            steps: steps.iter_mut(),
            sges: sges.iter_mut(),
            chain: Chain::EMPTY,
            link: Link { cqe, flags: 0 },
            remote,
            remotes: remotes.iter(),
            room: 0,
        };
        let sge = bindings::ib_sge {
            addr: u64::MAX - 15,
            length: 16,
            lkey: 0,
        };
        draft.transfer(bindings::ib_wr_opcode_IB_WR_RDMA_WRITE, sge, 1)?;
        // SAFETY: Each of the two requests has one.
        let last = unsafe { sges[1].assume_init() };
        assert_eq!((last.addr, last.length), (u64::MAX - 7, 8));
        Ok(())
    }
}
