// SPDX-License-Identifier: GPL-2.0
/*
 * Reads a question: OP DEVICE [KEY=VALUE...].
 *
 * OP is get, query, find_port, find, filter or select. The keys are port, index,
 * gid (an IP address will do), type (IB, v1 or v2), netdev (NAME, or NAME@INODE
 * in another namespace), and for select net (INODE), vrf (as netdev), family, subnet
 * and prefix. With irqs_off=1, `ask` turns interrupts off.
 */

#include <linux/inet.h>
#include <linux/rtnetlink.h>
#include <net/ipv6.h>

#include "gid_test.h"

#define match(words, word) match_string(words, ARRAY_SIZE(words), word)

int parse_api(const char *word)
{
	static const char * const apis[] = { "core", "c", "rust" };

	return match(apis, word);
}

static int parse_gid(const char *text, union ib_gid *gid)
{
	__be32 address;

	if (!in4_pton(text, -1, (u8 *)&address, -1, NULL))
		return in6_pton(text, -1, gid->raw, -1, NULL) ? 0 : -EINVAL;
	ipv6_addr_set_v4mapped(address, (struct in6_addr *)gid);
	return 0;
}

static struct net *get_namespace(const char *text)
{
	unsigned int inode;
	struct net *net;

	if (!text)
		return get_net(&init_net);
	if (kstrtouint(text, 10, &inode))
		return NULL;
	guard(rcu)();
	for_each_net_rcu(net)
		if (net->ns.inum == inode)
			return maybe_get_net(net);
	return NULL;
}

static int parse_netdev(char *text, struct net_device **ndev)
{
	const char *name = strsep(&text, "@");
	struct net *net = get_namespace(text);

	if (!net)
		return -ENXIO;
	*ndev = dev_get_by_name(net, name);
	put_net(net);
	return *ndev ? 0 : -ENXIO;
}

static int parse_pair(char *value, struct question *q)
{
	static const char * const types[] = { "IB", "v1", "v2" };
	const char *key = strsep(&value, "=");

	if (!value)
		return -EINVAL;
	if (!strcmp(key, "port"))
		return kstrtou32(value, 0, &q->port);
	if (!strcmp(key, "index"))
		return kstrtos32(value, 0, &q->index);
	if (!strcmp(key, "gid"))
		return parse_gid(value, &q->gid);
	if (!strcmp(key, "subnet"))
		return parse_gid(value, &q->subnet);
	if (!strcmp(key, "prefix"))
		return kstrtos32(value, 0, &q->prefix_len);
	if (!strcmp(key, "family"))
		return kstrtou32(value, 0, &q->family);
	if (!strcmp(key, "netdev") && !q->ndev)
		return parse_netdev(value, &q->ndev);
	if (!strcmp(key, "vrf") && !q->vrf)
		return parse_netdev(value, &q->vrf);
	if (!strcmp(key, "irqs_off"))
		return kstrtou32(value, 0, &q->irqs_off);
	if (!strcmp(key, "type")) {
		q->type = match(types, value);
		return min(q->type, 0);
	}
	if (!strcmp(key, "net") && !q->net) {
		q->net = get_namespace(value);
		return q->net ? 0 : -ENXIO;
	}
	return -EINVAL;
}

int parse_question(int argc, char **argv, struct question *q)
{
	static const char * const ops[] = { "get", "query", "find_port", "find", "filter", "select" };
	int op = argc < 2 ? -EINVAL : match(ops, argv[0]), err = 0, i;

	if (op < 0)
		return op;
	*q = (struct question){
		.device = device_named(argv[1]),
		.op = op,
		.port = op != OP_SELECT,
		.type = op == OP_SELECT ? -1 : IB_GID_TYPE_ROCE_UDP_ENCAP,
		.prefix_len = -1,
	};
	if (!q->device)
		return -ENXIO;
	for (i = 2; i < argc && !err; i++)
		err = parse_pair(argv[i], q);
	if (err)
		release_question(q);
	return err;
}

void release_question(struct question *q)
{
	dev_put(q->ndev);
	dev_put(q->vrf);
	if (q->net)
		put_net(q->net);
	ib_device_put(q->device);
}
