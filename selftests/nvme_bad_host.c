// SPDX-License-Identifier: GPL-2.0
/*
 * nvme_bad_host SOURCE TARGET NQN CASE...: an NVMe over RDMA host that makes one
 * mistake in each case, and prints what the target does about it:
 *
 *   rejected STATUS   the NVMe status of a rejected connection
 *   status STATUS     the status of the command, in hex, without More and DNR
 *   disconnected      the target has ended the connection
 *   kept              none of these has happened within PATIENCE seconds, or 20
 */

#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define DEPTH		16
#define SQE_LEN		64
#define IN_CAPSULE	0x01
#define KEYED		0x40

/* What a command can end in, besides a status. */
enum { DISCONNECTED = -1, KEPT = -2 };

struct request {
	__le16 format, id, receive_size, send_size;
	char rest[24];
};

struct queue {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct memory {
		unsigned char capsule[SQE_LEN + 4096];
		unsigned char cqe[16];
		char data[2 << 20];
	} *memory;
};

static const char *source, *target, *nqn, *name;
static int patience = 20;

static void must(bool holds, const char *what)
{
	if (!holds)
		err(1, "%s: %s", name, what);
}

static bool is(const char *wanted)
{
	return !strcmp(name, wanted);
}

static void put(void *at, uint64_t value, size_t len)
{
	__le64 bytes = htole64(value);

	memcpy(at, &bytes, len);
}

/* Returns 0, or the NVMe status of the reject. */
static int open_queue(struct queue *queue, struct request request, int len, int reads)
{
	struct ibv_qp_init_attr attr = { .cap = { 8 * DEPTH, 1, 1, 1 } };
	struct rdma_conn_param param = {
		.private_data = &request, .private_data_len = len, .responder_resources = reads,
		.retry_count = 7, .rnr_retry_count = 7,
	};
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct rdma_addrinfo *from, *to;
	const unsigned char *data;

	must(!rdma_getaddrinfo(source, "0", &hints, &from), source);
	hints = (struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP, .ai_src_len = from->ai_src_len,
					.ai_src_addr = from->ai_src_addr };
	must(!rdma_getaddrinfo(target, "4420", &hints, &to), target);
	must(!rdma_create_ep(&queue->id, to, NULL, &attr), "rdma_create_ep");
	if (rdma_connect(queue->id, &param)) {
		must(queue->id->event && queue->id->event->param.conn.private_data_len >= 4, "connect");
		data = queue->id->event->param.conn.private_data;
		return data[2] | data[3] << 8;
	}
	queue->memory = calloc(1, sizeof(*queue->memory));
	queue->mr = ibv_reg_mr(queue->id->pd, queue->memory, sizeof(*queue->memory),
			       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
			       IBV_ACCESS_REMOTE_WRITE);
	must(queue->mr && !fcntl(queue->id->channel->fd, F_SETFL, O_NONBLOCK), "set-up");
	return 0;
}

static struct request usual(int id)
{
	return (struct request){ 0, htole16(id), htole16(DEPTH), htole16(DEPTH - 1) };
}

/* Starts a command whose data is `len` bytes at the start of the queue's. */
static unsigned char *command(struct queue *queue, int opcode, size_t len)
{
	unsigned char *sqe = memset(queue->memory->capsule, 0, SQE_LEN);

	sqe[0] = opcode;
	sqe[1] = 0x40;
	put(sqe + 24, (uintptr_t)queue->memory->data, 8);
	put(sqe + 32, len, 3);
	put(sqe + 35, queue->mr->rkey, 4);
	sqe[39] = KEYED;
	return sqe;
}

static void send_capsule(struct queue *queue, size_t len)
{
	must(!rdma_post_send(queue->id, NULL, queue->memory->capsule, len, queue->mr, 0), "send");
}

