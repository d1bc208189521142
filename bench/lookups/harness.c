// SPDX-License-Identifier: GPL-2.0
/*
 * Times the operations. The commands of its control file:
 *
 *   cost DEV PORT INPUT OPERATION  picoseconds per call: ib_core's, then ours
 *   rate DEV PORT CPUS OPERATION   calls per millisecond on that many CPUs, likewise
 *   size DEV PORT                  the bytes that one entry takes
 *
 * INPUT is the port's "first" or "last" entry, "all" in turn, or GIDs that "miss".
 */

#include <linux/workqueue.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cm.h>

#include "bench.h"
#include "control.h"

#define MAX_QUESTIONS	1024
#define MISSES		64
#define REPEATS		5
#define MIN_RUN_NS	(200 * NSEC_PER_USEC)
#define RATE_MS		500
#define MAX_CPUS	2

static DEFINE_MUTEX(lock);
static struct question questions[MAX_QUESTIONS];
static unsigned int count;
static struct scratch scratch;

static DEFINE_XARRAY(devices);

static int add_device(struct ib_device *device)
{
	return xa_insert(&devices, device->index, device, GFP_KERNEL);
}

static void remove_device(struct ib_device *device, void *data)
{
	guard(mutex)(&lock);
	xa_erase(&devices, device->index);
}

static struct ib_device *device_named(const char *name)
{
	struct ib_device *device;
	unsigned long index;

	xa_for_each(&devices, index, device)
		if (!strcmp(dev_name(&device->dev), name))
			return device;
	return NULL;
}

/* Makes a question of each of the port's entries. */
static void ask_all(struct ib_device *device, u32 port)
{
	for (int i = 0; i < MAX_QUESTIONS; i++) {
		const struct ib_gid_attr *attr = rdma_get_gid_attr(device, port, i);
		struct question *q = &questions[count];

		if (IS_ERR(attr))
			continue;
		*q = (struct question){
			.gid = attr->gid, .device = device, .ndev = rcu_access_pointer(attr->ndev),
			.port = port, .index = i, .gid_type = attr->gid_type,
			.attr = attr, .scratch = &scratch,
		};
		q->entry = bench_rs_hold(q);
		count++;
	}
}

static void forget_all(void)
{
	while (count) {
		count--;
		rdma_put_gid_attr(questions[count].attr);
		bench_rs_put(questions[count].entry);
	}
}

static int ignore_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	return 0;
}

/* Gives the scratch an attribute for @q's entry, and an id that is bound to it if that can be. */
static int open_scratch(const struct question *q)
{
	struct sockaddr_storage address;

	scratch.id = rdma_create_id(&init_net, ignore_event, NULL, RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(scratch.id))
		return PTR_ERR(scratch.id);
	rdma_gid2ip((struct sockaddr *)&address, &q->gid);
	if (address.ss_family == AF_INET)
		rdma_bind_addr(scratch.id, (struct sockaddr *)&address);

	/* It borrows the question's reference. */
	scratch.from = (struct rdma_ah_attr){
		.type = RDMA_AH_ATTR_TYPE_ROCE, .ah_flags = IB_AH_GRH, .grh.sgid_attr = q->attr,
	};
	scratch.reject = (struct rdma_cm_event){
		.event = RDMA_CM_EVENT_REJECTED, .status = IB_CM_REJ_CONSUMER_DEFINED,
		.param.conn = { .private_data = "closed", .private_data_len = 6 },
	};
	return 0;
}

/* Returns the nanoseconds that @rounds over the questions take, or -EILSEQ for a wrong answer. */
static noinline s64 run(call_fn call, const struct question *q, unsigned int n, u64 rounds)
{
	u64 start = ktime_get_ns();
	bool right = true;

	OPTIMIZER_HIDE_VAR(call);
	while (rounds--)
		for (unsigned int i = 0; i < n; i++)
			right &= call(&q[i]);
	return right ? ktime_get_ns() - start : -EILSEQ;
}

/* The least of several runs, since interrupts only add. */
static s64 picoseconds(call_fn call, const struct question *q, unsigned int n)
{
	u64 rounds = 1;
	s64 least;

	while ((least = run(call, q, n, rounds)) >= 0 && least < MIN_RUN_NS)
		rounds *= 2;
	for (int i = 0; i < REPEATS; i++) {
		cond_resched();
		least = min(least, run(call, q, n, rounds));
	}
	return least < 0 ? least : div64_u64(least * 1000, rounds * n);
}

