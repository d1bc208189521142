// SPDX-License-Identifier: GPL-2.0
/* The GID and address attribute calls, with every kind of argument. */
#include <linux/jhash.h>
#include <linux/netdevice.h>

#include "twins.h"

#define POISON 0xa5
#define MAX_ENTRIES 16

static const union ib_gid absent = { .raw = { 0x20, 0x01, 0x0d, 0xb8, [15] = 0xee } };

/* Both tables hand out ib_core's own attributes, so the pointers can be compared. */
static long released(const struct calls *c, const struct ib_gid_attr *attr)
{
	if (!IS_ERR(attr))
		c->put_gid_attr(attr);
	return (long)attr;
}

/* The next three fold the outputs, written or not, into the result. */
static long query(const struct calls *c, struct ib_device *device, u32 port, int index)
{
	union ib_gid gid;
	int ret;

	memset(&gid, POISON, sizeof(gid));
	ret = c->query_gid(device, port, index, &gid);
	return jhash(&gid, sizeof(gid), ret);
}

static long table(const struct calls *c, struct ib_device *device, size_t max)
{
	struct ib_uverbs_gid_entry entries[MAX_ENTRIES + 1] = {};
	ssize_t ret;

	memset(&entries[max], POISON, sizeof(*entries));
	ret = c->query_gid_table(device, max ? entries : NULL, max);
	return ret < 0 ? jhash(&entries[max], sizeof(*entries), ret) :
			 jhash(entries, sizeof(entries), ret);
}

static long l2(const struct calls *c, const struct ib_gid_attr *attr, bool vlan, bool mac)
{
	u16 out[4];
	int ret;

	memset(out, POISON, sizeof(out));
	ret = c->read_gid_l2_fields(attr, vlan ? &out[3] : NULL, mac ? (u8 *)out : NULL);
	return jhash(out, sizeof(out), ret);
}

static void check_finds(struct ib_device *device, const union ib_gid *gid,
			struct net_device *ndev)
{
	static const u32 ports[] = { 0, 1, 2, 3, 257, INT_MAX, U32_MAX };
	static const int types[] = { -1, 0, 1, 2, IB_GID_TYPE_SIZE, 256, 258, INT_MAX };
	struct net_device *netdevs[] = { NULL, ndev, init_net.loopback_dev };

	for (int t = 0; t < ARRAY_SIZE(types); t++) {
		for (int n = 0; n < ARRAY_SIZE(netdevs); n++) {
			SAME(released(c, c->find_gid(device, gid, types[t], netdevs[n])));
			for (int p = 0; p < ARRAY_SIZE(ports); p++)
				SAME(released(c, c->find_gid_by_port(device, gid, types[t],
								     ports[p], netdevs[n])));
		}
	}
}

/* A reference too many or too few makes ib_core warn by the time the device goes. */
static void check_ah_attrs(const struct ib_gid_attr *attr)
{
	struct rdma_ah_attr empty = {}, a = {}, b = {}, want = {};
	union ib_gid dgid = absent;

	ours.destroy_ah_attr(&a);
	ours.copy_ah_attr(&a, &empty);
	ours.replace_ah_attr(&a, &empty);
	ours.move_ah_attr(&b, &a);
	EXPECT(memcmp(&b, &empty, sizeof(b)), 0);

	ours.hold_gid_attr(attr);
	ours.move_grh_sgid_attr(&a, &dgid, U32_MAX, U8_MAX, U8_MAX, attr);
	kernels.move_grh_sgid_attr(&want, &dgid, U32_MAX, U8_MAX, U8_MAX, attr);
	ours.move_ah_attr(&a, &a);
	ours.replace_ah_attr(&a, &a);
	EXPECT(memcmp(&a.grh, &want.grh, offsetofend(struct ib_global_route, traffic_class)), 0);
	EXPECT(a.ah_flags, want.ah_flags);

	ours.copy_ah_attr(&b, &a);
	ours.replace_ah_attr(&b, &empty);
	EXPECT(b.grh.sgid_attr, NULL);
	ours.destroy_ah_attr(&a);
	ours.destroy_ah_attr(&a);
	EXPECT(a.grh.sgid_attr, NULL);

	/* The kernel allows an attribute without a destination. */
	ours.hold_gid_attr(attr);
	ours.move_grh_sgid_attr(&b, NULL, 0, 0, 0, attr);
	EXPECT(memcmp(&b.grh.dgid, &zgid, sizeof(zgid)), 0);
	EXPECT(b.grh.sgid_attr, attr);
	ours.destroy_ah_attr(&b);
}

static void check_entry(const struct ib_gid_attr *attr)
{
	struct net_device *ndev;

	rcu_read_lock();
	ndev = kernels.read_gid_attr_ndev_rcu(attr);
	if (!IS_ERR(ndev) && !(ndev->flags & IFF_UP))
		EXPECT(ours.read_gid_attr_ndev_rcu(attr), -ENODEV);
	else
		EXPECT(ours.read_gid_attr_ndev_rcu(attr), ndev);
	check_finds(attr->device, &attr->gid, IS_ERR(ndev) ? NULL : ndev);
	rcu_read_unlock();

	for (int outputs = 0; outputs < 4; outputs++)
		SAME(l2(c, attr, outputs & 1, outputs & 2));
	SAME(c->read_gid_hw_context(attr));
	SAME(c->is_zero_gid(&attr->gid));
	check_ah_attrs(attr);
}

void check_gids(struct ib_device *device)
{
	static const u32 ports[] = { 0, 1, 2, 3, 257, INT_MAX, U32_MAX };
	int len = device->port_data[1].immutable.gid_tbl_len;
	int indexes[] = { INT_MIN, -1, 0, 1, 2, 255, 256, len - 1, len, len + 1, 65536, INT_MAX };
	int entries = 0;
	u32 port;

	for (int p = 0; p < ARRAY_SIZE(ports); p++) {
		for (int i = 0; i < ARRAY_SIZE(indexes); i++) {
			SAME(released(c, c->get_gid_attr(device, ports[p], indexes[i])));
			SAME(query(c, device, ports[p], indexes[i]));
		}
	}
	for (int max = 0; max <= MAX_ENTRIES; max++)
		SAME(table(c, device, max));
	check_finds(device, &absent, NULL);
	check_finds(device, &zgid, NULL);
	SAME(c->is_zero_gid(&zgid));

	rdma_for_each_port(device, port) {
		for (int i = 0; i < MAX_ENTRIES; i++) {
			const struct ib_gid_attr *attr = kernels.get_gid_attr(device, port, i);

			if (IS_ERR(attr))
				continue;
			check_entry(attr);
			ours.put_gid_attr(attr);
			entries++;
		}
	}
	EXPECT(entries > 0, true);
}
