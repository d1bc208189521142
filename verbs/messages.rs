// SPDX-License-Identifier: GPL-2.0

//! Sends and receives on a queue pair, and the room for them.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    buffer::SendOptions,
    mapping::{
        Mappings,
        Whereabouts, //
    },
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
        Place,
        Proof, //
    },
    *, //
};
use crate::{
    compat::{
        Direction,
        DMA_TO_DEVICE,
        EDEADLK,
        ESHUTDOWN, //
    },
    sys::{
        bindings,
        handle::Close,
        wait::millis, //
    },
};
use kernel::{
    prelude::*,
    task::might_sleep,
    time::Delta, //
};

impl Open<'_> {
    /// # Safety
    ///
    /// The result, and what is kept of it, drops before the queue pair is released.
    #[inline]
    pub(super) unsafe fn mappings(&self, direction: Direction) -> Mappings {
        // SAFETY: The queue pair keeps the device.
        unsafe { Mappings::new(self.device, self.lkey(), direction) }
    }

    /// # Safety
    ///
    /// As for [`SendSegments::new`].
    #[inline]
    pub(super) unsafe fn segments<'a>(
        &self,
        mappings: &'a mut Mappings,
        owner: Whereabouts,
        options: &SendOptions,
    ) -> SendSegments<'a> {
        let (most, window) = (self.qp.shape.send_sges, options.range.clone());
        // SAFETY: The caller vouches for that.
        unsafe { SendSegments::new(mappings, owner, most, window, self.is_inline(options)) }
    }

    /// Returns how many of `mappings` a write takes before the message, if there is one.
    #[inline(always)]
    fn check_write(&self, options: &SendOptions, mappings: &Mappings) -> Result<Option<usize>> {
        let Some(remote) = &options.after_write else {
            return Ok(None);
        };
        // Unsignalled sends can take half the depth until another request follows.
        let fits = self.qp.qp_type == QpType::Rc && self.qp.shape.send_depth >= 3;
        if !fits || options.write_to.is_some() {
            return Err(EINVAL);
        }
        mappings.count_up_to(remote.len).map(Some)
    }

    /// Posts `message` with `len` bytes of `sges`, after a write of the first `written` if `options` have
    /// one. Calls `close` if the driver takes only a part.
    ///
    /// # Safety
    ///
    /// They were checked for this queue pair. On success, `place` keeps all that they name.
    #[inline(always)]
    unsafe fn post_message(
        &self,
        options: &SendOptions,
        message: &mut Message,
        (sges, written, len): (&[bindings::ib_sge], usize, u32),
        place: &Place<'_>,
        close: impl FnOnce(),
    ) -> Result<Proof> {
        self.check_ready(Side::Send)?;
        self.fence(
            message,
            options,
            place.read_keys,
            options.after_write.is_some(),
        )?;
        let signals_all = self.qp.shape.signals_all;
        let (signalled, proof) = match options.unsignalled && place.may_be_unsignalled {
            true if !signals_all => (false, Proof::Successor),
            _ => (true, Proof::Completion),
        };
        let (data, rest) = sges.split_at_checked(written).ok_or(EINVAL)?;
        let cqe = self.cqe(Side::Send, Target::Slot(place.slot))?;
        let mut first = message.finish(rest, cqe, signalled);
        let mut write;
        if let Some(remote) = &options.after_write {
            write = rdma(bindings::ib_wr_opcode_IB_WR_RDMA_WRITE, data, remote);
            report_to(
                &mut write.wr,
                self.cqe(Side::Send, Target::Link)?,
                signals_all,
            );
            write.wr.next = first;
            first = (&raw mut write).cast();
        }
        let is_trailed = self.needs_trailer(len);
        let posted = match is_trailed {
            // SAFETY: The caller vouches for the requests, which report to our entries.
            false => unsafe { self.post_chain(first) },
            // SAFETY: Likewise, and they are borrowed mutably.
            true => unsafe { self.post_with_trailer(first) },
        };
        match posted {
            Ok(()) => Ok(proof),
            Err(refusal) if refusal.is_partial && (is_trailed || options.after_write.is_some()) => {
                close();
                Ok(Proof::Successor)
            }
            Err(refusal) => Err(refusal.error),
        }
    }
}

