// SPDX-License-Identifier: GPL-2.0
/*
 * Compares the connection manager's C entry points with ib_core's, on ids that do not connect.
 */

#include "cm_c.h"

#define CHECK(reply, condition) ({						\
	bool ok = (condition);							\
										\
	if (!ok)								\
		seq_buf_printf(reply, "line %d: %s\n", __LINE__, #condition);	\
	ok ? 0 : -EBADE;							\
})

/* Fills gids with ours, and returns whether ib_core agrees, for each choice of outputs. */
bool gids_agree(struct rdma_cm_id *id, union ib_gid gids[2])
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

static int handle(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		complete(id->context);
	return 0;
}

static int bind_to(struct rdma_cm_id *id, const char *text)
{
	struct sockaddr_storage addr;

	return parse_address(text, &addr) ?: rdma_bind_addr(id, (struct sockaddr *)&addr);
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

	err = parse_address(argv[2], &dst) ?: bind_to(id, argv[1]) ?:
	      CHECK(reply, gids_agree(id, gids)) ?:
	      rdma_resolve_addr(id, NULL, (struct sockaddr *)&dst, 20000) ?:
	      CHECK(reply, wait_for_completion_timeout(id->context, 20 * HZ)) ?:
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

int check_command(int argc, char **argv, struct seq_buf *reply)
{
	bool ud = argc == 3 && !strcmp(argv[1], "ud");
	DECLARE_COMPLETION_ONSTACK(resolved);
	struct rdma_cm_id *id = create_id(handle, &resolved, ud);
	int err = -EINVAL;

	if (IS_ERR(id))
		return PTR_ERR(id);
	if (!strcmp(argv[0], "unbound"))
		err = check_unbound(id, reply) ?: bind_to(id, "0.0.0.0:0") ?: check_unbound(id, reply);
	else if (!strcmp(argv[0], "resolve") && argc == 3)
		err = resolve(id, argv, reply);
	else if (!strcmp(argv[0], "decode") && argc == 3)
		err = bind_to(id, argv[2]) ?: decode(id, RDMA_CM_EVENT_REJECTED, reply) ?:
		      ud ? decode(id, RDMA_CM_EVENT_UNREACHABLE, reply) : 0;
	rdma_destroy_id(id);
	return err;
}
