// SPDX-License-Identifier: GPL-2.0

//! Posts RDMA reads and writes, and the send that can follow a write.
//!
//! A short list that stays mapped becomes one work request on the stack. Any other is mapped before
//! the queue is locked, and goes through the [`Composer`]. Neither way sleeps.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// A read or a write, whose list and options have been checked.
struct Transfer<'a, B> {
    /// A send is a write that has one after it.
    kind: Kind,
    list: RawList,
    remotes: &'a [RemoteBuffer],
    options: &'a SendOptions,
    buffer: *const B,
}

/// The send after a write.
type Sequel<'a> = Option<(&'a mut bindings::ib_send_wr, &'a Mappings<'a>)>;

impl<B> Transfer<'_, B> {
    #[inline(always)]
    fn is_read(&self) -> bool {
        matches!(self.kind, Kind::Read)
    }

    #[inline(always)]
    fn opcode(&self) -> bindings::ib_wr_opcode {
        match self.is_read() {
            true => bindings::ib_wr_opcode_IB_WR_RDMA_READ,
            false => bindings::ib_wr_opcode_IB_WR_RDMA_WRITE,
        }
    }

    #[inline(always)]
    fn load(&self) -> Load {
        Load::new(
            1,
            1,
            if self.is_read() {
                self.remotes.len() as u32
            } else {
                0
            },
        )
    }
}

impl SendQueue {
    /// Has `parts` list the memory of `request`, and posts a read or a write of it. For [`Kind::Send`]
    /// that is a write, and then a send of the segments.
    ///
    /// # Safety
    ///
    /// `owner` and `dma` are those of this queue, whose slots are for a `B`. `kind` is of a buffer.
    #[inline(always)]
    pub(crate) unsafe fn post_transfer<B>(
        &self,
        (owner, dma): (&impl QueueOwner, &Dma),
        kind: Kind,
        SendRequest { buffer, options }: SendRequest<B>,
        remotes: &[RemoteBuffer],
        parts: impl for<'a> FnOnce(&'a mut B, &mut SendSegments<'a>) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<B>> {
        lend(
            buffer,
            #[inline(always)]
            |buffer| {
                let (mut sges, options, caps) = (NO_SGES, &options, &self.caps);
                // SAFETY: Only the buffer is lent to the segments. After a failure they end here, and
                // otherwise a slot keeps it untouched until they are undone.
                let mut segments = unsafe { self.segments(dma, &mut sges, buffer, options) };
                // SAFETY: `lend` gives the buffer to this closure.
                let posted = parts(unsafe { &mut *buffer }, &mut segments).and_then(
                    #[inline(always)]
                    |list| {
                        // Without transfers no list is short enough.
                        let cause = |it| {
                            if caps.transfers.count == 0 {
                                EINVAL
                            } else {
                                it
                            }
                        };
                        let list = list
                            .detach(OwnerRange::of(buffer), caps.transfers.pages)
                            .map_err(cause)?;
                        let room = remotes
                            .iter()
                            .fold(0u32, |sum, it| sum.saturating_add(it.len));
                        if list.len > room
                            || remotes.len() > 1 && remotes.len() > caps.transfers.remotes as usize
                        {
                            return Err(EMSGSIZE);
                        }
                        let mut send = match kind {
                            Kind::Send => Some(self.message(options, &segments)?),
                            _ => self.check_without_message(kind, options).map(|()| None)?,
                        };
                        let sequel = send.as_mut().map(|send| (send, &segments.mappings));
                        let transfer = Transfer {
                            kind,
                            list,
                            remotes,
                            options,
                            buffer,
                        };

                        let mut sges = NO_SGES;
                        let most = if transfer.is_read() {
                            caps.rw.direct_read_sges
                        } else {
                            caps.rw.sges
                        };
                        // SAFETY: The list was just detached.
                        match (remotes, unsafe { list.as_sges(dma, most, &mut sges) }) {
                            ([remote], Some(sges)) => {
                                let mut rdma = rdma(transfer.opcode(), sges, remote);
                                let wr = (&raw mut rdma).cast();
                                let mut poster = self.begin(owner, transfer.load())?;
                                let chain = Chain {
                                    first: wr,
                                    last: wr,
                                };
                                // SAFETY: The chain names only the list, which the buffer keeps mapped.
                                unsafe {
                                    self.ring_transfer(
                                        owner,
                                        &mut poster,
                                        &transfer,
                                        chain,
                                        sequel,
                                        None,
                                    )
                                }
                            }
                            // SAFETY: The caller vouches for the queue, and the list is the buffer's.
                            _ => unsafe { self.post_composed(owner, dma, &transfer, sequel) },
                        }
                    },
                );
                segments.mappings.end(posted.is_ok());
                posted
            },
        )
    }

    #[inline(always)]
    fn check_without_message(&self, kind: Kind, options: &SendOptions) -> Result {
        let SendOptions {
            range: None,
            invalidate: None,
            inline: false,
            destination: None,
            ..
        } = options
        else {
            return Err(EINVAL);
        };
        match kind {
            Kind::Read if options.immediate.is_some() || options.solicited => Err(EINVAL),
            _ => self.check_immediate(options),
        }
    }

