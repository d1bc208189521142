// SPDX-License-Identifier: GPL-2.0
/*
 * Gives each C entry point and its twin in the kernel the same arguments, good
 * and bad, and compares what comes back.
 *
 * The entry points are looked up at run time, so that this module can be loaded
 * first. Its client then meets each device before rdma_cm_rs has added it, and
 * again after rdma_cm_rs has removed it, and checks the GID calls both times.
 *
 *   attach            look the entry points up; rdma_cm_rs must be loaded
 *   gids DEV          check the GID and address attribute calls
 *   ids ADDRESS       check ids that are unbound, bound and listening
 *   listen PORT       check each request on PORT, until the module unloads
 *   report            print how many checks held and failed since the last report
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/inet.h>
#include <rdma_cm_rs.h>

#include "../harness/control.h"
#include "twins.h"

#define GET(name)								\
	do {									\
		kernels.name = rdma_##name;					\
		ours.name = symbol_get(rdma_rs_##name);				\
		found &= !!ours.name;						\
	} while (0)

#define PUT(name)								\
	do {									\
		if (ours.name)							\
			symbol_put(rdma_rs_##name);				\
	} while (0)

struct calls kernels;
struct calls ours;

static bool attached;
static atomic_t held, failed;
static struct rdma_cm_id *listener;

/* The devices that our client has, each under its index. */
static DEFINE_XARRAY(devices);
static DEFINE_MUTEX(devices_lock);

void check_equal(long got, long want, const char *what, int line)
{
	if (got == want)
		atomic_inc(&held);
	else if (atomic_inc_return(&failed) <= 10)
		pr_err("line %d: %s is %ld, not %ld\n", line, what, got, want);
}

static int add_device(struct ib_device *device)
{
	if (READ_ONCE(attached))
		check_gids(device);
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *data)
{
	scoped_guard(mutex, &devices_lock)
		xa_erase(&devices, device->index);
	if (READ_ONCE(attached))
		check_gids(device);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
	.no_kverbs_req = true,
};

static int attach(void)
{
	bool found = true;

	if (ours.reject)
		return -EBUSY;
	FOR_EACH_CALL(GET);
	WRITE_ONCE(attached, found);
	return found ? 0 : -ENOENT;
}

static int gids(const char *name)
{
	struct ib_device *device;
	unsigned long index;

	guard(mutex)(&devices_lock);
	xa_for_each(&devices, index, device) {
		if (!strcmp(dev_name(&device->dev), name)) {
			check_gids(device);
			return 0;
		}
	}
	return -ENODEV;
}

static int listen(const char *port)
{
	struct sockaddr_storage addr;
	struct rdma_cm_id *id;

	if (listener || inet_pton_with_scope(&init_net, AF_INET, "0.0.0.0", port, &addr))
		return -EINVAL;
	id = rdma_create_id(&init_net, check_request, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	listener = id;
	return rdma_bind_addr(id, (struct sockaddr *)&addr) ?: rdma_listen(id, 4);
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	struct sockaddr_storage addr;

	if (!strcmp(argv[0], "attach"))
		return attach();
	if (!attached)
		return -ENOTCONN;
	if (!strcmp(argv[0], "report")) {
		seq_buf_printf(reply, "%d held, %d failed\n", atomic_xchg(&held, 0),
			       atomic_xchg(&failed, 0));
		return 0;
	}
	if (argc != 2)
		return -EINVAL;
	if (!strcmp(argv[0], "gids"))
		return gids(argv[1]);
	if (!strcmp(argv[0], "listen"))
		return listen(argv[1]);
	if (strcmp(argv[0], "ids") || inet_pton_with_scope(&init_net, AF_UNSPEC, argv[1], "0", &addr))
		return -EINVAL;
	check_ids((struct sockaddr *)&addr);
	return 0;
}

static int __init twins_init(void)
{
	int err = ib_register_client(&client);

	if (!err)
		control_create(command);
	return err;
}
module_init(twins_init);

static void __exit twins_exit(void)
{
	control_remove();
	if (listener)
		rdma_destroy_id(listener);
	ib_unregister_client(&client);
	FOR_EACH_CALL(PUT);
}
module_exit(twins_exit);

MODULE_DESCRIPTION("Compares the C entry points of rdma_cm_rs with the kernel's");
MODULE_LICENSE("GPL");
