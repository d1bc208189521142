/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TWINS_H
#define TWINS_H

#include <rdma/ib_cache.h>
#include <rdma/rdma_cm.h>

#define FOR_EACH_CALL(X)							\
	X(get_gid_attr) X(hold_gid_attr) X(put_gid_attr) X(find_gid)		\
	X(find_gid_by_port) X(query_gid) X(query_gid_table)			\
	X(read_gid_attr_ndev_rcu) X(read_gid_l2_fields) X(read_gid_hw_context)	\
	X(is_zero_gid) X(copy_ah_attr) X(replace_ah_attr) X(move_ah_attr)	\
	X(destroy_ah_attr) X(move_grh_sgid_attr) X(reject) X(read_gids)		\
	X(reject_msg) X(consumer_reject_data)

#define MEMBER(name) typeof(rdma_##name) (*name);

struct calls {
	FOR_EACH_CALL(MEMBER)
};

extern const struct calls kernels;
extern struct calls ours;

void check_equal(long got, long want, const char *what, int line);

#define EXPECT(got, want) check_equal((long)(got), (long)(want), #got, __LINE__)

/* Evaluates @expr with `c` as the kernel's calls, then as ours, and compares. */
#define SAME(expr)								\
	do {									\
		const struct calls *c = &kernels;				\
		long want = (long)(expr);					\
										\
		c = &ours;							\
		EXPECT(expr, want);						\
	} while (0)

void check_gids(struct ib_device *device);
void check_ids(struct sockaddr *local);
int check_request(struct rdma_cm_id *id, struct rdma_cm_event *event);

#endif /* TWINS_H */
