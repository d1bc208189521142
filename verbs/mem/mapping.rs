// SPDX-License-Identifier: GPL-2.0

//! Maps the segments of sends and receives for DMA.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    line_copy::LineCopy, //
    *,
};

/// The most segments of a work request that is built on the stack.
pub(crate) const MAX_SEGMENTS: usize = 8;

/// Room for those.
pub(crate) type SgeArray = [MaybeUninit<bindings::ib_sge>; MAX_SEGMENTS];

pub(crate) const NO_SGES: SgeArray = [MaybeUninit::uninit(); MAX_SEGMENTS];

/// Returns whether `bytes`, which are not empty, are in the kernel's linear map.
pub(crate) fn is_linear(bytes: *const [u8]) -> bool {
    let start = bytes.cast::<c_void>();
    // SAFETY: The helper only looks at the address.
    let linear = |at: *const c_void| unsafe { bindings::is_linear_addr(at) };
    let last = start.wrapping_byte_add(bytes.len().wrapping_sub(1));
    linear(start) && (start.addr() / PAGE_SIZE == last.addr() / PAGE_SIZE || linear(last))
}

/// Returns `address`, or `ENOMEM` if that is how a mapping has failed.
///
/// # Safety
///
/// `device` is valid.
pub(super) unsafe fn checked(device: *mut bindings::ib_device, address: u64) -> Result<u64> {
    // SAFETY: The caller vouches for the device.
    match unsafe { bindings::ib_dma_mapping_error(device, address) } {
        0 => Ok(address),
        _ => Err(ENOMEM),
    }
}

/// Returns the DMA address of `bytes`, as `ib_dma_map_single` does.
///
/// # Safety
///
/// `device` is valid, and `bytes` are not empty and are fit for `direction` until their unmapping.
pub(super) unsafe fn map(
    device: *mut bindings::ib_device,
    bytes: *mut [u8],
    direction: Direction,
) -> Result<u64> {
    if !is_linear(bytes) {
        return Err(EFAULT);
    }
    // SAFETY: The caller vouches for the device, and the bytes are in the linear map.
    let address =
        unsafe { bindings::ib_dma_map_single(device, bytes.cast(), bytes.len(), direction) };
    // SAFETY: The caller vouches for the device.
    unsafe { checked(device, address) }
}

/// Where bytes are that stay mapped in both directions. Their owner keeps the device.
#[derive(Clone, Copy)]
pub(crate) struct Mapped {
    pub(super) device: *mut bindings::ib_device,
    pub(super) address: u64,
    /// Whether a sync does anything: `dma_need_sync`.
    pub(super) needs_sync: bool,
}

impl Mapped {
    /// Is on no device.
    pub(super) const NONE: Self = Self {
        device: ptr::null_mut(),
        address: 0,
        needs_sync: false,
    };

    /// Maps `bytes`, and gives them back to the CPU.
    ///
    /// # Safety
    ///
    /// As for [`map`], in both directions.
    pub(super) unsafe fn new(device: *mut bindings::ib_device, bytes: *mut [u8]) -> Result<Self> {
        // SAFETY: The caller vouches for both.
        let address = unsafe { map(device, bytes, DMA_BIDIRECTIONAL) }?;
        // SAFETY: They were just mapped in both directions.
        unsafe { bindings::ib_dma_sync_for_cpu(device, address, bytes.len()) };
        Ok(Self {
            device,
            address,
            // SAFETY: The device is valid, and this is the address of a mapping on it.
            needs_sync: unsafe { bindings::ib_dma_need_sync(device, address) },
        })
    }

    /// Returns where the byte at `offset` is.
    #[inline(always)]
    pub(super) fn at(mut self, offset: usize) -> Self {
        self.address = self.address.wrapping_add(offset as u64);
        self
    }
}

/// What a queue needs to map memory.
///
/// # Invariants
///
/// `device` is valid until `gate` has closed, and for as long as the queue has a request.
#[pin_data]
pub(crate) struct Dma {
    pub(crate) device: *mut bindings::ib_device,
    pub(crate) lkey: u32,
    #[pin]
    pub(crate) gate: Gate,
}

impl Dma {
    /// # Safety
    ///
    /// The caller upholds the type invariants for the device of `pd`, which is valid now.
    pub(crate) unsafe fn new(pd: *mut bindings::ib_pd) -> impl PinInit<Self> {
        // SAFETY: The caller vouches for the domain, of which these fields never change.
        let (device, lkey) = unsafe { ((*pd).device, (*pd).local_dma_lkey) };
        pin_init!(Self { device, lkey, gate <- Gate::new() })
    }
}

/// Only [`Undo::run`] drops them.
type Copies = ManuallyDrop<Option<KBox<LineCopy>>>;

