// SPDX-License-Identifier: GPL-2.0
/*
 * Makes seeded random changes to links, addresses and RDMA devices of its own,
 * prints how many of each kind took effect, and removes them all again.
 *
 * usage: gid_churn [-s SEED] [-n CHANGES] [-c FILE] [-d] [-x] [-r FILE]
 *
 *   -n  stop after so many changes; otherwise run until SIGTERM
 *   -c  after each change, let ib_core settle and compare through FILE, the
 *       control file of rdma_rs_gid_test
 *   -d  change RDMA devices from a second process, at the same time; then -c
 *       compares only after the last change
 *   -x  make RDMA devices exclusive to a namespace, and move them too
 *   -r  create FILE once the links and devices exist
 *
 * It needs rdma_rxe, siw, rdma_rs_provider and rdma_rs_settle.
 */

#define _GNU_SOURCE
#include <rdma/rdma_netlink.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

#include "gid_world.h"

static bool exclusive;
static sigset_t stop_signals;

/* The same few addresses go on every link, so that one GID is often on several. */
static int toggle_address(int family, const void *address, size_t len, int prefix)
{
	struct ifaddrmsg info = { .ifa_family = family, .ifa_prefixlen = prefix };
	struct space *space;
	int result = -EEXIST;

	info.ifa_flags = family == AF_INET6 && pick(2) ? IFA_F_NODAD : 0;
	info.ifa_index = locate(pick(LINKS), &space);
	if (!info.ifa_index)
		return -ENODEV;
	for (int add = 1; add >= 0 && result == -EEXIST; add--) {
		nl_start(&m, add ? RTM_NEWADDR : RTM_DELADDR, add ? NLM_F_CREATE | NLM_F_EXCL : 0,
			 &info, sizeof(info));
		nl_put(&m, IFA_LOCAL, address, len);
		result = send_route(space);
	}
	return result;
}

static int change_ipv4(void)
{
	uint8_t address[4] = { 198, 19, pick(2), 1 + pick(2) };

	return toggle_address(AF_INET, address, sizeof(address), 24);
}

static int change_ipv6(void)
{
	uint8_t address[16] = { 0x20, 0x01, 0x0d, 0xb8, 0, 0x19, [15] = 1 + pick(3) };

	return toggle_address(AF_INET6, address, sizeof(address), 64);
}

static int change_vlan(void)
{
	int link = VLAN0 + pick(4), parent = pick(BOND + 1);
	uint16_t id = 100 + link;

	return delete_link(link) ? add_link(link, "vlan", parent, IFLA_VLAN_ID, &id, 2) : 0;
}

static int change_macvlan(void)
{
	int link = MACVLAN0 + pick(4), parent = pick(2) ? pick(BOND + 1) : VLAN0 + pick(4);

	return delete_link(link) ? add_link(link, "macvlan", parent, 0, NULL, 0) : 0;
}

static int change_bond(void)
{
	static bool released[2];
	static int active;
	struct space *space;
	uint32_t slave;
	int which;

	if (!pick(3) || released[0] || released[1]) {
		which = released[0] ? 0 : released[1] ? 1 : pick(2);
		released[which] ^= 1;
		active = !which;
		return set_master(SLAVE0 + which, !released[which]);
	}
	active = !active;
	slave = locate(SLAVE0 + active, &space);
	space = link_message(RTM_NEWLINK, BOND, 0, 0);
	put_kind("bond", IFLA_BOND_ACTIVE_SLAVE, &slave, sizeof(slave));
	return send_route(space);
}

static int change_mac(void)
{
	uint8_t mac[6] = { 2, 0, 0, pick(256), pick(256), pick(256) };
	struct space *space = link_message(RTM_NEWLINK, pick(LINKS), 0, 0);

	nl_put(&m, IFLA_ADDRESS, mac, sizeof(mac));
	return send_route(space);
}

/* Links are more often up than down. */
static int change_state(void)
{
	int link = pick(LINKS);
	struct space *space;
	bool up;

	if (!locate(link, &space))
		return -ENODEV;
	up = located.ifi_flags & IFF_UP;
	return up && pick(3) ? -EALREADY : set_up(link, !up);
}

static struct space *another(const struct space *space)
{
	return &spaces[(space - spaces + 1 + pick(COUNT(spaces) - 1)) % COUNT(spaces)];
}

static int change_namespace(void)
{
	struct space *space = link_message(RTM_NEWLINK, VLAN0 + pick(8), IFF_UP, IFF_UP);

	if (space)
		nl_put_u32(&m, IFLA_NET_NS_FD, another(space)->fd);
	return send_route(space);
}

struct wanted {
	const char *name;
	uint32_t index;
};

