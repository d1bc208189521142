// SPDX-License-Identifier: GPL-2.0

//! Has the device give up the requests of a queue pair that is closing, or finds that it will not.
//!
//! The queue pair goes to the error state, and a marker is posted behind the requests of each
//! queue that may have any. Its completion shows that none is left before it, whoever posted them and whether or not
//! each has a completion. `ib_drain_qp` does the same, but warns where this gives up, and waits for
//! ever. A shared receive queue takes no marker: there, the device's event that the queue pair has
//! taken its last receive serves.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    inner::*,
    state::Side, //
    *,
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
        // Both are asked, since that waits for a post which is under way.
        self.may_have_requests(Side::Send) | self.may_have_requests(Side::Recv)
    }

    fn may_have_requests(&self, side: Side) -> bool {
        let qp = self.qp;
        let has_own = match side {
            Side::Send => qp.sends.slots.is_busy(),
            Side::Recv => qp.recvs.slots.is_busy() || qp.sends.caps.has_srq,
        };
        has_own || qp.state.get().is_shared_with_c()
    }

    /// Returns when each request has completed, or when there is no more hope of that. Sleeps.
    pub(super) fn drain(&self, cqs: &[Cq; 2]) {
        let flushing = self.qp.move_to_error();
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
                if self.qp.sends.caps.has_srq {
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
        if !self.may_have_requests(side) {
            return Awaits::Nothing;
        }
        // Any request on this queue needs an address handle, which drivers' drains lack too.
        if side == Side::Send && self.qp.sends.caps.is_datagram {
            return Awaits::Buffers;
        }
        if side == Side::Recv && self.qp.sends.caps.has_srq {
            return match self.qp.sends.domain.quirks.lacks_last_receive_event {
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
        ) && self.qp.occupancy(side).posted < Limits::of(self.device).max_qp_wr;
        match [ops.drain_sq, ops.drain_rq][side as usize] {
            Some(drain) if fits => {
                // SAFETY: The queue pair is valid by the invariants of `Open`, and is not UD if this
                // is its send queue.
                cq.alone(|| unsafe { drain(self.raw) });
                // Only a marker of ours ends unsignalled requests.
                match self.qp.occupancy(side).posted {
                    0 => Awaits::Nothing,
                    _ => Awaits::Room,
                }
            }
            _ => Awaits::Room,
        }
    }

    fn advance(&self, side: Side, awaits: Awaits) -> Awaits {
        let queue = self.qp.occupancy(side);
        match awaits {
            Awaits::Room if !self.may_have_requests(side) => Awaits::Nothing,
            Awaits::Room if queue.posted < queue.depth => match self.post_marker(side) {
                Ok(()) => Awaits::Marker,
                Err(_) => self.advance(side, Awaits::Buffers),
            },
            Awaits::Marker if self.qp.state.get().is_marked(side) => Awaits::Nothing,
            Awaits::Buffers if queue.posted == 0 => Awaits::Nothing,
            unchanged => unchanged,
        }
    }

    /// Posts an empty request. The side is neither a shared receive queue nor one that sends datagrams.
    fn post_marker(&self, side: Side) -> Result {
        let marker = &self.qp.markers[side as usize];
        to_result(match side {
            // SAFETY: The queue pair is valid by the invariants of `Open` and is RC. The marker stays
            // until its completion queue has been swept.
            Side::Send => unsafe { self.qp.sends.post_marker(self.raw, marker) },
            // SAFETY: The queue pair is valid and has receives of its own. The request names no memory.
            Side::Recv => unsafe { post_recv(self.raw, &receive(&[], marker.cqe())) }.0,
        })
    }
}
