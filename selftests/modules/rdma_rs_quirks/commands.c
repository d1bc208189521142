// SPDX-License-Identifier: GPL-2.0
/*
 * The control file:
 *
 *   on DEVICE HABIT, off DEVICE HABIT
 *   hits DEVICE HABIT    how often the habit has shown since the last such command
 *   requests DEVICE      likewise, how many buffers were posted by DMA address
 *   registrations DEVICE likewise, how many lists were given to regions
 *   last_writes DEVICE   likewise, how many dead QPs wrote to a buffer as they went
 *   mistake DEVICE NAME  see mistakes.c
 *   limit DEVICE NAME [VALUE]
 *                        what a limit of any device was: see limits.c
 *   spy [DEVICE], spied  see spy.c
 *   expedited            a count that each expedited grace period raises by two
 *   complaints           likewise, for all adapters; the kernel's log has each
 */

#include "../harness/control.h"
#include "quirks.h"

static const char * const habit_names[HABITS] = {
	[DETACHED] = "detached",
	[INTERNAL_ERROR] = "internal_error",
	[OWN_DRAIN] = "own_drain",
	[INIT_UNFLUSHED] = "init_unflushed",
	[POSTS_IN_RESET] = "posts_in_reset",
	[MISSES_FLUSH] = "misses_flush",
	[UNLOCKED_POSTS] = "unlocked_posts",
	[NEEDS_PORT] = "needs_port",
	[NEVER_FLUSHES] = "never_flushes",
	[FAILED_POST_COMPLETES] = "failed_post_completes",
	[IMM_OPCODE] = "imm_opcode",
	[NO_GRH] = "no_grh",
	[FREES_GID_CONTEXT] = "frees_gid_context",
	[IGNORES_INLINE] = "ignores_inline",
	[READS_FIRST_SGE] = "reads_first_sge",
	[REPEATS_KEYS] = "repeats_keys",
	[NO_LOCAL_INVALIDATION] = "no_local_invalidation",
	[ALLOCATES_TO_MAP] = "allocates_to_map",
	[SENDS_BEFORE_RTS] = "sends_before_rts",
	[OVERTAKES_READS] = "overtakes_reads",
	[INCOHERENT] = "incoherent",
	[BREAKS_CHAINS] = "breaks_chains",
	[FAILS_TO_START] = "fails_to_start",
	[OUT_OF_REGIONS] = "out_of_regions",
	[SLOW_COMMANDS] = "slow_commands",
	[LOSES_MADS] = "loses_mads",
};

static int take(atomic_t *count, struct seq_buf *reply)
{
	seq_buf_printf(reply, "%d\n", atomic_xchg(count, 0));
	return 0;
}

static int flip(struct adapter *adapter, enum habit habit, bool on)
{
	assign_bit(habit, &adapter->habits, on);
	if (habit == OWN_DRAIN)
		offer_drain(adapter, on);
	if (on && (habit == DETACHED || habit == INTERNAL_ERROR))
		kill_qps(adapter, habit);
	return 0;
}

static int limit(const char *device, const char *name, const char *text, struct seq_buf *reply)
{
	struct device *dev __free(put_device) = find_device(device);
	u32 value;
	s64 old;

	if (!dev)
		return -ENODEV;
	if (text && kstrtou32(text, 0, &value))
		return -EINVAL;
	old = swap_limit(rdma_device_to_ibdev(dev), name, text ? &value : NULL);
	if (old < 0)
		return old;
	seq_buf_printf(reply, "%lld\n", old);
	return 0;
}

static int spy(const char *device)
{
	struct device *dev __free(put_device) = device ? find_device(device) : NULL;

	if (device && !dev)
		return -ENODEV;
	spy_on(dev ? rdma_device_to_ibdev(dev) : NULL);
	return 0;
}

static int run(int argc, char **argv, struct seq_buf *reply)
{
	struct adapter *adapter;
	int habit;

	if (argc == 1 && !strcmp(argv[0], "complaints"))
		return take(&complaints, reply);
	if (argc == 1 && !strcmp(argv[0], "expedited")) {
		seq_buf_printf(reply, "%lu\n", rcu_exp_batches_completed());
		return 0;
	}
	if (argc == 1 && !strcmp(argv[0], "spied"))
		return spy_report(reply);
	if ((argc == 1 || argc == 2) && !strcmp(argv[0], "spy"))
		return spy(argv[1]);
	if ((argc == 3 || argc == 4) && !strcmp(argv[0], "limit"))
		return limit(argv[1], argv[2], argv[3], reply);
	if (argc < 2 || argc > 3)
		return -EINVAL;

	guard(mutex)(&adapters_lock);
	adapter = find_adapter(argv[1]);
	if (!adapter)
		return -ENODEV;
	if (argc == 2) {
		if (!strcmp(argv[0], "requests"))
			return take(&adapter->requests, reply);
		if (!strcmp(argv[0], "registrations"))
			return take(&adapter->registrations, reply);
		if (!strcmp(argv[0], "last_writes"))
			return take(&adapter->last_writes, reply);
		return -EINVAL;
	}
	if (!strcmp(argv[0], "mistake"))
		return make_mistake(adapter->ibdev, argv[2]);

	habit = match_string(habit_names, HABITS, argv[2]);
	if (habit < 0)
		return habit;
	if (!strcmp(argv[0], "hits"))
		return take(&adapter->hits[habit], reply);
	if (!strcmp(argv[0], "on"))
		return flip(adapter, habit, true);
	if (!strcmp(argv[0], "off"))
		return flip(adapter, habit, false);
	return -EINVAL;
}

void commands_init(void)
{
	control_create(run);
}

void commands_exit(void)
{
	control_remove();
}
