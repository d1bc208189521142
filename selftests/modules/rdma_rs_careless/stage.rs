// SPDX-License-Identifier: GPL-2.0

//! What the commands and the callbacks share.

use crate::*;

const CALLBACKS: [&str; 7] = [
    "add",
    "remove",
    "gid",
    "request",
    "established",
    "closing",
    "completion",
];

fn number(callback: &str) -> Result<usize> {
    CALLBACKS
        .iter()
        .position(|&it| it == callback)
        .ok_or(EINVAL)
}

#[pin_data]
pub(crate) struct Stage {
    pub(crate) requests: Bag<ConnectRequest>,
    pub(crate) hoards: Bag<devices::Hoard>,
    others: Bag<Handle>,
    /// Held from an accept until its handles are in the bag. Their callbacks can start in between.
    #[pin]
    pub(crate) accepting: Mutex<()>,
    /// The callback that is to make mischief, and whether that is to sleep.
    plan: Bag<(usize, bool)>,
    counts: [Count; CALLBACKS.len()],
    pub(crate) stalled: Count,
    pub(crate) resumed: Count,
}

impl Stage {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = try_pin_init!(Self {
            requests: Bag::new()?,
            hoards: Bag::new()?,
            others: Bag::new()?,
            accepting <- new_mutex!(()),
            plan: Bag::new()?,
            counts: Default::default(),
            stalled: Count::new(),
            resumed: Count::new(),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    pub(crate) fn keep(&self, value: impl Send + 'static) -> Result {
        self.others.put(handle(value)?)
    }

    fn take(&self) -> impl Sized {
        (
            self.requests.take_all(),
            self.hoards.take_all(),
            self.others.take_all(),
        )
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

    pub(crate) fn plan(&self, callback: &str, sleep: bool) -> Result {
        self.plan.take();
        self.plan.put((number(callback)?, sleep))
    }

    /// Called by every callback. One that sleeps is counted before, and any other after its deed.
    pub(crate) fn enter(&self, callback: &str) {
        let Ok(number) = number(callback) else {
            return;
        };
        let sleep = self.plan.with(|plan| {
            plan.last().filter(|it| it.0 == number)?;
            plan.pop().map(|it| it.1)
        });
        if sleep == Some(false) {
            self.release();
        }
        self.counts[number].up();
        if sleep == Some(true) {
            // The test starts to unload, and the log tells of a wait after a second of that.
            let _ = until(|| EXITED.get() > 0);
            fsleep(Delta::from_secs(2));
            pr_info!("woke up\n");
        }
    }

    pub(crate) fn count(&self, callback: &str) -> Result<u32> {
        match callback {
            "live" => Ok(ACTORS.get()),
            "overflow" => Ok(OVERFLOWS.get()),
            _ => Ok(self.counts[number(callback)?].get()),
        }
    }

    /// Enters the callback that `call` is.
    pub(crate) fn hear(&self, call: &Call<'_>) {
        if let Call::Established(..) | Call::Closing(..) | Call::Received(..) = call {
            drop(self.accepting.lock());
        }
        self.enter(match call {
            Call::Add(_) => "add",
            Call::Remove(_) => "remove",
            Call::Gid => "gid",
            Call::Established(..) => "established",
            Call::Closing(..) => "closing",
            Call::Received(..) => "completion",
            _ => return,
        });
    }
}

/// Set when the module's exit function begins.
pub(crate) static EXITED: Count = Count::new();

/// Returns a handler that only enters its callbacks.
pub(crate) fn actor(stage: &Arc<Stage>) -> Result<Actor> {
    let stage = stage.clone();
    Actor::new(move |call| stage.hear(&call))
}