/// What gives the segments of a request back to the CPU. Dropping it does nothing.
///
/// # Invariants
///
/// Each bit of `unmap` is the index of a segment that is mapped on `device` in `direction`. Each bit
/// of `sync` is that of a part of a [`Mapped`]. `copies` stand in for segments of the first kind.
pub(crate) struct Undo {
    device: *mut bindings::ib_device,
    direction: Direction,
    unmap: u8,
    sync: u8,
    copies: Copies,
    sges: SgeArray,
}

impl Undo {
    /// # Safety
    ///
    /// The device is valid and done with the segments, and nothing else undoes them.
    #[inline(never)]
    pub(crate) unsafe fn run(&mut self) {
        let mut left = self.unmap | self.sync;
        while let Some(sge) = self.sges.get(left.trailing_zeros() as usize) {
            // SAFETY: By the type invariants a segment with a bit is there.
            let (device, sge) = (self.device, unsafe { sge.assume_init() });
            let (bit, len) = (left & left.wrapping_neg(), sge.length as usize);
            match self.unmap & bit {
                // SAFETY: By the type invariants this is part of a mapping in both directions.
                0 => unsafe { bindings::ib_dma_sync_for_cpu(device, sge.addr, len) },
                // SAFETY: By the type invariants this is a mapping of that length and direction.
                _ => unsafe {
                    bindings::ib_dma_unmap_single(device, sge.addr, len, self.direction)
                },
            }
            left &= !bit;
        }
        *self.copies = None;
    }
}

/// The segments of one request, as they are collected. None is empty: to some devices that means
/// 2 GiB. [`Self::end`] must follow.
///
/// Nothing takes its address, so that for a buffer which is mapped already it is compiled away.
///
/// # Invariants
///
/// - The first `count` of `sges` are initialised, and the other fields are as those of an [`Undo`].
/// - If `holds_device`, it has a forgotten guard of the gate. It does if a bit of `unmap` is set.
/// - What is borrowed for `'a` and lies outside `owner` stays borrowed until the segments are undone.
pub(crate) struct Mappings<'a> {
    dma: &'a Dma,
    holds_device: bool,
    direction: Direction,
    pub(super) owner: OwnerRange,
    sges: &'a mut SgeArray,
    most: u32,
    count: u32,
    len: u32,
    unmap: u8,
    sync: u8,
    copies: Copies,
}

impl<'a> Mappings<'a> {
    /// # Safety
    ///
    /// Of all that the caller owns, it lends only the value at `owner` for `'a`. Nothing uses or
    /// drops that value until the segments are undone.
    #[inline(always)]
    pub(super) unsafe fn new(
        dma: &'a Dma,
        direction: Direction,
        sges: &'a mut SgeArray,
        owner: OwnerRange,
        most: u32,
    ) -> Self {
        // INVARIANT: It is empty, and the caller vouches for the borrows.
        Self {
            dma,
            holds_device: false,
            direction,
            owner,
            sges,
            most,
            count: 0,
            len: 0,
            unmap: 0,
            sync: 0,
            copies: ManuallyDrop::new(None),
        }
    }

    /// Returns the device, which then stays for as long as this does, or fails with `ESHUTDOWN`.
    #[inline(always)]
    pub(super) fn hold_device(&mut self) -> Result<*mut bindings::ib_device> {
        if !self.holds_device {
            mem::forget(self.dma.gate.enter()?);
            self.holds_device = true;
        }
        Ok(self.dma.device)
    }

    /// Adds a segment of `len` bytes at the address that `locate` gives, and returns its bit.
    ///
    /// Fails with `E2BIG` for one too many, and with `EMSGSIZE` from 2 GiB in all.
    #[inline(always)]
    pub(super) fn push(&mut self, len: usize, locate: impl FnOnce() -> Result<u64>) -> Result<u8> {
        let at = self.count as usize;
        if at >= MAX_SEGMENTS || self.count >= self.most {
            return Err(E2BIG);
        }
        // No slice has half of all addresses.
        let total = i32::try_from(len.wrapping_add(self.len as usize)).map_err(|_| EMSGSIZE)?;
        let (addr, length, lkey) = (locate()?, len as u32, self.dma.lkey);
        self.sges[at].write(bindings::ib_sge { addr, length, lkey });
        (self.count, self.len) = (at as u32 + 1, total as u32);
        Ok(1 << at)
    }

