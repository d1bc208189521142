// SPDX-License-Identifier: GPL-2.0

#include <rdma/ib_verbs.h>

bool rdma_rs_helper_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

unsigned int rdma_rs_helper_ib_device_refcount(const struct ib_device *device)
{
	return refcount_read(&device->refcount);
}

int rdma_rs_helper_ibdev_to_node(struct ib_device *device)
{
	return ibdev_to_node(device);
}

void rdma_rs_helper_ib_device_hold_memory(struct ib_device *device)
{
	get_device(&device->dev);
}

void rdma_rs_helper_ib_device_release_memory(struct ib_device *device)
{
	put_device(&device->dev);
}

/* Whether `rdma link` shows @dev beside the port. */
bool rdma_rs_helper_ib_port_is_on(struct ib_device *device, u32 port, const struct net_device *dev)
{
	struct net_device *own = ib_device_get_netdev(device, port);

	dev_put(own);
	return own == dev;
}
