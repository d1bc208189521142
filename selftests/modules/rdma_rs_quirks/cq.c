// SPDX-License-Identifier: GPL-2.0
/*
 * Completions: which are lost, and how the others read.
 *
 * They pass from rxe's queue into one of the layer's own, so that each can be
 * judged while its queue pair exists. As on rxe, a destroy does not take back
 * those that have passed.
 */

#include <linux/log2.h>

#include "quirks.h"

/* Returns whether the consumer is to see the completion. */
static bool filter(struct ib_wc *wc)
{
	struct quirky_qp *qp = to_quirky_qp(wc->qp);
	struct adapter *adapter = qp->adapter;

	if (READ_ONCE(qp->detached))
		return false;
	if (wc->status == IB_WC_WR_FLUSH_ERR)
		return !READ_ONCE(qp->unflushed);
	if (wc->opcode == IB_WC_RDMA_READ)
		WRITE_ONCE(qp->read_key, 0);
	if (wc->status != IB_WC_SUCCESS || !(wc->opcode & IB_WC_RECV))
		return true;

	if ((wc->wc_flags & IB_WC_WITH_IMM) && shows(adapter, IMM_OPCODE))
		wc->opcode = (enum ib_wc_opcode)IB_WC_WITH_IMM;
	if (wc->qp->qp_type == IB_QPT_UD && shows(adapter, NO_GRH))
		wc->wc_flags &= IB_WC_WITH_IMM;
	return true;
}

static void deliver(struct ib_cq *ibcq, const struct ib_wc *wc)
{
	struct quirky_qp *qp = to_quirky_qp(wc->qp);
	struct quirky_cq *cq = to_quirky_cq(ibcq);

	if (ibcq == wc->qp->recv_cq && wc->wr_id == qp->last_recv_id)
		qp->last_recv_addr = 0;
	if (!kfifo_put(&cq->ready, *wc))
		complain(cq->adapter, "a completion queue overflowed");
}

void collect_completions(struct ib_cq *ibcq)
{
	struct quirky_cq *cq = to_quirky_cq(ibcq);
	struct ib_wc wc;

	guard(spinlock_irqsave)(&cq->lock);
	while (cq->adapter->rxe->poll_cq(ibcq, 1, &wc) == 1)
		if (filter(&wc))
			deliver(ibcq, &wc);
}

/* Completes a request that rxe never had. No interrupt tells of it. */
void add_silent_flush(struct ib_cq *ibcq, struct ib_qp *ibqp, u64 wr_id)
{
	struct ib_wc wc = { .wr_id = wr_id, .status = IB_WC_WR_FLUSH_ERR, .qp = ibqp };

	collect_completions(ibcq);
	guard(spinlock_irqsave)(&to_quirky_cq(ibcq)->lock);
	deliver(ibcq, &wc);
}

static int quirks_poll_cq(struct ib_cq *ibcq, int count, struct ib_wc *wcs)
{
	struct quirky_cq *cq = to_quirky_cq(ibcq);

	collect_completions(ibcq);
	return kfifo_out_spinlocked(&cq->ready, wcs, count, &cq->lock);
}

static int quirks_req_notify_cq(struct ib_cq *ibcq, enum ib_cq_notify_flags flags)
{
	struct quirky_cq *cq = to_quirky_cq(ibcq);
	int missed = cq->adapter->rxe->req_notify_cq(ibcq, flags);

	if (missed || !(flags & IB_CQ_REPORT_MISSED_EVENTS))
		return missed;
	return !kfifo_is_empty_spinlocked(&cq->ready, &cq->lock);
}

static int quirks_create_cq(struct ib_cq *ibcq, const struct ib_cq_init_attr *attr,
			    struct uverbs_attr_bundle *attrs)
{
	struct adapter *adapter = to_adapter(ibcq->device);
	struct quirky_cq *cq = to_quirky_cq(ibcq);
	struct ib_wc *wcs;
	size_t count;
	int err;

	cq->adapter = adapter;
	spin_lock_init(&cq->lock);
	err = dead_command(adapter) ?: CHECK_LIMIT(adapter, attr->cqe, max_cqe) ?:
	      adapter->rxe->create_cq(ibcq, attr, attrs);
	if (err)
		return err;

	count = roundup_pow_of_two(ibcq->cqe + 1);
	wcs = kvmalloc_array(count, sizeof(*wcs), GFP_KERNEL);
	if (!wcs) {
		adapter->rxe->destroy_cq(ibcq, NULL);
		return -ENOMEM;
	}
	return kfifo_init(&cq->ready, wcs, count * sizeof(*wcs));
}

static int quirks_destroy_cq(struct ib_cq *ibcq, struct ib_udata *udata)
{
	struct quirky_cq *cq = to_quirky_cq(ibcq);
	int err = cq->adapter->rxe->destroy_cq(ibcq, udata);

	if (!err)
		kvfree(cq->ready.kfifo.data);
	return err;
}

void wrap_cq_ops(struct ib_device *ibdev)
{
	ibdev->ops.size_ib_cq += sizeof(struct quirky_cq);
	ibdev->ops.create_cq = quirks_create_cq;
	ibdev->ops.destroy_cq = quirks_destroy_cq;
	ibdev->ops.poll_cq = quirks_poll_cq;
	ibdev->ops.req_notify_cq = quirks_req_notify_cq;
}
