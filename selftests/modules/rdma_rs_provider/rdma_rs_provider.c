// SPDX-License-Identifier: GPL-2.0
/*
 * A test-only RDMA driver, for the link layers that rxe and siw lack.
 *
 * Port 1 of each device is InfiniBand. It has 8 slots, and slot 0 starts as
 * fe80::2:c900:0:N, where N counts the devices from 1. Port 2 is RoCE v1 and
 * v2 on a netdev; the hardware context of its slot I is 0x600d0000 + I. PDs and
 * address handles can be made, and an rdma_cm id binds and resolves, but
 * nothing can be sent.
 *
 * "count=N netdev=NAME" registers rsprov0 to rsprov(N-1) at load time. The
 * debugfs file rdma_rs_provider takes one command per write:
 *
 *   add DEV [NETDEV]      register a device
 *   del DEV               unregister it
 *   gid DEV INDEX GID     set an IB slot ("::" empties it); ib_core is not told
 *   event DEV PORT KIND   raise gid, reregister, lid, pkey, active or error, and
 *                         return once ib_core has dealt with it
 *   refuse DEV 0|1        make the creation of address handles fail
 */

#include <linux/debugfs.h>
#include <linux/inet.h>
#include <linux/netdevice.h>
#include <linux/rtnetlink.h>

#include "../harness/device.h"

#define IB_PORT		1
#define ROCE_PORT	2
#define IB_SLOTS	8
#define MAX_DEVICES	40
#define GUID		0x0002c90000000000ULL
#define HW_CONTEXT	0x600d0000UL

static unsigned int count;
module_param(count, uint, 0444);
MODULE_PARM_DESC(count, "Devices to register at load time (at most 40)");

static char *netdev;
module_param(netdev, charp, 0444);
MODULE_PARM_DESC(netdev, "The netdev of their RoCE ports");

static unsigned int slots = 128;
module_param(slots, uint, 0444);
MODULE_PARM_DESC(slots, "Size of a RoCE port's GID table");

struct provider {
	struct ib_device ib;
	struct list_head link;
	spinlock_t lock; /* Protects gids. */
	union ib_gid gids[IB_SLOTS];
	bool port_down[ROCE_PORT + 1];
	bool refuse_ah;
};

/* Changed under both command_lock and RTNL, so either is enough to read it. */
static LIST_HEAD(providers);
static DEFINE_MUTEX(command_lock);
static unsigned int serial;
static struct dentry *command_file;

static struct provider *to_provider(struct ib_device *ib)
{
	return container_of(ib, struct provider, ib);
}

static int query_device(struct ib_device *ib, struct ib_device_attr *attr,
			struct ib_udata *udata)
{
	attr->kernel_cap_flags = IBK_LOCAL_DMA_LKEY;
	attr->max_pkeys = 1;
	return 0;
}

static int table_size(u32 port)
{
	return port == IB_PORT ? IB_SLOTS : slots;
}

static int query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	attr->state = READ_ONCE(to_provider(ib)->port_down[port]) ?
		      IB_PORT_DOWN : IB_PORT_ACTIVE;
	attr->phys_state = IB_PORT_PHYS_STATE_LINK_UP;
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_1024;
	attr->active_width = IB_WIDTH_1X;
	attr->active_speed = IB_SPEED_SDR;
	attr->gid_tbl_len = table_size(port);
	attr->pkey_tbl_len = 1;
	attr->lid = port == IB_PORT;
	attr->ip_gids = port == ROCE_PORT;
	return 0;
}

static int get_port_immutable(struct ib_device *ib, u32 port,
			      struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = table_size(port);
	immutable->pkey_tbl_len = 1;
	/* Without MADs, because there is no QP to carry them. */
	immutable->core_cap_flags = RDMA_CORE_CAP_IB_CM | RDMA_CORE_CAP_AF_IB;
	if (port == IB_PORT)
		immutable->core_cap_flags |= RDMA_CORE_CAP_PROT_IB;
	else
		immutable->core_cap_flags |= RDMA_CORE_CAP_PROT_ROCE |
					     RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP |
					     RDMA_CORE_CAP_ETH_AH;
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *ib, u32 port)
{
	return port == IB_PORT ? IB_LINK_LAYER_INFINIBAND : IB_LINK_LAYER_ETHERNET;
}

