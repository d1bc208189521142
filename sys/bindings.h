/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Input to bindgen, beside the helpers.
 */

#include <linux/if_addr.h>
#include <rdma/ib.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>

#include <rdma_cm_rs.h>

/* Macros that bindgen cannot evaluate. The prefix is dropped in Rust. */
const unsigned int RDMA_RS_CONST_IFF_UP = IFF_UP;
const u32 RDMA_RS_CONST_IFA_F_TENTATIVE = IFA_F_TENTATIVE;
const u32 RDMA_RS_CONST_IFA_F_DADFAILED = IFA_F_DADFAILED;