static void match_device(const struct nlmsghdr *reply, void *context)
{
	struct wanted *wanted = context;

	if (!strcmp(nl_attr(reply, RDMA_NLDEV_ATTR_DEV_NAME), wanted->name))
		memcpy(&wanted->index, nl_attr(reply, RDMA_NLDEV_ATTR_DEV_INDEX), 4);
}

static void device_message(int type, const struct device *device)
{
	struct wanted wanted = { device->name, UINT32_MAX };

	nl_start(&m, NLDEV(GET), NLM_F_DUMP, NULL, 0);
	must(nl_talk(device->space->rdma, &m, match_device, &wanted), "listing RDMA devices");
	nl_start(&m, type, 0, NULL, 0);
	nl_put_u32(&m, RDMA_NLDEV_ATTR_DEV_INDEX, wanted.index);
}

static bool is_provider(const struct device *device)
{
	return device == devices;
}

static void add_device(struct device *device)
{
	device->space = spaces;
	if (is_provider(device))
		return must(provider("add %s %s", device->name, links[device->link]), device->name);
	nl_start(&m, NLDEV(NEWLINK), 0, NULL, 0);
	nl_put_string(&m, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
	nl_put_string(&m, RDMA_NLDEV_ATTR_LINK_TYPE, device->type);
	nl_put_string(&m, RDMA_NLDEV_ATTR_NDEV_NAME, links[device->link]);
	must(nl_talk(spaces->rdma, &m, NULL, NULL), device->name);
}

static void remove_device(struct device *device)
{
	if (is_provider(device)) {
		must(provider("del %s", device->name), device->name);
	} else {
		device_message(NLDEV(DELLINK), device);
		must(nl_talk(device->space->rdma, &m, NULL, NULL), device->name);
	}
	device->space = NULL;
}

static int change_add(void)
{
	for (struct device *device = devices; device < devices + COUNT(devices); device++) {
		if (!device->space) {
			add_device(device);
			return 0;
		}
	}
	return -EEXIST;
}

static int change_remove(void)
{
	struct device *device = &devices[pick(COUNT(devices))];

	if (!device->space)
		return -ENODEV;
	remove_device(device);
	return 0;
}

static int change_name(void)
{
	struct device *device = &devices[pick(COUNT(devices))];

	if (!device->space)
		return -ENODEV;
	device_message(NLDEV(SET), device);
	device->name[strlen(device->name) - 1] ^= 'a' ^ 'b';
	nl_put_string(&m, RDMA_NLDEV_ATTR_DEV_NAME, device->name);
	must(nl_talk(device->space->rdma, &m, NULL, NULL), device->name);
	return 0;
}

static int change_owner(void)
{
	struct device *device = &devices[pick(COUNT(devices))];
	struct space *to;

	if (!exclusive || !device->space || strcmp(device->type, "rxe"))
		return -ENODEV;
	to = another(device->space);
	device_message(NLDEV(SET), device);
	nl_put_u32(&m, RDMA_NLDEV_NET_NS_FD, to->fd);
	/* ib_core moves a device only out of the caller's own namespace. */
	must(setns(device->space->fd, CLONE_NEWNET) ? -errno : 0, "entering a namespace");
	must(nl_talk(device->space->rdma, &m, NULL, NULL), "moving a device");
	must(setns(spaces->fd, CLONE_NEWNET) ? -errno : 0, "leaving a namespace");
	device->space = to;
	return 0;
}

static int change_ib_gid(void)
{
	unsigned int index = 1 + pick(7), guid = pick(4);
	const char *name = devices->name;

	if (!devices->space)
		return -ENODEV;
	must(provider(guid ? "gid %s %u fe80::%u" : "gid %s %u ::", name, index, guid), name);
	return provider("event %s 1 %s", name, pick(2) ? "gid" : "reregister");
}

enum { NETWORK = 1, DEVICES = 2 };

static struct kind {
	const char *name;
	int (*change)(void);
	unsigned int group, weight, done;
} kinds[] = {
	{ "ipv4", change_ipv4, NETWORK, 28, 0 },
	{ "ipv6", change_ipv6, NETWORK, 28, 0 },
	{ "vlan", change_vlan, NETWORK, 6, 0 },
	{ "macvlan", change_macvlan, NETWORK, 6, 0 },
	{ "bond", change_bond, NETWORK, 4, 0 },
	{ "mac", change_mac, NETWORK, 8, 0 },
	{ "link_state", change_state, NETWORK, 16, 0 },
	{ "link_moves", change_namespace, NETWORK, 6, 0 },
	{ "ib_gid", change_ib_gid, DEVICES, 5, 0 },
	{ "device_adds", change_add, DEVICES, 8, 0 },
	{ "device_removals", change_remove, DEVICES, 3, 0 },
	{ "device_renames", change_name, DEVICES, 2, 0 },
	{ "device_moves", change_owner, DEVICES, 2, 0 },
};

static bool told_to_stop(long nanoseconds)
{
	struct timespec pause = { .tv_nsec = nanoseconds };

	return sigtimedwait(&stop_signals, NULL, &pause) > 0;
}

static void settle(void)
{
	must(write_to("/sys/kernel/debug/rdma_rs_settle", "1"), "settling");
}

/* The write succeeds whatever the command says, so read the verdict. */
static bool caches_agree(const char *control)
{
	int fd = open(control, O_RDWR);
	char reply[32] = "";

	settle();
	if (fd < 0 || write(fd, "compare", 7) < 0 || read(fd, reply, sizeof(reply) - 1) < 0)
		err(1, "%s", control);
	close(fd);
	return !strcmp(reply, "ok");
}

static void churn(unsigned int groups, unsigned long limit, const char *control)
{
	bool stepwise = control && groups == (NETWORK | DEVICES);
	/* A free run pauses, or ib_core's queue would grow without end. */
	long pause = stepwise ? 0 : groups == DEVICES ? 200000000 : 20000000;
	unsigned long done = 0;
	struct kind *kind;

	while (!limit || done < limit) {
		kind = &kinds[pick(COUNT(kinds))];
		if (!(kind->group & groups) || pick(28) >= kind->weight || kind->change())
			continue;
		kind->done++;
		done++;
		if (!stepwise && groups & NETWORK && done % 8 == 0)
			settle();
		if (stepwise && !caches_agree(control))
			errx(1, "the caches differ after change %lu (%s)", done, kind->name);
		if (told_to_stop(pause))
			break;
	}
	if (control && groups == DEVICES && !caches_agree(control))
		errx(1, "the caches differ after the last change");
	for (kind = kinds; kind < kinds + COUNT(kinds); kind++)
		if (kind->group & groups)
			printf("%s %u\n", kind->name, kind->done);
	for (size_t i = 0; groups & DEVICES && i < COUNT(devices); i++)
		if (devices[i].space)
			remove_device(&devices[i]);
}

static void build_world(void)
{
	uint8_t active_backup = 1, shared = 0;

	for (struct space *space = spaces; space < spaces + COUNT(spaces); space++) {
		if (space > spaces && unshare(CLONE_NEWNET))
			err(1, "unshare");
		space->fd = open("/proc/self/ns/net", O_RDONLY);
		space->route = nl_open(NETLINK_ROUTE);
		space->rdma = nl_open(NETLINK_RDMA);
		if (exclusive && space == spaces) {
			nl_start(&m, NLDEV(SYS_SET), 0, NULL, 0);
			nl_put(&m, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, &shared, 1);
			must(nl_talk(space->rdma, &m, NULL, NULL), "setting exclusive mode");
		}
	}
	if (setns(spaces->fd, CLONE_NEWNET))
		err(1, "setns");

	must(add_link(BOND, "bond", -1, IFLA_BOND_MODE, &active_backup, 1), "adding a bond");
	for (int link = PLAIN0; link <= SLAVE1; link++)
		if (link != BOND)
			must(add_link(link, "dummy", -1, 0, NULL, 0), links[link]);
	must(set_master(SLAVE0, true) ?: set_master(SLAVE1, true), "enslaving");
	while (!change_add())
		;
}

int main(int argc, char **argv)
{
	const char *control = NULL, *ready = NULL;
	unsigned long limit = 0, number = 1;
	int option, status = 0;
	bool apart = false;
	pid_t child = 0;

	while ((option = getopt(argc, argv, "s:n:c:dxr:")) != -1) {
		if (option == '?')
			return 2;
		number = option == 's' ? strtoul(optarg, NULL, 0) : number;
		limit = option == 'n' ? strtoul(optarg, NULL, 0) : limit;
		control = option == 'c' ? optarg : control;
		ready = option == 'r' ? optarg : ready;
		apart |= option == 'd';
		exclusive |= option == 'x';
	}
	seed[1] = number;
	seed[2] = number >> 16;
	sigaddset(&stop_signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &stop_signals, NULL);

	build_world();
	if (ready)
		close(creat(ready, 0600));
	if (apart) {
		child = fork();
		if (child < 0)
			err(1, "fork");
		if (!child) {
			churn(DEVICES, 0, control);
			return 0;
		}
	}
	churn(apart ? NETWORK : NETWORK | DEVICES, limit, control);
	if (child && (kill(child, SIGTERM) || waitpid(child, &status, 0) < 0))
		err(1, "stopping the second process");
	for (int link = LINKS - 1; link >= 0; link--)
		delete_link(link);
	return !!status;
}
