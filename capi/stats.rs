// SPDX-License-Identifier: GPL-2.0

//! Counts the calls of each entry point, and how many of them ib_core had to answer.

use crate::sys::{
    counters,
    debugfs::Switch, //
};
use core::sync::atomic::{
    AtomicUsize,
    Ordering, //
};
use kernel::{
    fmt,
    prelude::*, //
};

macro_rules! calls {
    ($($variant:ident => $name:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(super) enum Call {
            $($variant,)+
        }

        const NAMES: &[&str] = &[$($name,)+];
    };
}

calls! {
    GetGidAttr => "rdma_rs_get_gid_attr",
    HoldGidAttr => "rdma_rs_hold_gid_attr",
    PutGidAttr => "rdma_rs_put_gid_attr",
    FindGid => "rdma_rs_find_gid",
    FindGidByPort => "rdma_rs_find_gid_by_port",
    QueryGid => "rdma_rs_query_gid",
    QueryGidTable => "rdma_rs_query_gid_table",
    ReadGidAttrNdevRcu => "rdma_rs_read_gid_attr_ndev_rcu",
    ReadGidL2Fields => "rdma_rs_read_gid_l2_fields",
    ReadGidHwContext => "rdma_rs_read_gid_hw_context",
    IsZeroGid => "rdma_rs_is_zero_gid",
    SelectGid => "rdma_rs_select_gid",
    CopyAhAttr => "rdma_rs_copy_ah_attr",
    ReplaceAhAttr => "rdma_rs_replace_ah_attr",
    MoveAhAttr => "rdma_rs_move_ah_attr",
    DestroyAhAttr => "rdma_rs_destroy_ah_attr",
    MoveGrhSgidAttr => "rdma_rs_move_grh_sgid_attr",
    Reject => "rdma_rs_reject",
    ReadGids => "rdma_rs_read_gids",
    RejectMsg => "rdma_rs_reject_msg",
    ConsumerRejectData => "rdma_rs_consumer_reject_data",
}

/// Each entry point has two counters: its calls, then its fallbacks.
const COUNTERS: usize = 2 * NAMES.len();
static_assert!(COUNTERS <= counters::COUNT as usize);

/// The sums when counting was last switched on. Another CPU's counter cannot be zeroed safely.
static BASE: [AtomicUsize; COUNTERS] = [const { AtomicUsize::new(0) }; COUNTERS];

#[inline(always)]
pub(super) fn count(call: Call) {
    if counters::enabled() {
        counters::increment(2 * call as u32);
    }
}

/// As [`count`], at the end of an entry point, which then needs to save no register for it.
#[inline(always)]
pub(super) fn count_and_return<T>(call: Call, result: T) -> T {
    #[cold]
    #[inline(never)]
    fn counted<T>(call: Call, result: T) -> T {
        count(call);
        // Or else the caller would keep its own copy.
        core::hint::black_box(result)
    }

    match counters::enabled() {
        true => counted(call, result),
        false => result,
    }
}

#[inline(always)]
pub(super) fn count_fallback(call: Call) {
    if counters::enabled() {
        counters::increment(2 * call as u32 + 1);
    }
}

/// The debugfs file.
pub(crate) struct Stats;

impl Switch for Stats {
    fn show(f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !counters::enabled() {
            writeln!(f, "# counting is off; write 1 to start from zero")?;
        }
        writeln!(f, "{:<30} {:>12} {:>12}", "NAME", "CALLS", "FALLBACKS")?;
        let mut values = (0..)
            .zip(&BASE)
            .map(|(index, base)| counters::sum(index).wrapping_sub(base.load(Ordering::Relaxed)));
        for name in NAMES {
            let [calls, fallbacks] = [(); 2].map(|()| values.next().unwrap_or(0));
            writeln!(f, "{name:<30} {calls:>12} {fallbacks:>12}")?;
        }
        Ok(())
    }

    fn set(on: bool) {
        if on {
            for (index, base) in (0..).zip(&BASE) {
                base.store(counters::sum(index), Ordering::Relaxed);
            }
        }
        counters::enable(on);
    }
}
