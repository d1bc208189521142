// SPDX-License-Identifier: GPL-2.0

//! The multicast groups of a queue pair.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

global_lock! {
    /// On rxe, an attach that races with the group's last detach joins a group that is gone. The
    /// queue pair can then be neither detached nor destroyed.
    // SAFETY: `init` initialises it before the first queue pair is made.
    unsafe(uninit) static MEMBERSHIP: Mutex<()> = ();
}

/// # Safety
///
/// Call once, before the first queue pair is made.
pub(crate) unsafe fn init() {
    // SAFETY: This runs once, and nothing has locked `MEMBERSHIP` yet.
    unsafe { MEMBERSHIP.init() };
}

/// The GID and LID of each group that a queue pair is attached to. Its methods sleep.
#[derive(Default)]
pub(crate) struct Groups(KVec<(Gid, u16)>);

impl Groups {
    /// # Safety
    ///
    /// `qp` is the valid queue pair that has these groups.
    pub(crate) unsafe fn attach(
        &mut self,
        qp: *mut bindings::ib_qp,
        gid: &Gid,
        lid: u16,
    ) -> Result {
        if self.0.iter().any(|group| group.0 == *gid) {
            return Err(EEXIST);
        }
        self.0.reserve(1, GFP_KERNEL)?;
        let _membership = MEMBERSHIP.lock();
        // SAFETY: The caller vouches for the queue pair, and the call checks the rest.
        to_result(unsafe { bindings::ib_attach_mcast(qp, &mut gid.to_raw(), lid) })?;
        Ok(self.0.push_within_capacity((*gid, lid))?)
    }

    /// # Safety
    ///
    /// `qp` is the valid queue pair that has these groups.
    pub(crate) unsafe fn detach(&mut self, qp: *mut bindings::ib_qp, gid: &Gid) -> Result {
        let &(_, lid) = self.0.iter().find(|group| group.0 == *gid).ok_or(ENOENT)?;
        let _membership = MEMBERSHIP.lock();
        // SAFETY: The caller vouches for the queue pair, which is attached to this group.
        to_result(unsafe { bindings::ib_detach_mcast(qp, &mut gid.to_raw(), lid) })?;
        self.0.retain(|group| group.0 != *gid);
        Ok(())
    }

    /// # Safety
    ///
    /// `qp` is the valid queue pair that has these groups.
    pub(crate) unsafe fn detach_all(mut self, qp: *mut bindings::ib_qp) {
        while let Some(&(gid, _)) = self.0.last() {
            // SAFETY: The caller vouches for the queue pair.
            if let Err(error) = unsafe { self.detach(qp, &gid) } {
                pr_err!("cannot detach a QP from group {gid}: {error:?}\n");
                self.0.pop();
            }
        }
    }
}
