/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BENCH_H
#define BENCH_H

#include <rdma_cm_rs.h>

#define ABSENT U32_MAX

/* One input and its right answer. rust_calls.rs mirrors the fields up to @entry. */
struct question {
	union ib_gid gid;
	struct ib_device *device;
	struct net_device *ndev;
	u32 port;
	u32 index; /* ABSENT for a miss. */
	u32 gid_type;
	const void *entry;
	const struct ib_gid_attr *attr;
	struct scratch *scratch;
};

/* What the calls that write need. Only one CPU uses it. */
struct scratch {
	struct rdma_ah_attr from, to;
	struct rdma_cm_id *id;
	struct rdma_cm_event reject;
	struct ib_uverbs_gid_entry rows[2048];
};

/* Makes one call, with its lock or its put, and tells whether the answer is right. */
typedef bool (*call_fn)(const struct question *q);

struct operation {
	const char *name;
	call_fn core, ours;
};

/* Ends with an empty one. */
extern const struct operation operations[];

bool bench_rs_find_borrowed(const struct question *q);
bool bench_rs_find_counted(const struct question *q);
bool bench_rs_get(const struct question *q);
bool bench_rs_query(const struct question *q);
bool bench_rs_netdev(const struct question *q);
const void *bench_rs_hold(const struct question *q);
void bench_rs_put(const void *entry);

#endif /* BENCH_H */
