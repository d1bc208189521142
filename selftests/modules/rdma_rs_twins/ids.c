// SPDX-License-Identifier: GPL-2.0
/* The connection manager's calls, on ids in states that they were not made for. */
#include <linux/jhash.h>
#include <rdma/ib_cm.h>

#include "twins.h"

#define POISON 0xa5

static const u8 data[U8_MAX] = "twins";

static long gids(const struct calls *c, struct rdma_cm_id *id, bool sgid, bool dgid)
{
	union ib_gid out[2];

	memset(out, POISON, sizeof(out));
	c->read_gids(id, sgid ? &out[0] : NULL, dgid ? &out[1] : NULL);
	return jhash(out, sizeof(out), 0);
}

static long reject_data(const struct calls *c, struct rdma_cm_id *id, int status, u8 len)
{
	struct rdma_cm_event event = {
		.event = RDMA_CM_EVENT_REJECTED,
		.status = status,
		.param.conn = { .private_data = len ? data : NULL, .private_data_len = len },
	};
	u8 out = POISON;
	long found = (long)c->consumer_reject_data(id, &event, &out);

	return found * 256 + out;
}

static void check_reasons(struct rdma_cm_id *id)
{
	static const int extremes[] = { INT_MIN, INT_MAX, 65536 + IB_CM_REJ_CONSUMER_DEFINED };
	bool iwarp = id->device && rdma_protocol_iwarp(id->device, id->port_num);

	for (int i = -300; i < 300 + (int)ARRAY_SIZE(extremes); i++) {
		int status = i < 300 ? i : extremes[i - 300];

		EXPECT(strlen(ours.reject_msg(id, status)) > 0, true);
		if (!id->device) {
			/* The kernel's versions crash here. */
			EXPECT(reject_data(&ours, id, status, 8), 0);
			continue;
		}
		SAME(reject_data(c, id, status, 0));
		/* siw reports a consumer's reject as a reset, whose data the kernel drops. */
		EXPECT(reject_data(&ours, id, status, U8_MAX),
		       reject_data(&kernels, id,
				   iwarp && status == -ECONNRESET ? -ECONNREFUSED : status,
				   U8_MAX));
	}
}

static void check_reads(struct rdma_cm_id *id)
{
	for (int outputs = 0; outputs < 4; outputs++)
		EXPECT(gids(&ours, id, outputs & 1, outputs & 2),
		       id->device ? gids(&kernels, id, outputs & 1, outputs & 2) :
				    gids(&kernels, id, false, false));
	check_reasons(id);
}

static void check_idle(struct rdma_cm_id *id)
{
	check_reads(id);
	EXPECT(ours.reject(id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED), -EINVAL);
	EXPECT(ours.reject(id, data, 8, 0), -EINVAL);
	EXPECT(ours.reject(id, data, U8_MAX, U8_MAX), -EINVAL);
}

static int ignore(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	return 0;
}

static void check_states(struct sockaddr *addr, bool ud)
{
	struct rdma_cm_id *id = rdma_create_id(&init_net, ignore, NULL,
					       ud ? RDMA_PS_UDP : RDMA_PS_TCP,
					       ud ? IB_QPT_UD : IB_QPT_RC);

	EXPECT(PTR_ERR_OR_ZERO(id), 0);
	if (IS_ERR(id))
		return;
	check_idle(id);
	EXPECT(rdma_bind_addr(id, addr), 0);
	check_idle(id);
	EXPECT(rdma_listen(id, 1), 0);
	check_idle(id);
	rdma_destroy_id(id);
}

void check_ids(struct sockaddr *local)
{
	struct sockaddr_in any = { .sin_family = AF_INET };

	check_states((struct sockaddr *)&any, false);
	check_states(local, false);
	check_states(local, true);
}

/* Tries every length that is too long, then rejects with "twins", then once more. */
int check_request(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	int most;

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	most = rdma_protocol_iwarp(id->device, id->port_num) ? 251 : 148;
	check_reads(id);
	for (int len = most + 1; len <= U8_MAX; len++)
		EXPECT(ours.reject(id, data, len, IB_CM_REJ_CONSUMER_DEFINED), -EINVAL);
	EXPECT(ours.reject(id, data, strlen(data), IB_CM_REJ_CONSUMER_DEFINED), 0);
	EXPECT(ours.reject(id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED), -EINVAL);
	check_reads(id);
	return -ECONNREFUSED;
}
