// SPDX-License-Identifier: GPL-2.0
/*
 * GSI, UD and RC queue pairs: their states, and posting sends and receives.
 */

#include "fabric.h"

#define QPN_MASK	0xffffff
#define GRH_NEXT_HEADER	0x1b
/* In a work request, this bit of a Q_Key asks for the QP's own. */
#define OWN_QKEY	BIT(31)

static struct fabric_qp *to_qp(struct ib_qp *ib)
{
	return container_of(ib, struct fabric_qp, ib);
}

/* Completes the oldest request of one of qp's queues. */
void fabric_complete(struct fabric_qp *qp, struct fabric_queue *queue, enum ib_wc_status status)
{
	struct fabric_request *request;

	request = list_first_entry(&queue->requests, struct fabric_request, link);
	list_del(&request->link);
	queue->count--;
	request->wc.status = status;
	if (status == IB_WC_SUCCESS && !request->signalled)
		kfree(request);
	else
		fabric_cq_add(queue == &qp->sq ? qp->ib.send_cq : qp->ib.recv_cq, request);
}

/* Puts qp in the error state, and flushes it. */
void fabric_qp_fail(struct fabric_qp *qp)
{
	qp->state = IB_QPS_ERR;
	while (qp->sq.count)
		fabric_complete(qp, &qp->sq, IB_WC_WR_FLUSH_ERR);
	while (qp->rq.count)
		fabric_complete(qp, &qp->rq, IB_WC_WR_FLUSH_ERR);
}

static void empty_queue(struct fabric_queue *queue)
{
	struct fabric_request *request, *next;

	list_for_each_entry_safe(request, next, &queue->requests, link)
		kfree(request);
	INIT_LIST_HEAD(&queue->requests);
	queue->count = 0;
}

static void reset_qp(struct fabric_qp *qp)
{
	qp->state = IB_QPS_RESET;
	empty_queue(&qp->sq);
	empty_queue(&qp->rq);
	fabric_cq_purge(qp->ib.send_cq, &qp->ib);
	fabric_cq_purge(qp->ib.recv_cq, &qp->ib);
}

static int create_qp(struct ib_qp *ib, struct ib_qp_init_attr *init, struct ib_udata *udata)
{
	static u32 last_number = 1;
	struct fabric_qp *qp = to_qp(ib);
	struct ib_qp_cap *cap = &init->cap;

	if (init->create_flags || init->srq ||
	    (ib->qp_type != IB_QPT_GSI && ib->qp_type != IB_QPT_UD && ib->qp_type != IB_QPT_RC))
		return -EOPNOTSUPP;
	if (max(cap->max_send_wr, cap->max_recv_wr) > FABRIC_MAX_WR ||
	    max(cap->max_send_sge, cap->max_recv_sge) > FABRIC_MAX_SGE || cap->max_inline_data)
		return -EINVAL;

	INIT_LIST_HEAD(&qp->sq.requests);
	INIT_LIST_HEAD(&qp->rq.requests);
	qp->sq.depth = cap->max_send_wr;
	qp->rq.depth = cap->max_recv_wr;
	qp->signal_all = init->sq_sig_type == IB_SIGNAL_ALL_WR;

	guard(spinlock_irqsave)(&fabric_lock);
	if (last_number == QPN_MASK)
		return -ENOSPC;
	ib->qp_num = ib->qp_type == IB_QPT_GSI ? 1 : ++last_number;
	list_add_tail(&qp->link, &fabric_qps);
	return 0;
}

static int destroy_qp(struct ib_qp *ib, struct ib_udata *udata)
{
	guard(spinlock_irqsave)(&fabric_lock);
	reset_qp(to_qp(ib));
	list_del(&to_qp(ib)->link);
	fabric_run();
	return 0;
}

static bool attr_is_valid(const struct ib_qp_attr *attr, int mask)
{
	if (mask & IB_QP_PORT && attr->port_num != 1)
		return false;
	if (mask & IB_QP_PKEY_INDEX && attr->pkey_index >= FABRIC_PKEYS)
		return false;
	if (mask & IB_QP_PATH_MTU && ib_mtu_enum_to_int(attr->path_mtu) < 0)
		return false;
	if (mask & IB_QP_TIMEOUT && attr->timeout > 31)
		return false;
	return !(mask & IB_QP_AV) || attr->ah_attr.type == RDMA_AH_ATTR_TYPE_IB;
}

static int modify_qp(struct ib_qp *ib, struct ib_qp_attr *attr, int mask, struct ib_udata *udata)
{
	struct fabric_qp *qp = to_qp(ib);
	enum ib_qp_state next;

	guard(spinlock_irqsave)(&fabric_lock);
	next = mask & IB_QP_STATE ? attr->qp_state : qp->state;
	if (next > IB_QPS_ERR || !ib_modify_qp_is_ok(qp->state, next, ib->qp_type, mask) ||
	    !attr_is_valid(attr, mask))
		return -EINVAL;

	if (mask & IB_QP_PKEY_INDEX)
		qp->pkey_index = attr->pkey_index;
	if (mask & IB_QP_QKEY)
		qp->qkey = attr->qkey;
	if (mask & IB_QP_AV)
		qp->av = attr->ah_attr;
	if (mask & IB_QP_DEST_QPN)
		qp->dest_qp = attr->dest_qp_num;
	if (mask & IB_QP_SQ_PSN)
		qp->sq.psn = attr->sq_psn;
	if (mask & IB_QP_RQ_PSN)
		qp->rq.psn = attr->rq_psn;

	if (next == IB_QPS_RESET)
		reset_qp(qp);
	else if (next == IB_QPS_ERR)
		fabric_qp_fail(qp);
	qp->state = next;
	fabric_run();
	return 0;
}

