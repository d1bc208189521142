// SPDX-License-Identifier: GPL-2.0
/*
 * One request at a time, each posted by the completion of the last, with the plain verbs,
 * rdma_rw_ctx and ib_mr_pool.
 */

#include <rdma/mr_pool.h>
#include <rdma/rw.h>

#include "consumer.h"

/* The pages of a list. */
#define PAGES 4

struct rig {
	struct ib_cqe cqe;
	struct ib_qp *qp;
	void *buffer;
	u64 address;
	struct list_head pool;
	struct ib_mr *mr;
	struct scatterlist sg;
	/* Counts the send and the invalidation of a command, as the kernel's NVMe host does. */
	refcount_t ends;
	struct scatterlist *list;
	struct rdma_rw_ctx ctx;
	/* That of @ctx, or DMA_NONE while there is none. */
	enum dma_data_direction direction;
};

static __always_inline struct ib_sge give(struct rig *rig)
{
	ib_dma_sync_single_for_device(rig->qp->device, rig->address, PAGE_SIZE, DMA_BIDIRECTIONAL);
	return (struct ib_sge){ rig->address, PAGE_SIZE, rig->qp->pd->local_dma_lkey };
}

static __always_inline void take(struct rig *rig)
{
	ib_dma_sync_single_for_cpu(rig->qp->device, rig->address, PAGE_SIZE, DMA_BIDIRECTIONAL);
}

static __always_inline void post(struct ib_wc *wc, enum ib_wr_opcode opcode)
{
	struct rig *rig = container_of(wc->wr_cqe, struct rig, cqe);
	struct ib_sge sge;
	struct ib_rdma_wr rdma = {
		.wr = {
			.wr_cqe = &rig->cqe, .sg_list = &sge, .num_sge = 1, .opcode = opcode,
			.send_flags = IB_SEND_SIGNALED,
		},
	};

	if (wc->status != IB_WC_SUCCESS)
		return;
	if (opcode == IB_WR_RDMA_READ)
		take(rig);
	sge = give(rig);
	ib_post_send(rig->qp, &rdma.wr, NULL);
}

static void send(struct ib_cq *cq, struct ib_wc *wc)
{
	post(wc, IB_WR_SEND);
}

static void read(struct ib_cq *cq, struct ib_wc *wc)
{
	post(wc, IB_WR_RDMA_READ);
}

static void write(struct ib_cq *cq, struct ib_wc *wc)
{
	post(wc, IB_WR_RDMA_WRITE);
}

static void receive(struct ib_cq *cq, struct ib_wc *wc)
{
	struct rig *rig = container_of(wc->wr_cqe, struct rig, cqe);
	struct ib_sge sge;
	struct ib_recv_wr wr = { .wr_cqe = &rig->cqe, .sg_list = &sge, .num_sge = 1 };

	if (wc->status != IB_WC_SUCCESS)
		return;
	take(rig);
	sge = give(rig);
	ib_post_recv(rig->qp, &wr, NULL);
}

static void end_list(struct rig *rig)
{
	if (rig->direction != DMA_NONE)
		rdma_rw_ctx_destroy(&rig->ctx, rig->qp, 1, rig->list, PAGES, rig->direction);
	rig->direction = DMA_NONE;
}

/* A context that @stays is made once, and its list is only synced. */
static __always_inline void post_list(struct ib_wc *wc, enum dma_data_direction direction,
				      bool stays)
{
	struct rig *rig = container_of(wc->wr_cqe, struct rig, cqe);
	struct device *device = rig->qp->device->dma_device;

	if (wc->status != IB_WC_SUCCESS)
		return;
	if (stays && rig->direction != DMA_NONE) {
		if (direction == DMA_FROM_DEVICE)
			dma_sync_sg_for_cpu(device, rig->list, PAGES, direction);
		dma_sync_sg_for_device(device, rig->list, PAGES, direction);
	} else {
		end_list(rig);
		if (rdma_rw_ctx_init(&rig->ctx, rig->qp, 1, rig->list, PAGES, 0, 0, 0, direction) < 0)
			return;
		rig->direction = direction;
	}
	rdma_rw_ctx_post(&rig->ctx, rig->qp, 1, &rig->cqe, NULL);
}

static void read_list(struct ib_cq *cq, struct ib_wc *wc)
{
	post_list(wc, DMA_FROM_DEVICE, true);
}

static void write_list(struct ib_cq *cq, struct ib_wc *wc)
{
	post_list(wc, DMA_TO_DEVICE, true);
}

static void read_unmapped(struct ib_cq *cq, struct ib_wc *wc)
{
	post_list(wc, DMA_FROM_DEVICE, false);
}

static void write_unmapped(struct ib_cq *cq, struct ib_wc *wc)
{
	post_list(wc, DMA_TO_DEVICE, false);
}

static void end_exposure(struct rig *rig)
{
	if (!rig->mr)
		return;
	ib_dma_unmap_sg(rig->qp->device, &rig->sg, 1, DMA_FROM_DEVICE);
	ib_mr_pool_put(rig->qp, &rig->pool, rig->mr);
	rig->mr = NULL;
}

