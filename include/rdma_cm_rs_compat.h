/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Switches a C module from ib_core's and rdma_cm's calls to their counterparts
 * in rdma_cm_rs, with no change to its source:
 *
 *	ccflags-y += -include rdma_cm_rs_compat.h
 *
 * This file must come before the RDMA headers, whose prototypes then declare
 * ours. It includes nothing itself, so that a source file can still define
 * pr_fmt() and the like ahead of its first kernel header.
 */
#ifndef RDMA_CM_RS_COMPAT_H
#define RDMA_CM_RS_COMPAT_H

#if defined(_IB_CACHE_H) || defined(IB_VERBS_H) || defined(RDMA_CM_H)
#error "rdma_cm_rs_compat.h must come before the RDMA headers"
#endif

/* <rdma/ib_cache.h> */
#define rdma_get_gid_attr		rdma_rs_get_gid_attr
#define rdma_hold_gid_attr		rdma_rs_hold_gid_attr
#define rdma_put_gid_attr		rdma_rs_put_gid_attr
#define rdma_find_gid			rdma_rs_find_gid
#define rdma_find_gid_by_port		rdma_rs_find_gid_by_port
#define rdma_query_gid			rdma_rs_query_gid
#define rdma_query_gid_table		rdma_rs_query_gid_table
#define rdma_read_gid_attr_ndev_rcu	rdma_rs_read_gid_attr_ndev_rcu
#define rdma_read_gid_l2_fields		rdma_rs_read_gid_l2_fields
#define rdma_read_gid_hw_context	rdma_rs_read_gid_hw_context
#define rdma_is_zero_gid		rdma_rs_is_zero_gid

/* <rdma/ib_verbs.h> */
#define rdma_copy_ah_attr		rdma_rs_copy_ah_attr
#define rdma_replace_ah_attr		rdma_rs_replace_ah_attr
#define rdma_move_ah_attr		rdma_rs_move_ah_attr
#define rdma_destroy_ah_attr		rdma_rs_destroy_ah_attr
#define rdma_move_grh_sgid_attr		rdma_rs_move_grh_sgid_attr

/* <rdma/rdma_cm.h> */
#define rdma_reject			rdma_rs_reject
#define rdma_read_gids			rdma_rs_read_gids
#define rdma_reject_msg			rdma_rs_reject_msg
#define rdma_consumer_reject_data	rdma_rs_consumer_reject_data

#endif /* RDMA_CM_RS_COMPAT_H */
