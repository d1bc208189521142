// SPDX-License-Identifier: GPL-2.0

//! The last ids that ended. Each outcome has a ring of its own, so that no flood hides another kind.

use kernel::{
    prelude::*,
    time::{
        ClockSource,
        Monotonic, //
    },
};

use super::{
    cause::{
        Activity,
        Cause,
        Comment,
        Ending,
        Outcome, //
    },
    summary::Summary, //
};
use crate::{
    cm::proto::{
        IdRef,
        RejectReason, //
    },
    compat::global_irq_lock,
    sys::{
        ring::Ring,
        text::Or,
        trace,
        Name, //
    },
};

/// For each outcome.
const CAPACITY: usize = 128;

/// The end of one id.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    /// Nanoseconds since boot.
    pub(crate) time: i64,
    pub(crate) id: Summary,
    pub(crate) qp_num: Option<u32>,
    pub(crate) cause: Cause,
}

global_irq_lock! {
    // SAFETY: `History::start` initialises it.
    unsafe(uninit) static ENDS: SpinLockIrq<[Ring<Record>; 3]> = [const { Ring::new() }; 3];
}

/// Keeps the history until it is dropped.
pub(crate) struct History(());

impl History {
    /// # Safety
    ///
    /// Call once, before the first id is made.
    pub(crate) unsafe fn start() -> Result<Self> {
        // SAFETY: This runs once, and nothing has locked `ENDS` yet.
        unsafe { ENDS.init() };
        let ring = || Ring::with_capacity(CAPACITY);
        let rings = [ring()?, ring()?, ring()?];
        *ENDS.lock() = rings;
        Ok(Self(()))
    }
}

impl Drop for History {
    fn drop(&mut self) {
        // Freeing them may sleep.
        let _rings = core::mem::replace(&mut *ENDS.lock(), [const { Ring::new() }; 3]);
    }
}

/// Logs and traces the end of an id. Any context.
pub(in crate::cm) fn log_end(id: &Summary, qp_num: Option<u32>, cause: Cause) {
    let record = Record {
        time: Monotonic::ktime_get(),
        id: *id,
        qp_num,
        cause,
    };
    if trace::id_ends_are_wanted() {
        record.trace();
    }
    let ring = &mut ENDS.lock()[cause.outcome() as usize];
    // A consumer that waits for its address would otherwise push out every other failure.
    let repeated = ring.iter_mut().find(|old| record.repeats_bind(old));
    match repeated {
        Some(old) => *old = record,
        None => ring.push(record),
    }
}

/// Adds to the record of an id that has ended, if that is still kept. Any context.
pub(in crate::cm) fn amend_end(id: &Summary, comment: Comment) {
    let mut rings = ENDS.lock();
    let mut records = rings.iter_mut().flat_map(Ring::iter_mut);
    if let Some(record) = records.find(|it| it.id.number == id.number) {
        record.cause.comment = Some(comment);
    }
}

/// Logs the reject of an id that has no [`Summary`]: one of C's, or one that was not admitted.
pub(crate) fn log_reject(id: &IdRef, owner: Option<Name<56>>, reason: RejectReason, len: usize) {
    let mut summary = Summary::new(owner);
    summary.observe(id);
    let cause = Cause {
        activity: Activity::Requested,
        ending: Ending::RejectedHere(reason, len),
        request: None,
        comment: None,
    };
    log_end(&summary, None, cause);
}

impl Record {
    /// Tells whether both are the same failure of one module to bind or listen on one address.
    fn repeats_bind(&self, old: &Self) -> bool {
        let failure = |it: &Self| match (it.cause.activity, it.cause.ending) {
            (Activity::Binding | Activity::Listening, Ending::Failed(error)) => {
                Some((error, it.id.owner, it.id.local))
            }
            _ => None,
        };
        failure(self).is_some_and(|it| failure(old) == Some(it))
    }

    #[cold]
    fn trace(&self) {
        let id = &self.id;
        let trace = match self.cause.outcome() {
            Outcome::Failed => trace::id_failed,
            Outcome::Rejected => trace::id_rejected,
            Outcome::Closed => trace::id_closed,
        };
        trace(&trace::IdEvent {
            number: id.number,
            owner: id.owner.as_ref().map_or(c"-", Name::as_cstr),
            device: id.device.as_ref().map_or(c"-", Name::as_cstr),
            port: id.port.unwrap_or(0),
            local: Name::<64>::format(fmt!("{}", Or(id.local))).as_cstr(),
            peer: Name::<64>::format(fmt!("{}", Or(id.peer))).as_cstr(),
            qp_num: self.qp_num.unwrap_or(0),
            cause: Name::<256>::format(fmt!("{}", self.cause)).as_cstr(),
        });
    }
}

/// Returns the records, oldest first. Sleeps.
pub(crate) fn ends() -> Result<KVVec<Record>> {
    let mut all = KVVec::with_capacity(3 * CAPACITY, GFP_KERNEL)?;
    for record in ENDS.lock().iter().flat_map(Ring::iter) {
        all.push_within_capacity(*record)?;
    }
    all.sort_unstable_by_key(|it| it.time);
    Ok(all)
}
