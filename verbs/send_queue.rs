// SPDX-License-Identifier: GPL-2.0

//! Keeps the requests of a send queue while the device has them, and knows what each completion
//! ends.

use super::{
    composer::Transfer,
    mapping::Mappings,
    qp_inner::Occupancy,
    regions::RegionRequest,
    slots::Slots,
    Ah,
    Completion,
    Status, //
};
use crate::{
    compat::{
        SpinLockIrq,
        ENOBUFS, //
    },
    sys::{
        lock_class,
        read_once,
        wait::wait_until, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        CondVar, //
    },
    time::Msecs,
};

/// What a send queue can still take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How many requests. Each send, transfer, exposure and invalidation is one. A send
    /// [after a write](super::SendRequest::after_write) is two.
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

/// What the device may use for a request besides its buffer. It goes before the buffer.
#[derive(Default)]
pub(super) struct Aids {
    pub(super) transfer: Option<KBox<Transfer>>,
    pub(super) mappings: Option<Mappings>,
    pub(super) ah: Option<Ah>,
}

impl Aids {
    /// One at a time, as mappings are dear to move.
    #[inline(never)]
    fn move_to(&mut self, empty: &mut Self) {
        (empty.transfer, empty.ah) = (self.transfer.take(), self.ah.take());
        if self.mappings.is_some() {
            empty.mappings = self.mappings.take();
        }
    }
}

pub(super) enum Request<B> {
    Buffer(Kind, B),
    Region(RegionRequest),
}

impl<B> From<(Kind, B)> for Request<B> {
    fn from((kind, buffer): (Kind, B)) -> Self {
        Self::Buffer(kind, buffer)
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

struct Posted<B> {
    request: Request<B>,
    proof: Proof,
    /// How much of the depth it takes.
    weight: u8,
}

/// Where a request is about to be posted.
pub(super) struct Place<'a> {
    pub(super) slot: u32,
    pub(super) may_be_unsignalled: bool,
    /// It is empty, and is filled only if the device takes the request.
    pub(super) aids: &'a mut Aids,
    /// The peer's keys of the reads that are posted. A read that the device takes adds its own.
    pub(super) read_keys: &'a mut KVVec<u32>,
}

struct State<B> {
    slots: Slots<Posted<B>, Aids>,
    idle_transfers: KVVec<KBox<Transfer>>,
    /// Oldest first, with room for the depth.
    read_keys: KVVec<u32>,
    /// The depth, less the weight of all requests.
    free: u32,
    /// How many requests wait for the destruction.
    held: u32,
    /// The weight of the latest requests that are unsignalled.
    unsignalled: u32,
    sleepers: u32,
}

// Requests are moved in and out, and never pinned.
impl<B> Unpin for State<B> {}

impl<B> State<B> {
    fn room(&self) -> Room {
        Room {
            requests: self.free,
            transfers: self.free.min(self.idle_transfers.len() as u32),
        }
    }

