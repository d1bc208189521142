// SPDX-License-Identifier: GPL-2.0
/* Compares the answers of the Rust API and of the C entry points with ib_core's. */

#include <linux/delay.h>
#include <linux/rtnetlink.h>

#include "gid_test.h"

atomic_long_t comparisons;

/* Each device's table at the last comparison, whose GIDs may be gone by now. */
static struct {
	struct ib_uverbs_gid_entry *rows;
	ssize_t count;
} earlier[MAX_DEVICES];

static unsigned int turn;

/* IB and iWARP ports answer EAGAIN until a work item has caught up. */
static bool try_again(struct ib_device *device, u32 port, int err, unsigned int *tries)
{
	bool roce = rdma_is_port_valid(device, port) ? rdma_protocol_roce(device, port) :
						       rdma_protocol_roce(device, 1);

	if (err != -EAGAIN || roce || ++*tries > 10000)
		return false;
	usleep_range(1000, 2000);
	return true;
}

/* Turns ib_core's answer into the one that @api documents. */
static void expect(enum api api, struct answer *a)
{
	if (api == API_RUST) {
		a->ndev_any_state = a->ndev;
		a->hw_context = 0;
	}
	if (IS_ERR_OR_NULL(a->ndev) || a->ndev->flags & IFF_UP)
		return;
	a->ndev = ERR_PTR(-ENODEV);
	if (api == API_C)
		memset(a->ndev_name, 0, sizeof(a->ndev_name));
}

static int differ(enum api api, const struct question *q, const struct answer *got,
		  const struct answer *want)
{
	DECLARE_SEQ_BUF(text, 400);

	print_answer(&text, api, q, got);
	seq_buf_puts(&text, ", expected ");
	print_answer(&text, api, q, want);
	return wrong("%s op %u on %s port %u index %d gid %pI6c type %d netdev %s: %s",
		     api == API_C ? "C" : "Rust", q->op, q->device->name, q->port, q->index,
		     &q->gid, q->type, q->ndev ? q->ndev->name : "-", seq_buf_str(&text));
}

static int compare(struct question q, enum op op)
{
	struct answer core, want, got;
	unsigned int tries = 0;
	enum api api;

	q.op = op;
	ask(API_CORE, &q, &core);
	for (api = op == OP_FILTER ? API_RUST : API_C; api <= API_RUST; api++) {
		do
			ask(api, &q, &got);
		while (api == API_RUST &&
		       try_again(q.device, op == OP_FIND ? 0 : q.port, got.err, &tries));
		if (api == API_RUST && got.err == -EAGAIN && READ_ONCE(behind_allowed))
			continue;
		memcpy(&want, &core, sizeof(want));
		expect(api, &want);
		atomic_long_inc(&comparisons);
		if (memcmp(&got, &want, sizeof(got)))
			return differ(api, &q, &got, &want);
	}
	return 0;
}

static int compare_slot(struct ib_device *device, u32 port, int index)
{
	struct question q = { .device = device, .port = port, .index = index };

	return compare(q, OP_GET) ?: compare(q, OP_QUERY);
}

static struct question about(struct ib_device *device, const struct ib_uverbs_gid_entry *row)
{
	struct question q = { .device = device, .port = row->port_num, .type = row->gid_type };

	memcpy(&q.gid, &row->gid, sizeof(q.gid));
	return q;
}

/* Valid while the caller holds RTNL and the entry is in ib_core's table. */
static struct net_device *netdev_of(struct ib_device *device, const struct ib_uverbs_gid_entry *row)
{
	struct question q = { .device = device, .port = row->port_num, .index = row->gid_index };
	struct answer a;

	ask(API_CORE, &q, &a);
	return IS_ERR(a.ndev) ? NULL : a.ndev;
}

static int compare_finds(struct ib_device *device, const struct ib_uverbs_gid_entry *row,
			 const struct ib_uverbs_gid_entry *other)
{
	struct question q = about(device, row);
	int err = compare(q, OP_FIND_PORT) ?: compare(q, OP_FIND) ?: compare(q, OP_FILTER);

	q.index = row->gid_index;
	q.ndev = netdev_of(device, row);
	err = err ?: compare(q, OP_FIND_PORT) ?: compare(q, OP_FIND) ?: compare(q, OP_FILTER);

	/* A miss walks ib_core's whole table, so the near misses take turns. */
	switch (turn++ % 7) {
	case 0:
	case 1:
		q.ndev = netdev_of(device, other);
		break;
	case 2:
		q.type = (q.type + 1) % IB_GID_TYPE_SIZE;
		break;
	case 3:
		q.gid.raw[turn % 16] ^= 1;
		break;
	case 4:
		q.port = q.port % 2 + 1;
		break;
	default:
		return err;
	}
	return err ?: compare(q, turn & 8 ? OP_FIND : OP_FIND_PORT);
}

