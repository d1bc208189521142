// SPDX-License-Identifier: GPL-2.0
/*
 * The route from a given address and netdev, as addr_resolve() in ib_core asks for it. Each lookup
 * runs under rcu_read_lock(), with a reference to @net.
 */

#include <net/ip6_route.h>
#include <net/nexthop.h>
#include <net/route.h>

struct rdma_rs_hop {
	/* Of the netdev where it leaves, or that has the destination. Zero if there is no route. */
	int ifindex;
	u8 prefix_len;
	bool gateway;
	bool local;
	/* This lookup cannot tell. */
	bool unknown;
};

/* Takes a lock only if @whole, which needs softirqs on. */
struct rdma_rs_hop rdma_rs_helper_inet_hop(struct net *net, __be32 saddr, __be32 daddr, int oif,
					   bool whole)
{
	const struct flowi4 asked = {
		.saddr = saddr,
		.daddr = daddr,
		.flowi4_oif = oif,
		.flowi4_iif = LOOPBACK_IFINDEX,
	};
	struct fib_result found = {};
	struct rdma_rs_hop hop = {};
	struct flowi4 flow = asked;
	struct rtable *rt;

	if (fib_lookup(net, &flow, &found, FIB_LOOKUP_NOREF) ||
	    (found.type != RTN_UNICAST && found.type != RTN_LOCAL))
		return hop;
	hop.ifindex = found.nhc->nhc_oif;
	hop.prefix_len = found.prefixlen;
	hop.gateway = found.nhc->nhc_gw_family;
	hop.local = found.type == RTN_LOCAL;
	/* The whole lookup chooses among next hops only if no netdev is named, as with a VRF. */
	if (flow.flowi4_oif || hop.local)
		return hop;

	flow = asked;
	rt = whole ? __ip_route_output_key(net, &flow) : NULL;
	if (IS_ERR_OR_NULL(rt)) {
		hop.unknown = !whole && fib_info_num_path(found.fi) > 1;
		return hop;
	}
	hop.ifindex = dst_dev_rcu(&rt->dst)->ifindex;
	hop.gateway = rt->rt_uses_gateway;
	ip_rt_put(rt);
	return hop;
}

/* Takes no lock, since it does not ask whether a router is reachable. */
struct rdma_rs_hop rdma_rs_helper_inet6_fib_hop(struct net *net, struct in6_addr saddr,
						struct in6_addr daddr, int oif)
{
	struct rdma_rs_hop hop = {};
#if IS_MODULE(CONFIG_NFT_FIB_IPV6) /* Only then is fib6_lookup() exported. */
	struct flowi6 flow = {
		.saddr = saddr,
		.daddr = daddr,
		.flowi6_oif = oif,
		.flowi6_iif = LOOPBACK_IFINDEX,
	};
	int flags = RT6_LOOKUP_F_HAS_SADDR | (rt6_need_strict(&daddr) ? RT6_LOOKUP_F_IFACE : 0);
	bool is_vrf = netif_index_is_l3_master(net, oif);
	struct fib6_result found = {};

	if (!ipv6_mod_enabled() || fib6_lookup(net, is_vrf ? 0 : oif, &flow, &found, flags))
		return hop;
	/* The whole lookup would go on with the next rule. */
	hop.unknown = found.fib6_type == RTN_THROW;
	if (!(found.fib6_flags & (RTF_REJECT | RTF_ANYCAST))) {
		hop.ifindex = found.nh->fib_nh_dev->ifindex;
		hop.prefix_len = found.f6i->fib6_dst.plen;
		hop.gateway = found.nh->fib_nh_gw_family;
		hop.local = found.fib6_flags & RTF_LOCAL;
		/* For a VRF it would choose a next hop by the flow's hash. */
		hop.unknown = is_vrf && (found.f6i->nh ? nexthop_is_multipath(found.f6i->nh) :
							 READ_ONCE(found.f6i->fib6_nsiblings));
	}
#else
	hop.unknown = ipv6_mod_enabled();
#endif
	return hop;
}

/* Needs softirqs on. With a source, @oif only decides among routes of one prefix and metric. */
struct rdma_rs_hop rdma_rs_helper_inet6_hop(struct net *net, struct in6_addr saddr,
					    struct in6_addr daddr, int oif)
{
	struct rdma_rs_hop hop = {};
#if IS_ENABLED(CONFIG_IPV6)
	struct flowi6 flow = { .saddr = saddr, .daddr = daddr, .flowi6_oif = oif };
	struct fib6_info *from;
	struct rt6_info *rt;

	if (!ipv6_mod_enabled())
		return hop;
	rt = dst_rt6_info(ip6_route_output(net, NULL, &flow));
	from = rcu_dereference(rt->from);
	if (from && !rt->dst.error) {
		hop.local = rt->rt6i_flags & RTF_LOCAL;
		hop.ifindex = (hop.local ? fib6_info_nh_dev(from) : dst_dev_rcu(&rt->dst))->ifindex;
		hop.prefix_len = from->fib6_dst.plen;
		hop.gateway = rt->rt6i_flags & RTF_GATEWAY;
	} else if (rt == net->ipv6.ip6_null_entry && !fib6_has_custom_rules(net)) {
		/* That may be a lack of memory. With rules, the FIB alone can answer otherwise. */
		hop = rdma_rs_helper_inet6_fib_hop(net, saddr, daddr, oif);
		hop.unknown = false;
	}
	ip6_rt_put(rt);
#endif
	return hop;
}
