// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes of scatter lists.
//!
//! C header: [`include/rdma/rw.h`](srctree/include/rdma/rw.h)

use super::{
    mapping::Whereabouts,
    post::{
        rdma,
        report_to,
        Message, //
    },
    qp_inner::{
        Open,
        Side,
        Target, //
    },
    rw::Transfer,
    send_queue::{
        Kind,
        Proof, //
    },
    sg_list::RawList,
    *, //
};
use crate::{
    compat::{
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE,
        EOPNOTSUPP, //
    },
    sys::{
        bindings,
        handle::Close,
        read_once, //
    },
};
use core::ptr;
use kernel::{
    prelude::*,
    task::might_sleep, //
};

/// The send that follows a write.
struct Sequel<'a> {
    message: Message,
    sges: &'a [bindings::ib_sge],
}

impl Open<'_> {
    /// Takes `list`, of the value at `owner`, if it can go to or come from `remote`.
    #[inline(always)]
    fn check_transfer(
        &self,
        kind: Kind,
        list: SgList<'_>,
        owner: Whereabouts,
        remote: &RemoteBuffer,
    ) -> Result<RawList> {
        let transfers = self.qp.shape.transfers;
        if transfers.count == 0 {
            return Err(EINVAL);
        }
        if kind == Kind::Read && !read_once(&self.qp.reads) {
            return Err(EOPNOTSUPP);
        }
        let list = list.detach(owner, transfers.pages)?;
        (list.len <= remote.len).then_some(list).ok_or(EMSGSIZE)
    }

    /// Posts `transfer` and `sequel` in one call. After a failure that leaves the device with a
    /// part of them, or with stale keys, it calls `close`.
    ///
    /// # Safety
    ///
    /// `transfer` was just prepared for this queue pair, and `sequel` is valid for it. On success,
    /// `slot` keeps all that they name until the proof.
    unsafe fn post_transfer(
        &self,
        kind: Kind,
        transfer: &mut Transfer,
        sequel: Option<&mut Sequel<'_>>,
        slot: u32,
        close: &dyn Fn(),
    ) -> Result<Proof> {
        self.check_ready()?;
        let cqe = self.cqe(Side::Send, Target::Slot(slot))?;
        let link = self.cqe(Side::Send, Target::Link)?;
        let send = sequel.map_or(ptr::null_mut(), |it| it.message.finish(it.sges, cqe, true));
        // SAFETY: The caller has just prepared it.
        let first = unsafe { transfer.chain(cqe, send) };

        let (mut at, mut registers) = (first, false);
        // SAFETY: The chain is the transfer's and the sequel's, which are borrowed mutably.
        while let Some(wr) = unsafe { at.as_mut() }.filter(|wr| !wr.next.is_null()) {
            report_to(wr, link, self.qp.shape.signals_all);
            let (opcode, next) = (wr.opcode, wr.next);
            if opcode == bindings::ib_wr_opcode_IB_WR_REG_MR {
                registers = true;
                // With `force_mr`, ib_core lets an iWARP peer write to the source of a write too,
                // and leaves that region valid.
                if kind != Kind::Read {
                    let remote_write = bindings::ib_access_flags_IB_ACCESS_REMOTE_WRITE as c_int;
                    // SAFETY: A request with this opcode starts an `ib_reg_wr`.
                    unsafe { (*at.cast::<bindings::ib_reg_wr>()).access &= !remote_write };
                }
            }
            at = next;
        }
        // The target of an iWARP read is a region that the peer writes, until the read succeeds.
        let exposes = kind == Kind::Read && self.device.is_iwarp();

        // SAFETY: Each request reports to one of our entries, and the caller vouches for the rest.
        let Err(refusal) = (unsafe { self.post_chain(first) }) else {
            return Ok(if exposes {
                Proof::Success
            } else {
                Proof::Completion
            });
        };
        if refusal.is_partial || registers {
            close();
        }
        match (refusal.is_partial, exposes) {
            (false, _) => Err(refusal.error),
            (true, false) => Ok(Proof::Successor),
            (true, true) => Ok(Proof::Destruction(Status::Flushed)),
        }
    }
}

