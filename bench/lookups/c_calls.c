// SPDX-License-Identifier: GPL-2.0
/*
 * The operations: each pairs a call of ib_core's with the one that replaces it.
 */

#include <rdma/ib_cm.h>

#include "bench.h"

#define CALL(name) rdma_##name
#define NAME(name) core_##name
#include "calls.h"
#undef CALL
#undef NAME

#define CALL(name) rdma_rs_##name
#define NAME(name) ours_##name
#include "calls.h"

#define TWINS(name) { "c_" #name, core_##name, ours_##name }

const struct operation operations[] = {
	{ "rust_find_borrowed", core_find_by_port, bench_rs_find_borrowed },
	{ "rust_find_counted", core_find_by_port, bench_rs_find_counted },
	{ "rust_get", core_get, bench_rs_get },
	{ "rust_query", core_query, bench_rs_query },
	{ "rust_netdev", core_netdev, bench_rs_netdev },
	TWINS(find_by_port),
	TWINS(find),
	TWINS(get),
	TWINS(hold),
	TWINS(query),
	TWINS(query_table),
	TWINS(netdev),
	TWINS(l2_fields),
	TWINS(hw_context),
	TWINS(is_zero),
	TWINS(copy_ah),
	TWINS(replace_ah),
	TWINS(move_ah),
	TWINS(move_grh),
	TWINS(read_gids),
	TWINS(reject_msg),
	TWINS(reject_data),
	{}
};
