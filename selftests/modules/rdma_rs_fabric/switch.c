// SPDX-License-Identifier: GPL-2.0
/*
 * The switch: it carries each posted send to the QP that its LID and number name.
 */

#include <rdma/ib_cm.h>
#include <rdma/ibta_vol1_c12.h>

#include "fabric.h"

/* 16 tries of 4.096 us * 2^14 each. */
#define HURRIED_TIMEOUT	14

/* The message in flight, behind room for the GRH that a datagram's receiver gets. */
static struct {
	struct ib_grh grh;
	u8 data[FABRIC_MAX_MESSAGE];
} packet;

static struct fabric_request *oldest(struct fabric_queue *queue)
{
	return list_first_entry(&queue->requests, struct fabric_request, link);
}

static u64 capacity(const struct fabric_request *request)
{
	u64 len = 0;

	for (int i = 0; i < request->num_sge; i++)
		len += request->sge[i].length;
	return len;
}

static void gather(const struct fabric_request *request, u8 *to)
{
	for (int i = 0; i < request->num_sge; i++) {
		memcpy(to, ib_virt_dma_to_ptr(request->sge[i].addr), request->sge[i].length);
		to += request->sge[i].length;
	}
}

static void scatter(const struct fabric_request *request, const u8 *from, u32 len)
{
	for (int i = 0; len; i++) {
		u32 part = min(len, request->sge[i].length);

		memcpy(ib_virt_dma_to_ptr(request->sge[i].addr), from, part);
		from += part;
		len -= part;
	}
}

static bool answers_to(const struct fabric_adapter *adapter, u16 lid)
{
	return !adapter->down && adapter->lid == (lid & ~FABRIC_PATH_BITS);
}

static struct fabric_qp *destination(const struct fabric_header *header)
{
	struct fabric_adapter *adapter;
	struct fabric_qp *qp;

	list_for_each_entry(qp, &fabric_qps, link) {
		adapter = to_adapter(qp->ib.device);
		if (qp->ib.qp_num != header->dest_qp || !answers_to(adapter, header->dlid))
			continue;
		if (header->global && fabric_gid_index(adapter, &header->grh.dgid) < 0)
			return NULL;
		/* The GSI QP is in every partition of its port. */
		if (qp->ib.qp_type != IB_QPT_GSI && qp->pkey_index != header->pkey_index)
			return NULL;
		return qp;
	}
	return NULL;
}

static bool is_receiving(const struct fabric_qp *qp)
{
	return qp->state >= IB_QPS_RTR && qp->state != IB_QPS_ERR;
}

/* Fills qp's oldest receive. If that is too short, qp fails and this returns false. */
static bool receive(struct fabric_qp *qp, const struct fabric_header *header, const void *data,
		    u32 len)
{
	struct fabric_request *request = oldest(&qp->rq);
	struct ib_wc *wc = &request->wc;

	if (len > capacity(request)) {
		fabric_complete(qp, &qp->rq, IB_WC_LOC_LEN_ERR);
		fabric_qp_fail(qp);
		return false;
	}
	scatter(request, data, len);
	wc->byte_len = len;
	wc->src_qp = header->src_qp;
	wc->slid = header->slid;
	wc->dlid_path_bits = header->dlid & FABRIC_PATH_BITS;
	wc->sl = header->sl;
	wc->pkey_index = header->pkey_index;
	wc->port_num = 1;
	wc->ex.imm_data = header->imm;
	if (header->with_imm)
		wc->wc_flags |= IB_WC_WITH_IMM;
	if (header->global && qp->ib.qp_type != IB_QPT_RC)
		wc->wc_flags |= IB_WC_GRH;
	if (qp->ib.qp_type != IB_QPT_GSI)
		fabric_controls.last = *header;
	fabric_complete(qp, &qp->rq, IB_WC_SUCCESS);
	return true;
}

