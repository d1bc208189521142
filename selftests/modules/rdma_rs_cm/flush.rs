// SPDX-License-Identifier: GPL-2.0

//! A client whose completion handler closes the id on a flush, and so races the report of its cause.

use kernel::{
    bindings,
    error::to_result,
    prelude::*,
    sync::Arc,
    time::{
        delay::{
            fsleep,
            udelay, //
        },
        Delta,
        Instant,
        Monotonic, //
    },
};
use rdma_cm_rs::{
    cm::{
        CloseReason,
        ConnParams,
        Id, //
    },
    compat::{
        EBADE,
        EISCONN,
        ENOMSG,
        ENOTCONN, //
    },
    verbs::{
        Completion,
        Handler,
        Qp, //
    },
};

use crate::{
    client,
    control::{
        Args,
        Reply, //
    },
    world::{
        self,
        TIMEOUT, //
    },
};

/// The last round's delay. It spans the delivery of an event on the sanitizer kernel.
const LONGEST_DELAY_US: u32 = 1000;

struct Quitter {
    id: Id,
    delay: Delta,
}

impl Handler for Quitter {
    type SendBuffer = KVec<u8>;
    type RecvBuffer = KVec<u8>;

    fn sent(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {}

    fn received(&self, _: &Qp<Self>, _: KVec<u8>, _: &Completion) {
        udelay(self.delay);
        self.id.close();
    }
}

/// Asks for the reason as soon as `id` closes, with a signal pending.
fn reason_despite_signal(id: &Id) -> Result<CloseReason> {
    let (task, start) = (current!(), Instant::<Monotonic>::now());
    // SAFETY: The current task is valid. The shell that it runs handles this signal.
    to_result(unsafe { bindings::send_sig(bindings::SIGCHLD as c_int, task.as_ptr(), 1) })?;
    while !id.is_closed() && start.elapsed() < TIMEOUT {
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
        let mut route = client::route("rc", dst)?;
        let id = Id::clone(&route);
        let quitter = Quitter {
            id: id.clone(),
            delay: Delta::from_micros((LONGEST_DELAY_US * round / count * round / count).into()),
        };
        let quitter = Arc::new(quitter, GFP_KERNEL)?;
        let qp = world::with_init(&id, |init| route.create_qp(init, quitter))?;
        qp.post_recv(KVec::new())?;

        let (_connection, early) = if round % 2 == 0 {
            match route.connect_wait(&params, (), TIMEOUT) {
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
