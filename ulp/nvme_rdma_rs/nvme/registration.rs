// SPDX-License-Identifier: GPL-2.0

//! The module: its registration, and the list of its controllers.

use super::*;
use kernel::{
    sync::global_lock,
    time::{
        delay::fsleep,
        Delta, //
    },
};

/// The name of the kernel's own transport.
const RIVAL: &CStr = c"nvme_rdma";

/// Those that it takes too, beyond the options of every transport.
const OPTIONS: u32 = {
    use bindings::*;

    let queues = NVMF_OPT_NR_WRITE_QUEUES | NVMF_OPT_NR_POLL_QUEUES;
    let recovery = NVMF_OPT_RECONNECT_DELAY | NVMF_OPT_CTRL_LOSS_TMO;
    queues | recovery | NVMF_OPT_TRSVCID | NVMF_OPT_HOST_TRADDR | NVMF_OPT_TOS
};

/// A controller, from its `nvme_init_ctrl` until the core frees it.
pub(super) struct Listed {
    pub(super) raw: *mut bindings::nvme_ctrl,
    /// Whether its first connect has succeeded. It owns its options from then on.
    pub(super) is_created: bool,
}

// SAFETY: Any task may give the pointer to the core.
unsafe impl Send for Listed {}

global_lock! {
    // SAFETY: It is initialised before the transport is registered.
    pub(super) unsafe(uninit) static CONTROLLERS: Mutex<KVec<Listed>> = KVec::new();
}

pub(super) static MODULE: Atomic<*mut bindings::module> = Atomic::new(ptr::null_mut());

/// The module of a transport, for `module!` to name, which makes the only one.
///
/// # Invariants
///
/// `operations` are registered.
pub(crate) struct Registration<T> {
    operations: KBox<Opaque<bindings::nvmf_transport_ops>>,
    _guard: RivalGuard,
    _transport: core::marker::PhantomData<T>,
}

// SAFETY: Any task may unregister both.
unsafe impl<T> Send for Registration<T> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<T> Sync for Registration<T> {}

/// Keeps [`RIVAL`] from loading. The core asks for that at each connect, and would register both.
///
/// # Invariants
///
/// The block is registered.
struct RivalGuard(KBox<Opaque<bindings::notifier_block>>);

impl RivalGuard {
    fn new(module: *mut bindings::module) -> Result<Self> {
        let block = bindings::notifier_block {
            notifier_call: Some(Self::notify),
            next: ptr::null_mut(),
            priority: c_int::MAX,
        };
        let block = KBox::new(Opaque::new(block), GFP_KERNEL)?;
        // SAFETY: It stays in place until `drop` has unregistered it.
        to_result(unsafe { bindings::register_module_notifier(block.get()) })?;
        // INVARIANT: It was just registered.
        let this = Self(block);
        // SAFETY: A module is in `/sys/module` before its init runs, and that set is never freed.
        let rival =
            unsafe { bindings::kset_find_obj((*module).mkobj.kobj.kset, RIVAL.as_char_ptr()) };
        if rival.is_null() {
            return Ok(this);
        }
        // SAFETY: That call took a reference.
        unsafe { bindings::kobject_put(rival) };
        pr_err!("the NVMe host has an RDMA transport already: unload nvme-rdma first\n");
        Err(EBUSY)
    }

    /// # Safety
    ///
    /// `module` is valid.
    unsafe extern "C" fn notify(
        _: *mut bindings::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: The caller vouches for it, and its name does not change.
        let name = unsafe { &(*module.cast::<bindings::module>()).name };
        if state != bindings::module_state_MODULE_STATE_COMING as c_ulong
            || !name.starts_with(RIVAL.to_bytes_with_nul())
        {
            return bindings::NOTIFY_DONE as c_int;
        }
        pr_info!("is the RDMA transport of the NVMe host, so nvme-rdma stays unloaded\n");
        // modprobe takes that error for a success, so a script that loads it goes on.
        (bindings::NOTIFY_STOP_MASK | (bindings::NOTIFY_OK + bindings::EEXIST)) as c_int
    }
}

impl Drop for RivalGuard {
    fn drop(&mut self) {
        // SAFETY: It is registered by the type invariants.
        unsafe { bindings::unregister_module_notifier(self.0.get()) };
    }
}

impl<T: Transport> kernel::Module for Registration<T> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let first = MODULE.cmpxchg(ptr::null_mut(), module.as_ptr(), Relaxed);
        first.map_err(|_| EINVAL)?;
        // SAFETY: Only one call gets here, and the lock is not yet in use.
        unsafe { CONTROLLERS.init() };
        let _guard = RivalGuard::new(module.as_ptr())?;
        let operations = bindings::nvmf_transport_ops {
            entry: Default::default(),
            module: module.as_ptr(),
            name: c"rdma".as_char_ptr(),
            required_opts: bindings::NVMF_OPT_TRADDR as c_int,
            allowed_opts: OPTIONS as c_int,
            create_ctrl: Some(Ctrl::<T>::create),
        };
        let operations = KBox::new(Opaque::new(operations), GFP_KERNEL)?;
        // SAFETY: They are valid, and stay in place until `drop` has unregistered them.
        to_result(unsafe { bindings::nvmf_register_transport(operations.get()) })?;
        // INVARIANT: They were just registered.
        Ok(Self {
            operations,
            _guard,
            _transport: Default::default(),
        })
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: They are registered by the type invariants.
        unsafe { bindings::nvmf_unregister_transport(self.operations.get()) };
        for listed in CONTROLLERS.lock().iter().filter(|it| it.is_created) {
            // SAFETY: It is listed. One that is being deleted or freed refuses this.
            unsafe { bindings::nvme_delete_ctrl(listed.raw) };
        }
        // The core calls this module to free a controller, and keeps no reference to it for that.
        for round in (1u32..).take_while(|_| !CONTROLLERS.lock().is_empty()) {
            if round % 1000 == 0 {
                pr_warn!("waiting for a controller to end, or for a program to close /dev/nvme-fabrics\n");
            }
            fsleep(Delta::from_millis(10));
        }
        // SAFETY: It has no preconditions. It waits for a task that was preempted at the end of that call.
        #[cfg(CONFIG_TASKS_RCU)]
        unsafe {
            bindings::synchronize_rcu_tasks()
        };
    }
}
