// SPDX-License-Identifier: GPL-2.0

//! The kinds of call, and where each may be made without a deadlock of the consumer's own.

use crate::*;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    /// Nothing waits for it.
    Task,
    /// The handler of an id, or a subscriber.
    Handler,
    /// A callback that others' teardown needs: a completion, a client's, or a destructor.
    Brief,
}

#[derive(Clone, Copy, PartialEq)]
enum Waits {
    Never,
    /// For rdma_cm or ib_core, or for a peer with a timeout.
    ForKernel,
    /// For other callbacks to return.
    ForCallbacks,
}

/// Why a call came to nothing.
pub(crate) enum Miss {
    /// It was not made, for want of something to make it on.
    NoHandle,
    Failed,
}

impl<E: Into<Error>> From<E> for Miss {
    fn from(_: E) -> Self {
        Self::Failed
    }
}

pub(crate) type Outcome = Result<(), Miss>;

pub(crate) struct Action {
    pub(crate) name: &'static str,
    weight: usize,
    waits: Waits,
    make: fn(&Arc<World>) -> Outcome,
}

macro_rules! calls {
    ($($weight:literal $waits:ident $module:ident::$name:ident,)*) => {
        pub(crate) const CALLS: &[Action] = &[$(Action {
            name: stringify!($name),
            weight: $weight,
            waits: Waits::$waits,
            make: $module::$name,
        },)*];
        const TOTAL_WEIGHT: usize = 0 $(+ $weight)*;
    };
}

calls! {
    14 Never ids::new_id,
    2 Never ids::set_options,
    5 Never ids::bind,
    4 ForKernel ids::listen,
    2 ForKernel ids::join_multicast,
    5 ForKernel ids::resolve_addr,
    5 ForKernel ids::resolve_route,
    5 Never ids::resolve_then,
    6 Never ids::connect,
    3 ForKernel ids::connect_wait,
    3 Never ids::answer_request,
    4 Never ids::answer_response,
    2 Never ids::notify_established,
    2 Never ids::disconnect,
    1 Never ids::detach,
    3 Never ids::read_id,
    2 Never ids::close_id,
    2 ForCallbacks ids::wait_for_id,
    2 Never objects::new_queues,
    2 Never objects::new_datagram_qp,
    4 Never objects::post_recv,
    8 Never objects::post_send,
    2 Never objects::poll_cq,
    8 Never objects::move_qp,
    2 Never objects::read_qp,
    2 Never objects::attach_multicast,
    2 Never objects::detach_multicast,
    1 Never objects::close_qp,
    1 ForCallbacks objects::wait_for_qp,
    2 Never objects::look_up_gids,
    2 Never objects::pin_gid,
    2 ForKernel objects::resolve_address,
    1 Never objects::new_ah,
    1 Never objects::subscribe,
    1 ForKernel objects::register,
    12 Never objects::drop_handle,
}

/// Makes a random call, if it suits `context`. Sleeps.
pub(crate) fn step(world: &Arc<World>, context: Context) {
    let mut left = world.below(TOTAL_WEIGHT);
    let Some((call, count)) = CALLS.iter().zip(&world.calls).find(|(call, _)| {
        let chosen = left < call.weight;
        left = left.saturating_sub(call.weight);
        chosen
    }) else {
        return;
    };
    let outcome = match (context, call.waits) {
        (Context::Task, _) | (_, Waits::Never) | (Context::Handler, Waits::ForKernel) => {
            (call.make)(world)
        }
        (Context::Handler, Waits::ForCallbacks) if world.waiting.set(1) == 0 => {
            let outcome = (call.make)(world);
            world.waiting.set(0);
            outcome
        }
        _ => return,
    };
    if !matches!(outcome, Err(Miss::NoHandle)) {
        count.note(outcome.is_ok());
    }
}

/// The pause leaves time for the work that the calls bring about.
pub(crate) fn pause_and_step(world: &Arc<World>, context: Context) {
    fsleep(Delta::from_millis(1));
    step(world, context);
}
