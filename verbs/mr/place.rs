// SPDX-License-Identifier: GPL-2.0

//! The state of a place in a pool: one pure function. `docs/design.md` has a diagram.

use super::*;

/// The most regions of a place.
pub(super) const MAX_LISTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Phase {
    /// It lacks a region, which the work item has to make.
    Vacant,
    Free,
    /// A poster is filling it.
    Preparing,
    /// It has the buffer of an exposure.
    Exposed,
    /// It has that of a command, which has had no answer.
    Asking,
    /// The consumer wants the buffer back, and something still holds the place.
    GivenUp,
    /// Whoever brought it here gives the buffer back, or has the work item do so.
    Ending,
    /// The device will never be done with it.
    Lost,
}

/// What happens to a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Input {
    /// A poster wants it.
    Take,
    /// The driver has refused its registration, and the poster wants the buffer at once.
    Withdraw,
    /// The request that registers it, and sends a command's message, has ended with or without success.
    Registered(bool),
    /// The peer has invalidated the region of this bit. That is `trusted` if it ends the access, and came
    /// through the completion queue of the registration. It holds the place.
    PeerInvalidated {
        bit: u8,
        trusted: bool,
    },
    /// The consumer invalidates an exposure, or has the answer to a command. Each holds the place.
    Invalidate,
    Answer,
    /// Such a hold ends, by itself or with the local invalidation that it has posted.
    Release,
    Invalidated(bool),
    /// It is to end without a request, whatever it has or only if that is a command.
    Revoke,
    RevokeCommand,
    Lose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct State {
    /// Its use is counted above the lowest bit, so that no change meant for one use lands on a later one.
    /// That bit is whether the registration has succeeded.
    stamp: u32,
    phase: Phase,
    /// How many requests and calls keep its regions as they are.
    holds: u8,
    /// A bit for each region that the device may have registered.
    live: u8,
    /// A bit for each region that the peer has yet to invalidate.
    unmatched: u8,
}

// SAFETY: Its fields have eight bytes in all, and are aligned.
unsafe impl Word for State {}

impl State {
    pub(super) const NEW: Self = Self {
        stamp: 0,
        phase: Phase::Vacant,
        holds: 0,
        live: 0,
        unmatched: 0,
    };

    #[inline(always)]
    pub(super) fn phase(self) -> Phase {
        self.phase
    }

    #[inline(always)]
    pub(super) fn live(self) -> u8 {
        self.live
    }

    /// Returns whether it has a buffer that is to come back.
    #[inline(always)]
    pub(super) fn is_lent(self) -> bool {
        matches!(
            self.phase,
            Phase::Exposed | Phase::Asking | Phase::GivenUp | Phase::Ending
        )
    }

    /// Returns what its only owner makes of it: it has no buffer, and enters `phase`.
    #[inline(always)]
    pub(super) fn emptied(self, phase: Phase) -> Self {
        Self {
            stamp: self.stamp,
            phase,
            ..Self::NEW
        }
    }

    /// Likewise: it has a buffer, and a request is about to register its first `lists` regions.
    #[inline(always)]
    pub(super) fn filled(self, lists: u32, is_command: bool) -> Self {
        let phase = if is_command {
            Phase::Asking
        } else {
            Phase::Exposed
        };
        let live = !u32::MAX.wrapping_shl(lists) as u8;
        Self {
            stamp: self.stamp,
            phase,
            holds: 1,
            live,
            unmatched: live,
        }
    }

