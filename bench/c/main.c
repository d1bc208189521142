// SPDX-License-Identifier: GPL-2.0
/*
 * A consumer that uses only ib_core and rdma_cm. It has the commands of ../rust/consumer.rs.
 */

#include <linux/inet.h>

#include "consumer.h"
#include "control.h"

static DEFINE_MUTEX(lock);
static struct ib_device *instant;

static int add_device(struct ib_device *device)
{
	if (strcmp(dev_name(&device->dev), "instant"))
		return -EOPNOTSUPP;
	guard(mutex)(&lock);
	instant = device;
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	guard(mutex)(&lock);
	instant = NULL;
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	struct sockaddr_storage address;
	unsigned int count;
	s64 time;

	guard(mutex)(&lock);
	if (!strcmp(argv[0], "close")) {
		close_connections();
		return 0;
	}
	if (argc != 3 || kstrtouint(argv[2], 10, &count))
		return -EINVAL;
	if (!strcmp(argv[0], "open"))
		return inet_pton_with_scope(&init_net, AF_UNSPEC, argv[1], "0", &address) ?:
		       open_connections((struct sockaddr *)&address, count);
	if (strcmp(argv[0], "time"))
		return -EINVAL;
	time = instant ? time_requests(instant, argv[1], count) : -ENODEV;
	seq_buf_printf(reply, "%lld\n", time);
	return min(time, 0);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init consumer_init(void)
{
	int err = ib_register_client(&client);

	if (!err)
		control_create(command);
	return err;
}
module_init(consumer_init);

static void __exit consumer_exit(void)
{
	control_remove();
	close_connections();
	ib_unregister_client(&client);
}
module_exit(consumer_exit);

MODULE_DESCRIPTION("The benchmark's consumer in C");
MODULE_LICENSE("GPL");
