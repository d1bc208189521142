/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A simulated InfiniBand subnet: adapters of one port each, a switch and a
 * subnet administrator. A packet is delivered inside the call that sends it.
 */
#ifndef FABRIC_H
#define FABRIC_H

#include <linux/sizes.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_verbs.h>

#define FABRIC_SM_LID		1
/* A port answers to two LIDs, so that path bits matter. */
#define FABRIC_LMC		1
#define FABRIC_PATH_BITS	(BIT(FABRIC_LMC) - 1)
#define FABRIC_GIDS		4
#define FABRIC_SECOND_GID	2
#define FABRIC_PKEYS		2
#define FABRIC_LKEY		0x1ca1
#define FABRIC_MAX_SGE		4
#define FABRIC_MAX_WR		4096
#define FABRIC_MAX_MESSAGE	SZ_64K

struct fabric_adapter {
	struct ib_device ib;
	struct list_head link;
	union ib_gid gids[FABRIC_GIDS];
	u16 lid;
	bool down;
};

struct fabric_ah {
	struct ib_ah ib;
	struct rdma_ah_attr attr;
};

struct fabric_cq {
	struct ib_cq ib;
	struct list_head completed;
	int count;
	bool armed;
};

struct fabric_queue {
	struct list_head requests;
	u32 count;
	u32 depth;
	u32 psn;
};

struct fabric_qp {
	struct ib_qp ib;
	struct list_head link;
	enum ib_qp_state state;
	struct fabric_queue sq;
	struct fabric_queue rq;
	struct rdma_ah_attr av;
	u32 dest_qp;
	u32 qkey;
	u16 pkey_index;
	bool signal_all;
};

/* Every port has the same P_Key table, so an index stands for the key. */
struct fabric_header {
	u16 slid;
	u16 dlid;
	u16 pkey_index;
	u8 sl;
	bool global;
	struct ib_grh grh;
	u32 src_qp;
	u32 dest_qp;
	u32 qkey;
	bool with_imm;
	__be32 imm;
};

/* A work request. Once complete it moves to its CQ, and polling frees it. */
struct fabric_request {
	struct list_head link;
	struct ib_wc wc;
	struct fabric_header header;
	bool signalled;
	int num_sge;
	struct ib_sge sge[FABRIC_MAX_SGE];
};

enum fabric_sa_mode {
	FABRIC_SA_ANSWER,
	FABRIC_SA_REFUSE,
	FABRIC_SA_SILENT,
};

/* What the tests set and read. */
struct fabric_controls {
	enum fabric_sa_mode sa_mode;
	unsigned int path_queries;
	unsigned int reps_to_lose;
	unsigned int reps_lost;
	bool hurry;
	struct fabric_header last;
};

/* Protects the following, and all that changes in the structures above. */
extern spinlock_t fabric_lock;
extern struct list_head fabric_adapters;
extern struct list_head fabric_qps;
extern struct fabric_controls fabric_controls;

extern const u16 fabric_pkeys[FABRIC_PKEYS];
extern const struct ib_device_ops fabric_cq_ops;
extern const struct ib_device_ops fabric_qp_ops;
extern struct ib_client fabric_ipoib_client;

static inline struct fabric_adapter *to_adapter(struct ib_device *ib)
{
	return container_of(ib, struct fabric_adapter, ib);
}

static inline struct fabric_ah *to_ah(struct ib_ah *ib)
{
	return container_of(ib, struct fabric_ah, ib);
}

/* These sleep. */
int fabric_adapter_add(const char *name, u8 number);
void fabric_adapter_del(struct fabric_adapter *adapter);

/* Any context. */
bool fabric_owns(struct ib_device *ib);
int fabric_gid_index(const struct fabric_adapter *adapter, const union ib_gid *gid);

/* These need fabric_lock. */
void fabric_cq_add(struct ib_cq *ib, struct fabric_request *request);
void fabric_cq_purge(struct ib_cq *ib, struct ib_qp *qp);
void fabric_complete(struct fabric_qp *qp, struct fabric_queue *queue, enum ib_wc_status status);
void fabric_qp_fail(struct fabric_qp *qp);
void fabric_run(void);
bool fabric_sa_answer(struct ib_sa_mad *mad);

#endif /* FABRIC_H */
