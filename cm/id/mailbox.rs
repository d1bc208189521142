// SPDX-License-Identifier: GPL-2.0

//! The changing state of an id, and the events that its handler has yet to see.
//!
//! The mailbox is locked with interrupts off. So it hands back whatever must not be dropped there:
//! handlers, hooks and other ids.

use core::{
    mem::take,
    net::SocketAddr, //
};

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
    },
    time::Msecs,
};

use super::{
    removal::{
        Remover,
        RouteQuery, //
    },
    state::{
        Actions,
        Input,
        Phase,
        Stage,
        State, //
    },
};
use crate::{
    cm::{
        diag::{
            amend_end,
            Activity,
            Cause,
            Comment,
            Ending,
            Summary, //
        },
        proto::{
            CloseReason,
            PeerParams,
            PrivateData,
            Reply,
            Wire, //
        },
    },
    sys::unload::UnloadHook,
    verbs::{
        CmQpRef,
        Status, //
    },
};

/// A request to a listener, whose own id is an `I`.
pub(in crate::cm) struct Pending<I> {
    pub(in crate::cm) id: I,
    pub(in crate::cm) params: PeerParams,
    pub(in crate::cm) data: PrivateData,
}

/// How many requests a listener has had no room for, and the peer of the last.
pub(in crate::cm) type Overflow = (u32, Option<SocketAddr>);

/// An event for a handler. It owns what the public [`Event`](crate::cm::Event) borrows.
pub(in crate::cm) enum Event<I> {
    Routed,
    Request(Pending<I>),
    Overflow(Overflow),
    Response(Reply),
    Established(Reply),
    AddrChange,
    Unreachable,
    Closing(CloseReason),
}

/// One place in a listener's backlog, which dropping gives back.
pub(in crate::cm) struct BacklogSlot(Arc<Atomic<u32>>);

impl Drop for BacklogSlot {
    fn drop(&mut self) {
        self.0.add(1, Relaxed);
    }
}

/// The requests of a listener. Dropping it may sleep.
pub(in crate::cm) struct Backlog<I> {
    /// How many more may be pending.
    free: Arc<Atomic<u32>>,
    /// Those that the handler has not seen. The capacity never changes.
    undelivered: KVVec<Pending<I>>,
    overflow: Option<Overflow>,
}

impl<I> Backlog<I> {
    pub(in crate::cm) fn new(size: u32) -> Result<Self> {
        Ok(Self {
            free: Arc::new(Atomic::new(size), GFP_KERNEL)?,
            undelivered: KVVec::with_capacity(size as usize, GFP_KERNEL)?,
            overflow: None,
        })
    }
}

/// The QP of an id.
#[derive(Clone)]
pub(super) struct QueuePair {
    pub(super) num: u32,
    /// It is an RC QP.
    pub(super) connected: bool,
    /// There is none for the caller's own UD QP, of which only the number goes to the peer.
    pub(super) qp_ref: Option<CmQpRef>,
}

/// What a handler is for.
pub(in crate::cm) enum Role<I> {
    /// It is called once, for the route or the close.
    Resolve,
    Listen(Backlog<I>),
    Connection,
}

/// The hooks of an id: of its creator, of the callback for its route and of its handler.
pub(super) type Hooks = [Option<UnloadHook>; 3];

/// The mailbox of an id whose handler is an `H`. Each kind of event has a fixed place, so a peer
/// cannot make it grow.
pub(super) struct Mailbox<I, H> {
    state: State,
    /// Set exactly from [`Phase::Closing`] on.
    reason: Option<CloseReason>,
    /// The protocol of the handshake, once there is one.
    wire: Option<Wire>,
    /// If set, a resolved address starts route resolution with this timeout.
    route_timeout: Option<Msecs>,
    /// Until teardown takes it, it changes only under rdma_cm's handler mutex.
    route_query: RouteQuery,
    qp: Option<QueuePair>,
    /// Absent before the id has one, and while it runs.
    handler: Option<H>,
    role: Role<I>,
    hooks: Hooks,
    /// For a pending request: its place at the listener.
    slot: Option<BacklogSlot>,
    summary: Summary,
    /// What the history is to give as the cause, if the consumer closes the id.
    remark: Option<(Activity, Ending)>,
    comment: Option<Comment>,

