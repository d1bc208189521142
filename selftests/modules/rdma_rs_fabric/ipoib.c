// SPDX-License-Identifier: GPL-2.0
/*
 * Gives each adapter a netdev of the same name that looks to rdma_cm like IPoIB's,
 * so that IP addresses can name its port. It carries no packets: a neighbour's
 * address is set by hand.
 */

#include <linux/if_arp.h>
#include <linux/if_infiniband.h>
#include <linux/netdevice.h>
#include <linux/unaligned.h>

#include "fabric.h"

/* Where an IPoIB address has its GID, and the broadcast address its P_Key. */
#define GID_OFFSET	4
#define PKEY_OFFSET	8

static netdev_tx_t discard(struct sk_buff *skb, struct net_device *ndev)
{
	dev_kfree_skb_any(skb);
	return NETDEV_TX_OK;
}

static void setup(struct net_device *ndev)
{
	static const struct net_device_ops ops = { .ndo_start_xmit = discard };

	ndev->netdev_ops = &ops;
	ndev->type = ARPHRD_INFINIBAND;
	ndev->addr_len = INFINIBAND_ALEN;
	ndev->mtu = 2044;
	ndev->flags = IFF_BROADCAST | IFF_NOARP;
	ndev->priv_flags |= IFF_NO_QUEUE;
	ndev->needs_free_netdev = true;
	put_unaligned_be16(IB_DEFAULT_PKEY_FULL, ndev->broadcast + PKEY_OFFSET);
}

static int add_netdev(struct ib_device *ib)
{
	u8 address[INFINIBAND_ALEN] = {};
	struct net_device *ndev;
	int err;

	if (!fabric_owns(ib) || strlen(ib->name) >= IFNAMSIZ)
		return -EOPNOTSUPP;
	ndev = alloc_netdev(0, ib->name, NET_NAME_USER, setup);
	if (!ndev)
		return -ENOMEM;
	memcpy(address + GID_OFFSET, &to_adapter(ib)->gids[0], sizeof(union ib_gid));
	dev_addr_set(ndev, address);
	err = register_netdev(ndev);
	if (err) {
		free_netdev(ndev);
		return err;
	}
	ib_set_client_data(ib, &fabric_ipoib_client, ndev);
	return 0;
}

static void remove_netdev(struct ib_device *ib, void *ndev)
{
	unregister_netdev(ndev);
}

static struct net_device *get_netdev(struct ib_device *ib, u32 port, u16 pkey,
				     const union ib_gid *gid, const struct sockaddr *addr,
				     void *ndev)
{
	if (pkey != IB_DEFAULT_PKEY_FULL || (gid && fabric_gid_index(to_adapter(ib), gid)))
		return NULL;
	dev_hold(ndev);
	return ndev;
}

struct ib_client fabric_ipoib_client = {
	.name = KBUILD_MODNAME,
	.add = add_netdev,
	.remove = remove_netdev,
	.get_net_dev_by_params = get_netdev,
};
