/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A layer over rxe's operations that does real DMA, and has the habits of real
 * adapters behind switches. Queue pairs of user space pass straight through.
 */
#ifndef RDMA_RS_QUIRKS_H
#define RDMA_RS_QUIRKS_H

#include <linux/kfifo.h>
#include <linux/seq_buf.h>
#include <rdma/ib_verbs.h>

/* Each names a driver that has it. */
enum habit {
	/*
	 * bnxt_re, irdma: the firmware is dead. Every command but a destroy
	 * fails, and nothing completes. The queue pairs stay so after a revival.
	 */
	DETACHED,
	/*
	 * mlx5: the firmware is dead. Posts fail, and the move to ERR succeeds
	 * without effect. OWN_DRAIN still flushes.
	 */
	INTERNAL_ERROR,
	/*
	 * mlx5, mlx4, hns: there are drain_sq and drain_rq. They wait without a
	 * bound, so they go with no habit that loses completions.
	 */
	OWN_DRAIN,
	/* qedr: the move from INIT to ERR flushes nothing. */
	INIT_UNFLUSHED,
	/* mlx5, mlx4, irdma: a post in RESET succeeds, and never completes. */
	POSTS_IN_RESET,
	/* rdmavt: a receive that is posted in ERR was too late for the flush. */
	MISSES_FLUSH,
	/* mana: two posts to one queue at once corrupt it. */
	UNLOCKED_POSTS,
	/* mana: the port comes from the init attributes. */
	NEEDS_PORT,
	/* mana: the move to ERR flushes nothing. */
	NEVER_FLUSHES,
	/* bnxt_re: a post in ERR is queued, and then fails for want of memory. */
	FAILED_POST_COMPLETES,
	/* hns: a receive with an immediate has IB_WC_WITH_IMM for an opcode. */
	IMM_OPCODE,
	/* bnxt_re: only QP1 is told of a datagram's network header. */
	NO_GRH,
	/* bnxt_re: a GID's context is freed with its address, held or not. */
	FREES_GID_CONTEXT,
	/* mlx4: it grants no inline data, and does not look at IB_SEND_INLINE. */
	IGNORES_INLINE,
	/* irdma, cxgb4: the first scatter entry is read even if there is none. */
	READS_FIRST_SGE,
	/* hns, qedr: the low byte of a new region's key is 0, and its index is soon used again. */
	REPEATS_KEYS,
	/* hns: a local invalidation is refused with a warning. */
	NO_LOCAL_INVALIDATION,
	/* hns: ib_map_mr_sg() allocates with GFP_KERNEL. */
	ALLOCATES_TO_MAP,
	/* mlx5: a send is taken in INIT and RTR. */
	SENDS_BEFORE_RTS,
	/* Any adapter: only a fence keeps a send behind a read. Each fence is a hit. */
	OVERTAKES_READS,
	/* Any adapter whose DMA is not coherent: it writes whole cache lines. */
	INCOHERENT,
	/* Any driver: it takes the first request of a chain, and refuses the rest. */
	BREAKS_CHAINS,
	/* siw: it queues a request, and then fails without naming one. */
	FAILS_TO_START,
	/* Any driver: it has no memory region left. */
	OUT_OF_REGIONS,
	/* Any driver: its firmware takes milliseconds to make a queue pair. */
	SLOW_COMMANDS,
	/* Any fabric: management datagrams are sent, and do not arrive. */
	LOSES_MADS,
	HABITS
};

/**
 * struct adapter - an rxe device under the layer
 * @ibdev: the device
 * @rxe: its operations as they were
 * @habits: those that are switched on
 * @hits: how often each has changed an outcome, or watched a call
 * @requests: how many scatter entries were posted with a DMA address
 * @registrations: how many lists were given to regions
 * @last_writes: how many dead queue pairs wrote to a buffer as they were destroyed
 * @lock: protects @qps
 * @qps: the kernel's queue pairs but QP1
 */
struct adapter {
	struct ib_device *ibdev;
	const struct ib_device_ops *rxe;
	unsigned long habits;
	atomic_t hits[HABITS];
	atomic_t requests;
	atomic_t registrations;
	atomic_t last_writes;
	struct mutex lock;
	struct list_head qps;
};

/**
 * struct quirky_cq - what follows rxe's completion queue in memory
 * @adapter: its device
 * @lock: protects @ready, and the last receive of each queue pair that reports here
 * @ready: completions that have left rxe's queue and passed the habits
 */
