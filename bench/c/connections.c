// SPDX-License-Identifier: GPL-2.0
/*
 * A listener and its clients, made as the kernel's own are. Each end has a protection domain, a
 * completion queue, a queue pair and one receive.
 */

#include <linux/wait_bit.h>

#include "consumer.h"

#define TIMEOUT_MS	10000
#define MESSAGE_SIZE	64

struct end {
	struct list_head link;
	struct rdma_cm_id *id;
	struct ib_pd *pd;
	struct ib_cq *cq;
	void *buffer;
	u64 address;
	struct ib_cqe cqe;
	enum rdma_cm_event_type event;
	struct completion changed;
	struct work_struct release;
};

static struct rdma_cm_id *listener;
static LIST_HEAD(clients);
static atomic_t ends;

static void received(struct ib_cq *cq, struct ib_wc *wc)
{
}

/* release() undoes any part of this. */
static int equip(struct end *end)
{
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_RC, .sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { .max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ib_device *device = end->id->device;
	struct ib_sge sge;
	struct ib_recv_wr wr = { .wr_cqe = &end->cqe, .sg_list = &sge, .num_sge = 1 };

	end->pd = ib_alloc_pd(device, 0);
	end->cq = ib_alloc_cq(device, NULL, 4, 0, IB_POLL_WORKQUEUE);
	end->buffer = kzalloc(MESSAGE_SIZE, GFP_KERNEL | __GFP_NOFAIL);
	end->address = ib_dma_map_single(device, end->buffer, MESSAGE_SIZE, DMA_FROM_DEVICE);
	if (ib_dma_mapping_error(device, end->address))
		kfree(no_free_ptr(end->buffer));
	if (IS_ERR(end->pd) || IS_ERR(end->cq) || !end->buffer)
		return -ENOMEM;
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	end->cqe.done = received;
	sge = (struct ib_sge){ end->address, MESSAGE_SIZE, end->pd->local_dma_lkey };
	return rdma_create_qp(end->id, end->pd, &attr) ?: ib_post_recv(end->id->qp, &wr, NULL);
}

static void release(struct work_struct *work)
{
	struct end *end = container_of(work, struct end, release);
	struct ib_qp *qp = end->id->qp;

	if (qp) {
		rdma_disconnect(end->id);
		ib_drain_qp(qp);
	}
	if (end->buffer)
		ib_dma_unmap_single(end->id->device, end->address, MESSAGE_SIZE, DMA_FROM_DEVICE);
	rdma_destroy_id(end->id);
	if (qp)
		ib_destroy_qp(qp);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	kfree(end->buffer);
	kfree(end);
	if (atomic_dec_and_test(&ends))
		wake_up_var(&ends);
}

static struct end *new_end(struct rdma_cm_id *id)
{
	struct end *end = kzalloc(sizeof(*end), GFP_KERNEL | __GFP_NOFAIL);

	end->id = id;
	id->context = end;
	init_completion(&end->changed);
	INIT_WORK(&end->release, release);
	atomic_inc(&ends);
	return end;
}

static int server_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rdma_conn_param param = {};
	struct end *end = id->context;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		end = new_end(id);
		if (!equip(end) && !rdma_accept(id, &param))
			return 0;
	} else if (!end || event->event == RDMA_CM_EVENT_ESTABLISHED) {
		return 0;
	}
	id->context = NULL;
	queue_work(system_dfl_wq, &end->release);
	return 0;
}

static int client_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct end *end = id->context;

	end->event = event->event;
	complete(&end->changed);
	return 0;
}

static int await(struct end *end, enum rdma_cm_event_type event)
{
	wait_for_completion(&end->changed);
	return end->event == event ? 0 : -ECONNABORTED;
}

static int connect_client(struct sockaddr *to)
{
	struct rdma_conn_param param = {};
	struct rdma_cm_id *id;
	struct end *end;

	id = rdma_create_id(&init_net, client_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	end = new_end(id);
	list_add_tail(&end->link, &clients);
	return rdma_resolve_addr(id, NULL, to, TIMEOUT_MS) ?:
	       await(end, RDMA_CM_EVENT_ADDR_RESOLVED) ?:
	       rdma_resolve_route(id, TIMEOUT_MS) ?:
	       await(end, RDMA_CM_EVENT_ROUTE_RESOLVED) ?:
	       equip(end) ?:
	       rdma_connect(id, &param) ?:
	       await(end, RDMA_CM_EVENT_ESTABLISHED);
}

int open_connections(struct sockaddr *address, unsigned int count)
{
	struct rdma_cm_id *id;
	int err;

	if (listener)
		return -EBUSY;
	id = rdma_create_id(&init_net, server_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	listener = id;
	err = rdma_bind_addr(id, address) ?: rdma_listen(id, 128);
	while (!err && count--)
		err = connect_client((struct sockaddr *)&id->route.addr.src_addr);
	return err;
}

void close_connections(void)
{
	struct end *end, *next;

	list_for_each_entry_safe(end, next, &clients, link)
		release(&end->release);
	INIT_LIST_HEAD(&clients);
	if (listener)
		rdma_destroy_id(no_free_ptr(listener));
	wait_var_event(&ends, !atomic_read(&ends));
}
