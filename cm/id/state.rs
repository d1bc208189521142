// SPDX-License-Identifier: GPL-2.0

//! The state machine of an id: one pure function. `docs/design.md` has a diagram.

/// How far set-up has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::cm) enum Stage {
    #[default]
    New,
    /// An address query may be writing the link-layer addresses.
    Resolving,
    AddrResolved,
    /// The route is resolved, or came with a request.
    Routed,
    /// A connect or an accept is under way.
    Handshake,
    /// Data has overtaken the end of the handshake, and rdma_cm may have to be told.
    Overtaken,
    Established,
}

/// How far teardown has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    #[default]
    Open,
    /// Closed after a flush of its QP. What ends a connection often flushes before it is reported,
    /// so such a close is only an effect, and its cause may yet arrive.
    Flushed,
    /// The reason is final, and the handler is to hear of it.
    Closing,
    /// The `rdma_cm_id` is to be destroyed.
    Destroying,
    /// Only the QP that the id made is left.
    Draining,
    /// The handler is to be dropped.
    Releasing,
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) phase: Phase,
    /// Whether the id has made a QP that has not ended.
    pub(super) has_qp: bool,
}

/// What happens to an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// Set-up has moved on.
    Reached(Stage),
    /// The consumer has seen data before the establishment.
    Overtake,
    /// rdma_cm has been told of that, or need not be.
    Notified,
    /// There is a handler, or something for it to hear.
    News,
    /// The peer does not answer, or its next hop has changed.
    Unreachable,
    /// This end closes the id. `flushed` is whether its QP has failed by itself.
    Close {
        flushed: bool,
    },
    /// Something with a reason of its own ends the id.
    Fail,
    /// No cause of the flush has come.
    NoCause,
    /// The handler has heard that the id is closing.
    Told,
    QpMade,
    QpEnded,
    /// The `rdma_cm_id` is gone.
    Destroyed,
    /// The handler is being dropped.
    Released,
}

/// One of an id's two work items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Worker {
    /// Runs the consumer's code.
    Dispatch,
    /// Calls rdma_cm.
    Teardown,
}

/// What is to be done about an input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub(super) struct Actions {
    /// Keep what came with it: it is not too late.
    pub(super) keep: bool,
    pub(super) wake: Option<Worker>,
}

impl Phase {
    /// Returns who leads an id out of this phase, unless that waits for something else.
    fn worker(self) -> Option<Worker> {
        match self {
            Self::Closing | Self::Releasing => Some(Worker::Dispatch),
            Self::Flushed | Self::Destroying => Some(Worker::Teardown),
            Self::Open | Self::Draining | Self::Closed => None,
        }
    }
}

impl State {
    pub(super) fn next(self, input: Input) -> (Self, Actions) {
        use {Input::*, Phase::*};

        let open = self.phase == Open;
        let enter = |this: Self, phase: Phase| {
            let (keep, wake) = (phase == Closing, phase.worker());
            (Self { phase, ..this }, Actions { keep, wake })
        };
        let stay = |this: Self, keep: bool, wake: Option<Worker>| (this, Actions { keep, wake });
        let at = |stage: Stage| Self { stage, ..self };

        match (self.phase, input) {
            // A connection that the peer ended at once was established all the same.
            (Flushed, Reached(stage @ Stage::Established)) => stay(at(stage), true, None),
            (_, Reached(stage)) => {
                let news = open && matches!(stage, Stage::Routed | Stage::Established);
                stay(
                    at(self.stage.max(stage)),
                    open,
                    news.then_some(Worker::Dispatch),
                )
            }
            (Open, Overtake) if self.stage == Stage::Handshake => {
                stay(at(Stage::Overtaken), false, Some(Worker::Teardown))
            }
            (_, Notified) if self.stage == Stage::Overtaken => {
                stay(at(Stage::Handshake), false, None)
            }
            (Open | Flushed, Unreachable) if self.stage < Stage::Established => {
                enter(self, Closing)
            }
            (Open, News | Unreachable) => stay(self, true, Some(Worker::Dispatch)),

            (Open, Close { flushed: true }) => enter(self, Flushed),
            (Open, Close { .. } | Fail) | (Flushed, Fail | NoCause) => enter(self, Closing),
            (Closing, Told) => enter(self, Destroying),
            (Destroying, Destroyed) => enter(self, if self.has_qp { Draining } else { Releasing }),
            (Releasing, Released) => enter(self, Closed),

            // A call that began while the id was open may still make one.
            (Open | Flushed | Closing | Destroying, QpMade) => stay(
                Self {
                    has_qp: true,
                    ..self
                },
                true,
                None,
            ),
            (Draining, QpEnded) => enter(
                Self {
                    has_qp: false,
                    ..self
                },
                Releasing,
            ),
            (_, QpEnded) => stay(
                Self {
                    has_qp: false,
                    ..self
                },
                false,
                None,
            ),

            _ => stay(self, false, None),
        }
    }
}

