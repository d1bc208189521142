// SPDX-License-Identifier: GPL-2.0

//! The calls that post to a queue pair. Each works in any context, and on every transport.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    state::Side, //
    *,
};

impl<H: Handler> Qp<H> {
    /// Posts a receive, as `ib_post_recv` does. [`Handler::received`] gets the buffer back.
    ///
    /// Fails with `ENOBUFS` if the queue is full, with `EFAULT` if the buffer is unfit for DMA, with
    /// `EINVAL` before [`QpState::Init`] or with an [`Srq`], or with the error of the buffer's
    /// [`RecvSegments`] or of the driver.
    #[inline]
    pub fn post_recv(&self, buffer: H::RecvBuffer) -> Result<(), PostError<H::RecvBuffer>> {
        let qp = &**self.inner;
        let admit = || {
            qp.admit_to(Side::Recv)
                .and_then(|raw| (!qp.sends.caps.has_srq).then_some(raw).ok_or(EINVAL))
        };
        // SAFETY: The queue pair is valid while it is admitted, and its slot keeps what the request names.
        let post = |raw, wr: &_| unsafe { post_recv(raw, wr) }.0;
        // SAFETY: By the type invariants the slots are for this buffer. By those of `QueuePair`, the
        // `ib_qp` and the slots stay until the lock has been free after the close.
        unsafe { qp.recvs.post(&qp.dma, buffer, admit, post) }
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
    ) -> Result<(), PostError<H::SendBuffer>>
    where
        H::SendBuffer: SendBuffer,
    {
        // SAFETY: Both are this queue's, whose slots are for this buffer by the type invariants.
        unsafe {
            self.inner
                .sends
                .post_send(&*self.inner, &self.inner.dma, request.into())
        }
    }

    /// Fills a list of a buffer from the peer's memory, as `rdma_rw_ctx_init` and `rdma_rw_ctx_post`
    /// do. [`Handler::read_done`] gets the buffer back.
    ///
    /// `list` picks the memory, as in `|request| request.data.list(0..len)`, and so the length. `remote`
    /// is a [`RemoteBuffer`], or several that are read in turn: see [`Transfers::remotes`]. However many
    /// work requests that takes, they are one post with one completion.
    ///
    /// The list is registered where the transport needs that. On siw the peer gets a copy to fill if the
    /// protection domain has another queue pair, or if the completion queue is not polled from a
    /// workqueue. After a failure the list has any bytes.
    ///
    /// Fails with:
    ///
    /// - `EOPNOTSUPP` if the connection's [`initiator_depth`] is 0,
    /// - `ENOBUFS` while there is no [`Room`] for a transfer,
    /// - `EMSGSIZE` if the list is longer than `remote`, or either is more than the [`Transfers`] allow,
    /// - `EINVAL` without [`QpInit::transfers`], or if the list is empty,
    /// - `EFAULT` if it lies in the buffer itself,
    /// - `ENOMEM` if there is no memory for a copy: see [`SendRequest::flags`],
    /// - or the error of `list` or of the driver.
    ///
    /// If the driver takes only a part of the work requests, this succeeds and closes the queue
    /// pair. A read that fails on iWARP closes it too, and comes back once it is destroyed.
    ///
    /// [`initiator_depth`]: crate::cm::ConnParams::initiator_depth
    #[inline]
    pub fn post_read(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
        remote: impl AsRef<[RemoteBuffer]>,
        list: impl for<'a> FnOnce(&'a mut H::SendBuffer) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let may_read = self.inner.state.get().may_read();
        self.transfer(
            Kind::Read,
            request.into(),
            remote.as_ref(),
            #[inline(always)]
            |it, _| match may_read {
                true => list(it),
                false => Err(EOPNOTSUPP),
            },
        )
    }

    /// Puts a list of a buffer into the peer's memory. [`Handler::write_done`] gets the buffer back.
    ///
    /// The peer is not told, unless the request has an [immediate](SendRequest::immediate). Otherwise as
    /// [`Self::post_read`], and with any `initiator_depth`.
    #[inline]
    pub fn post_write(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
        remote: impl AsRef<[RemoteBuffer]>,
        list: impl for<'a> FnOnce(&'a mut H::SendBuffer) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        self.transfer(
            Kind::Write,
            request.into(),
            remote.as_ref(),
            #[inline(always)]
            |it, _| list(it),
        )
    }

    /// As [`Self::post_write`] and then [`Self::post_send`], in one call of the driver and with one
    /// completion at most. [`Handler::sent`] gets the buffer back.
    ///
    /// `parts` adds the message to the segments, and returns the list to write. The peer has those
    /// bytes when it gets the message. The options of the request are those of the send.
    #[inline]
    pub fn post_write_and_send(
        &self,
        request: impl Into<SendRequest<H::SendBuffer>>,
        remote: impl AsRef<[RemoteBuffer]>,
        parts: impl for<'a> FnOnce(&'a mut H::SendBuffer, &mut SendSegments<'a>) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        self.transfer(Kind::Send, request.into(), remote.as_ref(), parts)
    }

    #[inline(always)]
    fn transfer(
        &self,
        kind: Kind,
        request: SendRequest<H::SendBuffer>,
        remotes: &[RemoteBuffer],
        parts: impl for<'a> FnOnce(&'a mut H::SendBuffer, &mut SendSegments<'a>) -> Result<SgList<'a>>,
    ) -> Result<(), PostError<H::SendBuffer>> {
        let qp = &*self.inner;
        // SAFETY: Both are this queue's, whose slots are for this buffer by the type invariants.
        unsafe {
            qp.sends
                .post_transfer((qp, &qp.dma), kind, request, remotes, parts)
        }
    }

    /// Returns what the send queue can take now. Other tasks may post meanwhile.
    pub fn send_room(&self) -> Result<Room> {
        (!self.inner.is_closing())
            .then(|| self.inner.sends.room())
            .ok_or(ESHUTDOWN)
    }

    /// Waits until the send queue can take `requests`, of which `transfers` are such.
    ///
    /// Nothing is set aside. Up to half of each can be taken by unsignalled requests that wait for a
    /// successor, so ask for no more than the other half then. A handler that must not wait has
    /// [`Handler::send_room`].
    ///
    /// Sleeps. Fails with `ETIMEDOUT`, with `EINTR` after a signal, with `EINVAL` for a timeout that
    /// is not positive or more than the queue holds, and with `EDEADLK` in a handler on one of the
    /// queue pair's completion queues.
    pub fn wait_for_room(&self, requests: u32, transfers: u32, timeout: Delta) -> Result {
        might_sleep();
        let (timeout, qp) = (millis(timeout)?, self.inner.enter()?);
        let (qp, caps) = (qp.qp, &qp.qp.sends.caps);
        if requests.max(transfers) > caps.send_depth || transfers > caps.transfers.count {
            return Err(EINVAL);
        }
        let in_callback = qp.in_callback();
        qp.sends.wait(timeout, |room| {
            if qp.is_closing() {
                Some(Err(ESHUTDOWN))
            } else if room.requests >= requests && room.transfers >= transfers {
                Some(Ok(()))
            } else {
                in_callback.then_some(Err(EDEADLK))
            }
        })
    }
}
