// SPDX-License-Identifier: GPL-2.0

//! Work requests: sends, receives, reads and writes, and the queues that keep their buffers. Nothing
//! else posts. This uses `mem`, and knows a queue pair only as a [`QueueOwner`].
//!
//! A post has three steps. The buffer lists its memory, with no lock held. The work request is written
//! on the stack. Then, under the queue's lock, the buffer moves into a slot and the driver is called.
//! The completion points to that slot, and gives it back without the lock.

mod build;
mod caps;
mod composer;
mod message;
mod poster;
mod recv_queue;
mod region;
mod remote;
mod request;
mod retire;
mod send_queue;
mod slots;
mod transfer;

pub use self::{
    caps::Transfers,
    region::Access,
    remote::RemoteBuffer,
    request::{
        PostError,
        SendRequest, //
    },
    send_queue::Room, //
};

pub(crate) use self::{
    build::*,
    caps::*,
    composer::Composer,
    message::*,
    recv_queue::*,
    region::*,
    request::*,
    send_queue::*,
    slots::*, //
};

use self::poster::*;
use crate::{
    compat::{
        new_spinlock_irq, //
        Direction,
        SpinLockIrq,
        SpinLockIrqGuard,
        DMA_BIDIRECTIONAL,
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE,
        ENOBUFS,
        EOPNOTSUPP,
    },
    device::Device,
    sys::{
        bindings,
        lock_class,
        read_once,
        wait::wait_until, //
    },
    verbs::{
        mem::*,
        pd_state::{
            LoneRead,
            PdState, //
        }, //
        Ah,
        Completion,
        Limits,
        Pd,
        Quirks,
        Status,
    }, //
};
use core::{
    cell::{
        Cell,
        UnsafeCell, //
    },
    mem::{
        self, //
        ManuallyDrop,
        MaybeUninit,
    },
    ops::{
        Deref,
        DerefMut,
        Range, //
    },
    ptr,
    slice, //
};
use kernel::{
    alloc::Flags,
    error::{
        from_err_ptr,
        to_result, //
    },
    fmt,
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        new_condvar, //
        Arc,
        CondVar,
        LockClassKey,
    },
    time::Msecs, //
};
