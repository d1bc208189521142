// SPDX-License-Identifier: GPL-2.0
/*
 * An adapter as ib_core sees it: its port and tables, PDs and address handles.
 */

#include "../harness/device.h"
#include "fabric.h"

const u16 fabric_pkeys[FABRIC_PKEYS] = { IB_DEFAULT_PKEY_FULL, 0x8001 };

/* Returns the slot of gid, or -ENOENT. */
int fabric_gid_index(const struct fabric_adapter *adapter, const union ib_gid *gid)
{
	for (int i = 0; i < FABRIC_GIDS; i++)
		if (gid->global.interface_id && !memcmp(gid, &adapter->gids[i], sizeof(*gid)))
			return i;
	return -ENOENT;
}

static int query_device(struct ib_device *ib, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->kernel_cap_flags = IBK_LOCAL_DMA_LKEY;
	attr->max_pkeys = FABRIC_PKEYS;
	attr->max_qp = SZ_64K;
	attr->max_qp_wr = FABRIC_MAX_WR;
	attr->max_send_sge = FABRIC_MAX_SGE;
	attr->max_recv_sge = FABRIC_MAX_SGE;
	attr->max_cq = SZ_64K;
	attr->max_cqe = SZ_64K;
	return 0;
}

static int query_port(struct ib_device *ib, u32 port, struct ib_port_attr *attr)
{
	struct fabric_adapter *adapter = to_adapter(ib);

	guard(spinlock_irqsave)(&fabric_lock);
	attr->state = adapter->down ? IB_PORT_DOWN : IB_PORT_ACTIVE;
	attr->phys_state = adapter->down ? IB_PORT_PHYS_STATE_POLLING : IB_PORT_PHYS_STATE_LINK_UP;
	attr->max_mtu = IB_MTU_4096;
	attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_SDR;
	attr->max_msg_sz = FABRIC_MAX_MESSAGE;
	attr->gid_tbl_len = FABRIC_GIDS;
	attr->pkey_tbl_len = FABRIC_PKEYS;
	attr->subnet_prefix = SUBNET_PREFIX;
	attr->lid = adapter->lid;
	attr->lmc = FABRIC_LMC;
	attr->sm_lid = FABRIC_SM_LID;
	return 0;
}

static int get_port_immutable(struct ib_device *ib, u32 port, struct ib_port_immutable *immutable)
{
	immutable->gid_tbl_len = FABRIC_GIDS;
	immutable->pkey_tbl_len = FABRIC_PKEYS;
	/* The tests stand in for the subnet manager, so there is no QP 0. */
	immutable->core_cap_flags = RDMA_CORE_PORT_IBA_IB & ~RDMA_CORE_CAP_IB_SMI;
	immutable->max_mad_size = IB_MGMT_MAD_SIZE;
	return 0;
}

/* ib_cm passes over a port that cannot be told to advertise it. */
static int modify_port(struct ib_device *ib, u32 port, int mask, struct ib_port_modify *modify)
{
	return 0;
}

static int query_gid(struct ib_device *ib, u32 port, int index, union ib_gid *gid)
{
	if (index < 0 || index >= FABRIC_GIDS)
		return -EINVAL;
	*gid = to_adapter(ib)->gids[index];
	return 0;
}

static int query_pkey(struct ib_device *ib, u32 port, u16 index, u16 *pkey)
{
	if (index >= FABRIC_PKEYS)
		return -EINVAL;
	*pkey = fabric_pkeys[index];
	return 0;
}

static int create_ah(struct ib_ah *ah, struct rdma_ah_init_attr *init, struct ib_udata *udata)
{
	if (init->ah_attr->type != RDMA_AH_ATTR_TYPE_IB)
		return -EINVAL;
	to_ah(ah)->attr = *init->ah_attr;
	to_ah(ah)->attr.grh.sgid_attr = NULL;
	return 0;
}

static int query_ah(struct ib_ah *ah, struct rdma_ah_attr *attr)
{
	*attr = to_ah(ah)->attr;
	return 0;
}

static const struct ib_device_ops adapter_ops = {
	.create_ah = create_ah,
	.get_port_immutable = get_port_immutable,
	.modify_port = modify_port,
	.query_ah = query_ah,
	.query_device = query_device,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
	.query_port = query_port,

	INIT_RDMA_OBJ_SIZE(ib_ah, fabric_ah, ib),
};

bool fabric_owns(struct ib_device *ib)
{
	return ib->ops.query_port == query_port;
}

static void unplug(struct fabric_adapter *adapter)
{
	scoped_guard(spinlock_irqsave, &fabric_lock)
		list_del(&adapter->link);
	ib_dealloc_device(&adapter->ib);
}

int fabric_adapter_add(const char *name, u8 number)
{
	struct fabric_adapter *adapter;
	int err;

	if (!number || strchr(name, '%'))
		return -EINVAL;
	adapter = ib_alloc_device(fabric_adapter, ib);
	if (!adapter)
		return -ENOMEM;

	adapter->ib.local_dma_lkey = FABRIC_LKEY;
	adapter->lid = number << 4;
	adapter->gids[0] = skeleton_gid(number);
	adapter->gids[FABRIC_SECOND_GID] = skeleton_gid(0x10000 | number);
	ib_set_device_ops(&adapter->ib, &adapter_ops);
	ib_set_device_ops(&adapter->ib, &fabric_cq_ops);
	ib_set_device_ops(&adapter->ib, &fabric_qp_ops);
	skeleton_init(&adapter->ib, 1, number);

	scoped_guard(spinlock_irqsave, &fabric_lock)
		list_add_tail(&adapter->link, &fabric_adapters);
	err = ib_register_device(&adapter->ib, name, NULL);
	if (err)
		unplug(adapter);
	return err;
}

/* The port stays on the subnet while the device's users say goodbye. */
void fabric_adapter_del(struct fabric_adapter *adapter)
{
	ib_unregister_device(&adapter->ib);
	unplug(adapter);
}
