// SPDX-License-Identifier: GPL-2.0
/*
 * A client and a server in C. selftests/lib/cm.sh describes the commands and the log that it
 * shares with rdma_rs_cm. These are its own:
 *
 *   calls core|twins      use the kernel's calls, or rdma_cm_rs's entry points as at first
 *   unbound               check an id without an address, and one with a wildcard
 *   resolve SRC DST       check a bound and then a resolved id, and print its GIDs
 *   decode rc|ud ADDRESS  check every reject's name, and print where consumer data differs
 *   echo ADDRESS COUNT    make COUNT connections to an echo server, and print how many were
 *                         answered before the first that was not
 *   knock ADDRESS...      connect to each in turn until `stop`, whether or not the address or its
 *                         device is there, and print what came of it
 *
 * Its server also takes the order "null": a reject with no data, but a length.
 */

#include <linux/inet.h>

#include "../harness/control.h"
#include "cm_c.h"

bool use_core;

static struct rdma_ah_attr attrs[2];

int parse_address(const char *text, struct sockaddr_storage *addr)
{
	struct sockaddr_ib *ib = (struct sockaddr_ib *)addr;
	char host[INET6_ADDRSTRLEN], port[8];
	u16 pkey, number;

	memset(addr, 0, sizeof(*addr));
	if (sscanf(text, "%47[^,],%hx,%hu", host, &pkey, &number) == 3) {
		ib->sib_family = AF_IB;
		ib->sib_pkey = cpu_to_be16(pkey);
		ib->sib_sid = cpu_to_be64(RDMA_IB_IP_PS_TCP | number);
		ib->sib_sid_mask = cpu_to_be64(U64_MAX);
		return in6_pton(host, -1, ib->sib_addr.sib_raw, -1, NULL) ? 0 : -EINVAL;
	}
	if (sscanf(text, "[%47[0123456789abcdef:]]:%7s", host, port) != 2 &&
	    sscanf(text, "%47[^:]:%7s", host, port) != 2)
		return -EINVAL;
	return inet_pton_with_scope(&init_net, AF_UNSPEC, host, port, addr);
}

/* siw has no UD, and would fail a listener on the wildcard address. */
static int listen(bool ud, const char *address, const char *backlog_text)
{
	struct end *end = end_create("listener", ud);
	struct sockaddr_storage addr;
	int err, backlog;

	err = PTR_ERR_OR_ZERO(end) ?: parse_address(address, &addr) ?:
	      kstrtoint(backlog_text, 10, &backlog) ?:
	      rdma_restrict_node_type(end->id, ud ? RDMA_NODE_IB_CA : RDMA_NODE_UNSPECIFIED) ?:
	      rdma_bind_addr(end->id, (struct sockaddr *)&addr);
	if (err)
		return err;
	note_id(end->side, "bound", end->id);
	return rdma_listen(end->id, backlog) ?:
	       rdma_rs_reject(end->id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED) == -EINVAL ? 0 : -EBADE;
}

/* It always has the options `async` and `echo`. Only Rust needs to be told `own`. */
static int connect(const char *address, const char *order, char **option)
{
	struct plan plan = { .query_ms = 120 * MSEC_PER_SEC };
	int err = parse_address(address, &plan.dst);

	strscpy(plan.order, order);
	for (; !err && *option; option++) {
		if (str_has_prefix(*option, "src="))
			err = parse_address(*option + 4, &plan.src);
		else if (str_has_prefix(*option, "then="))
			strscpy(plan.then, *option + 5);
		else if (str_has_prefix(*option, "query="))
			err = kstrtouint(*option + 6, 10, &plan.query_ms);
		else if (sscanf(*option, "head=%2hhx%2hhx", &plan.head[0], &plan.head[1]) == 2)
			plan.head_len = 2;
		else if (str_has_prefix(*option, "path=") &&
			 sscanf(*option + 5, "%hx:%hhu", &plan.dlid, &plan.hop_limit) != 2)
			err = -EINVAL;
	}
	return err ?: PTR_ERR_OR_ZERO(end_connect(&plan));
}

