// SPDX-License-Identifier: GPL-2.0
/*
 * Each lookup runs under rcu_read_lock(). It returns the netdev of the route, which for a local
 * address is the one that has it, or NULL. It stores the source address, unless there is none.
 */

#include <linux/if_infiniband.h>
#include <linux/inetdevice.h>
#include <net/ip6_route.h>
#include <net/l3mdev.h>
#include <net/nexthop.h>
#include <net/route.h>

/* Whether the caller may turn softirqs on, and so holds no lock of the network stack. */
bool rdma_rs_helper_softirqs_are_on(void)
{
	/* There a spinlock shows only in this count, and its holder must not run softirqs either. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT) && current->migration_disabled)
		return false;
	return !in_interrupt() && !irqs_disabled();
}

/* Takes no lock. The kernel does not export its step from a FIB entry to a source. */
struct net_device *rdma_rs_helper_inet_fib(struct net *net, __be32 daddr, int oif, __be32 *saddr)
{
	struct flowi4 flow = {
		.daddr = daddr,
		.flowi4_oif = oif,
		.flowi4_iif = LOOPBACK_IFINDEX,
		.flowi4_proto = IPPROTO_UDP,
	};
	struct fib_result found = {};
	struct net_device *dev, *vrf;

	if (fib_lookup(net, &flow, &found, FIB_LOOKUP_NOREF))
		return NULL;
	dev = found.nhc->nhc_dev;
	vrf = dev_get_by_index_rcu(net, flow.flowi4_l3mdev);
	if (found.type == RTN_LOCAL)
		*saddr = found.fi->fib_prefsrc ?: daddr;
	else if (vrf && vrf != l3mdev_master_dev_rcu(dev))
		*saddr = inet_select_addr(vrf, 0, RT_SCOPE_LINK);
	else
		*saddr = found.fi->fib_prefsrc ?:
			 inet_select_addr(dev, found.nhc->nhc_gw.ipv4, found.fi->fib_scope);
	return dev;
}

struct net_device *rdma_rs_helper_inet_route(struct net *net, __be32 daddr, int oif, __be32 *saddr)
{
	struct flowi4 flow = { .daddr = daddr, .flowi4_oif = oif, .flowi4_proto = IPPROTO_UDP };
	struct net_device *dev = rdma_rs_helper_inet_fib(net, daddr, oif, saddr);
	struct rtable *rt;

	/* Without a route, the whole lookup would guess that the peer is on the link of @oif. */
	if (!dev)
		return NULL;
	rt = __ip_route_output_key(net, &flow);
	if (IS_ERR(rt))
		return rt == ERR_PTR(-ENOBUFS) ? dev : NULL;
	*saddr = flow.saddr;
	dev = rt->rt_type == RTN_LOCAL ? dev_get_by_index_rcu(net, rt->rt_iif) :
					 dst_dev_rcu(&rt->dst);
	ip_rt_put(rt);
	return dev;
}

/* Takes no lock, since it does not ask whether a router is reachable. */
struct net_device *rdma_rs_helper_inet6_fib(struct net *net, struct in6_addr daddr, int oif,
					    struct in6_addr *saddr)
{
#if IS_MODULE(CONFIG_NFT_FIB_IPV6) /* Only then is fib6_lookup() exported. */
	struct flowi6 flow = { .daddr = daddr, .flowi6_oif = oif, .flowi6_iif = LOOPBACK_IFINDEX };
	int hop = netif_index_is_l3_master(net, oif) ? 0 : oif;
	struct fib6_result found = {};

	/* A route through the loopback rejects too, but is no error. */
	if (ipv6_mod_enabled() && !fib6_lookup(net, hop, &flow, &found, RT6_LOOKUP_F_IFACE) &&
	    (!(found.fib6_flags & RTF_REJECT) || found.fib6_type == RTN_UNICAST)) {
		ip6_route_get_saddr(net, found.f6i, &daddr, 0, 0, saddr);
		return found.nh->fib_nh_dev;
	}
#endif
	return NULL;
}

struct net_device *rdma_rs_helper_inet6_route(struct net *net, struct in6_addr daddr, int oif,
					      struct in6_addr *saddr)
{
	struct net_device *dev = NULL;
#if IS_ENABLED(CONFIG_IPV6)
	struct flowi6 flow = { .daddr = daddr, .flowi6_oif = oif };
	struct fib6_info *from;
	struct rt6_info *rt;

	if (!ipv6_mod_enabled())
		return NULL;
	rt = dst_rt6_info(ip6_route_output(net, NULL, &flow));
	from = rcu_dereference(rt->from);
	if (from && !rt->dst.error) {
		dev = rt->rt6i_flags & RTF_LOCAL ? fib6_info_nh_dev(from) : dst_dev_rcu(&rt->dst);
		ip6_route_get_saddr(net, from, &daddr, 0, 0, saddr);
	} else if (rt == net->ipv6.ip6_null_entry && !fib6_has_custom_rules(net)) {
		/* That may be a lack of memory. With rules, the FIB alone can answer otherwise. */
		dev = rdma_rs_helper_inet6_fib(net, daddr, oif, saddr);
	}
	ip6_rt_put(rt);
#endif
	return dev;
}

/* Returns the VRF that @dev is, or is in. */
struct net_device *rdma_rs_helper_l3mdev_master_dev_rcu(const struct net_device *dev)
{
	return l3mdev_master_dev_rcu(dev);
}

/* Returns the 16 bytes of an IPoIB netdev's GID, or NULL for any other. */
const u8 *rdma_rs_helper_ipoib_gid(const struct net_device *dev)
{
	return dev->type == ARPHRD_INFINIBAND ? dev->dev_addr + INFINIBAND_ALEN - 16 : NULL;
}
