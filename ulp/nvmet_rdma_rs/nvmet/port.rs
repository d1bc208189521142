// SPDX-License-Identifier: GPL-2.0

//! Ports, from their enabling to their removal.

use super::{
    bindings,
    listing::{
        ListedPort,
        PORTS, //
    },
    ratelimit::RateLimit,
    registry,
    workqueues,
    Transport,
    SHARED, //
};
use crate::address::Address;
use core::mem;
use kernel::{
    error::from_result,
    fmt,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc,
        Completion, //
    },
    time::msecs_to_jiffies,
    workqueue::{
        self,
        impl_has_delayed_work,
        impl_has_work,
        new_delayed_work,
        new_work,
        DelayedWork,
        Work,
        WorkItem, //
    },
};

/// What the operator has set for a port.
pub(crate) struct PortConfig {
    pub(crate) inline_data_size: Option<u32>,
    pub(crate) max_queue_size: Option<u32>,
    pub(crate) mdts: Option<u8>,
    /// `param_pi_enable`. While the port is enabled the core sees it off, so no controller of it
    /// offers T10 protection.
    pub(crate) wants_protection: bool,
}

/// # Invariants
///
/// `raw` is valid while `users` is not 0. It counts the port's queues that have not ended, and one
/// more until [`disable`] has cleared `enabled` and closed them.
#[pin_data]
pub(super) struct Anchor {
    pub(super) raw: *mut bindings::nvmet_port,
    pub(super) enabled: Atomic<bool>,
    id: u16,
    is_wildcard: bool,
    #[pin]
    rejects: RateLimit,
    #[pin]
    overflows: RateLimit,
    #[pin]
    ends: RateLimit,
    users: Atomic<usize>,
    #[pin]
    unused: Completion,
    /// The core flushes `nvmet_wq` before it frees a port. This waits there for `unused`, so that
    /// the queues can end elsewhere.
    #[pin]
    work: Work<Self>,
}

impl Anchor {
    /// Counts a queue. The caller has locked the registry, and seen `enabled`.
    pub(super) fn add_user(&self) {
        self.users.add(1, Relaxed);
    }

    /// Takes a user off the count, and returns whether any is left.
    pub(super) fn remove_user(&self) -> bool {
        let is_last = self.users.fetch_sub(1, Full) == 1;
        if is_last {
            self.unused.complete_all();
        }
        !is_last
    }
}

impl_has_work! { impl HasWork<Self> for Anchor { self.work } }

impl WorkItem for Anchor {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        this.unused.wait_for_completion();
    }
}

// SAFETY: The pointer is only given to the core, which any task may call.
unsafe impl Send for Anchor {}
// SAFETY: The pointer is only given to the core, which has its own locks.
unsafe impl Sync for Anchor {}

/// What a line of the log is about. A flood of one kind hides none of another.
pub(crate) enum Topic {
    Reject,
    Overflow,
    End,
}

/// Names a port to make queues on. It may outlive the port.
#[derive(Clone)]
pub(crate) struct Port(pub(super) Arc<Anchor>);

impl Port {
    pub(crate) fn id(&self) -> u16 {
        self.0.id
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.0.is_wildcard
    }

    /// Returns whether its rate limit allows another line. Any context.
    pub(crate) fn may_log(&self, topic: Topic) -> bool {
        match topic {
            Topic::Reject => self.0.rejects.allows(),
            Topic::Overflow => self.0.overflows.allows(),
            Topic::End => self.0.ends.allows(),
        }
    }

