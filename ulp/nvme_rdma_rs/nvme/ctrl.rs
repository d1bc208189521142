// SPDX-License-Identifier: GPL-2.0

//! A controller, from `nvme connect` until the core frees it.

use super::{
    blk::*,
    registration::*,
    *, //
};
use core::net::SocketAddr;
use kernel::{
    cpu::nr_cpu_ids,
    new_mutex,
    sync::Mutex, //
};
use rdma_cm_rs::{
    compat::EALREADY,
    net::Namespace, //
};

/// A controller. It prints as its name. Its methods work in any context.
///
/// # Invariants
///
/// It is in an `Arc`, to which the core has a reference until it frees `raw`. The state, the lock and
/// the reset work of `raw` can be used after that too. The tag sets exist where `raw` names them,
/// until the [`Setup`] that ends it. `layout` is for whoever has locked `setup`.
#[pin_data]
#[repr(C)]
pub(crate) struct Ctrl<T: Transport> {
    #[pin]
    raw: Opaque<bindings::nvme_ctrl>,
    #[pin]
    pub(super) admin_tags: Opaque<bindings::blk_mq_tag_set>,
    #[pin]
    pub(super) io_tags: Opaque<bindings::blk_mq_tag_set>,
    operations: bindings::nvme_ctrl_ops,
    /// One for each queue that its options can ask for.
    pub(super) slots: KVVec<Slot<T>>,
    /// How many I/O queues are of each type of the block layer's.
    pub(super) layout: Cell<[u32; 3]>,
    /// Those numbers and their size, as the options ask for them.
    pub(super) wanted: [u32; 3],
    pub(super) queue_size: u32,
    /// Whether a queue has failed since the last attempt to connect began.
    pub(super) has_failed: Atomic<bool>,
    #[pin]
    pub(super) setup: Mutex<()>,
    #[pin]
    pub(super) reconnect_work: Opaque<bindings::delayed_work>,
    pub(crate) target: SocketAddr,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) service_type: Option<u8>,
}

// SAFETY: Its queues are `Send`, and the core has freed what `raw` owns before this drops.
unsafe impl<T: Transport> Send for Ctrl<T> {}
// SAFETY: The core has its own locks, and the invariants of this type and of `Slot` cover the cells.
unsafe impl<T: Transport> Sync for Ctrl<T> {}

/// # Safety
///
/// `raw` is that of a [`Ctrl`].
#[inline(always)]
pub(super) unsafe fn state(raw: *mut bindings::nvme_ctrl) -> bindings::nvme_ctrl_state {
    // SAFETY: The caller vouches for it. The field is aligned, and C reads it so too.
    unsafe { (&raw const (*raw).state).read_volatile() }
}

/// Returns the target's address and ours, and gives the options the usual port if they have none.
///
/// # Safety
///
/// The core has parsed them, and has checked that there is a target.
unsafe fn addresses(
    options: &mut bindings::nvmf_ctrl_options,
) -> Result<(SocketAddr, Option<SocketAddr>)> {
    if options.trsvcid.is_null() {
        // SAFETY: It is a C string. The core frees the copy with the options.
        options.trsvcid = unsafe { bindings::kstrdup(c"4420".as_char_ptr(), bindings::GFP_KERNEL) };
        options.mask |= bindings::NVMF_OPT_TRSVCID;
    }
    // SAFETY: The caller vouches that each text of the options is null or a C string.
    let text = |it: *mut c_char| (!it.is_null()).then(|| unsafe { CStr::from_char_ptr(it) });
    let parse = |host: &CStr, port: &CStr| {
        let address = Namespace::initial().parse_address(host, port);
        address.inspect_err(|_| pr_err!("{host:?} with port {port:?} is no IP address\n"))
    };
    let host = text(options.traddr).ok_or(EINVAL)?;
    let port = text(options.trsvcid).ok_or(ENOMEM)?;
    let source = text(options.host_traddr).map(|host| parse(host, c"0"));
    Ok((parse(host, port)?, source.transpose()?))
}

