// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the true reference count of a netdev.
 *
 * watch NAME	Takes the netdev's present count for its normal one.
 * inflate N	Raises it by N, much faster than a consumer could.
 * excess	Prints how far the count is above normal.
 *
 * Unloading releases the excess, so that a netdev that was leaked can go.
 */
#include <linux/netdevice.h>

#include "../harness/control.h"

static struct net_device *watched;
static int normal, inflated;

static int command(int argc, char **argv, struct seq_buf *reply)
{
	int count;

	if (argc == 2 && !strcmp(argv[0], "watch") && !watched) {
		watched = dev_get_by_name(&init_net, argv[1]);
		if (!watched)
			return -ENODEV;
		normal = netdev_refcnt_read(watched);
		return 0;
	}
	if (!watched)
		return -EINVAL;
	if (argc == 2 && !strcmp(argv[0], "inflate") && !kstrtoint(argv[1], 0, &count)) {
		for (; count > 0; count--, inflated++)
			__dev_hold(watched);
		return 0;
	}
	if (strcmp(argv[0], "excess"))
		return -EINVAL;
	seq_buf_printf(reply, "%d\n", netdev_refcnt_read(watched) - normal);
	return 0;
}

static int __init netdev_count_init(void)
{
	control_create(command);
	return 0;
}
module_init(netdev_count_init);

static void __exit netdev_count_exit(void)
{
	control_remove();
	if (!watched)
		return;
	while (inflated--)
		__dev_put(watched);
	for (int excess = netdev_refcnt_read(watched) - normal; excess > 0; excess--)
		dev_put(watched);
	dev_put(watched);
}
module_exit(netdev_count_exit);

MODULE_DESCRIPTION("Reads and mends the reference count of a netdev");
MODULE_LICENSE("GPL");