    /// Finishes `chain` and posts it.
    ///
    /// # Safety
    ///
    /// `chain` is the transfer's, for this queue. All that it names is kept by the buffer, by `prepared`
    /// or by the composer. After a success the caller forgets those two, and the sequel's segments.
    #[inline(always)]
    unsafe fn ring_transfer<B>(
        &self,
        owner: &impl QueueOwner,
        poster: &mut Poster<'_>,
        transfer: &Transfer<'_, B>,
        mut chain: Chain,
        sequel: Sequel<'_>,
        prepared: Option<&TransferList>,
    ) -> Result {
        let Transfer {
            kind,
            options,
            buffer,
            ..
        } = *transfer;
        let (mut last_len, mut retire_on, mut mappings) =
            (transfer.list.len, options.retire_on(), None);
        if let Some((send, its)) = sequel {
            self.fence(poster, send, options, true)?;
            // SAFETY: It is a request of its own, which outlasts this copy of the chain.
            unsafe { chain.push(send, self.link()) };
            (last_len, mappings) = (its.len(), Some(its));
        } else if transfer.is_read() {
            // The target of an iWARP read is a region that the peer writes, until the read succeeds.
            let exposes = prepared.is_some() && self.caps.is_iwarp;
            (last_len, retire_on) = (
                0,
                if exposes {
                    RetireOn::Success
                } else {
                    RetireOn::Completion
                },
            );
        } else {
            // SAFETY: By the invariants of `Chain` it is writable.
            let last = unsafe { &mut *chain.last };
            self.add_immediate(
                last,
                options,
                bindings::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM,
            );
        }
        let request = Outline {
            chain,
            last_len,
            kind,
            retire_on,
            buffer,
            mappings,
            ah: None,
            list: prepared,
        };
        // SAFETY: The caller vouches for the chain, and forgets the originals.
        unsafe { poster.ring(owner, request) }?;
        if transfer.is_read() {
            poster.locked.composer.note_read(transfer.remotes);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::post_transfer`]. The list is valid, not empty, and kept by the buffer. After a
    /// success the caller forgets that, and the sequel's segments.
    #[inline(always)]
    unsafe fn post_composed<B>(
        &self,
        owner: &impl QueueOwner,
        dma: &Dma,
        transfer: &Transfer<'_, B>,
        sequel: Sequel<'_>,
    ) -> Result {
        let _device = dma.gate.enter()?;
        // SAFETY: The guard keeps the device until the result is cancelled below, or a slot has it.
        let prepared = unsafe {
            self.prepare(
                dma.device,
                &{ transfer.list },
                transfer.is_read(),
                transfer.options.flags,
            )
        };
        let mut prepared = ManuallyDrop::new(prepared?);
        let posted = self.begin(owner, transfer.load()).and_then(
            #[inline(always)]
            |mut poster| {
                let (composer, remotes) = (&mut poster.locked.composer, transfer.remotes);
                let TransferList {
                    mapped: list,
                    is_registered,
                    ..
                } = &mut *prepared;
                let (chain, sinks) = match *is_registered {
                    // SAFETY: The poster has room for a transfer, and the list was mapped above.
                    true => unsafe { composer.register(self, list, remotes) }?,
                    false => (
                        composer.scatter(self, dma.lkey, transfer.opcode(), list, remotes)?,
                        0..0,
                    ),
                };
                // SAFETY: The chain names the prepared list, which is dropped only after a failure.
                unsafe {
                    self.ring_transfer(owner, &mut poster, transfer, chain, sequel, Some(&prepared))
                }?;
                if !sinks.is_empty() {
                    poster.locked.composer.note_registered(&self.caps, sinks);
                }
                Ok(())
            },
        );
        if posted.is_err() {
            ManuallyDrop::into_inner(prepared).mapped.cancel();
        }
        posted
    }

    /// Maps `list`, or a copy where the device needs that.
    ///
    /// # Safety
    ///
    /// `device` is that of this queue, and `list` is not empty. Both are valid until the result drops,
    /// which is when the transfer has retired.
    unsafe fn prepare(
        &self,
        device: *mut bindings::ib_device,
        list: &RawList,
        is_read: bool,
        flags: Flags,
    ) -> Result<TransferList> {
        let (quirks, caps, mut lone_read) = (&self.domain.quirks, &self.caps, None);
        if !is_read {
            // SAFETY: The caller vouches for both.
            let list = unsafe { MappedList::new(device, list, DMA_TO_DEVICE) }?;
            return Ok(TransferList {
                mapped: list,
                lone_read,
                is_registered: false,
            });
        }
        if quirks.writes_under_rcu && caps.ends_in_tasks {
            lone_read = LoneRead::begin(&self.domain);
        }
        let duty = Duty {
            copies_in: false,
            copies_out: true,
            read_late: self
                .domain
                .bounce_pool
                .as_ref()
                .filter(|_| quirks.reads_unchecked),
            is_written_late: quirks.writes_under_rcu && lone_read.is_none(),
            flags,
        };
        // SAFETY: The caller vouches for the list.
        let shares_lines = unsafe { list.shares_lines(quirks) };
        let mut is_copy = duty.read_late.is_some() || duty.is_written_late || shares_lines;
        loop {
            let mut mapped = match is_copy {
                // SAFETY: The caller vouches for both.
                false => unsafe { MappedList::new(device, list, DMA_FROM_DEVICE) },
                true if (list.len as usize).div_ceil(PAGE_SIZE) > caps.transfers.pages as usize => {
                    Err(EMSGSIZE)
                }
                // SAFETY: The caller vouches for both, and `duty` has the accesses that outlast the read.
                true => unsafe { MappedList::of_copy(device, list, DMA_FROM_DEVICE, quirks, duty) },
            }?;
            let is_long = quirks
                .most_read_segments
                .is_some_and(|most| mapped.segments() > most);
            let is_registered = is_long && Composer::fits(&caps.rw, quirks, &mut mapped);
            if is_registered || !caps.is_iwarp {
                return Ok(TransferList {
                    mapped,
                    lone_read,
                    is_registered,
                });
            }
            mapped.cancel();
            if is_copy {
                return Err(EMSGSIZE);
            }
            is_copy = true;
        }
    }
}