/* Does to a MAD what the tests asked for, and returns whether it goes on. */
static bool meddle(struct fabric_header *header, void *mad)
{
	struct fabric_controls *controls = &fabric_controls;
	const struct ib_mad_hdr *hdr = mad;

	if (header->dlid == FABRIC_SM_LID) {
		swap(header->slid, header->dlid);
		return fabric_sa_answer(mad);
	}
	if (hdr->mgmt_class != IB_MGMT_CLASS_CM)
		return true;
	if (hdr->attr_id == CM_REQ_ATTR_ID && controls->hurry)
		IBA_SET(CM_REQ_LOCAL_CM_RESPONSE_TIMEOUT, (struct cm_req_msg *)mad,
			HURRIED_TIMEOUT);
	if (hdr->attr_id == CM_REP_ATTR_ID && controls->reps_to_lose) {
		controls->reps_to_lose--;
		controls->reps_lost++;
		return false;
	}
	return true;
}

/* A datagram's send succeeds whatever becomes of it. */
static void send_datagram(struct fabric_qp *qp, u32 len)
{
	struct fabric_header header = oldest(&qp->sq)->header;
	struct fabric_qp *peer;

	gather(oldest(&qp->sq), packet.data);
	fabric_complete(qp, &qp->sq, IB_WC_SUCCESS);
	if (to_adapter(qp->ib.device)->down)
		return;
	if (qp->ib.qp_type == IB_QPT_GSI && !meddle(&header, packet.data))
		return;
	peer = destination(&header);
	if (!peer || peer->ib.qp_type == IB_QPT_RC || !is_receiving(peer) ||
	    peer->qkey != header.qkey || !peer->rq.count)
		return;
	packet.grh = header.grh;
	receive(peer, &header, &packet, sizeof(packet.grh) + len);
}

/* Whether peer expects qp's next message, and its acknowledgment would get back. */
static bool is_connected(const struct fabric_qp *qp, const struct fabric_qp *peer)
{
	return peer->ib.qp_type == IB_QPT_RC && is_receiving(peer) && peer->rq.psn == qp->sq.psn &&
	       peer->dest_qp == qp->ib.qp_num &&
	       answers_to(to_adapter(qp->ib.device), peer->av.ib.dlid);
}

static void fail_send(struct fabric_qp *qp, enum ib_wc_status status)
{
	fabric_complete(qp, &qp->sq, status);
	fabric_qp_fail(qp);
}

/* Returns false if the message has to wait for its peer, which it does without a limit. */
static bool send_reliably(struct fabric_qp *qp, u32 len)
{
	struct fabric_request *request = oldest(&qp->sq);
	struct fabric_header header = request->header;
	struct fabric_qp *peer = destination(&header);

	if (peer && peer->state == IB_QPS_INIT)
		return false;
	if (!peer || !is_connected(qp, peer)) {
		fail_send(qp, IB_WC_RETRY_EXC_ERR);
		return true;
	}
	if (!peer->rq.count)
		return false;

	gather(request, packet.data);
	qp->sq.psn++;
	peer->rq.psn++;
	if (receive(peer, &header, packet.data, len))
		fabric_complete(qp, &qp->sq, IB_WC_SUCCESS);
	else if (qp != peer)
		fail_send(qp, IB_WC_REM_INV_REQ_ERR);
	return true;
}

static bool send_oldest(struct fabric_qp *qp)
{
	u64 len = capacity(oldest(&qp->sq));

	if (len > FABRIC_MAX_MESSAGE)
		fail_send(qp, IB_WC_LOC_LEN_ERR);
	else if (qp->ib.qp_type != IB_QPT_RC)
		send_datagram(qp, len);
	else
		return send_reliably(qp, len);
	return true;
}

/* Carries every send that can go. Call it after any change that a send may wait for. */
void fabric_run(void)
{
	struct fabric_qp *qp;
	bool moved;

	lockdep_assert_held(&fabric_lock);
	do {
		moved = false;
		list_for_each_entry(qp, &fabric_qps, link)
			if (qp->sq.count && send_oldest(qp))
				moved = true;
	} while (moved);
}
