// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_addr.h>
#include <rdma/ib_verbs.h>

bool rdma_rs_helper_is_kverbs_provider(const struct ib_device *device)
{
	return device->kverbs_provider;
}

enum rdma_ah_attr_type rdma_rs_helper_rdma_ah_find_type(struct ib_device *device, u32 port)
{
	return rdma_ah_find_type(device, port);
}

void rdma_rs_helper_rdma_gid2ip(struct sockaddr_storage *out, const union ib_gid *gid)
{
	rdma_gid2ip((struct sockaddr *)out, gid);
}

void rdma_rs_helper_rdma_destroy_ah(struct ib_ah *ah, u32 flags)
{
	rdma_destroy_ah(ah, flags);
}

void rdma_rs_helper_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

struct work_struct *rdma_rs_helper_ib_cq_work(struct ib_cq *cq)
{
	return &cq->work;
}

struct irq_poll *rdma_rs_helper_ib_cq_irq_poll(struct ib_cq *cq)
{
	return &cq->iop;
}

bool rdma_rs_helper_ib_cq_queue_work(struct ib_cq *cq)
{
	return queue_work(cq->comp_wq, &cq->work);
}

void rdma_rs_helper_softirqs_off(void)
{
	local_bh_disable();
}

void rdma_rs_helper_softirqs_on(void)
{
	local_bh_enable();
}

int rdma_rs_helper_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr)
{
	return ib_post_send(qp, wr, NULL);
}

int rdma_rs_helper_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr)
{
	return ib_post_recv(qp, wr, NULL);
}

bool rdma_rs_helper_is_linear_addr(const void *addr)
{
	return virt_addr_valid(addr);
}

u64 rdma_rs_helper_ib_dma_map_single(struct ib_device *device, void *addr, size_t size,
				     enum dma_data_direction direction)
{
	return ib_dma_map_single(device, addr, size, direction);
}

int rdma_rs_helper_ib_dma_mapping_error(struct ib_device *device, u64 addr)
{
	return ib_dma_mapping_error(device, addr);
}

void rdma_rs_helper_ib_dma_unmap_single(struct ib_device *device, u64 addr, size_t size,
					enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, addr, size, direction);
}
