// SPDX-License-Identifier: GPL-2.0

//! What the queues of all ports on one device share. It lasts as long as any of them.

use crate::{
    capsule::Capsule,
    fit::Fit,
    Target, //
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

/// A shared receive queue.
#[derive(Clone)]
pub(crate) struct SharedReceives {
    pub(crate) srq: Srq<Refiller>,
    /// The room for data in each of its capsules.
    pub(crate) data_size: u32,
    /// A completion queue has room for just so many.
    depth: u32,
    pd: Pd,
    index: u32,
}

struct Adapter {
    device: DeviceRef,
    users: usize,
    /// The completion vector of the latest I/O queue.
    turn: u32,
    shared: KVec<SharedReceives>,
}

impl Adapter {
    /// There is one for each vector, and another where a later port has larger capsules or another depth.
    fn shared_receives(&mut self, fit: &Fit, vector: u32) -> Result<SharedReceives> {
        let most = Limits::of(&self.device).max_srq;
        let (index, data_size) = (vector.checked_rem(most).unwrap_or(0), fit.data_size);
        let depth = fit.srq_size;
        let serves = |it: &&SharedReceives| {
            (it.index, it.depth) == (index, depth) && it.data_size >= data_size
        };
        if let Some(known) = self.shared.iter().find(serves) {
            return Ok(known.clone());
        }
        let pd = Pd::new::<Target>(&self.device)?;
        let handler = Arc::new(Refiller, GFP_KERNEL)?;
        let srq = Srq::new(&pd, depth, Capsule::segments(data_size), handler)?;
        for _ in 0..depth {
            srq.post_recv(Capsule::new(&self.device, data_size)?)?;
        }
        let new = SharedReceives {
            srq,
            data_size,
            depth,
            pd,
            index,
        };
        self.shared.push(new.clone(), GFP_KERNEL)?;
        Ok(new)
    }

    fn equip(&mut self, fit: &Fit, is_admin: bool) -> Result<Equipment> {
        let mut vector = 0;
        if !is_admin {
            let vectors = Limits::of(&self.device).completion_vectors;
            vector = (self.turn + 1).checked_rem(vectors).unwrap_or(0);
            self.turn = vector;
        }
        let shared = (fit.srq_size > 0).then(|| self.shared_receives(fit, vector));
        let shared = shared.transpose()?;
        let pd = match &shared {
            Some(shared) => shared.pd.clone(),
            // A domain of its own keeps other hosts from the keys of its reads, on iWARP.
            None => Pd::new::<Target>(&self.device)?,
        };
        Ok(Equipment { pd, vector, shared })
    }
}

/// What one queue pair is made from.
pub(crate) struct Equipment {
    pub(crate) pd: Pd,
    pub(crate) vector: u32,
    pub(crate) shared: Option<SharedReceives>,
}

/// The adapters that have queues.
#[derive(Clone)]
pub(crate) struct Adapters(Arc<Mutex<KVec<Adapter>>>);

impl Adapters {
    pub(crate) fn new() -> Result<Self> {
        Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL).map(Self)
    }

    /// Returns whether the device of that index has a queue. Sleeps.
    pub(crate) fn has(&self, index: u32) -> bool {
        self.0.lock().iter().any(|it| it.device.index() == index)
    }

    /// Equips a queue, which keeps the claim for as long as it lasts. Sleeps.
    pub(crate) fn equip(
        &self,
        device: &DeviceRef,
        fit: &Fit,
        is_admin: bool,
    ) -> Result<(Equipment, Claim)> {
        let mut all = self.0.lock();
        let at = all.iter().position(|it| *it.device == **device);
        if at.is_none() {
            let adapter = Adapter {
                device: device.clone(),
                users: 0,
                turn: 0,
                shared: KVec::new(),
            };
            all.push(adapter, GFP_KERNEL)?;
        }
        let at = at.unwrap_or(all.len() - 1);
        all[at].users += 1;
        let equipment = all[at].equip(fit, is_admin);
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
