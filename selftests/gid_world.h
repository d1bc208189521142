/* SPDX-License-Identifier: GPL-2.0 */
/* The namespaces, links and RDMA devices that gid_churn changes. */

#ifndef GID_WORLD_H
#define GID_WORLD_H

#include <fcntl.h>
#include <net/if.h>
#include <linux/rtnetlink.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gid_netlink.h"

#define COUNT(array)	(sizeof(array) / sizeof((array)[0]))
#define NLDEV(command)	RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_##command)

/* Two plain links, a bond with its slaves, then VLANs and macvlans that come and go. */
enum { PLAIN0, PLAIN1, BOND, SLAVE0, SLAVE1, VLAN0, MACVLAN0 = VLAN0 + 4, LINKS = MACVLAN0 + 4 };

static const char * const links[LINKS] = {
	"gc-d0", "gc-d1", "gc-bond", "gc-s0", "gc-s1",
	"gc-v0", "gc-v1", "gc-v2", "gc-v3", "gc-m0", "gc-m1", "gc-m2", "gc-m3",
};

static struct device {
	const char *type;
	int link;
	char name[16]; /* A rename changes its last letter. */
	struct space *space; /* NULL while the device does not exist. */
} devices[] = {
	{ "provider", PLAIN1, "gc_prov_a", NULL },
	{ "rxe", PLAIN0, "gc_rxe0_a", NULL },
	{ "rxe", SLAVE0, "gc_rxe1_a", NULL },
	{ "rxe", SLAVE1, "gc_rxe2_a", NULL },
	{ "siw", PLAIN0, "gc_siw0_a", NULL },
};

static struct space {
	int fd, route, rdma;
} spaces[3];

static struct message m;
static unsigned short seed[3];

static unsigned int pick(unsigned int bound)
{
	return (nrand48(seed) >> 8) % bound;
}

static int write_to(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY), result, len;
	char line[128];
	va_list args;

	if (fd < 0)
		err(1, "%s", path);
	va_start(args, format);
	len = vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	result = write(fd, line, len) < 0 ? -errno : 0;
	close(fd);
	return result;
}

#define provider(...) write_to("/sys/kernel/debug/rdma_rs_provider", __VA_ARGS__)

static void must(int result, const char *what)
{
	if (result)
		errx(1, "%s: %s", what, strerror(-result));
}

static struct ifinfomsg located;

static void note_link(const struct nlmsghdr *reply, void *context)
{
	memcpy(&located, NLMSG_DATA(reply), sizeof(located));
}

/*
 * Returns the ifindex of a link and sets its namespace, or returns 0. An ioctl
 * would run modprobe for each name that it does not find.
 */
static int locate(int link, struct space **space)
{
	struct ifinfomsg any = {};

	for (*space = spaces; *space < spaces + COUNT(spaces); ++*space) {
		nl_start(&m, RTM_GETLINK, 0, &any, sizeof(any));
		nl_put_string(&m, IFLA_IFNAME, links[link]);
		if (!nl_talk((*space)->route, &m, note_link, NULL))
			return located.ifi_index;
	}
	return 0;
}

/* Starts a message about a link. Returns where to send it, or NULL. */
static struct space *link_message(int type, int link, int flags, int change)
{
	struct ifinfomsg info = { .ifi_flags = flags, .ifi_change = change };
	struct space *space;

	info.ifi_index = locate(link, &space);
	nl_start(&m, type, 0, &info, sizeof(info));
	return info.ifi_index ? space : NULL;
}

static int send_route(struct space *space)
{
	return space ? nl_talk(space->route, &m, NULL, NULL) : -ENODEV;
}

static int set_up(int link, bool up)
{
	return send_route(link_message(RTM_NEWLINK, link, up ? IFF_UP : 0, IFF_UP));
}

static void put_kind(const char *kind, int option, const void *value, size_t len)
{
	struct nlattr *info = nl_nest(&m, IFLA_LINKINFO), *data;

	nl_put_string(&m, IFLA_INFO_KIND, kind);
	if (len) {
		data = nl_nest(&m, IFLA_INFO_DATA);
		nl_put(&m, option, value, len);
		nl_nest_end(&m, data);
	}
	nl_nest_end(&m, info);
}

static int add_link(int link, const char *kind, int parent, int option, const void *value,
		    size_t len)
{
	struct ifinfomsg info = { .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	struct space *space = spaces;
	int lower = parent < 0 ? 0 : locate(parent, &space);

	if (parent >= 0 && !lower)
		return -ENODEV;
	nl_start(&m, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &info, sizeof(info));
	nl_put_string(&m, IFLA_IFNAME, links[link]);
	if (lower)
		nl_put_u32(&m, IFLA_LINK, lower);
	put_kind(kind, option, value, len);
	return send_route(space);
}

static int delete_link(int link)
{
	return send_route(link_message(RTM_DELLINK, link, 0, 0));
}

static int set_master(int link, bool enslave)
{
	struct space *space;
	int bond = locate(BOND, &space), result;

	set_up(link, false);
	space = link_message(RTM_NEWLINK, link, 0, 0);
	nl_put_u32(&m, IFLA_MASTER, enslave ? bond : 0);
	result = send_route(space);
	set_up(link, true);
	return result;
}

#endif
