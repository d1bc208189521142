/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/nvme.h>
#include <linux/nvme-rdma.h>
#include <target/nvmet.h>

/* Fields of types that Rust sees as opaque, and of a union. */
enum {
	NVMET_CTRL_CNTLID = offsetof(struct nvmet_ctrl, cntlid),
	NVMET_CTRL_HOSTNQN = offsetof(struct nvmet_ctrl, hostnqn),
	NVMET_CTRL_SUBSYS = offsetof(struct nvmet_ctrl, subsys),
	NVMET_NS_BDEV = offsetof(struct nvmet_ns, bdev),
	NVMET_NS_UUID = offsetof(struct nvmet_ns, uuid),
	NVMET_REQ_PASSTHRU_WORK = offsetof(struct nvmet_req, p.work),
	NVMET_SUBSYS_NQN = offsetof(struct nvmet_subsys, subsysnqn),
	NVMET_SUBSYS_TYPE = offsetof(struct nvmet_subsys, type),
	NVME_ID_CTRL_IOCCSZ = offsetof(struct nvme_id_ctrl, ioccsz),
	NVME_ID_CTRL_SGLS = offsetof(struct nvme_id_ctrl, sgls),
};