    response: Option<Reply>,
    established: Option<Reply>,
    /// `established` is for a waiting caller, not for the handler.
    awaited: bool,
    addr_change: bool,
    unreachable: bool,
}

impl<I, H> Mailbox<I, H> {
    /// An id that takes a `slot` is a request, and so has a route.
    pub(super) fn new(slot: Option<BacklogSlot>, summary: Summary) -> Self {
        let stage = if slot.is_some() {
            Stage::Routed
        } else {
            Stage::New
        };
        Self {
            state: State {
                stage,
                ..State::default()
            },
            reason: None,
            wire: None,
            route_timeout: None,
            route_query: RouteQuery::None,
            qp: None,
            handler: None,
            role: Role::Connection,
            hooks: Hooks::default(),
            slot,
            summary,
            remark: None,
            comment: None,
            response: None,
            established: None,
            awaited: false,
            addr_change: false,
            unreachable: false,
        }
    }

    pub(super) fn stage(&self) -> Stage {
        self.state.stage
    }

    pub(super) fn phase(&self) -> Phase {
        self.state.phase
    }

    /// Returns why the id is closing, once that is decided.
    pub(super) fn reason(&self) -> Option<CloseReason> {
        self.reason.clone()
    }

    pub(super) fn wire(&self) -> Option<Wire> {
        self.wire
    }

    pub(super) fn qp(&self) -> Option<&QueuePair> {
        self.qp.as_ref()
    }

    pub(super) fn qp_ref(&self) -> Option<&CmQpRef> {
        self.qp()?.qp_ref.as_ref()
    }

    pub(super) fn summary(&self) -> &Summary {
        &self.summary
    }

    pub(super) fn summary_mut(&mut self) -> &mut Summary {
        &mut self.summary
    }

    pub(super) fn remark(&mut self, activity: Activity, ending: Ending) {
        self.remark = Some((activity, ending));
    }

    /// Keeps the first comment for the history, which may have the id's end already.
    pub(super) fn comment(&mut self, comment: Comment) {
        if self.comment.is_none() && self.reason.is_some() {
            amend_end(&self.summary, comment);
        }
        self.comment.get_or_insert(comment);
    }

    pub(super) fn activity(&self, is_passive: bool) -> Activity {
        match self.state.stage {
            Stage::New if matches!(self.role, Role::Listen(_)) => Activity::Listening,
            Stage::New => Activity::Idle,
            Stage::Resolving => Activity::ResolvingAddress,
            // A query that has failed is no longer out.
            Stage::AddrResolved
                if self.is_querying() || matches!(self.reason, Some(CloseReason::Failed(_))) =>
            {
                Activity::ResolvingRoute
            }
            Stage::AddrResolved => Activity::AddressResolved,
            Stage::Routed if is_passive => Activity::Requested,
            Stage::Routed => Activity::Routed,
            Stage::Handshake | Stage::Overtaken if !is_passive => Activity::Connecting,
            // A UD request needs no more than its answer.
            Stage::Handshake | Stage::Overtaken if self.wire != Some(Wire::Sidr) => {
                Activity::Accepting
            }
            _ => Activity::Established,
        }
    }

    /// Returns why the id is closing, once that is decided.
    pub(super) fn cause(&self, is_passive: bool) -> Option<Cause> {
        let (activity, ending) = match (self.reason.as_ref()?, self.remark) {
            (CloseReason::Local, Some(remark)) => remark,
            (reason, _) => (self.activity(is_passive), reason.into()),
        };
        let request = self.qp_ref().and_then(CmQpRef::failure);
        Some(Cause {
            activity,
            ending,
            request: request.filter(|&it| it != Status::Flushed),
            comment: self.comment,
        })
    }

