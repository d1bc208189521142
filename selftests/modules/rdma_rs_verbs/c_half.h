/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the Rust half calls. c_half.rs has the same list.
 */
#ifndef C_HALF_H
#define C_HALF_H

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>
#include <rdma_cm_rs.h>

unsigned int vt_gid_refs(const struct ib_gid_attr *attr);
int vt_c_calls(const struct ib_gid_attr *a, const struct ib_gid_attr *b);
int vt_c_onto_itself(const struct ib_gid_attr *a);
void vt_opa_attr(struct rdma_ah_attr *attr, const struct ib_gid_attr *sgid);
int vt_same_as_core_path(struct rdma_cm_id *id, const struct rdma_ah_attr *ours,
			 const struct ib_gid_attr *sgid);
struct rdma_cm_id *vt_ib_id(const struct ib_gid_attr *sgid, u8 hop_limit);
void vt_destroy_id(struct rdma_cm_id *id);
void vt_raise(struct ib_qp *qp);
int vt_post_recv(struct ib_qp *qp, atomic_t *flushes);
int vt_rdma_read(struct ib_qp *reader, struct ib_qp *target);
void vt_forgive(const void *object);
unsigned int vt_fail_nth(unsigned int nth);

#endif /* C_HALF_H */
