// SPDX-License-Identifier: GPL-2.0
/*
 * The GID cache's test consumer. API is core, c or rust; parse.c describes a
 * QUESTION; N and M number the handles that the module keeps.
 *
 *   ask API QUESTION      print the answer
 *   hold N API QUESTION   keep the entry as handle N
 *   again N M             take another reference: a pin, if N is from Rust
 *   show N                print what the handle says now
 *   stare N               fail if a Rust entry is stale and then is not
 *   refs N                print the count of ib_core's entry
 *   netdev N              print Rust's counted netdev, and how many counts its drop releases
 *   drop N|all
 *   abandon N, recover N ADDRESS   leave a pin behind at unload, and take it back
 *   list QUESTION         print the slots of a port that Rust iterates over
 *   refill QUESTION       have ib_core delete and add the port's entries in this task
 *   compare               compare every lookup on every device with ib_core's
 *   subscribe [quietly], unsubscribe, stall 0|1, mirrored
 *   register, unregister, data QUESTION   a Rust Client
 *   notes                 print and forget what the subscriber and the client saw
 *   start [QUESTION], stop   readers in every context
 *   failing N COMMAND     run COMMAND, and make its Nth allocation fail
 *   status                print the counters
 */

#include "../harness/control.h"
#include "gid_test.h"

static struct handle {
	enum api api;
	void *held;
} handles[32];

atomic_long_t faults;
static struct watcher *watcher;
static void *registration;
static DEFINE_MUTEX(command_lock);

struct command {
	int argc;
	char **argv;
	struct seq_buf *out;
	struct handle *handle;
	enum api api;
	struct question q;
};

static struct handle *parse_handle(const char *word, bool in_use)
{
	unsigned int n;

	if (!word || kstrtouint(word, 10, &n) || n >= ARRAY_SIZE(handles) ||
	    !!handles[n].held != in_use)
		return NULL;
	return &handles[n];
}

static int do_ask(struct command *c)
{
	/* On PREEMPT_RT it leaves interrupts on, as a consumer's lock would. */
	static DEFINE_SPINLOCK(lock);
	struct answer a;

	if (c->q.irqs_off)
		spin_lock_irq(&lock);
	ask(c->api, &c->q, &a);
	if (c->q.irqs_off)
		spin_unlock_irq(&lock);
	print_answer(c->out, c->api, &c->q, &a);
	return 0;
}

static int do_hold(struct command *c)
{
	struct answer a = {};

	c->handle->api = c->api;
	c->handle->held = c->api == API_RUST ? gid_rs_hold(&c->q, &a) :
					       (void *)attr_hold(c->api, &c->q, &a);
	return a.err;
}

static int do_again(struct command *c)
{
	struct handle *to = parse_handle(c->argv[0], false);
	int err = 0;

	if (!to || c->handle->api == API_PIN)
		return -EINVAL;
	*to = *c->handle;
	if (to->api == API_RUST)
		*to = (struct handle){ API_PIN, gid_rs_pin(to->held, &err) };
	else if (to->api == API_C)
		rdma_rs_hold_gid_attr(to->held);
	else
		rdma_hold_gid_attr(to->held);
	return err;
}

static int do_show(struct command *c)
{
	struct answer a = {};

	if (c->handle->api == API_RUST)
		gid_rs_show(c->handle->held, &a);
	else if (c->handle->api == API_PIN)
		gid_rs_show_pin(c->handle->held, &a);
	else
		attr_show(c->handle->api, c->handle->held, &a);
	print_answer(c->out, c->handle->api, NULL, &a);
	return 0;
}

/* Looks at an entry for a fifth of a second. Once stale, it must stay so. */
static int do_stare(struct command *c)
{
	unsigned long end = jiffies + HZ / 5;
	bool was_stale = false;
	struct answer a;

	if (c->handle->api != API_RUST)
		return -EINVAL;
	while (time_before(jiffies, end)) {
		gid_rs_show(c->handle->held, &a);
		if (was_stale && !a.stale)
			return -EBADE;
		was_stale = a.stale;
	}
	return 0;
}