#[cfg(rdma_cm_rs_kunit)]
#[kernel::macros::kunit_tests(rdma_cm_rs_id_state)]
mod tests {
    use super::{Input::*, Phase::*, *};

    const STAGES: [Stage; 7] = [
        Stage::New,
        Stage::Resolving,
        Stage::AddrResolved,
        Stage::Routed,
        Stage::Handshake,
        Stage::Overtaken,
        Stage::Established,
    ];
    const PHASES: [Phase; 7] = [
        Open, Flushed, Closing, Destroying, Draining, Releasing, Closed,
    ];
    const CLOSE: Input = Close { flushed: false };
    const CLOSE_FLUSHED: Input = Close { flushed: true };

    fn states() -> impl Iterator<Item = State> {
        let of = |stage, phase| {
            [false, true].map(|has_qp| State {
                stage,
                phase,
                has_qp,
            })
        };
        STAGES
            .into_iter()
            .flat_map(move |stage| PHASES.into_iter().flat_map(move |phase| of(stage, phase)))
    }

    /// Returns whether `holds` for the state before, the input, the state after and the actions of
    /// every pair.
    fn always(holds: impl Fn(State, Input, State, Actions) -> bool) -> bool {
        let plain = [
            Overtake,
            Notified,
            News,
            Unreachable,
            CLOSE,
            CLOSE_FLUSHED,
            Fail,
            NoCause,
            Told,
            QpMade,
            QpEnded,
            Destroyed,
            Released,
        ];
        states().all(|old| {
            Iterator::chain(plain.into_iter(), STAGES.map(Reached)).all(|input| {
                let (new, actions) = old.next(input);
                holds(old, input, new, actions)
            })
        })
    }

    #[test]
    fn phases_follow_the_diagram() {
        assert!(always(|old, input, new, _| {
            let early = old.stage != Stage::Established;
            let after_id = if old.has_qp { Draining } else { Releasing };
            let edges = [
                (Open, CLOSE, Closing),
                (Open, CLOSE_FLUSHED, Flushed),
                (Open, Fail, Closing),
                (Open, Unreachable, if early { Closing } else { Open }),
                (Flushed, Unreachable, if early { Closing } else { Flushed }),
                (Flushed, Fail, Closing),
                (Flushed, NoCause, Closing),
                (Closing, Told, Destroying),
                (Destroying, Destroyed, after_id),
                (Draining, QpEnded, Releasing),
                (Releasing, Released, Closed),
            ];
            let edge = edges
                .iter()
                .find(|edge| (edge.0, edge.1) == (old.phase, input));
            new.phase == edge.map_or(old.phase, |edge| edge.2)
        }));
    }

    #[test]
    fn stages_only_advance() {
        assert!(always(|old, input, new, _| {
            new.stage
                == match (old.stage, input) {
                    (stage, Reached(reached)) => stage.max(reached),
                    (Stage::Handshake, Overtake) if old.phase == Open => Stage::Overtaken,
                    (Stage::Overtaken, Notified) => Stage::Handshake,
                    (stage, _) => stage,
                }
        }));
    }

    #[test]
    fn no_wake_up_is_lost() {
        assert!(always(|old, input, new, actions| {
            let heard = matches!(
                input,
                News | Unreachable | Reached(Stage::Routed | Stage::Established)
            );
            actions.wake
                == match new.phase {
                    Closing | Releasing if new.phase != old.phase => Some(Worker::Dispatch),
                    Flushed | Destroying if new.phase != old.phase => Some(Worker::Teardown),
                    Open if heard => Some(Worker::Dispatch),
                    Open if input == Overtake && new != old => Some(Worker::Teardown),
                    _ => None,
                }
        }));
    }

    #[test]
    fn one_reason_is_kept_and_nothing_after_it() {
        assert!(always(|old, input, new, actions| {
            actions.keep
                == match input {
                    _ if old.phase < Closing && new.phase == Closing => true,
                    QpMade => old.phase <= Destroying,
                    Reached(Stage::Established) => old.phase <= Flushed,
                    Reached(_) | News | Unreachable => old.phase == Open,
                    _ => false,
                }
        }));
    }

    #[test]
    fn a_qp_counts_from_its_making_to_its_end() {
        assert!(always(|old, input, new, actions| {
            new.has_qp == (input != QpEnded && (old.has_qp || (input == QpMade && actions.keep)))
        }));
    }

    #[test]
    fn every_state_closes_whichever_of_id_and_qp_ends_first() {
        for order in [[Destroyed, QpEnded], [QpEnded, Destroyed]] {
            let inputs = [CLOSE_FLUSHED, NoCause, Told, order[0], order[1], Released];
            let end = |state| {
                inputs
                    .iter()
                    .fold(state, |state: State, &input| state.next(input).0)
            };
            assert!(states().all(|state| end(state).phase == Closed));
        }
    }
}
