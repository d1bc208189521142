// SPDX-License-Identifier: GPL-2.0
/*
 * A write to the debugfs file rdma_rs_settle returns once ib_core has applied
 * every earlier address and link change to its GID tables.
 *
 * ib_core applies them from an ordered workqueue that it does not export. Each
 * item holds its netdev until it is done, so an event on a netdev that nobody
 * else uses marks the end of the queue.
 */

#include <linux/debugfs.h>
#include <linux/delay.h>
#include <linux/if_arp.h>
#include <linux/module.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_verbs.h>

static struct net_device *marker;
static int idle_refs;
static struct dentry *settle_file;
static DEFINE_MUTEX(settle_lock);

static ssize_t settle_write(struct file *file, const char __user *from,
			    size_t len, loff_t *pos)
{
	unsigned long deadline = jiffies + 120 * HZ;

	guard(mutex)(&settle_lock);

	/* ib_core looks only at Ethernet devices. */
	rtnl_lock();
	marker->type = ARPHRD_ETHER;
	call_netdevice_notifiers(NETDEV_BONDING_FAILOVER, marker);
	marker->type = ARPHRD_VOID;
	rtnl_unlock();

	while (netdev_refcnt_read(marker) > idle_refs) {
		if (time_after(jiffies, deadline))
			return -ETIMEDOUT;
		usleep_range(200, 400);
	}
	flush_workqueue(ib_wq);
	return len;
}

static const struct file_operations settle_fops = {
	.owner = THIS_MODULE,
	.write = settle_write,
};

static void marker_setup(struct net_device *ndev)
{
	static const struct net_device_ops ops;

	ndev->netdev_ops = &ops;
	ndev->type = ARPHRD_VOID;
	ndev->needs_free_netdev = true;
}

static int __init settle_init(void)
{
	int err;

	marker = alloc_netdev(0, "settle%d", NET_NAME_ENUM, marker_setup);
	if (!marker)
		return -ENOMEM;
	err = register_netdev(marker);
	if (err) {
		free_netdev(marker);
		return err;
	}
	idle_refs = netdev_refcnt_read(marker);
	settle_file = debugfs_create_file(KBUILD_MODNAME, 0200, NULL, NULL, &settle_fops);
	return 0;
}

static void __exit settle_exit(void)
{
	debugfs_remove(settle_file);
	unregister_netdev(marker);
}

module_init(settle_init);
module_exit(settle_exit);
MODULE_DESCRIPTION("Waits until ib_core's GID tables are up to date");
MODULE_LICENSE("GPL");
