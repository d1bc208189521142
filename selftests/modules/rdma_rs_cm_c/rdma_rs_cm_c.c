// SPDX-License-Identifier: GPL-2.0
/*
 * Compares the connection manager's C entry points with ib_core's.
 *
 *   unbound          check an id without an address, and one with a wildcard
 *   resolve SRC DST  check a bound and then a resolved id, and print its GIDs
 *   decode ADDR      check every reject name; print where consumer data differs
 *   decode-ud ADDR   the same for a UD id, with REJECTED and then UNREACHABLE
 *   listen PORT      obey "reject:N:REASON" in each request, RC and UD; if that
 *                    fails with EINVAL, reject with "retry"
 *   last             print the GIDs of the last request, which were checked
 *
 * An address is an IP address, or "ib:" and a GID for AF_IB.
 */

#include <linux/inet.h>
#include <rdma/ib.h>
#include <rdma/ib_cm.h>

#include <rdma_cm_rs.h>

#include "../common/control.h"

#define POISON 0xa5

#define CHECK(reply, condition) ({						\
	bool ok = (condition);							\
										\
	if (!ok)								\
		seq_buf_printf(reply, "line %d: %s\n", __LINE__, #condition);	\
	ok ? 0 : -EBADE;							\
})

static struct rdma_cm_id *listeners[2];
static DECLARE_COMPLETION(resolved);
static union ib_gid last_gids[2];
static bool last_agreed;

/* Fills gids with ours, and returns whether ib_core agrees, for each choice of outputs. */
static bool gids_agree(struct rdma_cm_id *id, union ib_gid gids[2])
{
	union ib_gid theirs[2], single[2];

	memset(gids, POISON, sizeof(theirs));
	memset(theirs, POISON, sizeof(theirs));
	memset(single, POISON, sizeof(single));
	rdma_rs_read_gids(id, &gids[0], &gids[1]);
	rdma_read_gids(id, &theirs[0], &theirs[1]);
	rdma_rs_read_gids(id, &single[0], NULL);
	rdma_rs_read_gids(id, NULL, &single[1]);
	rdma_rs_read_gids(id, NULL, NULL);
	return !memcmp(gids, theirs, sizeof(theirs)) && !memcmp(gids, single, sizeof(single));
}

static void answer(struct rdma_cm_id *id, const struct rdma_conn_param *param)
{
	char order[32] = "", data[U8_MAX];
	u8 len, reason;

	last_agreed = gids_agree(id, last_gids);
	if (param->private_data)
		memcpy(order, param->private_data, min(param->private_data_len, sizeof(order) - 1));
	if (!strcmp(order, "null")) {
		rdma_rs_reject(id, NULL, 200, IB_CM_REJ_CONSUMER_DEFINED);
		return;
	}
	if (sscanf(order, "reject:%hhu:%hhu", &len, &reason) != 2)
		return;
	for (int i = 0; i < len; i++)
		data[i] = 'a' + i % 26;
	if (rdma_rs_reject(id, data, len, reason) == -EINVAL)
		rdma_rs_reject(id, "retry", 5, reason);
	/* A request is answered once. */
	WARN_ON(rdma_rs_reject(id, NULL, 0, reason) != -EINVAL);
}

static int handle(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		answer(id, &event->param.conn);
		return -ECONNREFUSED;
	}
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		complete(&resolved);
	return 0;
}

static int parse(const char *text, struct sockaddr_storage *addr)
{
	struct sockaddr_ib *ib = (struct sockaddr_ib *)addr;

	memset(addr, 0, sizeof(*addr));
	if (!str_has_prefix(text, "ib:"))
		return inet_pton_with_scope(&init_net, AF_UNSPEC, text, NULL, addr);
	ib->sib_family = AF_IB;
	ib->sib_pkey = cpu_to_be16(0xffff);
	ib->sib_sid = cpu_to_be64(RDMA_IB_IP_PS_TCP);
	ib->sib_sid_mask = cpu_to_be64(RDMA_IB_IP_PS_MASK);
	return in6_pton(text + 3, -1, ib->sib_addr.sib_raw, -1, NULL) ? 0 : -EINVAL;
}

static int bind_to(struct rdma_cm_id *id, const char *text)
{
	struct sockaddr_storage addr;

	return parse(text, &addr) ?: rdma_bind_addr(id, (struct sockaddr *)&addr);
}

static int check_unbound(struct rdma_cm_id *id, struct seq_buf *reply)
{
	struct rdma_cm_event event = { .status = IB_CM_REJ_CONSUMER_DEFINED };
	union ib_gid gids[2];
	u8 len = POISON;

	memset(gids, POISON, sizeof(gids));
	rdma_rs_read_gids(id, &gids[0], &gids[1]);
	return CHECK(reply, !memchr_inv(gids, POISON, sizeof(gids))) ?:
	       CHECK(reply, rdma_rs_reject(id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED) == -EINVAL) ?:
	       CHECK(reply, !strcmp(rdma_rs_reject_msg(id, 28), "unrecognized transport")) ?:
	       CHECK(reply, !rdma_rs_consumer_reject_data(id, &event, &len) && !len);
}

