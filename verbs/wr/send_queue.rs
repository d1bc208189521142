// SPDX-License-Identifier: GPL-2.0

//! A send queue: its room, who waits for that, and what each completion ends.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// What a send queue can still take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// How many requests. Each send, transfer, exposure and invalidation is one, and a command is one
    /// for its message and one for each of its exposures.
    pub requests: u32,
    /// How many of those can be [`Transfers`].
    pub transfers: u32,
}

/// How full a queue is.
#[derive(Clone, Copy)]
pub(crate) struct Occupancy {
    pub(crate) depth: u32,
    /// The requests that a completion can end.
    pub(crate) posted: u32,
    /// Those that only the destruction ends.
    pub(crate) held: u32,
}

/// The queue pair, as its send queue sees it. The queue's lock is held in each call.
///
/// # Safety
///
/// What `admit` returns is valid until the lock is released, and the queue is not freed meanwhile.
pub(crate) unsafe trait QueueOwner {
    /// Returns the `ib_qp`, if that takes a request.
    fn admit(&self) -> Result<*mut bindings::ib_qp>;

    /// Fails unless a datagram of `len` bytes fits the port of `qp`.
    ///
    /// # Safety
    ///
    /// `qp` is what `admit` has returned.
    unsafe fn check_mtu(&self, qp: *mut bindings::ib_qp, len: u32) -> Result;

    /// Admits no further request.
    fn fail(&self);
}

/// Who hears of the end of a request.
#[derive(Clone, Copy, Default)]
pub(crate) enum Kind {
    #[default]
    Send,
    Read,
    Write,
    /// The pool of regions, for its place of this index. The slot has no buffer.
    Registration(u32),
    Invalidation(u32),
}

/// What shows that the device is done with a request.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum RetireOn {
    /// Its own completion.
    #[default]
    Completion,
    /// Its own failure, or the completion of any later request. It waits in the FIFO.
    Successor,
    /// Its success. After a failure, the peer can write to its memory until the queue pair is destroyed.
    Success,
    /// The destruction of the queue pair.
    Destruction,
}

/// What the device may use for a request besides its buffer. It goes before the buffer.
#[derive(Default)]
pub(super) struct WrResources {
    pub(super) undo: Option<Undo>,
    pub(super) ah: Option<Ah>,
    pub(super) list: Option<TransferList>,
}

#[derive(Default)]
pub(crate) struct SendEntry {
    pub(super) kind: Kind,
    pub(super) retire_on: RetireOn,
    /// Whether any of `resources` is there.
    pub(super) has_resources: bool,
    /// Where the FIFO ended when it was posted, itself included.
    pub(super) until: u32,
    /// The status with which it has failed, while it waits for the destruction.
    pub(super) failure: Option<Status>,
    pub(super) resources: WrResources,
}

pub(crate) type SendSlot = Slot<SendEntry>;

/// What posters share.
#[derive(Default)]
pub(crate) struct Sending {
    /// Where the next unsignalled request goes in the FIFO, and where that was at the last signalled.
    pub(super) tail: u32,
    pub(super) signalled_at: u32,
    /// How many requests wait for the destruction.
    pub(super) held: u32,
    _fifo: KVVec<*const SendSlot>,
    pub(super) composer: Composer,
}

/// # Invariants
///
/// Until [`Self::free`], `fifo` has `fifo_mask + 1` entries, and at least the depth. From `head` up
/// to `tail` they are the posted slots that retire on a successor, oldest first.
#[pin_data]
pub(crate) struct SendQueue {
    #[pin]
    pub(crate) slots: Slots<SendEntry, Sending>,
    pub(crate) caps: QpCaps,
    pub(crate) domain: Arc<PdState>,
    /// The address of the protection domain, to be compared.
    pub(super) pd: usize,
    /// Whether the driver takes inline sends of the size in `caps`.
    pub(crate) inlines: Atomic<bool>,
    /// The length of the longest request that needs no trailer.
    pub(crate) longest_untrailed: Atomic<u32>,
    pub(super) fifo: *mut *const SendSlot,
    pub(super) fifo_mask: u32,
    /// The completions' own, as is the status with which a link has failed, until its chain ends.
    pub(super) head: Cell<u32>,
    pub(super) link_failure: Cell<Option<Status>>,
    /// What the links of chains report to.
    link: Slot<()>,
    /// Whether a request was refused for want of room, since the last one left.
    pub(super) wanted: Atomic<bool>,
    sleepers: Atomic<u32>,
    /// Only those who wait for room, and who wake them, take this lock.
    #[pin]
    bedroom: SpinLockIrq<()>,
    #[pin]
    changed: CondVar,
}