/* As in the kernel's hosts, the registration is not signalled. @send follows it. */
static __always_inline void post_exposure(struct rig *rig, struct ib_send_wr *send)
{
	struct ib_reg_wr reg = {
		.wr = { .wr_cqe = &rig->cqe, .opcode = IB_WR_REG_MR, .next = send },
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};
	struct ib_send_wr invalidate = {
		.wr_cqe = &rig->cqe, .opcode = IB_WR_LOCAL_INV, .send_flags = IB_SEND_SIGNALED,
	};

	end_exposure(rig);
	sg_init_one(&rig->sg, rig->buffer, PAGE_SIZE);
	if (!ib_dma_map_sg(rig->qp->device, &rig->sg, 1, DMA_FROM_DEVICE))
		return;
	/* The pool's one region is there. */
	rig->mr = ib_mr_pool_get(rig->qp, &rig->pool);
	if (ib_map_mr_sg(rig->mr, &rig->sg, 1, NULL, PAGE_SIZE) != 1)
		return;
	ib_update_fast_reg_key(rig->mr, ib_inc_rkey(rig->mr->rkey));
	reg.mr = rig->mr;
	reg.key = rig->mr->rkey;
	invalidate.ex.invalidate_rkey = reg.key;
	if (!ib_post_send(rig->qp, &reg.wr, NULL))
		ib_post_send(rig->qp, &invalidate, NULL);
}

static void expose(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		post_exposure(container_of(wc->wr_cqe, struct rig, cqe), NULL);
}

static void command(struct ib_cq *cq, struct ib_wc *wc)
{
	struct rig *rig = container_of(wc->wr_cqe, struct rig, cqe);
	struct ib_sge sge;
	struct ib_send_wr send = {
		.wr_cqe = &rig->cqe, .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	};

	if (wc->status != IB_WC_SUCCESS || !refcount_dec_and_test(&rig->ends))
		return;
	refcount_set(&rig->ends, 2);
	sge = give(rig);
	post_exposure(rig, &send);
}

static const struct {
	const char *name;
	void (*done)(struct ib_cq *cq, struct ib_wc *wc);
} kinds[] = {
	{ "send", send }, { "receive", receive }, { "expose", expose }, { "command", command },
	{ "read", read }, { "write", write },
	{ "read_list", read_list }, { "write_list", write_list },
	{ "read_unmapped", read_unmapped }, { "write_unmapped", write_unmapped },
};

static s64 run(struct rig *rig, struct ib_cq *cq, unsigned int count)
{
	struct ib_wc first = { .wr_cqe = &rig->cqe };
	int completions = rig->cqe.done == command ? 2 : 1;
	u64 start;

	rig->cqe.done(cq, &first);
	start = ktime_get_ns();
	while (count--)
		if (ib_process_cq_direct(cq, completions) != completions)
			return -EILSEQ;
	return ktime_get_ns() - start;
}

DEFINE_FREE(sgl, struct scatterlist *, sgl_free(_T))

/* Returns the nanoseconds that @count requests of a kind take. */
s64 time_requests(struct ib_device *device, const char *kind, unsigned int count)
{
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_RC, .sq_sig_type = IB_SIGNAL_REQ_WR, .port_num = 1,
		.cap = {
			.max_send_wr = 4, .max_recv_wr = 4, .max_send_sge = PAGES, .max_recv_sge = 1,
		},
	};
	void *buffer __free(kfree) = kzalloc(PAGE_SIZE, GFP_KERNEL);
	struct scatterlist *list __free(sgl) = sgl_alloc(PAGES * PAGE_SIZE, GFP_KERNEL, NULL);
	struct rig rig = {
		.buffer = buffer, .pool = LIST_HEAD_INIT(rig.pool), .ends = REFCOUNT_INIT(1),
		.list = list, .direction = DMA_NONE,
	};
	s64 result = -ENOMEM;
	struct ib_pd *pd;
	struct ib_cq *cq;

	for (int i = 0; i < ARRAY_SIZE(kinds); i++)
		if (!strcmp(kind, kinds[i].name))
			rig.cqe.done = kinds[i].done;
	if (!rig.cqe.done)
		return -EINVAL;
	if (!buffer || !list)
		return -ENOMEM;

	pd = ib_alloc_pd(device, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_alloc_cq(device, NULL, 8, 0, IB_POLL_DIRECT);
	if (IS_ERR(cq))
		goto free_pd;
	attr.send_cq = cq;
	attr.recv_cq = cq;
	rig.qp = ib_create_qp(pd, &attr);
	if (IS_ERR(rig.qp))
		goto free_cq;
	rig.address = ib_dma_map_single(device, buffer, PAGE_SIZE, DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(device, rig.address))
		goto free_qp;

	result = ib_mr_pool_init(rig.qp, &rig.pool, 1, IB_MR_TYPE_MEM_REG, 1, 0) ?:
		 run(&rig, cq, count);

	end_list(&rig);
	end_exposure(&rig);
	ib_mr_pool_destroy(rig.qp, &rig.pool);
	ib_dma_unmap_single(device, rig.address, PAGE_SIZE, DMA_BIDIRECTIONAL);
free_qp:
	ib_destroy_qp(rig.qp);
free_cq:
	ib_free_cq(cq);
free_pd:
	ib_dealloc_pd(pd);
	return result;
}
