// SPDX-License-Identifier: GPL-2.0
/*
 * Reproduces the faults that patches/rdma_rxe mends, with ib_core's verbs alone.
 * It uses the rxe devices that have 192.0.2.1 and 192.0.2.2.
 *
 *   resend COUNT    Sends COUNT long messages from the first to the second, with
 *                   an ACK timeout that the link's delay must exceed. Each buffer
 *                   is freed at its completion. Prints how many arrived intact.
 *   destroy request|ack
 *                   Stops the CPU that has queued such a packet for a QP, and
 *                   destroys the QP on another. Prints whether that waited.
 */

#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/tracepoint.h>
#include <net/ipv6.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#include "../harness/control.h"

#define PACKETS		60
#define MESSAGE_SIZE	(PACKETS * 256)
#define PATIENCE_MS	20000

struct host {
	u32 address;
	const struct ib_gid_attr *gid;
	u8 mac[ETH_ALEN];
	struct ib_pd *pd;
};

/* An RC QP with one request at a time. */
struct end {
	struct host *host;
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct completion completed;
	/* What the next completion frees. */
	void *buffer;
};

static struct host hosts[] = { { 0xc0000201 }, { 0xc0000202 } };

/* rxe calls this as it adds the completion. KASAN reports any later use of the buffer. */
static void on_completion(struct ib_cq *cq, void *context)
{
	struct end *end = context;

	kfree(end->buffer);
	end->buffer = NULL;
	complete(&end->completed);
}

static int open_end(struct end *end, struct host *host)
{
	struct ib_cq_init_attr cq_init = { .cqe = 4 };
	struct ib_qp_init_attr init = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};

	end->host = host;
	init_completion(&end->completed);
	end->cq = ib_create_cq(host->pd->device, on_completion, NULL, end, &cq_init);
	if (IS_ERR(end->cq))
		return PTR_ERR(end->cq);
	init.send_cq = end->cq;
	init.recv_cq = end->cq;
	end->qp = ib_create_qp(host->pd, &init);
	return PTR_ERR_OR_ZERO(end->qp);
}

static void close_end(struct end *end)
{
	if (!IS_ERR_OR_NULL(end->qp))
		ib_destroy_qp(end->qp);
	if (!IS_ERR_OR_NULL(end->cq))
		ib_destroy_cq(end->cq);
	kfree(end->buffer);
}

static int move(struct ib_qp *qp, struct ib_qp_attr *attr, enum ib_qp_state state, int mask)
{
	attr->qp_state = state;
	return ib_modify_qp(qp, attr, IB_QP_STATE | mask);
}

static int connect_end(struct end *end, struct end *peer, u8 ack_timeout)
{
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
		.path_mtu = IB_MTU_256,
		.dest_qp_num = peer->qp->qp_num,
		.timeout = ack_timeout,
		.retry_cnt = 7,
		.ah_attr.type = RDMA_AH_ATTR_TYPE_ROCE,
	};
	union ib_gid to = peer->host->gid->gid;

	rdma_ah_set_port_num(&attr.ah_attr, 1);
	rdma_ah_set_grh(&attr.ah_attr, &to, 0, end->host->gid->index, 64, 0);
	ether_addr_copy(attr.ah_attr.roce.dmac, peer->host->mac);

	return move(end->qp, &attr, IB_QPS_INIT,
		    IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS) ?:
	       move(end->qp, &attr, IB_QPS_RTR,
		    IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
		    IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER) ?:
	       move(end->qp, &attr, IB_QPS_RTS,
		    IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN |
		    IB_QP_MAX_QP_RD_ATOMIC);
}

static struct ib_sge message_sge(struct end *end, void *buffer)
{
	struct ib_pd *pd = end->host->pd;

	return (struct ib_sge) {
		.addr = ib_dma_map_single(pd->device, buffer, MESSAGE_SIZE, DMA_BIDIRECTIONAL),
		.length = MESSAGE_SIZE,
		.lkey = pd->local_dma_lkey,
	};
}

static int await_success(struct end *end, struct ib_wc *wc)
{
	if (!wait_for_completion_timeout(&end->completed, msecs_to_jiffies(PATIENCE_MS)))
		return -ETIMEDOUT;
	return ib_poll_cq(end->cq, 1, wc) == 1 && wc->status == IB_WC_SUCCESS ? 0 : -EIO;
}