impl<H: Handler> Qp<H> {
    /// Fills a list of `buffer` from the start of `remote`, as `rdma_rw_ctx_init` and
    /// `rdma_rw_ctx_post` do. [`Handler::read_done`] gets the buffer back.
    ///
    /// `list` picks the memory, as in `|job| job.pages.list(0..len)`, and so the length. ib_core
    /// registers it where the transport needs that.
    ///
    /// Sleeps. Fails with:
    ///
    /// - `EOPNOTSUPP` if the connection's [`initiator_depth`] is 0,
    /// - `ENOBUFS` while there is no [`Room`] for a transfer,
    /// - `EMSGSIZE` if the list is longer than `remote`, or than the [`Transfers`] allow,
    /// - `EINVAL` without [`QpInit::transfers`], or if the list is empty,
    /// - `EFAULT` if it lies in `buffer` itself,
    /// - or the error of `list` or of the driver.
    ///
    /// If the driver takes only a part of the work requests, this succeeds and closes the queue
    /// pair. A read that fails on iWARP closes it too, and comes back once it is destroyed.
    ///
    /// [`initiator_depth`]: crate::cm::ConnParams::initiator_depth
    pub fn post_read(
        &self,
        buffer: H::SendBuffer,
        remote: RemoteBuffer,
        list: impl for<'a> FnOnce(&'a mut H::SendBuffer) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        self.transfer(Kind::Read, buffer.into(), remote, |it, _| list(it))
    }

    /// As [`Self::post_read`], into segments: one `IB_WR_RDMA_READ`, for which a [`DmaBuffer`] is
    /// not mapped again. It needs no [`Transfers`], and works in any context.
    ///
    /// `segments` adds them, as in `|job, room| room.push_mapped(&mut job.page)`. There can be as
    /// many as a send has, up to [`Limits::max_read_sge`]. Fails with `EOPNOTSUPP` also on iWARP,
    /// where a read needs a memory region, and on a UD queue pair.
    #[inline]
    pub fn post_read_into(
        &self,
        mut buffer: H::SendBuffer,
        remote: RemoteBuffer,
        segments: impl for<'a> FnOnce(&'a mut H::SendBuffer, &mut RecvSegments<'a>) -> Result,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return PostError::of(error, buffer),
        };
        let (most, owner) = (open.qp.shape.read_sges, Whereabouts::of(&buffer));
        if most == 0 || !read_once(&open.qp.reads) {
            return PostError::of(EOPNOTSUPP, buffer);
        }
        // SAFETY: They drop here, and what is kept of them when the queue is emptied.
        let mut mappings = unsafe { open.mappings(DMA_FROM_DEVICE) };
        // SAFETY: Only `buffer` is lent to the segments. After a failure the mappings drop here, and
        // otherwise a slot keeps it untouched until what is kept of them has dropped.
        let mut room = unsafe { RecvSegments::new(&mut mappings, owner, most) };
        match (segments(&mut buffer, &mut room), mappings.len()) {
            (Err(error), _) => return PostError::of(error, buffer),
            (_, 0) => return PostError::of(EINVAL, buffer),
            (_, len) if len > remote.len => return PostError::of(EMSGSIZE, buffer),
            _ => {}
        }
        let posted = queues.sends.post((Kind::Read, buffer), 1, |place| {
            open.check_ready()?;
            let mut read = rdma(
                bindings::ib_wr_opcode_IB_WR_RDMA_READ,
                mappings.sges(),
                &remote,
            );
            report_to(
                &mut read.wr,
                open.cqe(Side::Send, Target::Slot(place.slot))?,
                true,
            );
            // SAFETY: It starts an `ib_rdma_wr` for this RC queue pair, and the place gets its bytes.
            unsafe { open.post_chain((&raw const read).cast()) }?;
            mappings.keep(&mut place.aids.mappings);
            Ok(Proof::Completion)
        });
        posted.or_else(|(error, (_, buffer))| PostError::of(error, buffer))
    }

    /// Puts a list of `buffer` at the start of `remote`. [`Handler::write_done`] gets the buffer
    /// back, and the peer is not told.
    ///
    /// Otherwise as [`Self::post_read`], and with any depth.
    pub fn post_write(
        &self,
        buffer: H::SendBuffer,
        remote: RemoteBuffer,
        list: impl for<'a> FnOnce(&'a mut H::SendBuffer) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        self.transfer(Kind::Write, buffer.into(), remote, |it, _| list(it))
    }

    /// As [`Self::post_write`] and then [`Self::post_send`], in one call of the driver and with one
    /// completion. [`Handler::sent`] gets the buffer back.
    ///
    /// `parts` adds the message to the segments, and returns the list to write. The peer has those
    /// bytes when it gets the message. The send is always signalled, and cannot have
    /// [`SendRequest::after_write`].
    pub fn post_write_and_send(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
        remote: RemoteBuffer,
        parts: impl for<'a> FnOnce(&'a mut H::SendBuffer, &mut SendSegments<'a>) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        self.transfer(Kind::Send, request.into(), remote, parts)
    }

    fn transfer(
        &self,
        kind: Kind,
        request: SendRequest<H::SendBuffer>,
        remote: RemoteBuffer,
        parts: impl for<'a> FnOnce(&'a mut H::SendBuffer, &mut SendSegments<'a>) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        might_sleep();
        let SendRequest {
            mut buffer,
            options,
        } = request;
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return PostError::of(error, buffer),
        };
        let sends = &queues.sends;
        let owner = Whereabouts::of(&buffer);
        // SAFETY: They drop here, and what is kept of them when the queue is emptied.
        let mut mappings = unsafe { open.mappings(DMA_TO_DEVICE) };
        let listed = (|| {
            // SAFETY: Only `buffer` is lent to the segments. After a failure the mappings drop in
            // this call, and otherwise a slot keeps it untouched until what is kept has dropped.
            let mut segments = unsafe { open.segments(&mut mappings, owner, &options) };
            let list = parts(&mut buffer, &mut segments)?;
            let list = open.check_transfer(kind, list, owner, &remote)?;
            segments.finish()?;
            if options.after_write.is_some() {
                return Err(EINVAL);
            }
            let message = (kind == Kind::Send).then(|| open.message(&options, mappings.len()));
            Ok((list, message.transpose()?))
        })();
        let (list, message) = match listed {
            Ok(listed) => listed,
            Err(error) => return PostError::of(error, buffer),
        };

        let _preparing = sends.preparing.lock();
        let mut taken = None;
        let prepared = sends.take_transfer().and_then(|transfer| {
            let way = match kind {
                Kind::Read => DMA_FROM_DEVICE,
                Kind::Write | Kind::Send => DMA_TO_DEVICE,
            };
            let transfer = taken.insert(transfer);
            // SAFETY: An idle transfer is clear, and stays in its box. It is released before the
            // queue pair is destroyed, and `reclaim` clears it before the buffer is used again. The
            // list is checked: not empty, and outside the buffer, which will move.
            let count = unsafe { transfer.prepare(open.device, open.raw, list, &remote, way) }?;
            // The completion queue has no room for more.
            (count <= open.qp.shape.needs.each)
                .then_some(())
                .ok_or(EMSGSIZE)
        });
        let close = || self.inner.as_arc_borrow().close();
        let posted = match prepared {
            Err(error) => Err((error, (kind, buffer))),
            Ok(()) => sends.post((kind, buffer), 1, |place| {
                let transfer = taken.as_deref_mut().ok_or(EINVAL)?;
                let sges = mappings.sges();
                let mut sequel = message.map(|message| Sequel { message, sges });
                // SAFETY: Both were made for this queue pair above, and the place gets all they name.
                let proof = unsafe {
                    open.post_transfer(kind, transfer, sequel.as_mut(), place.slot, &close)
                }?;
                place.aids.transfer = taken.take();
                mappings.keep(&mut place.aids.mappings);
                Ok(proof)
            }),
        };
        if let Some(refused) = taken {
            sends.reclaim(refused);
        }
        posted.or_else(|(error, (_, buffer))| PostError::of(error, buffer))
    }
}
