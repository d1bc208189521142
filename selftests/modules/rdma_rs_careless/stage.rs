// SPDX-License-Identifier: GPL-2.0

//! What the commands and the callbacks share.

use crate::devices::Hoard;
use core::{
    mem,
    ops::Deref,
    str::FromStr, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use rdma_cm_rs::cm::ConnectRequest;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Callback {
    Add,
    Remove,
    Gid,
    Request,
    Established,
    Closing,
    Completion,
}

impl FromStr for Callback {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word {
            "add" => Self::Add,
            "remove" => Self::Remove,
            "gid" => Self::Gid,
            "request" => Self::Request,
            "established" => Self::Established,
            "closing" => Self::Closing,
            "completion" => Self::Completion,
            _ => return Err(EINVAL),
        })
    }
}

pub(crate) enum Mischief {
    Release,
    Sleep,
}

impl FromStr for Mischief {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match word {
            "release" => Ok(Self::Release),
            "sleep" => Ok(Self::Sleep),
            _ => Err(EINVAL),
        }
    }
}

#[derive(Default)]
pub(crate) struct Bag {
    pub(crate) requests: KVec<ConnectRequest>,
    pub(crate) hoards: KVec<Hoard>,
    others: KVec<KBox<dyn Send>>,
}

#[pin_data]
pub(crate) struct Stage {
    #[pin]
    pub(crate) bag: Mutex<Bag>,
    /// Held from an accept until its handles are in the bag. Their callbacks can start in between.
    #[pin]
    pub(crate) accepting: Mutex<()>,
    #[pin]
    plan: Mutex<Option<(Callback, Mischief)>>,
    counts: [Atomic<u32>; Callback::Completion as usize + 1],
    live: Atomic<i32>,
}

impl Stage {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self {
                bag <- new_mutex!(Bag::default()),
                accepting <- new_mutex!(()),
                plan <- new_mutex!(None),
                counts: core::array::from_fn(|_| Atomic::new(0)),
                live: Atomic::new(0),
            }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn keep(&self, handle: impl Send + 'static) -> Result {
        let handle: KBox<dyn Send> = KBox::new(handle, GFP_KERNEL)?;
        let mut bag = self.bag.lock();
        bag.others.reserve(1, GFP_KERNEL)?;
        Ok(bag.others.push(handle, GFP_KERNEL)?)
    }

    fn take(&self) -> Bag {
        mem::take(&mut *self.bag.lock())
    }

    /// Drops the bag's contents, and then what their callbacks put there meanwhile.
    pub(crate) fn release(&self) {
        drop(self.take());
        drop(self.take());
    }

    pub(crate) fn forget(&self) -> Result<usize> {
        let leaked = KBox::leak(KBox::new(self.take(), GFP_KERNEL)?);
        Ok(core::ptr::from_mut(leaked).addr())
    }

    pub(crate) fn plan(&self, callback: Callback, mischief: Mischief) {
        *self.plan.lock() = Some((callback, mischief));
    }

    /// Called by every callback. One that sleeps is counted before, and any other after its deed.
    pub(crate) fn enter(&self, callback: Callback) {
        let planned = self.plan.lock().take_if(|(when, _)| *when == callback);
        if let Some((_, Mischief::Release)) = planned {
            self.release();
        }
        self.counts[callback as usize].fetch_add(1, Full);
        if let Some((_, Mischief::Sleep)) = planned {
            for _ in 0..30 {
                fsleep(Delta::from_millis(100));
            }
            pr_info!("woke up\n");
        }
    }

    pub(crate) fn count(&self, callback: Callback) -> u32 {
        self.counts[callback as usize].load(Relaxed)
    }

    pub(crate) fn live(&self) -> i32 {
        self.live.load(Relaxed)
    }
}

/// A handler's way to the stage, which counts it as live until it is dropped.
pub(crate) struct Actor(Arc<Stage>);

impl Actor {
    pub(crate) fn new(stage: &Arc<Stage>) -> Self {
        stage.live.add(1, Relaxed);
        Self(stage.clone())
    }
}

impl Deref for Actor {
    type Target = Arc<Stage>;

    fn deref(&self) -> &Arc<Stage> {
        &self.0
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        self.live.add(-1, Relaxed);
    }
}
