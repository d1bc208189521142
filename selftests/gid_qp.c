// SPDX-License-Identifier: GPL-2.0
/*
 * Tells by real QPs which source GIDs work. It uses nothing of rdma_cm_rs.
 *
 * gid_qp talk DEVICE INDEX ADDRESS NETNS_FILE PEER_DEVICE
 *	Sends a message to the entry that PEER_DEVICE has for ADDRESS. Prints "works" once that is
 *	acknowledged, or else the step that failed.
 *
 * gid_qp routed DEVICE[,DEVICE...] ADDRESS...
 *	Prints "ADDRESS DEVICE INDEX SOURCE NETDEV WAY_OUT local|remote" for each entry whose address
 *	this host has, whose QP reaches RTR, and whose route is a real one. That leaves by WAY_OUT.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "gid_netlink.h"
#include "lib/peer.h"

#define MOST_ENTRIES 1024

struct end {
	struct ibv_context *context;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_gid_entry entries[MOST_ENTRIES];
	ssize_t count;
};

struct route {
	uint32_t oif;
	bool local, gateway;
};

static bool is_v4(const union ibv_gid *gid)
{
	return IN6_IS_ADDR_V4MAPPED(gid->raw);
}

static int family_of(const union ibv_gid *gid)
{
	return is_v4(gid) ? AF_INET : AF_INET6;
}

static const void *bytes_of(const union ibv_gid *gid)
{
	return gid->raw + (is_v4(gid) ? 12 : 0);
}

static size_t size_of(const union ibv_gid *gid)
{
	return is_v4(gid) ? 4 : 16;
}

static union ibv_gid parse(const char *text)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };

	if (inet_pton(AF_INET, text, gid.raw + 12) != 1 && inet_pton(AF_INET6, text, gid.raw) != 1)
		errx(1, "%s is no address", text);
	return gid;
}

static void open_end(struct end *end, const char *name)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1 },
		.sq_sig_all = 1,
	};
	struct ibv_pd *pd;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	must(device && *device, name);
	end->context = ibv_open_device(*device);
	must(end->context, "ibv_open_device");
	pd = ibv_alloc_pd(end->context);
	end->cq = ibv_create_cq(end->context, 2, NULL, NULL, 0);
	must(pd && end->cq, "a PD and a CQ");
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	end->qp = ibv_create_qp(pd, &init);
	must(end->qp, "ibv_create_qp");
	end->count = ibv_query_gid_table(end->context, end->entries, MOST_ENTRIES, 0);
	must(end->count >= 0, "ibv_query_gid_table");
}

static bool to_rtr(struct end *end, int index, union ibv_gid dgid, uint32_t qpn)
{
	struct ibv_qp_attr reset = { .qp_state = IBV_QPS_RESET };
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp_attr rtr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qpn,
		.ah_attr = {
			.is_global = 1,
			.port_num = 1,
			.grh = { .dgid = dgid, .sgid_index = index, .hop_limit = 64 },
		},
	};

	must(!ibv_modify_qp(end->qp, &reset, IBV_QP_STATE), "RESET");
	must(!ibv_modify_qp(end->qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			    IBV_QP_ACCESS_FLAGS), "INIT");
	return !ibv_modify_qp(end->qp, &rtr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
			      IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			      IBV_QP_MIN_RNR_TIMER);
}

static const char *talk(char **argv)
{
	/* It gives up after four tries of half a second. */
	struct ibv_qp_attr rts = { .qp_state = IBV_QPS_RTS, .timeout = 17, .retry_cnt = 3 };
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad_send;
	union ibv_gid source, destination = parse(argv[2]);
	struct ibv_recv_wr recv = {}, *bad_recv;
	static struct end near, far;
	int index = atoi(argv[1]), i;
	struct ibv_wc wc;

	open_end(&near, argv[0]);
	must(!ibv_query_gid(near.context, 1, index, &source), "ibv_query_gid");
	must(!setns(open(argv[3], O_RDONLY), CLONE_NEWNET), argv[3]);
	open_end(&far, argv[4]);
	if (!to_rtr(&near, index, destination, far.qp->qp_num))
		return "no RTR";
	for (i = 0; i < far.count && memcmp(&far.entries[i].gid, &destination, 16); i++)
		;
	if (i == far.count || !to_rtr(&far, far.entries[i].gid_index, source, near.qp->qp_num))
		return "no RTR at the peer";
	must(!ibv_modify_qp(near.qp, &rts, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			    IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC), "RTS");
	must(!ibv_post_recv(far.qp, &recv, &bad_recv), "ibv_post_recv");
	must(!ibv_post_send(near.qp, &send, &bad_send), "ibv_post_send");
	alarm(DEADLINE_MS / 1000);
	while (!ibv_poll_cq(near.cq, 1, &wc))
		usleep(1000);
	return wc.status ? "no acknowledgement" : "works";
}

