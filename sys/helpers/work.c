// SPDX-License-Identifier: GPL-2.0

#include <linux/list.h>
#include <linux/module.h>
#include <linux/nodemask.h>
#include <linux/ratelimit.h>
#include <linux/sched.h>
#include <linux/sched/mm.h>
#include <linux/timer.h>
#include <linux/workqueue.h>

struct workqueue_struct *rdma_rs_helper_alloc_unbound_workqueue(const char *name, u32 flags)
{
	return alloc_workqueue("%s", WQ_UNBOUND | flags, WQ_MAX_ACTIVE, name);
}

unsigned int rdma_rs_helper_nr_cpu_nodes(void)
{
	return num_node_state(N_CPU);
}

void rdma_rs_helper_init_delayed_work(struct delayed_work *work, work_func_t func)
{
	INIT_DELAYED_WORK(work, func);
}

void rdma_rs_helper_timer_setup_on_stack(struct timer_list *timer,
					 void (*func)(struct timer_list *))
{
	timer_setup_on_stack(timer, func, 0);
}

void rdma_rs_helper_mod_timer_ms(struct timer_list *timer, unsigned int ms)
{
	mod_timer(timer, jiffies + msecs_to_jiffies(ms));
}

void rdma_rs_helper_timer_destroy_on_stack(struct timer_list *timer)
{
	timer_destroy_on_stack(timer);
}

bool rdma_rs_helper_may_report_wait(void)
{
	static DEFINE_RATELIMIT_STATE(limit, HZ, DEFAULT_RATELIMIT_BURST);

	return ___ratelimit(&limit, KBUILD_MODNAME);
}

void rdma_rs_helper_hlist_add_head(struct hlist_node *node, struct hlist_head *head)
{
	hlist_add_head(node, head);
}

void rdma_rs_helper_hlist_del(struct hlist_node *node)
{
	hlist_del(node);
}

bool rdma_rs_helper_within_module(unsigned long addr, const struct module *mod)
{
	return within_module(addr, mod);
}

void rdma_rs_helper_pin_this_module(void)
{
	__module_get(THIS_MODULE);
}

unsigned int rdma_rs_helper_noio_begin(void)
{
	return memalloc_noio_save();
}

void rdma_rs_helper_noio_end(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned int rdma_rs_helper_noreclaim_begin(void)
{
	return memalloc_noreclaim_save();
}

void rdma_rs_helper_noreclaim_end(unsigned int flags)
{
	memalloc_noreclaim_restore(flags);
}

bool rdma_rs_helper_is_sched_normal(const struct task_struct *task)
{
	return task->policy == SCHED_NORMAL;
}

unsigned long rdma_rs_helper_task_nvcsw(const struct task_struct *task)
{
	return READ_ONCE(task->nvcsw);
}

int rdma_rs_helper_task_nice(const struct task_struct *task)
{
	return task_nice(task);
}
