// SPDX-License-Identifier: GPL-2.0

//! Keeps the requests of a send queue while the device has them, and knows what each completion
//! ends.

use super::{
    mapping::Mappings,
    qp_inner::Occupancy,
    regions::RegionRequest,
    rw::Transfer,
    slots::Slots,
    Ah,
    Completion,
    Status, //
};
use crate::sys::{
    lock_class,
    wait::wait_until, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::{
        CondVar,
        Mutex,
        SpinLockIrq, //
    },
    time::Msecs, //
};

/// What a send queue can still take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How many requests. Each send, transfer, exposure and invalidation is one.
    pub requests: u32,
    /// How many of those can be [`Transfers`](super::Transfers).
    pub transfers: u32,
}

/// Which method of the handler gets a buffer back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    Read,
    Write,
}

/// A buffer with all that the device may use for it. The mappings go before the buffer.
pub(super) struct Lent<B> {
    pub(super) kind: Kind,
    pub(super) transfer: Option<KBox<Transfer>>,
    pub(super) _message: Option<Mappings>,
    pub(super) _ah: Option<Ah>,
    pub(super) buffer: B,
}

pub(super) enum Request<B> {
    Buffer(Lent<B>),
    Region(RegionRequest),
}

impl<B> From<Lent<B>> for Request<B> {
    fn from(lent: Lent<B>) -> Self {
        Self::Buffer(lent)
    }
}

impl<B> From<RegionRequest> for Request<B> {
    fn from(request: RegionRequest) -> Self {
        Self::Region(request)
    }
}

/// What shows that the device is done with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    /// Its own completion.
    Completion,
    /// That, or the completion of any later request.
    Successor,
    /// Its success. After a failure, the peer can write to its memory until the queue pair is
    /// destroyed.
    Success,
    /// The destruction of the queue pair. The request then ends with this status.
    Destruction(Status),
}

struct State<B> {
    slots: Slots<(Request<B>, Proof)>,
    idle_transfers: KVVec<KBox<Transfer>>,
    /// How many requests wait for the destruction.
    held: u32,
    /// How many of the latest requests are unsignalled.
    unsignalled: u32,
    /// Whether a request was refused for want of room, since the last one left.
    wanted: bool,
    sleepers: u32,
}

// Requests are moved in and out, and never pinned.
impl<B> Unpin for State<B> {}

impl<B> State<B> {
    fn room(&self) -> Room {
        let requests = self.slots.depth() - self.slots.used();
        let transfers = requests.min(self.idle_transfers.len() as u32);
        Room {
            requests,
            transfers,
        }
    }
}

/// A request that has ended.
pub(super) struct Ended<B> {
    pub(super) request: Request<B>,
    pub(super) completion: Completion,
    /// Whether the completion that ended it was its own.
    pub(super) is_last: bool,
}

/// `state` is locked across the driver's post, as not every driver serialises those. No code of the
/// consumer's runs under it.
#[pin_data]
pub(super) struct SendQueue<B> {
    #[pin]
    state: SpinLockIrq<State<B>>,
    #[pin]
    changed: CondVar,
    /// Locked from the taking of an idle transfer to its posting. So a transfer is refused only
    /// for requests that are posted, whose ends say when to try again.
    #[pin]
    pub(super) preparing: Mutex<()>,
}

