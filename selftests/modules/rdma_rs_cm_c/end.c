// SPDX-License-Identifier: GPL-2.0
/*
 * The life of an id, which its events drive.
 */

#include <linux/nsproxy.h>
#include <rdma/rdma_cm_ib.h>

#include "cm_c.h"

DEFINE_MUTEX(ids_lock);

static DEFINE_SPINLOCK(ends_lock);
static LIST_HEAD(ends);

static void close_end(struct end *end)
{
	guard(mutex)(&ids_lock);
	if (!end->id)
		return;
	rdma_lock_handler(end->id);
	WRITE_ONCE(end->closing, true);
	rdma_unlock_handler(end->id);

	if (end->established)
		rdma_disconnect(end->id);
	qp_destroy(end);
	rdma_destroy_id(end->id);
	end->id = NULL;
}

static void close_work(struct work_struct *work)
{
	close_end(container_of(work, struct end, close_work));
}

void end_close_soon(struct end *end)
{
	WRITE_ONCE(end->closing, true);
	queue_work(system_long_wq, &end->close_work);
	complete(&end->ended);
}

static void fail(struct end *end, int err)
{
	note("%s failed %pe", end->side, ERR_PTR(err));
	end_close_soon(end);
}

void end_free(struct end *end)
{
	scoped_guard(spinlock, &ends_lock)
		list_del(&end->link);
	close_end(end);
	cancel_work_sync(&end->close_work);
	kfree(end);
}

/* A listener is older than its requests, so none is added behind the loop. */
void close_all(void)
{
	struct end *end;

	for (;;) {
		scoped_guard(spinlock, &ends_lock)
			end = list_first_entry_or_null(&ends, struct end, link);
		if (!end)
			return;
		end_free(end);
	}
}

/* Needs ids_lock. */
struct end *end_newest(const char *side)
{
	struct end *end;

	guard(spinlock)(&ends_lock);
	list_for_each_entry_reverse(end, &ends, link)
		if (end->id && !strcmp(end->side, side))
			return end;
	return NULL;
}

static void alphabet(char *to, int len)
{
	for (int i = 0; i < len; i++)
		to[i] = 'a' + i % 26;
}

static void reject(struct end *end, const char *data, u8 len, u8 reason)
{
	int err = CALL(reject, end->id, data, len, reason);

	if (err == -EINVAL)
		err = CALL(reject, end->id, "retry", 5, reason);
	/* A request is answered once. */
	WARN_ON(!use_core && rdma_rs_reject(end->id, NULL, 0, reason) != -EINVAL);
	if (err)
		fail(end, err);
	else
		end_close_soon(end);
}

/* Answers a request or a response. Needs the id's handler mutex. */
void end_obey(struct end *end, const char *order)
{
	char data[U8_MAX];
	struct rdma_conn_param param = { .private_data = data, .rnr_retry_count = 7 };
	u8 len, reason;
	int err;

	if (sscanf(order, "reject:%hhu:%hhu", &len, &reason) == 2) {
		alphabet(data, len);
		reject(end, data, len, reason);
	} else if (!strcmp(order, "null")) {
		reject(end, NULL, 200, IB_CM_REJ_CONSUMER_DEFINED);
	} else if (sscanf(order, "accept:%hhu", &param.private_data_len) == 1) {
		alphabet(data, param.private_data_len);
		err = qp_create(end) ?: rdma_accept(end->id, &param);
		if (err)
			fail(end, err);
	} else if (strcmp(order, "hold")) {
		end_close_soon(end);
	}
}

static int connect(struct end *end)
{
	static atomic_t unused_qp_num = ATOMIC_INIT(0x800000);
	const struct plan *plan = &end->plan;
	char data[U8_MAX] = { plan->head[0], plan->head[1] }, *rest = data + plan->head_len;
	struct rdma_conn_param param = { .private_data = data, .retry_count = 3, .rnr_retry_count = 7 };
	int err;

	WRITE_ONCE(end->resolving, false);
	note_id(end->side, "route", end->id);
	if (!strcmp(plan->order, "-"))
		return 0;
	if (sscanf(plan->order, "len:%hhu", &param.private_data_len) == 1)
		alphabet(rest, param.private_data_len - plan->head_len);
	else
		param.private_data_len = plan->head_len + sprintf(rest, "%s", plan->order);

	/* rdma_cm leaves the response to an id that has no QP. */
	if (plan->then[0]) {
		param.qp_num = atomic_inc_return(&unused_qp_num);
		return rdma_connect_locked(end->id, &param);
	}
	err = qp_create(end);
	tally.attempts += !err;
	return err ?: rdma_connect_locked(end->id, &param);
}

static int set_path(struct end *end, u16 dlid, u8 hop_limit)
{
	struct rdma_cm_id *id = end->id;
	struct sa_path_rec path = {
		.rec_type = SA_PATH_REC_TYPE_IB,
		.service_id = rdma_get_service_id(id, (struct sockaddr *)&id->route.addr.dst_addr),
		.pkey = cpu_to_be16(ib_addr_get_pkey(&id->route.addr.dev_addr)),
		.ib.dlid = cpu_to_be16(dlid),
		.reversible = 1,
		.sl = 5,
		.mtu = IB_MTU_4096,
		.rate = IB_RATE_10_GBPS,
		.packet_life_time = 12,
		.hop_limit = hop_limit,
		.flow_label = cpu_to_be32(7),
		.traffic_class = 8,
	};
	struct ib_port_attr port;
	int err;

	err = ib_query_port(id->device, id->port_num, &port);
	if (err)
		return err;
	path.ib.slid = cpu_to_be16(port.lid | 1);
	CALL(read_gids, id, &path.sgid, &path.dgid);
	return rdma_set_ib_path(id, &path);
}

