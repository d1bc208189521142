// SPDX-License-Identifier: GPL-2.0
/*
 * Connects to each of a list of local addresses and ports in turn, for as long
 * as it is loaded, whether or not the address or its device is still there.
 * On an accepted connection it expects its message back. Its parameters count
 * the outcomes.
 */

#include <linux/inet.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/random.h>

#include <rdma_cm_rs.h>

static char *addresses[8], *ports[4];
static unsigned int address_count, port_count;
module_param_array(addresses, charp, &address_count, 0444);
module_param_array(ports, charp, &port_count, 0444);

static unsigned int attempts, garbled, rxe_rejects, siw_rejects, rxe_echoes, siw_echoes;
module_param(attempts, uint, 0444);
MODULE_PARM_DESC(attempts, "Calls of rdma_connect()");
module_param(garbled, uint, 0444);
MODULE_PARM_DESC(garbled, "Resolved ids whose GIDs were not ib_core's, and wrong echoes");
module_param(rxe_rejects, uint, 0444);
MODULE_PARM_DESC(rxe_rejects, "Rejects over RoCE that said \"closed\"");
module_param(siw_rejects, uint, 0444);
MODULE_PARM_DESC(siw_rejects, "Rejects over iWARP that said \"closed\"");
module_param(rxe_echoes, uint, 0444);
MODULE_PARM_DESC(rxe_echoes, "Messages that came back over RoCE");
module_param(siw_echoes, uint, 0444);
MODULE_PARM_DESC(siw_echoes, "Messages that came back over iWARP");

#define MESSAGE_SIZE	1500
#define MESSAGES	4

/* What is sent, and then what is received. */
static u8 *buffer;
static struct task_struct *knocker;

struct knock {
	struct completion done;
	enum rdma_cm_event_type event;
	bool querying;
	bool destroyed;
};

static bool is_iwarp(struct rdma_cm_id *id)
{
	return rdma_protocol_iwarp(id->device, id->port_num);
}

static void check_gids(struct rdma_cm_id *id)
{
	union ib_gid ours[2] = {}, theirs[2] = {};

	rdma_rs_read_gids(id, &ours[0], &ours[1]);
	rdma_read_gids(id, &theirs[0], &theirs[1]);
	garbled += !!memcmp(ours, theirs, sizeof(ours));
}

static int on_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct knock *knock = id->context;
	const char *data;
	bool destroy;
	u8 len;

	/* rdma_cm can oops if we destroy an id whose device goes during a route query. */
	destroy = knock->querying && event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
	knock->destroyed = destroy;
	knock->querying = event->event == RDMA_CM_EVENT_ADDR_RESOLVED && !rdma_resolve_route(id, 1000);
	if (knock->querying)
		return 0;

	if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		check_gids(id);
	if (event->event == RDMA_CM_EVENT_REJECTED) {
		data = rdma_rs_consumer_reject_data(id, event, &len);
		if (data && len >= 6 && !memcmp(data, "closed", 6))
			++*(is_iwarp(id) ? &siw_rejects : &rxe_rejects);
	}
	WRITE_ONCE(knock->event, event->event);
	complete(&knock->done);
	return destroy;
}

static bool got(struct knock *knock, enum rdma_cm_event_type event)
{
	return wait_for_completion_timeout(&knock->done, 2 * HZ) && READ_ONCE(knock->event) == event;
}

