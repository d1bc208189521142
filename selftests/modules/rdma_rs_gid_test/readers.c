// SPDX-License-Identifier: GPL-2.0
/*
 * Readers in task, softirq and hard-IRQ context. They look entries up, pin them,
 * build address attributes and leave their handles for one another to drop.
 */

#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/prandom.h>

#include "gid_test.h"

enum context { TASK, SOFTIRQ, HARDIRQ, CONTEXTS };

#define STASH 32

static struct reader {
	struct task_struct *task;
	struct hrtimer timer;
	struct rnd_state random;
	unsigned long lookups, hits;
} readers[CONTEXTS];

static struct task_struct *subscriber;
static void *entries[STASH], *pins[STASH];
static atomic_long_t pinned, ah_attrs, subscriptions, stale_reads;
/* An entry that never goes, on a port whose other entries do. Optional. */
static struct question anchor;
static bool running;

static u32 pick(struct reader *r, u32 bound)
{
	return prandom_u32_state(&r->random) % bound;
}

static bool checked_ask(struct reader *r, enum api api, const struct question *q, struct answer *a)
{
	bool by_gid = q->op == OP_FIND || q->op == OP_FIND_PORT;

	ask(api, q, a);
	r->lookups++;
	switch (a->err) {
	case 0:
		break;
	case -EAGAIN:
		if (api == API_C)
			fault("a C entry point answered EAGAIN to op %u", q->op);
		fallthrough;
	case -ENOENT:
	case -ENODATA:
	case -ENODEV:
		return false;
	default:
		fault("API %u op %u failed with %d", api, q->op, a->err);
		return false;
	}
	r->hits++;
	if ((by_gid && (memcmp(&a->gid, &q->gid, sizeof(a->gid)) || a->type != q->type)) ||
	    (q->op != OP_FIND && a->port != q->port) ||
	    (q->op == OP_GET && a->index != q->index) || (q->op == OP_SELECT && a->index > 255))
		fault("API %u op %u gave port %u slot %u, %pI6c", api, q->op, a->port, a->index,
		      &a->gid);
	return true;
}

static void stash(struct reader *r, const struct question *q)
{
	struct answer a = {};
	void *entry, *pin;
	int err;

	entry = xchg(&entries[pick(r, STASH)], gid_rs_hold(q, &a));
	if (!entry)
		return;
	gid_rs_show(entry, &a);
	if (a.stale)
		atomic_long_inc(&stale_reads);
	pin = gid_rs_pin(entry, &err);
	if (pin && a.stale)
		fault("a stale entry was pinned");
	gid_rs_drop(entry);
	if (!pin)
		return;
	atomic_long_inc(&pinned);
	pin = xchg(&pins[pick(r, STASH)], pin);
	if (!pin)
		return;
	gid_rs_show_pin(pin, &a);
	if (!gid_rs_use_pin(pin))
		atomic_long_inc(&ah_attrs);
	gid_rs_drop_pin(pin);
}

static void read_once(struct reader *r)
{
	enum api api = pick(r, 2) ? API_RUST : API_C;
	struct question q = { .type = -1, .prefix_len = -1 };
	struct answer a;

	if (anchor.device && !checked_ask(r, api, &anchor, &a))
		fault("API %u lost the entry that never changes: %d", api, a.err);

	q.device = device_at(pick(r, 10));
	if (!q.device)
		return;
	q.port = 1 + pick(r, rdma_end_port(q.device));
	q.index = pick(r, min(q.device->port_data[q.port].immutable.gid_tbl_len, 12));
	if (checked_ask(r, api, &q, &a)) {
		if (!pick(r, 4))
			stash(r, &q);
		q.op = pick(r, 2) ? OP_FIND : OP_FIND_PORT;
		q.gid = a.gid;
		q.type = a.type;
		checked_ask(r, api, &q, &a);
		/* To that address, or to a neighbour of it. */
		q.op = OP_SELECT;
		q.gid.raw[15] ^= pick(r, 2) * 64;
		if (!pick(r, 16))
			checked_ask(r, api, &q, &a);
	} else if (!pick(r, 16)) {
		q.op = OP_SELECT;
		checked_ask(r, api, &q, &a);
	}
	ib_device_put(q.device);
}

