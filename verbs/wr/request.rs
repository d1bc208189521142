// SPDX-License-Identifier: GPL-2.0

//! What a consumer says of a request beside its buffer, and how it gets that buffer back at a refusal.

use super::*;

pub(crate) struct SendOptions {
    pub(super) range: Option<Range<usize>>,
    pub(super) immediate: Option<u32>,
    pub(super) invalidate: Option<u32>,
    pub(super) solicited: bool,
    pub(super) inline: bool,
    pub(super) unsignalled: bool,
    pub(crate) flags: Flags,
    pub(super) destination: Option<Destination>,
}

pub(super) struct Destination {
    pub(super) ah: Ah,
    pub(super) qp_num: u32,
    pub(super) qkey: u32,
}

/// A buffer and how to post it to a send queue, as `struct ib_send_wr` and `ib_ud_wr`.
///
/// Each call that posts there takes one of these, or a buffer alone. It fails with `EINVAL` for an
/// option that needs a message if it has none. The methods work in any context.
#[must_use]
pub struct SendRequest<B> {
    pub(crate) buffer: B,
    pub(crate) options: SendOptions,
}

impl<B> SendRequest<B> {
    /// Describes a request for the whole of `buffer`, which has a completion of its own.
    #[inline(always)]
    pub fn new(buffer: B) -> Self {
        let options = SendOptions {
            range: None,
            immediate: None,
            invalidate: None,
            solicited: false,
            inline: false,
            unsignalled: false,
            flags: GFP_ATOMIC,
            destination: None,
        };
        Self { buffer, options }
    }

    /// Sends only these bytes of the message, counted through all its segments.
    pub fn range(mut self, range: Range<usize>) -> Self {
        self.options.range = Some(range);
        self
    }

    /// Adds a number to the peer's completion, as `IB_WR_SEND_WITH_IMM`. A write with one uses up a
    /// receive of the peer's, as `IB_WR_RDMA_WRITE_WITH_IMM`.
    ///
    /// The post fails with `EINVAL` on a device that cannot carry it. siw carries none, and most
    /// iWARP adapters carry one only with a write.
    pub fn immediate(mut self, value: u32) -> Self {
        self.options.immediate = Some(value);
        self
    }

    /// Ends the peer's exposure with this key as the message arrives, as `IB_WR_SEND_WITH_INV`.
    ///
    /// If this queue pair is still reading through that key, the message waits for its reads. Where
    /// it cannot, on siw and after a write on cxgb4, the post fails with `ENOBUFS` until they are over.
    /// [`Handler::send_room`] tells when to try again, and `wait_for_room` does not.
    ///
    /// The post fails with `EINVAL` for a datagram and with [`Self::immediate`], and with `EOPNOTSUPP`
    /// without [`Capability::MemoryManagement`].
    ///
    /// [`Capability::MemoryManagement`]: crate::verbs::Capability::MemoryManagement
    /// [`Handler::send_room`]: crate::verbs::Handler::send_room
    pub fn invalidate(mut self, key: u32) -> Self {
        self.options.invalidate = Some(key);
        self
    }

    /// Has the driver copy the bytes into the request, as `IB_SEND_INLINE`, so nothing is mapped.
    ///
    /// The post fails with `EMSGSIZE` beyond [`QpInit::inline_size`](crate::verbs::QpInit::inline_size).
    /// A datagram is an ordinary send all the same, as is any on a driver like mlx4 that has none.
    pub fn inline(mut self) -> Self {
        self.options.inline = true;
        self
    }

    /// Spares the device a completion, by leaving `IB_SEND_SIGNALED` out.
    ///
    /// The buffer then comes back just before that of the next signalled request, or at the close.
    /// It counts as flushed if that one fails. So that the queue cannot fill up for good, a request
    /// is signalled all the same once unsignalled ones have half the depth, or half the transfers. So
    /// are reads, commands and datagrams, and all on siw, which goes on reading the pages of an
    /// unsignalled send.
    pub fn unsignalled(mut self) -> Self {
        self.options.unsignalled = true;
        self
    }

    /// Sets `IB_SEND_SOLICITED`.
    pub fn solicited(mut self) -> Self {
        self.options.solicited = true;
        self
    }

    /// Sets how memory is allocated where the device needs a copy of a list. The default is
    /// `GFP_ATOMIC`, which suits any context. A task is less likely to get `ENOMEM` with `GFP_KERNEL`.
    pub fn flags(mut self, flags: Flags) -> Self {
        self.options.flags = flags;
        self
    }

    /// Addresses a datagram. The request keeps `ah` alive until it completes.
    pub fn to(mut self, ah: &Ah, qp_num: u32, qkey: u32) -> Self {
        self.options.destination = Some(Destination {
            ah: ah.clone(),
            qp_num,
            qkey,
        });
        self
    }
}

impl<B> From<B> for SendRequest<B> {
    #[inline(always)]
    fn from(buffer: B) -> Self {
        Self::new(buffer)
    }
}

/// A refused work request, as the error and `bad_wr` of `ib_post_send`. No completion follows.
#[non_exhaustive]
pub struct PostError<B> {
    /// Why it was refused.
    pub error: Error,
    /// The buffer, untouched.
    pub buffer: B,
}

/// Calls `post` with the address of `buffer`. A success means that a slot has a copy of its bytes.
#[inline(always)]
pub(crate) fn lend<B, R>(
    buffer: B,
    post: impl FnOnce(*mut B) -> Result<R>,
) -> Result<R, PostError<B>> {
    let mut buffer = ManuallyDrop::new(buffer);
    match post(&mut *buffer) {
        Ok(posted) => Ok(posted),
        Err(error) => Err(PostError {
            error,
            buffer: ManuallyDrop::into_inner(buffer),
        }),
    }
}

/// Leaves the buffer out, so that it works for any.
impl<B> fmt::Debug for PostError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostError")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<B> From<PostError<B>> for Error {
    fn from(refused: PostError<B>) -> Self {
        refused.error
    }
}
