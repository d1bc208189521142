// SPDX-License-Identifier: GPL-2.0
/*
 * An InfiniBand client and server in C. selftests/lib/infiniband.sh describes the
 * commands and the log, which are those of rdma_rs_ib. One more is its own:
 *
 *   calls core|twins   use the kernel's calls, or rdma_cm_rs's entry points
 */

#include <linux/inet.h>

#include "../common/control.h"
#include "ib_c.h"

bool use_twins;

static struct rdma_ah_attr attrs[2];

static int parse(char *text, struct sockaddr_storage *addr)
{
	struct sockaddr_ib *ib = (struct sockaddr_ib *)addr;
	char *host = strsep(&text, strchr(text, ',') ? "," : ":");
	u16 pkey, port;

	memset(addr, 0, sizeof(*addr));
	if (!text)
		return strcmp(host, "-") ? -EINVAL : 0;
	if (!strchr(host, ':'))
		return inet_pton_with_scope(&init_net, AF_INET, host, text, addr);
	if (sscanf(text, "%hx,%hu", &pkey, &port) != 2 ||
	    !in6_pton(host, -1, ib->sib_addr.sib_raw, -1, NULL))
		return -EINVAL;
	ib->sib_family = AF_IB;
	ib->sib_pkey = cpu_to_be16(pkey);
	ib->sib_sid = cpu_to_be64(RDMA_IB_IP_PS_TCP | port);
	ib->sib_sid_mask = cpu_to_be64(U64_MAX);
	return 0;
}

static int listen(char *text)
{
	struct end *end = end_create("listener");
	struct sockaddr_storage addr;
	int err;

	err = PTR_ERR_OR_ZERO(end) ?: parse(text, &addr) ?:
	      rdma_bind_addr(end->id, (struct sockaddr *)&addr);
	if (err)
		return err;
	note_id(end->side, "bound", end->id);
	return rdma_listen(end->id, 16);
}

static int connect(char **argv)
{
	struct end *end = end_create("client");
	struct sockaddr_storage src, dst;
	int err;

	err = PTR_ERR_OR_ZERO(end) ?: parse(argv[0], &src) ?: parse(argv[1], &dst);
	if (err)
		return err;
	strscpy(end->order, argv[2]);
	strscpy(end->option, argv[3] ?: "");
	rdma_lock_handler(end->id);
	err = rdma_resolve_addr(end->id, (struct sockaddr *)&src, (struct sockaddr *)&dst, 2000);
	if (err)
		end_fail(end, err);
	rdma_unlock_handler(end->id);
	return 0;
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
	bool answer = !strcmp(argv[0], "answer");
	struct end *end;

	guard(mutex)(&ids_lock);
	if (!strcmp(argv[0], "listen") && argc == 2)
		return listen(argv[1]);
	if (!strcmp(argv[0], "connect") && argc >= 4)
		return connect(argv + 1);
	if (!strcmp(argv[0], "ah") && argc >= 3)
		return attr_command(argv + 1, reply);

	end = end_newest(answer ? "server" : "client");
	if (!end)
		return -ENOENT;
	if (!strcmp(argv[0], "send") && argc == 2 && end->id->qp)
		return end_send(end, argv[1]);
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

	guard(mutex)(&command_lock);
	if (!strcmp(argv[0], "calls") && argc == 2)
		use_twins = !strcmp(argv[1], "twins");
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

static int __init ib_c_init(void)
{
	control_create(command);
	return 0;
}
module_init(ib_c_init);

static void __exit ib_c_exit(void)
{
	control_remove();
	reset();
}
module_exit(ib_c_exit);

MODULE_DESCRIPTION("An InfiniBand client and server in C, for tests");
MODULE_LICENSE("GPL");
