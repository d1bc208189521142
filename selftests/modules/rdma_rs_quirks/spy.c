// SPDX-License-Identifier: GPL-2.0
/*
 * Counts what one device of any driver is given. It keeps that device's memory
 * meanwhile, and so can also tell who else does.
 */

#include "quirks.h"

static struct ib_device *target;
static typeof(target->ops.post_send) post_send;
static typeof(target->ops.map_mr_sg) map_mr_sg;
static atomic_t kernel_addresses, immediates, originals, trailers;

static int spy_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			 const struct ib_send_wr **bad_wr)
{
	for (const struct ib_send_wr *each = wr; each; each = each->next) {
		if (each->opcode == IB_WR_RDMA_READ_WITH_INV &&
		    virt_addr_valid(ib_virt_dma_to_ptr(each->sg_list->addr)))
			atomic_inc(&kernel_addresses);
		if (each != wr && each->opcode == IB_WR_RDMA_WRITE && !each->num_sge)
			atomic_inc(&trailers);
	}
	/* siw would keep it, and complete it later. */
	if (wr->opcode == IB_WR_SEND_WITH_IMM) {
		atomic_inc(&immediates);
		*bad_wr = wr;
		return -EINVAL;
	}
	return post_send(qp, wr, bad_wr);
}

/* The tests' own lists are of single pages, and the crate's copies come from kmalloc. */
static int spy_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int segments,
			 unsigned int *offset)
{
	struct page *page = compound_head(sg_page(sg));

	if (!PageSlab(page) && !PageLargeKmalloc(page))
		atomic_inc(&originals);
	return map_mr_sg(mr, sg, segments, offset);
}

/* With no device, it stops. No consumer is using either device. */
void spy_on(struct ib_device *ibdev)
{
	if (target) {
		target->ops.post_send = post_send;
		target->ops.map_mr_sg = map_mr_sg;
		put_device(&target->dev);
	}
	target = ibdev;
	if (!target)
		return;
	get_device(&target->dev);
	post_send = target->ops.post_send;
	map_mr_sg = target->ops.map_mr_sg;
	target->ops.post_send = spy_post_send;
	target->ops.map_mr_sg = spy_map_mr_sg;
}

int spy_report(struct seq_buf *reply)
{
	if (!target)
		return -ENODEV;
	seq_buf_printf(reply, "trailers=%d ", atomic_xchg(&trailers, 0));
	seq_buf_printf(reply, "kernel_addresses=%d immediates=%d originals=%d holders=%d\n",
		       atomic_xchg(&kernel_addresses, 0), atomic_xchg(&immediates, 0),
		       atomic_xchg(&originals, 0), kref_read(&target->dev.kobj.kref) - 1);
	return 0;
}
