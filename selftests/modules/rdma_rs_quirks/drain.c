// SPDX-License-Identifier: GPL-2.0
/*
 * Drain operations like mlx5's. They work on a device in INTERNAL_ERROR, and
 * complain of the calls on which mlx5's warn or crash.
 */

#include "quirks.h"

struct marker {
	struct ib_cqe cqe;
	struct completion done;
};

static void marker_done(struct ib_cq *cq, struct ib_wc *wc)
{
	complete(&container_of(wc->wr_cqe, struct marker, cqe)->done);
}

static int post_marker(struct quirky_qp *qp, bool is_recv, struct ib_cqe *cqe)
{
	struct ib_rdma_wr send = { .wr = { .wr_cqe = cqe, .opcode = IB_WR_RDMA_WRITE } };
	struct ib_recv_wr recv = { .wr_cqe = cqe };
	const struct ib_send_wr *bad_send;
	const struct ib_recv_wr *bad_recv;

	if (is_recv)
		return qp->adapter->rxe->post_recv(qp->ibqp, &recv, &bad_recv);
	return qp->adapter->rxe->post_send(qp->ibqp, &send.wr, &bad_send);
}

static void drain(struct ib_qp *ibqp, bool is_recv)
{
	struct ib_cq *cq = is_recv ? ibqp->recv_cq : ibqp->send_cq;
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	struct marker marker = { .cqe.done = marker_done };
	struct quirky_qp *qp = to_quirky_qp(ibqp);
	struct adapter *adapter = qp->adapter;
	int err;

	hit(adapter, OWN_DRAIN);
	if (!is_recv && ibqp->qp_type == IB_QPT_UD) {
		complain(adapter, "drain_sq would post a datagram without an address handle");
		return;
	}
	err = ib_modify_qp(ibqp, &attr, IB_QP_STATE);
	if (!err && READ_ONCE(qp->failed)) {
		if (cq->poll_ctx == IB_POLL_UNBOUND_WORKQUEUE)
			complain(adapter, "a dead device cannot flush an unbound CQ");
		scoped_guard(mutex, &adapter->lock)
			err = adapter->rxe->modify_qp(ibqp, &attr, IB_QP_STATE, NULL);
	}

	init_completion(&marker.done);
	if (err || post_marker(qp, is_recv, &marker.cqe)) {
		complain(adapter, "a queue to be drained is full, or cannot go to ERR");
		return;
	}
	while (!wait_for_completion_timeout(&marker.done, HZ / 10))
		if (cq->poll_ctx == IB_POLL_DIRECT)
			ib_process_cq_direct(cq, -1);
}

static void quirks_drain_sq(struct ib_qp *ibqp)
{
	drain(ibqp, false);
}

static void quirks_drain_rq(struct ib_qp *ibqp)
{
	drain(ibqp, true);
}

/* Callers test the pointers and then call them: withdraw these only while nothing drains. */
void offer_drain(struct adapter *adapter, bool offer)
{
	WRITE_ONCE(adapter->ibdev->ops.drain_sq, offer ? quirks_drain_sq : NULL);
	WRITE_ONCE(adapter->ibdev->ops.drain_rq, offer ? quirks_drain_rq : NULL);
}
