// SPDX-License-Identifier: GPL-2.0
/* The test's own ib_client, which hears of each change after the cache does. */

#include "gid_test.h"

struct known {
	struct ib_event_handler handler;
	unsigned int slot;
};

static struct ib_device *devices[MAX_DEVICES];
static DEFINE_SPINLOCK(devices_lock);
static struct ib_client client;

atomic_long_t events, events_checked;

bool check_events;
module_param(check_events, bool, 0644);
MODULE_PARM_DESC(check_events, "Compare a port with ib_core's inside each GID change event");

bool behind_allowed;
module_param(behind_allowed, bool, 0644);
MODULE_PARM_DESC(behind_allowed, "Accept EAGAIN from a RoCE port inside those events");

struct ib_device *device_at(unsigned int slot)
{
	guard(spinlock_irqsave)(&devices_lock);
	return devices[slot] && ib_device_try_get(devices[slot]) ? devices[slot] : NULL;
}

struct ib_device *device_named(const char *name)
{
	struct ib_device *device;
	unsigned int i;

	for (i = 0; i < MAX_DEVICES; i++) {
		device = device_at(i);
		if (!device)
			continue;
		if (!strcmp(device->name, name))
			return device;
		ib_device_put(device);
	}
	return NULL;
}

/* Returns ib_core's rows, followed by as much zeroed room again. Free with kvfree(). */
struct ib_uverbs_gid_entry *core_table(struct ib_device *device, ssize_t *count)
{
	struct ib_uverbs_gid_entry *rows;
	size_t room;

	for (room = 64; ; room *= 4) {
		rows = kvcalloc(2 * room, sizeof(*rows), GFP_KERNEL | __GFP_NOWARN);
		if (!rows)
			return NULL;
		*count = rdma_query_gid_table(device, rows, room - 1);
		if (*count >= 0)
			return rows;
		kvfree(rows);
	}
}

static void device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	int err;

	if (event->event != IB_EVENT_GID_CHANGE)
		return;
	atomic_long_inc(&events);
	if (!READ_ONCE(check_events))
		return;
	err = compare_port(event->device, event->element.port_num, true);
	if (err == -EBADE)
		fault("the table was wrong inside a change event");
	else if (!err)
		atomic_long_inc(&events_checked);
}

static int device_add_one(struct ib_device *device)
{
	struct known *known = kzalloc_obj(*known);

	if (!known)
		return -ENOMEM;
	scoped_guard(spinlock_irqsave, &devices_lock) {
		while (known->slot < MAX_DEVICES && devices[known->slot])
			known->slot++;
		if (known->slot == MAX_DEVICES) {
			kfree(known);
			return -ENOSPC;
		}
		devices[known->slot] = device;
	}
	INIT_IB_EVENT_HANDLER(&known->handler, device, device_event);
	ib_register_event_handler(&known->handler);
	ib_set_client_data(device, &client, known);
	return 0;
}

static void device_remove_one(struct ib_device *device, void *data)
{
	struct known *known = data;

	ib_unregister_event_handler(&known->handler);
	scoped_guard(spinlock_irqsave, &devices_lock)
		devices[known->slot] = NULL;
	kfree(known);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = device_add_one,
	.remove = device_remove_one,
};

int devices_init(void)
{
	return ib_register_client(&client);
}

void devices_exit(void)
{
	ib_unregister_client(&client);
}