/* Returns how many bytes arrived. */
static int send_message(struct end *from, struct end *to, u8 fill, void *into)
{
	struct ib_sge source, target = message_sge(to, into);
	struct ib_send_wr send = { .opcode = IB_WR_SEND, .sg_list = &source, .num_sge = 1 };
	struct ib_recv_wr receive = { .sg_list = &target, .num_sge = 1 };
	struct ib_wc wc;

	from->buffer = kmalloc(MESSAGE_SIZE, GFP_KERNEL);
	if (!from->buffer)
		return -ENOMEM;
	memset(from->buffer, fill, MESSAGE_SIZE);
	source = message_sge(from, from->buffer);

	ib_req_notify_cq(from->cq, IB_CQ_NEXT_COMP);
	ib_req_notify_cq(to->cq, IB_CQ_NEXT_COMP);
	return ib_post_recv(to->qp, &receive, NULL) ?: ib_post_send(from->qp, &send, NULL) ?:
	       await_success(from, &wc) ?: await_success(to, &wc) ?: wc.byte_len;
}

/* Each message has new QPs, so that it waits behind no duplicates of the last. */
static int resend(u8 count, struct seq_buf *reply)
{
	void *received = kzalloc(MESSAGE_SIZE, GFP_KERNEL);
	int intact = 0, ret = 0, i;

	if (!received)
		return -ENOMEM;
	for (i = 1; i <= count && ret >= 0; i++) {
		struct end from = {}, to = {};

		/* The shortest timeout is one tick. */
		ret = open_end(&from, &hosts[0]) ?: open_end(&to, &hosts[1]) ?:
		      connect_end(&to, &from, 0) ?: connect_end(&from, &to, 1) ?:
		      send_message(&from, &to, i, received);
		intact += ret == MESSAGE_SIZE && !memchr_inv(received, i, MESSAGE_SIZE);
		close_end(&from);
		close_end(&to);
	}
	kfree(received);
	seq_buf_printf(reply, "%d intact\n", intact);
	return min(ret, 0);
}

static struct {
	/* The QP at whose next packet to stop. */
	struct ib_qp *awaited;
	size_t qp_size;
	struct ib_qp *qp;
	bool flushed, destroyed;
	const char *outcome;
	struct completion resumed;
} stop;

static void destroy_stopped(struct work_struct *work)
{
	struct ib_qp_attr attr = {};

	/* This drops the queued packet, as a task that is running would. */
	WRITE_ONCE(stop.flushed, !move(stop.qp, &attr, IB_QPS_RESET, 0));
	ib_destroy_qp(stop.qp);
	WRITE_ONCE(stop.destroyed, true);
}

static DECLARE_WORK(destroy_work, destroy_stopped);

static bool spin_until(bool *flag, unsigned int ms)
{
	while (!READ_ONCE(*flag) && ms--)
		mdelay(1);
	return READ_ONCE(*flag);
}

/* An idle QP's task is first locked by rxe_sched_task(), just after a packet is queued. */
static void before_lock(void *data, struct lockdep_map *lock, unsigned int subclass, int trylock,
			int read, int check, struct lockdep_map *nest, unsigned long ip)
{
	struct ib_qp *qp = READ_ONCE(stop.awaited);

	if (!qp || (unsigned long)lock - (unsigned long)qp >= stop.qp_size ||
	    strcmp(lock->name, "&task->lock") || !xchg(&stop.awaited, NULL))
		return;

	/* No lock is held yet, and the other CPU may need this one to answer it. */
	local_irq_enable();
	queue_work_on(cpumask_any_but(cpu_online_mask, smp_processor_id()), system_highpri_wq,
		      &destroy_work);
	if (!spin_until(&stop.flushed, PATIENCE_MS / 2))
		stop.outcome = "not flushed";
	else
		stop.outcome = spin_until(&stop.destroyed, 500) ? "did not wait" : "waited";
	complete(&stop.resumed);
	local_irq_disable();
}

