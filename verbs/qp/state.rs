// SPDX-License-Identifier: GPL-2.0

//! What a queue pair may do, and how far it has come: one pure function.

use super::*;

/// One of the two queues of a queue pair. As a number, it indexes the arrays that have both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Recv,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Send, Self::Recv];
}

/// What it may have become ready for. Some drivers take requests earlier too, and may keep them for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
enum Stage {
    Reset,
    Receiving,
    Sending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
enum Phase {
    /// Completions end requests.
    Active,
    /// The device has kept some, which only the destruction ends.
    Abandoned,
    /// Its buffers are back, and its handler is dropped.
    Ended,
}

/// Whether an id of the connection manager may use the `ib_qp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
enum Claim {
    Never,
    Held,
    Released,
}

/// What happens to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// The consumer has moved it to RTS, to the error state, or to any other.
    MovedToRts,
    MovedToError,
    Moved,
    /// Its connection has been made.
    Connected,
    /// C has the `ib_qp`, and may change its state and post to it.
    SharedWithC,
    /// Its connection allows it RDMA reads, or none.
    ReadsAllowed(bool),
    Claimed,
    Unclaimed,
    /// A side's marker has completed, or the last shared receive has been taken.
    Marked(Side),
    Abandon,
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct State {
    stage: Stage,
    phase: Phase,
    claim: Claim,
    /// Whether only its connection makes it ready to send.
    follows_connection: bool,
    may_read: bool,
    is_shared_with_c: bool,
    marked: [bool; 2],
}

// SAFETY: It has eight fields and elements of one byte each.
unsafe impl Word for State {}

impl State {
    pub(super) fn new(is_managed: bool, is_iwarp: bool, is_datagram: bool) -> Self {
        Self {
            // rdma_cm takes a datagram queue pair all the way as it makes it, and iWARP has no reset state.
            stage: match (is_managed, is_datagram) {
                (true, true) => Stage::Sending,
                _ if is_managed || is_iwarp => Stage::Receiving,
                _ => Stage::Reset,
            },
            phase: Phase::Active,
            claim: Claim::Never,
            follows_connection: is_managed || is_iwarp,
            may_read: true,
            is_shared_with_c: false,
            marked: [false; 2],
        }
    }

    /// Returns the next state, or nothing if `input` is refused.
    pub(super) fn next(mut self, input: Input) -> Option<Self> {
        use Input::*;

        match input {
            MovedToRts if !self.follows_connection => self.stage = Stage::Sending,
            Connected if self.follows_connection => self.stage = Stage::Sending,
            MovedToError => self.stage = Stage::Sending,
            MovedToRts | Moved => self.stage = self.stage.max(Stage::Receiving),
            Connected => {}
            SharedWithC => (self.stage, self.is_shared_with_c) = (Stage::Sending, true),
            ReadsAllowed(may_read) => self.may_read = may_read,
            Claimed if self.claim == Claim::Never => self.claim = Claim::Held,
            Unclaimed if self.claim == Claim::Held => self.claim = Claim::Released,
            // iWARP drivers tie a queue pair to its first id for good.
            Claimed | Unclaimed => return None,
            Marked(side) => self.marked[side as usize] = true,
            Abandon => self.phase = self.phase.max(Phase::Abandoned),
            End => self.phase = Phase::Ended,
        }
        Some(self)
    }

    #[inline(always)]
    pub(super) fn takes(self, side: Side) -> bool {
        self.stage
            > if side == Side::Send {
                Stage::Receiving
            } else {
                Stage::Reset
            }
    }

    #[inline(always)]
    pub(super) fn takes_completions(self) -> bool {
        self.phase == Phase::Active
    }

    #[inline(always)]
    pub(super) fn may_read(self) -> bool {
        self.may_read
    }

    pub(super) fn has_ended(self) -> bool {
        self.phase == Phase::Ended
    }

    pub(super) fn is_claimed(self) -> bool {
        self.claim == Claim::Held
    }

    pub(super) fn is_shared_with_c(self) -> bool {
        self.is_shared_with_c
    }

    pub(super) fn is_marked(self, side: Side) -> bool {
        self.marked[side as usize]
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_qp_state)]
mod tests {
    use super::{Input::*, *};

    const INPUTS: [Input; 13] = [
        MovedToRts,
        MovedToError,
        Moved,
        Connected,
        SharedWithC,
        ReadsAllowed(false),
        ReadsAllowed(true),
        Claimed,
        Unclaimed,
        Marked(Side::Send),
        Marked(Side::Recv),
        Abandon,
        End,
    ];

    /// Returns whether `holds` for the state before, the input and the state after, in every run of three.
    fn always(holds: impl Fn(State, Input, State) -> bool) -> bool {
        fn walk(old: State, left: u32, holds: &impl Fn(State, Input, State) -> bool) -> bool {
            let step = |input| {
                old.next(input)
                    .is_none_or(|new| holds(old, input, new) && walk(new, left - 1, holds))
            };
            left == 0 || INPUTS.into_iter().all(step)
        }

        (0..8).all(|bits| {
            walk(
                State::new(bits & 1 != 0, bits & 2 != 0, bits & 4 != 0),
                3,
                &holds,
            )
        })
    }

    #[test]
    fn nothing_goes_back() {
        assert!(always(|old, _, new| {
            let marks = Side::BOTH
                .iter()
                .all(|&side| new.is_marked(side) >= old.is_marked(side));
            marks && new.stage >= old.stage && new.phase >= old.phase && new.claim >= old.claim
        }));
    }

    #[test]
    fn only_its_connection_lets_a_managed_or_iwarp_queue_pair_send() {
        assert!(always(|old, input, new| {
            let cause = if old.follows_connection {
                Connected
            } else {
                MovedToRts
            };
            new.takes(Side::Send)
                == (old.takes(Side::Send) || [cause, MovedToError, SharedWithC].contains(&input))
        }));
    }

    #[test]
    fn a_new_one_takes_what_its_driver_is_ready_for() {
        let takes = |managed, iwarp, datagram| {
            Side::BOTH.map(|side| State::new(managed, iwarp, datagram).takes(side))
        };
        assert_eq!(takes(false, false, true), [false, false]);
        assert_eq!(takes(false, true, false), [false, true]);
        assert_eq!(takes(true, false, false), [false, true]);
        assert_eq!(takes(true, false, true), [true, true]);
    }

    #[test]
    fn one_id_can_claim_it_and_only_once() {
        assert!(always(
            |_, _, new| new.next(Claimed).is_some() == (new.claim == Claim::Never)
        ));
        assert!(always(|old, input, new| new.is_claimed()
            == (input == Claimed || old.is_claimed() && input != Unclaimed)));
    }

    #[test]
    fn completions_count_until_it_is_abandoned_or_has_ended() {
        assert!(always(|old, input, new| {
            new.takes_completions() == (old.takes_completions() && ![Abandon, End].contains(&input))
        }));
    }
}
