// SPDX-License-Identifier: GPL-2.0

//! What a value must say of itself to be sent or received into.

use super::*;

/// A value that owns bytes to be sent, such as a command with its context.
///
/// The bytes must come from `kmalloc` or the page allocator, as for `ib_dma_map_single`, and lie
/// behind a pointer rather than in the value itself. Posting anything else fails with `EFAULT`.
pub trait SendBuffer: Send + 'static {
    /// Lists the segments of the message. It is called once for each post, in the poster's context.
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result;
}

/// A value that owns room for a message. The rules of [`SendBuffer`] apply.
pub trait RecvBuffer: Send + 'static {
    /// Lists the segments of the room. It is called once for each post, in the poster's context.
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result;
}

/// A request that is prepared once, and then posted again and again.
///
/// It has a message, pages for data, and a context of the consumer's. [`Request::new`] does all that
/// can sleep: it allocates both kinds of memory, and maps them. A post then only writes the work
/// request, and works in any context. It can be sent and received into, and its data can be read
/// into, written and exposed. Between posts every field is the consumer's to use or to replace.
///
/// A consumer with other needs makes a type of its own from the same parts, at the same cost.
#[non_exhaustive]
pub struct Request<T = ()> {
    /// What a send carries, or a receive fills.
    pub message: DmaBuffer,
    /// What a read fills, a write carries, or an exposure offers.
    pub data: Pages,
    /// Whatever else belongs to the request.
    pub context: T,
}

impl<T> Request<T> {
    /// Prepares a request for `device`, with zeros in both lengths. The data can be empty.
    ///
    /// Sleeps. Fails as [`DmaBuffer::new`] does.
    #[track_caller]
    pub fn new(
        device: &Device,
        message_len: usize,
        data_len: usize,
        context: T,
    ) -> Result<KBox<Self>> {
        let this = Self {
            message: DmaBuffer::new(device, KVec::from_elem(0, message_len, GFP_KERNEL)?)?,
            data: Pages::mapped(device, data_len, GFP_KERNEL)?,
            context,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }
}

impl SendBuffer for KVec<u8> {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push(self)
    }
}

impl RecvBuffer for KVec<u8> {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push(self)
    }
}

impl SendBuffer for DmaBuffer {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push_mapped(self, 0..self.len())
    }
}

impl RecvBuffer for DmaBuffer {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push_mapped(self)
    }
}

/// Each page is a segment.
impl SendBuffer for Pages {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push_pages(self)
    }
}

impl RecvBuffer for Pages {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push_pages(self)
    }
}

impl<T: Send + 'static> SendBuffer for Request<T> {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        self.message.send_segments(segments)
    }
}

impl<T: Send + 'static> RecvBuffer for Request<T> {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        self.message.recv_segments(segments)
    }
}

impl<T: SendBuffer> SendBuffer for KBox<T> {
    #[inline(always)]
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        T::send_segments(self, segments)
    }
}

impl<T: RecvBuffer> RecvBuffer for KBox<T> {
    #[inline(always)]
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        T::recv_segments(self, segments)
    }
}

/// One message can be in flight on many queue pairs.
impl<T: SendBuffer + Sync> SendBuffer for Arc<T> {
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        T::send_segments(self, segments)
    }
}
