// SPDX-License-Identifier: GPL-2.0

//! What the queues of one port on one device share. It lasts as long as any of them.

use crate::{
    capsule::Capsule,
    module_parameters,
    Target,
    USE_SRQ, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma_cm_rs::{
    compat::value_of,
    device::DeviceRef,
    verbs::*, //
};

/// Posts again the capsules that came for a queue which had ended.
pub(crate) struct Refiller;

impl SrqHandler for Refiller {
    type Buffer = Capsule;

    fn returned(&self, srq: &Srq<Self>, capsule: Capsule) {
        // It fails when the queue is closed.
        let _ = srq.post_recv(capsule);
    }
}

struct Adapter {
    device: DeviceRef,
    users: usize,
    cqs: CqPool,
    /// The protection domain of the shared receive queues, if they are wanted and the device has any.
    pd: Option<Pd>,
    /// Each with its completion vector.
    srqs: KVec<(u32, Srq<Refiller>)>,
}

impl Adapter {
    fn new(device: &DeviceRef) -> Result<Self> {
        let shares = USE_SRQ.value() && Limits::of(device).max_srq > 0;
        if USE_SRQ.value() && !shares {
            pr_info!("{} has no shared receive queues\n", device.name());
        }
        Ok(Self {
            device: device.clone(),
            users: 0,
            cqs: CqPool::new::<Target>(device, PollContext::Workqueue)?,
            pd: shares.then(|| Pd::new::<Target>(device)).transpose()?,
            srqs: KVec::new(),
        })
    }

    /// `entries` are those of a queue's sends, and `depth` those of receives of its own.
    fn equip(&mut self, entries: u32, depth: u32, data_size: u32) -> Result<Equipment> {
        let Some(pd) = self.pd.clone() else {
            // A domain of its own keeps other hosts from the keys of its reads, on iWARP.
            let pd = Pd::new::<Target>(&self.device)?;
            let cq = self.cqs.get(entries + depth, None)?;
            return Ok(Equipment { pd, cq, srq: None });
        };
        // Its completions share a queue with those of the sends.
        let limits = Limits::of(&self.device);
        let depth = limits.max_srq_wr.min(limits.max_cqe / 2);
        let depth = depth.min(value_of(&module_parameters::srq_size));
        let cq = self.cqs.get(entries.saturating_add(depth), None)?;
        let known = self.srqs.iter().find(|it| it.0 == cq.vector());
        let mut srq = known.map(|it| it.1.clone());
        if srq.is_none() {
            let (segments, handler) = (
                Capsule::segments(data_size),
                Arc::new(Refiller, GFP_KERNEL)?,
            );
            let new = srq.insert(Srq::new(&pd, depth, segments, handler)?);
            for _ in 0..depth {
                new.post_recv(Capsule::new(&self.device, data_size)?)?;
            }
            self.srqs.push((cq.vector(), new.clone()), GFP_KERNEL)?;
        }
        Ok(Equipment { pd, cq, srq })
    }
}

/// What one queue pair is made from.
pub(crate) struct Equipment {
    pub(crate) pd: Pd,
    pub(crate) cq: Cq,
    pub(crate) srq: Option<Srq<Refiller>>,
}

/// The adapters of one port.
#[derive(Clone)]
pub(crate) struct Adapters(Arc<Mutex<KVec<Adapter>>>);

impl Adapters {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// Equips a queue as [`Adapter::equip`] does. It keeps the claim for as long as it lasts.
    pub(crate) fn equip(
        &self,
        device: &DeviceRef,
        entries: u32,
        depth: u32,
        data_size: u32,
    ) -> Result<(Equipment, Claim)> {
        let mut all = self.0.lock();
        let at = all.iter().position(|it| *it.device == **device);
        if at.is_none() {
            all.push(Adapter::new(device)?, GFP_KERNEL)?;
        }
        let at = at.unwrap_or(all.len() - 1);
        all[at].users += 1;
        let equipment = all[at].equip(entries, depth, data_size);
        drop(all);
        let claim = Claim(self.clone(), device.clone());
        Ok((equipment?, claim))
    }
}

/// Keeps an adapter. Dropping it sleeps.
pub(crate) struct Claim(Adapters, DeviceRef);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0 .0.lock().retain(|adapter| {
            adapter.users -= usize::from(*adapter.device == *self.1);
            adapter.users > 0
        });
    }
}
