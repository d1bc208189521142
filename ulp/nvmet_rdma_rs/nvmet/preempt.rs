// SPDX-License-Identifier: GPL-2.0

//! Keeps a reservation's Preempt and Abort apart from the freeing of its subsystem's controllers.
//!
//! The core walks those for that command, and waits for their I/O, with no lock or reference. The
//! controller of a host that has just been fenced is likely to go at that very time.

use super::{
    bindings,
    queue::Core,
    registry, //
};
use kernel::{
    sync::atomic::{
        Acquire,
        Atomic,
        Relaxed,
        Release, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
};

/// Returns the status of a Connect command for which the core would make a controller only to free
/// it, and the byte of the command that is at fault.
#[inline]
pub(super) fn doomed_connect(sqe: &[u8; 64], is_connected: bool) -> Option<(u32, u16)> {
    const QUEUE_SIZE: usize = 44;

    let connect = [
        bindings::nvmf_fabrics_opcode_nvme_fabrics_command,
        bindings::nvmf_capsule_command_nvme_fabrics_type_connect,
    ];
    if [sqe[0], sqe[4]].map(u32::from) != connect {
        return None;
    }
    if sqe[QUEUE_SIZE..QUEUE_SIZE + 2] == [0, 0] {
        return Some((bindings::NVME_SC_CONNECT_INVALID_PARAM, QUEUE_SIZE as u16));
    }
    // Two were sent at once.
    is_connected.then_some((bindings::NVME_SC_CONNECT_CTRL_BUSY, 0))
}

/// A queue's part in that. It begins either thing only under the registry's lock.
pub(super) struct Preempts {
    /// The address of its controller's subsystem, or 0.
    subsystem: Atomic<usize>,
    /// How many such commands the core is executing.
    running: Atomic<u32>,
    /// Whether it is letting go of its controller, which lasts until it leaves the registry.
    is_releasing: Atomic<bool>,
}

impl Preempts {
    pub(super) fn new() -> Self {
        Self {
            subsystem: Atomic::new(0),
            running: Atomic::new(0),
            is_releasing: Atomic::new(false),
        }
    }

    #[inline]
    pub(super) fn is_one(sqe: &[u8; 64]) -> bool {
        u32::from(sqe[0]) == bindings::nvme_opcode_nvme_cmd_resv_acquire
            && u32::from(sqe[40] & 7)
                == bindings::nvme_pr_acquire_action_NVME_PR_ACQUIRE_ACT_PREEMPT_AND_ABORT
    }

    /// # Safety
    ///
    /// `controller` is valid.
    pub(super) unsafe fn join(&self, controller: *mut bindings::nvmet_ctrl) {
        let field = controller.wrapping_byte_add(bindings::NVMET_CTRL_SUBSYS as usize);
        // SAFETY: The caller vouches for the controller, and this pointer of it never changes.
        let subsystem = unsafe { field.cast::<usize>().read() };
        self.subsystem.store(subsystem, Relaxed);
    }

    /// Calls `begin` when no queue of the subsystem is in the way. Sleeps.
    fn take_turn(&self, is_in_the_way: impl Fn(&Self) -> bool, begin: impl Fn()) {
        let subsystem = self.subsystem.load(Relaxed);
        let blocks = |other: &Core| {
            other.preempts.subsystem.load(Relaxed) == subsystem && is_in_the_way(&other.preempts)
        };
        // The two seldom meet, and a command can end in an interrupt.
        while !registry::unless_any(blocks, &begin) {
            fsleep(Delta::from_millis(10));
        }
    }

    /// Comes before such a command is executed. Sleeps.
    #[cold]
    pub(super) fn begin(&self) {
        let is_releasing = |other: &Self| other.is_releasing.load(Relaxed);
        self.take_turn(is_releasing, || self.running.add(1, Relaxed));
    }

    /// Follows its completion. Any context.
    pub(super) fn end(&self) {
        self.running.fetch_sub(1, Release);
    }

    /// Comes before the queue lets go of its controller. Sleeps.
    pub(super) fn release(&self) {
        let is_running = |other: &Self| other.running.load(Acquire) > 0;
        self.take_turn(is_running, || self.is_releasing.store(true, Relaxed));
    }
}
