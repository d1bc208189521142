// SPDX-License-Identifier: GPL-2.0

//! Fills a place of a pool and posts its registrations, and later its invalidations.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::{
    place::*,
    regions::*, //
    *,
};

/// The queue pair that carries the requests of a place.
///
/// # Invariants
///
/// The fields are those of one queue pair, which was made with the pool that this is given to.
pub(crate) struct Carrier<'a, O> {
    pub(crate) owner: &'a O,
    pub(crate) sends: &'a SendQueue,
    pub(crate) dma: &'a Dma,
    pub(crate) serial: u64,
}

/// Exposes the memory of a command, inside [`MrPool::post_command`](crate::verbs::MrPool::post_command).
///
/// # Invariants
///
/// `place` is preparing, and its message is not borrowed while `has_message`. The first `count` of its
/// regions have a list, and their registrations are in `registrations` and in `chain`. What is borrowed for `'a` and lies outside
/// `owner` stays borrowed until those lists are unmapped.
pub struct Exposer<'a> {
    pool: &'a RegionPool,
    place: &'a Place,
    has_message: bool,
    count: usize,
    registrations: *mut MaybeUninit<bindings::ib_reg_wr>,
    chain: Chain,
    link: Link,
    owner: OwnerRange,
    flags: Flags,
    _borrows: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Exposer<'a> {
    /// Returns the buffer of the command's place, for [`SendSegments::push_mapped`]. It has the bytes of
    /// the place's last command.
    ///
    /// Fails with `EINVAL` the second time, and unless the pool is from
    /// [`MrPool::with_messages`](crate::verbs::MrPool::with_messages).
    #[inline(always)]
    pub fn message(&mut self) -> Result<&'a mut DmaBuffer> {
        if !mem::take(&mut self.has_message) {
            return Err(EINVAL);
        }
        // SAFETY: The place is preparing, so by the invariants of `RegionPool` its message is ours, and is
        // not used again before the command is over. By the type invariants this is its only borrow.
        unsafe { &mut *self.place.message.get() }
            .as_mut()
            .ok_or(EINVAL)
    }

    /// Lets peers reach `list` until the command is over, and returns what they need to know for that.
    ///
    /// Fails with `E2BIG` if the pool's places have no further region, and otherwise for the reasons that
    /// [`MrPool::expose`](crate::verbs::MrPool::expose) gives for a list.
    #[inline(always)]
    pub fn expose(&mut self, list: SgList<'a>, access: Access) -> Result<RemoteBuffer> {
        let region = self.place.regions.get(self.count).ok_or(E2BIG)?;
        let list = list.detach(self.owner, self.pool.pages)?;
        // SAFETY: The place is preparing, so by the invariants of `RegionPool` its contents are ours.
        let contents = unsafe { &mut *region.contents.get() };
        let mr = contents.mr.as_mut().ok_or(EBUSY)?;
        // SAFETY: By those invariants the region is idle, and the protection domain stays while the place
        // is lent. A detached list is not empty, and by the type invariants it outlasts its mapping.
        let Registration { wr, remote } = unsafe {
            mr.expose(
                list,
                &mut contents.list,
                access,
                (&self.pool.domain, self.flags),
            )
        }?;
        region.key.store(remote.key, Relaxed);
        let number = self.place.number_of(self.count);
        if let Some(hint) = self
            .pool
            .hint(remote.key)
            .filter(|it| read_once(it) != number)
        {
            hint.store(number, Relaxed);
        }
        // SAFETY: There is room for as many as a place has regions.
        let room = unsafe { &mut *self.registrations.add(self.count) };
        // SAFETY: It is a request of its own, which stays in place until it has been posted.
        unsafe {
            self.chain
                .push(ptr::from_mut(room.write(wr)).cast(), self.link)
        };
        self.count = self.count.wrapping_add(1);
        Ok(remote)
    }
}

