// SPDX-License-Identifier: GPL-2.0
/*
 * The device "instant", whose requests succeed as they are posted and move nothing. It leaves
 * the cost of a consumer and of ib_core, and that of a lock on each queue, as drivers have.
 *
 * It does coherent DMA. Its ports are InfiniBand's, each with one GID. Its completion queues
 * raise no interrupt.
 */

#include "device.h"

#define CQ_SIZE 64

struct instant {
	struct ib_device ib;
};

struct instant_cq {
	struct ib_cq ib;
	spinlock_t lock; /* Protects the rest. */
	unsigned int head, tail;
	struct ib_cqe *ring[CQ_SIZE];
	struct ib_qp *qp;
};

static struct instant *instant;
static struct device *dma_device;

static int query_device(struct ib_device *ib, struct ib_device_attr *attr, struct ib_udata *udata)
{
	*attr = (struct ib_device_attr){
		.device_cap_flags = IB_DEVICE_MEM_MGT_EXTENSIONS,
		.kernel_cap_flags = IBK_LOCAL_DMA_LKEY,
		.max_qp_wr = CQ_SIZE, .max_cqe = CQ_SIZE, .max_mr = CQ_SIZE, .max_pkeys = 1,
		.max_send_sge = 8, .max_recv_sge = 8, .max_sge_rd = 8,
		.max_fast_reg_page_list_len = 8,
	};
	return 0;
}

static int query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	attr->state = IB_PORT_ACTIVE;
	attr->gid_tbl_len = 1;
	attr->pkey_tbl_len = 1;
	return 0;
}

static int get_port_immutable(struct ib_device *ib, u32 port, struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = 1;
	immutable->pkey_tbl_len = 1;
	immutable->core_cap_flags = RDMA_CORE_CAP_PROT_IB;
	return 0;
}

static int query_gid(struct ib_device *ib, u32 port, int index, union ib_gid *gid)
{
	*gid = skeleton_gid(port);
	return 0;
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	static atomic_t number = ATOMIC_INIT(1);

	qp->qp_num = atomic_inc_return(&number);
	container_of(attr->send_cq, struct instant_cq, ib)->qp = qp;
	return attr->send_cq == attr->recv_cq ? 0 : -EINVAL;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad)
{
	struct instant_cq *cq = container_of(qp->send_cq, struct instant_cq, ib);

	guard(spinlock_irqsave)(&cq->lock);
	for (; wr; wr = wr->next)
		if (wr->send_flags & IB_SEND_SIGNALED)
			cq->ring[cq->tail++ % CQ_SIZE] = wr->wr_cqe;
	return 0;
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	struct instant_cq *cq = container_of(qp->recv_cq, struct instant_cq, ib);

	guard(spinlock_irqsave)(&cq->lock);
	for (; wr; wr = wr->next)
		cq->ring[cq->tail++ % CQ_SIZE] = wr->wr_cqe;
	return 0;
}

static int create_cq(struct ib_cq *cq, const struct ib_cq_init_attr *attr,
		     struct uverbs_attr_bundle *attrs)
{
	spin_lock_init(&container_of(cq, struct instant_cq, ib)->lock);
	return 0;
}

/* The verbs leave it to the consumer to know which request a completion ends. */
static int poll_cq(struct ib_cq *ib, int entries, struct ib_wc *wc)
{
	struct instant_cq *cq = container_of(ib, struct instant_cq, ib);
	int count = 0;

	guard(spinlock_irqsave)(&cq->lock);
	for (; count < entries && cq->head != cq->tail; count++, wc++) {
		wc->wr_cqe = cq->ring[cq->head++ % CQ_SIZE];
		wc->status = IB_WC_SUCCESS;
		wc->opcode = IB_WC_RECV;
		wc->byte_len = 64;
		wc->wc_flags = 0;
		wc->qp = cq->qp;
	}
	return count;
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	static atomic_t number;
	struct ib_mr *mr = kzalloc(sizeof(*mr), GFP_KERNEL);

	if (!mr)
		return ERR_PTR(-ENOMEM);
	mr->rkey = atomic_inc_return(&number) << 8;
	mr->lkey = mr->rkey;
	return mr;
}

static int set_page(struct ib_mr *mr, u64 address)
{
	return 0;
}

static int map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int entries, unsigned int *offset)
{
	return ib_sg_to_pages(mr, sg, entries, offset, set_page);
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	kfree(mr);
	return 0;
}

static const struct ib_device_ops operations = {
	.alloc_mr = alloc_mr,
	.create_cq = create_cq,
	.create_qp = create_qp,
	.dereg_mr = dereg_mr,
	.get_port_immutable = get_port_immutable,
	.map_mr_sg = map_mr_sg,
	.poll_cq = poll_cq,
	.post_recv = post_recv,
	.post_send = post_send,
	.query_device = query_device,
	.query_gid = query_gid,
	.query_port = query_port,

	INIT_RDMA_OBJ_SIZE(ib_cq, instant_cq, ib),
};

static void unplug(void)
{
	if (!instant)
		return;
	ib_unregister_device(&instant->ib);
	ib_dealloc_device(&instant->ib);
	instant = NULL;
}

static int plug(const char *text, const struct kernel_param *param)
{
	unsigned int ports;
	int err;

	if (!dma_device || kstrtouint(text, 10, &ports))
		return -EINVAL;
	unplug();
	if (!ports)
		return 0;
	instant = ib_alloc_device(instant, ib);
	if (!instant)
		return -ENOMEM;
	ib_set_device_ops(&instant->ib, &operations);
	skeleton_init(&instant->ib, ports, 0);
	err = ib_register_device(&instant->ib, "instant", dma_device);
	if (err)
		ib_dealloc_device(&no_free_ptr(instant)->ib);
	return err;
}
module_param_call(ports, plug, NULL, NULL, 0200);
MODULE_PARM_DESC(ports, "Write to it to have a device with so many ports, or none");

static int __init instant_init(void)
{
	static struct device_dma_parameters parameters;
	struct device *device = root_device_register(KBUILD_MODNAME);

	if (IS_ERR(device))
		return PTR_ERR(device);
	device->dma_parms = &parameters;
	device->coherent_dma_mask = DMA_BIT_MASK(64);
	device->dma_mask = &device->coherent_dma_mask;
	dma_device = device;
	return 0;
}
module_init(instant_init);

static void __exit instant_exit(void)
{
	unplug();
	root_device_unregister(dma_device);
}
module_exit(instant_exit);

MODULE_DESCRIPTION("An RDMA device that completes each request at once");
MODULE_LICENSE("GPL");
