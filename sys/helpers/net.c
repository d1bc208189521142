// SPDX-License-Identifier: GPL-2.0

#include <linux/capability.h>
#include <linux/if_vlan.h>
#include <linux/netdevice.h>
#include <linux/nsproxy.h>
#include <net/net_namespace.h>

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

struct net_device *rdma_rs_helper_vlan_dev_real_dev(const struct net_device *dev)
{
	return is_vlan_dev(dev) ? vlan_dev_real_dev(dev) : NULL;
}

/* Returns the netdev after @dev, or the first if that is NULL. */
struct net_device *rdma_rs_helper_next_net_device_rcu(struct net *net, struct net_device *dev)
{
	return list_next_or_null_rcu(&net->dev_base_head,
				     dev ? &dev->dev_list : &net->dev_base_head,
				     struct net_device, dev_list);
}

/* The reader must have the right as well as the opener, who may have passed the file on. */
bool rdma_rs_helper_file_administers_net(const struct file *file, const struct net *net)
{
	return ns_capable_noaudit(net->user_ns, CAP_NET_ADMIN) &&
	       file_ns_capable(file, net->user_ns, CAP_NET_ADMIN);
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

bool rdma_rs_helper_net_nonlocal_bind(const struct net *net, bool ipv6)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (ipv6)
		return READ_ONCE(net->ipv6.sysctl.ip_nonlocal_bind);
#endif
	return !ipv6 && READ_ONCE(net->ipv4.sysctl_ip_nonlocal_bind);
}

struct net *rdma_rs_helper_current_net(void)
{
	return current->nsproxy ? current->nsproxy->net_ns : NULL;
}
