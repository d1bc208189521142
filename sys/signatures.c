// SPDX-License-Identifier: GPL-2.0
/*
 * Checks that each entry point has the signature of the kernel call it stands for.
 */

#include <rdma_cm_rs.h>

#define TWIN(name) static_assert(__same_type(rdma_rs_##name, rdma_##name))

TWIN(get_gid_attr);
TWIN(hold_gid_attr);
TWIN(put_gid_attr);
TWIN(find_gid);
TWIN(find_gid_by_port);
TWIN(query_gid);
TWIN(query_gid_table);
TWIN(read_gid_attr_ndev_rcu);
TWIN(read_gid_l2_fields);
TWIN(read_gid_hw_context);
TWIN(is_zero_gid);
TWIN(copy_ah_attr);
TWIN(replace_ah_attr);
TWIN(move_ah_attr);
TWIN(destroy_ah_attr);
TWIN(move_grh_sgid_attr);
TWIN(reject);
TWIN(read_gids);
TWIN(reject_msg);
TWIN(consumer_reject_data);
