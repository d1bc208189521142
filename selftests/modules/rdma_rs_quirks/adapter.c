// SPDX-License-Identifier: GPL-2.0
/*
 * Puts the layer on rxe devices as they are registered.
 *
 * ib_register_device() adds a device to its class before it tells any client.
 * So at that moment nothing is mapped or allocated, not even by ib_mad.
 */

#include <linux/module.h>

#include "quirks.h"

static char *prefix = "";
module_param(prefix, charp, 0444);
MODULE_PARM_DESC(prefix, "Take only the new rxe devices whose names start so");

/* By device index. The lock keeps an adapter from going during a command. */
static DEFINE_XARRAY(adapters);
DEFINE_MUTEX(adapters_lock);

atomic_t complaints;

static bool adopting;

struct adapter *to_adapter(struct ib_device *ibdev)
{
	return xa_load(&adapters, ibdev->index);
}

struct adapter *find_adapter(const char *name)
{
	struct adapter *adapter;
	unsigned long index;

	lockdep_assert_held(&adapters_lock);
	xa_for_each(&adapters, index, adapter)
		if (!strcmp(dev_name(&adapter->ibdev->dev), name))
			return adapter;
	return NULL;
}

/* Reports a call on which the real driver would warn, crash or corrupt memory. */
void complain(struct adapter *adapter, const char *what)
{
	atomic_inc(&complaints);
	dev_err_ratelimited(&adapter->ibdev->dev, "complaint: %s\n", what);
}

static int adopt(struct device *dev)
{
	struct ib_device *ibdev = rdma_device_to_ibdev(dev);
	struct adapter *adapter;

	/* The class also has a stand-in for each device in each other namespace. */
	if (!READ_ONCE(adopting) || dev != &ibdev->dev ||
	    ibdev->ops.driver_id != RDMA_DRIVER_RXE || !strstarts(dev_name(dev), prefix) ||
	    !try_module_get(THIS_MODULE))
		return 0;

	adapter = kzalloc_obj(*adapter, GFP_KERNEL | __GFP_NOFAIL);
	adapter->ibdev = ibdev;
	adapter->rxe = kmemdup(&ibdev->ops, sizeof(ibdev->ops), GFP_KERNEL | __GFP_NOFAIL);
	mutex_init(&adapter->lock);
	INIT_LIST_HEAD(&adapter->qps);

	ibdev->dma_device = dma_device_for(dev_name(dev));
	wrap_cq_ops(ibdev);
	wrap_mr_ops(ibdev);
	wrap_qp_ops(ibdev);
	wrap_post_ops(ibdev);
	wrap_srq_ops(ibdev);
	xa_store(&adapters, ibdev->index, adapter, GFP_KERNEL | __GFP_NOFAIL);
	dev_info(dev, "does DMA now\n");
	return 0;
}

/* Every client has let go of the device by now. */
static void abandon(struct device *dev)
{
	struct ib_device *ibdev = rdma_device_to_ibdev(dev);
	struct adapter *adapter;

	if (dev != &ibdev->dev)
		return;
	scoped_guard(mutex, &adapters_lock)
		adapter = xa_erase(&adapters, ibdev->index);
	if (!adapter)
		return;
	WARN_ON(!list_empty(&adapter->qps));
	kfree(adapter->rxe);
	kfree(adapter);
	/* Unregistering the interface waits for this function to return. */
	module_put(THIS_MODULE);
}

static struct class_interface interface = {
	.add_dev = adopt,
	.remove_dev = abandon,
};

/* Returns a reference to any RDMA device's, in a test that has one network namespace. */
struct device *find_device(const char *name)
{
	return class_find_device_by_name(interface.class, name);
}

/* ib_core does not export its class, but gives it to every device. */
static const struct class *infiniband_class(void)
{
	struct blank { struct ib_device ibdev; } *blank = ib_alloc_device(blank, ibdev);
	const struct class *class;

	if (!blank)
		return NULL;
	class = blank->ibdev.dev.class;
	ib_dealloc_device(&blank->ibdev);
	return class;
}

static int __init quirks_init(void)
{
	int err;

	interface.class = infiniband_class();
	if (!interface.class)
		return -ENOMEM;
	err = create_dma_devices();
	if (err)
		return err;

	/* This also presents the devices that exist, for which it is too late. */
	err = class_interface_register(&interface);
	if (err) {
		destroy_dma_devices();
		return err;
	}
	WRITE_ONCE(adopting, true);
	commands_init();
	return 0;
}

static void __exit quirks_exit(void)
{
	commands_exit();
	spy_on(NULL);
	class_interface_unregister(&interface);
	destroy_dma_devices();
	WARN(atomic_read(&complaints), "no test has collected the adapters' complaints\n");
}

module_init(quirks_init);
module_exit(quirks_exit);
MODULE_DESCRIPTION("Gives rxe devices real DMA and the habits of real adapters");
MODULE_LICENSE("GPL");