static void drop_stashed(void **slots, void (*drop)(void *))
{
	unsigned int i;
	void *handle;

	for (i = 0; i < STASH; i++) {
		handle = xchg(&slots[i], NULL);
		if (handle)
			drop(handle);
	}
}

static int read_in_task(void *data)
{
	unsigned int rounds = 0;

	while (!kthread_should_stop()) {
		read_once(data);
		if (++rounds % 32)
			continue;
		/* Pins delay removals, and the CPUs have other work. */
		if (rounds % 256 == 0)
			drop_stashed(pins, gid_rs_drop_pin);
		usleep_range(10000, 12000);
	}
	return 0;
}

static enum hrtimer_restart read_in_timer(struct hrtimer *timer)
{
	struct reader *r = container_of(timer, struct reader, timer);
	/* PREEMPT_RT expires both timers in its softirq thread. */
	bool hard = r == &readers[HARDIRQ] && !IS_ENABLED(CONFIG_PREEMPT_RT);
	unsigned int i;

	if (hard ? !in_hardirq() : !in_serving_softirq())
		fault("a reader runs in the wrong context");
	for (i = 0; i < 4; i++)
		read_once(r);
	hrtimer_set_expires(timer, ktime_add_ms(ktime_get(), 15));
	return HRTIMER_RESTART;
}

static int come_and_go(void *data)
{
	struct watcher *w;

	while (!kthread_should_stop()) {
		w = watch(false);
		if (IS_ERR(w))
			fault("subscribing failed with %pe", w);
		/* Every other one goes in the middle of its replay. */
		if (atomic_long_inc_return(&subscriptions) % 2)
			schedule_timeout_interruptible(HZ / 2);
		if (!IS_ERR(w))
			unwatch(w);
		schedule_timeout_interruptible(HZ / 10);
	}
	return 0;
}

int readers_start(const struct question *fixed)
{
	unsigned int i;

	if (running)
		return -EBUSY;
	subscriber = kthread_run(come_and_go, NULL, "gid_subscriber");
	if (IS_ERR(subscriber))
		return PTR_ERR(subscriber);
	readers[TASK].task = kthread_create(read_in_task, &readers[TASK], "gid_reader");
	if (IS_ERR(readers[TASK].task)) {
		kthread_stop(subscriber);
		return PTR_ERR(readers[TASK].task);
	}

	/* The caller's references keep these above zero. */
	anchor = *fixed;
	if (anchor.device)
		refcount_inc(&anchor.device->refcount);
	dev_hold(anchor.ndev);

	for (i = 0; i < CONTEXTS; i++) {
		/* Not _HARD, which rules out all but raw spinlocks, and so ib_core's own. */
		enum hrtimer_mode mode = i == SOFTIRQ ? HRTIMER_MODE_REL_SOFT : HRTIMER_MODE_REL;

		prandom_seed_state(&readers[i].random, i + 1);
		if (i == TASK)
			continue;
		hrtimer_setup(&readers[i].timer, read_in_timer, CLOCK_MONOTONIC, mode);
		hrtimer_start(&readers[i].timer, 0, mode);
	}
	wake_up_process(readers[TASK].task);
	running = true;
	return 0;
}

void readers_stop(void)
{
	if (!running)
		return;
	running = false;
	hrtimer_cancel(&readers[SOFTIRQ].timer);
	hrtimer_cancel(&readers[HARDIRQ].timer);
	kthread_stop(readers[TASK].task);
	kthread_stop(subscriber);
	drop_stashed(pins, gid_rs_drop_pin);
	drop_stashed(entries, gid_rs_drop);
	dev_put(anchor.ndev);
	if (anchor.device)
		ib_device_put(anchor.device);
}

void readers_status(struct seq_buf *out)
{
	static const char * const names[] = { "task", "softirq", "hardirq" };
	unsigned long hits = 0;
	unsigned int i;

	for (i = 0; i < CONTEXTS; i++) {
		seq_buf_printf(out, " %s_lookups=%lu", names[i], READ_ONCE(readers[i].lookups));
		hits += READ_ONCE(readers[i].hits);
	}
	seq_buf_printf(out, " hits=%lu stale_reads=%ld pins=%ld ah_attrs=%ld subscriptions=%ld",
		       hits, atomic_long_read(&stale_reads), atomic_long_read(&pinned),
		       atomic_long_read(&ah_attrs), atomic_long_read(&subscriptions));
}
