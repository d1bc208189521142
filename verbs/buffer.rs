// SPDX-License-Identifier: GPL-2.0

//! What is posted to a queue pair.

use super::{
    Ah,
    DmaBuffer,
    Pages,
    RecvSegments,
    RemoteBuffer,
    SendSegments, //
};
use core::ops::Range;
use kernel::{
    fmt,
    prelude::*,
    sync::Arc, //
};

/// A value that owns bytes to be sent, such as a command with its context.
///
/// The bytes must come from `kmalloc` or the page allocator, as for `ib_dma_map_single`, and lie
/// behind a pointer rather than in the value itself. Posting anything else fails with `EFAULT`.
pub trait SendBuffer: Send + 'static {
    /// Returns the bytes. Only the default [`Self::send_segments`] calls this.
    fn bytes(&self) -> &[u8];

    /// Lists the segments of the message. Called once, in the context of [`Qp::post_send`].
    ///
    /// Override it to send several, or a [`DmaBuffer`] without mapping it again.
    ///
    /// [`Qp::post_send`]: super::Qp::post_send
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push(self.bytes())
    }
}

/// A value that owns room for a message.
///
/// The rules of [`SendBuffer`] apply.
pub trait RecvBuffer: Send + 'static {
    /// Returns the room. Only the default [`Self::recv_segments`] calls this.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Lists the segments of the room. Called once, in the context of [`Qp::post_recv`].
    ///
    /// Override it to receive into several, or into a [`DmaBuffer`] without mapping it again.
    ///
    /// [`Qp::post_recv`]: super::Qp::post_recv
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push(self.bytes_mut())
    }
}

impl SendBuffer for KVec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl RecvBuffer for KVec<u8> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl SendBuffer for DmaBuffer {
    fn bytes(&self) -> &[u8] {
        self
    }

    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push_mapped(self, 0..self.len())
    }
}

impl RecvBuffer for DmaBuffer {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }

    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push_mapped(self)
    }
}

/// Each page is a segment, and `bytes` is empty.
impl SendBuffer for Pages {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        self.chunks(0..self.len())?
            .try_for_each(|chunk| segments.push(chunk))
    }
}

/// Each page is a segment, and `bytes_mut` is empty.
impl RecvBuffer for Pages {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut []
    }

    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        self.chunks_mut(0..self.len())?
            .try_for_each(|chunk| segments.push(chunk))
    }
}

/// One message can be in flight on many queue pairs.
impl<T: SendBuffer + Sync> SendBuffer for Arc<T> {
    fn bytes(&self) -> &[u8] {
        T::bytes(self)
    }

    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        T::send_segments(self, segments)
    }
}

#[derive(Default)]
pub(super) struct SendOptions {
    pub(super) range: Option<Range<usize>>,
    pub(super) immediate: Option<u32>,
    pub(super) invalidate: Option<u32>,
    pub(super) write_to: Option<RemoteBuffer>,
    pub(super) after_write: Option<RemoteBuffer>,
    pub(super) solicited: bool,
    pub(super) inline: bool,
    pub(super) unsignalled: bool,
    pub(super) destination: Option<Destination>,
}

pub(super) struct Destination {
    pub(super) ah: Ah,
    pub(super) qp_num: u32,
    pub(super) qkey: u32,
}

/// A buffer and how to send it, as `struct ib_send_wr`, `ib_ud_wr` and `ib_rdma_wr`.
///
/// Its methods work in any context.
#[must_use]
pub struct SendRequest<B> {
    pub(super) buffer: B,
    pub(super) options: SendOptions,
}

impl<B: SendBuffer> SendRequest<B> {
    /// Describes a send of the whole of `buffer`, as `IB_WR_SEND`.
    pub fn new(buffer: B) -> Self {
        Self {
            buffer,
            options: SendOptions::default(),
        }
    }

    /// Sends only these bytes of the buffer, counted through all its segments.
    pub fn range(mut self, range: Range<usize>) -> Self {
        self.options.range = Some(range);
        self
    }

