// SPDX-License-Identifier: GPL-2.0
/*
 * For compat/spinlock.rs: local_irq_save() for guards that need not end in order.
 */

#include <linux/irqflags.h>
#include <linux/percpu.h>

static DEFINE_PER_CPU(unsigned long, irq_depth);
static DEFINE_PER_CPU(unsigned long, irq_flags);

void rdma_rs_helper_interrupts_off(void)
{
	unsigned long flags;

	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		return;
	local_irq_save(flags);
	preempt_disable();
	if (__this_cpu_inc_return(irq_depth) == 1)
		__this_cpu_write(irq_flags, flags);
}

void rdma_rs_helper_interrupts_restore(void)
{
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		return;
	if (!__this_cpu_dec_return(irq_depth))
		local_irq_restore(__this_cpu_read(irq_flags));
	preempt_enable();
}
