// SPDX-License-Identifier: GPL-2.0
/*
 * Posts: which are refused, which are lost, and which reach rxe.
 */

#include <linux/delay.h>

#include "quirks.h"

/* Long enough that two tasks which post in a loop will meet. */
#define UNLOCKED_POST_US	200

/* rxe gives this number to no queue pair. */
#define NO_SUCH_QP		0xfffffe

#define FOR_RXE			1

/* Returns FOR_RXE, or what the post returns without rxe having seen it. */
static int intercept(struct quirky_qp *qp, bool is_recv, u64 wr_id)
{
	enum ib_qp_state state = READ_ONCE(qp->state);
	struct adapter *adapter = qp->adapter;
	struct ib_qp *ibqp = qp->ibqp;

	if (shows(adapter, UNLOCKED_POSTS)) {
		if (atomic_inc_return(&qp->posting[is_recv]) > 1)
			complain(adapter, "two tasks posted to one queue at once");
		udelay(UNLOCKED_POST_US);
		atomic_dec(&qp->posting[is_recv]);
	}

	if (READ_ONCE(qp->failed))
		return -EIO;
	if (state == IB_QPS_RESET)
		return shows(adapter, POSTS_IN_RESET) ? 0 : FOR_RXE;
	if (!is_recv && state < IB_QPS_RTS && shows(adapter, SENDS_BEFORE_RTS)) {
		complain(adapter, "a send was posted before RTS");
		return 0;
	}
	if (READ_ONCE(qp->detached))
		return 0;
	if (state != IB_QPS_ERR)
		return FOR_RXE;
	if (is_recv && shows(adapter, MISSES_FLUSH))
		return 0;
	if (!shows(adapter, FAILED_POST_COMPLETES))
		return FOR_RXE;
	add_silent_flush(is_recv ? ibqp->recv_cq : ibqp->send_cq, ibqp, wr_id);
	return -ENOMEM;
}

/* A dead device sends nothing, but ib_mad gets an error or a completion. It posts no chains. */
static int post_mad(struct adapter *adapter, struct ib_qp *ibqp, const struct ib_send_wr *wr,
		    const struct ib_send_wr **bad_wr)
{
	struct ib_ud_wr copy = *ud_wr(wr);
	int err = -EIO;

	if (shows(adapter, DETACHED) || shows(adapter, LOSES_MADS))
		copy.remote_qpn = NO_SUCH_QP;
	if (!shows(adapter, INTERNAL_ERROR))
		err = adapter->rxe->post_send(ibqp, &copy.wr, bad_wr);
	if (err)
		*bad_wr = wr;
	return err;
}

static int post_first(struct adapter *adapter, struct ib_qp *ibqp, const struct ib_send_wr *wr,
		      const struct ib_send_wr **bad_wr)
{
	struct ib_rdma_wr first = *rdma_wr(wr);
	int err;

	first.wr.next = NULL;
	err = adapter->rxe->post_send(ibqp, &first.wr, bad_wr);
	*bad_wr = err ? wr : wr->next;
	return err ?: -ENOMEM;
}

static void check_first_sge(struct adapter *adapter, const struct ib_sge *sges, int count)
{
	if (!count && shows(adapter, READS_FIRST_SGE) && (!sges || sges->length))
		complain(adapter, "a request without bytes has no first entry, or one with some");
}