impl<H: Handler> Qp<H> {
    /// Posts a receive, as `ib_post_recv` does. [`Handler::received`] gets the buffer back.
    ///
    /// Fails with `ENOBUFS` if the queue is full, with `EFAULT` if the buffer is unfit for DMA, with
    /// `EINVAL` before [`QpState::Init`] or with an [`Srq`], or with the error of the buffer's
    /// [`RecvSegments`] or of the driver.
    pub fn post_recv(&self, buffer: H::RecvBuffer) -> Result<(), PostError<H::RecvBuffer>> {
        let (open, queues) = match self.enter() {
            Ok(_) if self.inner.shape.has_srq => return PostError::of(EINVAL, buffer),
            Ok(entered) => entered,
            Err(error) => return PostError::of(error, buffer),
        };
        // SAFETY: The entries are mapped for this device, and the queue keeps them in that slot.
        let post = |slot, sges: &_| unsafe { open.post_recv(slot, sges) };
        // SAFETY: The queue pair keeps its device until its queues are empty.
        unsafe { queues.recvs.post(open.device, open.lkey(), buffer, post) }
    }

    /// Posts a buffer or a [`SendRequest`], as `ib_post_send` does. [`Handler::sent`] gets the
    /// buffer back.
    ///
    /// Fails with `EINVAL` if the range is not within the buffer, if a datagram has no address
    /// handle of this protection domain or if a connected send has one, and before [`QpState::Rts`].
    /// Fails with `EMSGSIZE` for a datagram above the port's MTU, and otherwise as
    /// [`Self::post_recv`] does.
    #[inline]
    pub fn post_send(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let SendRequest {
            buffer,
            mut options,
        } = request.into();
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return PostError::of(error, buffer),
        };
        // SAFETY: They drop here, and what is kept of them when the queue is emptied.
        let mut mappings = unsafe { open.mappings(DMA_TO_DEVICE) };
        // SAFETY: Only `buffer` is lent to the segments. After a failure the mappings drop here, and
        // otherwise a slot keeps it untouched until what is kept of them has dropped.
        let mut segments =
            unsafe { open.segments(&mut mappings, Whereabouts::of(&buffer), &options) };
        let listed = buffer.send_segments(&mut segments);
        let listed = listed.and(segments.finish());
        let written = match listed.and(open.check_write(&options, &mappings)) {
            Ok(written) => written,
            Err(error) => return PostError::of(error, buffer),
        };
        let len = mappings.len() - options.after_write.map_or(0, |remote| remote.len);
        let mut message = match open.message(&options, len) {
            Ok(message) => message,
            Err(error) => return PostError::of(error, buffer),
        };
        let close = || self.inner.as_arc_borrow().close();
        let weight = 1 + u8::from(written.is_some());
        let posted = queues.sends.post((Kind::Send, buffer), weight, |place| {
            let sges = (mappings.sges(), written.unwrap_or(0), len);
            // SAFETY: They were checked above, and the place gets all that they name.
            let proof = unsafe { open.post_message(&options, &mut message, sges, &place, close) }?;
            mappings.keep(&mut place.aids.mappings);
            if let Some(to) = options.destination.take() {
                place.aids.ah = Some(to.ah);
            }
            Ok(proof)
        });
        posted.or_else(|(error, (_, buffer))| PostError::of(error, buffer))
    }

    /// Returns what the send queue can take now. Other tasks may post meanwhile.
    pub fn send_room(&self) -> Result<Room> {
        Ok(self.enter()?.1.sends.room())
    }

    /// Waits until the send queue can take `requests`, of which `transfers` are such.
    ///
    /// Nothing is set aside. Up to half the depth can be taken by unsignalled sends that wait for a
    /// successor, so ask for no more than the other half then. A handler that must not wait has [`Handler::send_room`].
    ///
    /// Sleeps. Fails with `ETIMEDOUT`, with `EINTR` after a signal, with `EINVAL` for a timeout that
    /// is not positive or more than the queue holds, and with `EDEADLK` in a handler on one of the
    /// queue pair's completion queues.
    pub fn wait_for_room(&self, requests: u32, transfers: u32, timeout: Delta) -> Result {
        might_sleep();
        let timeout = millis(timeout)?;
        let (open, queues) = self.enter()?;
        if requests.max(transfers) > open.qp.shape.send_depth
            || transfers > open.qp.shape.transfers.count
        {
            return Err(EINVAL);
        }
        let in_callback = open.qp.in_callback();
        queues.sends.wait(timeout, |room| {
            if open.qp.is_closing() {
                Some(Err(ESHUTDOWN))
            } else if room.requests >= requests && room.transfers >= transfers {
                Some(Ok(()))
            } else {
                in_callback.then_some(Err(EDEADLK))
            }
        })
    }
}