    /// Empties a slot. Its aids, if it has any, go to `aids`.
    #[inline(always)]
    fn take(&mut self, slot: u32, aids: &mut Aids) -> Option<Posted<B>> {
        let (posted, its) = self.slots.take(slot)?;
        if its.transfer.is_some() || its.mappings.is_some() || its.ah.is_some() {
            its.move_to(aids);
        }
        self.free += u32::from(posted.weight);
        // Reads end in order, until the queue pair fails.
        if let Request::Buffer(Kind::Read, _) = posted.request {
            let _ = self.read_keys.remove(0);
        }
        Some(posted)
    }
}

/// `state` is locked across the driver's post, as not every driver serialises those. No code of the
/// consumer's runs under it.
#[pin_data]
pub(super) struct SendQueue<B> {
    #[pin]
    state: SpinLockIrq<State<B>>,
    /// Whether a request was refused for want of room, since the last one left. Set under the lock.
    wanted: Atomic<bool>,
    #[pin]
    changed: CondVar,
}

impl<B> SendQueue<B> {
    pub(super) fn new(depth: u32, transfers: u32) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let mut idle_transfers = KVVec::with_capacity(transfers as usize, GFP_KERNEL)?;
            for index in 0..transfers as usize {
                idle_transfers
                    .push_within_capacity(KBox::new(Transfer::new(index), GFP_KERNEL)?)?;
            }
            let state = State {
                slots: Slots::new(depth)?,
                idle_transfers,
                read_keys: KVVec::with_capacity(depth as usize, GFP_KERNEL)?,
                free: depth,
                held: 0,
                unsignalled: 0,
                sleepers: 0,
            };
            let (name, key) = lock_class!(c"SendQueue::state");
            let changed = lock_class!(c"SendQueue::changed");
            Ok(try_pin_init!(Self {
                state <- SpinLockIrq::new(state, name, key),
                wanted: Atomic::new(false),
                changed <- CondVar::new(changed.0, changed.1),
            }))
        })
    }

    /// Has `post` hand `request` to the device at a place, and then keeps it there.
    ///
    /// It comes back if less than `weight` is free or `post` fails.
    #[inline(always)]
    pub(super) fn post<R: Into<Request<B>>>(
        &self,
        request: R,
        weight: u8,
        post: impl FnOnce(Place<'_>) -> Result<Proof>,
    ) -> Result<(), (Error, R)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let unsignalled = state.unsignalled + u32::from(weight);
        let may_be_unsignalled = unsignalled <= state.slots.depth() / 2;
        let (Some(free), Some(mut vacancy)) =
            (state.free.checked_sub(weight.into()), state.slots.vacancy())
        else {
            self.wanted.store(true, Relaxed);
            return Err((ENOBUFS, request));
        };
        let proof = match post(Place {
            slot: vacancy.index(),
            may_be_unsignalled,
            aids: vacancy.extra(),
            read_keys: &mut state.read_keys,
        }) {
            Ok(proof) => proof,
            Err(error) => {
                if error == ENOBUFS {
                    self.wanted.store(true, Relaxed);
                }
                return Err((error, request));
            }
        };
        // The completion waits for the lock, so it finds the slot filled.
        vacancy.fill(Posted {
            request: request.into(),
            proof,
            weight,
        });
        state.free = free;
        state.held += u32::from(matches!(proof, Proof::Destruction(_)));
        state.unsignalled = match proof {
            Proof::Successor => unsignalled,
            _ => 0,
        };
        Ok(())
    }

    /// Takes an idle transfer, or fails with `ENOBUFS`.
    ///
    /// The caller keeps the composer locked until it has posted or reclaimed that. So a transfer is
    /// refused only for requests that are posted, whose ends say when to try again.
    pub(super) fn take_transfer(&self) -> Result<KBox<Transfer>> {
        let mut state = self.state.lock();
        let idle = match state.room().transfers {
            0 => None,
            _ => state.idle_transfers.pop(),
        };
        idle.ok_or(ENOBUFS)
            .inspect_err(|_| self.wanted.store(true, Relaxed))
    }

    /// Unmaps the list of a transfer, and makes it idle again.
    pub(super) fn reclaim(&self, mut transfer: KBox<Transfer>) {
        transfer.clear();
        let mut state = self.state.lock();
        // There is room for every transfer.
        let _ = state.idle_transfers.push_within_capacity(transfer);
        self.notify(&state);
    }

    fn notify(&self, state: &State<B>) {
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Takes the oldest request that `completion` ends, and says whether the completion is its own.
    /// That is of `slot`, or else of a marker.
    ///
    /// `hold` is called if the request in the slot has to wait for the destruction.
    ///
    /// # Safety
    ///
    /// The device has given this completion. `aids` is empty, and is emptied before the buffer is used.
    #[inline(always)]
    pub(super) unsafe fn take_ended(
        &self,
        slot: Option<u32>,
        completion: &Completion,
        aids: &mut Aids,
        hold: impl FnOnce(),
    ) -> Option<(Request<B>, bool)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if let Some(slot) = slot {
            state.slots.get(slot)?;
        }
        let (index, _) = state
            .slots
            .iter()
            .find(|&(index, it)| Some(index) == slot || matches!(it.proof, Proof::Successor))?;
        let proof = &mut state.slots.get_mut(index)?.proof;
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
        self.notify(state);
        Some((state.take(index, aids)?.request, Some(index) == slot))
    }

    /// # Safety
    ///
    /// The queue pair and its regions are destroyed, and `aids` is as for [`Self::take_ended`]. Or else neither that
    /// nor the result is ever dropped.
    pub(super) unsafe fn take_oldest(&self, aids: &mut Aids) -> Option<(Request<B>, Status)> {
        let mut state = self.state.lock();
        let oldest = state.slots.oldest()?;
        let Posted { request, proof, .. } = state.take(oldest, aids)?;
        let Proof::Destruction(status) = proof else {
            return Some((request, Status::Flushed));
        };
        state.held -= 1;
        Some((request, status))
    }

    /// Returns whether a request was refused for want of room since the last call.
    ///
    /// The caller has just made room under the lock, and so sees each refusal before that.
    #[inline]
    pub(super) fn take_wanted(&self) -> bool {
        read_once(&self.wanted) && self.wanted.xchg(false, Full)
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
            posted: state.slots.depth() - state.free - state.held,
            held: state.held,
        }
    }
}