impl Regions {
    /// Has `parts` expose memory of `request`, posts the registrations, and returns the place. With a
    /// `tag` that is a command, whose message follows them in the same chain.
    ///
    /// # Safety
    ///
    /// The storage is for a `B`. Without a tag, `parts` exposes something if it succeeds.
    #[inline(always)]
    pub(crate) unsafe fn lend<B>(
        self: &Arc<Self>,
        qp: &Carrier<'_, impl QueueOwner>,
        tag: Option<u32>,
        SendRequest { buffer, options }: SendRequest<B>,
        parts: impl for<'a> FnOnce(&'a mut B, &mut Exposer<'a>, &mut SendSegments<'a>) -> Result,
    ) -> Result<u32, PostError<B>> {
        lend(
            buffer,
            #[inline(always)]
            |buffer| {
                let place = self.take(tag, qp.serial)?;
                let index = place.index;
                let (mut registrations, mut sges) =
                    ([const { MaybeUninit::uninit() }; MAX_LISTS], NO_SGES);
                // INVARIANT: The place was just taken. Only the buffer is lent to the exposer, and the place
                // keeps that untouched until the lists are unmapped.
                let mut exposer = Exposer {
                    pool: self,
                    place,
                    has_message: tag.is_some(),
                    count: 0,
                    registrations: registrations.as_mut_ptr(),
                    chain: Chain::EMPTY,
                    link: qp.sends.link(),
                    owner: OwnerRange::of(buffer),
                    flags: options.flags,
                    _borrows: PhantomData,
                };
                // SAFETY: Only the buffer is lent to the segments. After a failure they end below, and
                // otherwise the place keeps it until their request has ended.
                let mut segments =
                    unsafe { qp.sends.segments(qp.dma, &mut sges, buffer, &options) };
                let mut is_published = false;
                // SAFETY: `lend` gives the buffer to this closure.
                let posted = parts(unsafe { &mut *buffer }, &mut exposer, &mut segments).and_then(
                    #[inline(always)]
                    |()| {
                        let (chain, links) = (exposer.chain, exposer.count as u32);
                        let request = PoolRequest {
                            chain,
                            links,
                            kind: Kind::Registration(index),
                        };
                        let message = tag.map(|_| (&options, &segments));
                        // SAFETY: The caller vouches for the type. After a success `lend` forgets the original.
                        let keep = || unsafe {
                            ptr::copy_nonoverlapping(buffer, self.storage.at(index).cast(), 1)
                        };
                        // SAFETY: By the invariants of `Carrier` the regions are of the queue's protection domain.
                        // The request holds the place, and the caller vouches that there is something to post.
                        unsafe {
                            // Under the queue's lock, so that no invalidation is posted before the registration.
                            qp.sends.post_for_pool(
                                qp.owner,
                                request,
                                message,
                                #[inline(always)]
                                || {
                                    keep();
                                    place
                                        .state
                                        .publish(place.state.get().filled(links, tag.is_some()));
                                    is_published = true;
                                },
                            )
                        }
                    },
                );
                segments.mappings.end(posted.is_ok());
                match posted {
                    Ok(()) => Ok(index),
                    // SAFETY: The place is that of this call, and no request for it was posted.
                    Err(error) => unsafe { self.withdraw(place, is_published, error) },
                }
            },
        )
    }

    /// Frees a place, and fails with `error` so that its poster keeps the buffer. If the peer or the
    /// consumer has already acted on it, the buffer goes to the handler instead, and this succeeds.
    ///
    /// # Safety
    ///
    /// The caller has taken the place, and has posted no request for it.
    #[cold]
    unsafe fn withdraw(
        self: &Arc<Self>,
        place: &Place,
        is_published: bool,
        error: Error,
    ) -> Result<u32> {
        if is_published && place.apply(None, Input::Withdraw).is_none() {
            self.settle(place, Input::Registered(false), || None::<()>);
            return Ok(place.index);
        }
        for region in &place.regions {
            // SAFETY: The place is preparing, so by the type invariants its contents are the caller's.
            let contents = unsafe { &mut *region.contents.get() };
            contents
                .list
                .take()
                .into_iter()
                .for_each(MappedList::cancel);
        }
        self.vacate(place, true);
        self.end_loan();
        Err(error)
    }

    /// Applies `input`, which gives a place of `qp` up. Then calls `record`, and invalidates the regions.
    ///
    /// Returns nothing if the place is not such. Only an answer can call the handler.
    #[inline(always)]
    pub(crate) fn give_up<R>(
        self: &Arc<Self>,
        qp: &Carrier<'_, impl QueueOwner>,
        index: u32,
        input: Input,
        record: impl FnOnce() -> R,
    ) -> Option<R> {
        let place = self.place(index)?;
        let live = place.apply(Some(qp.serial), input)?.live();
        let (recorded, quirks) = (record(), &self.domain.quirks);
        let invalidates = live != 0 && !quirks.is_software && !quirks.lacks_local_invalidation;
        if !invalidates || Self::post_invalidations(qp, place, live).is_err() {
            // The end of the queue pair waits for the guard, and so for the handler.
            let here = || (input == Input::Answer).then(|| qp.dma.gate.enter().ok())?;
            self.settle(place, Input::Release, here);
        }
        Some(recorded)
    }

    /// The caller holds the place, and on success the request does.
    #[inline(always)]
    fn post_invalidations(qp: &Carrier<'_, impl QueueOwner>, place: &Place, live: u8) -> Result {
        let mut room = [const { MaybeUninit::uninit() }; MAX_LISTS];
        let (mut chain, mut left, mut links) = (Chain::EMPTY, live, 0u32);
        while let (Some(region), Some(room)) = (
            place.regions.get(left.trailing_zeros() as usize),
            room.get_mut(links as usize),
        ) {
            let wr = room.write(local_invalidation(read_once(&region.key)));
            // SAFETY: It is a request of its own, which stays in place until it has been posted.
            unsafe { chain.push(wr, qp.sends.link()) };
            (left, links) = (left & left.wrapping_sub(1), links.wrapping_add(1));
        }
        let request = PoolRequest {
            chain,
            links,
            kind: Kind::Invalidation(place.index),
        };
        // SAFETY: A bit of `live` is set, so the chain is not empty. It names only keys of the place,
        // whose registrations came before on this queue.
        unsafe { qp.sends.post_for_pool(qp.owner, request, None, || ()) }
    }
}
