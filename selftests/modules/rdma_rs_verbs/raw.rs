// SPDX-License-Identifier: GPL-2.0

//! A queue pair that closes while C has it.

use crate::{
    recorder::*,
    *, //
};
use kernel::{
    error::to_result,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use rdma_cm_rs::compat::{
    EDEADLK,
    ESHUTDOWN, //
};

/// The close waits for the closure, and then flushes what C posted last.
pub(crate) fn close_meanwhile(a: &Source) -> Result {
    static FLUSHES: Atomic<i32> = Atomic::new(0);

    for context in POLL_CONTEXTS {
        FLUSHES.store(0, Relaxed);
        let rig = Rig::new(a, context)?;
        let qp = rig.rc_qp()?;
        check!(Arc::ptr_eq(&qp.handler()?, &rig.recorder));
        qp.post_recv(Buffer::new(0, 8)?)?;
        qp.with_raw(|raw| {
            check_err!(qp.wait_closed(), EDEADLK);
            fsleep(Delta::from_millis(100));
            check!(rig.recorder.returned.load(Relaxed) == 0);
            // SAFETY: `with_raw` keeps the queue pair, and the counter is static.
            to_result(unsafe { c_half::vt_post_recv(raw, FLUSHES.as_ptr()) })
        })??;
        qp.wait_closed()?;
        check!(FLUSHES.load(Relaxed) == 1 && rig.recorder.returned.load(Relaxed) == 1);
        check_err!(qp.with_raw(drop), ESHUTDOWN);
        check_err!(qp.handler(), ESHUTDOWN);
    }
    Ok(())
}