static int query_gid(struct ib_device *ib, u32 port, int index, union ib_gid *gid)
{
	struct provider *p = to_provider(ib);

	if (port != IB_PORT || index < 0 || index >= IB_SLOTS)
		return -EINVAL;
	guard(spinlock)(&p->lock);
	*gid = p->gids[index];
	return 0;
}

static int add_gid(const struct ib_gid_attr *attr, void **context)
{
	*context = (void *)(HW_CONTEXT + attr->index);
	return 0;
}

static int del_gid(const struct ib_gid_attr *attr, void **context)
{
	WARN_ON(*context != (void *)(HW_CONTEXT + attr->index));
	return 0;
}

static int create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *attr,
		     struct ib_udata *udata)
{
	return READ_ONCE(to_provider(ah->device)->refuse_ah) ? -EIO : 0;
}

static const struct ib_device_ops provider_ops = {
	.add_gid = add_gid,
	.create_ah = create_ah,
	.del_gid = del_gid,
	.get_link_layer = get_link_layer,
	.get_port_immutable = get_port_immutable,
	.query_device = query_device,
	.query_gid = query_gid,
	.query_port = query_port,
};

static int attach(struct provider *p, const char *netdev_name)
{
	struct net_device *ndev;
	int err = 0;

	rtnl_lock();
	if (netdev_name) {
		ndev = __dev_get_by_name(&init_net, netdev_name);
		err = ndev ? ib_device_set_netdev(&p->ib, ndev, ROCE_PORT) : -ENODEV;
	}
	if (!err)
		list_add_tail(&p->link, &providers);
	rtnl_unlock();
	return err;
}

static void detach(struct provider *p)
{
	rtnl_lock();
	list_del(&p->link);
	rtnl_unlock();
}

static int provider_add(const char *name, const char *netdev_name)
{
	struct provider *p;
	int err;

	if (strchr(name, '%'))
		return -EINVAL;
	if (list_count_nodes(&providers) >= MAX_DEVICES)
		return -ENOSPC;
	p = ib_alloc_device(provider, ib);
	if (!p)
		return -ENOMEM;

	spin_lock_init(&p->lock);
	p->gids[0] = skeleton_gid(GUID + ++serial);
	ib_set_device_ops(&p->ib, &provider_ops);
	skeleton_init(&p->ib, 2, GUID + serial);

	err = attach(p, netdev_name);
	if (err)
		goto dealloc;
	err = ib_register_device(&p->ib, name, NULL);
	if (!err)
		return 0;
	detach(p);
dealloc:
	ib_dealloc_device(&p->ib);
	return err;
}

/* Waits for the device's users, so other commands must be able to run meanwhile. */
static void provider_del(struct provider *p)
{
	detach(p);
	mutex_unlock(&command_lock);
	ib_unregister_device(&p->ib);
	ib_dealloc_device(&p->ib);
	mutex_lock(&command_lock);
}

static int set_gid(struct provider *p, const char *slot, const char *text)
{
	unsigned int index;
	union ib_gid gid;

	if (kstrtouint(slot, 0, &index) || index >= IB_SLOTS ||
	    !in6_pton(text, -1, gid.raw, -1, NULL))
		return -EINVAL;
	guard(spinlock)(&p->lock);
	p->gids[index] = gid;
	return 0;
}

