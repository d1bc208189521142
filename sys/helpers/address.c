// SPDX-License-Identifier: GPL-2.0
/*
 * Each function runs under rcu_read_lock(), with a reference to any @net. None takes a lock.
 */

#include <linux/inetdevice.h>
#include <net/addrconf.h>

/* The test that a route lookup applies to its source. It reads a hash table. */
bool rdma_rs_helper_inet_is_local(struct net *net, __be32 addr)
{
	return __ip_dev_find(net, addr, false);
}

/* Whether @dev has @addr without any of the IFA_F_* flags in @banned. It reads a hash table. */
bool rdma_rs_helper_inet6_is_on(struct net *net, const struct net_device *dev, struct in6_addr addr,
				u32 banned)
{
#if IS_ENABLED(CONFIG_IPV6)
	/* With ipv6.disable=1 there is no such table. */
	if (ipv6_mod_enabled())
		return ipv6_chk_addr_and_flags(net, &addr, dev, false, 1, banned);
#endif
	return false;
}

/* Stores the address after @last, or the first if that is NULL. Returns the next @last, or NULL. */
void *rdma_rs_helper_inet_next_address(const struct net_device *dev, void *last, __be32 *addr,
				       u8 *prefix_len)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	struct in_ifaddr *ifa = last;

	if (!in_dev)
		return NULL;
	ifa = ifa ? rcu_dereference(ifa->ifa_next) : rcu_dereference(in_dev->ifa_list);
	if (ifa) {
		*addr = ifa->ifa_local;
		*prefix_len = ifa->ifa_prefixlen;
	}
	return ifa;
}

void *rdma_rs_helper_inet6_next_address(const struct net_device *dev, void *last,
					struct in6_addr *addr, u8 *prefix_len)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct inet6_ifaddr *ifa = last;
	/* The netdev may have been given another list meanwhile. */
	struct inet6_dev *idev = ifa ? ifa->idev : __in6_dev_get(dev);

	if (!idev)
		return NULL;
	ifa = list_next_or_null_rcu(&idev->addr_list, ifa ? &ifa->if_list : &idev->addr_list,
				    struct inet6_ifaddr, if_list);
	if (ifa) {
		*addr = ifa->addr;
		*prefix_len = ifa->prefix_len;
	}
	return ifa;
#else
	return NULL;
#endif
}
