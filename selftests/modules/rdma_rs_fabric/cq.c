// SPDX-License-Identifier: GPL-2.0
/*
 * Completion queues.
 */

#include "fabric.h"

static struct fabric_cq *to_cq(struct ib_cq *ib)
{
	return container_of(ib, struct fabric_cq, ib);
}

/* The kernel's completion handlers only schedule a poll, so they can run under the lock. */
void fabric_cq_add(struct ib_cq *ib, struct fabric_request *request)
{
	struct fabric_cq *cq = to_cq(ib);

	list_add_tail(&request->link, &cq->completed);
	cq->count++;
	WARN_ONCE(cq->count > ib->cqe, "a CQ of %d entries is overrun\n", ib->cqe);
	if (cq->armed) {
		cq->armed = false;
		ib->comp_handler(ib, ib->cq_context);
	}
}

static void discard(struct fabric_cq *cq, struct fabric_request *request)
{
	list_del(&request->link);
	cq->count--;
	kfree(request);
}

/* Forgets the completions of qp that nobody has polled, as hardware drivers do. */
void fabric_cq_purge(struct ib_cq *ib, struct ib_qp *qp)
{
	struct fabric_request *request, *next;

	list_for_each_entry_safe(request, next, &to_cq(ib)->completed, link)
		if (request->wc.qp == qp)
			discard(to_cq(ib), request);
}

static int create_cq(struct ib_cq *ib, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *attrs)
{
	if (attr->flags || attr->cqe > ib->device->attrs.max_cqe)
		return -EINVAL;
	INIT_LIST_HEAD(&to_cq(ib)->completed);
	ib->cqe = attr->cqe;
	return 0;
}

static int poll_cq(struct ib_cq *ib, int entries, struct ib_wc *wc)
{
	struct fabric_cq *cq = to_cq(ib);
	struct fabric_request *request;
	int polled;

	guard(spinlock_irqsave)(&fabric_lock);
	for (polled = 0; polled < entries && cq->count; polled++) {
		request = list_first_entry(&cq->completed, struct fabric_request, link);
		wc[polled] = request->wc;
		discard(cq, request);
	}
	return polled;
}

static int req_notify_cq(struct ib_cq *ib, enum ib_cq_notify_flags flags)
{
	guard(spinlock_irqsave)(&fabric_lock);
	to_cq(ib)->armed = true;
	return (flags & IB_CQ_REPORT_MISSED_EVENTS) && to_cq(ib)->count;
}

const struct ib_device_ops fabric_cq_ops = {
	.create_cq = create_cq,
	.poll_cq = poll_cq,
	.req_notify_cq = req_notify_cq,

	INIT_RDMA_OBJ_SIZE(ib_cq, fabric_cq, ib),
};
