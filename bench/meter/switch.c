// SPDX-License-Identifier: GPL-2.0
/*
 * Switches the emulator's meter, plugin.c, from the guest. Write to the parameter "mode":
 * 1 starts counting, 2 starts a profile, and 0 ends either.
 */

#include <linux/module.h>

#include "marks.h"

static __always_inline void mark(const enum meter_mode mode)
{
	asm volatile("nopl %c0(%%rax)" : : "i" (METER_MARK + mode));
}

static int set_mode(const char *text, const struct kernel_param *param)
{
	unsigned int mode;

	if (kstrtouint(text, 10, &mode) || mode > METER_PROFILE)
		return -EINVAL;
	if (mode == METER_OFF)
		mark(METER_OFF);
	else if (mode == METER_COUNT)
		mark(METER_COUNT);
	else
		mark(METER_PROFILE);
	return 0;
}
module_param_call(mode, set_mode, NULL, NULL, 0200);

MODULE_DESCRIPTION("Switches the emulator's instruction meter");
MODULE_LICENSE("GPL");
