/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/async.h>
#include <linux/nvme.h>
#include <linux/nvme-rdma.h>
#include <host/nvme.h>
#include <host/fabrics.h>

/* Macros that bindgen cannot evaluate, and fields of a union and of an opaque type. */
enum {
	NVME_BLK_STS_RESOURCE = (__force u8)BLK_STS_RESOURCE,
	NVME_REQ_MPATH = (__force u32)REQ_NVME_MPATH,
	NVME_RQF_SPECIAL_PAYLOAD = (__force u32)RQF_SPECIAL_PAYLOAD,
	NVME_RQ_SPECIAL_LEN = offsetof(struct request, special_vec.bv_len),
	NVMF_HOST_NQN = offsetof(struct nvmf_host, nqn),
};
