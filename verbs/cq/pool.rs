// SPDX-License-Identifier: GPL-2.0

//! Completion queues that many queue pairs share.
//!
//! ib_core's own pool is freed before a device's removal waits for its users, so it is not used.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use super::*;

/// The entries of a shared queue, unless one user needs more.
const ENTRIES: u32 = 4096;

struct Members {
    all: KVec<Cq>,
    /// The vector of the next user that names none.
    turn: u32,
}

#[pin_data]
struct Pool {
    #[pin]
    queues: Mutex<Members>,
    poll_context: PollContext,
    vectors: u32,
    owner: Creator,
}

/// A counted handle to completion queues that are spread over a device's vectors.
///
/// It can be cloned and dropped in any context. A queue lasts while the pool or a user has it.
#[derive(Clone)]
pub struct CqPool(Arc<Pool>);

impl CqPool {
    /// Makes an empty pool, which uses no more vectors than there are CPUs.
    ///
    /// Sleeps. Fails as [`Pd::new`](crate::verbs::Pd::new) does.
    #[track_caller]
    pub fn new<M: ModuleMetadata>(device: &Device, poll_context: PollContext) -> Result<Self> {
        Self::create(device, M::NAME, poll_context)
    }

    #[inline(never)]
    #[track_caller]
    fn create(device: &Device, name: &CStr, poll_context: PollContext) -> Result<Self> {
        // SAFETY: It has no preconditions.
        let cpus = unsafe { bindings::num_online_cpus() };
        let queues = Members {
            all: KVec::new(),
            turn: 0,
        };
        let owner = Creator::new(device, name)?;
        let pool = try_pin_init!(Pool {
            owner,
            queues <- new_mutex!(queues, "CqPool::queues"),
            poll_context,
            vectors: Limits::of(device).completion_vectors.min(cpus).max(1),
        });
        Arc::pin_init(pool, GFP_KERNEL).map(Self)
    }

    /// Returns a share of a queue, as `ib_cq_pool_get` does. Dropping it gives the share back.
    ///
    /// The result works as a queue of `entries`, but its handlers take turns with those of other
    /// users. `hint`, such as the number of a ULP's queue, picks the vector and wraps round. Without
    /// one the vectors take turns.
    ///
    /// Sleeps. Fails as [`Cq::new`] does.
    #[track_caller]
    pub fn get(&self, entries: u32, hint: Option<u32>) -> Result<Cq> {
        let Creator { device, name } = &self.0.owner;
        if entries == 0 {
            return Err(EINVAL);
        }
        let mut queues = self.0.queues.lock();
        let vector = hint.unwrap_or(queues.turn).checked_rem(self.0.vectors);
        let vector = vector.unwrap_or(0);
        if hint.is_none() {
            queues.turn = vector + 1;
        }
        for cq in queues.all.iter().filter(|cq| cq.vector() == vector) {
            match cq.share(entries) {
                Err(ENOSPC) => {}
                share => return share,
            }
        }
        let init = CqInit::new(ENTRIES.min(Limits::of(device).max_cqe).max(entries));
        let init = init.vector(vector).poll_context(self.0.poll_context);
        let cq = Cq::create(device, name, init)?;
        queues.all.push(cq.clone(), GFP_KERNEL)?;
        cq.share(entries)
    }
}