    /// Returns the next state, or nothing if `input` does not apply.
    #[inline(always)]
    pub(super) fn next(mut self, input: Input) -> Option<Self> {
        use {Input::*, Phase::*};

        // An invalidation that the device reports before the registration says nothing of that.
        let is_registered = self.stamp & 1 != 0;
        let is_open = matches!(self.phase, Exposed | Asking | GivenUp);
        match (self.phase, input) {
            (Free, Take) => {
                (self.phase, self.stamp) = (Preparing, (self.stamp | 1).wrapping_add(1))
            }
            (Exposed | Asking, Withdraw) if self.holds == 1 => self.phase = Preparing,
            (Exposed, Invalidate) | (Asking, Answer) => {
                (self.phase, self.holds) = (GivenUp, self.holds.wrapping_add(1))
            }
            (Exposed | Asking, Revoke) | (Asking, RevokeCommand) => self.phase = GivenUp,
            (_, Lose) if is_open => self.phase = Lost,
            (_, PeerInvalidated { bit, trusted }) if is_open && self.unmatched & bit != 0 => {
                (self.unmatched, self.holds) = (self.unmatched & !bit, self.holds.wrapping_add(1));
                self.live &= if trusted && is_registered {
                    !bit
                } else {
                    u8::MAX
                };
            }
            (phase, Registered(_) | Invalidated(_) | Release) if is_open => {
                self.holds = self.holds.checked_sub(1)?;
                match input {
                    Registered(true) => self.stamp |= 1,
                    // No answer can come.
                    Registered(false) if phase == Asking => self.phase = GivenUp,
                    Invalidated(true) if is_registered => self.live = 0,
                    _ => {}
                }
            }
            _ => return None,
        }
        if self.phase == GivenUp && self.holds == 0 {
            self.phase = Ending;
        }
        Some(self)
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_place_state)]
mod tests {
    use super::{Input::*, *};

    const fn by_peer(bit: u8) -> Input {
        PeerInvalidated { bit, trusted: true }
    }

    fn after(lists: u32, is_command: bool, inputs: &[Input]) -> Option<State> {
        let taken = State::NEW.emptied(Phase::Free).next(Take)?;
        inputs
            .iter()
            .try_fold(taken.filled(lists, is_command), |state, &input| {
                state.next(input)
            })
    }

    /// Returns which regions need a deregistration, if only the last input ends a command.
    fn ends(lists: u32, inputs: &[Input]) -> Option<u8> {
        let before = after(lists, true, inputs.split_last()?.1)?;
        let state = after(lists, true, inputs)?;
        (before.phase != Phase::Ending && state.phase == Phase::Ending).then_some(state.live)
    }

    #[test]
    fn a_command_ends_with_the_last_of_its_send_its_answer_and_its_invalidation() {
        assert_eq!(ends(0, &[Registered(true), Answer, Release]), Some(0));
        assert_eq!(ends(0, &[Answer, Release, Registered(true)]), Some(0));
        assert_eq!(
            ends(2, &[Answer, Registered(true), Invalidated(true)]),
            Some(0)
        );
        assert_eq!(
            ends(1, &[Registered(true), by_peer(1), Answer, Release, Release]),
            Some(0)
        );
        assert_eq!(ends(1, &[Registered(false)]), Some(1));
    }

    #[test]
    fn only_an_invalidation_after_the_registration_spares_a_deregistration() {
        assert_eq!(
            ends(1, &[by_peer(1), Release, Registered(true), Revoke]),
            Some(1)
        );
        assert_eq!(
            ends(1, &[Answer, Registered(false), Invalidated(true)]),
            Some(1)
        );
        assert_eq!(
            ends(1, &[Answer, Registered(true), Invalidated(false)]),
            Some(1)
        );
        assert_eq!(
            ends(8, &[Registered(true), by_peer(2), Release, Revoke]),
            Some(0xfd)
        );
        let untrusted = PeerInvalidated {
            bit: 1,
            trusted: false,
        };
        assert_eq!(
            ends(1, &[Registered(true), untrusted, Release, Revoke]),
            Some(1)
        );
    }

    #[test]
    fn nothing_is_answered_or_invalidated_twice() {
        assert!(after(1, true, &[Answer, Answer]).is_none());
        assert!(after(1, true, &[by_peer(1), by_peer(1)]).is_none());
        assert!(after(1, true, &[by_peer(2)]).is_none());
        assert!(
            after(1, false, &[Answer]).is_none() && after(1, false, &[RevokeCommand]).is_none()
        );
        assert!(after(1, true, &[Answer, Withdraw]).is_none());
    }

    #[test]
    fn a_later_use_is_not_registered_and_has_another_stamp() {
        let old = after(1, true, &[Registered(true), Revoke]);
        let new = old.and_then(|it| it.emptied(Phase::Free).next(Take));
        assert_eq!(
            (old.map(|it| it.stamp), new.map(|it| it.stamp)),
            (Some(3), Some(4))
        );
    }
}