static void print_attr(const struct rdma_ah_attr *attr, struct seq_buf *reply)
{
	const struct ib_global_route *grh = rdma_ah_read_grh(attr);

	seq_buf_printf(reply, "dlid=%x bits=%u sl=%u rate=%u", rdma_ah_get_dlid(attr),
		       rdma_ah_get_path_bits(attr), rdma_ah_get_sl(attr),
		       rdma_ah_get_static_rate(attr));
	if (rdma_ah_get_ah_flags(attr) & IB_AH_GRH)
		seq_buf_printf(reply, " slot=%u %pI6c>%pI6c hops=%u flow=%x class=%x",
			       grh->sgid_index, &grh->sgid_attr->gid, &grh->dgid, grh->hop_limit,
			       grh->flow_label, grh->traffic_class);
}

static int attr_from_path(struct rdma_ah_attr *attr, const char *side)
{
	struct end *end = end_newest(side);
	struct rdma_ah_attr made;
	int err;

	if (!end || !end->id->route.path_rec)
		return -ENOENT;
	err = ib_init_ah_attr_from_path(end->id->device, end->id->port_num,
					end->id->route.path_rec, &made, NULL);
	if (!err)
		CALL(move_ah_attr, attr, &made);
	return err;
}

static int attr_command(char **argv, struct seq_buf *reply)
{
	bool second = !strcmp(argv[1], "1");
	struct rdma_ah_attr *attr = &attrs[second], *other = &attrs[!second];

	if (!strcmp(argv[0], "from") && argv[2])
		return attr_from_path(attr, argv[2]);
	if (!strcmp(argv[0], "move"))
		CALL(move_ah_attr, attr, other);
	else if (!strcmp(argv[0], "replace"))
		CALL(replace_ah_attr, attr, other);
	else if (!strcmp(argv[0], "drop"))
		CALL(destroy_ah_attr, attr);
	else if (!strcmp(argv[0], "show"))
		print_attr(attr, reply);
	else
		return -EINVAL;
	return 0;
}

static int id_command(int argc, char **argv, struct seq_buf *reply)
{
	bool answer = !strcmp(argv[0], "held");
	struct end *end;

	guard(mutex)(&ids_lock);
	if (!strcmp(argv[0], "listen") && argc >= 4)
		return listen(!strcmp(argv[1], "ud"), argv[2], argv[3]);
	if (!strcmp(argv[0], "connect") && argc >= 4)
		return connect(argv[2], argv[3], argv + 4);
	if (!strcmp(argv[0], "ah") && argc >= 3)
		return attr_command(argv + 1, reply);

	end = end_newest(answer ? "server" : "client");
	if (!end)
		return -ENOENT;
	if (!strcmp(argv[0], "send") && argc == 2 && end->id->qp)
		return qp_send(end, argv[1], strnlen(argv[1], MESSAGE_SIZE));
	if (!strcmp(argv[0], "disconnect"))
		return rdma_disconnect(end->id);
	if (!answer || argc != 2)
		return -EINVAL;
	rdma_lock_handler(end->id);
	end_obey(end, argv[1]);
	rdma_unlock_handler(end->id);
	return 0;
}

static void reset(void)
{
	close_all();
	for (int i = 0; i < ARRAY_SIZE(attrs); i++)
		rdma_destroy_ah_attr(&attrs[i]);
	log_clear();
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	static DEFINE_MUTEX(command_lock);

	if (!strcmp(argv[0], "stop")) {
		WRITE_ONCE(stop_knocking, true);
		return 0;
	}
	guard(mutex)(&command_lock);
	if (!strcmp(argv[0], "knock") && argc >= 2)
		return knock_command(argv + 1, reply);
	if (!strcmp(argv[0], "echo") && argc == 3)
		return echo_command(argv + 1, reply);
	if (!strcmp(argv[0], "unbound") || !strcmp(argv[0], "resolve") || !strcmp(argv[0], "decode"))
		return check_command(argc, argv, reply);
	if (!strcmp(argv[0], "calls") && argc == 2)
		use_core = !strcmp(argv[1], "core");
	else if (!strcmp(argv[0], "log"))
		log_print(reply);
	else if (!strcmp(argv[0], "close"))
		close_all();
	else if (!strcmp(argv[0], "reset"))
		reset();
	else
		return id_command(argc, argv, reply);
	return 0;
}

static int __init cm_c_init(void)
{
	control_create(command);
	return 0;
}
module_init(cm_c_init);

static void __exit cm_c_exit(void)
{
	control_remove();
	reset();
}
module_exit(cm_c_exit);

MODULE_DESCRIPTION("An RDMA client and server in C, for tests");
MODULE_LICENSE("GPL");
