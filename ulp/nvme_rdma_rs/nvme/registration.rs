// SPDX-License-Identifier: GPL-2.0

//! The module: its registration, and the list of its controllers.

use super::{
    identity::Identity,
    *, //
};
use kernel::{
    sync::global_lock,
    time::{
        delay::fsleep,
        Delta, //
    },
};
use rdma_cm_rs::debugfs::Dir;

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
    _files: Dir,
    _identity: Identity,
    _transport: core::marker::PhantomData<T>,
}

// SAFETY: Any task may undo what it has registered.
unsafe impl<T> Send for Registration<T> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<T> Sync for Registration<T> {}

impl<T: Transport> kernel::Module for Registration<T> {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let first = MODULE.cmpxchg(ptr::null_mut(), module.as_ptr(), Relaxed);
        first.map_err(|_| EINVAL)?;
        // SAFETY: Only one call gets here, and the lock is not yet in use.
        unsafe { CONTROLLERS.init() };
        let _identity = Identity::claim(module)?;
        T::init();
        // SAFETY: It is dropped with the result, as the module unloads.
        let _files = unsafe { Dir::create(c"nvme_rdma_rs") }?;
        _files.add_listing::<listing::Queues<T>>(c"queues");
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
            _files,
            _identity,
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
