// SPDX-License-Identifier: GPL-2.0
/*
 * Reproduces the oops that patches/rdma_cm mends, on a preemptible kernel:
 *
 *   modprobe cma_removal address=IPV4_ADDRESS_OF_DEVICE
 *   taskset -c 0 rdma link delete DEVICE
 *
 * An id is in a route query when its device goes. A real-time thread on the
 * removing task's CPU destroys it as soon as rdma_cm has reported that.
 */

#include <linux/inet.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <rdma/rdma_cm.h>

#define TIMEOUT_MS 30000

static char *address = "";
module_param(address, charp, 0);
MODULE_PARM_DESC(address, "An IPv4 address of the device");

static bool destroyed;
module_param(destroyed, bool, 0444);
MODULE_PARM_DESC(destroyed, "Whether the id was removed in its query, and has been destroyed");

static struct rdma_cm_id *victim, *blocker;
static struct task_struct *destroyer;
static bool removed_in_query, query_ended;
static DECLARE_COMPLETION(progress);
static DECLARE_COMPLETION(destroy_now);
static DECLARE_COMPLETION(unblock);

static int handle_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		complete(&progress);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		if (id == victim) {
			query_ended = true;
			break;
		}
		/* rdma_cm's workqueue is ordered, so the victim's query cannot end. */
		complete(&progress);
		wait_for_completion(&unblock);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		if (id == victim) {
			removed_in_query = !query_ended;
			/* The destroyer runs at once, up to the mutex that we are called with. */
			complete(&destroy_now);
			complete(&unblock);
		}
		break;
	default:
		break;
	}
	return 0;
}

static int destroy_ids(void *unused)
{
	wait_for_completion(&destroy_now);
	if (!IS_ERR_OR_NULL(victim))
		rdma_destroy_id(victim);
	if (!IS_ERR_OR_NULL(blocker))
		rdma_destroy_id(blocker);
	destroyed = removed_in_query;
	return 0;
}

static int await_progress(void)
{
	return wait_for_completion_timeout(&progress, msecs_to_jiffies(TIMEOUT_MS)) ? 0 : -ETIMEDOUT;
}

static int resolve_addr(struct rdma_cm_id **id)
{
	struct sockaddr_in sin = { .sin_family = AF_INET, .sin_addr.s_addr = in_aton(address) };
	struct sockaddr *addr = (struct sockaddr *)&sin;

	*id = rdma_create_id(&init_net, handle_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(*id))
		return PTR_ERR(*id);
	return rdma_resolve_addr(*id, addr, addr, TIMEOUT_MS) ?: await_progress();
}

static void stop(void)
{
	complete(&destroy_now);
	complete(&unblock);
	kthread_stop_put(destroyer);
}

static int __init start(void)
{
	int err;

	destroyer = kthread_create(destroy_ids, NULL, KBUILD_MODNAME);
	if (IS_ERR(destroyer))
		return PTR_ERR(destroyer);
	get_task_struct(destroyer);
	kthread_bind(destroyer, 0);
	sched_set_fifo(destroyer);
	wake_up_process(destroyer);

	/* A removal takes the ids in the order in which they were bound. */
	err = resolve_addr(&victim) ?: resolve_addr(&blocker) ?:
	      rdma_resolve_route(blocker, TIMEOUT_MS) ?: await_progress() ?:
	      rdma_resolve_route(victim, TIMEOUT_MS);
	if (err)
		stop();
	return err;
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Destroys an id while rdma_cm cancels its route query");
MODULE_LICENSE("GPL");
