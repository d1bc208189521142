// SPDX-License-Identifier: GPL-2.0

//! Buffers, scatter lists and their mappings. This knows of DMA, and of no queue.

mod bounce;
mod buffer;
mod dma_buffer;
mod line_copy;
mod mapped_list;
mod mapping;
mod pages;
mod segments;
mod sg_list;

pub use self::{
    buffer::{
        RecvBuffer,
        Request,
        SendBuffer, //
    },
    dma_buffer::DmaBuffer,
    pages::Pages,
    segments::{
        RecvSegments,
        SendSegments, //
    },
    sg_list::{
        SgList,
        SgTable, //
    }, //
};

pub(crate) use self::{
    bounce::{
        BouncePool,
        Duty, //
    },
    mapped_list::*,
    mapping::*,
    sg_list::RawList, //
};

use crate::{
    compat::{
        new_spinlock_irq, //
        Direction,
        SpinLockIrq,
        DMA_BIDIRECTIONAL,
        DMA_FROM_DEVICE,
        DMA_TO_DEVICE,
    },
    device::{
        Device,
        DeviceRef, //
    },
    sys::{
        bindings,
        gate::Gate, //
    },
    verbs::Quirks, //
};
use core::{
    iter,
    marker::PhantomData,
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
    alloc::{
        flags::{
            __GFP_NOWARN,
            __GFP_ZERO, //
        }, //
        Flags,
    },
    page::{
        Page, //
        PAGE_SIZE,
    },
    prelude::*,
    sync::Arc,
    types::Opaque, //
};