static void find_lock_acquire(struct tracepoint *tracepoint, void *found)
{
	if (!strcmp(tracepoint->name, "lock_acquire"))
		*(struct tracepoint **)found = tracepoint;
}

/* The responder's ACK goes to a third QP, whose task has no other reason to run. */
static int destroy(bool at_ack, struct seq_buf *reply)
{
	struct ib_rdma_wr write = { .wr.opcode = IB_WR_RDMA_WRITE };
	struct end requester = {}, responder = {}, third = {};
	struct end *victim = at_ack ? &third : &responder;
	struct tracepoint *tracepoint = NULL;
	int err;

	for_each_kernel_tracepoint(find_lock_acquire, &tracepoint);
	if (!tracepoint || num_online_cpus() < 2)
		return -EOPNOTSUPP;
	err = open_end(&requester, hosts) ?: open_end(&responder, hosts) ?:
	      open_end(&third, hosts) ?: connect_end(&requester, &responder, 0) ?:
	      connect_end(&responder, &third, 0) ?: connect_end(&third, &responder, 0) ?:
	      tracepoint_probe_register(tracepoint, before_lock, NULL);
	if (err)
		goto close;

	memset(&stop, 0, sizeof(stop));
	init_completion(&stop.resumed);
	stop.qp = victim->qp;
	stop.qp_size = stop.qp->device->ops.size_ib_qp;
	WRITE_ONCE(stop.awaited, stop.qp);
	err = ib_post_send(requester.qp, &write.wr, NULL);
	if (!err)
		wait_for_completion_timeout(&stop.resumed, msecs_to_jiffies(PATIENCE_MS));
	WRITE_ONCE(stop.awaited, NULL);
	tracepoint_probe_unregister(tracepoint, before_lock, NULL);
	tracepoint_synchronize_unregister();
	flush_work(&destroy_work);
	if (stop.destroyed)
		victim->qp = NULL;
	seq_buf_printf(reply, "%s\n", stop.outcome ?: "no packet");
close:
	close_end(&requester);
	close_end(&responder);
	close_end(&third);
	return err;
}

/* Commands must not overlap each other, or the removal of a device. */
static int command(int argc, char **argv, struct seq_buf *reply)
{
	u8 count;

	if (!hosts[0].pd || !hosts[1].pd)
		return -ENODEV;
	if (argc == 2 && !strcmp(argv[0], "resend"))
		return kstrtou8(argv[1], 10, &count) ?: resend(count, reply);
	if (argc == 2 && !strcmp(argv[0], "destroy"))
		return destroy(!strcmp(argv[1], "ack"), reply);
	return -EINVAL;
}

static struct ib_client client;

static int add_device(struct ib_device *device)
{
	const struct ib_gid_attr *gid;
	union ib_gid wanted;
	struct host *host;
	struct ib_pd *pd;

	for (host = hosts; host < hosts + ARRAY_SIZE(hosts); host++) {
		ipv6_addr_set_v4mapped(htonl(host->address), (struct in6_addr *)&wanted);
		gid = rdma_find_gid_by_port(device, &wanted, IB_GID_TYPE_ROCE_UDP_ENCAP, 1, NULL);
		if (IS_ERR(gid))
			continue;
		pd = ERR_PTR(rdma_read_gid_l2_fields(gid, NULL, host->mac)) ?:
		     ib_alloc_pd(device, 0);
		if (IS_ERR(pd)) {
			rdma_put_gid_attr(gid);
			return PTR_ERR(pd);
		}
		host->gid = gid;
		host->pd = pd;
		ib_set_client_data(device, &client, host);
		return 0;
	}
	return -EOPNOTSUPP;
}

static void remove_device(struct ib_device *device, void *data)
{
	struct host *host = data;

	ib_dealloc_pd(host->pd);
	host->pd = NULL;
	rdma_put_gid_attr(host->gid);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init rxe_faults_init(void)
{
	int err = ib_register_client(&client);

	if (!err)
		control_create(command);
	return err;
}

static void __exit rxe_faults_exit(void)
{
	control_remove();
	ib_unregister_client(&client);
}

module_init(rxe_faults_init);
module_exit(rxe_faults_exit);
MODULE_DESCRIPTION("Reproduces faults of rxe");
MODULE_LICENSE("GPL");