    /// Closes all its queues. Sleeps.
    pub(crate) fn close_queues(&self, why: fmt::Arguments<'_>) {
        registry::close_all(|queue| queue.port.is(self), why);
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// What `priv` of an enabled port points to.
#[pin_data]
struct Enabled<T: Transport> {
    port: Port,
    transport: T::Port,
    wants_protection: bool,
    #[pin]
    work: DelayedWork<Self>,
}

impl_has_delayed_work! {
    impl{T: Transport} HasDelayedWork<Self> for Enabled<T> { self.work }
}

impl<T: Transport> WorkItem for Enabled<T> {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        registry::tend_all(&this.port);
        T::tend_port(&this.transport);
        this.schedule();
    }
}

impl<T: Transport> ListedPort for Enabled<T> {
    fn list(&self, file: &SeqFile) {
        T::list_port(&self.transport, file);
    }
}

impl<T: Transport> Enabled<T> {
    fn schedule(self: Arc<Self>) {
        // It fails only when the port is being removed.
        let _ = workqueue::system_long().enqueue_delayed(self, msecs_to_jiffies(1000));
    }
}

fn address(entry: &bindings::nvmf_disc_rsp_page_entry) -> Result<Address> {
    let host = CStr::from_bytes_until_nul(&entry.traddr).map_err(|_| EINVAL)?;
    let service = CStr::from_bytes_until_nul(&entry.trsvcid).map_err(|_| EINVAL)?;
    let address = Address::parse(host, service)?;
    match (u32::from(entry.adrfam), address.ip().is_ipv6()) {
        (bindings::NVMF_ADDR_FAMILY_IP4, false) | (bindings::NVMF_ADDR_FAMILY_IP6, true) => {
            Ok(address)
        }
        _ => Err(EINVAL),
    }
}

/// # Safety
///
/// Only the core calls this, with `nvmet_config_sem` held.
pub(super) unsafe extern "C" fn add<T: Transport>(raw: *mut bindings::nvmet_port) -> c_int {
    // SAFETY: The port is valid.
    let entry = unsafe { &raw const (*raw).disc_addr };
    // SAFETY: Any bytes are valid for it. It is copied, since configfs writes it without a lock.
    let entry = &unsafe { entry.read_volatile() };
    // SAFETY: The port is valid.
    let (inline, depth) = unsafe { ((*raw).inline_data_size, (*raw).max_queue_size) };
    // SAFETY: The port is valid.
    let (mdts, wants_protection) = unsafe { ((*raw).mdts, (*raw).pi_enable) };
    // SAFETY: By the invariants of `Registration` that is what it points to, and the core has a
    // reference to the module.
    let shared = unsafe { &*SHARED.load(Relaxed).cast::<T::Shared>() };
    from_result(|| {
        let id = u16::from_le(entry.portid);
        let address = address(entry).inspect_err(|_| {
            pr_err!("port {id}: addr_adrfam, addr_traddr and addr_trsvcid give no IP address\n");
        })?;
        let mut config = PortConfig {
            inline_data_size: inline.try_into().ok(),
            max_queue_size: depth.try_into().ok(),
            mdts: mdts.try_into().ok().filter(|&it| it != 0),
            wants_protection,
        };
        let is_wildcard = address.ip().is_unspecified();
        // INVARIANT: The core frees the port only after its removal and a flush of `nvmet_wq`.
        let anchor = pin_init!(Anchor {
            raw,
            enabled: Atomic::new(true),
            id,
            is_wildcard,
            rejects <- RateLimit::new(),
            overflows <- RateLimit::new(),
            ends <- RateLimit::new(),
            users: Atomic::new(1),
            unused <- Completion::new(),
            work <- new_work!("nvmet::Anchor::work"),
        });
        let port = Port(Arc::pin_init(anchor, GFP_KERNEL)?);
        let transport = T::add_port(shared, port.clone(), address, &mut config)
            .inspect_err(|_| disable(&port))?;
        let its = port.clone();
        let enabled = pin_init!(Enabled::<T> {
            transport,
            wants_protection,
            port: its,
            work <- new_delayed_work!("nvmet::Port::work"),
        });
        let enabled: Arc<Enabled<T>> =
            Arc::pin_init(enabled, GFP_KERNEL).inspect_err(|_| disable(&port))?;
        let listed = PORTS.lock().push(enabled.clone(), GFP_KERNEL);
        listed.inspect_err(|_| disable(&port))?;
        enabled.clone().schedule();

        let to_raw = |size: Option<u32>| size.and_then(|it| it.try_into().ok()).unwrap_or(-1);
        // SAFETY: The port is valid, and the semaphore keeps a controller from being made.
        unsafe { (*raw).inline_data_size = to_raw(config.inline_data_size) };
        // SAFETY: The port is valid, and the semaphore keeps a controller from being made.
        unsafe { (*raw).max_queue_size = to_raw(config.max_queue_size) };
        // SAFETY: The port is valid, and the semaphore keeps a controller from being made.
        unsafe { (*raw).pi_enable = false };
        // SAFETY: The port is valid, and this field is its transport's.
        unsafe { (*raw).priv_ = Arc::into_raw(enabled).cast_mut().cast() };
        Ok(0)
    })
}

/// It must not wait for the queues, whose commands may be waiting for `nvmet_config_sem`.
fn disable(port: &Port) {
    port.0.enabled.store(false, Relaxed);
    port.close_queues(fmt!("the port is disabled"));
    if port.0.remove_user() {
        // This is the only time that it is queued.
        let _ = workqueues::core().enqueue(port.0.clone());
    }
}

/// # Safety
///
/// Only the core calls this, once for a port that [`add`] has enabled.
pub(super) unsafe extern "C" fn remove<T: Transport>(raw: *mut bindings::nvmet_port) {
    // SAFETY: The port is valid.
    let pointer = unsafe { (*raw).priv_ }.cast_const().cast();
    // SAFETY: `add` left this reference there.
    let enabled = unsafe { Arc::<Enabled<T>>::from_raw(pointer) };
    // SAFETY: A reference is a valid pointer.
    let work: *mut Work<Enabled<T>> = unsafe { DelayedWork::raw_as_work(&enabled.work) };
    // SAFETY: That is the work item, which starts its `delayed_work`.
    let work = unsafe { Work::raw_get(work) }.cast();
    // SAFETY: It is initialised.
    if unsafe { bindings::disable_delayed_work_sync(work) } {
        // SAFETY: The run that was pending had a reference, and will not happen.
        mem::drop(unsafe { Arc::<Enabled<T>>::from_raw(pointer) });
    }
    let mut ports = PORTS.lock();
    ports.retain(|it| !core::ptr::addr_eq(&**it, &*enabled));
    // Nothing frees a static at unload.
    if ports.is_empty() {
        *ports = KVec::new();
    }
    drop(ports);
    disable(&enabled.port);
    // SAFETY: The port is valid, and the semaphore is held. Its queues execute nothing more.
    unsafe { (*raw).pi_enable = enabled.wants_protection };
}