static int query_qp(struct ib_qp *ib, struct ib_qp_attr *attr, int mask,
		    struct ib_qp_init_attr *init)
{
	guard(spinlock_irqsave)(&fabric_lock);
	attr->qp_state = to_qp(ib)->state;
	attr->cur_qp_state = attr->qp_state;
	return 0;
}

static struct fabric_request *enqueue(struct fabric_qp *qp, struct fabric_queue *queue, u64 wr_id,
				      const struct ib_sge *sge, int num_sge)
{
	struct fabric_request *request;

	if (num_sge < 0 || num_sge > FABRIC_MAX_SGE)
		return ERR_PTR(-EINVAL);
	for (int i = 0; i < num_sge; i++)
		if (sge[i].lkey != FABRIC_LKEY)
			return ERR_PTR(-EINVAL);
	if (queue->count == queue->depth)
		return ERR_PTR(-ENOMEM);
	request = kzalloc_obj(*request, GFP_ATOMIC);
	if (!request)
		return ERR_PTR(-ENOMEM);

	request->wc.wr_id = wr_id;
	request->wc.qp = &qp->ib;
	request->num_sge = num_sge;
	for (int i = 0; i < num_sge; i++)
		request->sge[i] = sge[i];
	list_add_tail(&request->link, &queue->requests);
	queue->count++;
	return request;
}

static void make_header(struct fabric_qp *qp, const struct ib_send_wr *wr,
			struct fabric_header *header)
{
	struct fabric_adapter *adapter = to_adapter(qp->ib.device);
	const struct rdma_ah_attr *av = &qp->av;

	header->src_qp = qp->ib.qp_num;
	header->dest_qp = qp->dest_qp;
	header->pkey_index = qp->pkey_index;
	header->with_imm = wr->opcode == IB_WR_SEND_WITH_IMM;
	header->imm = wr->ex.imm_data;
	if (qp->ib.qp_type != IB_QPT_RC) {
		const struct ib_ud_wr *ud = ud_wr(wr);

		av = &to_ah(ud->ah)->attr;
		header->dest_qp = ud->remote_qpn;
		header->qkey = ud->remote_qkey & OWN_QKEY ? qp->qkey : ud->remote_qkey;
		if (qp->ib.qp_type == IB_QPT_GSI)
			header->pkey_index = ud->pkey_index;
	}

	header->slid = adapter->lid | (av->ib.src_path_bits & FABRIC_PATH_BITS);
	header->dlid = av->ib.dlid;
	header->sl = av->sl;
	header->global = av->ah_flags & IB_AH_GRH;
	if (!header->global) {
		/* A receiver must not trust these bytes of its buffer. */
		memset(&header->grh, 0xa5, sizeof(header->grh));
		return;
	}
	header->grh = (struct ib_grh) {
		.version_tclass_flow = cpu_to_be32(6 << 28 | av->grh.traffic_class << 20 |
						   av->grh.flow_label),
		.next_hdr = GRH_NEXT_HEADER,
		.hop_limit = av->grh.hop_limit,
		.sgid = adapter->gids[av->grh.sgid_index],
		.dgid = av->grh.dgid,
	};
}

/* In the error state any request is taken, and flushed. */
static int post_one_send(struct fabric_qp *qp, const struct ib_send_wr *wr)
{
	bool is_send = wr->opcode == IB_WR_SEND || wr->opcode == IB_WR_SEND_WITH_IMM;
	struct fabric_request *request;

	if (qp->state != IB_QPS_ERR && (qp->state != IB_QPS_RTS || !is_send))
		return -EINVAL;
	request = enqueue(qp, &qp->sq, wr->wr_id, wr->sg_list, wr->num_sge);
	if (IS_ERR(request))
		return PTR_ERR(request);
	request->wc.opcode = IB_WC_SEND;
	request->signalled = qp->signal_all || wr->send_flags & IB_SEND_SIGNALED;
	if (qp->state == IB_QPS_ERR) {
		fabric_qp_fail(qp);
		return 0;
	}
	make_header(qp, wr, &request->header);
	fabric_run();
	return 0;
}

static int post_one_recv(struct fabric_qp *qp, const struct ib_recv_wr *wr)
{
	struct fabric_request *request;

	if (qp->state == IB_QPS_RESET)
		return -EINVAL;
	request = enqueue(qp, &qp->rq, wr->wr_id, wr->sg_list, wr->num_sge);
	if (IS_ERR(request))
		return PTR_ERR(request);
	request->wc.opcode = IB_WC_RECV;
	request->signalled = true;
	if (qp->state == IB_QPS_ERR)
		fabric_qp_fail(qp);
	fabric_run();
	return 0;
}

static int post_send(struct ib_qp *ib, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	int err = 0;

	guard(spinlock_irqsave)(&fabric_lock);
	for (; wr && !err; wr = wr->next) {
		err = post_one_send(to_qp(ib), wr);
		if (err)
			*bad = wr;
	}
	return err;
}

static int post_recv(struct ib_qp *ib, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	int err = 0;

	guard(spinlock_irqsave)(&fabric_lock);
	for (; wr && !err; wr = wr->next) {
		err = post_one_recv(to_qp(ib), wr);
		if (err)
			*bad = wr;
	}
	return err;
}

const struct ib_device_ops fabric_qp_ops = {
	.create_qp = create_qp,
	.destroy_qp = destroy_qp,
	.modify_qp = modify_qp,
	.post_recv = post_recv,
	.post_send = post_send,
	.query_qp = query_qp,

	INIT_RDMA_OBJ_SIZE(ib_qp, fabric_qp, ib),
};
