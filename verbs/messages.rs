// SPDX-License-Identifier: GPL-2.0

//! Sends and receives on a queue pair, and the room for them.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    buffer::SendOptions,
    mapping::Whereabouts,
    qp_inner::{
        Open,
        Side,
        Target, //
    },
    send_queue::{
        Kind,
        Lent,
        Proof, //
    },
    *, //
};
use crate::sys::wait::millis;
use kernel::{
    prelude::*,
    task::might_sleep,
    time::Delta, //
};

impl Open<'_> {
    /// # Safety
    ///
    /// Only bytes of the value at `owner` are borrowed for `'a`. Nothing uses or drops that value
    /// until the mappings have dropped, which is before the queue pair is released.
    #[inline]
    pub(super) unsafe fn segments<'a>(
        &self,
        owner: Whereabouts,
        options: &SendOptions,
    ) -> SendSegments<'a> {
        let (most, window) = (self.qp.shape.send_sges, options.range.clone());
        // SAFETY: The caller vouches for the borrows, and the queue pair keeps the device.
        unsafe { SendSegments::new(self.device, owner, most, window, self.is_inline(options)) }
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
        let post = |slot, sges| unsafe { open.post_recv(slot, sges) };
        // SAFETY: The queue pair keeps its device until its queues are empty.
        unsafe { queues.recvs.post(open.device, open.lkey(), buffer, post) }
    }

    /// Posts a buffer or a [`SendRequest`], as `ib_post_send` does. [`Handler::sent`] gets the
    /// buffer back.
    ///
    /// Fails with `EINVAL` if the range is not within the buffer, if a datagram has no address
    /// handle of this protection domain or if a connected send has one, and otherwise as
    /// [`Self::post_recv`] does. Drivers refuse sends before [`QpState::Rts`].
    pub fn post_send(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let SendRequest { buffer, options } = request.into();
        let (open, queues) = match self.enter() {
            Ok(entered) => entered,
            Err(error) => return PostError::of(error, buffer),
        };
        let mapped = (|| {
            // SAFETY: Only `buffer` is lent to the segments. After a failure they drop here, and
            // otherwise a `Lent` keeps it untouched until the mappings have dropped.
            let mut segments = unsafe { open.segments(Whereabouts::of(&buffer), &options) };
            buffer.send_segments(&mut segments)?;
            let mappings = segments.finish()?;
            Ok((open.message(&options, mappings.len())?, mappings))
        })();
        let (mut message, mappings) = match mapped {
            Ok(mapped) => mapped,
            Err(error) => return PostError::of(error, buffer),
        };
        let mut sges = mappings.sges(open.lkey());
        let lent = Lent {
            kind: Kind::Send,
            transfer: None,
            _message: Some(mappings),
            _ah: options.destination.map(|to| to.ah),
            buffer,
        };
        let unsignalled = options.unsignalled && !open.qp.shape.signals_all;
        let posted = queues.sends.post(lent, |_, slot, may_be_unsignalled| {
            open.check_ready()?;
            let signalled = !(unsignalled && may_be_unsignalled);
            let cqe = open.cqe(Side::Send, Target::Slot(slot))?;
            // SAFETY: The request was checked for this queue pair, and the slot keeps its bytes and
            // its address handle.
            unsafe { open.post_chain(message.finish(&mut sges, cqe, signalled)) }?;
            Ok(match signalled {
                true => Proof::Completion,
                false => Proof::Successor,
            })
        });
        posted.or_else(|(error, lent)| PostError::of(error, queues.sends.reclaim(lent)))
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
        if requests.max(transfers) > queues.sends.occupancy().depth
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
