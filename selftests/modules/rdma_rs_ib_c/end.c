// SPDX-License-Identifier: GPL-2.0
/*
 * The life of an id, which its events drive.
 */

#include <linux/nsproxy.h>
#include <rdma/rdma_cm_ib.h>

#include "ib_c.h"

DEFINE_MUTEX(ids_lock);

static DEFINE_SPINLOCK(ends_lock);
static LIST_HEAD(ends);

static void close_end(struct end *end)
{
	guard(mutex)(&ids_lock);
	if (!end->id)
		return;
	rdma_lock_handler(end->id);
	end->closing = true;
	rdma_unlock_handler(end->id);

	if (end->id->qp) {
		ib_drain_qp(end->id->qp);
		rdma_destroy_qp(end->id);
	}
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	rdma_destroy_id(end->id);
	end->id = NULL;
}

static void close_work(struct work_struct *work)
{
	close_end(container_of(work, struct end, close_work));
}

/* Needs the id's handler mutex. */
static void close_soon(struct end *end)
{
	end->closing = true;
	queue_work(system_long_wq, &end->close_work);
}

void end_fail(struct end *end, int err)
{
	note("%s failed %pe", end->side, ERR_PTR(err));
	close_soon(end);
}

/* A listener is older than its requests, so none is added behind the loop. */
void close_all(void)
{
	struct end *end;

	for (;;) {
		scoped_guard(spinlock, &ends_lock) {
			end = list_first_entry_or_null(&ends, struct end, link);
			if (!end)
				return;
			list_del(&end->link);
		}
		close_end(end);
		cancel_work_sync(&end->close_work);
		kfree(end);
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

/* The fabric's adapters take virtual addresses, so there is nothing to unmap. */
static struct ib_sge map(struct end *end, char *buffer, u32 len)
{
	return (struct ib_sge) {
		.addr = ib_dma_map_single(end->id->device, buffer, len, DMA_BIDIRECTIONAL),
		.length = len,
		.lkey = end->pd->local_dma_lkey,
	};
}

int end_send(struct end *end, const char *text)
{
	struct ib_sge sge = map(end, end->out, scnprintf(end->out, MESSAGE_SIZE, "%s", text));
	struct ib_send_wr wr = {
		.wr_cqe = &end->sent,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	};

	return ib_post_send(end->id->qp, &wr, NULL);
}

static void send_done(struct ib_cq *cq, struct ib_wc *wc)
{
}

static void recv_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct end *end = cq->cq_context;

	if (wc->status != IB_WC_SUCCESS)
		return;
	note("%s received %.*s", end->side, (int)wc->byte_len, end->in);
	if (!strcmp(end->side, "server"))
		end_send(end, end->in);
}

static int create_qp(struct end *end)
{
	struct ib_qp_init_attr init = {
		.cap = { .max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_sge sge;
	struct ib_recv_wr wr = { .wr_cqe = &end->received, .sg_list = &sge, .num_sge = 1 };

	end->pd = ib_alloc_pd(end->id->device, 0);
	if (IS_ERR(end->pd))
		return PTR_ERR(end->pd);
	end->cq = ib_alloc_cq(end->id->device, end, 4, 0, IB_POLL_WORKQUEUE);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	sge = map(end, end->in, MESSAGE_SIZE - 1);
	return rdma_create_qp(end->id, end->pd, &init) ?: ib_post_recv(end->id->qp, &wr, NULL);
}

static void alphabet(char *to, int len)
{
	for (int i = 0; i < len; i++)
		to[i] = 'a' + i % 26;
}

static void reject(struct end *end, u8 len, u8 reason)
{
	char data[U8_MAX];
	int err;

	alphabet(data, len);
	err = CALL(reject, end->id, data, len, reason);
	if (err == -EINVAL)
		err = CALL(reject, end->id, "retry", 5, reason);
	if (err)
		end_fail(end, err);
	else
		close_soon(end);
}

/* Answers a request or a response. Needs the id's handler mutex. */
void end_obey(struct end *end, const char *order)
{
	char data[U8_MAX];
	struct rdma_conn_param param = { .private_data = data, .rnr_retry_count = 7 };
	u8 len, reason;
	int err;

	if (sscanf(order, "reject:%hhu:%hhu", &len, &reason) == 2) {
		reject(end, len, reason);
	} else if (sscanf(order, "accept:%hhu", &param.private_data_len) == 1) {
		alphabet(data, param.private_data_len);
		err = create_qp(end) ?: rdma_accept(end->id, &param);
		if (err)
			end_fail(end, err);
	} else if (strcmp(order, "hold")) {
		close_soon(end);
	}
}

static int connect(struct end *end)
{
	static atomic_t unused_qp_num = ATOMIC_INIT(0x800000);
	char data[U8_MAX] = {};
	struct rdma_conn_param param = { .private_data = data, .rnr_retry_count = 7 };
	u8 len;

	note_id(end->side, "route", end->id);
	if (!strcmp(end->order, "-"))
		return 0;
	if (sscanf(end->order, "len:%hhu", &len) == 1)
		alphabet(data + 2, len - 2);
	else if (sscanf(end->order, "head:%2hhx%2hhx", &data[0], &data[1]) == 2)
		len = 2;
	else
		len = 2 + sprintf(data + 2, "%s", end->order);
	param.private_data_len = len;

	/* rdma_cm leaves the response to an id that has no QP. */
	if (str_has_prefix(end->option, "reject:") || !strcmp(end->option, "drop")) {
		param.qp_num = atomic_inc_return(&unused_qp_num);
		return rdma_connect_locked(end->id, &param);
	}
	return create_qp(end) ?: rdma_connect_locked(end->id, &param);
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
	unsigned int ms;
	u8 hop_limit;
	u16 dlid;

	note_id(end->side, "address", end->id);
	if (sscanf(end->option, "path:%hx:%hhu", &dlid, &hop_limit) == 2)
		return set_path(end, dlid, hop_limit) ?: connect(end);
	if (sscanf(end->option, "ms:%u", &ms) != 1)
		ms = 120 * MSEC_PER_SEC;
	return rdma_resolve_route(end->id, ms);
}

static struct end *new_end(const char *side)
{
	struct end *end = kzalloc_obj(*end);

	if (!end)
		return NULL;
	end->side = side;
	end->sent.done = send_done;
	end->received.done = recv_done;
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
	const char *data = param->private_data;
	struct end *end = new_end("server");

	if (!end)
		return -ENOMEM;
	adopt(end, id);
	note_id(end->side, "request", id);
	note("server data %u %2phN %.*s", param->private_data_len, data,
	     param->private_data_len - 2, data + 2);
	strscpy(end->order, data + 2);
	end_obey(end, end->order);
	return 0;
}

static void note_reject(struct end *end, struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	const void *data;
	u8 len;

	data = CALL(consumer_reject_data, end->id, event, &len);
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
 * begun to destroy the id. So a client without a route leaves that to rdma_cm.
 */
static int device_removed(struct end *end)
{
	note("%s removed", end->side);
	if (strcmp(end->side, "client") || end->id->route.num_pri_alt_paths) {
		close_soon(end);
		return 0;
	}
	end->id = NULL;
	return -ENODEV;
}

static int handle(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	struct end *end = id->context;
	int err = 0;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		return take_request(id, param);
	if (end->closing)
		return 0;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		err = find_route(end);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		err = connect(end);
		break;
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		end_obey(end, end->option);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		note("%s reply %u %.*s", end->side, param->private_data_len,
		     param->private_data_len, (const char *)param->private_data ?: "");
		note_id(end->side, "established", id);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return device_removed(end);
	default:
		if (note_ending(end, event))
			close_soon(end);
		else
			err = event->status;
	}
	if (err)
		end_fail(end, err);
	return 0;
}

struct end *end_create(const char *side)
{
	struct end *end = new_end(side);
	struct rdma_cm_id *id;

	if (!end)
		return ERR_PTR(-ENOMEM);
	id = rdma_create_id(current->nsproxy->net_ns, handle, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id)) {
		kfree(end);
		return ERR_CAST(id);
	}
	adopt(end, id);
	note_id(side, "new", id);
	return end;
}
