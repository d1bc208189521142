// SPDX-License-Identifier: GPL-2.0

//! A command's way from its capsule, through its data and the core, to its response.

use crate::{
    capsule::{
        self,
        Capsule,
        Data,
        Fault, //
    },
    link::{
        Link,
        Queue, //
    },
    nvmet::{
        self,
        spec::*, //
    },
    outbox::{
        self,
        Job, //
    },
    staging::{
        Purpose,
        Staging, //
    },
    wire::{
        CQE_LEN,
        SQE_LEN, //
    },
};
use core::ops::Range;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma_cm_rs::{
    device::Device,
    verbs::*, //
};

pub(crate) type Command = nvmet::Command<Link>;
pub(crate) type Request = nvmet::Request<Link>;

/// What a command needs besides the core's part.
pub(crate) struct Context {
    /// Until the core is done with it. With a shared receive queue it stays, and is the spare that
    /// the next command posts in the place of its own.
    pub(crate) capsule: Option<Capsule>,
    /// How many bytes the capsule had.
    pub(crate) received: usize,
    /// For a list that must have many entries.
    pieces: Option<KBox<SgTable>>,
    /// Data that is not in the capsule.
    pub(crate) staging: Staging,
    /// Where the host has that. It is empty if there is nothing to move.
    remote: RemoteBuffer,
    /// How many of its bytes have been moved.
    moved: u32,
    /// How many bytes of data it has, in the capsule or not.
    pub(crate) len: u32,
    pub(crate) invalidate: Option<u32>,
    is_identify: bool,
    pub(crate) is_signalled: bool,
    pub(crate) response: DmaBuffer,
}

impl Context {
    /// Sleeps.
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            capsule: None,
            received: 0,
            pieces: None,
            staging: Staging::default(),
            remote: RemoteBuffer {
                address: 0,
                key: 0,
                len: 0,
            },
            moved: 0,
            len: 0,
            invalidate: None,
            is_identify: false,
            is_signalled: false,
            response: DmaBuffer::new(device, KVec::from_elem(0, CQE_LEN, GFP_KERNEL)?)?,
        })
    }

    /// Returns how many bytes are still to be moved.
    #[inline]
    pub(crate) fn left(&self) -> u32 {
        self.remote.len.saturating_sub(self.moved)
    }

    /// Returns the host's side of the next transfer, which has `most` bytes at most.
    #[inline]
    pub(crate) fn next_part(&self, most: u32) -> RemoteBuffer {
        RemoteBuffer {
            address: self.remote.address.wrapping_add(self.moved.into()),
            key: self.remote.key,
            len: self.left().min(most),
        }
    }

    /// Lists our side of `part`. Also returns the response, which may follow it.
    #[inline(always)]
    pub(crate) fn list_part(&mut self, part: RemoteBuffer) -> Result<(SgList<'_>, &DmaBuffer)> {
        let range = self.moved as usize..(self.moved + part.len) as usize;
        Ok((self.staging.data()?.list(range)?, &self.response))
    }

    /// Lists `range` of the capsule's data, or else of `staging`, in `least` entries or more.
    #[inline(always)]
    fn list(&mut self, in_capsule: bool, range: Range<usize>, least: u32) -> Result<SgList<'_>> {
        let data = match &mut self.capsule {
            Some(capsule) if in_capsule => &mut capsule.0.data,
            _ => self.staging.data()?,
        };
        match least != 0 && range.len() < least as usize * PAGE_SIZE {
            true => list_in_pieces(data, &mut self.pieces, range, least as usize),
            false => data.list(range),
        }
    }
}

#[cold]
fn list_in_pieces<'a>(
    data: &'a mut Pages,
    table: &'a mut Option<KBox<SgTable>>,
    range: Range<usize>,
    least: usize,
) -> Result<SgList<'a>> {
    let table = match table {
        Some(table) => table,
        // Each page can end with a shorter piece.
        none => none.insert(KBox::new(SgTable::new(3 * least, GFP_KERNEL)?, GFP_KERNEL)?),
    };
    let step = range.len().checked_div(least).unwrap_or(0).max(1);
    table.list(data.chunks_mut(range)?.flat_map(|it| it.chunks_mut(step)))
}

