// SPDX-License-Identifier: GPL-2.0

//! What is posted to a queue pair.

use super::Ah;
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
    /// Returns the bytes. Called once, in the context of [`Qp::post_send`].
    ///
    /// [`Qp::post_send`]: super::Qp::post_send
    fn bytes(&self) -> &[u8];
}

/// A value that owns room for a message.
///
/// The rules of [`SendBuffer`] apply. Where DMA is not coherent, the bytes must also share no
/// cache line with other data, which holds for a whole allocation.
pub trait RecvBuffer: Send + 'static {
    /// Returns the room. Called once, in the context of [`Qp::post_recv`].
    ///
    /// [`Qp::post_recv`]: super::Qp::post_recv
    fn bytes_mut(&mut self) -> &mut [u8];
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

/// One message can be in flight on many queue pairs.
impl<T: SendBuffer + Sync> SendBuffer for Arc<T> {
    fn bytes(&self) -> &[u8] {
        T::bytes(self)
    }
}

#[derive(Default)]
pub(super) struct SendOptions {
    pub(super) range: Option<Range<usize>>,
    pub(super) immediate: Option<u32>,
    pub(super) solicited: bool,
    pub(super) destination: Option<Destination>,
}

pub(super) struct Destination {
    pub(super) ah: Ah,
    pub(super) qp_num: u32,
    pub(super) qkey: u32,
}

/// A buffer and how to send it, as `struct ib_send_wr` and `struct ib_ud_wr`.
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

    /// Sends only these bytes of the buffer.
    pub fn range(mut self, range: Range<usize>) -> Self {
        self.options.range = Some(range);
        self
    }

    /// Adds a number to the peer's completion, as `IB_WR_SEND_WITH_IMM`. On iWARP the post
    /// fails with `EINVAL`.
    pub fn immediate(mut self, value: u32) -> Self {
        self.options.immediate = Some(value);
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
