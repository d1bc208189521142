// SPDX-License-Identifier: GPL-2.0
/*
 * What C does to queue pairs that Rust made.
 */

#include <linux/kmemleak.h>
#include <linux/random.h>
#include <linux/scatterlist.h>

#include "c_half.h"

/* Raises an event as a driver's interrupt handler would. */
void vt_raise(struct ib_qp *qp)
{
	struct ib_event event = {
		.device = qp->device,
		.element.qp = qp,
		.event = IB_EVENT_COMM_EST,
	};

	guard(irqsave)();
	qp->event_handler(&event, qp->qp_context);
}

static atomic_t *flush_count;

static void count_flush(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		atomic_inc(flush_count);
}

/* Posts an empty receive, whose flush adds one to @flushes. */
int vt_post_recv(struct ib_qp *qp, atomic_t *flushes)
{
	static struct ib_cqe cqe = { .done = count_flush };
	struct ib_recv_wr wr = { .wr_cqe = &cqe };

	flush_count = flushes;
	return ib_post_recv(qp, &wr, NULL);
}

struct request {
	struct ib_cqe cqe;
	struct completion done;
	enum ib_wc_status status;
};

static void request_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct request *request = container_of(wc->wr_cqe, struct request, cqe);

	request->status = wc->status;
	complete(&request->done);
}

static int post_and_wait(struct ib_qp *qp, struct ib_send_wr *wr)
{
	struct request request = { .cqe.done = request_done };
	int err;

	init_completion(&request.done);
	wr->wr_cqe = &request.cqe;
	wr->send_flags = IB_SEND_SIGNALED;
	err = ib_post_send(qp, wr, NULL);
	if (err)
		return err;
	wait_for_completion(&request.done);
	return request.status == IB_WC_SUCCESS ? 0 : -EIO;
}

struct region {
	struct scatterlist sg;
	struct ib_device *mapped_for;
	struct ib_mr *mr;
	void *page;
};

/* Registers a page of random bytes. */
static int region_create(struct region *region, struct ib_qp *qp, int access)
{
	struct ib_reg_wr reg = { .wr.opcode = IB_WR_REG_MR, .access = access };

	region->page = kmalloc(PAGE_SIZE, GFP_KERNEL);
	if (!region->page)
		return -ENOMEM;
	get_random_bytes(region->page, PAGE_SIZE);
	sg_init_one(&region->sg, region->page, PAGE_SIZE);
	if (!ib_dma_map_sg(qp->device, &region->sg, 1, DMA_BIDIRECTIONAL))
		return -EIO;
	region->mapped_for = qp->device;

	reg.mr = ib_alloc_mr(qp->pd, IB_MR_TYPE_MEM_REG, 1);
	if (IS_ERR(reg.mr))
		return PTR_ERR(reg.mr);
	region->mr = reg.mr;
	if (ib_map_mr_sg(reg.mr, &region->sg, 1, NULL, PAGE_SIZE) != 1)
		return -EIO;
	reg.key = reg.mr->rkey;
	return post_and_wait(qp, &reg.wr);
}

/* Gives the page back to the CPU. */
static void region_release(struct region *region)
{
	if (region->mr)
		ib_dereg_mr(region->mr);
	if (region->mapped_for)
		ib_dma_unmap_sg(region->mapped_for, &region->sg, 1, DMA_BIDIRECTIONAL);
}

/* Reads a page from the other end of a connection. */
int vt_rdma_read(struct ib_qp *reader, struct ib_qp *target)
{
	struct ib_sge sge = { .length = PAGE_SIZE };
	struct ib_rdma_wr read = {
		.wr = { .opcode = IB_WR_RDMA_READ, .sg_list = &sge, .num_sge = 1 },
	};
	struct region from = {}, to = {};
	int err;

	err = region_create(&from, target, IB_ACCESS_REMOTE_READ);
	if (!err)
		err = region_create(&to, reader, IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE);
	if (!err) {
		sge.addr = to.mr->iova;
		sge.lkey = to.mr->lkey;
		read.remote_addr = from.mr->iova;
		read.rkey = from.mr->rkey;
		err = post_and_wait(reader, &read.wr);
	}
	region_release(&to);
	region_release(&from);
	if (!err && memcmp(from.page, to.page, PAGE_SIZE))
		err = -EBADMSG;
	kfree(to.page);
	kfree(from.page);
	return err;
}

/* Excuses a deliberate leak, and all that it points to. */
void vt_forgive(const void *object)
{
	kmemleak_not_leak(object);
}

/* Fails this task's @nth allocation from now, or none for 0. Returns what was left to count. */
unsigned int vt_fail_nth(unsigned int nth)
{
#ifdef CONFIG_FAULT_INJECTION
	return xchg(&current->fail_nth, nth);
#else
	return 1;
#endif
}
