/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The skeleton of a simulated RDMA device.
 *
 * ib_core shows a device to its clients only if it has all of these operations. Each here does
 * nothing or refuses, and a device's own takes its place. Include this from one file of the module.
 */
#ifndef SELFTESTS_DEVICE_H
#define SELFTESTS_DEVICE_H

#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define SUBNET_PREFIX	0xfe80000000000000ULL

#define SKELETON_OP(name, result, ...) static int skeleton_##name(__VA_ARGS__) { return result; }

SKELETON_OP(pd, 0, struct ib_pd *pd, struct ib_udata *udata)
SKELETON_OP(destroy_ah, 0, struct ib_ah *ah, u32 flags)
SKELETON_OP(create_cq, -EOPNOTSUPP, struct ib_cq *cq, const struct ib_cq_init_attr *attr,
	    struct uverbs_attr_bundle *attrs)
SKELETON_OP(destroy_cq, 0, struct ib_cq *cq, struct ib_udata *udata)
SKELETON_OP(poll_cq, 0, struct ib_cq *cq, int entries, struct ib_wc *wc)
SKELETON_OP(req_notify_cq, 0, struct ib_cq *cq, enum ib_cq_notify_flags flags)
SKELETON_OP(create_qp, -EOPNOTSUPP, struct ib_qp *qp, struct ib_qp_init_attr *attr,
	    struct ib_udata *udata)
SKELETON_OP(modify_qp, 0, struct ib_qp *qp, struct ib_qp_attr *attr, int mask,
	    struct ib_udata *udata)
SKELETON_OP(destroy_qp, 0, struct ib_qp *qp, struct ib_udata *udata)
SKELETON_OP(post_send, -EOPNOTSUPP, struct ib_qp *qp, const struct ib_send_wr *wr,
	    const struct ib_send_wr **bad)
SKELETON_OP(post_recv, -EOPNOTSUPP, struct ib_qp *qp, const struct ib_recv_wr *wr,
	    const struct ib_recv_wr **bad)
SKELETON_OP(dereg_mr, -EOPNOTSUPP, struct ib_mr *mr, struct ib_udata *udata)

static struct ib_mr *skeleton_get_dma_mr(struct ib_pd *pd, int access)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static struct ib_mr *skeleton_reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova,
					  int access, struct ib_dmah *dmah, struct ib_udata *udata)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static int skeleton_query_pkey(struct ib_device *ib, u32 port, u16 index, u16 *pkey)
{
	*pkey = 0xffff;
	return index ? -EINVAL : 0;
}

static const struct ib_device_ops skeleton_ops = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_UNKNOWN,

	.alloc_pd = skeleton_pd,
	.create_cq = skeleton_create_cq,
	.create_qp = skeleton_create_qp,
	.dealloc_pd = skeleton_pd,
	.dereg_mr = skeleton_dereg_mr,
	.destroy_ah = skeleton_destroy_ah,
	.destroy_cq = skeleton_destroy_cq,
	.destroy_qp = skeleton_destroy_qp,
	.get_dma_mr = skeleton_get_dma_mr,
	.modify_qp = skeleton_modify_qp,
	.poll_cq = skeleton_poll_cq,
	.post_recv = skeleton_post_recv,
	.post_send = skeleton_post_send,
	.query_pkey = skeleton_query_pkey,
	.reg_user_mr = skeleton_reg_user_mr,
	.req_notify_cq = skeleton_req_notify_cq,

	.size_ib_ah = sizeof(struct ib_ah),
	.size_ib_cq = sizeof(struct ib_cq),
	.size_ib_pd = sizeof(struct ib_pd),
	.size_ib_qp = sizeof(struct ib_qp),
};

/* ib_core keeps the first operation of each kind, so call this after setting the device's own. */
static inline void skeleton_init(struct ib_device *ib, u32 ports, u64 guid)
{
	ib->node_type = RDMA_NODE_IB_CA;
	ib->node_guid = cpu_to_be64(guid);
	ib->phys_port_cnt = ports;
	ib->num_comp_vectors = 1;
	ib_set_device_ops(ib, &skeleton_ops);
	ib_mark_name_assigned_by_user(ib);
}

static inline union ib_gid skeleton_gid(u64 guid)
{
	return (union ib_gid){ .global = { cpu_to_be64(SUBNET_PREFIX), cpu_to_be64(guid) } };
}

#endif /* SELFTESTS_DEVICE_H */