static int raise_event(struct provider *p, const char *port_text, const char *kind)
{
	static const char * const kinds[] = {
		[IB_EVENT_PORT_ACTIVE] = "active",
		[IB_EVENT_PORT_ERR] = "error",
		[IB_EVENT_LID_CHANGE] = "lid",
		[IB_EVENT_PKEY_CHANGE] = "pkey",
		[IB_EVENT_CLIENT_REREGISTER] = "reregister",
		[IB_EVENT_GID_CHANGE] = "gid",
	};
	struct ib_event event = { .device = &p->ib };
	u32 port, i;

	if (kstrtou32(port_text, 0, &port) || !rdma_is_port_valid(&p->ib, port))
		return -EINVAL;
	for (i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (!kinds[i] || strcmp(kind, kinds[i]))
			continue;
		if (i == IB_EVENT_PORT_ACTIVE || i == IB_EVENT_PORT_ERR)
			WRITE_ONCE(p->port_down[port], i == IB_EVENT_PORT_ERR);
		event.event = i;
		event.element.port_num = port;
		ib_dispatch_event(&event);
		flush_workqueue(ib_wq);
		return 0;
	}
	return -EINVAL;
}

static int run_command(const char *line)
{
	char verb[16], name[IB_DEVICE_NAME_MAX], a[48], b[48];
	int words = sscanf(line, "%15s %63s %47s %47s", verb, name, a, b);
	struct provider *p;

	if (words < 2)
		return -EINVAL;
	if (!strcmp(verb, "add"))
		return provider_add(name, words > 2 ? a : NULL);

	list_for_each_entry(p, &providers, link) {
		if (strcmp(p->ib.name, name))
			continue;
		if (!strcmp(verb, "del")) {
			provider_del(p);
			return 0;
		}
		if (!strcmp(verb, "gid") && words == 4)
			return set_gid(p, a, b);
		if (!strcmp(verb, "event") && words == 4)
			return raise_event(p, a, b);
		if (!strcmp(verb, "refuse") && words == 3)
			return kstrtobool(a, &p->refuse_ah);
		return -EINVAL;
	}
	return -ENODEV;
}

static ssize_t command_write(struct file *file, const char __user *from,
			     size_t len, loff_t *pos)
{
	char line[192] = {};
	int err;

	if (len >= sizeof(line))
		return -EINVAL;
	if (copy_from_user(line, from, len))
		return -EFAULT;
	mutex_lock(&command_lock);
	err = run_command(line);
	mutex_unlock(&command_lock);
	return err ?: len;
}

static const struct file_operations command_fops = {
	.owner = THIS_MODULE,
	.write = command_write,
};

/* A port lets go of a netdev that is deleted, but not of one that only moves. */
static int netdev_event(struct notifier_block *nb, unsigned long event, void *info)
{
	struct net_device *ndev = netdev_notifier_info_to_dev(info);
	struct net_device *own;
	struct provider *p;

	if (event != NETDEV_UNREGISTER || ndev->reg_state == NETREG_REGISTERED)
		return NOTIFY_DONE;
	list_for_each_entry(p, &providers, link) {
		own = ib_device_get_netdev(&p->ib, ROCE_PORT);
		if (own == ndev)
			ib_device_set_netdev(&p->ib, NULL, ROCE_PORT);
		dev_put(own);
	}
	return NOTIFY_OK;
}

static struct notifier_block netdev_notifier = {
	.notifier_call = netdev_event,
};

static void provider_exit(void)
{
	debugfs_remove(command_file);
	mutex_lock(&command_lock);
	while (!list_empty(&providers))
		provider_del(list_last_entry(&providers, struct provider, link));
	mutex_unlock(&command_lock);
	unregister_netdevice_notifier(&netdev_notifier);
}

static int __init provider_init(void)
{
	char name[IB_DEVICE_NAME_MAX];
	unsigned int i;
	int err;

	if (slots < 2 || slots > 4096)
		return -EINVAL;
	err = register_netdevice_notifier(&netdev_notifier);
	if (err)
		return err;

	mutex_lock(&command_lock);
	for (i = 0; i < count && !err; i++) {
		snprintf(name, sizeof(name), "rsprov%u", i);
		err = provider_add(name, netdev);
	}
	mutex_unlock(&command_lock);
	if (err) {
		provider_exit();
		return err;
	}
	command_file = debugfs_create_file(KBUILD_MODNAME, 0200, NULL, NULL, &command_fops);
	return 0;
}

module_init(provider_init);
module_exit(provider_exit);
MODULE_DESCRIPTION("Test-only RDMA driver with an InfiniBand and a RoCE port");
MODULE_LICENSE("GPL");