impl<B> SendQueue<B> {
    pub(super) fn new(depth: u32, transfers: u32) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let mut idle_transfers = KVVec::with_capacity(transfers as usize, GFP_KERNEL)?;
            for _ in 0..transfers {
                idle_transfers.push_within_capacity(KBox::new(Transfer::new(), GFP_KERNEL)?)?;
            }
            let state = State {
                slots: Slots::new(depth)?,
                idle_transfers,
                held: 0,
                unsignalled: 0,
                wanted: false,
                sleepers: 0,
            };
            let (name, key) = lock_class!(c"SendQueue::state");
            let changed = lock_class!(c"SendQueue::changed");
            let preparing = lock_class!(c"SendQueue::preparing");
            Ok(try_pin_init!(Self {
                state <- SpinLockIrq::new(state, name, key),
                changed <- CondVar::new(changed.0, changed.1),
                preparing <- Mutex::new((), preparing.0, preparing.1),
            }))
        })
    }

    /// Has `post` hand `request` to the device under the number of a slot, and then keeps it there.
    ///
    /// `post` also learns whether it may be unsignalled. It comes back if the queue is full or
    /// `post` fails.
    pub(super) fn post<R: Into<Request<B>>>(
        &self,
        mut request: R,
        post: impl FnOnce(&mut R, u32, bool) -> Result<Proof>,
    ) -> Result<(), (Error, R)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let may_be_unsignalled = state.unsignalled < state.slots.depth() / 2;
        let Some(vacancy) = state.slots.vacancy() else {
            state.wanted = true;
            return Err((ENOBUFS, request));
        };
        let proof = match post(&mut request, vacancy.index(), may_be_unsignalled) {
            Ok(proof) => proof,
            Err(error) => return Err((error, request)),
        };
        // The completion waits for the lock, so it finds the slot filled.
        vacancy.fill((request.into(), proof));
        state.held += u32::from(matches!(proof, Proof::Destruction(_)));
        state.unsignalled = match proof {
            Proof::Successor => state.unsignalled + 1,
            _ => 0,
        };
        Ok(())
    }

    /// Takes an idle transfer, or fails with `ENOBUFS`. The caller has locked `preparing`.
    pub(super) fn take_transfer(&self) -> Result<KBox<Transfer>> {
        let mut state = self.state.lock();
        let idle = match state.room().transfers {
            0 => None,
            _ => state.idle_transfers.pop(),
        };
        state.wanted |= idle.is_none();
        idle.ok_or(ENOBUFS)
    }

    /// Unmaps all that was lent with a buffer, and returns that.
    pub(super) fn reclaim(&self, lent: Lent<B>) -> B {
        if let Some(mut transfer) = lent.transfer {
            transfer.clear();
            let mut state = self.state.lock();
            // There is room for every transfer.
            let _ = state.idle_transfers.push_within_capacity(transfer);
            self.notify(&state);
        }
        lent.buffer
    }

    fn notify(&self, state: &State<B>) {
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Takes the oldest request that `completion` ends. It is that of `slot`, or else of a marker.
    ///
    /// `hold` is called if the request in the slot has to wait for the destruction.
    ///
    /// # Safety
    ///
    /// The device has given this completion.
    pub(super) unsafe fn take_ended(
        &self,
        slot: Option<u32>,
        completion: &Completion,
        hold: impl FnOnce(),
    ) -> Option<Ended<B>> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if let Some(slot) = slot {
            state.slots.get(slot)?;
        }
        let (index, _) = state
            .slots
            .iter()
            .find(|&(index, (_, proof))| Some(index) == slot || *proof == Proof::Successor)?;
        let is_last = Some(index) == slot;
        let (_, proof) = state.slots.get_mut(index)?;
        match *proof {
            Proof::Destruction(_) => return None,
            Proof::Success if !completion.is_ok() => {
                *proof = Proof::Destruction(completion.status());
                state.held += 1;
                hold();
                return None;
            }
            _ => {}
        }
        let (request, _) = state.slots.take(index)?;
        self.notify(state);
        Some(Ended {
            request,
            completion: match is_last || completion.is_ok() {
                true => *completion,
                false => Completion::FLUSHED,
            },
            is_last,
        })
    }

    /// # Safety
    ///
    /// The queue pair is destroyed, or else the result is never dropped.
    pub(super) unsafe fn take_oldest(&self) -> Option<(Request<B>, Completion)> {
        let mut state = self.state.lock();
        let (request, proof) = state.slots.take_oldest()?;
        let Proof::Destruction(status) = proof else {
            return Some((request, Completion::FLUSHED));
        };
        state.held -= 1;
        Some((request, Completion::of(status)))
    }

    /// Gives the queue pair its memory regions back, which it needs to be destroyed. Nothing is
    /// unmapped.
    pub(super) fn release_contexts(&self) {
        for slot in 0..self.occupancy().depth {
            if let Some((Request::Buffer(lent), _)) = self.state.lock().slots.get_mut(slot) {
                lent.transfer.iter_mut().for_each(|it| it.release());
            }
        }
    }

    /// Returns whether a request was refused for want of room since the last call.
    pub(super) fn take_wanted(&self) -> bool {
        mem::take(&mut self.state.lock().wanted)
    }

    pub(super) fn room(&self) -> Room {
        self.state.lock().room()
    }

    /// Waits until `ready` gives a result. Sleeps.
    pub(super) fn wait(&self, timeout: Msecs, ready: impl Fn(Room) -> Option<Result>) -> Result {
        let mut state = self.state.lock();
        state.sleepers += 1;
        let result = wait_until(&self.changed, &mut state, Some(timeout), |state| {
            ready(state.room())
        });
        state.sleepers -= 1;
        result?
    }

    /// Has those who wait look again.
    pub(super) fn wake(&self) {
        self.notify(&self.state.lock());
    }

    /// Also waits for a post that is under way.
    pub(super) fn occupancy(&self) -> Occupancy {
        let state = self.state.lock();
        Occupancy {
            depth: state.slots.depth(),
            posted: state.slots.used() - state.held,
            held: state.held,
        }
    }
}