/* Returns an error if the driver would refuse the request. */
static int check_send(struct quirky_qp *qp, const struct ib_send_wr *wr)
{
	struct adapter *adapter = qp->adapter;

	if (wr->opcode == IB_WR_LOCAL_INV && shows(adapter, NO_LOCAL_INVALIDATION)) {
		complain(adapter, "a local invalidation was posted");
		return -EINVAL;
	}
	if (wr->opcode == IB_WR_LOCAL_INV || wr->opcode == IB_WR_REG_MR)
		return 0;

	check_first_sge(adapter, wr->sg_list, wr->num_sge);
	if (!(wr->send_flags & IB_SEND_INLINE) || has(adapter, IGNORES_INLINE))
		check_mapped(qp->ibqp->pd, wr->sg_list, wr->num_sge);
	if (wr->opcode == IB_WR_RDMA_READ) {
		CHECK_LIMIT(adapter, wr->num_sge, max_sge_rd);
		for (int i = 0; i < wr->num_sge; i++)
			check_line(adapter, wr->sg_list[i].addr);
		WRITE_ONCE(qp->read_key, rdma_wr(wr)->rkey);
	}
	if (!has(adapter, OVERTAKES_READS))
		return 0;
	if (wr->send_flags & IB_SEND_FENCE)
		hit(adapter, OVERTAKES_READS);
	else if (wr->opcode == IB_WR_SEND_WITH_INV &&
		 wr->ex.invalidate_rkey == READ_ONCE(qp->read_key))
		complain(adapter, "a send could invalidate the key of a read before its end");
	return 0;
}

static int quirks_post_send(struct ib_qp *ibqp, const struct ib_send_wr *wr,
			    const struct ib_send_wr **bad_wr)
{
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	int err;

	if (!qp->adapter)
		return to_adapter(ibqp->device)->rxe->post_send(ibqp, wr, bad_wr);

	for (const struct ib_send_wr *each = wr; each; each = each->next) {
		err = check_send(qp, each);
		if (err) {
			*bad_wr = wr;
			return err;
		}
	}
	if (ibqp->qp_type == IB_QPT_GSI)
		return post_mad(qp->adapter, ibqp, wr, bad_wr);

	err = intercept(qp, false, wr->wr_id);
	if (err == FOR_RXE && wr->next && shows(qp->adapter, BREAKS_CHAINS))
		return post_first(qp->adapter, ibqp, wr, bad_wr);
	if (err == FOR_RXE && wr->opcode == IB_WR_SEND && shows(qp->adapter, FAILS_TO_START))
		return qp->adapter->rxe->post_send(ibqp, wr, bad_wr) ?: -EIO;
	if (err == FOR_RXE)
		return qp->adapter->rxe->post_send(ibqp, wr, bad_wr);
	if (err)
		*bad_wr = wr;
	return err;
}

static int quirks_post_recv(struct ib_qp *ibqp, const struct ib_recv_wr *wr,
			    const struct ib_recv_wr **bad_wr)
{
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	int err;

	for (const struct ib_recv_wr *each = wr; each; each = each->next) {
		check_first_sge(qp->adapter, each->sg_list, each->num_sge);
		check_mapped(ibqp->pd, each->sg_list, each->num_sge);
	}

	err = intercept(qp, true, wr->wr_id);
	if (err != FOR_RXE) {
		if (err)
			*bad_wr = wr;
		return err;
	}

	/* Under the lock, the request cannot be delivered before it is noted. */
	guard(spinlock_irqsave)(&to_quirky_cq(ibqp->recv_cq)->lock);
	err = qp->adapter->rxe->post_recv(ibqp, wr, bad_wr);
	if (!err && wr->num_sge && wr->sg_list->length &&
	    wr->sg_list->lkey == ibqp->pd->local_dma_lkey) {
		qp->last_recv_id = wr->wr_id;
		qp->last_recv_addr = wr->sg_list->addr;
	}
	return err;
}

static int quirks_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
				const struct ib_recv_wr **bad_wr)
{
	for (const struct ib_recv_wr *each = wr; each; each = each->next)
		check_mapped(srq->pd, each->sg_list, each->num_sge);
	return to_adapter(srq->device)->rxe->post_srq_recv(srq, wr, bad_wr);
}

void wrap_post_ops(struct ib_device *ibdev)
{
	ibdev->ops.post_srq_recv = quirks_post_srq_recv;
	ibdev->ops.post_send = quirks_post_send;
	ibdev->ops.post_recv = quirks_post_recv;
}