/* As `ip route get TO from SOURCE oif NETDEV`. */
static struct route get_route(const struct ibv_gid_entry *from, const union ibv_gid *to, int flags)
{
	struct rtmsg head = {
		.rtm_family = family_of(to),
		.rtm_dst_len = size_of(to) * 8,
		.rtm_src_len = size_of(to) * 8,
		.rtm_flags = flags,
	};
	struct route route = {};
	struct message m;
	struct rtmsg *reply = NLMSG_DATA(&m.header);
	static int fd;
	int len;

	fd = fd ?: nl_open(NETLINK_ROUTE);
	nl_start(&m, RTM_GETROUTE, 0, &head, sizeof(head));
	m.header.nlmsg_flags &= ~NLM_F_ACK;
	nl_put(&m, RTA_DST, bytes_of(to), size_of(to));
	nl_put(&m, RTA_SRC, bytes_of(&from->gid), size_of(to));
	nl_put_u32(&m, RTA_OIF, from->ndev_ifindex);
	must(send(fd, &m, m.header.nlmsg_len, 0) > 0 && recv(fd, &m, sizeof(m), 0) > 0, "netlink");
	if (m.header.nlmsg_type != RTM_NEWROUTE ||
	    (reply->rtm_type != RTN_UNICAST && reply->rtm_type != RTN_LOCAL))
		return route;
	route.local = reply->rtm_type == RTN_LOCAL;
	len = RTM_PAYLOAD(&m.header);
	for (struct rtattr *it = RTM_RTA(reply); RTA_OK(it, len); it = RTA_NEXT(it, len)) {
		if (it->rta_type == RTA_OIF || it->rta_type == RTA_MULTIPATH)
			route.oif = *(uint32_t *)RTA_DATA(it);
		route.gateway |= it->rta_type == RTA_GATEWAY;
	}
	return route;
}

/* Returns the netdev of a real route, or zero. For an address of this host, that which has it. */
static uint32_t way_out(const struct ibv_gid_entry *from, const union ibv_gid *to, bool *local)
{
	struct route route = get_route(from, to, 0), match = get_route(from, to, RTM_F_FIB_MATCH);

	/* Without a route, IPv4 guesses that the peer is on the link. */
	if (!match.oif)
		return 0;
	/* No router forwards such a packet. */
	if (route.gateway && IN6_IS_ADDR_LINKLOCAL(from->gid.raw))
		return 0;
	*local = route.local;
	return route.local ? match.oif : route.oif;
}

/* ib_core itself refuses an IPv4 source that is not this host's. */
static bool is_ours(const union ibv_gid *gid, const char *netdev)
{
	static struct ifaddrs *all;

	if (is_v4(gid))
		return true;
	must(all || !getifaddrs(&all), "getifaddrs");
	for (struct ifaddrs *it = all; it; it = it->ifa_next)
		if (it->ifa_addr && it->ifa_addr->sa_family == AF_INET6 &&
		    !strcmp(it->ifa_name, netdev) &&
		    !memcmp(&((struct sockaddr_in6 *)it->ifa_addr)->sin6_addr, gid, 16))
			return !IN6_IS_ADDR_MULTICAST(gid->raw);
	return false;
}

static void routed(const char *device, char **addresses)
{
	char netdev[IF_NAMESIZE], way[IF_NAMESIZE], source[INET6_ADDRSTRLEN];
	static struct end end;

	open_end(&end, device);
	for (struct ibv_gid_entry *it = end.entries; it < end.entries + end.count; it++) {
		must(if_indextoname(it->ndev_ifindex, netdev), "if_indextoname");
		if (!is_ours(&it->gid, netdev))
			continue;
		inet_ntop(family_of(&it->gid), bytes_of(&it->gid), source, sizeof(source));
		for (char **address = addresses; *address; address++) {
			union ibv_gid to = parse(*address);
			bool local = false;

			if (to_rtr(&end, it->gid_index, to, 2) &&
			    if_indextoname(way_out(it, &to, &local), way))
				printf("%s %s %u %s %s %s %s\n", *address, device, it->gid_index,
				       source, netdev, way, local ? "local" : "remote");
		}
	}
}

int main(int argc, char **argv)
{
	if (argc == 7 && !strcmp(argv[1], "talk"))
		puts(talk(argv + 2));
	else if (argc > 3 && !strcmp(argv[1], "routed"))
		while (argv[2])
			routed(strsep(&argv[2], ","), argv + 3);
	else
		errx(2, "see the top of gid_qp.c for the usage");
	return 0;
}
