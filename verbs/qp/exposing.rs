// SPDX-License-Identifier: GPL-2.0

//! The calls of a pool of regions that post to a queue pair. Each works in any context.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    inner::QpInner, //
    *,
};

impl<H: ExposureHandler> MrPool<H> {
    /// Fails with `EINVAL` unless `qp` was made with this pool.
    #[inline(always)]
    fn carrier<'a, Q: Handler>(&self, qp: &'a Qp<Q>) -> Result<Carrier<'a, Arc<QpInner>>> {
        let owner = &*qp.inner;
        let is_ours = owner
            .regions
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(it, &self.regions));
        // INVARIANT: They are all that queue pair's, and its pool was just checked.
        is_ours
            .then_some(Carrier {
                owner,
                sends: &owner.sends,
                dma: &owner.dma,
                serial: owner.serial,
            })
            .ok_or(EINVAL)
    }

    /// Takes `buffer` and lets peers reach a list of it, as `ib_map_mr_sg` and `IB_WR_REG_MR` do.
    ///
    /// `list` picks the memory, as in `|request| request.data.list(0..len)`. The registration is a
    /// request on `qp`, so a send that follows it there can carry [`Exposure::remote`]. Should it fail, so
    /// does that send. For memory that serves one message and its answer, use [`Self::post_command`].
    ///
    /// Peers get a copy, from an atomic allocation, where [`SgList`] says so, and on siw if they may
    /// read. Before Linux 7.3.8, siw lets them read anything. So there, memory that they may only write
    /// is replaced by a copy that starts as zeros, also where they write nothing.
    ///
    /// Fails with:
    ///
    /// - `EBUSY` while no place is free, and `ENOBUFS` while the send queue is full,
    /// - `EMSGSIZE` if the list has more entries or bytes than a region,
    /// - `EINVAL` if `qp` was not made with this pool or is not ready to send, or if the list is empty,
    /// - `EFAULT` if it lies in `buffer` itself,
    /// - `ESHUTDOWN` once the pool or the queue pair is closed,
    /// - or the error of `list` or of the driver.
    pub fn expose<Q: Handler>(
        &self,
        qp: &Qp<Q>,
        buffer: H::Buffer,
        access: Access,
        list: impl for<'a> FnOnce(&'a mut H::Buffer) -> Result<SgList<'a>>,
    ) -> Result<Exposure<H>, PostError<H::Buffer>> {
        let mut remote = RemoteBuffer {
            address: 0,
            key: 0,
            len: 0,
        };
        let index = self.lend(qp, None, buffer.into(), |buffer, exposer, _| {
            remote = exposer.expose(list(buffer)?, access)?;
            Ok(())
        })?;
        Ok(Exposure {
            pool: self.clone(),
            index: Some(index),
            qp: qp.inner.serial,
            remote,
        })
    }

    /// Posts a *command*: a message that awaits an answer, after the registrations of the memory that it
    /// names. That is one call of the driver.
    ///
    /// `tag` is the number of the pool's place that keeps the buffer, such as a block request's tag.
    /// `parts` exposes any of the buffer's memory or none, writes what [`Exposer::expose`] returns into
    /// the message, and adds that to the segments. The options of the request are those of the send.
    ///
    /// [`ExposureHandler::returned`] gets the buffer once, when the send has completed, [`Self::answer`]
    /// has been called, and no peer can reach the memory any more. If the send fails, or the queue pair
    /// or the pool is closed, it gets the buffer without an answer.
    ///
    /// A refusal gives the buffer back at once. It is `EBUSY` while the place is in use, and `EINVAL` if
    /// there is no such place or the command has more requests than the send depth. The other errors are
    /// those of [`Self::expose`] and [`Qp::post_send`].
    #[inline]
    pub fn post_command<Q: Handler>(
        &self,
        qp: &Qp<Q>,
        tag: u32,
        request: impl Into<SendRequest<H::Buffer>>,
        parts: impl for<'a> FnOnce(&'a mut H::Buffer, &mut Exposer<'a>, &mut SendSegments<'a>) -> Result,
    ) -> Result<(), PostError<H::Buffer>> {
        self.lend(qp, Some(tag), request.into(), parts).map(drop)
    }

    /// Without a tag, `parts` exposes something if it succeeds.
    #[inline(always)]
    fn lend<Q: Handler>(
        &self,
        qp: &Qp<Q>,
        tag: Option<u32>,
        request: SendRequest<H::Buffer>,
        parts: impl for<'a> FnOnce(&'a mut H::Buffer, &mut Exposer<'a>, &mut SendSegments<'a>) -> Result,
    ) -> Result<u32, PostError<H::Buffer>> {
        match self.carrier(qp) {
            // SAFETY: By the type invariants the storage is for this buffer, and `expose` exposes a list.
            Ok(carrier) => unsafe { self.regions.lend(&carrier, tag, request, parts) },
            Err(error) => Err(PostError {
                error,
                buffer: request.buffer,
            }),
        }
    }

    /// Says that the peer has answered the command `tag`, and invalidates what the peer has not.
    ///
    /// `record` is the place to keep the answer. It is called first, and only for the one answer that
    /// counts, and the buffer does not come back before it has returned. That can be inside this call,
    /// on any transport, so hold no lock that [`ExposureHandler::returned`] takes.
    ///
    /// Fails with `ENOENT` unless `qp` has a command of that tag which awaits its answer. So a tag from
    /// the peer needs no check, and a second answer changes nothing.
    #[inline]
    pub fn answer<Q: Handler, R>(
        &self,
        qp: &Qp<Q>,
        tag: u32,
        record: impl FnOnce() -> R,
    ) -> Result<R> {
        let carrier = self.carrier(qp).map_err(|_| ENOENT)?;
        carrier
            .owner
            .answer(
                #[inline(always)]
                || {
                    self.regions
                        .give_up(&carrier, tag, mr::Input::Answer, record)
                },
            )
            .ok_or(ENOENT)
    }
}

impl<H: ExposureHandler> Exposure<H> {
    /// Ends the exposure, as `IB_WR_LOCAL_INV` on `qp` does. Nothing is posted if the peer's
    /// [`SendRequest::invalidate`] has done that, on a queue pair with one completion queue.
    ///
    /// [`ExposureHandler::returned`] gets the buffer, and never inside this call. If `qp` is not the one
    /// that exposed it, is full or fails, or if the device has no invalidation that ends an access, this
    /// works as a drop does.
    pub fn invalidate<Q: Handler>(mut self, qp: &Qp<Q>) {
        let carrier = self.pool.carrier(qp).ok().filter(|it| it.serial == self.qp);
        if let Some((carrier, index)) = carrier.and_then(|it| Some((it, self.index.take()?))) {
            self.pool
                .regions
                .give_up(&carrier, index, mr::Input::Invalidate, || ());
        }
    }
}