    /// Adds a number to the peer's completion, as `IB_WR_SEND_WITH_IMM`.
    ///
    /// The post fails with `EINVAL` on a device that cannot carry it. siw carries none, and most
    /// iWARP adapters carry one only with [`Self::write_to`].
    pub fn immediate(mut self, value: u32) -> Self {
        self.options.immediate = Some(value);
        self
    }

    /// Ends the peer's exposure with this key as the message arrives, as `IB_WR_SEND_WITH_INV`.
    ///
    /// If this queue pair is still reading through that key, the message waits for its reads. Where
    /// it cannot, on siw and after a write on cxgb4, the post fails with `ENOBUFS` until they are over.
    /// [`Handler::send_room`](super::Handler::send_room) tells when to try again, and `wait_for_room`
    /// does not.
    ///
    /// The post fails with `EINVAL` for a datagram and with [`Self::immediate`] or
    /// [`Self::write_to`], and with `EOPNOTSUPP` without [`Capability::MemoryManagement`].
    ///
    /// [`Capability::MemoryManagement`]: super::Capability::MemoryManagement
    pub fn invalidate(mut self, key: u32) -> Self {
        self.options.invalidate = Some(key);
        self
    }

    /// Puts the bytes at the start of `remote` and not in a receive, as `IB_WR_RDMA_WRITE`.
    ///
    /// The peer hears of it only with [`Self::immediate`], which uses up one of its receives:
    /// `IB_WR_RDMA_WRITE_WITH_IMM`. The post fails with `EMSGSIZE` if `remote` is too short, and
    /// with `EINVAL` for a datagram. [`Qp::post_write`](super::Qp::post_write) takes more pages.
    pub fn write_to(mut self, remote: RemoteBuffer) -> Self {
        self.options.write_to = Some(remote);
        self
    }

    /// Fills `remote` with the first bytes, and sends the rest. That is an `IB_WR_RDMA_WRITE` and a
    /// send in one call of the driver, with one completion at most.
    ///
    /// The peer has those bytes when it gets the message. The pair takes two of the send depth, and
    /// is never inline. [`Qp::post_write_and_send`](super::Qp::post_write_and_send) takes more pages.
    ///
    /// The post fails with `EINVAL` unless a segment ends with the length of `remote`, below a send
    /// depth of 3, for a datagram and with [`Self::write_to`]. If the driver takes only the write,
    /// it succeeds and closes the queue pair.
    pub fn after_write(mut self, remote: RemoteBuffer) -> Self {
        self.options.after_write = Some(remote);
        self
    }

    /// Has the driver copy the bytes into the request, as `IB_SEND_INLINE`, so nothing is mapped.
    ///
    /// The post fails with `EMSGSIZE` beyond [`QpInit::inline_size`](super::QpInit::inline_size).
    /// A datagram is an ordinary send all the same, as is any on a driver like mlx4 that has none.
    pub fn inline(mut self) -> Self {
        self.options.inline = true;
        self
    }

    /// Spares the device a completion, by leaving `IB_SEND_SIGNALED` out.
    ///
    /// The buffer then comes back just before that of the next signalled request, or at the close.
    /// It counts as flushed if that one fails. So that the queue cannot fill up for good, a request
    /// is signalled all the same after half a depth of unsignalled ones. So are datagrams, and all
    /// on siw, which goes on reading the pages of an unsignalled send.
    pub fn unsignalled(mut self) -> Self {
        self.options.unsignalled = true;
        self
    }

    /// Sets `IB_SEND_SOLICITED`.
    pub fn solicited(mut self) -> Self {
        self.options.solicited = true;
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

impl<B: SendBuffer> From<B> for SendRequest<B> {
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

impl<B> PostError<B> {
    pub(super) fn of<T>(error: Error, buffer: B) -> Result<T, Self> {
        Err(Self { error, buffer })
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
