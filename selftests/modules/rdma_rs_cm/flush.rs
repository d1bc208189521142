// SPDX-License-Identifier: GPL-2.0

//! A client whose completion handler closes the id on a flush, and so races the report of its cause.

use crate::*;
use kernel::{
    bindings,
    error::to_result, //
};

/// The last round's delay. It spans the delivery of an event on the sanitizer kernel.
const LONGEST_DELAY_US: u32 = 1000;

/// Asks for the reason as soon as `id` closes, with a signal pending.
fn reason_despite_signal(id: &Id) -> Result<CloseReason> {
    let (task, start) = (current!(), Instant::<Monotonic>::now());
    // SAFETY: The current task is valid. The shell that it runs handles this signal.
    to_result(unsafe { bindings::send_sig(bindings::SIGCHLD as c_int, task.as_ptr(), 1) })?;
    while !id.is_closed() && start.elapsed() < PATIENCE {
        fsleep(Delta::from_micros(20));
    }
    let reason = id.close_reason().filter(|_| task.signal_pending());
    // SAFETY: The current task is valid.
    unsafe { bindings::flush_signals(task.as_ptr()) };
    reason.ok_or(ENOMSG)
}

/// `quit ADDRESS ORDER COUNT`: makes COUNT connects that the server ends. Each closes on its flush,
/// a little later than the last, and prints why it closed. Every other one has a signal pending.
pub(crate) fn quit(args: &mut Args<'_>, reply: &mut Reply) -> Result {
    let (dst, order, count): (_, _, u32) = (args.parse()?, args.word()?, args.parse()?);
    let params = ConnParams::new().private_data(order.as_bytes());
    for round in 0..count {
        let mut route = route(None, dst)?;
        let (id, its_id) = (Id::clone(&route), Id::clone(&route));
        let delay = Delta::from_micros((LONGEST_DELAY_US * round / count * round / count).into());
        let quitter = Actor::arc(move |call| {
            if let Call::Received(..) = call {
                udelay(delay);
                its_id.close();
            }
        })?;
        let qp = route.create_qp(&Queues::of(&id)?.init(), quitter)?;
        qp.post_recv(KVec::new())?;

        let (_connection, early) = if round % 2 == 0 {
            match route.connect_wait(&params, (), PATIENCE) {
                Ok((connection, _)) => (Some(connection), None),
                // A connection that was disconnected had been established.
                Err(CloseReason::Disconnected) => return Err(ENOTCONN),
                Err(early) => (None, Some(early)),
            }
        } else {
            let connection = route.connect(&params, ()).ok();
            (connection, Some(reason_despite_signal(&id)?))
        };
        id.wait_closed()?;
        let reason = id.close_reason().unwrap_or(CloseReason::Failed(EISCONN));
        if early.is_some_and(|early| Error::from(early) != Error::from(reason.clone())) {
            return Err(EBADE);
        }
        reply.line(fmt!("{reason}"));
    }
    Ok(())
}
