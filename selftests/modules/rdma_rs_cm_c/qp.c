// SPDX-License-Identifier: GPL-2.0
/*
 * An end's queue pair. A server sends its one message back, and a client checks its echoes.
 */

#include <linux/random.h>

#include "cm_c.h"

#define DEPTH 4

/* No device under these tests does real DMA, so there is nothing to unmap. */
static struct ib_sge map(struct end *end, char *buffer, u32 len)
{
	return (struct ib_sge) {
		.addr = ib_dma_map_single(end->id->device, buffer, len, DMA_BIDIRECTIONAL),
		.length = len,
		.lkey = end->pd->local_dma_lkey,
	};
}

static int receive(struct end *end)
{
	struct ib_sge sge = map(end, end->in, MESSAGE_SIZE);
	struct ib_recv_wr wr = { .wr_cqe = &end->received, .sg_list = &sge, .num_sge = 1 };

	return ib_post_recv(end->id->qp, &wr, NULL);
}

int qp_send(struct end *end, const void *data, u32 len)
{
	struct ib_sge sge = map(end, memmove(end->out, data, len), len);
	struct ib_send_wr wr = {
		.wr_cqe = &end->sent,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	};

	return ib_post_send(end->id->qp, &wr, NULL);
}

int qp_send_random(struct end *end)
{
	get_random_bytes(end->out, end->plan.size);
	return qp_send(end, end->out, end->plan.size);
}

static void send_done(struct ib_cq *cq, struct ib_wc *wc)
{
}

static void recv_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct end *end = cq->cq_context;

	guard(mutex)(&end->post_lock);
	if (wc->status != IB_WC_SUCCESS || READ_ONCE(end->closing))
		return;
	note("%s received %.*s", end->side, (int)wc->byte_len, end->in);
	if (!strcmp(end->side, "server"))
		qp_send(end, end->in, wc->byte_len);
	if (!end->plan.echoes)
		return;

	end->steps++;
	tally.echoes[is_iwarp(end->id)]++;
	tally.garbled += wc->byte_len != end->plan.size || memcmp(end->in, end->out, wc->byte_len);
	if (!--end->plan.echoes || receive(end) || qp_send_random(end))
		end_close_soon(end);
}

/* Posts a receive too. qp_destroy() undoes any part of this. */
int qp_create(struct end *end)
{
	struct ib_qp_init_attr init = {
		.cap = { DEPTH, DEPTH, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};

	end->sent.done = send_done;
	end->received.done = recv_done;
	end->pd = ib_alloc_pd(end->id->device, 0);
	if (IS_ERR(end->pd))
		return PTR_ERR(end->pd);
	end->cq = ib_alloc_cq(end->id->device, end, 2 * DEPTH, 0, IB_POLL_WORKQUEUE);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	return rdma_create_qp(end->id, end->pd, &init) ?: receive(end);
}

/* The end is closing. */
void qp_destroy(struct end *end)
{
	scoped_guard(mutex, &end->post_lock)
		if (end->id->qp)
			rdma_destroy_qp(end->id);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
}
