// SPDX-License-Identifier: GPL-2.0

#include <linux/jump_label.h>
#include <linux/percpu.h>

#define RDMA_RS_COUNTERS 64

/* The kernel crate's static_branch_unlikely! takes a key inside a structure. */
struct rdma_rs_counting {
	struct static_key_false on;
} rdma_rs_counting = { STATIC_KEY_FALSE_INIT };

static DEFINE_PER_CPU(unsigned long, counters[RDMA_RS_COUNTERS]);

void rdma_rs_helper_counting_enable(void)
{
	static_branch_enable(&rdma_rs_counting.on);
}

void rdma_rs_helper_counting_disable(void)
{
	static_branch_disable(&rdma_rs_counting.on);
}

void rdma_rs_helper_counter_inc(unsigned int index)
{
	this_cpu_inc(counters[index]);
}

unsigned long rdma_rs_helper_counter_sum(unsigned int index)
{
	unsigned long sum = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		sum += READ_ONCE(per_cpu(counters[index], cpu));
	return sum;
}
