// SPDX-License-Identifier: GPL-2.0

//! The one kind of buffer, and the books that follow it.

use super::*;

/// What a case has left alive.
#[derive(Default)]
pub(crate) struct Books {
    pub(crate) jobs: Count,
    pub(crate) handlers: Count,
    /// How many jobs were dropped without having come back.
    pub(crate) lost: Count,
}

impl Books {
    /// Checks that every handler is dropped, and that every job came back before it was.
    pub(crate) fn balance(&self) -> Result {
        until(|| self.handlers.get() == 0)?;
        until(|| self.jobs.get() == 0)?;
        check!(self.lost.get() == 0);
        Ok(())
    }
}

impl Drop for Books {
    fn drop(&mut self) {
        pr_info!("at last: lost={}\n", self.lost);
    }
}

/// Its message is `head`, `mapped` and `tail` in turn, and its list is of `data`.
///
/// `inside`, or `large` if it has bytes, takes the place of `tail`.
pub(crate) struct Job {
    pub(crate) id: u32,
    pub(crate) head: KVec<u8>,
    pub(crate) mapped: Option<DmaBuffer>,
    pub(crate) tail: KVec<u8>,
    pub(crate) data: Pages,
    pub(crate) table: SgTable,
    pub(crate) large: KVVec<u8>,
    /// Bytes that move with the job, and so are unfit for a device.
    pub(crate) inside: Option<[u8; 8]>,
    is_lent: bool,
    books: Arc<Books>,
}

/// Returns the byte at `offset` of the pattern `seed`. It is never 0.
pub(crate) fn pattern(seed: u32, offset: usize) -> u8 {
    ((offset + offset / 251 + seed as usize) % 255) as u8 + 1
}

pub(crate) fn patterned(seed: u32, range: Range<usize>) -> Result<KVec<u8>> {
    let mut bytes = zeros(range.len())?;
    for (byte, offset) in bytes.iter_mut().zip(range) {
        *byte = pattern(seed, offset);
    }
    Ok(bytes)
}

impl Job {
    pub(crate) fn new(books: &Arc<Books>, message: usize, data: usize) -> Result<Self> {
        let (head, data) = (zeros(message)?, Pages::zeroed(data, GFP_KERNEL)?);
        let table = SgTable::new(0, GFP_KERNEL)?;
        books.jobs.up();
        Ok(Self {
            id: 0,
            head,
            mapped: None,
            tail: KVec::new(),
            data,
            table,
            large: KVVec::new(),
            inside: None,
            is_lent: false,
            books: books.clone(),
        })
    }

    /// Notes that it goes to the crate, which must then not drop it.
    pub(crate) fn lent(mut self) -> Self {
        self.is_lent = true;
        self
    }

    pub(crate) fn back(mut self) -> Self {
        self.is_lent = false;
        self
    }

    /// Gives `range` of the data the pattern `seed`.
    pub(crate) fn filled(mut self, seed: u32, range: Range<usize>) -> Result<Self> {
        for (offset, byte) in self.data.chunks_mut(range)?.flatten().enumerate() {
            *byte = pattern(seed, offset);
        }
        Ok(self)
    }

    /// Returns whether `range` of the data has the pattern `seed`, and the rest is zero.
    pub(crate) fn holds(&self, seed: u32, range: Range<usize>) -> bool {
        let expected = |at| match range.contains(&at) {
            true => pattern(seed, at - range.start),
            false => 0,
        };
        let bytes = self.data.chunks(0..self.data.len());
        bytes.is_ok_and(|it| it.flatten().enumerate().all(|(at, &b)| b == expected(at)))
    }

    /// Replaces its data with as many zeros that stay mapped for `device`.
    pub(crate) fn prepared(mut self, device: &Device) -> Result<Self> {
        self.data = Pages::mapped(device, self.data.len(), GFP_KERNEL)?;
        Ok(self)
    }

    /// Has all its data written, and its head sent.
    pub(crate) fn data_and_head<'a>(
        &'a mut self,
        message: &mut SendSegments<'a>,
    ) -> Result<SgList<'a>> {
        message.push(&self.head)?;
        self.data.list(0..self.data.len())
    }

    pub(crate) fn all(&mut self) -> Result<SgList<'_>> {
        self.data.list(0..self.data.len())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.books.lost.add(self.is_lent);
        self.books.jobs.down();
    }
}

impl SendBuffer for Job {
    fn send_segments<'a>(&'a self, segments: &mut SendSegments<'a>) -> Result {
        segments.push(&self.head)?;
        if let Some(mapped) = &self.mapped {
            mapped.send_segments(segments)?;
        }
        segments.push(match &self.inside {
            Some(inside) => inside,
            None if self.large.is_empty() => &self.tail,
            None => &self.large,
        })
    }
}

impl RecvBuffer for Job {
    fn recv_segments<'a>(&'a mut self, segments: &mut RecvSegments<'a>) -> Result {
        segments.push(&mut self.head)?;
        if let Some(mapped) = &mut self.mapped {
            mapped.recv_segments(segments)?;
        }
        segments.push(match &mut self.inside {
            Some(inside) => inside,
            None if self.large.is_empty() => &mut self.tail,
            None => &mut self.large,
        })
    }
}

/// Returns the error of a refused request, whose buffer has thereby come back.
pub(crate) fn refusal<T>(result: Result<T, PostError<Job>>) -> Option<Error> {
    let PostError { error, buffer, .. } = result.err()?;
    drop(buffer.back());
    Some(error)
}
