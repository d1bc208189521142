// SPDX-License-Identifier: GPL-2.0

//! Posts sends, alone or after the registrations of their memory.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

impl SendOptions {
    #[inline(always)]
    pub(super) fn retire_on(&self) -> RetireOn {
        match self.unsignalled {
            true => RetireOn::Successor,
            false => RetireOn::Completion,
        }
    }
}

/// The end of a chain of registrations or invalidations, for the place of a pool.
pub(crate) struct PoolRequest {
    pub(crate) chain: Chain,
    /// The number of its work requests.
    pub(crate) links: u32,
    pub(crate) kind: Kind,
}

impl SendQueue {
    #[inline(always)]
    fn is_inline(&self, options: &SendOptions) -> bool {
        options.inline
            && read_once(&self.inlines)
            && !(options.invalidate.is_some() && self.domain.quirks.fails_inline_invalidations)
    }

    /// Returns room for the segments of a message of the value at `buffer`.
    ///
    /// # Safety
    ///
    /// As for [`Mappings::new`]. `dma` is that of this queue.
    #[inline(always)]
    pub(crate) unsafe fn segments<'a, B>(
        &self,
        dma: &'a Dma,
        sges: &'a mut SgeArray,
        buffer: *const B,
        options: &SendOptions,
    ) -> SendSegments<'a> {
        let (owner, most) = (OwnerRange::of(buffer), self.caps.send_sges);
        let inline = options.inline.then(|| self.is_inline(options));
        // SAFETY: The caller vouches for that.
        unsafe { SendSegments::new(dma, sges, owner, most, options.range.clone(), inline) }
    }

    /// Gives `wr` the immediate of `options` and the `opcode` for that, and says if it is solicited.
    #[inline(always)]
    pub(super) fn add_immediate(
        &self,
        wr: &mut bindings::ib_send_wr,
        options: &SendOptions,
        opcode: bindings::ib_wr_opcode,
    ) {
        if let Some(immediate) = options.immediate {
            (wr.opcode, wr.ex.imm_data) = (opcode, immediate.to_be());
        }
        if options.solicited {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_SOLICITED as c_int;
        }
    }

    #[inline(always)]
    pub(super) fn check_immediate(&self, options: &SendOptions) -> Result {
        match options.immediate.is_some() && self.domain.quirks.keeps_refused_immediates {
            true => Err(EINVAL),
            false => Ok(()),
        }
    }

    /// Checks `options`, and returns the send of `segments`, which it points to.
    #[inline(always)]
    pub(super) fn message(
        &self,
        options: &SendOptions,
        segments: &SendSegments<'_>,
    ) -> Result<bindings::ib_send_wr> {
        segments.check_window()?;
        self.check_immediate(options)?;
        let (sges, len) = (segments.mappings.sges(), segments.mappings.len());
        let mut wr = request(bindings::ib_wr_opcode_IB_WR_SEND, sges);
        self.add_immediate(&mut wr, options, bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM);
        if let Some(key) = options.invalidate {
            if options.immediate.is_some() || self.caps.is_datagram {
                return Err(EINVAL);
            }
            if !self.caps.invalidates {
                return Err(EOPNOTSUPP);
            }
            (wr.opcode, wr.ex.invalidate_rkey) = (bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV, key);
        }
        if options.inline && len > self.caps.inline_size {
            return Err(EMSGSIZE);
        }
        // Not every driver takes an empty one.
        if segments.is_inline() && len != 0 {
            wr.send_flags |= bindings::ib_send_flags_IB_SEND_INLINE as c_int;
        }
        match options.destination.is_some() == self.caps.is_datagram {
            true => Ok(wr),
            false => Err(EINVAL),
        }
    }

    /// Lists the message of `request`, and posts it.
    ///
    /// # Safety
    ///
    /// `owner` and `dma` are those of this queue, whose slots are for a `B`.
    #[inline(always)]
    pub(crate) unsafe fn post_send<B: SendBuffer>(
        &self,
        owner: &impl QueueOwner,
        dma: &Dma,
        SendRequest {
            buffer,
            mut options,
        }: SendRequest<B>,
    ) -> Result<(), PostError<B>> {
        lend(
            buffer,
            #[inline(always)]
            |buffer| {
                let mut sges = NO_SGES;
                // SAFETY: Only the buffer is lent to the segments. After a failure they end here, and
                // otherwise a slot keeps it untouched until they are undone.
                let mut segments = unsafe { self.segments(dma, &mut sges, buffer, &options) };
                // SAFETY: `lend` gives the buffer to this closure.
                let listed = unsafe { &*buffer }.send_segments(&mut segments);
                let posted = match listed {
                    // SAFETY: The caller vouches for the queue. The originals are forgotten below, and by `lend`.
                    Ok(()) => unsafe { self.ring_send(owner, &options, &segments, buffer) },
                    refused => refused,
                };
                segments.mappings.end(posted.is_ok());
                posted.inspect(|()| mem::forget(options.destination.take()))
            },
        )
    }

    /// # Safety
    ///
    /// As for [`Self::post_send`], and the segments are the buffer's. After a success the caller forgets
    /// both, and the address handle.
    #[inline(always)]
    unsafe fn ring_send<B>(
        &self,
        owner: &impl QueueOwner,
        options: &SendOptions,
        segments: &SendSegments<'_>,
        buffer: *const B,
    ) -> Result {
        let (mut send, mut datagram) = (self.message(options, segments)?, None);
        let wr: *mut bindings::ib_send_wr = match &options.destination {
            None => &mut send,
            Some(to) => ptr::from_mut(datagram.insert(self.datagram(send, to)?)).cast(),
        };
        let (mut poster, last_len) = (self.begin(owner, Load::REQUEST)?, segments.mappings.len());
        if options.destination.is_some() {
            // SAFETY: The poster has it from `owner`.
            unsafe { owner.check_mtu(poster.qp, last_len) }?;
        }
        // SAFETY: It is one of the two requests above.
        self.fence(&poster, unsafe { &mut *wr }, options, false)?;
        let request = Outline {
            chain: Chain {
                first: wr,
                last: wr,
            },
            last_len,
            kind: Kind::Send,
            retire_on: options.retire_on(),
            buffer,
            mappings: Some(&segments.mappings),
            ah: options.destination.as_ref().map(|to| &to.ah),
            list: None,
        };
        // SAFETY: The request was checked for this queue. It names only the segments and the address
        // handle, and the caller forgets the originals.
        unsafe { poster.ring(owner, request) }
    }

    #[inline(always)]
    fn datagram(&self, wr: bindings::ib_send_wr, to: &Destination) -> Result<bindings::ib_ud_wr> {
        Ok(bindings::ib_ud_wr {
            wr,
            ah: to
                .ah
                .within(self.pd)
                .filter(|_| to.qp_num >> 24 == 0)
                .ok_or(EINVAL)?,
            remote_qpn: to.qp_num,
            remote_qkey: to.qkey,
            ..Default::default()
        })
    }

    /// Posts the requests of a pool, and then `message` if there is one. `publish` is called just before
    /// the driver is, under the lock.
    ///
    /// Fails with `EINVAL` if they can never fit the queue.
    ///
    /// # Safety
    ///
    /// `owner` and the segments are those of this queue. The chain is valid for it, and is not empty
    /// unless there is a message. Until it hears of its end, the pool keeps all that the chain names,
    /// and the value that the segments borrow. After a success the caller ends those as posted.
    #[inline(always)]
    pub(crate) unsafe fn post_for_pool(
        &self,
        owner: &impl QueueOwner,
        PoolRequest {
            mut chain,
            links,
            kind,
        }: PoolRequest,
        message: Option<(&SendOptions, &SendSegments<'_>)>,
        publish: impl FnOnce(),
    ) -> Result {
        let mut send = match &message {
            Some((options, segments)) => Some(self.message(options, segments)?),
            None => None,
        };
        let load = Load::new(links.wrapping_add(send.is_some().into()), 0, 0);
        if load.requests() > self.slots.depth {
            return Err(EINVAL);
        }
        let mut poster = self.begin(owner, load)?;
        if let (Some(send), Some((options, _))) = (&mut send, &message) {
            self.fence(&poster, send, options, false)?;
            // SAFETY: It is a request of its own, which outlasts this copy of the chain.
            unsafe { chain.push(send, self.link()) };
        }
        let mappings = message.map(|it| &it.1.mappings);
        let request = Outline {
            chain,
            last_len: mappings.map_or(0, Mappings::len),
            kind,
            retire_on: RetireOn::Completion,
            buffer: &(),
            mappings,
            ah: None,
            list: None,
        };
        publish();
        // SAFETY: The caller vouches for the chain and the buffer, and ends the segments as posted.
        unsafe { poster.ring(owner, request) }
    }

    /// Keeps a send that invalidates the key of a read behind that read, or fails with `ENOBUFS`. It
    /// could overtake it otherwise, and the peer would refuse the rest.
    #[inline(always)]
    pub(super) fn fence(
        &self,
        poster: &Poster<'_>,
        send: &mut bindings::ib_send_wr,
        options: &SendOptions,
        follows_write: bool,
    ) -> Result {
        let Some(key) = options.invalidate else {
            return Ok(());
        };
        if poster.is_idle(key) {
            return Ok(());
        }
        let quirks = &self.domain.quirks;
        if quirks.stalls_at_fences || follows_write && quirks.drops_fences_after_writes {
            return poster.demand(
                #[inline(always)]
                || poster.is_idle(key),
            );
        }
        send.send_flags |= bindings::ib_send_flags_IB_SEND_FENCE as c_int;
        Ok(())
    }
}
