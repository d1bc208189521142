// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_verbs.h>

bool rdma_rs_helper_is_kverbs_provider(const struct ib_device *device)
{
	return device->kverbs_provider;
}

enum rdma_ah_attr_type rdma_rs_helper_rdma_ah_find_type(struct ib_device *device, u32 port)
{
	return rdma_ah_find_type(device, port);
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

struct ib_srq *rdma_rs_helper_ib_create_srq(struct ib_pd *pd, struct ib_srq_init_attr *attr)
{
	return ib_create_srq(pd, attr);
}

/* Returns 0 if the port has no netdev. */
unsigned int rdma_rs_helper_ib_port_netdev_mtu(struct ib_device *device, u32 port)
{
	struct net_device *netdev;

	guard(rcu)();
	netdev = rcu_dereference(device->port_data[port].netdev);
	return netdev ? READ_ONCE(netdev->mtu) : 0;
}

unsigned int rdma_rs_helper_num_online_cpus(void)
{
	return num_online_cpus();
}

void rdma_rs_helper_rcu_wait_expedited(void)
{
	synchronize_rcu_expedited();
}
