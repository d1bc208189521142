// SPDX-License-Identifier: GPL-2.0

//! The ways in which a queue's connection ends, and what the operator is told of each.

use crate::{
    adapter::Claim,
    link::Queue,
    nvmet::Topic, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::atomic::Relaxed, //
};
use rdma_cm_rs::cm::*;

/// Tells the log and `connection_history` why the connection ends. Only the first reason counts.
#[cold]
pub(crate) fn explain(queue: &Queue, why: fmt::Arguments<'_>) {
    if queue.is_explained.xchg(true, Relaxed) {
        return;
    }
    let (port, config) = (queue.port(), queue.config());
    if port.may_log(Topic::End) {
        pr_warn!(
            "port {}: ending queue {} of host {:?}: {why}\n",
            port.id(),
            config.id,
            config.host
        );
    }
    queue.id.close_because(why);
}

/// Ends the queue, and says why even if a flush has ended it first.
pub(crate) fn hang_up(queue: &Queue, why: fmt::Arguments<'_>) {
    explain(queue, why);
    queue.close();
}

/// Ends a queue whose host has disconnected. Whatever fails on it afterwards is no news.
fn let_go(queue: &Queue) {
    queue.is_explained.store(true, Relaxed);
    queue.close();
}

/// Ends the queue with its controller, unless it was ending anyway.
pub(crate) fn give_up(queue: &Queue, why: fmt::Arguments<'_>) {
    if !queue.id.is_closed() {
        queue.fail(why);
    }
}

/// The handler of a queue's connection. The queue ends with it.
pub(crate) struct CmHandler {
    pub(crate) queue: Queue,
    pub(crate) _claim: Claim,
}

impl ConnectionHandler for CmHandler {
    fn event(&mut self, _id: &Id, event: Event<'_>) {
        let queue = &self.queue;
        match event {
            Event::AddrChange => hang_up(queue, fmt!("its bond has failed over")),
            Event::Unreachable => hang_up(queue, fmt!("the next hop has changed")),
            Event::Closing(CloseReason::Disconnected) => let_go(queue),
            // Any other reason of this end's has been given by now.
            Event::Closing(CloseReason::Local) => {
                hang_up(queue, fmt!("the adapter has flushed its requests"))
            }
            Event::Closing(reason) => hang_up(queue, fmt!("{}", *reason)),
            _ => {}
        }
    }
}

impl Drop for CmHandler {
    fn drop(&mut self) {
        self.queue.close();
    }
}