static int do_refs(struct command *c)
{
	void *held = c->handle->held;

	if (c->handle->api == API_RUST)
		return -EINVAL;
	seq_buf_printf(c->out, "%u",
		       attr_refs(c->handle->api == API_PIN ? gid_rs_pin_attr(held) : held));
	return 0;
}

static int do_netdev(struct command *c)
{
	struct net_device *ndev = c->handle->api == API_RUST ? gid_rs_hold_netdev(c->handle->held) :
							       NULL;
	int before;

	if (!ndev)
		return -ENODEV;
	dev_hold(ndev);
	before = netdev_refcnt_read(ndev);
	gid_rs_drop_netdev(ndev);
	seq_buf_printf(c->out, "%s %d", ndev->name, before - netdev_refcnt_read(ndev));
	dev_put(ndev);
	return 0;
}

static void drop(struct handle *h)
{
	if (!h->held)
		return;
	if (h->api == API_RUST)
		gid_rs_drop(h->held);
	else if (h->api == API_PIN)
		gid_rs_drop_pin(h->held);
	else
		attr_drop(h->api, h->held);
	h->held = NULL;
}

static void drop_all(void)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(handles); i++)
		drop(&handles[i]);
}

static int do_drop(struct command *c)
{
	struct handle *h = parse_handle(c->argv[0], true);

	if (h)
		drop(h);
	else if (c->argc && !strcmp(c->argv[0], "all"))
		drop_all();
	else
		return -EINVAL;
	return 0;
}

static int do_abandon(struct command *c)
{
	if (c->handle->api != API_PIN)
		return -EINVAL;
	seq_buf_printf(c->out, "%lx", (unsigned long)c->handle->held);
	c->handle->held = NULL;
	return 0;
}

static int do_recover(struct command *c)
{
	unsigned long address;

	if (!c->argc || kstrtoul(c->argv[0], 16, &address))
		return -EINVAL;
	*c->handle = (struct handle){ API_PIN, (void *)address };
	return 0;
}

static int do_list(struct command *c)
{
	struct ib_uverbs_gid_entry *rows __free(kvfree) = kvcalloc(4096, sizeof(*rows), GFP_KERNEL);
	int count = rows ? gid_rs_list(c->q.device, c->q.port, rows, 4096) : -ENOMEM, i;

	for (i = 0; i < count; i++)
		seq_buf_printf(c->out, i ? " %u" : "%u", rows[i].gid_index);
	return min(count, 0);
}

static int do_refill(struct command *c)
{
	if (!c->q.ndev || !rdma_is_port_valid(c->q.device, c->q.port))
		return -EINVAL;
	roce_del_all_netdev_gids(c->q.device, c->q.port, c->q.ndev);
	rdma_roce_rescan_device(c->q.device);
	return 0;
}

static int do_compare(struct command *c)
{
	return compare_all();
}

static int do_subscribe(struct command *c)
{
	struct watcher *w = watcher ? ERR_PTR(-EBUSY) : watch(!c->argc);

	if (IS_ERR(w))
		return PTR_ERR(w);
	watcher = w;
	return 0;
}

static int do_unsubscribe(struct command *c)
{
	struct watcher *w = watcher;

	/* This waits for a stalled callback, which another command must end. */
	watcher = NULL;
	mutex_unlock(&command_lock);
	if (w)
		unwatch(w);
	mutex_lock(&command_lock);
	return 0;
}

static int do_stall(struct command *c)
{
	bool stall;

	if (kstrtobool(c->argv[0], &stall))
		return -EINVAL;
	watch_stall(stall);
	return 0;
}

static int do_mirrored(struct command *c)
{
	return watcher ? watch_check(watcher) : -EINVAL;
}

static int do_register(struct command *c)
{
	int err = 0;
	void *new = gid_rs_register(&err);

	/* A second one must have failed. */
	if (new && WARN_ON(registration))
		gid_rs_unregister(new);
	else if (new)
		registration = new;
	return err;
}

static int do_unregister(struct command *c)
{
	if (registration)
		gid_rs_unregister(registration);
	registration = NULL;
	return 0;
}

static int do_data(struct command *c)
{
	return registration ? gid_rs_client_data(registration, c->q.device) : -EINVAL;
}

static int do_notes(struct command *c)
{
	take_notes(c->out);
	return 0;
}

