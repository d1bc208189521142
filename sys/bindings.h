/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Input to bindgen, beside the helpers.
 */

#include <linux/if_addr.h>
#include <linux/inet.h>
#include <linux/sort.h>
#include <rdma/ib.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_sa.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>
#include <rdma/rdma_cm.h>
#include <rdma/rdma_cm_ib.h>

#include <rdma_cm_rs.h>

/* Exported by ib_core, but declared only in its private header. */
void rdma_restrack_set_name(struct rdma_restrack_entry *res, const char *caller);

/* Macros that bindgen cannot evaluate. The prefix is dropped in Rust. */
const unsigned int RDMA_RS_CONST_IFF_UP = IFF_UP;
const u32 RDMA_RS_CONST_IFA_F_TENTATIVE = IFA_F_TENTATIVE;
const u32 RDMA_RS_CONST_IFA_F_DADFAILED = IFA_F_DADFAILED;
const u32 RDMA_RS_CONST_IFA_F_OPTIMISTIC = IFA_F_OPTIMISTIC;

/* The kernel crate's net_device is opaque, and a helper call would be much of a lookup's cost. */
const size_t RDMA_RS_CONST_NETDEV_DEV_ADDR = offsetof(struct net_device, dev_addr);
const size_t RDMA_RS_CONST_NETDEV_FLAGS = offsetof(struct net_device, flags);
const size_t RDMA_RS_CONST_NETDEV_IFINDEX = offsetof(struct net_device, ifindex);
const size_t RDMA_RS_CONST_NETDEV_NAME = offsetof(struct net_device, name);
static_assert(sizeof_field(struct net_device, flags) == sizeof(unsigned int));
static_assert(sizeof_field(struct net_device, name) == 16);
const u16 RDMA_RS_CONST_ARPHRD_INFINIBAND = ARPHRD_INFINIBAND;
