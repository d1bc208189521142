/* SPDX-License-Identifier: GPL-2.0 */
#ifndef CM_C_H
#define CM_C_H

#include <linux/seq_buf.h>
#include <rdma/ib.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_sa.h>

#include <rdma_cm_rs.h>

/* More than one of rxe's packets. */
#define MESSAGE_SIZE	1500
#define POISON		0xa5

/* Whether CALL() uses the kernel's calls in place of rdma_cm_rs's entry points. */
extern bool use_core;
#define CALL(name, ...) (use_core ? rdma_##name(__VA_ARGS__) : rdma_rs_##name(__VA_ARGS__))

/* What a client is to do. */
struct plan {
	struct sockaddr_storage src, dst;
	char order[32];
	char then[32];
	u8 head[2], head_len;
	u16 dlid; /* Of a path of its own. */
	u8 hop_limit;
	unsigned int query_ms;
	/* It sends so many messages of so many bytes, each when the last has come back. */
	unsigned int echoes, size;
};

/* An id. It is listed from its creation until end_free() or close_all(). */
struct end {
	struct list_head link;
	const char *side;
	struct rdma_cm_id *id;
	struct plan plan;
	unsigned int steps; /* Its events and messages. */
	bool resolving, established, closing;
	struct completion ended;
	struct work_struct close_work;

	struct mutex post_lock; /* Keeps the QP for a completion that finds the end not closing. */
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_cqe sent;
	struct ib_cqe received;
	char out[MESSAGE_SIZE];
	char in[MESSAGE_SIZE];
};

/* What the clients have met. A pair is for RoCE and for iWARP. */
struct tally {
	unsigned int attempts;
	unsigned int garbled; /* GIDs that were not ib_core's, and wrong echoes. */
	unsigned int rejects[2]; /* Those that said "closed". */
	unsigned int echoes[2];
};

extern struct tally tally;

/* Held to use an id outside its handler. Handlers never take it. */
extern struct mutex ids_lock;

static inline bool is_iwarp(struct rdma_cm_id *id)
{
	return rdma_protocol_iwarp(id->device, id->port_num);
}

int parse_address(const char *text, struct sockaddr_storage *addr);
struct rdma_cm_id *create_id(rdma_cm_event_handler handler, void *context, bool ud);

struct end *end_create(const char *side, bool ud);
struct end *end_connect(const struct plan *plan);
struct end *end_newest(const char *side);
void end_obey(struct end *end, const char *order);
void end_close_soon(struct end *end);
void end_free(struct end *end);
void close_all(void);

int qp_create(struct end *end);
int qp_send(struct end *end, const void *data, u32 len);
int qp_send_random(struct end *end);
void qp_destroy(struct end *end);

bool gids_agree(struct rdma_cm_id *id, union ib_gid gids[2]);
int check_command(int argc, char **argv, struct seq_buf *reply);
int echo_command(char **argv, struct seq_buf *reply);
int knock_command(char **addresses, struct seq_buf *reply);
extern bool stop_knocking;

__printf(1, 2) void note(const char *format, ...);
void note_id(const char *side, const char *step, struct rdma_cm_id *id);
void log_print(struct seq_buf *reply);
void log_clear(void);

#endif /* CM_C_H */
