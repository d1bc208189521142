// SPDX-License-Identifier: GPL-2.0
/*
 * Tells kmemleak of an object that a test leaked on purpose. The command is the
 * object's address. What it points to counts as referenced; all else is still
 * reported.
 */
#include <linux/kmemleak.h>

#include "../harness/control.h"

static int command(int argc, char **argv, struct seq_buf *reply)
{
	unsigned long address;
	int err = kstrtoul(argv[0], 16, &address);

	if (!err)
		kmemleak_not_leak((void *)address);
	return err;
}

static int __init forgive_init(void)
{
	control_create(command);
	return 0;
}
module_init(forgive_init);

static void __exit forgive_exit(void)
{
	control_remove();
}
module_exit(forgive_exit);

MODULE_DESCRIPTION("Excuses a deliberate leak");
MODULE_LICENSE("GPL");
