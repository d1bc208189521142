// SPDX-License-Identifier: GPL-2.0
/*
 * Reproduces a fault of unbound workqueues. If max_active is raised while an
 * item waits for its turn, no later item from that CPU starts until another
 * one has ended, although there is room:
 *
 *   modprobe wq_raised              fails with ETIMEDOUT on a kernel with the fault
 *   modprobe wq_raised one_ends=1   loads
 */

#include <linux/module.h>
#include <linux/workqueue.h>

static bool one_ends;
module_param(one_ends, bool, 0);
MODULE_PARM_DESC(one_ends, "Let an item end after max_active is raised");

struct item {
	struct work_struct work;
	struct completion started, may_end;
};

static struct item first, second, late;

static void run(struct work_struct *work)
{
	struct item *item = container_of(work, struct item, work);

	complete(&item->started);
	wait_for_completion(&item->may_end);
}

static void submit(struct workqueue_struct *wq, struct item *item)
{
	init_completion(&item->started);
	init_completion(&item->may_end);
	INIT_WORK(&item->work, run);
	queue_work_on(0, wq, &item->work);
}

static int __init wq_raised_init(void)
{
	struct workqueue_struct *wq = alloc_workqueue("wq_raised", WQ_UNBOUND, 1);
	bool started;

	if (!wq)
		return -ENOMEM;
	submit(wq, &first);
	submit(wq, &second);
	workqueue_set_max_active(wq, 16);
	wait_for_completion(&second.started);

	submit(wq, &late);
	if (one_ends)
		complete(&first.may_end);
	started = wait_for_completion_timeout(&late.started, 10 * HZ);

	complete(&first.may_end);
	complete(&second.may_end);
	complete(&late.may_end);
	destroy_workqueue(wq);
	return started ? 0 : -ETIMEDOUT;
}
module_init(wq_raised_init);

static void __exit wq_raised_exit(void)
{
}
module_exit(wq_raised_exit);

MODULE_DESCRIPTION("Reproducer of a stall after workqueue_set_max_active");
MODULE_LICENSE("GPL");