static int resolve(struct rdma_cm_id *id, char **argv, struct seq_buf *reply)
{
	struct sockaddr_storage dst;
	union ib_gid gids[2];
	int err;

	reinit_completion(&resolved);
	err = parse(argv[2], &dst) ?: bind_to(id, argv[1]) ?:
	      CHECK(reply, gids_agree(id, gids)) ?:
	      rdma_resolve_addr(id, NULL, (struct sockaddr *)&dst, 20000) ?:
	      CHECK(reply, wait_for_completion_timeout(&resolved, 20 * HZ)) ?:
	      CHECK(reply, gids_agree(id, gids)) ?:
	      CHECK(reply, rdma_rs_reject(id, NULL, 0, 28) == rdma_reject(id, NULL, 0, 28));
	if (!err)
		seq_buf_printf(reply, "%pI6 %pI6\n", gids[0].raw, gids[1].raw);
	return err;
}

static int decode(struct rdma_cm_id *id, enum rdma_cm_event_type type, struct seq_buf *reply)
{
	struct rdma_cm_event event = { .event = type };

	event.param.conn.private_data = "data";
	for (int status = -300; status <= 300; status++) {
		if (CHECK(reply, !strcmp(rdma_rs_reject_msg(id, status), rdma_reject_msg(id, status))))
			return -EBADE;

		for (int len = 0; len <= 4; len += 4) {
			u8 our_len = POISON, their_len;
			const void *ours, *theirs;

			event.status = status;
			event.param.conn.private_data_len = len;
			ours = rdma_rs_consumer_reject_data(id, &event, &our_len);
			theirs = rdma_consumer_reject_data(id, &event, &their_len);
			if (ours != theirs || our_len != their_len)
				seq_buf_printf(reply, "status %d: %.*s\n", status, our_len,
					       (const char *)ours ?: "");
		}
	}
	return 0;
}

static struct rdma_cm_id *create_id(bool ud)
{
	return rdma_create_id(&init_net, handle, NULL, ud ? RDMA_PS_UDP : RDMA_PS_TCP,
			      ud ? IB_QPT_UD : IB_QPT_RC);
}

static int listen_on(bool ud, u16 port)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct rdma_cm_id *id;

	if (listeners[ud])
		return -EBUSY;
	id = create_id(ud);
	if (IS_ERR(id))
		return PTR_ERR(id);
	listeners[ud] = id;
	return rdma_restrict_node_type(id, ud ? RDMA_NODE_IB_CA : RDMA_NODE_UNSPECIFIED) ?:
	       rdma_bind_addr(id, (struct sockaddr *)&any) ?: rdma_listen(id, 16) ?:
	       rdma_rs_reject(id, NULL, 0, 28) == -EINVAL ? 0 : -EBADE;
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	bool ud = !strcmp(argv[0], "decode-ud");
	struct rdma_cm_id *id;
	int err = -EINVAL;
	u16 port;

	if (!strcmp(argv[0], "listen") && argc == 2)
		return kstrtou16(argv[1], 10, &port) ?: listen_on(false, port) ?:
		       listen_on(true, port);
	if (!strcmp(argv[0], "last")) {
		seq_buf_printf(reply, "%pI6 %pI6\n", last_gids[0].raw, last_gids[1].raw);
		return CHECK(reply, last_agreed);
	}

	id = create_id(ud);
	if (IS_ERR(id))
		return PTR_ERR(id);
	if (!strcmp(argv[0], "unbound"))
		err = check_unbound(id, reply) ?: bind_to(id, "0.0.0.0") ?: check_unbound(id, reply);
	else if (!strcmp(argv[0], "resolve") && argc == 3)
		err = resolve(id, argv, reply);
	else if (!strcmp(argv[0], "decode") && argc == 2)
		err = bind_to(id, argv[1]) ?: decode(id, RDMA_CM_EVENT_REJECTED, reply);
	else if (ud && argc == 2)
		err = bind_to(id, argv[1]) ?: decode(id, RDMA_CM_EVENT_REJECTED, reply) ?:
		      decode(id, RDMA_CM_EVENT_UNREACHABLE, reply);
	rdma_destroy_id(id);
	return err;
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
	for (int i = 0; i < ARRAY_SIZE(listeners); i++)
		if (listeners[i])
			rdma_destroy_id(listeners[i]);
}
module_exit(cm_c_exit);

MODULE_DESCRIPTION("Tests of rdma_cm_rs's connection manager from C");
MODULE_LICENSE("GPL");
