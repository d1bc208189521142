// SPDX-License-Identifier: GPL-2.0
/*
 * A client that sends the moment it is established, and a listener to compare
 * others with. Both use only the kernel's own calls.
 *
 * connect ADDRESS PORT COUNT	Makes COUNT connections to an echo server, one
 *				at a time, and prints how many were answered
 *				before the first that was not.
 * pair ADDRESS PORT COUNT	The same, with this module's own listener.
 */
#include <linux/delay.h>
#include <linux/inet.h>
#include <rdma/rdma_cm.h>

#include "../common/control.h"

#define MESSAGE_SIZE	64
#define TIMEOUT_MS	5000

struct end {
	struct rdma_cm_id *id;
	struct ib_pd *pd;
	struct ib_cq *cq;
	void *buffer;
	enum rdma_cm_event_type event;
	struct completion changed;
};

static DEFINE_MUTEX(one_command);
static struct end client, server;
static DECLARE_COMPLETION(accepted);

/* siw does no real DMA. */
static struct ib_sge sge_of(struct end *end)
{
	return (struct ib_sge){ (uintptr_t)end->buffer, MESSAGE_SIZE, end->pd->local_dma_lkey };
}

static int send_message(struct end *end)
{
	struct ib_sge sge = sge_of(end);
	struct ib_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IB_WR_SEND };

	return ib_post_send(end->id->qp, &wr, NULL);
}

static bool got_message(struct end *end)
{
	struct ib_wc wc;

	return ib_poll_cq(end->cq, 1, &wc) == 1 && wc.status == IB_WC_SUCCESS &&
	       wc.opcode == IB_WC_RECV;
}

/* Gives the end a QP with a receive. close_end() undoes any part of that. */
static int open_end(struct end *end)
{
	struct ib_qp_init_attr attr = {
		.qp_type = IB_QPT_RC,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { .max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1 },
	};
	struct ib_sge sge;
	struct ib_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	end->buffer = kzalloc(MESSAGE_SIZE, GFP_KERNEL);
	end->pd = ib_alloc_pd(end->id->device, 0);
	end->cq = ib_alloc_cq(end->id->device, NULL, 4, 0, IB_POLL_DIRECT);
	if (!end->buffer || IS_ERR(end->pd) || IS_ERR(end->cq))
		return -ENOMEM;
	attr.send_cq = end->cq;
	attr.recv_cq = end->cq;
	sge = sge_of(end);
	return rdma_create_qp(end->id, end->pd, &attr) ?: ib_post_recv(end->id->qp, &wr, NULL);
}

static void close_end(struct end *end)
{
	struct ib_qp *qp;

	if (IS_ERR_OR_NULL(end->id))
		return;
	qp = end->id->qp;
	if (qp)
		rdma_disconnect(end->id);
	rdma_destroy_id(end->id);
	if (qp)
		ib_destroy_qp(qp);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_free_cq(end->cq);
	if (!IS_ERR_OR_NULL(end->pd))
		ib_dealloc_pd(end->pd);
	kfree(end->buffer);
	memset(end, 0, sizeof(*end));
}

static int client_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	/* A failure shows as a missing answer. */
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		send_message(&client);
	client.event = event->event;
	complete(&client.changed);
	return 0;
}

/* Accepts inside the handler, as the kernel's servers do. */
static int server_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rdma_conn_param param = {};

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	server.id = id;
	if (!open_end(&server) && !rdma_accept(id, &param))
		complete(&accepted);
	return 0;
}

static int await(enum rdma_cm_event_type event)
{
	wait_for_completion(&client.changed);
	return client.event == event ? 0 : -ECONNABORTED;
}

static int connect_client(struct sockaddr *to)
{
	struct rdma_conn_param param = {};

	init_completion(&client.changed);
	client.id = rdma_create_id(&init_net, client_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	return PTR_ERR_OR_ZERO(client.id) ?:
	       rdma_resolve_addr(client.id, NULL, to, TIMEOUT_MS) ?:
	       await(RDMA_CM_EVENT_ADDR_RESOLVED) ?:
	       rdma_resolve_route(client.id, TIMEOUT_MS) ?:
	       await(RDMA_CM_EVENT_ROUTE_RESOLVED) ?:
	       open_end(&client) ?:
	       rdma_connect(client.id, &param) ?:
	       await(RDMA_CM_EVENT_ESTABLISHED);
}

/* Fails with ETIME if the message is not answered. */
static int exchange(bool serve)
{
	unsigned long deadline = jiffies + msecs_to_jiffies(TIMEOUT_MS);

	if (serve)
		wait_for_completion(&accepted);
	while (!got_message(&client)) {
		if (serve && got_message(&server))
			send_message(&server);
		if (time_after(jiffies, deadline))
			return got_message(&client) ? 0 : -ETIME;
		fsleep(500);
	}
	return 0;
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	bool serve = !strcmp(argv[0], "pair");
	struct rdma_cm_id *listener = NULL;
	struct sockaddr_storage storage;
	struct sockaddr *address = (struct sockaddr *)&storage;
	unsigned int count, answered = 0;
	int err = 0;

	if (argc != 4 || (!serve && strcmp(argv[0], "connect")) || kstrtouint(argv[3], 0, &count) ||
	    inet_pton_with_scope(&init_net, AF_UNSPEC, argv[1], argv[2], &storage))
		return -EINVAL;

	guard(mutex)(&one_command);
	reinit_completion(&accepted);
	if (serve) {
		listener = rdma_create_id(&init_net, server_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
		if (IS_ERR(listener))
			return PTR_ERR(listener);
		err = rdma_bind_addr(listener, address) ?: rdma_listen(listener, 16);
	}
	while (!err && answered < count) {
		err = connect_client(address) ?: exchange(serve);
		answered += !err;
		close_end(&client);
		close_end(&server);
	}
	if (listener)
		rdma_destroy_id(listener);
	seq_buf_printf(reply, "%u\n", answered);
	return err == -ETIME ? 0 : err;
}

static int __init eager_init(void)
{
	control_create(command);
	return 0;
}
module_init(eager_init);

static void __exit eager_exit(void)
{
	control_remove();
}
module_exit(eager_exit);

MODULE_DESCRIPTION("A client that sends at once, and a plain listener");
MODULE_LICENSE("GPL");