    pub(super) fn route_timeout(&self) -> Option<Msecs> {
        self.route_timeout
    }

    pub(super) fn set_route_timeout(&mut self, timeout: Msecs) {
        self.route_timeout = Some(timeout);
    }

    /// Feeds the state machine. If that closes the id, it is for `reason`.
    fn step_for(&mut self, input: Input, reason: CloseReason) -> Actions {
        let actions;
        (self.state, actions) = self.state.next(input);
        if self.state.phase == Phase::Closing && self.reason.is_none() {
            self.reason = Some(reason);
        }
        actions
    }

    pub(super) fn step(&mut self, input: Input) -> Actions {
        self.step_for(input, CloseReason::Local)
    }

    /// As [`Self::step`], and calls `keep` unless it is too late.
    fn step_with(&mut self, input: Input, keep: impl FnOnce(&mut Self)) -> Actions {
        let actions = self.step(input);
        if actions.keep {
            keep(self);
        }
        actions
    }

    pub(super) fn close(&mut self) -> Actions {
        let flushed = self.qp_ref().and_then(CmQpRef::failure).is_some();
        self.step(Input::Close { flushed })
    }

    pub(super) fn fail(&mut self, reason: CloseReason) -> Actions {
        self.step_for(Input::Fail, reason)
    }

    pub(super) fn begin_handshake(&mut self, wire: Option<Wire>) -> Actions {
        self.wire = wire;
        self.step(Input::Reached(Stage::Handshake))
    }

    pub(super) fn post_response(&mut self, reply: Reply) -> Actions {
        self.step_with(Input::News, |this| this.response = Some(reply))
    }

    pub(super) fn post_established(&mut self, reply: Reply) -> Actions {
        let input = Input::Reached(Stage::Established);
        self.step_with(input, |this| this.established = Some(reply))
    }

    pub(super) fn post_addr_change(&mut self) -> Actions {
        self.step_with(Input::News, |this| this.addr_change = true)
    }

    pub(super) fn post_unreachable(&mut self) -> Actions {
        let actions = self.step_for(Input::Unreachable, CloseReason::Unreachable);
        self.unreachable |= actions.keep;
        actions
    }

    /// Takes the request out of `pending`, unless another has filled the queue since [`Self::take_slot`].
    pub(super) fn post_request(&mut self, pending: &mut Option<Pending<I>>) -> Actions {
        self.step_with(Input::News, |this| {
            if let (Role::Listen(backlog), Some(request)) = (&mut this.role, pending.take()) {
                *pending = backlog
                    .undelivered
                    .push_within_capacity(request)
                    .err()
                    .map(|it| it.0);
            }
        })
    }

    pub(super) fn post_overflow(&mut self, peer: Option<SocketAddr>) -> Actions {
        self.step_with(Input::News, |this| {
            if let Role::Listen(Backlog { overflow, .. }) = &mut this.role {
                *overflow = Some((overflow.map_or(1, |it| it.0.saturating_add(1)), peer));
            }
        })
    }

    /// Returns a place in a listener's backlog, if one is free.
    pub(super) fn take_slot(&mut self) -> Option<BacklogSlot> {
        let Role::Listen(backlog) = &self.role else {
            return None;
        };
        // A request whose peer has left gives its place back, but stays in the queue.
        let has_room = backlog.undelivered.len() < backlog.undelivered.capacity();
        // Only this function, under the lock, lowers the count.
        (has_room && backlog.free.load(Relaxed) > 0).then(|| {
            backlog.free.fetch_sub(1, Relaxed);
            BacklogSlot(backlog.free.clone())
        })
    }

    pub(super) fn is_querying(&self) -> bool {
        matches!(self.route_query, RouteQuery::Out)
    }

    pub(super) fn begin_query(&mut self) {
        self.route_query = RouteQuery::Out;
    }

    pub(super) fn end_query(&mut self) -> RouteQuery {
        take(&mut self.route_query)
    }