static bool nothing(const struct question *q)
{
	return true;
}

static int cost(const struct operation *op, const char *input, struct seq_buf *reply)
{
	static struct question misses[MISSES];
	const struct question *q = questions;
	s64 loop, core, ours;
	unsigned int n = 1;
	int err;

	if (!strcmp(input, "last")) {
		q += count - 1;
	} else if (!strcmp(input, "all")) {
		n = count;
	} else if (!strcmp(input, "miss")) {
		for (n = 0; n < MISSES; n++) {
			misses[n] = questions[count - 1];
			misses[n].gid.raw[14] = 0xff;
			misses[n].gid.raw[15] = n;
			misses[n].index = ABSENT;
		}
		q = misses;
	} else if (strcmp(input, "first")) {
		return -EINVAL;
	}

	err = open_scratch(q);
	if (err)
		return err;
	loop = picoseconds(nothing, q, n);
	core = picoseconds(op->core, q, n);
	ours = picoseconds(op->ours, q, n);
	rdma_destroy_id(scratch.id);
	seq_buf_printf(reply, "%lld %lld\n", core - loop, ours - loop);
	return core < 0 || ours < 0 ? -EILSEQ : 0;
}

struct runner {
	struct work_struct work;
	call_fn call;
	u64 deadline;
	s64 calls;
};

static void run_until_deadline(struct work_struct *work)
{
	struct runner *runner = container_of(work, struct runner, work);
	s64 calls = 0;

	for (; ktime_get_ns() < runner->deadline; calls += 256 * count) {
		if (run(runner->call, questions, count, 256) < 0)
			return;
		cond_resched();
	}
	runner->calls = calls;
}

static int rate(call_fn call, unsigned int cpus, struct seq_buf *reply)
{
	u64 deadline = ktime_get_ns() + RATE_MS * NSEC_PER_MSEC;
	static struct runner runners[MAX_CPUS];
	bool right = true;
	s64 calls = 0;

	if (!cpus || cpus > MAX_CPUS || cpus > num_online_cpus())
		return -ERANGE;
	for (unsigned int i = 0; i < cpus; i++) {
		runners[i] = (struct runner){ .call = call, .deadline = deadline };
		INIT_WORK(&runners[i].work, run_until_deadline);
		queue_work_on(cpumask_nth(i, cpu_online_mask), system_long_wq, &runners[i].work);
	}
	for (unsigned int i = 0; i < cpus; i++) {
		flush_work(&runners[i].work);
		right &= runners[i].calls > 0;
		calls += runners[i].calls;
	}
	seq_buf_printf(reply, "%lld ", div_s64(calls, RATE_MS));
	return right ? 0 : -EILSEQ;
}

static int dispatch(int argc, char **argv, struct seq_buf *reply)
{
	const struct operation *op = operations;
	unsigned int cpus;

	if (argc == 3 && !strcmp(argv[0], "size")) {
		seq_buf_printf(reply, "%zu\n", ksize(questions[0].entry));
		return 0;
	}
	if (argc != 5)
		return -EINVAL;
	while (op->name && strcmp(op->name, argv[4]))
		op++;
	if (op->name && !strcmp(argv[0], "cost"))
		return cost(op, argv[3], reply);
	if (op->name && !strcmp(argv[0], "rate") && !kstrtouint(argv[3], 10, &cpus))
		return rate(op->core, cpus, reply) ?: rate(op->ours, cpus, reply);
	return -EINVAL;
}

static int command(int argc, char **argv, struct seq_buf *reply)
{
	struct ib_device *device;
	u32 port;
	int err;

	if (argc < 3 || kstrtouint(argv[2], 10, &port))
		return -EINVAL;
	guard(mutex)(&lock);
	device = device_named(argv[1]);
	if (!device)
		return -ENODEV;
	ask_all(device, port);
	err = count ? dispatch(argc, argv, reply) : -ENOENT;
	forget_all();
	return err;
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
};

static int __init bench_init(void)
{
	int err = ib_register_client(&client);

	if (!err)
		control_create(command);
	return err;
}
module_init(bench_init);

static void __exit bench_exit(void)
{
	control_remove();
	ib_unregister_client(&client);
}
module_exit(bench_exit);

MODULE_DESCRIPTION("Benchmark of rdma_cm_rs against ib_core");
MODULE_LICENSE("GPL");