impl<T: Transport> Ctrl<T> {
    const OPERATIONS: bindings::nvme_ctrl_ops = bindings::nvme_ctrl_ops {
        // Without integrity segments, the flag for metadata only lets the core have a target add and strip it.
        flags: bindings::NVME_F_FABRICS | bindings::NVME_F_METADATA_SUPPORTED,
        reg_read32: Some(bindings::nvmf_reg_read32),
        reg_read64: Some(bindings::nvmf_reg_read64),
        reg_write32: Some(bindings::nvmf_reg_write32),
        subsystem_reset: Some(bindings::nvmf_subsystem_reset),
        get_address: Some(bindings::nvmf_get_address),
        get_virt_boundary: Some(Self::boundary),
        submit_async_event: Some(Self::request_event),
        stop_ctrl: Some(Self::stop),
        delete_ctrl: Some(Self::delete),
        free_ctrl: Some(Self::free),
        // SAFETY: All other fields are pointers that may be null.
        ..unsafe { mem::zeroed() }
    };

    #[inline(always)]
    pub(super) fn raw(&self) -> *mut bindings::nvme_ctrl {
        self.raw.get()
    }

    /// # Safety
    ///
    /// `raw` is that of a `Ctrl<T>`, which lasts for `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_raw<'a>(raw: *mut bindings::nvme_ctrl) -> &'a Self {
        // SAFETY: It is the first field.
        unsafe { &*raw.cast() }
    }

    pub(super) fn to_arc(&self) -> Arc<Self> {
        // SAFETY: By the type invariants it is in an `Arc`, which is borrowed.
        unsafe { kernel::sync::ArcBorrow::from_raw(self) }.into()
    }

    #[inline(always)]
    pub(super) fn state(&self) -> bindings::nvme_ctrl_state {
        // SAFETY: It is ours.
        unsafe { state(self.raw()) }
    }

    /// Returns it with the core's reference, which `nvme_put_ctrl` gives up.
    ///
    /// # Safety
    ///
    /// The arguments are those of [`Self::create`].
    unsafe fn new(
        parent: *mut bindings::device,
        options: *mut bindings::nvmf_ctrl_options,
    ) -> Result<Arc<Self>> {
        // SAFETY: The caller has the options to itself.
        let asked = unsafe { &mut *options };
        // SAFETY: The core has parsed and checked them.
        let (target, source) = unsafe { addresses(asked) }?;
        let asked = &*asked;
        let (writers, pollers) = (asked.nr_write_queues, asked.nr_poll_queues);
        let wanted = [asked.nr_io_queues, writers, pollers];
        let queue_count = 1 + queues_for(wanted, nr_cpu_ids());
        let mut slots = KVVec::with_capacity(queue_count as usize, GFP_KERNEL)?;
        for _ in 0..queue_count {
            slots.push_within_capacity(Slot {
                stage: Atomic::new(EMPTY),
                queue: UnsafeCell::new(None),
            })?;
        }
        let (kato, may_repeat) = (asked.kato, asked.duplicate_connect);
        let this = pin_init!(Self {
            raw <- pin_init::init_zeroed(),
            admin_tags <- pin_init::init_zeroed(),
            io_tags <- pin_init::init_zeroed(),
            operations: bindings::nvme_ctrl_ops {
                name: c"rdma".as_char_ptr(),
                module: MODULE.load(Relaxed),
                ..Self::OPERATIONS
            },
            slots,
            layout: Cell::new([0; 3]),
            wanted,
            queue_size: asked.queue_size as u32,
            has_failed: Atomic::new(false),
            setup <- new_mutex!((), "nvme::Ctrl::setup"),
            reconnect_work <- pin_init::init_zeroed(),
            target,
            source,
            service_type: asked.tos.try_into().ok(),
        });
        let this: Arc<Self> = Arc::pin_init(this, GFP_KERNEL)?;
        let raw = this.raw();
        // SAFETY: Nothing else knows it yet.
        unsafe { ((*raw).opts, (*raw).kato, (*raw).queue_count) = (options, kato, queue_count) };
        // SAFETY: Nothing else knows it yet.
        unsafe { this.init_work() };

        let mut all = CONTROLLERS.lock();
        // SAFETY: A listed one is valid, and has its options once it is created.
        let is_same = |raw| unsafe { bindings::nvmf_ip_options_match(raw, options) };
        if !may_repeat && all.iter().any(|it| it.is_created && is_same(it.raw)) {
            return Err(EALREADY);
        }
        all.reserve(1, GFP_KERNEL)?;
        // SAFETY: It is zeroed but for those fields, and has the operations in it.
        to_result(unsafe { bindings::nvme_init_ctrl(raw, parent, &this.operations, 0) })?;
        // INVARIANT: `free` drops this reference.
        mem::forget(this.clone());
        let is_created = false;
        let _reserved = all.push_within_capacity(Listed { raw, is_created });
        Ok(this)
    }

    /// # Safety
    ///
    /// Only the core calls this, with a reference to the module. It frees the options after a failure.
    pub(super) unsafe extern "C" fn create(
        parent: *mut bindings::device,
        options: *mut bindings::nvmf_ctrl_options,
    ) -> *mut bindings::nvme_ctrl {
        // SAFETY: These are its arguments.
        let this = match unsafe { Self::new(parent, options) } {
            Ok(this) => this,
            Err(error) => return error.to_ptr(),
        };
        // SAFETY: It is new, and has its options until this returns.
        if let Err(error) = unsafe { this.start() } {
            // SAFETY: This gives up the reference that a success passes to the core.
            unsafe { bindings::put_device(&raw mut (*this.raw()).ctrl_device) };
            return error.to_ptr();
        }
        for listed in CONTROLLERS.lock().iter_mut() {
            listed.is_created |= listed.raw == this.raw();
        }
        // SAFETY: The options are the controller's now, and the core has checked that they have this.
        let name = unsafe { CStr::from_char_ptr((*options).subsysnqn) };
        let (this, target) = (&*this, this.target);
        pr_info!("{this}: new ctrl: NQN {name:?}, addr {target:?}\n");
        this.raw()
    }

    /// # Safety
    ///
    /// Only the core calls this, once, as it frees one of ours.
    unsafe extern "C" fn free(raw: *mut bindings::nvme_ctrl) {
        // SAFETY: By the type invariants the core had this reference.
        let this = unsafe { Arc::<Self>::from_raw(raw.cast_const().cast()) };
        // Unloading waits for the list, so that is unlocked last.
        let mut all = CONTROLLERS.lock();
        if all.iter().any(|it| it.raw == raw && it.is_created) {
            // SAFETY: They are the controller's, and are not used again.
            unsafe { bindings::nvmf_free_options((*raw).opts) };
        }
        all.retain(|it| it.raw != raw);
        if all.is_empty() {
            *all = KVec::new();
        }
        drop(this);
    }

    /// With no gap but at the kernel's page boundaries, one region takes any request as it is.
    extern "C" fn boundary(_raw: *mut bindings::nvme_ctrl, _is_admin: bool) -> c_ulong {
        kernel::page::PAGE_SIZE as c_ulong - 1
    }

    /// # Safety
    ///
    /// Only the core calls this, for one of ours.
    unsafe extern "C" fn request_event(raw: *mut bindings::nvme_ctrl) {
        // SAFETY: The caller vouches for that.
        unsafe { Self::from_raw(raw) }.with_queue(0, T::request_event);
    }

    pub(super) fn with_queue<R>(&self, id: u16, f: impl FnOnce(&T) -> R) -> Option<R> {
        self.slots.get(usize::from(id))?.with(f)
    }

    /// Hands those fields of the response to [`Transport::request_event`] to the core.
    pub(crate) fn report_event(&self, status: u16, result: u64) {
        let (mut result, status) = (result.to_le(), status.to_le());
        let result = (&raw mut result).cast();
        // SAFETY: The core frees nothing of it while it has an admin queue, and only reads the result.
        self.with_queue(0, |_| unsafe {
            bindings::nvme_complete_async_event(self.raw(), status, result)
        });
    }
}

impl<T: Transport> fmt::Display for Ctrl<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: The field is in `self`, and `nvme_init_ctrl` has set it for good.
        write!(f, "nvme{}", unsafe { (*self.raw()).instance })
    }
}