    /// Notes that the current task has reported the removal of the device.
    pub(super) fn note_removal(&mut self) {
        if self.is_querying() {
            self.route_query = RouteQuery::Cancelling(Remover::current());
        }
    }

    pub(super) fn leave_backlog(&mut self) {
        self.slot = None;
    }

    pub(super) fn set_qp(&mut self, qp: QueuePair) -> Actions {
        self.remark = None;
        let made = self
            .qp
            .insert(qp)
            .qp_ref
            .as_ref()
            .is_some_and(CmQpRef::is_managed);
        if made {
            self.step(Input::QpMade)
        } else {
            Actions::default()
        }
    }

    /// Takes the hook out of `hook`, unless the id has ended.
    pub(super) fn add_hook(&mut self, hook: &mut Option<UnloadHook>) {
        if let Some(free) = self.hooks.iter_mut().find(|slot| slot.is_none()) {
            *free = hook.take_if(|_| self.state.phase < Phase::Closed);
        }
    }

    /// Takes the handler out of `new`, unless the id is closing. Only a listener has a backlog, and
    /// it gets no second handler.
    pub(super) fn install(&mut self, new: &mut Option<(H, Role<I>)>) -> Actions {
        self.step_with(Input::News, |this| {
            if let Some((handler, role)) = new.take() {
                (this.handler, this.role) = (Some(handler), role);
            }
        })
    }

    /// Says whether a caller waits for the establishment, in place of the handler.
    pub(super) fn set_awaited(&mut self, awaited: bool) {
        self.awaited = awaited;
        // A reply that came too late would pin its GID for as long as any `Id` is kept.
        self.established = None;
    }

    pub(super) fn take_established(&mut self) -> Option<Reply> {
        self.established.take()
    }

    /// Returns the next event, and the handler, if there is one, until [`Self::put_back`].
    pub(super) fn next_event(&mut self) -> Option<(Event<I>, Option<H>)> {
        let event = match (self.state.phase, &self.reason) {
            (Phase::Open, _) if self.handler.is_some() => self.next_news()?,
            (Phase::Closing, Some(reason)) => {
                // A connection that the peer ended at once was established all the same.
                let wanted = !self.awaited && !matches!(reason, CloseReason::Local);
                let established = self.established.take_if(|_| wanted);
                established.map_or(Event::Closing(reason.clone()), Event::Established)
            }
            _ => return None,
        };
        Some((event, self.handler.take()))
    }

    fn next_news(&mut self) -> Option<Event<I>> {
        if let Role::Resolve = self.role {
            return (self.state.stage >= Stage::Routed).then_some(Event::Routed);
        }
        if let Some(reply) = self.established.take_if(|_| !self.awaited) {
            Some(Event::Established(reply))
        } else if let Some(reply) = self.response.take() {
            Some(Event::Response(reply))
        } else if take(&mut self.addr_change) {
            Some(Event::AddrChange)
        } else if take(&mut self.unreachable) {
            Some(Event::Unreachable)
        } else if let Role::Listen(backlog) = &mut self.role {
            // Requests come first, or a flood would keep the backlog full.
            let request = backlog.undelivered.remove(0).ok().map(Event::Request);
            request.or_else(|| backlog.overflow.take().map(Event::Overflow))
        } else {
            None
        }
    }

    /// Only a handler that resolves is ever replaced, and that one is not put back.
    pub(super) fn put_back(&mut self, handler: H) {
        self.handler = Some(handler);
    }

    /// Closes an id that is releasing, and returns what it held. The hooks are to go last.
    pub(super) fn release(&mut self) -> Option<(impl Sized + use<I, H>, Hooks)> {
        if self.state.phase != Phase::Releasing {
            return None;
        }
        // No work item is left to wake.
        let _ = self.step(Input::Released);
        (self.qp, self.slot, self.response) = (None, None, None);
        self.established.take_if(|_| !self.awaited);
        let role = core::mem::replace(&mut self.role, Role::Connection);
        Some(((role, self.handler.take()), take(&mut self.hooks)))
    }
}
