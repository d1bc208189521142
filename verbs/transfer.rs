// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes of scatter lists.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    composer::Composer,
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

    /// Posts the chain of `composer` and `sequel` in one call. The last request has up to `last_len`
    /// bytes. If the device takes a part of them, it calls `close`.
    ///
    /// # Safety
    ///
    /// The chain was just composed for this queue pair, and `sequel` is valid for it. On success,
    /// `slot` keeps all that they name until the proof.
    unsafe fn post_transfer(
        &self,
        kind: Kind,
        composer: &mut Composer,
        sequel: Option<&mut Sequel<'_>>,
        (slot, last_len): (u32, u32),
        close: &dyn Fn(),
    ) -> Result<Proof> {
        self.check_ready(Side::Send)?;
        let cqe = self.cqe(Side::Send, Target::Slot(slot))?;
        let send = sequel.map_or(ptr::null_mut(), |it| it.message.finish(it.sges, cqe, true));
        let first = composer.chain(self, cqe, send)?;
        // The target of an iWARP read is a region that the peer writes, until the read succeeds.
        let exposes = kind == Kind::Read && self.device.is_iwarp();

        let posted = match kind != Kind::Read && self.needs_trailer(last_len) {
            // SAFETY: Each request reports to one of our entries, and the caller vouches for the rest.
            false => unsafe { self.post_chain(first) },
            // SAFETY: Likewise, and the chain is the composer's and the sequel's, which are borrowed.
            true => unsafe { self.post_with_trailer(first) },
        };
        match posted {
            Ok(()) => {
                composer.note_posted();
                Ok(if exposes {
                    Proof::Success
                } else {
                    Proof::Completion
                })
            }
            Err(refusal) if refusal.is_partial => {
                close();
                Ok(if exposes {
                    Proof::Destruction(Status::Flushed)
                } else {
                    Proof::Successor
                })
            }
            Err(refusal) => Err(refusal.error),
        }
    }
}

impl<H: Handler> Qp<H> {
    /// Fills a list of `buffer` from the start of `remote`, as `rdma_rw_ctx_init` and
    /// `rdma_rw_ctx_post` do. [`Handler::read_done`] gets the buffer back.
    ///
    /// `list` picks the memory, as in `|job| job.pages.list(0..len)`, and so the length. It is
    /// registered where the transport needs that. On siw the peer gets a copy to fill if the protection
    /// domain has another queue pair, or if the completion queue is not polled from a workqueue.
    /// After a failure the list has any bytes.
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
            open.check_ready(Side::Send)?;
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
            let _ = place.read_keys.push_within_capacity(remote.key);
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

        let mut composer = open.qp.composer.lock();
        let mut taken = None;
        let prepared = sends.take_transfer().and_then(|transfer| {
            let transfer = taken.insert(transfer);
            // SAFETY: An idle transfer is clear, and `reclaim` clears it before the buffer is used
            // again. The list is checked: not empty, and outside the buffer, which will move.
            unsafe { composer.compose(&open, transfer, kind == Kind::Read, list, &remote) }
        });
        let last_len = if message.is_some() {
            mappings.len()
        } else {
            list.len
        };
        let close = || self.inner.as_arc_borrow().close();
        let posted = match prepared {
            Err(error) => Err((error, (kind, buffer))),
            Ok(()) => sends.post((kind, buffer), 1, |place| {
                let sges = mappings.sges();
                let mut sequel = message.map(|message| Sequel { message, sges });
                if let Some(sequel) = &mut sequel {
                    open.fence(&mut sequel.message, &options, place.read_keys, true)?;
                }
                // SAFETY: Both were made for this queue pair above, and the place gets all they name.
                let proof = unsafe {
                    open.post_transfer(
                        kind,
                        &mut composer,
                        sequel.as_mut(),
                        (place.slot, last_len),
                        &close,
                    )
                }?;
                place.aids.transfer = taken.take();
                mappings.keep(&mut place.aids.mappings);
                if kind == Kind::Read {
                    let _ = place.read_keys.push_within_capacity(remote.key);
                }
                Ok(proof)
            }),
        };
        if let Some(mut refused) = taken {
            refused.cancel();
            sends.reclaim(refused);
        }
        posted.or_else(|(error, (_, buffer))| PostError::of(error, buffer))
    }
}
