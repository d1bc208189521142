// SPDX-License-Identifier: GPL-2.0

//! Many exposures that end at once, as those of a storage host do.

use crate::*;

const COUNT: u32 = 120;

/// In all it takes longer than the second after which a wait is logged.
const PAUSE: Delta = Delta::from_millis(10);

#[pin_data]
struct Slow {
    #[pin]
    returned: Mutex<KVec<u32>>,
}

impl ExposureHandler for Slow {
    type Buffer = Job;

    fn returned(&self, job: Job) {
        fsleep(PAUSE);
        let _ = self.returned.lock().push_within_capacity(job.back().id);
    }
}

/// They come back in the order in which they were dropped.
pub(crate) fn oldest_first(rig: &Rig) -> Result {
    let (ours, theirs) = (rig.domain(1)?, rig.domain(1)?);
    let returned = KVec::with_capacity(COUNT as usize, GFP_KERNEL)?;
    let slow = pin_init!(Slow { returned <- new_mutex!(returned) });
    let slow: Arc<Slow> = Arc::pin_init(slow, GFP_KERNEL)?;
    let pool = MrPool::new(&ours.pd, COUNT, 1, slow.clone())?;
    let cq = rig.cq(COUNT + 3)?;
    let init = QpInit::new(&ours.pd, &cq).send_depth(COUNT).regions(&pool);
    let logger = || rig.logger(&ours.log);
    let ((_connection, qp), _peer) = rig.link(
        (&init, logger()?, &USUAL.params),
        (&QpInit::new(&theirs.pd, &cq), logger()?, &USUAL.params),
    )?;

    let mut exposures = KVec::new();
    for id in 0..COUNT {
        let mut job = rig.job(0, 8)?.lent();
        job.id = id;
        exposures.push(pool.expose(&qp, job, Access::Write, Job::all)?, GFP_KERNEL)?;
    }
    qp.wait_for_room(COUNT, 0, PATIENCE)?;
    // The first holds the pool up until all wait.
    let held = slow.returned.lock();
    exposures.into_iter().for_each(drop);
    drop(held);
    until(|| slow.returned.lock().len() == COUNT as usize)?;
    check!(slow.returned.lock().iter().copied().eq(0..COUNT));
    Ok(())
}
