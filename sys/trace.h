/* SPDX-License-Identifier: GPL-2.0 */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM rdma_cm_rs

#if !defined(_RDMA_CM_RS_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define _RDMA_CM_RS_TRACE_H

#include <linux/tracepoint.h>

DECLARE_EVENT_CLASS(rdma_rs_gid,
	TP_PROTO(const char *dev, u32 port, u16 index, const u8 *gid, u32 type,
		 const char *netdev, u32 netns),
	TP_ARGS(dev, port, index, gid, type, netdev, netns),
	TP_STRUCT__entry(
		__string(dev, dev)
		__field(u32, port)
		__field(u16, index)
		__array(u8, gid, 16)
		__field(u32, type)
		__string(netdev, netdev)
		__field(u32, netns)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->port = port;
		__entry->index = index;
		memcpy(__entry->gid, gid, 16);
		__entry->type = type;
		__assign_str(netdev);
		__entry->netns = netns;
	),
	TP_printk("dev=%s port=%u index=%u gid=%pI6 type=%s netdev=%s netns=%u",
		  __get_str(dev), __entry->port, __entry->index, __entry->gid,
		  __print_symbolic(__entry->type, { 0, "IB" }, { 1, "v1" }, { 2, "v2" }),
		  __get_str(netdev), __entry->netns)
);

DEFINE_EVENT(rdma_rs_gid, rdma_rs_gid_added,
	TP_PROTO(const char *dev, u32 port, u16 index, const u8 *gid, u32 type,
		 const char *netdev, u32 netns),
	TP_ARGS(dev, port, index, gid, type, netdev, netns)
);

DEFINE_EVENT(rdma_rs_gid, rdma_rs_gid_removed,
	TP_PROTO(const char *dev, u32 port, u16 index, const u8 *gid, u32 type,
		 const char *netdev, u32 netns),
	TP_ARGS(dev, port, index, gid, type, netdev, netns)
);

TRACE_EVENT(rdma_rs_reject_sent,
	TP_PROTO(const char *dev, u32 port, u8 reason, u8 len, int result),
	TP_ARGS(dev, port, reason, len, result),
	TP_STRUCT__entry(
		__string(dev, dev)
		__field(u32, port)
		__field(u8, reason)
		__field(u8, len)
		__field(int, result)
	),
	TP_fast_assign(
		__assign_str(dev);
		__entry->port = port;
		__entry->reason = reason;
		__entry->len = len;
		__entry->result = result;
	),
	TP_printk("dev=%s port=%u reason=%u len=%u result=%d", __get_str(dev),
		  __entry->port, __entry->reason, __entry->len, __entry->result)
);

DECLARE_EVENT_CLASS(rdma_rs_id_end,
	TP_PROTO(u64 id, const char *owner, const char *dev, u32 port, const char *local,
		 const char *peer, u32 qpn, const char *cause),
	TP_ARGS(id, owner, dev, port, local, peer, qpn, cause),
	TP_STRUCT__entry(
		__field(u64, id)
		__string(owner, owner)
		__string(dev, dev)
		__field(u32, port)
		__string(local, local)
		__string(peer, peer)
		__field(u32, qpn)
		__string(cause, cause)
	),
	TP_fast_assign(
		__entry->id = id;
		__assign_str(owner);
		__assign_str(dev);
		__entry->port = port;
		__assign_str(local);
		__assign_str(peer);
		__entry->qpn = qpn;
		__assign_str(cause);
	),
	TP_printk("id=%llu owner=%s dev=%s port=%u local=%s peer=%s qpn=%u cause=%s", __entry->id,
		  __get_str(owner), __get_str(dev), __entry->port, __get_str(local),
		  __get_str(peer), __entry->qpn, __get_str(cause))
);

DEFINE_EVENT(rdma_rs_id_end, rdma_rs_id_failed,
	TP_PROTO(u64 id, const char *owner, const char *dev, u32 port, const char *local,
		 const char *peer, u32 qpn, const char *cause),
	TP_ARGS(id, owner, dev, port, local, peer, qpn, cause)
);

DEFINE_EVENT(rdma_rs_id_end, rdma_rs_id_rejected,
	TP_PROTO(u64 id, const char *owner, const char *dev, u32 port, const char *local,
		 const char *peer, u32 qpn, const char *cause),
	TP_ARGS(id, owner, dev, port, local, peer, qpn, cause)
);

DEFINE_EVENT(rdma_rs_id_end, rdma_rs_id_closed,
	TP_PROTO(u64 id, const char *owner, const char *dev, u32 port, const char *local,
		 const char *peer, u32 qpn, const char *cause),
	TP_ARGS(id, owner, dev, port, local, peer, qpn, cause)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
