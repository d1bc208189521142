/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The queues of an NVMe over RDMA host in user space. A failure ends the program.
 */
#ifndef NVME_HOST_H
#define NVME_HOST_H

#include <endian.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "peer.h"

#define SQE_LEN		64
#define CQE_LEN		16
#define CAPSULE_DATA	16384
#define IN_CAPSULE	0x01
#define KEYED		0x40
#define FABRICS		0x7f
#define NEW_CONTROLLER	0xffff

/* What a command can end in, besides a status. */
enum { DISCONNECTED = -1, KEPT = -2 };

/* The private data of a connection's request. */
struct request {
	__le16 format, id, receive_size, send_size;
	char rest[24];
};

struct queue {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	int number, depth;
	/* Commands take turns with `depth` slots. */
	struct slot {
		unsigned char capsule[SQE_LEN + CAPSULE_DATA];
		unsigned char cqe[CQE_LEN];
	} *slots;
	unsigned int commands, responses;
	/* All commands have their data here. */
	unsigned char *data;
	size_t data_len;
	/* The latest response. */
	unsigned char cqe[CQE_LEN];
};

static inline void put(void *at, uint64_t value, size_t len)
{
	__le64 bytes = htole64(value);

	memcpy(at, &bytes, len);
}

static inline uint64_t get(const void *at, size_t len)
{
	__le64 bytes = 0;

	memcpy(&bytes, at, len);
	return le64toh(bytes);
}

static inline struct request usual(int number, int depth)
{
	return (struct request){ 0, htole16(number), htole16(depth), htole16(depth - 1) };
}

static inline struct rdma_conn_param conn_param(const struct request *request)
{
	return (struct rdma_conn_param){
		.private_data = request, .private_data_len = sizeof(*request),
		.responder_resources = 4, .retry_count = 7, .rnr_retry_count = 7,
	};
}

/* Resolves the route, and makes a queue pair. */
static inline void prepare_queue(struct queue *queue, const char *source, const char *target,
				 int number, int depth)
{
	struct ibv_qp_init_attr attr = { .cap = { 8 * depth, depth, 1, 1 } };
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct rdma_addrinfo *from, *to;

	*queue = (struct queue){ .number = number, .depth = depth };
	must(!rdma_getaddrinfo(source, "0", &hints, &from), source);
	hints = (struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP,
					.ai_src_len = from->ai_src_len,
					.ai_src_addr = from->ai_src_addr };
	must(!rdma_getaddrinfo(target, "4420", &hints, &to), target);
	must(!rdma_create_ep(&queue->id, to, NULL, &attr), "rdma_create_ep");
}

/* Returns 0, or the NVMe status of the reject. */
static inline int open_queue(struct queue *queue, struct rdma_conn_param param, size_t data_len)
{
	size_t len = data_len + queue->depth * sizeof(struct slot);
	struct rdma_cm_event *event;

	if (rdma_connect(queue->id, &param)) {
		event = queue->id->event;
		must(event && event->param.conn.private_data_len >= 4, "rdma_connect");
		return get(event->param.conn.private_data + 2, 2);
	}
	queue->data = calloc(1, len);
	queue->data_len = data_len;
	queue->slots = (void *)queue->data + data_len;
	queue->mr = ibv_reg_mr(queue->id->pd, queue->data, len, IBV_ACCESS_LOCAL_WRITE |
			       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
	must(queue->mr && !fcntl(queue->id->channel->fd, F_SETFL, O_NONBLOCK), "set-up");
	return 0;
}

static inline void close_queue(struct queue *queue)
{
	if (queue->id)
		rdma_destroy_ep(queue->id);
	if (queue->mr)
		ibv_dereg_mr(queue->mr);
	free(queue->data);
	*queue = (struct queue){};
}

static inline struct slot *next_slot(struct queue *queue)
{
	return &queue->slots[queue->commands % queue->depth];
}

/* Starts a command whose data is `len` bytes at the start of the queue's. */
static inline unsigned char *command(struct queue *queue, int opcode, size_t len)
{
	unsigned char *sqe = memset(next_slot(queue)->capsule, 0, SQE_LEN);

	sqe[0] = opcode;
	sqe[1] = 0x40;
	put(sqe + 2, queue->commands, 2);
	put(sqe + 24, (uintptr_t)queue->data, 8);
	put(sqe + 32, len, 3);
	put(sqe + 35, queue->mr->rkey, 4);
	sqe[39] = KEYED;
	return sqe;
}

/* Moves that command's data into its capsule, and returns the length of that. */
static inline size_t put_in_capsule(struct queue *queue)
{
	unsigned char *sqe = next_slot(queue)->capsule;
	size_t len = get(sqe + 32, 3);

	must(len <= CAPSULE_DATA, "a capsule's length");
	memcpy(sqe + SQE_LEN, queue->data, len);
	put(sqe + 24, 0, 8);
	put(sqe + 32, len, 7);
	sqe[39] = IN_CAPSULE;
	return SQE_LEN + len;
}

static inline void send_capsule(struct queue *queue, size_t len)
{
	must(!rdma_post_send(queue->id, NULL, next_slot(queue)->capsule, len, queue->mr, 0),
	     "send");
}

/* Sends `len` bytes of the command's capsule, with a receive for its response. */
static inline void submit(struct queue *queue, size_t len)
{
	must(!rdma_post_recv(queue->id, NULL, next_slot(queue)->cqe, CQE_LEN, queue->mr),
	     "receive");
	send_capsule(queue, len);
	queue->commands++;
}

/* Returns the status of the next response, without More and DNR. It looks at least once. */
static inline int await(struct queue *queue, int seconds)
{
	time_t end = time(NULL) + seconds;
	struct rdma_cm_event *event;
	struct ibv_wc wc;

	/* A long wait leaves the CPU to others. */
	for (int pause = 500;; usleep(pause), pause += pause < 100000 ? pause / 4 : 0) {
		if (ibv_poll_cq(queue->id->recv_cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS) {
			memcpy(queue->cqe, queue->slots[queue->responses++ % queue->depth].cqe,
			       CQE_LEN);
			return get(queue->cqe + 14, 2) >> 1 & 0x7ff;
		}
		if (!rdma_get_cm_event(queue->id->channel, &event)) {
			rdma_ack_cm_event(event);
			return DISCONNECTED;
		}
		if (time(NULL) >= end)
			return KEPT;
	}
}

static inline void print_outcome(int outcome)
{
	printf(outcome >= 0 ? "status %x\n" : outcome == KEPT ? "kept\n" : "disconnected\n",
	       outcome);
}

/* Starts a Connect command. The host's name and identifier are made from `host`. */
static inline void connect_command(struct queue *queue, const char *nqn, int host, int controller,
				   int keep_alive_ms)
{
	unsigned char *sqe = command(queue, FABRICS, 1024);

	sqe[4] = 1;
	put(sqe + 42, queue->number, 2);
	put(sqe + 44, queue->depth - 1, 2);
	put(sqe + 48, keep_alive_ms, 4);
	memset(queue->data, 0, 1024);
	put(queue->data, host + 1, 4);
	put(queue->data + 16, controller, 2);
	snprintf((char *)queue->data + 256, 256, "%s", nqn);
	snprintf((char *)queue->data + 512, 256, "nqn.2014-08.org.example:host%d", host);
}

/* Starts the Property Set command that enables a controller. */
static inline void enable_command(struct queue *admin)
{
	unsigned char *sqe = command(admin, FABRICS, 0);

	put(sqe + 44, 0x14, 4);
	put(sqe + 48, 0x460001, 8);
}

#endif
