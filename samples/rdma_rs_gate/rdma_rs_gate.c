// SPDX-License-Identifier: GPL-2.0
/*
 * A C consumer of rdma_cm_rs. It listens on every address, logs the GIDs of
 * each request and rejects it with the six bytes "closed".
 */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>
#include <net/ipv6.h>
#include <rdma/ib_cm.h>

#include <rdma_cm_rs.h>

static ushort port = 7471;
module_param(port, ushort, 0444);
MODULE_PARM_DESC(port, "Port to listen on (default: 7471)");

static struct rdma_cm_id *listener4, *listener6;

static int gate_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	static const char answer[] = "closed";
	union ib_gid sgid = {}, dgid = {};
	int err;

	/* Any other event is a listener's, which gate_exit() destroys. */
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;

	rdma_rs_read_gids(id, &sgid, &dgid);
	/* The peer decides how often this runs, hence the rate limit. */
	pr_info_ratelimited("request on %s from %pISpc: sgid %pI6 dgid %pI6\n",
			    dev_name(&id->device->dev), &id->route.addr.dst_addr,
			    sgid.raw, dgid.raw);

	err = rdma_rs_reject(id, answer, strlen(answer), IB_CM_REJ_CONSUMER_DEFINED);
	if (err)
		pr_info_ratelimited("cannot reject: %pe\n", ERR_PTR(err));

	/* A handler may not destroy its id. An error makes rdma_cm do it. */
	return -ECONNREFUSED;
}

static struct rdma_cm_id *gate_listen(struct sockaddr *addr)
{
	struct rdma_cm_id *id;
	int err;

	id = rdma_create_id(&init_net, gate_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return id;

	/* One listener for each family: siw resets IPv4 peers of an IPv6 one. */
	err = rdma_set_afonly(id, 1);
	if (!err)
		err = rdma_bind_addr(id, addr);
	if (!err)
		err = rdma_listen(id, 128);
	if (err) {
		pr_err("cannot listen on %pISpc: %pe\n", addr, ERR_PTR(err));
		rdma_destroy_id(id);
		return ERR_PTR(err);
	}
	return id;
}

static int __init gate_init(void)
{
	struct sockaddr_in6 any6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) };
	struct sockaddr_in any4 = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (!port) {
		pr_err("port must be between 1 and 65535\n");
		return -EINVAL;
	}

	listener4 = gate_listen((struct sockaddr *)&any4);
	if (IS_ERR(listener4))
		return PTR_ERR(listener4);

	if (ipv6_mod_enabled()) {
		listener6 = gate_listen((struct sockaddr *)&any6);
		if (IS_ERR(listener6)) {
			rdma_destroy_id(listener4);
			return PTR_ERR(listener6);
		}
	}

	pr_info("listening on port %u\n", port);
	return 0;
}
module_init(gate_init);

static void __exit gate_exit(void)
{
	if (listener6)
		rdma_destroy_id(listener6);
	rdma_destroy_id(listener4);
}
module_exit(gate_exit);

MODULE_DESCRIPTION("Rejects every RDMA connection through rdma_cm_rs");
MODULE_LICENSE("GPL");
