// SPDX-License-Identifier: GPL-2.0

//! Has the device give up the requests of a queue pair that is closing, or finds that it will not.
//!
//! The queue pair goes to the error state, and a marker is posted behind the requests of each
//! queue. Its completion shows that none is left before it, whoever posted them and whether or not
//! each has a completion. `ib_drain_qp` does the same, but warns where this gives up, and waits for
//! ever. A shared receive queue takes no marker: there, the device's event that the queue pair has
//! taken its last receive serves.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    qp_inner::{
        Open,
        Side, //
    },
    Cq,
    Limits,
    PollContext,
    QpType, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Relaxed, //
    },
    time::{
        Instant,
        Monotonic,
        Msecs, //
    },
};

/// How long a device may take to flush.
const PATIENCE: Msecs = 3000;

/// How often a drain polls a direct completion queue, which raises no interrupt.
const POLL_INTERVAL: Msecs = 10;

/// What the drain of one queue waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaits {
    /// A free slot, whose entry in the completion queue the marker can use.
    Room,
    Marker,
    /// An empty queue, as no marker can be posted.
    Buffers,
    Nothing,
}

impl Open<'_> {
    /// Returns whether the device may have a request. The queue pair is closing, so no post follows.
    pub(super) fn is_busy(&self) -> bool {
        let posted = Side::BOTH.map(|side| self.requests.occupancy(side).posted);
        posted != [0, 0] || self.qp.untracked.load(Relaxed) || self.qp.shape.has_srq
    }

    /// Returns when each request has completed, or when there is no more hope of that. Sleeps.
    pub(super) fn drain(&self, cqs: &[Cq; 2]) {
        let flushing = self.qp.fail();
        // That is a queue pair in the reset state, of which a driver's drain would warn.
        if flushing == Err(EINVAL) {
            return cqs.iter().for_each(Cq::sweep);
        }
        let mut awaits = Side::BOTH.map(|side| self.begin(side, &cqs[side as usize]));
        let start = Instant::<Monotonic>::now();
        while flushing.is_ok() {
            awaits = Side::BOTH.map(|side| self.advance(side, awaits[side as usize]));
            if awaits == [Awaits::Nothing; 2] {
                // That event can overtake the completions.
                if self.qp.shape.has_srq {
                    cqs[Side::Recv as usize].sweep();
                }
                return;
            }
            let Ok(left @ 1..) = Msecs::try_from(i64::from(PATIENCE) - start.elapsed().as_millis())
            else {
                break;
            };
            // Only direct queues can be polled.
            let direct = cqs.iter().flat_map(|cq| cq.poll(u16::MAX)).count() > 0;
            self.qp
                .progress
                .wait(if direct { POLL_INTERVAL } else { left });
        }
        // It may be the handlers that are slow, and what has completed is not to count as flushed.
        cqs.iter().for_each(Cq::sweep);
    }

    fn begin(&self, side: Side, cq: &Cq) -> Awaits {
        // Any request on this queue needs an address handle, which drivers' drains lack too.
        if side == Side::Send && self.qp.qp_type == QpType::Ud {
            return Awaits::Buffers;
        }
        if side == Side::Recv && self.qp.shape.has_srq {
            return match self.qp.domain.quirks.lacks_last_receive_event {
                true => Awaits::Nothing,
                false => Awaits::Marker,
            };
        }
        // SAFETY: The device is valid by the invariants of `Open`, and its operations never change.
        let ops = unsafe { &(*self.device.as_ptr()).ops };
        // On a direct queue those drains sleep for 100 ms and then only poll, as we do. On a dead
        // device they warn of an unbound one. They also warn if their marker finds no room.
        let fits = matches!(
            cq.poll_context(),
            PollContext::Softirq | PollContext::Workqueue
        ) && self.requests.occupancy(side).posted < Limits::of(self.device).max_qp_wr;
        match [ops.drain_sq, ops.drain_rq][side as usize] {
            Some(drain) if fits => {
                // SAFETY: The queue pair is valid by the invariants of `Open`, and is not UD if this
                // is its send queue.
                cq.alone(|| unsafe { drain(self.raw) });
                // Only a marker of ours ends unsignalled requests.
                match self.requests.occupancy(side).posted {
                    0 => Awaits::Nothing,
                    _ => Awaits::Room,
                }
            }
            _ => Awaits::Room,
        }
    }

    fn advance(&self, side: Side, awaits: Awaits) -> Awaits {
        let queue = self.requests.occupancy(side);
        match awaits {
            Awaits::Room if queue.posted < queue.depth => match self.post_marker(side) {
                Ok(()) => Awaits::Marker,
                Err(_) => self.advance(side, Awaits::Buffers),
            },
            Awaits::Marker if self.qp.marked[side as usize].load(Acquire) => Awaits::Nothing,
            Awaits::Buffers if queue.posted == 0 => Awaits::Nothing,
            unchanged => unchanged,
        }
    }
}
