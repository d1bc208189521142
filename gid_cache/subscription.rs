// SPDX-License-Identifier: GPL-2.0

//! Delivers the cache's changes to consumers, from a work item.

use super::{
    follow::{
        self,
        Listener, //
    },
    GidAttr,
};
use crate::sys::{
    callback::{
        self,
        Source, //
    },
    explain,
    handle::Close,
    ring::Ring,
    unload::{
        Consumer,
        UnloadHook, //
    },
    work::{
        Purpose,
        WorkSlot, //
    },
};
use kernel::{
    prelude::*,
    sync::{
        aref::ARef,
        new_spinlock,
        Arc,
        ArcBorrow,
        Completion,
        SpinLock, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    },
};

/// What a [`Subscriber`] is told.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The entry was present or has been added. It may be stale by now: then its removal follows.
    Added(&'a GidAttr),
    /// An entry that was reported as added has been removed.
    Removed(&'a GidAttr),
    /// All present entries have been reported. What follows are changes.
    Replayed,
    /// More than [`Subscription::BACKLOG`] changes were waiting, and are lost. Forget every entry:
    /// the present ones follow, and then [`Event::Replayed`].
    Resync,
}

/// A receiver of the changes of all devices' tables.
pub trait Subscriber: Send + 'static {
    /// Takes the next event. It may sleep and take RTNL. That delays its own later events and the
    /// unloading of its own module, but nothing else.
    fn event(&mut self, event: Event<'_>);
}

/// What the work item has to itself while it runs. The fields drop in this order.
struct Receiver {
    subscriber: KBox<dyn Subscriber>,
    /// The entries to replay, if a replay is due.
    replay: Option<KVVec<ARef<GidAttr>>>,
    _hook: UnloadHook,
}

struct Backlog {
    /// Each change, with whether it is an addition.
    changes: Ring<(bool, ARef<GidAttr>)>,
    overflowed: bool,
    closed: bool,
    receiver: Option<Receiver>,
}

#[pin_data]
struct Feed {
    #[pin]
    backlog: SpinLock<Backlog>,
    #[pin]
    work: Work<Self>,
    work_slot: WorkSlot,
    /// Completes when the subscriber has been dropped.
    #[pin]
    ended: Completion,
}

impl_has_work! { impl HasWork<Self> for Feed { self.work } }

impl Listener for Feed {
    fn changed(self: Arc<Self>, added: bool, entry: &GidAttr) {
        let mut backlog = self.backlog.lock();
        if backlog.changes.is_full() {
            backlog.changes.clear();
            backlog.overflowed = true;
        }
        if !backlog.overflowed {
            backlog.changes.push((added, entry.into()));
        }
        drop(backlog);
        self.wake();
    }
}

impl Feed {
    fn wake(self: &Arc<Self>) {
        // It fails only if a run is pending.
        let _ = self.work_slot.queue().enqueue(self.clone());
    }

    fn is_open(&self) -> bool {
        !self.backlog.lock().closed
    }

    /// Returns the present entries and starts the backlog anew, or `None` once closed.
    fn resync(&self) -> Option<KVVec<ARef<GidAttr>>> {
        while self.is_open() {
            match follow::relisten(|| self.backlog.lock().overflowed = false) {
                Ok(entries) => return Some(entries),
                Err(_) => fsleep(Delta::from_millis(follow::RETRY.into())),
            }
        }
        None
    }

    /// Delivers events until there are none, or returns the receiver if the feed is closed.
    fn deliver(&self, mut receiver: Receiver) -> Option<Receiver> {
        loop {
            if let Some(entries) = receiver.replay.take() {
                let present = entries.iter().map(|entry| Event::Added(entry));
                let events = Iterator::chain(present, [Event::Replayed]);
                for event in events.take_while(|_| self.is_open()) {
                    receiver.subscriber.event(event);
                }
            }

            let mut backlog = self.backlog.lock();
            if backlog.closed {
                return Some(receiver);
            } else if backlog.overflowed {
                drop(backlog);
                receiver.subscriber.event(Event::Resync);
                receiver.replay = self.resync();
            } else if let Some((added, entry)) = backlog.changes.pop() {
                drop(backlog);
                let event = if added { Event::Added } else { Event::Removed };
                receiver.subscriber.event(event(&entry));
            } else {
                backlog.receiver = Some(receiver);
                return None;
            }
        }
    }
}

impl WorkItem for Feed {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let receiver = this.backlog.lock().receiver.take();
        callback::run(Source::Event, || {
            if let Some(receiver) = receiver.and_then(|receiver| this.deliver(receiver)) {
                follow::unlisten(&*this);
                drop(receiver);
                this.ended.complete_all();
            }
        });
    }
}

impl Close for Feed {
    fn close(self: ArcBorrow<'_, Self>) {
        self.backlog.lock().closed = true;
        Arc::from(self).wake();
    }
}

/// A running [`Subscriber`]: it gets the present entries, then every change, in order.
///
/// Dropping it sleeps until the callback has returned and the subscriber is dropped, so hold no lock
/// that either takes. Inside any callback of this crate the drop returns at once, and no further
/// event starts.
///
/// # Examples
///
/// ```
/// use rdma_cm_rs::gid_cache::{Event, Subscriber, Subscription};
///
/// struct Logger;
///
/// impl Subscriber for Logger {
///     fn event(&mut self, event: Event<'_>) {
///         if let Event::Added(entry) = event {
///             pr_info!("{} is in slot {}\n", entry.gid(), entry.index());
///         }
///     }
/// }
///
/// let _subscription = Subscription::new(Logger)?;
/// # Ok::<(), Error>(())
/// ```
#[must_use = "dropping it ends the subscription"]
pub struct Subscription(Arc<Feed>);

impl Subscription {
    /// How many changes may wait for a subscriber before it gets [`Event::Resync`].
    pub const BACKLOG: usize = 1024;

    /// Starts the subscriber, whose first event may come before this returns. Sleeps.
    ///
    /// Fails with `ESHUTDOWN` once the exit function of the caller's module has returned.
    pub fn new<T: Subscriber>(subscriber: T) -> Result<Self> {
        Self::start(KBox::new(subscriber, GFP_KERNEL)?, Consumer::of::<T>())
    }

    // Not inlined: the work function and the lock classes must be this module's.
    #[inline(never)]
    fn start(subscriber: KBox<dyn Subscriber>, consumer: Consumer) -> Result<Self> {
        let backlog = Backlog {
            changes: Ring::with_capacity(Self::BACKLOG)?,
            overflowed: false,
            closed: false,
            receiver: None,
        };
        let work_slot = WorkSlot::take(Purpose::Handlers)?;
        let feed: Arc<Feed> = Arc::pin_init(
            pin_init!(Feed {
                backlog <- new_spinlock!(backlog),
                work <- new_work!("Subscription::work"),
                work_slot,
                ended <- Completion::new(),
            }),
            GFP_KERNEL,
        )?;

        let replay = Some(follow::listen(feed.clone())?);
        let _hook =
            UnloadHook::new(consumer, feed.clone()).inspect_err(|_| follow::unlisten(&*feed))?;
        feed.backlog.lock().receiver = Some(Receiver {
            subscriber,
            replay,
            _hook,
        });
        feed.wake();
        Ok(Self(feed))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.as_arc_borrow().close();
        if !callback::in_any() {
            explain(fmt!("a GID subscriber to return"), || {
                self.0.ended.wait_for_completion()
            });
        }
    }
}