/// The list of a read or a write, as the device can be given it.
pub(super) struct TransferList {
    pub(super) mapped: MappedList,
    pub(super) lone_read: Option<LoneRead>,
    pub(super) is_registered: bool,
}

impl SendQueue {
    /// The last arguments are those of [`Slots::new`]. Links report to `link_done`.
    pub(crate) fn new(
        caps: QpCaps,
        pd: &Pd,
        places: Places,
        (done, owner): (Done, *const c_void),
        link_done: Done,
    ) -> impl PinInit<Self, Error> + use<'_> {
        pin_init::pin_init_scope(move || {
            let size = caps.send_depth.next_power_of_two();
            let mut _fifo = KVVec::from_elem(ptr::null(), size as usize, GFP_KERNEL)?;
            let fifo = _fifo.as_mut_ptr();
            let (sending, class) = (
                Sending {
                    _fifo,
                    ..Default::default()
                },
                lock_class!(c"SendQueue::slots"),
            );
            // INVARIANT: The FIFO is empty.
            Ok(try_pin_init!(Self {
                slots <- Slots::new(Load::new(caps.send_depth, caps.transfers.count, 0), places, (done, owner), sending, class),
                caps,
                domain: pd.state().clone(),
                pd: pd.as_ptr().addr(),
                inlines: Atomic::new(false),
                // That is the least MTU.
                longest_untrailed: Atomic::new(if caps.has_trailers { 256 } else { u32::MAX }),
                fifo,
                fifo_mask: size - 1,
                head: Cell::new(0),
                link_failure: Cell::new(None),
                link: Slot::new(link_done, owner),
                wanted: Atomic::new(false),
                sleepers: Atomic::new(0),
                bedroom <- new_spinlock_irq!((), "SendQueue::bedroom"),
                changed <- new_condvar!("SendQueue::changed"),
            }))
        })
    }

    /// Gives it `composer`, and returns the one that it had.
    pub(crate) fn replace_composer(&self, composer: Composer) -> Composer {
        mem::replace(&mut self.slots.lock().composer, composer)
    }

    /// As [`Slots::free`].
    ///
    /// # Safety
    ///
    /// As for that.
    pub(crate) unsafe fn free(&self) {
        let _fifo = mem::take(&mut self.slots.lock()._fifo);
        // SAFETY: The caller vouches for that.
        unsafe { self.slots.free() };
    }

    #[inline(always)]
    pub(crate) fn link(&self) -> Link {
        Link {
            cqe: self.link.cqe(),
            flags: if self.caps.signals_all { SIGNALLED } else { 0 },
        }
    }

    /// Posts an empty request for the drain, which reports to `marker`.
    ///
    /// # Safety
    ///
    /// `qp` is the valid RC queue pair of this queue, and `marker` outlives its completions.
    pub(crate) unsafe fn post_marker(&self, qp: *mut bindings::ib_qp, marker: &Slot<()>) -> c_int {
        let mut write = empty_write();
        (write.wr.__bindgen_anon_1.wr_cqe, write.wr.send_flags) = (marker.cqe(), SIGNALLED);
        // SAFETY: The caller vouches for both, and the request names no memory.
        unsafe { post_send(qp, (&raw const write).cast()) }.0
    }

    pub(crate) fn room(&self) -> Room {
        let posted = self.slots.load(&self.slots.lock());
        let requests = self.slots.depth - posted.requests();
        Room {
            requests,
            transfers: requests.min(self.caps.transfers.count - posted.transfers()),
        }
    }

    /// Waits until `ready` gives a result. Sleeps.
    pub(crate) fn wait(&self, timeout: Msecs, ready: impl Fn(Room) -> Option<Result>) -> Result {
        self.sleepers.fetch_add(1, Full);
        let result = wait_until(
            &self.changed,
            &mut self.bedroom.lock(),
            Some(timeout),
            |()| ready(self.room()),
        );
        self.sleepers.fetch_sub(1, Full);
        result?
    }

    /// Has those who wait look again. It follows a full barrier.
    #[inline(always)]
    pub(crate) fn wake(&self) {
        #[cold]
        fn wake(queue: &SendQueue) {
            let _none_is_looking = queue.bedroom.lock();
            queue.changed.notify_all();
        }

        if read_once(&self.sleepers) > 0 {
            wake(self);
        }
    }

    /// Returns whether a request was refused for want of room since the last call. It follows a release.
    #[inline(always)]
    pub(crate) fn take_wanted(&self) -> bool {
        read_once(&self.wanted) && self.wanted.xchg(false, Full)
    }

    /// Also waits for a post that is under way.
    pub(crate) fn occupancy(&self) -> Occupancy {
        let locked = self.slots.lock();
        Occupancy {
            depth: self.slots.depth,
            posted: self.slots.load(&locked).requests() - locked.held,
            held: locked.held,
        }
    }
}
