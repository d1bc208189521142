// SPDX-License-Identifier: GPL-2.0
/*
 * The first release's C sample and outside consumer, in one module. It also uses
 * each name that the header added to the kernel's.
 *
 * This is frozen. If a change to the header breaks it, it breaks users too.
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <rdma/ib_cm.h>

#include <rdma_cm_rs.h>

static_assert(RDMA_RS_SELECT_NO_ENTRIES == 1 && RDMA_RS_SELECT_NAMESPACE == 2 &&
	      RDMA_RS_SELECT_NETDEV == 3 && RDMA_RS_SELECT_GID_TYPE == 4 &&
	      RDMA_RS_SELECT_FAMILY == 5 && RDMA_RS_SELECT_SUBNET == 6 &&
	      RDMA_RS_SELECT_LINK_DOWN == 7 && RDMA_RS_SELECT_TENTATIVE == 8 &&
	      RDMA_RS_SELECT_SLOT_TOO_HIGH == 9);

static ushort port = 7471;
module_param(port, ushort, 0444);
MODULE_PARM_DESC(port, "Port to listen on");

static struct rdma_cm_id *listener;

static void log_source(struct ib_device *device)
{
	static const union ib_gid host = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, 2 } };
	const struct rdma_rs_gid_selector selector = {
		.port_num = 1,
		.net = &init_net,
		.ndev = NULL,
		.family = AF_INET,
		.gid_types = BIT(IB_GID_TYPE_ROCE_UDP_ENCAP),
		.subnet = &host,
		.prefix_len = 32,
		.dgid = NULL,
	};
	enum rdma_rs_select_reason reason;
	const struct ib_gid_attr *attr = rdma_rs_select_gid(device, &selector, &reason);

	if (IS_ERR(attr))
		return;
	pr_info("%s sends from %pI6\n", dev_name(&device->dev), attr->gid.raw);
	rdma_rs_put_gid_attr(attr);
}

static int released_add(struct ib_device *device)
{
	const struct ib_gid_attr *attr = rdma_rs_get_gid_attr(device, 1, 0);

	if (IS_ERR(attr))
		return PTR_ERR(attr);
	pr_info("%s starts with %pI6\n", dev_name(&device->dev), attr->gid.raw);
	rdma_rs_put_gid_attr(attr);
	log_source(device);
	return 0;
}

static struct ib_client released_client = {
	.name = KBUILD_MODNAME,
	.add = released_add,
};

static int released_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	static const char answer[] = "closed";
	union ib_gid sgid = {}, dgid = {};
	int err;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;

	rdma_rs_read_gids(id, &sgid, &dgid);
	pr_info("request on %s: sgid %pI6 dgid %pI6\n", dev_name(&id->device->dev),
		sgid.raw, dgid.raw);
	err = rdma_rs_reject(id, answer, strlen(answer), IB_CM_REJ_CONSUMER_DEFINED);
	if (err)
		pr_info("cannot reject: %pe\n", ERR_PTR(err));
	return -ECONNREFUSED;
}

static int __init released_init(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
	int err;

	listener = rdma_create_id(&init_net, released_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(listener))
		return PTR_ERR(listener);

	err = rdma_bind_addr(listener, (struct sockaddr *)&any);
	if (!err)
		err = rdma_listen(listener, 128);
	if (!err)
		err = ib_register_client(&released_client);
	if (err)
		rdma_destroy_id(listener);
	return err;
}
module_init(released_init);

static void __exit released_exit(void)
{
	ib_unregister_client(&released_client);
	rdma_destroy_id(listener);
}
module_exit(released_exit);

MODULE_DESCRIPTION("C consumers of the first release");
MODULE_LICENSE("GPL");
