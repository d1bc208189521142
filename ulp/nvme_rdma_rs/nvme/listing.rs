// SPDX-License-Identifier: GPL-2.0

//! The file `queues` in debugfs, and its counters.

use super::{
    blk::LIVE,
    registration::CONTROLLERS,
    *, //
};
use crate::text::Escaped;
use core::marker::PhantomData;
use kernel::{
    seq_file::SeqFile,
    seq_print, //
};
use rdma_cm_rs::debugfs::{
    has_room,
    Listing, //
};

/// A number to which one task at a time adds. Two at once could lose a count, and nothing else.
///
/// It is `READ_ONCE` and `WRITE_ONCE`, since each method of `Atomic` is a call into C.
pub(crate) struct Counter(Atomic<u64>);

impl Counter {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(0))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        // SAFETY: It is valid and aligned. In the kernel's memory model such an access is atomic.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    #[inline(always)]
    pub(crate) fn add(&self, more: u64) {
        let sum = self.get().wrapping_add(more);
        // SAFETY: It is valid and aligned. In the kernel's memory model such an access is atomic.
        unsafe { self.0.as_ptr().write_volatile(sum) };
    }
}

pub(crate) struct Counts {
    /// Those that have ended, in any way.
    pub(crate) commands: u64,
    /// The data of those that have succeeded.
    pub(crate) bytes: u64,
    pub(crate) errors: u64,
    /// How often a request was handed back, to be submitted again.
    pub(crate) waits: u64,
}

pub(super) struct Queues<T>(PhantomData<T>);

impl<T: Transport> Queues<T> {
    /// # Safety
    ///
    /// It is created, and the caller has locked the list that has it.
    unsafe fn rows(file: &SeqFile, ctrl: &Ctrl<T>) {
        // SAFETY: The caller vouches that it has its options, and these fields of them never change.
        let (subsystem, host) =
            unsafe { ((*(*ctrl.raw()).opts).subsysnqn, (*(*ctrl.raw()).opts).host) };
        let host = host.wrapping_byte_add(bindings::NVMF_HOST_NQN as usize);
        // SAFETY: The options have a reference to their host, whose NQN is such an array.
        let host = Escaped(unsafe { &*host.cast::<[u8; bindings::NVMF_NQN_SIZE as usize]>() });
        // SAFETY: The core has checked that the options have this C string.
        let subsystem = Escaped(unsafe { CStr::from_char_ptr(subsystem) }.to_bytes());
        // SAFETY: The field is valid and aligned. A connect can change it, with a single store.
        let number = unsafe { (&raw const (*ctrl.raw()).cntlid).read_volatile() };
        let row = |id, rest: fmt::Arguments<'_>| {
            seq_print!(
                file,
                "{} {id} {:?} {rest} {host} {subsystem}\n",
                *ctrl,
                ctrl.target
            );
        };
        for (id, slot) in ctrl.slots.iter().enumerate() {
            let shown = slot.with(|queue| {
                let state = match slot.stage.load(Relaxed) {
                    _ if ctrl.has_failed.load(Relaxed) => "ending",
                    LIVE => "live",
                    _ => "connecting",
                };
                let (device, depth) = (queue.device().name(), queue.config().depth);
                let Counts {
                    commands,
                    bytes,
                    errors,
                    waits,
                } = queue.counts();
                row(
                    id,
                    fmt!("{state} {device} {number} {depth} {commands} {bytes} {errors} {waits}"),
                );
            });
            // A controller that is between two connections has no queue.
            if shown.is_none() && id == 0 {
                row(id, fmt!("waiting - - - - - - -"));
            }
        }
    }
}

impl<T: Transport> Listing for Queues<T> {
    fn show(file: &SeqFile) -> Result {
        seq_print!(
            file,
            "CTRL QID TARGET STATE DEV CNTLID DEPTH COMMANDS BYTES ERRORS WAITS HOSTNQN SUBSYSNQN\n"
        );
        let all = CONTROLLERS.lock();
        for listed in all.iter().filter(|it| it.is_created && has_room(file)) {
            // SAFETY: The one `Registration` has made it, and it lasts while it is listed.
            let ctrl = unsafe { Ctrl::<T>::from_raw(listed.raw) };
            // SAFETY: It is created, and the list is locked.
            unsafe { Self::rows(file, ctrl) };
        }
        Ok(())
    }
}
