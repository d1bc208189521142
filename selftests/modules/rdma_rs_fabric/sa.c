// SPDX-License-Identifier: GPL-2.0
/*
 * The subnet administrator.
 *
 * A path between two ports' first GIDs has their base LIDs and no GRH. A second
 * GID has the port's second LID, and a path from or to one needs a GRH.
 */

#include <rdma/ib_sa.h>

#include "fabric.h"

#define STATUS_NO_RESOURCES	0x0100
#define STATUS_NO_RECORDS	0x0300

/* Returns the LID at which gid is reached, or 0. */
static u16 lid_of(const union ib_gid *gid)
{
	struct fabric_adapter *adapter;
	int index;

	list_for_each_entry(adapter, &fabric_adapters, link) {
		index = fabric_gid_index(adapter, gid);
		if (index >= 0 && !adapter->down)
			return adapter->lid + !!index;
	}
	return 0;
}

static bool is_partition(u16 pkey)
{
	for (int i = 0; i < FABRIC_PKEYS; i++)
		if (fabric_pkeys[i] == pkey)
			return true;
	return false;
}

static u16 find_path(void *record)
{
	struct sa_path_rec path = {};
	u16 slid, dlid;

	ib_sa_unpack_path(record, &path);
	slid = lid_of(&path.sgid);
	dlid = lid_of(&path.dgid);
	if (!slid || !dlid || !is_partition(be16_to_cpu(path.pkey)))
		return STATUS_NO_RECORDS;

	path.ib.slid = cpu_to_be16(slid);
	path.ib.dlid = cpu_to_be16(dlid);
	path.reversible = 1;
	path.sl = 3;
	path.mtu_selector = IB_SA_EQ;
	path.mtu = IB_MTU_2048;
	path.rate_selector = IB_SA_EQ;
	path.rate = IB_RATE_20_GBPS;
	path.packet_life_time_selector = IB_SA_EQ;
	path.packet_life_time = 10;
	if ((slid | dlid) & FABRIC_PATH_BITS) {
		path.hop_limit = 1;
		path.flow_label = cpu_to_be32(0x12345);
		path.traffic_class = 0x20;
	}
	ib_sa_pack_path(&path, record);
	return 0;
}

/* Turns a request into its response, or returns false if there is none. */
bool fabric_sa_answer(struct ib_sa_mad *mad)
{
	enum fabric_sa_mode mode = fabric_controls.sa_mode;
	struct ib_mad_hdr *hdr = &mad->mad_hdr;
	u16 attribute = be16_to_cpu(hdr->attr_id);
	u16 status = IB_MGMT_MAD_STATUS_UNSUPPORTED_METHOD_ATTRIB;

	if (hdr->mgmt_class != IB_MGMT_CLASS_SUBN_ADM || hdr->method != IB_MGMT_METHOD_GET)
		return false;
	if (attribute == IB_SA_ATTR_CLASS_PORTINFO) {
		/* No capabilities. ib_sa would hold up ib_wq for an answer, so there is always one. */
		status = 0;
	} else if (attribute == IB_SA_ATTR_PATH_REC) {
		fabric_controls.path_queries++;
		if (mode == FABRIC_SA_SILENT)
			return false;
		status = mode == FABRIC_SA_REFUSE ? STATUS_NO_RESOURCES : find_path(mad->data);
	}
	hdr->method = IB_MGMT_METHOD_GET_RESP;
	hdr->status = cpu_to_be16(status);
	return true;
}