/* Fails if the server or the device goes meanwhile. The drivers in question do no real DMA. */
static bool echo_once(struct rdma_cm_id *id)
{
	struct ib_sge out = { (uintptr_t)buffer, MESSAGE_SIZE, id->qp->pd->local_dma_lkey };
	struct ib_sge in = { out.addr + MESSAGE_SIZE, MESSAGE_SIZE, out.lkey };
	struct ib_send_wr send = {
		.sg_list = &out, .num_sge = 1, .opcode = IB_WR_SEND, .send_flags = IB_SEND_SIGNALED,
	};
	struct ib_recv_wr recv = { .sg_list = &in, .num_sge = 1 };
	unsigned long deadline = jiffies + HZ;
	unsigned int pending = 2;
	struct ib_wc wc;

	get_random_bytes(buffer, MESSAGE_SIZE);
	if (ib_post_recv(id->qp, &recv, NULL) || ib_post_send(id->qp, &send, NULL))
		return false;
	while (pending) {
		if (ib_poll_cq(id->qp->recv_cq, 1, &wc) == 1) {
			if (wc.status != IB_WC_SUCCESS)
				return false;
			pending--;
			continue;
		}
		if (time_after(jiffies, deadline))
			return false;
		schedule_timeout_interruptible(1);
	}
	garbled += !!memcmp(buffer, buffer + MESSAGE_SIZE, MESSAGE_SIZE);
	++*(is_iwarp(id) ? &siw_echoes : &rxe_echoes);
	return true;
}

static void connect_once(struct rdma_cm_id *id, struct knock *knock)
{
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_RC,
		.cap = { .max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct rdma_conn_param param = { .retry_count = 3, .rnr_retry_count = 3 };
	struct ib_pd *pd = ib_alloc_pd(id->device, 0);
	struct ib_cq *cq;

	if (IS_ERR(pd))
		goto destroy_id;
	cq = ib_alloc_cq(id->device, NULL, 4, 0, IB_POLL_DIRECT);
	if (IS_ERR(cq))
		goto free_pd;
	attr.send_cq = cq;
	attr.recv_cq = cq;
	if (rdma_create_qp(id, pd, &attr))
		goto free_cq;

	attempts++;
	if (!rdma_connect(id, &param) && got(knock, RDMA_CM_EVENT_ESTABLISHED)) {
		for (int i = 0; i < MESSAGES && echo_once(id); i++)
			;
		rdma_disconnect(id);
	}
	rdma_destroy_qp(id);
free_cq:
	ib_free_cq(cq);
free_pd:
	ib_dealloc_pd(pd);
destroy_id:
	rdma_destroy_id(id);
}

/* Until it is destroyed, the id keeps its device from going. */
static void knock_once(struct sockaddr *to)
{
	struct knock knock = { .done = COMPLETION_INITIALIZER_ONSTACK(knock.done) };
	struct rdma_cm_id *id = rdma_create_id(&init_net, on_event, &knock, RDMA_PS_TCP, IB_QPT_RC);

	if (IS_ERR(id))
		return;
	/* Every query ends with an event. */
	if (!rdma_resolve_addr(id, NULL, to, 1000))
		wait_for_completion(&knock.done);
	if (READ_ONCE(knock.event) == RDMA_CM_EVENT_ROUTE_RESOLVED)
		connect_once(id, &knock);
	else if (!knock.destroyed)
		rdma_destroy_id(id);
}

static int keep_knocking(void *data)
{
	struct sockaddr_storage to;
	unsigned int turn;

	for (turn = 0; !kthread_should_stop(); turn++) {
		if (!inet_pton_with_scope(&init_net, AF_UNSPEC, addresses[turn % address_count],
					  ports[turn / address_count % port_count], &to))
			knock_once((struct sockaddr *)&to);
		schedule_timeout_interruptible(HZ / 20);
	}
	return 0;
}

static int __init knocker_init(void)
{
	if (!address_count || !port_count)
		return -EINVAL;
	buffer = kmalloc(2 * MESSAGE_SIZE, GFP_KERNEL);
	if (!buffer)
		return -ENOMEM;
	knocker = kthread_run(keep_knocking, NULL, "knocker");
	if (IS_ERR(knocker))
		kfree(buffer);
	return PTR_ERR_OR_ZERO(knocker);
}

static void __exit knocker_exit(void)
{
	kthread_stop(knocker);
	kfree(buffer);
}

module_init(knocker_init);
module_exit(knocker_exit);
MODULE_DESCRIPTION("Makes connection attempts for the stress test");
MODULE_LICENSE("GPL");
