// SPDX-License-Identifier: GPL-2.0

//! How one end names its memory to the other.

use super::*;

/// Memory that its owner has exposed: the `remote_addr` and `rkey` of `struct ib_rdma_wr`.
///
/// A protocol carries these numbers in its own messages. They are only a claim, which the owner's
/// device checks at each access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// The address of the first byte, which has a meaning only with the key.
    pub address: u64,
    /// The key, `rkey`, which iWARP calls an STag.
    pub key: u32,
    /// The number of bytes.
    pub len: u32,
}

/// A read or a write takes one, or several.
impl AsRef<[Self]> for RemoteBuffer {
    #[inline(always)]
    fn as_ref(&self) -> &[Self] {
        core::slice::from_ref(self)
    }
}

impl RemoteBuffer {
    /// Returns `range` of it, or `EINVAL` if that is not within it. Any context.
    pub fn part(&self, range: Range<u32>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            return Err(EINVAL);
        }
        Ok(Self {
            address: self.address.checked_add(range.start.into()).ok_or(EINVAL)?,
            key: self.key,
            len: range.end - range.start,
        })
    }
}
