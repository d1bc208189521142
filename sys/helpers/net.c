// SPDX-License-Identifier: GPL-2.0

#include <linux/if_vlan.h>
#include <linux/inetdevice.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <net/addrconf.h>

void rdma_rs_helper_netdev_hold(struct net_device *dev, netdevice_tracker *tracker)
{
	netdev_hold(dev, tracker, GFP_ATOMIC);
}

void rdma_rs_helper_netdev_put(struct net_device *dev, netdevice_tracker *tracker)
{
	netdev_put(dev, tracker);
}

struct net *rdma_rs_helper_dev_net_rcu(const struct net_device *dev)
{
	return dev_net_rcu(dev);
}

bool rdma_rs_helper_netif_carrier_ok(const struct net_device *dev)
{
	return netif_carrier_ok(dev);
}

bool rdma_rs_helper_is_vlan_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev);
}

u16 rdma_rs_helper_vlan_dev_vlan_id(const struct net_device *dev)
{
	return vlan_dev_vlan_id(dev);
}

struct net_device *rdma_rs_helper_netdev_first_lower_rcu(struct net_device *dev)
{
	struct list_head *iter = &dev->adj_list.lower;

	return netdev_next_lower_dev_rcu(dev, &iter);
}

/* Returns the prefix length of @addr on @dev, or -1. */
int rdma_rs_helper_inet_prefix_len_rcu(const struct net_device *dev, __be32 addr)
{
	struct in_device *in_dev = __in_dev_get_rcu(dev);
	const struct in_ifaddr *ifa;

	if (!in_dev)
		return -1;
	in_dev_for_each_ifa_rcu(ifa, in_dev)
		if (ifa->ifa_address == addr)
			return ifa->ifa_prefixlen;
	return -1;
}

/* As above, and stores the IFA_F_* flags. */
int rdma_rs_helper_inet6_prefix_len_rcu(const struct net_device *dev, const u8 *addr, u32 *flags)
{
#if IS_ENABLED(CONFIG_IPV6)
	struct inet6_dev *idev = __in6_dev_get(dev);
	const struct inet6_ifaddr *ifa;

	if (!idev)
		return -1;
	list_for_each_entry_rcu(ifa, &idev->addr_list, if_list)
		if (!memcmp(&ifa->addr, addr, sizeof(ifa->addr))) {
			*flags = READ_ONCE(ifa->flags);
			return ifa->prefix_len;
		}
#endif
	return -1;
}

void rdma_rs_helper_get_net(struct net *net)
{
	get_net(net);
}

struct net *rdma_rs_helper_maybe_get_net(struct net *net)
{
	return maybe_get_net(net);
}

void rdma_rs_helper_put_net(struct net *net)
{
	put_net(net);
}

unsigned int rdma_rs_helper_net_inum(const struct net *net)
{
	return net->ns.inum;
}

struct net *rdma_rs_helper_current_net(void)
{
	return current->nsproxy ? current->nsproxy->net_ns : NULL;
}
