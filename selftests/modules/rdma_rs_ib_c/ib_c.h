/* SPDX-License-Identifier: GPL-2.0 */
#ifndef IB_C_H
#define IB_C_H

#include <linux/seq_buf.h>
#include <rdma/ib.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_sa.h>

#include <rdma_cm_rs.h>

#define MESSAGE_SIZE 64

/* Whether CALL() uses rdma_cm_rs's entry points in place of the kernel's. */
extern bool use_twins;
#define CALL(name, ...) (use_twins ? rdma_rs_##name(__VA_ARGS__) : rdma_##name(__VA_ARGS__))

/* An id. It is listed from its creation until the next close_all(). */
struct end {
	struct list_head link;
	const char *side;
	struct rdma_cm_id *id;
	struct work_struct close_work;
	bool closing; /* Under the id's handler mutex. */
	char order[32];
	char option[32];

	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_cqe sent;
	struct ib_cqe received;
	char out[MESSAGE_SIZE];
	char in[MESSAGE_SIZE];
};

/* Held to use an id outside its handler. Handlers never take it. */
extern struct mutex ids_lock;

struct end *end_create(const char *side);
struct end *end_newest(const char *side);
void end_fail(struct end *end, int err);
void end_obey(struct end *end, const char *order);
int end_send(struct end *end, const char *text);
void close_all(void);

__printf(1, 2) void note(const char *format, ...);
void note_id(const char *side, const char *step, struct rdma_cm_id *id);
void log_print(struct seq_buf *reply);
void log_clear(void);

#endif /* IB_C_H */