static int await(struct queue *queue, int seconds)
{
	unsigned char *cqe = queue->memory->cqe;
	struct rdma_cm_event *event;
	struct ibv_wc wc;

	for (time_t end = time(NULL) + seconds; time(NULL) < end; usleep(seconds > patience ? 200000 : 5000)) {
		if (ibv_poll_cq(queue->id->recv_cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
			return (cqe[14] | cqe[15] << 8) >> 1 & 0x7ff;
		if (rdma_get_cm_event(queue->id->channel, &event))
			continue;
		rdma_ack_cm_event(event);
		return DISCONNECTED;
	}
	return KEPT;
}

static int exchange(struct queue *queue, size_t len)
{
	must(!rdma_post_recv(queue->id, NULL, queue->memory->cqe, 16, queue->mr), "receive");
	send_capsule(queue, len);
	return await(queue, patience);
}

/* Returns the controller's id. */
static int connect_queue(struct queue *queue, int id, int controller, int keep_alive_ms)
{
	unsigned char *sqe;

	must(!open_queue(queue, usual(id), sizeof(struct request), 4), "a good request");
	sqe = command(queue, 0x7f, 1024);
	sqe[4] = 1;
	put(sqe + 42, id, 2);
	put(sqe + 44, DEPTH - 1, 2);
	put(sqe + 48, keep_alive_ms, 4);
	put(queue->memory->data + 16, controller, 2);
	snprintf(queue->memory->data + 256, 256, "%s", nqn);
	snprintf(queue->memory->data + 512, 256, "nqn.2014-08.org.example:bad");
	must(!exchange(queue, SQE_LEN), "Connect");
	return queue->memory->cqe[0] | queue->memory->cqe[1] << 8;
}

static int bad_request(struct queue *queue)
{
	struct request request = usual(is("admin_too_deep") ? 0 : is("queue_id") ? 5000 : 1);

	if (is("format"))
		request.format = htole16(1);
	if (is("admin_too_deep") || is("too_deep"))
		request.send_size = htole16(300);
	if (is("no_receives"))
		request.receive_size = 0;
	return open_queue(queue, request, is("short_request") ? 3 : sizeof(request),
			  is("no_reads") ? 0 : 4);
}

/* Each is a change to a write of one block to the second namespace. */
static int bad_command(struct queue *admin, struct queue *io)
{
	int controller = connect_queue(admin, 0, 0xffff, is("no_keep_alive") ? 1000 : 120000);
	size_t len = SQE_LEN;
	unsigned char *sqe;

	if (is("no_keep_alive"))
		return await(admin, 20);
	/* Property Set enables the controller. */
	sqe = command(admin, 0x7f, 0);
	put(sqe + 44, 0x14, 4);
	put(sqe + 48, 0x460001, 8);
	must(!exchange(admin, SQE_LEN), "Property Set");
	connect_queue(io, 1, controller, 0);

	sqe = command(io, 0x01, is("past_mdts") ? 2 << 20 : 4096);
	put(sqe + 4, 2, 4);
	put(sqe + 48, is("past_mdts") ? 511 : 0, 2);
	if (strstr(name, "inline")) {
		put(sqe + 24, is("inline_offset") ? 1 : is("inline_wraps") ? -8 : 0, 8);
		put(sqe + 32, 4096, 7);
		sqe[39] = IN_CAPSULE;
		len += is("inline_missing") ? 100 : 4096;
	}
	if (is("inline_read") || is("read_wrong_key"))
		sqe[0] = 0x02;
	if (is("short_capsule"))
		len--;
	if (is("sgl_type") || is("sgl_subtype"))
		sqe[39] = is("sgl_type") ? 0x30 : 0x42;
	if (strstr(name, "wrong_key"))
		sqe[36] ^= 0x55;
	if (!is("flood"))
		return exchange(io, len);

	/* It posts no receive, so that no command ends. */
	for (int i = 0; i < 4 * DEPTH; i++)
		send_capsule(io, len);
	return await(io, patience);
}

static void run(void)
{
	static const char requests[] = "short_request format queue_id admin_too_deep too_deep no_receives no_reads";
	struct queue queues[2] = {};
	int outcome;

	if (strstr(requests, name)) {
		outcome = bad_request(queues);
		printf(outcome ? "%s rejected %d\n" : "%s kept\n", name, outcome);
	} else {
		if (is("silence"))
			must(!open_queue(queues, usual(0), sizeof(struct request), 4), "connect");
		outcome = is("silence") ? await(queues, 50) : bad_command(queues, queues + 1);
		printf(outcome >= 0 ? "%s status %x\n" : outcome == KEPT ? "%s kept\n" :
		       "%s disconnected\n", name, outcome);
	}
	for (int i = 0; i < 2 && queues[i].id; i++) {
		if (queues[i].mr)
			ibv_dereg_mr(queues[i].mr);
		rdma_destroy_ep(queues[i].id);
		free(queues[i].memory);
	}
}

int main(int argc, char **argv)
{
	if (argc < 5)
		errx(2, "usage: nvme_bad_host SOURCE TARGET NQN CASE...");
	source = argv[1];
	target = argv[2];
	nqn = argv[3];
	if (getenv("PATIENCE"))
		patience = atoi(getenv("PATIENCE"));
	for (int i = 4; i < argc; i++) {
		name = argv[i];
		run();
	}
	return 0;
}
