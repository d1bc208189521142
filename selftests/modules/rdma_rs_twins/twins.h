/* SPDX-License-Identifier: GPL-2.0 */
#ifndef TWINS_H
#define TWINS_H

#include <rdma/ib_cache.h>
#include <rdma/rdma_cm.h>

struct calls {
	typeof(rdma_get_gid_attr) *get_gid_attr;
	typeof(rdma_hold_gid_attr) *hold_gid_attr;
	typeof(rdma_put_gid_attr) *put_gid_attr;
	typeof(rdma_find_gid) *find_gid;
	typeof(rdma_find_gid_by_port) *find_gid_by_port;
	typeof(rdma_query_gid) *query_gid;
	typeof(rdma_query_gid_table) *query_gid_table;
	typeof(rdma_read_gid_attr_ndev_rcu) *read_gid_attr_ndev_rcu;
	typeof(rdma_read_gid_l2_fields) *read_gid_l2_fields;
	typeof(rdma_read_gid_hw_context) *read_gid_hw_context;
	typeof(rdma_is_zero_gid) *is_zero_gid;
	typeof(rdma_copy_ah_attr) *copy_ah_attr;
	typeof(rdma_replace_ah_attr) *replace_ah_attr;
	typeof(rdma_move_ah_attr) *move_ah_attr;
	typeof(rdma_destroy_ah_attr) *destroy_ah_attr;
	typeof(rdma_move_grh_sgid_attr) *move_grh_sgid_attr;
	typeof(rdma_reject) *reject;
	typeof(rdma_read_gids) *read_gids;
	typeof(rdma_reject_msg) *reject_msg;
	typeof(rdma_consumer_reject_data) *consumer_reject_data;
};

#define FOR_EACH_CALL(X)							\
	do {									\
		X(get_gid_attr);						\
		X(hold_gid_attr);						\
		X(put_gid_attr);						\
		X(find_gid);							\
		X(find_gid_by_port);						\
		X(query_gid);							\
		X(query_gid_table);						\
		X(read_gid_attr_ndev_rcu);					\
		X(read_gid_l2_fields);						\
		X(read_gid_hw_context);						\
		X(is_zero_gid);							\
		X(copy_ah_attr);						\
		X(replace_ah_attr);						\
		X(move_ah_attr);						\
		X(destroy_ah_attr);						\
		X(move_grh_sgid_attr);						\
		X(reject);							\
		X(read_gids);							\
		X(reject_msg);							\
		X(consumer_reject_data);					\
	} while (0)

extern struct calls kernels;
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
