// SPDX-License-Identifier: GPL-2.0

#include "../trace.h"

void rdma_rs_helper_trace_gid_added(const char *dev, u32 port, u16 index, const u8 *gid,
				    u32 type, const char *netdev, u32 netns)
{
	trace_rdma_rs_gid_added(dev, port, index, gid, type, netdev, netns);
}

void rdma_rs_helper_trace_gid_removed(const char *dev, u32 port, u16 index, const u8 *gid,
				      u32 type, const char *netdev, u32 netns)
{
	trace_rdma_rs_gid_removed(dev, port, index, gid, type, netdev, netns);
}

void rdma_rs_helper_trace_reject_sent(const char *dev, u32 port, u8 reason, u8 len, int result)
{
	trace_rdma_rs_reject_sent(dev, port, reason, len, result);
}

bool rdma_rs_helper_trace_id_ends_enabled(void)
{
	return trace_rdma_rs_id_failed_enabled() || trace_rdma_rs_id_rejected_enabled() ||
	       trace_rdma_rs_id_closed_enabled();
}

void rdma_rs_helper_trace_id_failed(u64 id, const char *owner, const char *dev, u32 port,
				    const char *local, const char *peer, u32 qpn,
				    const char *cause)
{
	trace_rdma_rs_id_failed(id, owner, dev, port, local, peer, qpn, cause);
}

void rdma_rs_helper_trace_id_rejected(u64 id, const char *owner, const char *dev, u32 port,
				      const char *local, const char *peer, u32 qpn,
				      const char *cause)
{
	trace_rdma_rs_id_rejected(id, owner, dev, port, local, peer, qpn, cause);
}

void rdma_rs_helper_trace_id_closed(u64 id, const char *owner, const char *dev, u32 port,
				    const char *local, const char *peer, u32 qpn,
				    const char *cause)
{
	trace_rdma_rs_id_closed(id, owner, dev, port, local, peer, qpn, cause);
}
