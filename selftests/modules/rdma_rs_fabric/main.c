// SPDX-License-Identifier: GPL-2.0
/*
 * A simulated InfiniBand subnet, on which the kernel's own ib_mad, ib_sa, ib_cm
 * and rdma_cm talk to each other. The commands of its control file:
 *
 *   add DEV N      plug in an adapter with the LIDs 0xN0 and 0xN1, the GIDs
 *                  fe80::N and fe80::1:N, and the P_Keys 0xffff and 0x8001
 *   del DEV        remove it
 *   up|down DEV    change the state of its port
 *   lid DEV LID    give it another even LID, in hex
 *   refs DEV       print how many hold its first and its second GID in ib_core
 *   sa MODE        answer path queries, refuse them, or stay silent
 *   lose N         lose the next N of the CM's REPs
 *   hurry 0|1      make each REQ ask its receiver to give up within a second
 *   queries, lost  print how many path queries came, or REPs were lost
 *   last           print the address of the last packet that was no MAD
 *   reset          undo sa, lose and hurry, and zero the counts
 */

#include <rdma/ib_cache.h>

#include "../harness/control.h"
#include "fabric.h"

DEFINE_SPINLOCK(fabric_lock);
LIST_HEAD(fabric_adapters);
LIST_HEAD(fabric_qps);
struct fabric_controls fabric_controls;

/* Adapters come and go under this lock too, so it is enough to walk their list. */
static DEFINE_MUTEX(command_lock);

static void announce(struct fabric_adapter *adapter, enum ib_event_type type)
{
	struct ib_event event = { .device = &adapter->ib, .event = type, .element.port_num = 1 };

	ib_dispatch_event(&event);
	/* ib_core tells ib_sa from one work item, and ib_sa readdresses the SM from the next. */
	flush_workqueue(ib_wq);
	flush_workqueue(ib_wq);
}

static void set_down(struct fabric_adapter *adapter, bool down)
{
	scoped_guard(spinlock_irqsave, &fabric_lock) {
		adapter->down = down;
		fabric_run();
	}
	announce(adapter, down ? IB_EVENT_PORT_ERR : IB_EVENT_PORT_ACTIVE);
}

static int set_lid(struct fabric_adapter *adapter, const char *text)
{
	u16 lid;

	if (kstrtou16(text, 16, &lid) || !lid || lid & FABRIC_PATH_BITS)
		return -EINVAL;
	scoped_guard(spinlock_irqsave, &fabric_lock) {
		adapter->lid = lid;
		fabric_run();
	}
	announce(adapter, IB_EVENT_LID_CHANGE);
	return 0;
}

/* The start of ib_core's struct ib_gid_table_entry. */
struct core_entry {
	struct kref kref;
	struct work_struct del_work;
	struct ib_gid_attr attr;
};

static int holders(struct fabric_adapter *adapter, int index)
{
	const struct ib_gid_attr *attr = rdma_get_gid_attr(&adapter->ib, 1, index);
	int refs;

	if (IS_ERR(attr))
		return PTR_ERR(attr);
	refs = kref_read(&container_of(attr, struct core_entry, attr)->kref);
	rdma_put_gid_attr(attr);
	/* The table had one reference, and this function another. */
	return refs - 2;
}

static int adapter_command(struct fabric_adapter *adapter, const char *verb, const char *value,
			   struct seq_buf *reply)
{
	if (!strcmp(verb, "del"))
		fabric_adapter_del(adapter);
	else if (!strcmp(verb, "up") || !strcmp(verb, "down"))
		set_down(adapter, !strcmp(verb, "down"));
	else if (!strcmp(verb, "lid") && value)
		return set_lid(adapter, value);
	else if (!strcmp(verb, "refs"))
		seq_buf_printf(reply, "%d %d", holders(adapter, 0),
			       holders(adapter, FABRIC_SECOND_GID));
	else
		return -EINVAL;
	return 0;
}

static void print_header(const struct fabric_header *header, struct seq_buf *reply)
{
	seq_buf_printf(reply, "%x>%x pkey=%x sl=%u", header->slid, header->dlid,
		       fabric_pkeys[header->pkey_index], header->sl);
	if (header->global)
		seq_buf_printf(reply, " %pI6c>%pI6c", header->grh.sgid.raw, header->grh.dgid.raw);
}

static int subnet_command(const char *verb, const char *value, struct seq_buf *reply)
{
	static const char * const modes[] = {
		[FABRIC_SA_ANSWER] = "answer",
		[FABRIC_SA_REFUSE] = "refuse",
		[FABRIC_SA_SILENT] = "silent",
	};
	struct fabric_controls *controls = &fabric_controls;
	int mode = match_string(modes, ARRAY_SIZE(modes), value);

	guard(spinlock_irqsave)(&fabric_lock);
	if (!strcmp(verb, "sa") && mode >= 0)
		controls->sa_mode = mode;
	else if (!strcmp(verb, "lose"))
		return kstrtouint(value, 10, &controls->reps_to_lose);
	else if (!strcmp(verb, "hurry"))
		return kstrtobool(value, &controls->hurry);
	else if (!strcmp(verb, "queries"))
		seq_buf_printf(reply, "%u", controls->path_queries);
	else if (!strcmp(verb, "lost"))
		seq_buf_printf(reply, "%u", controls->reps_lost);
	else if (!strcmp(verb, "last"))
		print_header(&controls->last, reply);
	else if (!strcmp(verb, "reset"))
		memset(controls, 0, sizeof(*controls));
	else
		return -EINVAL;
	return 0;
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	const char *word = argv[1] ?: "";
	struct fabric_adapter *adapter;
	u8 number;

	guard(mutex)(&command_lock);
	if (!strcmp(argv[0], "add") && argc == 3)
		return kstrtou8(argv[2], 16, &number) ?: fabric_adapter_add(word, number);
	list_for_each_entry(adapter, &fabric_adapters, link)
		if (!strcmp(adapter->ib.name, word))
			return adapter_command(adapter, argv[0], argv[2], reply);
	return subnet_command(argv[0], word, reply);
}

static int __init fabric_init(void)
{
	int err = ib_register_client(&fabric_ipoib_client);

	if (!err)
		control_create(command);
	return err;
}
module_init(fabric_init);

static void __exit fabric_exit(void)
{
	struct fabric_adapter *adapter, *next;

	control_remove();
	list_for_each_entry_safe(adapter, next, &fabric_adapters, link)
		fabric_adapter_del(adapter);
	ib_unregister_client(&fabric_ipoib_client);
}
module_exit(fabric_exit);

MODULE_DESCRIPTION("A simulated InfiniBand subnet for tests");
MODULE_LICENSE("GPL");