static int do_start(struct command *c)
{
	return readers_start(&c->q);
}

static int do_stop(struct command *c)
{
	readers_stop();
	return 0;
}

static int do_status(struct command *c)
{
	seq_buf_printf(c->out, "faults=%ld events=%ld events_checked=%ld comparisons=%ld",
		       atomic_long_read(&faults), atomic_long_read(&events),
		       atomic_long_read(&events_checked), atomic_long_read(&comparisons));
	readers_status(c->out);
	if (watcher)
		watch_status(watcher, c->out);
	return 0;
}

/* What follows a command's name, in this order. */
enum { HELD = 1, FREE = 2, API = 4, QUESTION = 8, MAYBE_QUESTION = 16 };

static const struct verb {
	const char *name;
	int (*run)(struct command *c);
	unsigned int takes;
} verbs[] = {
	{ "ask", do_ask, API | QUESTION },
	{ "hold", do_hold, FREE | API | QUESTION },
	{ "again", do_again, HELD },
	{ "show", do_show, HELD },
	{ "stare", do_stare, HELD },
	{ "refs", do_refs, HELD },
	{ "netdev", do_netdev, HELD },
	{ "drop", do_drop },
	{ "abandon", do_abandon, HELD },
	{ "recover", do_recover, FREE },
	{ "list", do_list, QUESTION },
	{ "refill", do_refill, QUESTION },
	{ "compare", do_compare },
	{ "subscribe", do_subscribe },
	{ "unsubscribe", do_unsubscribe },
	{ "stall", do_stall },
	{ "mirrored", do_mirrored },
	{ "register", do_register },
	{ "unregister", do_unregister },
	{ "data", do_data, QUESTION },
	{ "notes", do_notes },
	{ "start", do_start, MAYBE_QUESTION },
	{ "stop", do_stop },
	{ "status", do_status },
};

static const char *next_word(struct command *c)
{
	if (!c->argc)
		return "";
	c->argc--;
	return *c->argv++;
}

static int run_verb(const struct verb *verb, struct command *c)
{
	int err;

	if (verb->takes & (HELD | FREE)) {
		c->handle = parse_handle(next_word(c), verb->takes & HELD);
		if (!c->handle)
			return -EBADF;
	}
	if (verb->takes & API) {
		err = parse_api(next_word(c));
		if (err < 0)
			return err;
		c->api = err;
	}
	if (!(verb->takes & QUESTION) && !(verb->takes & MAYBE_QUESTION && c->argc))
		return verb->run(c);

	err = parse_question(c->argc, c->argv, &c->q);
	if (err)
		return err;
	err = verb->run(c);
	release_question(&c->q);
	return err;
}

static void fail_allocation(unsigned int nth)
{
#ifdef CONFIG_FAULT_INJECTION
	WRITE_ONCE(current->fail_nth, nth);
#endif
}

static int run_command(int argc, char **argv, struct seq_buf *out)
{
	struct command c = { .argc = argc, .argv = argv, .out = out };
	const char *name = next_word(&c);
	unsigned int nth = 0, i;
	int err = -EINVAL;

	if (!strcmp(name, "failing")) {
		if (kstrtouint(next_word(&c), 10, &nth))
			return -EINVAL;
		name = next_word(&c);
	}

	guard(mutex)(&command_lock);
	fail_allocation(nth);
	for (i = 0; i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(name, verbs[i].name))
			err = run_verb(&verbs[i], &c);
	fail_allocation(0);
	return err;
}

static int __init gid_test_init(void)
{
	int err = devices_init();

	if (!err)
		control_create(run_command);
	return err;
}

static void __exit gid_test_exit(void)
{
	control_remove();
	readers_stop();
	watch_stall(false);
	if (watcher)
		unwatch(watcher);
	do_unregister(NULL);
	drop_all();
	devices_exit();
	compare_exit();
	WARN(atomic_long_read(&faults), "gid_test: %ld wrong answers\n", atomic_long_read(&faults));
}

module_init(gid_test_init);
module_exit(gid_test_exit);
MODULE_DESCRIPTION("Test consumer of the GID cache");
MODULE_LICENSE("GPL");
