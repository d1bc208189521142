// SPDX-License-Identifier: GPL-2.0

//! `/dev/rdma_gid`, through which the command `rdma-gid` asks the selector.
//!
//! Each open file takes one question, and answers it for the network namespace of its first
//! reader. The formats are private to that command; [`question`] and [`answer`] have them. Anyone
//! may ask, so the time and the memory of a question have bounds, and the memory is the asker's.

mod answer;
mod question;
mod scope;

use crate::sys::misc::{
    file_of,
    Node, //
};
use kernel::{
    alloc::flags::GFP_KERNEL_ACCOUNT,
    fs::{
        File,
        Kiocb, //
    },
    iov::{
        IovIterDest,
        IovIterSource, //
    },
    miscdevice::{
        MiscDevice,
        MiscDeviceRegistration, //
    },
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    },
};

const LONGEST_QUESTION: usize = 4096;

/// # Safety
///
/// The result is dropped only when `module` unloads.
pub(crate) unsafe fn register(module: &'static ThisModule) -> Result<Node> {
    // SAFETY: By the safety requirements.
    unsafe { Node::register::<Exchange>(c"rdma_gid", 0o666, module) }
}

/// The state of an open file.
#[derive(Default)]
struct Exchange {
    question: KVec<u8>,
    /// Empty until the first read.
    answer: KVVec<u8>,
    read: i64,
}

#[vtable]
impl MiscDevice for Exchange {
    type Ptr = Pin<KBox<Mutex<Self>>>;

    fn open(_: &File, _: &MiscDeviceRegistration<Self>) -> Result<Self::Ptr> {
        KBox::pin_init(new_mutex!(Self::default(), "Exchange"), GFP_KERNEL_ACCOUNT)
    }

    fn write_iter(kiocb: Kiocb<'_, Self::Ptr>, from: &mut IovIterSource<'_>) -> Result<usize> {
        let mut this = kiocb.file().get_ref().lock();
        if !this.answer.is_empty() {
            return Err(EBUSY);
        }
        if from.len() > LONGEST_QUESTION - this.question.len() {
            return Err(E2BIG);
        }
        match from.copy_from_iter_vec(&mut this.question, GFP_KERNEL_ACCOUNT)? {
            0 if !from.is_empty() => Err(EFAULT),
            len => Ok(len),
        }
    }

    fn read_iter(kiocb: Kiocb<'_, Self::Ptr>, to: &mut IovIterDest<'_>) -> Result<usize> {
        let this = &mut *kiocb.file().get_ref().lock();
        if this.answer.is_empty() {
            this.answer = answer::answer(&this.question, file_of(&kiocb))?;
        }
        match to.simple_read_from_buffer(&mut this.read, &this.answer)? {
            0 if !to.is_empty() && this.read < this.answer.len() as i64 => Err(EFAULT),
            len => Ok(len),
        }
    }
}
