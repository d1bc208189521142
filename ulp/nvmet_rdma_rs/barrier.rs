// SPDX-License-Identifier: GPL-2.0

//! Executes a command that changes a reservation only while its queue is fetching no other's data.
//!
//! The core makes such a command wait for a Preempt and Abort, and that waits for every write which
//! has begun. A write whose data is on its way needs the task that would be waiting.

use crate::{
    command::{
        self,
        Command, //
    },
    ending::give_up,
    link::Queue,
    nvmet::spec::RESERVATION_OPCODES,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Mutex, //
    }, //
};

#[derive(Default)]
struct Held {
    /// Oldest first.
    commands: KVec<Command>,
    /// Whether the command that began last changes a reservation.
    follows_reservation: bool,
    is_closed: bool,
}

// Commands are moved in and out, and never pinned.
impl Unpin for Held {}

/// Only the one task that runs a queue's commands uses it, and in the end its teardown.
#[pin_data]
pub(crate) struct Barrier {
    /// How many commands have begun, and wait for their data.
    pub(crate) fetching: Atomic<u32>,
    /// Whether commands have to pass through `held`.
    is_up: Atomic<bool>,
    #[pin]
    held: Mutex<Held>,
}

fn changes_reservation(command: &Command) -> bool {
    let opcode = command.capsule.as_ref().map(|it| it.sqe()[0]);
    opcode.is_some_and(|it| RESERVATION_OPCODES.contains(&it.into()))
}

impl Barrier {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            fetching: Atomic::new(0),
            is_up: Atomic::new(false),
            held <- new_mutex!(Held::default()),
        })
    }

    /// Takes the oldest command, if that may begin.
    fn next(&self) -> Option<Command> {
        let mut held = self.held.lock();
        let is_reservation = held.commands.first().is_some_and(changes_reservation);
        if (is_reservation || held.follows_reservation) && self.fetching.load(Relaxed) > 0 {
            return None;
        }
        held.follows_reservation = is_reservation;
        self.is_up.store(!held.commands.is_empty(), Relaxed);
        held.commands.remove(0).ok()
    }

    /// Drops the commands that are held, and all that would be. Sleeps.
    pub(crate) fn close(&self) {
        let mut held = self.held.lock();
        (held.commands, held.is_closed) = (KVec::new(), true);
    }
}

/// Begins `command`, now or in its turn. Sleeps.
#[inline(always)]
pub(crate) fn begin(queue: &Queue, command: Command) {
    match queue.barrier.is_up.load(Relaxed) || changes_reservation(&command) {
        true => hold(queue, command),
        false => command::begin(queue, command),
    }
}

#[cold]
fn hold(queue: &Queue, command: Command) {
    let mut held = queue.barrier.held.lock();
    if !held.is_closed && held.commands.push(command, GFP_KERNEL).is_err() {
        give_up(queue, fmt!("cannot take a command: {ENOMEM:?}"));
    }
    drop(held);
    queue.barrier.is_up.store(true, Relaxed);
    resume(queue);
}

/// Begins the commands whose turn has come. Sleeps.
pub(crate) fn resume(queue: &Queue) {
    if queue.barrier.is_up.load(Relaxed) {
        while let Some(command) = queue.barrier.next() {
            command::begin(queue, command);
        }
    }
}
