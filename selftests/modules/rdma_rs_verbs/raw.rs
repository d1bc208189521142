// SPDX-License-Identifier: GPL-2.0

//! A queue pair that closes while C has it.

use crate::*;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// The close waits for the closure, and then flushes what C posted last.
pub(crate) fn close_meanwhile(a: &Source) -> Result {
    static FLUSHES: Atomic<i32> = Atomic::new(0);

    for context in POLL_CONTEXTS {
        FLUSHES.store(0, Relaxed);
        let side = Side::polled(a, context)?;
        let logger = side.logger()?;
        let qp = side.queues.qp(QpType::Rc, logger.clone())?;
        check!(Arc::ptr_eq(&qp.handler()?, &logger));
        qp.post_recv(side.job(0, 8)?)?;
        qp.with_raw(|raw| {
            check_err!(qp.wait_closed(), EDEADLK);
            fsleep(Delta::from_millis(100));
            check!(side.log.returned.get() == 0);
            // SAFETY: `with_raw` keeps the queue pair, and the counter is static.
            to_result(unsafe { c_half::vt_post_recv(raw, FLUSHES.as_ptr()) })
        })??;
        qp.wait_closed()?;
        check!(FLUSHES.load(Relaxed) == 1 && side.log.returned.get() == 1);
        check_err!(qp.with_raw(drop), ESHUTDOWN);
        check_err!(qp.handler(), ESHUTDOWN);
    }
    Ok(())
}