static int find_route(struct end *end)
{
	note_id(end->side, "address", end->id);
	if (end->plan.dlid)
		return set_path(end, end->plan.dlid, end->plan.hop_limit) ?: connect(end);
	return rdma_resolve_route(end->id, end->plan.query_ms);
}

static struct end *new_end(const char *side)
{
	struct end *end = kzalloc_obj(*end);

	if (!end)
		return NULL;
	end->side = side;
	init_completion(&end->ended);
	mutex_init(&end->post_lock);
	INIT_WORK(&end->close_work, close_work);
	return end;
}

static void adopt(struct end *end, struct rdma_cm_id *id)
{
	end->id = id;
	id->context = end;
	guard(spinlock)(&ends_lock);
	list_add_tail(&end->link, &ends);
}

static int take_request(struct rdma_cm_id *id, const struct rdma_conn_param *param)
{
	struct end *end = new_end("server");
	char data[U8_MAX + 1] = {}, *order = data;

	if (!end)
		return -ENOMEM;
	if (param->private_data)
		memcpy(data, param->private_data, param->private_data_len);
	if (!data[0])
		order += 2;
	adopt(end, id);
	note_id(end->side, "request", id);
	note("server data %u %04x %s", param->private_data_len, data[0] ? 0 : data[1], order);
	end_obey(end, order);
	return 0;
}

static void note_reject(struct end *end, struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	const void *data;
	u8 len;

	data = CALL(consumer_reject_data, end->id, event, &len);
	if (data && len >= 6 && !memcmp(data, "closed", 6))
		tally.rejects[is_iwarp(end->id)]++;
	if (data)
		note("%s rejected %d consumer %u %.*s", end->side, event->status, len, len,
		     (const char *)data);
	else
		note("%s rejected %d other %u %.*s", end->side, event->status,
		     param->private_data_len, param->private_data_len,
		     (const char *)param->private_data);
}

/* Returns whether the event ends the id. */
static bool note_ending(struct end *end, struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_REJECTED:
		note_reject(end, event);
		return true;
	case RDMA_CM_EVENT_DISCONNECTED:
		note("%s disconnected", end->side);
		return true;
	case RDMA_CM_EVENT_UNREACHABLE:
		note("%s unreachable", end->side);
		return true;
	default:
		return false;
	}
}

/*
 * After this event rdma_cm cancels a path query, and oopses if another task has
 * begun to destroy the id. So a client that is resolving leaves that to rdma_cm.
 */
static int device_removed(struct end *end)
{
	note("%s removed", end->side);
	if (!end->resolving) {
		end_close_soon(end);
		return 0;
	}
	end->id = NULL;
	complete(&end->ended);
	return -ENODEV;
}

static int handle(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	struct end *end = id->context;
	int err = 0;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		return take_request(id, param);
	if (READ_ONCE(end->closing))
		return 0;
	if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
		return device_removed(end);
	end->steps++;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		err = find_route(end);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		err = connect(end);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		end_obey(end, end->plan.then);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		end->established = true;
		if (end->plan.echoes)
			err = qp_send_random(end);
		note("%s reply %u %.*s", end->side, param->private_data_len,
		     param->private_data_len, (const char *)param->private_data ?: "");
		note_id(end->side, "established", id);
		break;
	default:
		if (note_ending(end, event))
			end_close_soon(end);
		else
			err = event->status;
	}
	if (err)
		fail(end, err);
	return 0;
}

struct rdma_cm_id *create_id(rdma_cm_event_handler handler, void *context, bool ud)
{
	return rdma_create_id(current->nsproxy->net_ns, handler, context,
			      ud ? RDMA_PS_UDP : RDMA_PS_TCP, ud ? IB_QPT_UD : IB_QPT_RC);
}

struct end *end_create(const char *side, bool ud)
{
	struct end *end = new_end(side);
	struct rdma_cm_id *id;

	if (!end)
		return ERR_PTR(-ENOMEM);
	id = create_id(handle, NULL, ud);
	if (IS_ERR(id)) {
		kfree(end);
		return ERR_CAST(id);
	}
	adopt(end, id);
	note_id(side, "new", id);
	return end;
}

/* Starts a client. What becomes of it is in the log. */
struct end *end_connect(const struct plan *plan)
{
	struct end *end = end_create("client", false);
	struct rdma_cm_id *id;
	int err;

	if (IS_ERR(end))
		return end;
	id = end->id;
	end->plan = *plan;
	end->resolving = true;
	rdma_lock_handler(id);
	err = rdma_resolve_addr(id, (struct sockaddr *)&end->plan.src,
				(struct sockaddr *)&end->plan.dst, 1000);
	if (err)
		fail(end, err);
	rdma_unlock_handler(id);
	return end;
}