static int compare_listing(struct ib_device *device, u32 port, struct ib_uverbs_gid_entry *rows,
			   ssize_t count, bool in_handler)
{
	struct ib_uverbs_gid_entry *ours = rows + count;
	unsigned int tries = 0;
	int listed, n = 0, i;

	do
		listed = gid_rs_list(device, port, ours, count + 1);
	while (try_again(device, port, listed, &tries));
	if (listed == -EAGAIN && READ_ONCE(behind_allowed))
		return 0;
	if (listed < 0)
		return wrong("listing %s port %u: error %d", device->name, port, listed);

	for (i = 0; i < count; i++) {
		if (rows[i].port_num != port)
			continue;
		/* A netdev can be changing its namespace, and with it its ifindex. */
		if (in_handler)
			ours[n].netdev_ifindex = rows[i].netdev_ifindex;
		if (n == listed || memcmp(&rows[i], &ours[n++], sizeof(*rows)))
			return wrong("%s port %u: slot %u (%pI6c) is not listed as ib_core has it",
				     device->name, port, rows[i].gid_index, &rows[i].gid);
	}
	if (n != listed)
		return wrong("%s port %u: %d entries listed, not %d", device->name, port, listed, n);
	return 0;
}

int compare_port(struct ib_device *device, u32 port, bool in_handler)
{
	ssize_t count;
	struct ib_uverbs_gid_entry *rows __free(kvfree) = core_table(device, &count);

	return rows ? compare_listing(device, port, rows, count, in_handler) : -ENOMEM;
}

static int compare_c_table(struct ib_device *device, struct ib_uverbs_gid_entry *rows,
			   ssize_t count)
{
	struct ib_uverbs_gid_entry *ours = rows + count;

	memset(ours, 0, count * sizeof(*ours));
	if (rdma_rs_query_gid_table(device, ours, count) != count ||
	    memcmp(rows, ours, count * sizeof(*rows)))
		return wrong("%s: rdma_rs_query_gid_table() differs", device->name);
	if (count && rdma_rs_query_gid_table(device, ours, count - 1) != -EINVAL)
		return wrong("%s: a short table was not refused", device->name);
	return 0;
}

/* Follows the other comparisons, which have waited for the ports to catch up. */
static int compare_rust_table(struct ib_device *device, struct ib_uverbs_gid_entry *rows,
			      ssize_t count)
{
	int listed = gid_rs_table(device, rows + count, count);

	if (listed == -EAGAIN && READ_ONCE(behind_allowed))
		return 0;
	if (listed != count || memcmp(rows, rows + count, count * sizeof(*rows)))
		return wrong("%s: query_table() differs: %d", device->name, listed);
	return 0;
}

static int compare_slots(struct ib_device *device, u32 port, struct ib_uverbs_gid_entry *rows,
			 ssize_t count)
{
	int size = device->port_data[port].immutable.gid_tbl_len, top = 0, err, i;

	for (i = 0; i < count; i++)
		if (rows[i].port_num == port)
			top = rows[i].gid_index;
	err = compare_slot(device, port, size - 1) ?: compare_slot(device, port, size);
	for (i = -1; !err && i <= top + 2; i++)
		err = compare_slot(device, port, i);
	return err ?: compare_listing(device, port, rows, count, false);
}

static bool has_row(const struct ib_uverbs_gid_entry *rows, ssize_t count,
		    const struct ib_uverbs_gid_entry *row)
{
	while (count--)
		if (!memcmp(&rows[count], row, sizeof(*row)))
			return true;
	return false;
}

static int compare_device(struct ib_device *device, unsigned int slot)
{
	ssize_t count, i;
	struct ib_uverbs_gid_entry *rows = core_table(device, &count), *old = earlier[slot].rows;
	int err;
	u32 port;

	if (!rows)
		return -ENOMEM;
	err = compare_c_table(device, rows, count) ?: compare_slot(device, 0, 0) ?:
	      compare_slot(device, rdma_end_port(device) + 1, 0);
	rdma_for_each_port(device, port)
		err = err ?: compare_slots(device, port, rows, count);
	err = err ?: compare_rust_table(device, rows, count);
	for (i = 0; !err && i < count; i++) {
		err = compare_finds(device, &rows[i], &rows[(i + 1 + turn) % count]);
		cond_resched();
	}
	for (i = 0; !err && i < earlier[slot].count; i++)
		if (!has_row(rows, count, &old[i]))
			err = compare(about(device, &old[i]), OP_FIND_PORT);

	kvfree(old);
	earlier[slot].rows = rows;
	earlier[slot].count = count;
	return err;
}

static int compare_devices(void)
{
	struct ib_device *device;
	unsigned int slot;
	int err = 0;

	for (slot = 0; slot < MAX_DEVICES && !err; slot++) {
		device = device_at(slot);
		if (!device)
			continue;
		rtnl_lock();
		err = compare_device(device, slot);
		rtnl_unlock();
		ib_device_put(device);
	}
	return err;
}

/* IPv6 adds addresses in its own time, so a difference counts only if nothing changed meanwhile. */
int compare_all(void)
{
	long before;
	int err;

	do {
		before = atomic_long_read(&events);
		err = compare_devices();
		if (err)
			msleep(500);
	} while (err && atomic_long_read(&events) != before);
	return err;
}

void compare_exit(void)
{
	unsigned int slot;

	for (slot = 0; slot < MAX_DEVICES; slot++)
		kvfree(earlier[slot].rows);
}
