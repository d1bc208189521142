/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The C entry points of rdma_cm_rs.
 *
 * Each rdma_rs_NAME() has the signature, the errors and the allowed contexts of
 * the kernel's rdma_NAME(), except where a comment here says otherwise. Every
 * struct ib_gid_attr is ib_core's own, so the two families mix freely.
 */
#ifndef _RDMA_CM_RS_H
#define _RDMA_CM_RS_H

#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

/* The GID cache. Any context. */

const struct ib_gid_attr *rdma_rs_get_gid_attr(struct ib_device *device, u32 port_num, int index);
void rdma_rs_hold_gid_attr(const struct ib_gid_attr *attr);
void rdma_rs_put_gid_attr(const struct ib_gid_attr *attr);
const struct ib_gid_attr *rdma_rs_find_gid(struct ib_device *device, const union ib_gid *gid,
					   enum ib_gid_type gid_type, struct net_device *ndev);
const struct ib_gid_attr *rdma_rs_find_gid_by_port(struct ib_device *device,
						   const union ib_gid *gid,
						   enum ib_gid_type gid_type, u32 port,
						   struct net_device *ndev);
int rdma_rs_query_gid(struct ib_device *device, u32 port_num, int index, union ib_gid *gid);
ssize_t rdma_rs_query_gid_table(struct ib_device *device, struct ib_uverbs_gid_entry *entries,
				size_t max_entries);
int rdma_rs_read_gid_l2_fields(const struct ib_gid_attr *attr, u16 *vlan_id, u8 *smac);
void *rdma_rs_read_gid_hw_context(const struct ib_gid_attr *attr);
bool rdma_rs_is_zero_gid(const union ib_gid *gid);

/* Call under rcu_read_lock(). A netdev that is not UP gives -ENODEV. */
struct net_device *rdma_rs_read_gid_attr_ndev_rcu(const struct ib_gid_attr *attr);

/*
 * What decided a selection. The entry has a route to the destination, except
 * with NO_DESTINATION and NO_ROUTE.
 */
enum rdma_rs_select_basis {
	/* The entry is the kernel's own choice of source, or the kernel has none. */
	RDMA_RS_BASIS_ROUTE = 1,
	RDMA_RS_BASIS_NO_DESTINATION,
	/* An InfiniBand GID, a multicast group, or a context that may not look. */
	RDMA_RS_BASIS_NO_ROUTE,
	/* The kernel prefers a netdev that has no entry on the ports. */
	RDMA_RS_BASIS_OTHER_DEVICE,
	/* It prefers the device, but an address whose entry cannot be used. */
	RDMA_RS_BASIS_UNUSABLE_SOURCE,
};

/**
 * struct rdma_rs_gid_selector - What a source GID must be
 * @port_num: The port, or 0 for any.
 * @net: The namespace. NULL means that of @ndev or @vrf, or else the initial one.
 * @ndev: The netdev, or NULL for any. The route is that of a sender bound to it.
 * @family: AF_INET, AF_INET6, or AF_UNSPEC for any.
 * @gid_types: BIT() of each allowed &enum ib_gid_type, or 0 for any.
 * @subnet: The subnet, or NULL for any. IPv4 is written ::ffff:a.b.c.d.
 * @prefix_len: Its length: up to 32 for IPv4, and up to 128 otherwise.
 * @dgid: The destination, or NULL. It excludes each entry from whose address no
 *        route leads there through its netdev. Of the rest, the best is the one
 *        from which the kernel would send.
 * @vrf: The VRF whose netdevs and routes count, or NULL.
 * @basis: If not NULL, receives what decided a selection that succeeds.
 *
 * Zero what you do not set: later releases may add fields.
 */
struct rdma_rs_gid_selector {
	u32 port_num;
	struct net *net;
	struct net_device *ndev;
	sa_family_t family;
	u32 gid_types;
	const union ib_gid *subnet;
	u8 prefix_len;
	const union ib_gid *dgid;
	struct net_device *vrf;
	enum rdma_rs_select_basis *basis;
};

/*
 * The test that removed the last candidates. They are applied in this order,
 * except that the last two come before TENTATIVE.
 */
enum rdma_rs_select_reason {
	RDMA_RS_SELECT_NO_ENTRIES = 1,
	RDMA_RS_SELECT_NAMESPACE,
	RDMA_RS_SELECT_NETDEV,
	RDMA_RS_SELECT_GID_TYPE,
	RDMA_RS_SELECT_FAMILY,
	RDMA_RS_SELECT_SUBNET,
	RDMA_RS_SELECT_LINK_DOWN,
	RDMA_RS_SELECT_TENTATIVE,
	RDMA_RS_SELECT_SLOT_TOO_HIGH,
	/* No route leads from their addresses, through their netdevs, to @dgid. */
	RDMA_RS_SELECT_NO_ROUTE,
	/* Their addresses are a peer's or a multicast group's, or are being deleted. */
	RDMA_RS_SELECT_NOT_OURS,
};

/**
 * rdma_rs_select_gid() - Choose the best source GID
 * @device: The device.
 * @selector: The constraints, or NULL for none.
 * @reason: If not NULL, receives the cause of -ENOENT.
 *
 * Context: Any.
 * Return: An attribute to release with rdma_rs_put_gid_attr(), or an ERR_PTR():
 * -ENOENT if nothing fits, -EINVAL for a bad port, family or prefix length.
 */
const struct ib_gid_attr *rdma_rs_select_gid(struct ib_device *device,
					     const struct rdma_rs_gid_selector *selector,
					     enum rdma_rs_select_reason *reason);

/* Address attributes. Any context. Source and destination may be the same. */

void rdma_rs_copy_ah_attr(struct rdma_ah_attr *dest, const struct rdma_ah_attr *src);
void rdma_rs_replace_ah_attr(struct rdma_ah_attr *old, const struct rdma_ah_attr *new);
void rdma_rs_move_ah_attr(struct rdma_ah_attr *dest, struct rdma_ah_attr *src);
void rdma_rs_destroy_ah_attr(struct rdma_ah_attr *ah_attr);
void rdma_rs_move_grh_sgid_attr(struct rdma_ah_attr *attr, union ib_gid *dgid, u32 flow_label,
				u8 hop_limit, u8 traffic_class,
				const struct ib_gid_attr *sgid_attr);

/* The connection manager. */

/*
 * May sleep. More data than the transport delivers gives -EINVAL, sends nothing
 * and leaves the request usable.
 */
int rdma_rs_reject(struct rdma_cm_id *id, const void *private_data, u8 private_data_len,
		   u8 reason);

/* Leaves both outputs untouched while the id is unbound. Either may be NULL. */
void rdma_rs_read_gids(struct rdma_cm_id *cm_id, union ib_gid *sgid, union ib_gid *dgid);

const char *rdma_rs_reject_msg(struct rdma_cm_id *id, int reason);

/*
 * Also returns the bytes that an iWARP reject delivers with -ECONNRESET, and a
 * UD reject with RDMA_CM_EVENT_UNREACHABLE.
 */
const void *rdma_rs_consumer_reject_data(struct rdma_cm_id *id, struct rdma_cm_event *ev,
					 u8 *data_len);

#endif /* _RDMA_CM_RS_H */