/// Has the core carry a command out on `range` of its capsule's data, or else of its staging. Sleeps.
#[inline(always)]
fn execute(queue: &Queue, mut request: Request, in_capsule: bool, range: Range<usize>) {
    request.context().len = range.len() as u32;
    let least = request.least_entries(range.len());
    request.execute(queue, |it| it.list(in_capsule, range, least).map(Some));
}

/// Takes a command that has its capsule as far as it can go without waiting for the host. Sleeps.
pub(crate) fn begin(queue: &Queue, mut command: Command) {
    let Some(sqe) = command.capsule.as_ref().map(Capsule::sqe) else {
        return;
    };
    let (is_admin, room) = (queue.config().is_admin(), queue.fit.data_size as usize);
    let described = capsule::describe(sqe, is_admin, room, command.received - SQE_LEN);
    // Byte 40 says what is to be identified.
    command.is_identify =
        is_admin && [sqe[0], sqe[40]].map(u32::from) == [IDENTIFY_OPCODE, NVME_ID_CNS_CTRL];
    (command.remote.len, command.moved, command.invalidate) = (0, 0, None);
    let Some(mut request) = command.start(queue, |it| it.capsule.as_ref().map(Capsule::sqe)) else {
        return;
    };
    let (data, key) = match described {
        Ok(described) => described,
        Err(Fault(status, at)) => return request.fail(status, Some(at)),
    };
    request.context().invalidate = key.filter(|_| queue.invalidates);
    let (remote, purpose) = match data {
        Data::None => {
            request.context().len = 0;
            return request.execute(queue, |_| Ok(None));
        }
        Data::InCapsule(range) => return execute(queue, request, true, range),
        Data::FromHost(remote) => (remote, Purpose::FromHost),
        Data::ToHost(remote) => (remote, Purpose::ToHost(request.reads())),
    };
    let (context, len) = (request.context(), remote.len as usize);
    if context
        .staging
        .prepare(&queue.pool, &queue.device, len, purpose)
        .is_err()
    {
        return request.fail(NVME_SC_INTERNAL, None);
    }
    context.remote = remote;
    match purpose {
        Purpose::FromHost => {
            queue.barrier.fetching.add(1, Relaxed);
            outbox::transfer(queue, Job::Fetch(request));
        }
        Purpose::ToHost(_) => execute(queue, request, false, 0..len),
    }
}

/// Goes on with a command of which a transfer has come from the host. Sleeps.
pub(crate) fn fetched(queue: &Queue, mut request: Request) {
    let context = request.context();
    context.moved += queue.fit.transfer_len();
    if context.left() > 0 {
        return outbox::transfer(queue, Job::Fetch(request));
    }
    let len = context.remote.len as usize;
    queue.barrier.fetching.fetch_sub(1, Relaxed);
    execute(queue, request, false, 0..len);
}

/// Starts to answer a command that has its completion. Any context.
#[inline]
pub(crate) fn answer(queue: &Queue, mut command: Command) {
    let cqe = command.completion();
    command.response.copy_from_slice(&cqe);
    // The last two bytes are the status.
    if cqe[14..] != [0, 0] {
        (command.remote.len, command.len) = (0, 0);
        queue.outbox.count_error();
    } else if command.is_identify {
        let len = command.left() as usize;
        if let Ok(mut chunks) = command.staging.data().and_then(|it| it.chunks_mut(0..len)) {
            queue.fit.amend_identify(chunks.next().unwrap_or_default());
        }
    }
    push_or_respond(queue, command);
}

/// Goes on with a command of which a transfer, and not the last, has gone to the host.
pub(crate) fn pushed(queue: &Queue, mut command: Command) {
    command.moved += queue.fit.transfer_len();
    push_or_respond(queue, command);
}

#[inline(always)]
fn push_or_respond(queue: &Queue, command: Command) {
    match command.left() > queue.fit.transfer_len() {
        true => outbox::transfer(queue, Job::Push(command)),
        false => outbox::respond(queue, command),
    }
}