    /// Adds a segment of `len` bytes that is mapped for this request only.
    ///
    /// # Safety
    ///
    /// `map` returns such a mapping, on the device and in the direction that it is given.
    #[inline(always)]
    pub(super) unsafe fn push_once(
        &mut self,
        len: usize,
        map: impl FnOnce(*mut bindings::ib_device, Direction) -> Result<u64>,
    ) -> Result {
        let (device, direction) = (self.hold_device()?, self.direction);
        // INVARIANT: The guard is there, and the caller vouches for the mapping.
        self.unmap |= self.push(
            len,
            #[inline(always)]
            || map(device, direction),
        )?;
        Ok(())
    }

    /// Adds `len` bytes that stay mapped, or fails with `EINVAL` if that is on another device.
    ///
    /// # Safety
    ///
    /// They are borrowed for `'a`, and mutably if `is_written`.
    #[inline(always)]
    pub(super) unsafe fn push_mapped(
        &mut self,
        at: Mapped,
        len: usize,
        is_written: bool,
    ) -> Result {
        if at.device != self.dma.device {
            return Err(EINVAL);
        }
        let bit = self.push(len, || Ok(at.address))?;
        if at.needs_sync {
            // SAFETY: This is part of a mapping, whose owner keeps the device.
            unsafe { bindings::ib_dma_sync_for_device(at.device, at.address, len) };
            // Bytes that the device only reads need no sync afterwards, and others may be reading them.
            self.sync |= if is_written { bit } else { 0 };
        }
        Ok(())
    }

    /// Keeps `copy`, whose bytes are those of the last segment, until that is undone.
    #[inline(always)]
    pub(super) fn keep_copy(&mut self, mut copy: KBox<LineCopy>) {
        copy.next = self.copies.take();
        *self.copies = Some(copy);
    }

    /// Returns the number of bytes.
    #[inline(always)]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    #[inline(always)]
    pub(crate) fn sges(&self) -> &[bindings::ib_sge] {
        // SAFETY: By the type invariants that many are initialised.
        unsafe { slice::from_raw_parts(self.sges.as_ptr().cast(), self.count as usize) }
    }

    /// Copies what there is to undo into the empty `place`, and returns whether there was anything.
    /// That copy is run only if the request is posted.
    #[inline(always)]
    pub(crate) fn keep_in(&self, place: &mut Option<Undo>) -> bool {
        let (unmap, sync) = (self.unmap, self.sync);
        if unmap | sync != 0 {
            // SAFETY: Only `Undo::run` drops them, and only one of those is called.
            let copies = unsafe { ptr::read(&*self.copies) };
            let (device, direction, copies) =
                (self.dma.device, self.direction, ManuallyDrop::new(copies));
            *place = Some(Undo {
                device,
                direction,
                unmap,
                sync,
                copies,
                sges: *self.sges,
            });
        }
        unmap | sync != 0
    }

    /// Gives the segments back to the CPU, unless `is_posted` says that [`Self::keep_in`] has copied them
    /// for a request which the device has. It is no `drop`, whose glue the compiler may leave a call.
    #[inline(always)]
    pub(crate) fn end(mut self, is_posted: bool) {
        /// It takes the fields one by one, so that they can stay in registers.
        #[inline(never)]
        fn end(dma: &Dma, sges: &SgeArray, direction: Direction, bits: [u8; 3], copies: Copies) {
            let [unmap, sync, holds_device] = bits;
            if unmap | sync != 0 {
                let mut undo = Undo {
                    device: dma.device,
                    direction,
                    unmap,
                    sync,
                    copies,
                    sges: *sges,
                };
                // SAFETY: The device never had them. By the invariants of
                // `Mappings` it is kept by the guard or by the owner of a `Mapped`.
                unsafe { undo.run() };
            }
            if holds_device != 0 {
                // SAFETY: By those invariants a guard was forgotten.
                unsafe { dma.gate.leave() };
            }
        }

        if is_posted {
            (self.unmap, self.sync) = (0, 0);
        }
        if self.holds_device || self.sync != 0 {
            let bits = [self.unmap, self.sync, self.holds_device.into()];
            end(
                self.dma,
                self.sges,
                self.direction,
                bits,
                ManuallyDrop::new(self.copies.take()),
            );
        }
    }
}

/// Where a buffer lies until it is posted. It then moves, so no byte of it may be for the device.
#[derive(Clone, Copy)]
pub(crate) struct OwnerRange {
    start: usize,
    size: usize,
}

impl OwnerRange {
    #[inline(always)]
    pub(crate) fn of<B>(buffer: *const B) -> Self {
        Self {
            start: buffer.addr(),
            size: size_of::<B>(),
        }
    }

    /// Fails with `EFAULT` if `address` is in the buffer itself.
    #[inline]
    pub(crate) fn check_outside(self, address: usize) -> Result {
        if address.wrapping_sub(self.start) < self.size {
            return Err(EFAULT);
        }
        Ok(())
    }
}
