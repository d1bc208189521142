// SPDX-License-Identifier: GPL-2.0
/*
 * A consumer that gets DMA wrong, to show that the adapter lets it be seen. It
 * sends a datagram to itself, and fails with EBADMSG if other bytes arrive.
 *
 *   none            it makes no mistake
 *   no_map          it posts virtual addresses
 *   no_device_sync  it fills the message after mapping it
 *   no_cpu_sync     it reads the receive buffer while the device has it
 *   no_unmap        it leaves the mapping, until the next such command
 */

#include <linux/iopoll.h>
#include <rdma/ib_cache.h>

#include "quirks.h"

enum mistake { NONE, NO_MAP, NO_DEVICE_SYNC, NO_CPU_SYNC, NO_UNMAP };

static const char * const mistakes[] = {
	"none", "no_map", "no_device_sync", "no_cpu_sync", "no_unmap",
};

#define QKEY	1
#define LEN	64

struct buffers {
	u8 message[LEN];
	struct ib_grh header;
	u8 received[LEN];
};

/* The one mapping that there is at a time. adapters_lock protects it. */
static struct buffers *buffers;
static u64 buffers_addr;

static void unmap(struct ib_device *ibdev)
{
	if (!buffers)
		return;
	ib_dma_unmap_single(ibdev, buffers_addr, sizeof(*buffers), DMA_BIDIRECTIONAL);
	kfree(buffers);
	buffers = NULL;
}

static int start(struct ib_qp *qp)
{
	struct ib_qp_attr init = { .qp_state = IB_QPS_INIT, .port_num = 1, .qkey = QKEY };
	struct ib_qp_attr rtr = { .qp_state = IB_QPS_RTR };
	struct ib_qp_attr rts = { .qp_state = IB_QPS_RTS };

	return ib_modify_qp(qp, &init, IB_QP_STATE | IB_QP_PORT | IB_QP_PKEY_INDEX | IB_QP_QKEY) ?:
	       ib_modify_qp(qp, &rtr, IB_QP_STATE) ?:
	       ib_modify_qp(qp, &rts, IB_QP_STATE | IB_QP_SQ_PSN);
}

/* Leads from the first GID of an address, after the default one, back to it. */
static struct ib_ah *create_loop(struct ib_pd *pd)
{
	const struct ib_gid_attr *sgid = rdma_get_gid_attr(pd->device, 1, 1);
	struct rdma_ah_attr attr = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1 };
	union ib_gid gid;
	struct ib_ah *ah;

	if (IS_ERR(sgid))
		return ERR_CAST(sgid);
	gid = sgid->gid;
	rdma_move_grh_sgid_attr(&attr, &gid, 0, 1, 0, sgid);
	rdma_read_gid_l2_fields(sgid, NULL, attr.roce.dmac);
	ah = rdma_create_ah(pd, &attr, RDMA_CREATE_AH_SLEEPABLE);
	rdma_destroy_ah_attr(&attr);
	return ah;
}

static int transfer(struct ib_qp *qp, struct ib_ah *ah, u64 addr)
{
	struct ib_sge out = { addr, LEN, qp->pd->local_dma_lkey };
	struct ib_sge in = { addr + LEN, sizeof(struct ib_grh) + LEN, out.lkey };
	struct ib_ud_wr send = {
		.wr = { .sg_list = &out, .num_sge = 1, .opcode = IB_WR_SEND },
		.ah = ah, .remote_qpn = qp->qp_num, .remote_qkey = QKEY,
	};
	struct ib_recv_wr recv = { .sg_list = &in, .num_sge = 1 };
	struct ib_wc wc;
	int err, count;

	err = ib_post_recv(qp, &recv, NULL) ?: ib_post_send(qp, &send.wr, NULL);
	/* The send is not signalled. */
	err = err ?: read_poll_timeout(ib_poll_cq, count, count, USEC_PER_MSEC, 20 * USEC_PER_SEC,
				       false, qp->recv_cq, 1, &wc);
	return err ?: wc.status == IB_WC_SUCCESS ? 0 : -EIO;
}

static int exchange(struct ib_qp *qp, struct ib_ah *ah, enum mistake mistake)
{
	struct ib_device *ibdev = qp->device;
	u64 addr;
	int err;

	unmap(ibdev);
	buffers = kzalloc_obj(*buffers);
	if (!buffers)
		return -ENOMEM;
	addr = ib_dma_map_single(ibdev, buffers, sizeof(*buffers), DMA_BIDIRECTIONAL);
	if (ib_dma_mapping_error(ibdev, addr)) {
		kfree(buffers);
		buffers = NULL;
		return -ENOMEM;
	}
	buffers_addr = addr;

	memset(buffers->message, 'm', LEN);
	if (mistake != NO_DEVICE_SYNC)
		ib_dma_sync_single_for_device(ibdev, addr, sizeof(*buffers), DMA_BIDIRECTIONAL);
	err = transfer(qp, ah, mistake == NO_MAP ? (uintptr_t)buffers : addr);
	if (mistake != NO_CPU_SYNC && mistake != NO_MAP)
		ib_dma_sync_single_for_cpu(ibdev, addr, sizeof(*buffers), DMA_BIDIRECTIONAL);
	if (!err && memchr_inv(buffers->received, 'm', LEN))
		err = -EBADMSG;

	if (mistake != NO_UNMAP)
		unmap(ibdev);
	return err;
}

static int exchange_in(struct ib_pd *pd, struct ib_cq *cq, enum mistake mistake)
{
	struct ib_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.qp_type = IB_QPT_UD,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ib_ah *ah = create_loop(pd);
	struct ib_qp *qp;
	int err;

	if (IS_ERR(ah))
		return PTR_ERR(ah);
	qp = ib_create_qp(pd, &attr);
	err = PTR_ERR_OR_ZERO(qp);
	if (!err) {
		err = start(qp) ?: exchange(qp, ah, mistake);
		ib_destroy_qp(qp);
	}
	rdma_destroy_ah(ah, RDMA_DESTROY_AH_SLEEPABLE);
	return err;
}

int make_mistake(struct ib_device *ibdev, const char *which)
{
	int mistake = match_string(mistakes, ARRAY_SIZE(mistakes), which);
	struct ib_pd *pd;
	struct ib_cq *cq;
	int err;

	if (mistake < 0)
		return mistake;
	pd = ib_alloc_pd(ibdev, 0);
	if (IS_ERR(pd))
		return PTR_ERR(pd);
	cq = ib_alloc_cq(ibdev, NULL, 2, 0, IB_POLL_DIRECT);
	err = PTR_ERR_OR_ZERO(cq);
	if (!err) {
		err = exchange_in(pd, cq, mistake);
		ib_free_cq(cq);
	}
	ib_dealloc_pd(pd);
	return err;
}
