/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the programs that connect through librdmacm share. A failure ends the program.
 */
#ifndef PEER_H
#define PEER_H

#include <err.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define DEADLINE_MS 60000

/* A copy of what matters in an event, so that it can be acknowledged at once. */
struct event {
	enum rdma_cm_event_type type;
	struct rdma_cm_id *id;
	int status;
	uint8_t len;
	/* A zero follows the last byte. */
	uint8_t data[UINT8_MAX + 1];
};

static inline void must(bool holds, const char *what)
{
	if (!holds)
		err(1, "%s", what);
}

static inline struct event next_event(struct rdma_event_channel *channel, int deadline_ms)
{
	struct pollfd ready = { .fd = channel->fd, .events = POLLIN };
	struct rdma_cm_event *raw;
	struct event event;

	if (poll(&ready, 1, deadline_ms) != 1)
		errx(1, "no event came");
	must(!rdma_get_cm_event(channel, &raw), "rdma_get_cm_event");
	event = (struct event){ .type = raw->event, .id = raw->id, .status = raw->status };
	/* The UD parameters start with the same two fields. */
	if (raw->param.conn.private_data) {
		event.len = raw->param.conn.private_data_len;
		memcpy(event.data, raw->param.conn.private_data, event.len);
	}
	rdma_ack_cm_event(raw);
	return event;
}

static inline const char *name_of(const struct event *event)
{
	return rdma_event_str(event->type) + strlen("RDMA_CM_EVENT_");
}

/* Ends a line with the event's private data. */
static inline void print_data(const struct event *event)
{
	for (int i = 0; i < event->len; i++)
		printf("%02x", event->data[i]);
	putchar('\n');
}

static inline void expect(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct event event = next_event(channel, DEADLINE_MS);

	if (event.type != type)
		errx(1, "%s (%d) instead of %s", name_of(&event), event.status,
		     rdma_event_str(type));
}

static inline void resolve_route(struct rdma_cm_id *id, struct sockaddr *src, struct sockaddr *dst)
{
	must(!rdma_resolve_addr(id, src, dst, DEADLINE_MS), "rdma_resolve_addr");
	expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	must(!rdma_resolve_route(id, DEADLINE_MS), "rdma_resolve_route");
	expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

static inline void create_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = { .qp_type = id->qp_type, .cap = { 1, 1, 1, 1 } };

	must(!rdma_create_qp(id, NULL, &attr), "rdma_create_qp");
}

static inline void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	rdma_destroy_id(id);
}

#endif
