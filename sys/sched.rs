// SPDX-License-Identifier: GPL-2.0

//! Keeps a task on its CPU.
//!
//! C header: [`include/linux/sched.h`](srctree/include/linux/sched.h)

use super::bindings;
use kernel::task::Task;

/// Calls `f`, which may sleep, so that no ordinary task preempts it.
pub(crate) fn unpreempted<R>(f: impl FnOnce() -> R) -> R {
    let task = Task::current_raw();
    // SAFETY: The current task is valid.
    if !unsafe { bindings::is_sched_normal(task) } {
        return f();
    }
    // SAFETY: The current task is valid.
    let nice = unsafe { bindings::task_nice(task) };
    // SAFETY: The current task is valid.
    unsafe { bindings::sched_set_fifo_low(task) };
    let result = f();
    // SAFETY: The current task is valid, and `nice` is in range.
    unsafe { bindings::sched_set_normal(task, nice) };
    result
}