struct quirky_cq {
	struct adapter *adapter;
	spinlock_t lock;
	DECLARE_KFIFO_PTR(ready, struct ib_wc);
};

/**
 * struct quirky_qp - what follows rxe's queue pair in memory
 * @adapter: its device, or NULL if user space has it
 * @ibqp: the queue pair
 * @node: in the adapter's list
 * @state: where it was last moved to
 * @detached: it has met DETACHED
 * @failed: it has met INTERNAL_ERROR
 * @unflushed: its flushed requests do not complete
 * @posting: how many tasks are posting to the send and to the receive queue
 * @read_key: that of the latest read, or 0 once a read has completed
 * @last_recv_id: the latest receive
 * @last_recv_addr: its buffer, or 0 once it has completed
 */
struct quirky_qp {
	struct adapter *adapter;
	struct ib_qp *ibqp;
	struct list_head node;
	enum ib_qp_state state;
	bool detached;
	bool failed;
	bool unflushed;
	atomic_t posting[2];
	u32 read_key;
	u64 last_recv_id;
	u64 last_recv_addr;
};

static inline struct quirky_cq *to_quirky_cq(struct ib_cq *cq)
{
	return (void *)cq + cq->device->ops.size_ib_cq - sizeof(struct quirky_cq);
}

static inline struct quirky_qp *to_quirky_qp(struct ib_qp *qp)
{
	return (void *)qp + qp->device->ops.size_ib_qp - sizeof(struct quirky_qp);
}

static inline bool has(struct adapter *adapter, enum habit habit)
{
	return test_bit(habit, &adapter->habits);
}

static inline void hit(struct adapter *adapter, enum habit habit)
{
	atomic_inc(&adapter->hits[habit]);
}

/* Whether the habit is on, for a caller that then acts on it. */
static inline bool shows(struct adapter *adapter, enum habit habit)
{
	if (!has(adapter, habit))
		return false;
	hit(adapter, habit);
	return true;
}

/* How a command to the firmware ends before it has begun: 0 if that is alive. */
static inline int dead_command(struct adapter *adapter)
{
	if (shows(adapter, DETACHED))
		return -ETIMEDOUT;
	return shows(adapter, INTERNAL_ERROR) ? -ENOLINK : 0;
}

/* Exported, but declared only in RCU's private header. */
unsigned long rcu_exp_batches_completed(void);

/* adapter.c */
extern struct mutex adapters_lock;
extern atomic_t complaints;
struct adapter *to_adapter(struct ib_device *ibdev);
struct adapter *find_adapter(const char *name);
struct device *find_device(const char *name);
void complain(struct adapter *adapter, const char *what);

/* commands.c */
void commands_init(void);
void commands_exit(void);

/* cq.c */
void wrap_cq_ops(struct ib_device *ibdev);
void collect_completions(struct ib_cq *ibcq);
void add_silent_flush(struct ib_cq *ibcq, struct ib_qp *ibqp, u64 wr_id);

/* dma.c */
int create_dma_devices(void);
void destroy_dma_devices(void);
struct device *dma_device_for(const char *name);
void check_line(struct adapter *adapter, u64 addr);
void check_mapped(struct ib_pd *pd, const struct ib_sge *sges, int count);

/* drain.c */
void offer_drain(struct adapter *adapter, bool offer);

/* limits.c */
s64 swap_limit(struct ib_device *ibdev, const char *name, const u32 *value);
int check_limit(struct adapter *adapter, u32 wanted, u32 most, const char *what);
int check_qp_limits(struct adapter *adapter, const struct ib_qp_cap *cap);
void wrap_srq_ops(struct ib_device *ibdev);

#define CHECK_LIMIT(on, wanted, field) ({						\
	struct adapter *__on = (on);							\
											\
	check_limit(__on, wanted, __on->ibdev->attrs.field, #field " was exceeded");	\
})

/* merge.c */
void merge_lists(struct device *dev);

/* mistakes.c */
int make_mistake(struct ib_device *ibdev, const char *which);

/* mr.c */
void wrap_mr_ops(struct ib_device *ibdev);

/* post.c */
void wrap_post_ops(struct ib_device *ibdev);

/* qp.c */
void wrap_qp_ops(struct ib_device *ibdev);
void kill_qps(struct adapter *adapter, enum habit how);

/* spy.c */
void spy_on(struct ib_device *ibdev);
int spy_report(struct seq_buf *reply);

#endif /* RDMA_RS_QUIRKS_H */
