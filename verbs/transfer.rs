// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes of scatter lists.
//!
//! C header: [`include/rdma/rw.h`](srctree/include/rdma/rw.h)

use super::{
    buffer::SendOptions,
    mapping::{
        Mappings,
        Sges,
        Whereabouts, //
    },
    post::{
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
        Lent,
        Proof, //
    },
    sg_list::RawList,
    *, //
};
use crate::sys::{
    bindings::{
        self,
        dma_data_direction as Direction, //
    },
    handle::Close, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::atomic::Relaxed,
    task::might_sleep, //
};

/// The send that follows a write.
struct Sequel {
    message: Message,
    sges: Sges,
}

impl Open<'_> {
    /// Takes `list`, of the value at `owner`, if it can go to or come from `remote`.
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
        if kind == Kind::Read && !self.qp.reads.load(Relaxed) {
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
        sequel: Option<&mut Sequel>,
        slot: u32,
        close: &dyn Fn(),
    ) -> Result<Proof> {
        self.check_ready()?;
        let cqe = self.cqe(Side::Send, Target::Slot(slot))?;
        let link = self.cqe(Side::Send, Target::Link)?;
        let send = sequel.map_or(ptr::null_mut(), |it| {
            it.message.finish(&mut it.sges, cqe, true)
        });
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
    /// bytes when it gets the message. The send is always signalled.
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
        let listed = (|| {
            // SAFETY: Only `buffer` is lent to the segments. After a failure they drop here, and
            // otherwise a `Lent` keeps it untouched until the mappings have dropped.
            let mut segments = unsafe { open.segments(owner, &options) };
            let list = parts(&mut buffer, &mut segments)?;
            let list = open.check_transfer(kind, list, owner, &remote)?;
            let mappings = segments.finish()?;
            let sequel = (kind == Kind::Send).then(|| sequel(&open, &options, &mappings));
            Ok((list, sequel.transpose()?, mappings))
        })();
        let (list, mut sequel, mappings) = match listed {
            Ok(listed) => listed,
            Err(error) => return PostError::of(error, buffer),
        };
        let mut lent = Lent {
            kind,
            transfer: None,
            _message: Some(mappings),
            _ah: None,
            buffer,
        };

        let _preparing = sends.preparing.lock();
        let prepared = sends.take_transfer().and_then(|transfer| {
            let way = match kind {
                Kind::Read => Direction::DMA_FROM_DEVICE,
                Kind::Write | Kind::Send => Direction::DMA_TO_DEVICE,
            };
            let transfer = lent.transfer.insert(transfer);
            // SAFETY: An idle transfer is clear, and stays in its box. It is released before the
            // queue pair is destroyed, and `reclaim` clears it before the buffer is used again. The
            // list is checked: not empty, and outside the buffer, which has moved.
            let count = unsafe { transfer.prepare(open.device, open.raw, list, &remote, way) }?;
            // The completion queue has no room for more.
            (count <= open.qp.shape.needs.each)
                .then_some(())
                .ok_or(EMSGSIZE)
        });
        let close = || self.inner.as_arc_borrow().close();
        let posted = match prepared {
            Err(error) => Err((error, lent)),
            Ok(()) => sends.post(lent, |lent, slot, _| {
                let transfer = lent.transfer.as_deref_mut().ok_or(EINVAL)?;
                // SAFETY: Both were made for this queue pair above, and the slot gets `lent`.
                unsafe { open.post_transfer(kind, transfer, sequel.as_mut(), slot, &close) }
            }),
        };
        posted.or_else(|(error, lent)| PostError::of(error, sends.reclaim(lent)))
    }
}

fn sequel(open: &Open<'_>, options: &SendOptions, mappings: &Mappings) -> Result<Sequel> {
    Ok(Sequel {
        message: open.message(options, mappings.len())?,
        sges: mappings.sges(open.lkey()),
    })
}
