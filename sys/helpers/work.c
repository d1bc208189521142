// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
#include <linux/workqueue.h>

struct workqueue_struct *rdma_rs_helper_alloc_unbound_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND, 0, name);
}

void rdma_rs_helper_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

void rdma_rs_helper_init_delayed_work_on_stack(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK_ONSTACK(work, func);
}

void rdma_rs_helper_destroy_delayed_work_on_stack(struct delayed_work *work)
{
	destroy_delayed_work_on_stack(work);
}

bool rdma_rs_helper_within_module(unsigned long addr, const struct module *mod)
{
	return within_module(addr, mod);
}
